"""The single-symbol substitutions that would make a rejected rollout satisfy the rules.

The symbols of a suffix are the activity indices, and then EOS, which is also the padding.
"""

import numpy as np
from numpy.typing import NDArray

from hf_ltl.logic.automata.table import TransitionTable


def add_eos_transitions(groups: TransitionTable, num_activities: int) -> NDArray:
    """Build a transition table with a column for EOS.

    Args:
        groups: The automata of the rule groups.
        num_activities: The number of leading columns of `groups` that are activities of the vocabulary.

    Returns:
        The next states, (num_states + 2, num_activities + 1). EOS leads to one of the last two states, accept and
        reject, which are absorbing.
    """
    accept_state = len(groups.targets)
    eos_targets = accept_state + ~groups.accepting
    absorbing_rows = np.repeat([[accept_state], [accept_state + 1]], num_activities + 1, axis=1)
    return np.vstack([np.column_stack([groups.targets[:, :num_activities], eos_targets]), absorbing_rows])


def compute_acceptance(table: NDArray, start_states: NDArray, suffixes: NDArray) -> NDArray[np.bool_]:
    """Run each suffix through each rule group's automaton.

    Args:
        table: The output of `add_eos_transitions`.
        start_states: (num_rollouts, num_groups), the states after each rollout's prefix.
        suffixes: (num_rollouts, num_steps).

    Returns:
        (num_rollouts, num_groups), true where the group accepts. A suffix without EOS is not accepted.
    """
    states = start_states
    for symbols in suffixes.T:
        states = table[states, symbols[:, None]]
    return states == len(table) - 2


def compute_substitution_gains(
    table: NDArray, start_states: NDArray, suffixes: NDArray, group_weights: NDArray
) -> NDArray[np.float32]:
    """Compute, for every single substitution, the total weight of the rule groups that then accept.

    If EOS is replaced by an activity, EOS follows that activity. Only the last activity can be replaced by EOS:
    truncating several is not a single substitution, and would train the model to satisfy the rules by ending early.

    Args:
        table: The output of `add_eos_transitions`.
        start_states: (num_rollouts, num_groups), the states after each rollout's prefix.
        suffixes: (num_rollouts, num_steps).
        group_weights: (num_rollouts, num_groups). Every row must have a nonzero entry.

    Returns:
        (num_rollouts, num_steps, num_symbols).
    """
    accept_state = len(table) - 2
    eos_symbol = table.shape[1] - 1
    row_indices, group_indices = np.nonzero(group_weights)
    states_by_step = [start_states[row_indices, group_indices]]
    for symbols in suffixes.T[:-1]:
        states_by_step.append(table[states_by_step[-1], symbols[row_indices]])
    row_starts = np.flatnonzero(np.diff(row_indices, prepend=-1))
    weights = group_weights[row_indices, group_indices, None]
    all_states = np.arange(len(table))
    targets_by_symbol = table.T.copy()
    # (num_rollouts, num_states): whether the symbols after the current step lead from that state to acceptance.
    reaches_accept = np.where(suffixes[:, -1:] == eos_symbol, targets_by_symbol[eos_symbol], all_states) == accept_state
    row_offsets = len(all_states) * np.arange(len(suffixes))[:, None]
    gains = np.empty((*suffixes.shape, eos_symbol + 1), np.float32)
    for step in reversed(range(len(states_by_step))):
        is_accepted = reaches_accept.take(row_offsets[row_indices] + table[states_by_step[step]])
        gains[:, step] = np.add.reduceat(is_accepted * weights, row_starts)
        reaches_accept = reaches_accept.take(row_offsets + targets_by_symbol[suffixes[:, step]])
    gains[:, :-1, -1] *= suffixes[:, 1:] == eos_symbol
    return gains

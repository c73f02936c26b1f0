"""The Gumbel loss as published: soft rollouts (Umili et al. 2024), averaged as in Mezini et al. 2026."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.generation.loop import run_sampling_loop
from hf_ltl.generation.selection import sample_gumbel_noise
from hf_ltl.logic.automata.table import TransitionTable
from hf_ltl.models.decode_state import DecodeState, FeatureEmbeds
from hf_ltl.prng import Keys
from hf_ltl.tensors import to_device, to_tensor_like
from hf_ltl.training.rollouts import Prefixes, RolloutLoss

ACCEPTANCE_EPSILON = 1e-30
"""Added to the acceptance, which may underflow."""

_MAX_KEPT_FRACTION = 0.9  # Removing fewer rows from the batch saves less than the copy costs.


class SoftAutomaton:
    """Propagates a distribution over automaton states with relaxed samples.

    Only live states, from which an accepting state is reachable, are kept. Mass that enters another state is discarded.

    Args:
        groups: The automata of the rule groups.
        num_activities: The number of leading columns of `groups` that are activities of the vocabulary.
        reference: A tensor with the dtype and device to use.
    """

    def __init__(self, groups: TransitionTable, num_activities: int, reference: Tensor) -> None:
        is_live = np.isfinite(groups.compute_distances(np.ones(num_activities)))
        self._groups = groups
        self._live_indices = is_live.cumsum() - 1  # each state's index among the live states
        self.num_groups = len(groups.starts)
        state_to_group = groups.starts.searchsorted(np.flatnonzero(is_live), side="right") - 1
        num_states = len(state_to_group)
        table = groups.targets[is_live, :num_activities]
        sources, symbols = np.nonzero(is_live[table])
        targets = self._live_indices[table[sources, symbols]]
        edge_keys, edge_indices = np.unique(sources * num_states + targets, return_inverse=True)
        # EOS adds an edge from each accepting state to a terminal state of its group, at index num_states + group.
        accepting_states = np.flatnonzero(groups.accepting[is_live])
        edge_labels = np.zeros((len(edge_keys) + len(accepting_states), num_activities + 1))
        edge_labels[edge_indices, symbols] = 1
        edge_labels[len(edge_keys) :, -1] = 1
        edge_sources = np.r_[edge_keys // num_states, accepting_states]
        edge_targets = np.r_[edge_keys % num_states, num_states + state_to_group[accepting_states]]
        self.edge_labels = to_tensor_like(edge_labels, reference)  # (num_edges, num_symbols), multi-hot
        self.edge_sources = torch.from_numpy(edge_sources).to(reference.device)
        self.edge_targets = torch.from_numpy(edge_targets).to(reference.device)
        self.state_to_group = torch.from_numpy(state_to_group).to(reference.device)

    def compute_initial_mass(self, prefixes: Prefixes) -> Tensor:
        """Return (num_states, num_prefixes), with each group's mass of 1 on its state after the prefix."""
        states = self._live_indices[np.array([self._groups.run_trace(prefix) for prefix in prefixes])]
        mass = self.edge_labels.new_zeros(len(self.state_to_group), len(states))
        return mass.scatter_(0, torch.from_numpy(states.T).to(mass.device), 1.0)

    def step(self, mass: Tensor, samples: Tensor) -> tuple[Tensor, ...]:
        """Apply one relaxed symbol to each row.

        Args:
            mass: (num_states, num_rows).
            samples: (num_rows, num_symbols), a distribution per row.

        Returns:
            The next mass, (num_states, num_rows), and the mass accepted at this step, (num_groups, num_rows).
        """
        edge_mass = mass.index_select(0, self.edge_sources) * (self.edge_labels @ samples.T)
        next_mass = edge_mass.new_zeros(len(mass) + self.num_groups, len(samples))
        return next_mass.index_add_(0, self.edge_targets, edge_mass).split([len(mass), self.num_groups])

    def compute_live_mass(self, mass: Tensor) -> Tensor:
        """Return (num_groups, num_rows), an upper bound on the mass that can still be accepted."""
        return mass.new_zeros(self.num_groups, mass.shape[1]).index_add_(0, self.state_to_group, mass)


class MixtureBatch:
    """A `ModelBatch` whose symbols are indices into `mixtures`, the relaxed samples of the current step."""

    mixtures: Tensor  # (num_mixtures, num_choices)

    def __init__(self, state: DecodeState) -> None:
        self.state = state
        self.device = state.device

    def advance(self, parent_rows: NDArray, symbols: NDArray) -> None:
        if not np.array_equal(parent_rows, np.arange(len(self.state.logits))):
            self.state.reorder_cache(parent_rows)
        mixtures = self.mixtures
        if len(symbols) < len(mixtures):
            mixtures = mixtures.index_select(0, to_device(symbols, self.device))
        token_embeds = self.state.output_token_embeds
        self.state.decode_one_token(mixtures.to(token_embeds.dtype) @ token_embeds)


class RelaxedSampler:
    """A `Sampler` with one row for each rollout, whose relaxed samples advance a distribution over automaton states.

    Args:
        loss: The loss that runs this sampler, with the temperature and the number of rollouts.
        automaton: The automata of the rule groups.
        prefixes: The prefixes to continue. Each gets `loss.num_rollouts` consecutive rows.
        keys: (num_rollouts,), the PRNG keys of the noise, on the model's device.

    Attributes:
        accepted_mass: (num_groups, num_prefixes), summed over each prefix's rollouts.
    """

    def __init__(self, loss: SoftLoss, automaton: SoftAutomaton, prefixes: Prefixes, keys: Tensor) -> None:
        self._loss = loss
        self._automaton = automaton
        self._keys = keys
        self._prefix_indices = torch.arange(len(keys), device=keys.device) // loss.num_rollouts
        self._mass = automaton.compute_initial_mass(prefixes)[:, self._prefix_indices]
        self._step_index = 0
        self.accepted_mass = self._mass.new_zeros(automaton.num_groups, len(prefixes))

    def step(self, batch: MixtureBatch, batch_rows: Tensor) -> Tensor:
        logits = batch.state.logits.index_select(0, batch_rows).to(self._mass.dtype)
        noise = sample_gumbel_noise(self._keys, self._step_index, logits.shape[1])
        with torch.autocast(batch.device.type, enabled=False):
            batch.mixtures = ((logits + noise) / self._loss.tau).softmax(1)
            self._mass, step_accepted_mass = self._automaton.step(self._mass, batch.mixtures)
        self.accepted_mass = self.accepted_mass.index_add(1, self._prefix_indices, step_accepted_mass)
        min_fraction = self._loss.tolerance / self._loss.num_rollouts
        threshold = self.accepted_mass.detach()[:, self._prefix_indices] * min_fraction
        return (self._automaton.compute_live_mass(self._mass.detach()) > threshold).any(0)

    def compact(self, output: NDArray) -> tuple[NDArray, NDArray]:
        self._step_index += 1
        parents = np.flatnonzero(output & (self._step_index < self._loss.horizon))
        if len(parents) > _MAX_KEPT_FRACTION * len(output):
            parents = np.arange(len(output))
        return parents, parents

    def advance(self, batch: MixtureBatch, batch_rows: NDArray, parents: NDArray, symbols: NDArray) -> None:
        if len(parents) < len(batch_rows):
            row_indices = to_device(parents, batch.device)
            self._keys = self._keys.index_select(0, row_indices)
            self._prefix_indices = self._prefix_indices.index_select(0, row_indices)
            self._mass = self._mass.index_select(1, row_indices)


@dataclass
class SoftLoss(RolloutLoss):
    """Each relaxed sample is the model's next input, and advances a distribution over the automaton's states.

    Args:
        tolerance: A rollout is removed from the batch once its live mass is below `tolerance` times its prefix's
            acceptance. The loss is then within `tolerance` per group of its value for the full horizon.
    """

    tolerance: float

    def _compute_losses(
        self, model: Any, prefixes: Prefixes, rollout_keys: Keys, feature_embeds: FeatureEmbeds
    ) -> Tensor:
        state = self._prefill(model, prefixes, feature_embeds)
        token_embeds = state.output_token_embeds
        reference = token_embeds.to(torch.promote_types(token_embeds.dtype, torch.float32))
        automaton = SoftAutomaton(self.groups, len(self.vocabulary.activities), reference)
        sampler = RelaxedSampler(self, automaton, prefixes, to_device(rollout_keys, state.device))
        run_sampling_loop(MixtureBatch(state), {sampler: np.arange(len(prefixes)).repeat(self.num_rollouts)})
        return -(sampler.accepted_mass / self.num_rollouts + ACCEPTANCE_EPSILON).log().sum(0)

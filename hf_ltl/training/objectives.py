"""The labels and the logic loss of a batch, for each value of `logic_loss`.

A loss is a sum with a separate count of its terms, so that micro-batches and ranks add up to the full batch.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hf_ltl.errors import InputError
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog
from hf_ltl.models.decode_state import FeatureEmbeds
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.options import format_option
from hf_ltl.prng import Keys, fold_in, sample_uniform
from hf_ltl.training.arguments import LTLTrainingArguments
from hf_ltl.training.dataset import IGNORE_INDEX, Batch, BatchMetadata, Trace
from hf_ltl.training.soft import SoftLoss
from hf_ltl.training.straight_through import StraightThroughLoss


class _AutomatonRun(NamedTuple):
    states: list[int]  # after each prefix that can still satisfy the rules, starting with the empty prefix
    violation_indices: list[int]  # the targets that permanently violate a rule; EOS has index len(trace)


class Objective:
    """The cross-entropy without a logic loss, and the base class of the objectives that have one."""

    has_logic_loss = False
    scale = 1.0
    """The factor that `compute_loss_sum` has applied to the logic loss."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def get_labels(self, batch: Batch) -> Tensor:
        """Return the shifted labels for the cross-entropy, (batch_size, sequence_length - 1)."""
        return batch["labels"][:, 1:]

    def count_terms(self, batch: Batch, key: Keys) -> int:
        """Return the number of terms that `compute_loss_sum` adds for the same `batch` and `key`."""
        return 0

    def compute_loss_sum(
        self, model: Any, batch: Batch, logits: Tensor, key: Keys, feature_embeds: FeatureEmbeds
    ) -> Tensor:
        """Compute the logic loss of a batch.

        Args:
            model: The causal LM, without a DDP wrapper.
            batch: The output of `collate_cases`.
            logits: (batch_size, sequence_length, vocab_size), for `batch`.
            key: A PRNG key that is the same on every rank, and different at every step.
            feature_embeds: (batch_size, max_events + 1, embedding_size), with which `logits` were computed.

        Returns:
            The scalar sum of the loss's terms.
        """
        return logits.new_zeros(())


class RuleObjective(Objective):
    """The base class of both logic losses. It masks the labels that make the rules unsatisfiable.

    Otherwise the gradients of the two losses conflict, which also distorts the probabilities of the allowed activities.
    """

    has_logic_loss = True

    def __init__(self, vocabulary: Vocabulary, rules: Rules, args: LTLTrainingArguments) -> None:
        super().__init__(vocabulary)
        self.args = args
        self.automaton = Automaton(rules, vocabulary.activities)
        self._get_cached_run = cache(self._run_automaton)

    def get_labels(self, batch: Batch) -> Tensor:
        labels = super().get_labels(batch)
        if self.args.learn_violations:
            return labels
        is_violation = np.zeros(labels.shape, bool)
        for row, trace in zip(is_violation, batch["cases"].traces, strict=True):
            if violation_indices := self._get_cached_run(trace).violation_indices:
                row[violation_indices] = True
        return labels.masked_fill(torch.from_numpy(is_violation).to(labels.device), IGNORE_INDEX)

    def _run_automaton(self, trace: Trace) -> _AutomatonRun:
        states, violation_indices = self.automaton.find_bad_prefixes(self.automaton.encode(trace))
        # EOS stays a target after a violating event, since that event may be the missing one with a wrong label.
        if not violation_indices and not self.automaton.is_accepting(states[-1]):
            violation_indices = [len(trace)]
        return _AutomatonRun(states, violation_indices)


class LocalObjective(RuleObjective):
    """−log of the probability of the next tokens that keep the rules satisfiable (Mezini et al. 2026)."""

    def count_terms(self, batch: Batch, key: Keys) -> int:
        return sum(len(self._get_cached_run(trace).states) for trace in batch["cases"].traces)

    def compute_loss_sum(
        self, model: Any, batch: Batch, logits: Tensor, key: Keys, feature_embeds: FeatureEmbeds
    ) -> Tensor:
        paths = [self._get_cached_run(trace).states for trace in batch["cases"].traces]
        is_satisfiable = np.arange(logits.shape[1]) < np.array([len(path) for path in paths])[:, None]
        is_forbidden = torch.from_numpy(~self.automaton.compute_allowed_mask(np.concatenate(paths))).to(logits.device)
        output_logits = logits[torch.from_numpy(is_satisfiable).to(logits.device)][:, self.vocabulary.output_token_ids]
        return (output_logits.logsumexp(1) - output_logits.masked_fill(is_forbidden, -torch.inf).logsumexp(1)).sum()


class GumbelObjective(RuleObjective):
    """A `RolloutLoss` on one random prefix each from the fraction `prefix_share` of the cases.

    The gradient of each rule that the log violates conflicts with the cross-entropy's. Their sum would dominate, and
    the model would satisfy the rules with degenerate traces. So the loss is divided by the number of violated rules,
    at most the number of rule groups. If few cases violate a rule, there is little conflict, and the straight-through
    loss gets a higher weight. The soft loss keeps its published weight.

    The prefixes and the noise depend on the step and the case, not on how the batch is split across ranks.
    """

    def __init__(
        self, vocabulary: Vocabulary, rules: Rules, args: LTLTrainingArguments, longest_trace: int, log: EventLog | None
    ) -> None:
        super().__init__(vocabulary, rules, args)
        min_prefix_length = min(args.prefix_lengths or [0])
        if min_prefix_length > longest_trace:
            raise InputError(
                f"{format_option('prefix_lengths')} leaves nothing to roll out: its minimum is {min_prefix_length}, "
                f"and the longest case has {longest_trace} events"
            )
        horizon = args.horizon or longest_trace + 1
        settings = (rules, vocabulary, horizon, args.num_rollouts, args.tau)
        self.loss = (
            StraightThroughLoss(*settings, args.acceptance_epsilon, longest_trace)
            if args.straight_through
            else SoftLoss(*settings, args.rollout_tolerance)
        )
        if log is not None:
            is_violated = ~rules.verdicts(log.traces[:: len(log) // 2000 + 1])  # (at most 2,000 cases, num_rules)
            violated_rule_count = np.clip(is_violated.any(axis=0).sum(), 1, len(self.loss.groups.starts))
            violation_rate = is_violated.any(axis=1).mean()
            weight = 1.0
            if args.straight_through:
                weight = args.clean_log_weight ** max(0, 1 - violation_rate / args.noisy_log_violation_rate)
            self.scale = float(weight / violated_rule_count)

    def count_terms(self, batch: Batch, key: Keys) -> int:
        return len(self._sample_prefixes(batch["cases"], key)[0])

    def compute_loss_sum(
        self, model: Any, batch: Batch, logits: Tensor, key: Keys, feature_embeds: FeatureEmbeds
    ) -> Tensor:
        prefixes, keys, row_indices = self._sample_prefixes(batch["cases"], key)
        if not prefixes:
            return logits.new_zeros(())
        if feature_embeds is not None:  # a rollout gets only the times and attribute values of its prefix
            is_in_prefix = np.arange(feature_embeds.shape[1]) <= np.array(list(map(len, prefixes)))[:, None]
            prefix_mask = torch.from_numpy(is_in_prefix[..., None]).to(feature_embeds.device)
            feature_embeds = feature_embeds.detach()[row_indices] * prefix_mask
        return self.scale * self.loss(model, prefixes, keys, feature_embeds).sum()

    def _sample_prefixes(self, cases: BatchMetadata, key: Keys) -> tuple[list[Trace], Keys, list[int]]:
        """Return prefixes that can still satisfy the rules, their PRNG keys and their row indices in the batch."""
        keys = fold_in(key, cases.case_indices)
        uniforms = sample_uniform(keys) / self.args.prefix_share  # below 1, it selects both the case and the length
        prefixes = []
        row_indices = []
        for row_index in np.flatnonzero(uniforms < 1):
            trace = cases.traces[row_index]
            satisfiable_lengths = range(len(self._get_cached_run(trace).states))
            candidate_lengths = self.args.prefix_lengths or satisfiable_lengths
            if lengths := [length for length in candidate_lengths if length in satisfiable_lengths]:
                prefixes.append(trace[: lengths[int(uniforms[row_index] * len(lengths))]])
                row_indices.append(row_index)
        return prefixes, keys[row_indices], row_indices


def create_objective(
    args: LTLTrainingArguments, rules: Rules, vocabulary: Vocabulary, longest_trace: int, log: EventLog | None
) -> Objective:
    """Create the objective for `args.logic_loss`.

    Args:
        args: The training arguments.
        rules: The training rules. Only their control-flow projection, `rules.implied`, enters the loss.
        vocabulary: The model's vocabulary.
        longest_trace: The maximum number of events per case, which determines the default `horizon`.
        log: The training cases, which determine the Gumbel loss's weight, or None for a weight of 1.

    Returns:
        The objective. It has no logic loss if there is no control-flow rule, or if `args.alpha` is 1.

    Raises:
        InputError: If the Gumbel loss is used, and all `args.prefix_lengths` exceed `longest_trace`.
    """
    control_flow_rules = rules.implied
    if not len(control_flow_rules) or args.logic_loss == "none" or args.alpha == 1:
        return Objective(vocabulary)
    if args.logic_loss == "local":
        return LocalObjective(vocabulary, control_flow_rules, args)
    return GumbelObjective(vocabulary, control_flow_rules, args, longest_trace, log)

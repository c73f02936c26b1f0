"""The Gumbel loss on one-hot rollouts, with the gradient of the soft samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.generation.loop import run_sampling_loop
from hf_ltl.generation.selection import sample_gumbel_noise
from hf_ltl.models.batches import run_batch
from hf_ltl.models.decode_state import DecodeState, FeatureEmbeds
from hf_ltl.models.inputs import pad_sequences
from hf_ltl.prng import Keys
from hf_ltl.tensors import to_device, to_tensor_like
from hf_ltl.training.rollouts import Prefixes, RolloutLoss
from hf_ltl.training.substitutions import add_eos_transitions, compute_acceptance, compute_substitution_gains


class GumbelMaxSampler:
    """A `Sampler` with one row for each rollout, which takes the choice with the highest noisy logit.

    Args:
        keys: (num_rollouts,), the PRNG keys of the noise, on the model's device.
        horizon: The maximum number of steps.
        eos_symbol: The index of EOS among the choices.
    """

    def __init__(self, keys: Tensor, horizon: int, eos_symbol: int) -> None:
        self._keys = keys
        self._eos_symbol = eos_symbol
        self._choices = np.full((len(keys), horizon), eos_symbol)
        self._rollout_indices = np.arange(len(keys))
        self._step_index = 0

    @property
    def suffixes(self) -> NDArray:
        """The choices so far, (num_rollouts, num_steps), padded with EOS."""
        return self._choices[:, : self._step_index]

    def step(self, batch: DecodeState, batch_rows: Tensor) -> Tensor:
        noise = sample_gumbel_noise(self._keys, self._step_index, self._eos_symbol + 1)
        return noise.add_(batch.logits.index_select(0, batch_rows)).argmax(1)

    def compact(self, output: NDArray) -> tuple[NDArray, NDArray]:
        self._choices[self._rollout_indices, self._step_index] = output
        self._step_index += 1
        is_below_horizon = self._step_index < self._choices.shape[1]
        parents = np.flatnonzero((output != self._eos_symbol) & is_below_horizon)
        return parents, output[parents]

    def advance(self, batch: DecodeState, batch_rows: NDArray, parents: NDArray, symbols: NDArray) -> None:
        if len(parents) < len(self._rollout_indices):
            self._rollout_indices = self._rollout_indices[parents]
            self._keys = self._keys.index_select(0, to_device(parents, batch.device))


@dataclass
class StraightThroughLoss(RolloutLoss):
    """The model's inputs are discrete tokens, so it cannot satisfy the automaton with mixtures that it never generates.

    The gradient passes only through the automaton, where it has a closed form: a rejected rollout increases the
    probability of each single substitution that would make it accepted. An accepted rollout has no gradient, which
    would only reinforce the tokens that it sampled. So the rollouts need no autograd graph, and one teacher-forced
    pass over the rejected ones gives the gradient.

    Args:
        acceptance_epsilon: Added to the acceptance, which is often exactly 0 while its gradient is not. It therefore
            bounds the gradient too.
        longest_trace: If given, the loss adds the fraction of the rollouts that exceed this number of events, and their
            gradient favours EOS at that length. Otherwise a model can learn never to end a greedy suffix.
    """

    acceptance_epsilon: float
    longest_trace: int | None = None

    @cached_property
    def _transition_table(self) -> NDArray:
        return add_eos_transitions(self.groups, len(self.vocabulary.activities))

    def _compute_losses(
        self, model: Any, prefixes: Prefixes, rollout_keys: Keys, feature_embeds: FeatureEmbeds
    ) -> Tensor:
        prefix_indices = np.arange(len(prefixes)).repeat(self.num_rollouts)
        start_states = np.array([self.groups.run_trace(prefix) for prefix in prefixes])[prefix_indices]
        sampler = GumbelMaxSampler(to_device(rollout_keys, model.device), self.horizon, len(self.vocabulary.activities))
        with torch.inference_mode(), torch.autocast(model.device.type, enabled=False):  # as in prediction
            run_sampling_loop(self._prefill(model, prefixes, feature_embeds), {sampler: prefix_indices})
        suffixes = sampler.suffixes
        is_accepted = compute_acceptance(self._transition_table, start_states, suffixes)
        # (num_prefixes, num_groups)
        acceptance = is_accepted.reshape(len(prefixes), self.num_rollouts, -1).mean(axis=1) + self.acceptance_epsilon
        # (num_rollouts,): the step at which a rollout has the length of the longest trace
        limit_steps = (self.longest_trace or np.inf) - np.array(list(map(len, prefixes)))[prefix_indices]
        is_too_long = (suffixes != len(self.vocabulary.activities)).sum(axis=1) > limit_steps
        is_too_long &= limit_steps >= 0  # A held-out prefix can be too long already.
        loss_values = -np.log(acceptance / (1 + self.acceptance_epsilon)).sum(axis=1)
        loss_values += is_too_long.reshape(len(prefixes), -1).mean(axis=1)
        dtype = torch.promote_types(model.dtype, torch.float32)
        losses = torch.from_numpy(loss_values).to(dtype).to(model.device)
        if not torch.is_grad_enabled():
            return losses

        gains = np.zeros((*suffixes.shape, len(self.vocabulary.activities) + 1), np.float32)
        if (is_rejected := ~is_accepted.all(axis=1)).any():
            acceptance_gradients = ~is_accepted / (self.num_rollouts * acceptance[prefix_indices])
            gains[is_rejected] = compute_substitution_gains(
                self._transition_table,
                start_states[is_rejected],
                suffixes[is_rejected],
                acceptance_gradients[is_rejected],
            )
        gains[is_too_long, limit_steps[is_too_long].astype(int), -1] += 1 / self.num_rollouts
        rollout_indices, steps = np.nonzero(gains.any(axis=2))
        if not len(steps):
            return losses
        gains = gains[rollout_indices, steps]
        rollout_prefixes = [prefixes[index] for index in prefix_indices.tolist()]
        if feature_embeds is not None:
            feature_embeds = feature_embeds[prefix_indices[np.unique(rollout_indices)]]
        logits = self._recompute_logits(model, rollout_prefixes, feature_embeds, suffixes, rollout_indices, steps)
        logits = logits.to(dtype)
        noise = sample_gumbel_noise(
            to_device(rollout_keys[rollout_indices], model.device),
            to_device(steps[:, None], model.device),
            logits.shape[1],
        )
        soft_samples = ((logits + noise) / self.tau).softmax(1)
        expected_gains = (soft_samples * to_tensor_like(gains, logits)).sum(1)
        loss_indices = torch.from_numpy(prefix_indices[rollout_indices]).to(model.device)
        return losses.index_add(0, loss_indices, expected_gains.detach() - expected_gains)  # changes only the gradient

    def _recompute_logits(
        self,
        model: Any,
        rollout_prefixes: Prefixes,
        feature_embeds: FeatureEmbeds,
        suffixes: NDArray,
        rollout_indices: NDArray,
        steps: NDArray,
    ) -> Tensor:
        """Return (len(steps), num_symbols) with a gradient, for the sorted pairs of `rollout_indices` and `steps`."""
        output_token_ids = np.array(self.vocabulary.output_token_ids)
        last_steps = dict(zip(rollout_indices.tolist(), steps.tolist(), strict=True))
        prefix_ids = [self.vocabulary.encode(rollout_prefixes[index]) for index in last_steps]
        suffix_ids = [output_token_ids[suffixes[index, :step]].tolist() for index, step in last_steps.items()]
        sequences = [prefix + suffix for prefix, suffix in zip(prefix_ids, suffix_ids, strict=True)]
        input_ids, attention_mask = pad_sequences(sequences, self.vocabulary.pad_token_id)
        logits = run_batch(model, input_ids.to(model.device), attention_mask.to(model.device), feature_embeds)[0]
        row_indices = np.unique(rollout_indices, return_inverse=True)[1]
        positions = np.array([len(prefix) - 1 for prefix in prefix_ids])[row_indices] + steps
        return logits[row_indices, positions][:, output_token_ids]

"""The decoder's interface to a next-activity model, and its implementation for a transformers causal LM."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.decoding.context import DecodeRequest
from hf_ltl.errors import InputError
from hf_ltl.generation.loop import ModelBatch
from hf_ltl.modeling import LTLModel
from hf_ltl.models.architectures import get_architecture
from hf_ltl.models.prefill import check_cached_decoding, prefill
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.tensors import to_device

_MAX_BATCH_EVENTS = 1 << 21  # All events of a batch stay in memory until the rules are evaluated on them.
_MAX_KV_CACHE_ELEMENTS = 1 << 26  # A key-value cache grows with every event of every row.
# Where P(EOS) is below this, a long censoring time means that the case is stalled, not that it has completed.
_STALLED_EOS_THRESHOLD = 0.05
# The same while a deadline is still to come. A case that can be saved stays listed, unless most cases end here.
_OPEN_DEADLINE_EOS_THRESHOLD = 0.5
# In nats. An excluded choice keeps a finite log-probability, because the rules may allow no other choice.
_EXCLUSION_PENALTY = 30.0


class DecodeBatch(ModelBatch, Protocol):
    """The model's state for a batch of unfinished sequences, one per row."""

    def get_log_probs(self, use_forecast_head: bool = False, /) -> Tensor:
        """Return `(num_rows, num_choices)` log-probabilities. The forecast is conditioned on the case still running."""


class StepModel(Protocol):
    """A model of the next activity.

    Attributes:
        activities: The activity names, in order of symbol.
        max_rows: The maximum number of rows in a `DecodeBatch`.
    """

    activities: list[str]
    max_rows: int

    @property
    def device(self) -> torch.device:
        """The device on which the model runs."""

    def prefill(self, requests: Sequence[DecodeRequest], /) -> DecodeBatch:
        """Run the model on the prefixes, and return a batch with one row for each request."""


class CausalLMStepModel:
    """A `StepModel` for a transformers causal LM.

    Args:
        model: The LM, with or without adapters and a forecaster.
        max_length: The length of the longest training case.
        mean_length: The mean length of the training cases.
    """

    def __init__(self, model: LTLModel, max_length: int, mean_length: float) -> None:
        self.model = model
        self.vocabulary = Vocabulary(model.tokenizer)
        self.activities = self.vocabulary.activities
        check_cached_decoding(model.merge_adapters().language_model, self.vocabulary.output_token_ids)
        # Most rows finish early. If all reached `max_length`, they would take at most four times the memory.
        events_per_row = int(np.clip(3 * mean_length, max_length / 4, max_length)) + 1
        if get_architecture(model.config).is_recurrent:
            self.max_rows = int(np.clip(_MAX_BATCH_EVENTS // events_per_row, 1024, 16_384))
        else:
            elements_per_event = 2 * model.config.num_hidden_layers * model.config.hidden_size
            self.max_rows = min(_MAX_KV_CACHE_ELEMENTS // (elements_per_event * events_per_row), 8192)
        self._is_caching = False
        self._cached_batch: ModelDecodeBatch | None = None

    @property
    def device(self) -> torch.device:
        """The device on which the model runs."""
        return self.model.device

    def prefill(self, requests: Sequence[DecodeRequest]) -> ModelDecodeBatch:
        """Run the model on the prefixes, and return a batch with one row for each request."""
        if self._cached_batch and self._cached_batch.requests == tuple(requests):
            return self._cached_batch.fork()
        # Adapters are merged for each batch: they may still be training, and the saved model must predict the same.
        batch = ModelDecodeBatch(self.model.prepare_for_inference(), self.vocabulary, requests)
        if self._is_caching:
            self._cached_batch = batch.fork()
        return batch

    @contextmanager
    def cache_prefill(self) -> Iterator[None]:
        """Encode a repeated batch of prefixes only once. The weights must not change within the block."""
        self._is_caching = True
        try:
            yield
        finally:
            self._is_caching = False
            self._cached_batch = None


class ModelDecodeBatch:
    """A `DecodeBatch` of a causal LM. The distribution of the first choice is conditioned on the censoring time.

    Args:
        model: The result of `LTLModel.prepare_for_inference`.
        vocabulary: Its activity tokens.
        requests: The prefixes, which share one context. Either all or none have a `forced_activity`.

    Attributes:
        continuation_probabilities: `(num_requests,)` the posterior that each case will have another event.
        is_stalled: `(num_requests,)` whether a case is probably abandoned, at a point where cases rarely end.
        running_probabilities: `(num_requests,)` the same posterior, but without a stalled case's censoring time.
        projected_states: `(num_rows, head_size)` for `Forecaster.compute_head_features`, if the requests have features.

    Raises:
        InputError: If the model's logits are not finite.
    """

    @torch.inference_mode()
    def __init__(self, model: LTLModel, vocabulary: Vocabulary, requests: Sequence[DecodeRequest]) -> None:
        forecaster = model.forecaster
        context = requests[0].context
        events = None
        features = None
        if context and forecaster:
            events = context.events.select(np.array([request.case_index for request in requests]))
            features = forecaster.embed(events)
        input_ids = [vocabulary.encode(request.prefix) for request in requests]
        self.requests = tuple(requests)
        feature_embeds = features.inputs if features else None
        self.decode_state = prefill(model.language_model, input_ids, vocabulary.output_token_ids, feature_embeds)
        self.device = self.decode_state.device
        self._forecaster = forecaster
        self._activity_head = forecaster.activity_head if forecaster else None
        self._log_probs: dict[bool, Tensor] = {}  # By `use_forecast_head`.
        self._logit_shifts: Sequence[Tensor] = ()
        if features and events:
            final_tokens = to_device(events.final_tokens, self.device)
            self._attribute_contexts = features.attribute_contexts[final_tokens]
            self._apply_contexts(features.contexts[final_tokens])

        # The likelihood of the censoring time given each choice: the survival probability, or 1 for EOS.
        lm_log_probs = self.get_log_probs(use_forecast_head=False)
        log_prior = self.get_log_probs(use_forecast_head=True)
        log_likelihood = torch.zeros_like(log_prior)
        if forecaster and forecaster.time_encoder and events and events.censoring_times.any():
            log_likelihood[:, :-1] = forecaster.compute_log_survival(self.projected_states, events)
        eos_log_probs = [lm_log_probs[:, -1], log_prior[:, -1], (log_prior + log_likelihood).log_softmax(1)[:, -1]]
        host_log_probs = torch.stack(eos_log_probs).numpy(force=True).astype(float)
        check_finite(host_log_probs)
        _, eos_log_prior, eos_log_posterior = host_log_probs
        case_indices = [request.case_index for request in requests]
        has_open_deadline = context.has_open_deadline[case_indices] if context else False
        thresholds = np.where(has_open_deadline, _OPEN_DEADLINE_EOS_THRESHOLD, _STALLED_EOS_THRESHOLD)
        self.is_stalled = (np.exp(eos_log_prior) < thresholds) & (np.exp(eos_log_posterior) > 0.5)
        log_likelihood.masked_fill_(to_device(self.is_stalled[:, None], self.device), 0)

        assume_running = bool(context and context.assume_running)
        is_known_running = np.array([not request.prefix or assume_running for request in requests])
        self.continuation_probabilities = np.where(is_known_running, 1, abs(np.expm1(eos_log_posterior)))
        is_prior_used = self.is_stalled & ~is_known_running
        self.running_probabilities = np.where(is_prior_used, -np.expm1(eos_log_prior), self.continuation_probabilities)

        if requests[0].forced_activity is not None:
            forced_symbols = np.array(
                [[vocabulary.activities.index(str(request.forced_activity))] for request in requests]
            )
            log_likelihood.fill_(-2 * _EXCLUSION_PENALTY)
            log_likelihood.scatter_(1, to_device(forced_symbols, self.device), -log_prior.amin(1, keepdim=True))
        self._log_probs = {
            False: _normalize_log_probs(lm_log_probs + log_likelihood, exclude_eos=assume_running),
            True: _normalize_log_probs(log_prior + log_likelihood, exclude_eos=True),
        }

    def fork(self) -> Self:
        """Return a copy that can be advanced independently. This batch must not have been advanced yet."""
        batch = copy(self)
        batch.decode_state = self.decode_state.fork()
        return batch

    def get_log_probs(self, use_forecast_head: bool = False) -> Tensor:
        """Return `(num_rows, num_choices)` log-probabilities. The forecast is conditioned on the case still running."""
        if use_forecast_head not in self._log_probs:
            logits = self.decode_state.logits
            if use_forecast_head and self._activity_head:
                logits = self._activity_head(self.decode_state.last_hidden_state.float())
            if self._logit_shifts:
                logits = logits + self._logit_shifts[-1 if use_forecast_head else 0]
            self._log_probs[use_forecast_head] = logits.log_softmax(1, torch.float32)
        return self._log_probs[use_forecast_head]

    def advance(self, parent_rows: NDArray, symbols: NDArray) -> None:
        """Replace the rows: new row `i` is old row `parent_rows[i]` followed by `symbols[i]`."""
        self.decode_state.advance(parent_rows, symbols)
        self._log_probs = {}
        if self._logit_shifts:
            self._attribute_contexts = self._attribute_contexts.index_select(0, to_device(parent_rows, self.device))
            self._apply_contexts(self._attribute_contexts)

    def _apply_contexts(self, contexts: Tensor) -> None:
        """Compute the outputs of the heads' direct inputs, for the current rows."""
        assert self._forecaster
        projected_states = self._forecaster.project_hidden_states(self.decode_state.last_hidden_state)
        self._logit_shifts = self._forecaster.compute_logit_shifts(projected_states, contexts).unbind(1)
        self.projected_states = projected_states.add_(self._attribute_contexts)


def check_finite(log_probs: NDArray) -> None:
    """Raise `InputError` if a model has given `log_probs` that are NaN or infinite."""
    if not np.isfinite(log_probs.min()):
        raise InputError("the model's logits are not finite: its weights are corrupt, or its training diverged")


def _normalize_log_probs(scores: Tensor, exclude_eos: bool) -> Tensor:
    """Return the log-softmax of each row. With `exclude_eos`, the last column of `scores` is overwritten first."""
    if exclude_eos:
        scores[:, -1] = scores[:, :-1].amax(1) - _EXCLUSION_PENALTY
    return scores.log_softmax(1)

"""Sampling of the time and the attribute values of each generated event."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.decoding.context import DecodeRequest
from hf_ltl.decoding.samples import Samples
from hf_ltl.decoding.step_model import ModelDecodeBatch
from hf_ltl.forecast.attributes import OTHER
from hf_ltl.forecast.network import Forecaster
from hf_ltl.generation.selection import sample_inverse_cdf
from hf_ltl.prng import fold_in, make_key, sample_uniform
from hf_ltl.tensors import to_device

_STALLED_TAIL_FRACTION = 0.1  # A stalled case's next inter-event time is sampled from this upper tail.
_MIN_SURVIVAL_PROBABILITY = 1e-6  # Below this, conditioning on the censoring time is unreliable.
_PRIMES = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83]
_QMC_LATTICE_GENERATORS = (np.sqrt(_PRIMES) % 1 * 2**64).astype(np.uint64).view(np.int64)  # As fractions of 2**64.
_STEPS_PER_BLOCK = 16  # The random numbers of this many steps are computed at once.


class _StepEvents(NamedTuple):
    """The events of one decoding step, on the host."""

    sample_indices: NDArray
    symbols: NDArray


class _ValueTables(NamedTuple):
    """One attribute's `ValueVocabulary` and copy sources, on the device."""

    code_by_id: Tensor
    id_by_code: Tensor
    copy_value_ids: Tensor  # `(total_samples, num_activities)` the value id at each activity's latest event, or -1.


class EventFeatureSampler:
    """Samples times and attribute values for the activities that a caller passes to `step`, and records them.

    It uses randomized quasi-Monte Carlo: a request's random numbers are points of a randomly shifted lattice. Each is
    uniformly distributed, and together they have low discrepancy.

    Args:
        forecaster: The time and attribute heads.
        requests: The prefixes, which share one context.
        num_samples: The number of suffixes per request. Sample `i` belongs to request `i // num_samples`.
        seed: The random seed.
    """

    def __init__(self, forecaster: Forecaster, requests: Sequence[DecodeRequest], num_samples: int, seed: int) -> None:
        context = requests[0].required_context
        self.forecaster = forecaster
        self.context = context
        self.num_samples = num_samples
        self._case_indices = np.array([request.case_index for request in requests])
        self._device = forecaster.device
        events = context.events.select(self._case_indices)
        keys = [make_key(seed, request.prefix, request.sample_key, "times") for request in requests]
        self._keys = to_device(np.concatenate(keys), self._device)
        self._censoring_times = forecaster.to_tensor(events.censoring_times)
        self._starts_at_cutoff = forecaster.to_tensor(
            np.array([[request.forced_activity is not None or not request.prefix] for request in requests])
        )
        self._cutoff_clocks = forecaster.to_tensor(events.cutoff_clocks)
        # `(total_samples, 3)` of each sample's last event.
        self._clocks = forecaster.to_tensor(events.last_clocks.repeat(num_samples, axis=0))
        # They reset a clock's inter-event time to 0, or to NaN in a case without times, and keep its other columns.
        self._origin_columns = forecaster.to_tensor(np.array([2, 1, 2]))
        self._origin_factors = forecaster.to_tensor(np.array([0.0, 1.0, 1.0]))

        self._value_tables = []
        for attribute_index, vocabulary in enumerate(context.value_vocabularies):
            _, source_events = events.find_copy_sources(attribute_index, len(forecaster.feature_extractor.activities))
            value_ids = np.append(events.values[:, attribute_index], [-1])[source_events]
            arrays = (vocabulary.code_by_id, vocabulary.id_by_code, value_ids.repeat(num_samples, axis=0))
            self._value_tables.append(_ValueTables(*map(forecaster.to_tensor, arrays)))

        # The empty first entries make concatenation valid before any step.
        self._steps = [_StepEvents(np.zeros(0, int), np.zeros(0, int))]
        self._step_features = [torch.zeros(0, 1 + len(self._value_tables), dtype=torch.int64, device=self._device)]

    def step(self, batch: ModelDecodeBatch, row_indices: NDArray, sample_indices: NDArray, symbols: NDArray) -> None:
        """Append one event to each active sample, without a host synchronization.

        Args:
            batch: The model's state before the event.
            row_indices: `(num_active,)` each sample's row in `batch`.
            sample_indices: `(num_active,)` the active samples.
            symbols: `(num_active,)` the activity of each new event.
        """
        step_number = len(self._steps)
        self._steps.append(_StepEvents(sample_indices, symbols))
        block_index = (step_number - 1) % _STEPS_PER_BLOCK
        if block_index == 0:
            self._uniforms = self._sample_uniform_block(step_number).unbind()
        features = self.sample_features(
            batch.projected_states.index_select(0, to_device(row_indices, self._device)),
            to_device(sample_indices, self._device),
            to_device(symbols, self._device),
            self._uniforms[block_index],
            step_number,
            to_device(batch.is_stalled[row_indices, None], self._device) if step_number == 1 else None,
        )
        self._step_features.append(features)

    def sample_features(
        self,
        projected_states: Tensor,
        sample_indices: Tensor,
        symbols: Tensor,
        uniforms: Tensor,
        step_number: int,
        is_stalled: Tensor | None,
    ) -> Tensor:
        """Sample the features of one event for each active sample, and update the samples' clocks and copy sources.

        Args:
            projected_states: `(num_active, head_size)` before the event.
            sample_indices: `(num_active,)` the active samples.
            symbols: `(num_active,)` the activity of each new event.
            uniforms: `(1 + num_forecast_attributes, total_samples, 1)` random numbers.
            step_number: The event's position in the suffix, starting at 1.
            is_stalled: `(num_active, 1)` for the first event, and None for the later ones.

        Returns:
            `(num_active, 1 + num_forecast_attributes)` integers: the inter-event time in units of the log's time
            resolution, and then the value ids. The first event's time counts from the cutoff time.
        """
        forecaster = self.forecaster
        time_encoder = forecaster.time_encoder
        time_uniforms, *value_uniforms = uniforms.index_select(1, sample_indices).unbind()
        if time_encoder is not None:
            clocks = self._clocks.index_select(0, sample_indices)
            head_features = forecaster.compute_head_features(projected_states, time_encoder.forward(clocks), symbols)
            pmf = forecaster.compute_duration_logits(head_features, symbols).softmax(1)
            if is_stalled is None:
                seconds = time_encoder.baseline_pmf.sample_durations(pmf, symbols, time_uniforms)
                clocks = clocks.index_select(1, self._origin_columns).mul_(self._origin_factors)
            else:
                request_indices = sample_indices // self.num_samples
                seconds = self._sample_first_durations(pmf, request_indices, symbols, time_uniforms, is_stalled)
                clocks = self._cutoff_clocks.index_select(0, request_indices)
            resolution = self.context.time_resolution_seconds
            durations = (seconds if resolution == 1 else seconds / resolution).round_()
            self._clocks.index_copy_(0, sample_indices, clocks.add_(durations, alpha=resolution))
            features = [durations.long()]
        else:
            head_features = forecaster.compute_head_features(projected_states, None, symbols)
            features = [torch.zeros_like(symbols)[:, None]]
        for attribute_index, attribute_uniforms in enumerate(value_uniforms):
            features.append(
                self._sample_values(
                    attribute_index, sample_indices, symbols, head_features, attribute_uniforms, step_number
                )
            )
        return torch.cat(features, 1) if value_uniforms else features[0]

    @cached_property
    def samples(self) -> Samples:
        """The recorded suffixes, in order of sample index. No step may follow."""
        return self.context.to_calendar_times(self.model_samples)

    @cached_property
    def model_samples(self) -> Samples:
        """`samples` with the times as the model measures them, before any calendar applies."""
        sample_indices, symbols = map(np.concatenate, zip(*self._steps, strict=True))
        order = sample_indices.argsort(kind="stable")
        features = torch.cat(self._step_features).numpy(force=True)[order]
        return Samples(
            self._case_indices.repeat(self.num_samples),
            np.bincount(sample_indices, minlength=len(self._clocks)),
            symbols[order],
            features[:, 0] * self.context.time_resolution_seconds,
            features[:, 1:],
        )

    def _sample_first_durations(
        self, pmf: Tensor, request_indices: Tensor, symbols: Tensor, uniforms: Tensor, is_stalled: Tensor
    ) -> Tensor:
        """Return `(num_active, 1)` seconds since the cutoff time, given that the event has not occurred before it."""
        assert self.forecaster.time_encoder is not None
        baseline = self.forecaster.time_encoder.baseline_pmf
        censoring_times = self._censoring_times.index_select(0, request_indices)
        bin_survival = baseline.compute_bin_survival(symbols, censoring_times)
        is_stalled = is_stalled | ((pmf * bin_survival).sum(1, keepdim=True) < _MIN_SURVIVAL_PROBABILITY)
        uniforms = (1 - _STALLED_TAIL_FRACTION * uniforms).where(is_stalled, uniforms)
        durations = baseline.sample_durations(pmf, symbols, uniforms, bin_survival.masked_fill_(is_stalled, 1))
        elapsed_seconds = (censoring_times[:, None] - self.context.time_resolution_seconds / 2).clamp_(min=0)
        durations = (durations - elapsed_seconds.masked_fill_(is_stalled, 0)).clamp_(min=0)
        return durations.masked_fill_(self._starts_at_cutoff.index_select(0, request_indices), 0)

    def _sample_values(
        self,
        attribute_index: int,
        sample_indices: Tensor,
        symbols: Tensor,
        head_features: Tensor,
        uniforms: Tensor,
        step_number: int,
    ) -> Tensor:
        """Return `(num_active, 1)` copied or generated value ids. Updates the values that can be copied."""
        code_by_id, id_by_code, copy_value_ids = self._value_tables[attribute_index]
        first_new_id = len(code_by_id) - 2
        source_ids = copy_value_ids.index_select(0, sample_indices)
        num_activities = source_ids.shape[1]
        source_codes = code_by_id.take(source_ids.clamp(max=first_new_id))
        logits = self.forecaster.compute_value_logits(attribute_index, head_features, source_codes)
        classes, _ = sample_inverse_cdf(logits.softmax(1), uniforms)
        codes = (classes - num_activities).clamp_(min=0)
        generated_ids = id_by_code.take(codes).masked_fill_(codes == OTHER, first_new_id + step_number)
        copied_ids = source_ids.gather(1, classes.clamp(max=num_activities - 1))
        value_ids = copied_ids.where(classes < num_activities, generated_ids)
        latest_ids = value_ids.where(value_ids >= 0, source_ids.gather(1, symbols[:, None]))
        copy_value_ids.index_put_((sample_indices, symbols), latest_ids[:, 0])
        return value_ids

    def _sample_uniform_block(self, first_step_number: int) -> Tensor:
        """Return `(_STEPS_PER_BLOCK, num_features, total_samples, 1)` lattice points. The time is the first feature."""
        num_features = 1 + len(self._value_tables)
        dimensions = first_step_number * num_features + np.arange(_STEPS_PER_BLOCK * num_features)[:, None, None]
        shifts = fold_in(self._keys[:, None], to_device(dimensions, self._device))
        offsets = _QMC_LATTICE_GENERATORS.take(dimensions, mode="wrap") * np.arange(self.num_samples)
        points = shifts + to_device(offsets, self._device)  # Integer overflow takes them modulo 1.
        return sample_uniform(points).view(_STEPS_PER_BLOCK, num_features, -1, 1)

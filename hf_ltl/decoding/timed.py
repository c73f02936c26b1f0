"""Decoding of suffixes with times and attribute values, under rules with windows and conditions."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from hf_ltl.decoding.context import DecodeRequest, PredictionContext, Trace
from hf_ltl.decoding.decoder import MAX_VISITED_STATES, Decoder, DecodeResult, DecodeTask, RequestBatch
from hf_ltl.decoding.feature_sampler import EventFeatureSampler
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.rejection import select_best_samples
from hf_ltl.decoding.samples import Samples
from hf_ltl.decoding.scheduling import schedule_samples
from hf_ltl.decoding.step_model import CausalLMStepModel
from hf_ltl.decoding.suffixes import concatenate_symbols
from hf_ltl.decoding.teacher_forcing import TeacherForcedSampler
from hf_ltl.decoding.tree import Hypotheses
from hf_ltl.forecast.hazard import HazardHead
from hf_ltl.generation.loop import run_sampling_loop
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.timed.automaton import TimedAutomaton
from hf_ltl.logic.timed.prefixes import is_guaranteed
from hf_ltl.logic.timed.product import TimedProduct
from hf_ltl.logs import EventLog

_NUM_MEDIAN_SAMPLES = 15  # The time of each event of a suffix is the median of this many samples.


class TimedDecoder(Decoder):
    """A `Decoder` that also samples times and attribute values.

    It enforces a window in two stages: masks allow only the suffixes that can satisfy it, and their times are then
    scheduled.

    Args:
        step_model: The causal LM, with or without a forecaster.
        rules: The rules, which may have windows and conditions.
        longest_trace: The length of the longest training case, which is the default for `max_events`.
    """

    step_model: CausalLMStepModel

    def __init__(self, step_model: CausalLMStepModel, rules: Rules, longest_trace: int) -> None:
        super().__init__(step_model, rules, longest_trace)
        self.forecaster = step_model.model.forecaster
        self.feature_extractor = step_model.model.feature_extractor
        sampled_attributes = [attribute.name for attribute in self.feature_extractor.forecast_attributes]
        self.is_guaranteed = np.array([is_guaranteed(rule, sampled_attributes) for rule in rules.members], bool)
        self._product: TimedProduct | None = None

    @property
    def hazard_head(self) -> HazardHead | None:
        """The model's hazard head. Training may add it after this decoder was created."""
        return self.forecaster.hazard_head if self.forecaster else None

    def create_requests(self, context: PredictionContext | EventLog, options: DecodingOptions) -> list[DecodeRequest]:
        """Return a request with a context for each case. A log gets a context without a cutoff time."""
        if not isinstance(context, PredictionContext):
            context = PredictionContext(context, self.feature_extractor, self.rules)
        log = context.log
        requests = super().create_requests(log, options)
        case_indices: Sequence[int] = range(len(log))
        has_features = self.feature_extractor and (log.times is not None or log.attributes or log.case_attributes)
        if self.rules.is_control_flow and not has_features:
            first_cases: dict[Trace, int] = {}  # Cases with equal prefixes are then interchangeable.
            case_indices = [first_cases.setdefault(request.prefix, index) for index, request in enumerate(requests)]
        return [
            DecodeRequest(request.prefix, request.sample_key, context, case_index)
            for request, case_index in zip(requests, case_indices, strict=True)
        ]

    def _get_start_states(
        self, requests: Sequence[DecodeRequest], options: DecodingOptions
    ) -> tuple[Automaton | TimedAutomaton, list[int]]:
        if self.rules.is_control_flow or not options.enforce:
            return super()._get_start_states(requests, options)
        if self._product is None or self._product.automaton.size > MAX_VISITED_STATES:
            self._product = TimedProduct(self.rules.unscoped, self.step_model.activities)
        max_events = self.get_max_events(options)
        states = [
            self._product.get_start_state(
                request.prefix, request.required_context.monitors, request.case_index, max_events
            )
            for request in requests
        ]
        return self._product.automaton, states

    def create_feature_sampler(self, requests: RequestBatch, num_samples: int, seed: int) -> EventFeatureSampler | None:
        """Return a sampler of `num_samples` suffixes per request, or None if there are no times or values to sample."""
        context = requests[0].context
        if not (self.forecaster and context):
            return None
        if self.feature_extractor.forecast_attributes or (
            self.feature_extractor.time_encoder and context.log.times is not None
        ):
            self.step_model.model.align_devices()
            return EventFeatureSampler(self.forecaster, requests, num_samples, seed)
        return None

    def select_results(
        self,
        requests: RequestBatch,
        batch_hypotheses: Sequence[Hypotheses],
        options: DecodingOptions,
        sample_features: bool = False,
    ) -> dict[DecodeRequest, DecodeResult]:
        """Select one suffix for each request, and enforce the rules with windows or conditions on it.

        Args:
            requests: The prefixes.
            batch_hypotheses: Each request's candidates, from `generate_hypotheses`.
            options: The configuration with which they were generated.
            sample_features: Whether to sample times and attribute values even if no rule reads them.

        Returns:
            The result of each request.
        """
        results = super().select_results(requests, batch_hypotheses, options)
        if sample_features or not self.rules.is_control_flow:
            results = self._add_event_features(results, options)
        if options.enforce and not self.rules.is_control_flow:
            results |= self._run_rejection_sampling(results, options)
        return results

    def create_featureless_samples(self, requests: Sequence[DecodeRequest], encoded_suffixes: Sequence[str]) -> Samples:
        """Return one sample for each request, with inter-event times of 0 and missing attribute values."""
        case_indices = np.array([request.case_index for request in requests])
        lengths = np.array(list(map(len, encoded_suffixes)))
        symbols = concatenate_symbols(encoded_suffixes)
        value_ids = np.full((len(symbols), len(self.feature_extractor.forecast_attributes)), -1)
        return Samples(case_indices, lengths, symbols, np.zeros_like(symbols), value_ids)

    def collect_samples(
        self,
        requests: RequestBatch,
        batch_hypotheses: Sequence[Hypotheses],
        feature_sampler: EventFeatureSampler | None,
    ) -> tuple[Samples, NDArray, NDArray]:
        """Convert the output of a task to `Samples`.

        Args:
            requests: The task's requests.
            batch_hypotheses: Each request's suffixes, which are used if `feature_sampler` is None.
            feature_sampler: The task's sampler, whose samples all have equal weight.

        Returns:
            The samples, `(num_samples,)` their request indices, and `(num_samples,)` their weights.
        """
        if feature_sampler:
            request_indices = np.arange(len(requests)).repeat(feature_sampler.num_samples)
            weights = np.full(len(request_indices), 1 / feature_sampler.num_samples)
            return feature_sampler.samples, request_indices, weights
        suffix_counts = [len(hypotheses.encoded_suffixes) for hypotheses in batch_hypotheses]
        request_indices = np.arange(len(requests)).repeat(suffix_counts)
        encoded_suffixes = [suffix for hypotheses in batch_hypotheses for suffix in hypotheses.encoded_suffixes]
        samples = self.create_featureless_samples([requests[index] for index in request_indices], encoded_suffixes)
        return samples, request_indices, np.concatenate([hypotheses.weights for hypotheses in batch_hypotheses])

    def _add_event_features(
        self, results: dict[DecodeRequest, DecodeResult], options: DecodingOptions
    ) -> dict[DecodeRequest, DecodeResult]:
        """Add attribute values and times to each suffix. The times are medians, unless decoding is "sample"."""
        requests = tuple(results)
        encoded_suffixes = [self.encode_suffix(decode_result.suffix) for decode_result in results.values()]
        samples = self.create_featureless_samples(requests, encoded_suffixes)
        if len(samples.symbols):
            num_samples = 1 if options.decoding == "sample" else _NUM_MEDIAN_SAMPLES
            feature_sampler = self.create_feature_sampler(requests, num_samples, options.seed)
            if feature_sampler:
                with torch.inference_mode():
                    batch, [rows] = self.prefill([requests])
                    run_sampling_loop(batch, {TeacherForcedSampler(samples, feature_sampler): rows})
                samples = _aggregate_median_times(feature_sampler.samples, num_samples)
        samples, is_violated = self._schedule_and_check(requests, samples, options.enforce)

        updated_results = {}
        for index, (request, start) in enumerate(zip(requests, samples.start_indices, strict=True)):
            event_slice = slice(start, start + samples.lengths[index])
            updated_results[request] = results[request]._replace(
                inter_event_times=samples.inter_event_times[event_slice],
                value_ids=samples.value_ids[event_slice],
                is_violated=None if is_violated is None else is_violated[index],
            )
        return updated_results

    def _schedule_and_check(
        self, requests: RequestBatch, samples: Samples, enforce: bool
    ) -> tuple[Samples, NDArray | None]:
        """Return the samples, scheduled if `enforce`, and `(num_samples, num_rules)` whether each rule is violated."""
        if self.rules.is_control_flow:
            return samples, None
        context = requests[0].required_context
        if enforce:
            return schedule_samples(context, samples)
        return samples, ~self.rules.verdicts(context.append_suffixes(samples))

    def _run_rejection_sampling(
        self, results: dict[DecodeRequest, DecodeResult], options: DecodingOptions
    ) -> dict[DecodeRequest, DecodeResult]:
        """Return replacements with fewer violations, for the results that newly violate an unguaranteed rule."""
        failed_requests = []
        for request, decode_result in results.items():
            is_permanently_violated = request.required_context.prefix_verdicts.lost[request.case_index]
            if (decode_result.is_violated & ~is_permanently_violated & ~self.is_guaranteed).any():
                failed_requests.append(request)
        sampling_options = options.for_samples

        def search_batch(batch: RequestBatch) -> dict[int, tuple[Samples, NDArray]]:
            feature_sampler = self.create_feature_sampler(batch, sampling_options.num_samples, sampling_options.seed)
            [batch_hypotheses] = self.generate_hypotheses([DecodeTask(batch, sampling_options, feature_sampler)])
            samples, request_indices, _ = self.collect_samples(batch, batch_hypotheses, feature_sampler)
            result_violations = np.array([results[request].is_violated for request in batch])
            return select_best_samples(
                batch[0].required_context, samples, request_indices, result_violations, self.is_guaranteed
            )

        improved_results: dict[DecodeRequest, DecodeResult] = {}
        for batch, best_samples in self.map_batches(search_batch, failed_requests, [sampling_options]):
            for request_index, (sample, is_violated) in best_samples.items():
                request = batch[request_index]
                suffix = tuple(self.step_model.activities[symbol] for symbol in sample.symbols)
                improved_results[request] = DecodeResult(
                    suffix, results[request].top_next_activity, sample.inter_event_times, sample.value_ids, is_violated
                )
        return improved_results


def _aggregate_median_times(samples: Samples, group_size: int) -> Samples:
    """Return the first of each `group_size` samples of one suffix, with the group's median time for each event."""
    first_indices = np.arange(0, len(samples.lengths), group_size)
    transposed_samples = samples.select((first_indices + np.arange(group_size)[:, None]).ravel())
    elapsed_seconds = transposed_samples.compute_elapsed_seconds().reshape(group_size, -1)
    median_seconds = np.sort(elapsed_seconds, axis=0)[group_size // 2]
    return samples.select(first_indices).with_elapsed_seconds(median_seconds)

"""Constrained decoding of suffixes, for any `StepModel`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hf_ltl.decoding.context import DecodeRequest, Trace
from hf_ltl.decoding.feature_sampler import EventFeatureSampler
from hf_ltl.decoding.mbr import select_mbr_hypothesis
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.step_model import StepModel
from hf_ltl.decoding.suffixes import decode_symbols, encode_symbols
from hf_ltl.decoding.tree import Hypotheses, TreeSampler
from hf_ltl.decoding.workers import map_batches
from hf_ltl.generation.loop import run_sampling_loop
from hf_ltl.logic.automata.automaton import Automaton
from hf_ltl.logic.rules import Rules
from hf_ltl.logic.timed.automaton import TimedAutomaton
from hf_ltl.logs import EventLog
from hf_ltl.prng import make_key
from hf_ltl.progress import create_progress_bar

MAX_VISITED_STATES = 200_000  # A lazily built automaton with more states is discarded.
_MAX_RETRY_STEPS = 400  # An approximate limit on the steps of one prefix's retry with the exact mask.
_MAX_REQUESTS_PER_BATCH = 1024

type RequestBatch = tuple[DecodeRequest, ...]


class DecodeTask(NamedTuple):
    """A batch of requests with one decoding configuration.

    Attributes:
        requests: The prefixes.
        options: The decoding configuration.
        feature_sampler: If given, it samples and records a time and attribute values for each generated event.
        use_forecast_head: Whether to decode from the forecasting head instead of the constraint-trained LM head.
    """

    requests: RequestBatch
    options: DecodingOptions
    feature_sampler: EventFeatureSampler | None = None
    use_forecast_head: bool = False


class DecodeResult(NamedTuple):
    """The selected suffix for one request.

    Attributes:
        suffix: The activities.
        top_next_activity: The most probable next activity among those allowed, or None for EOS.
        inter_event_times: `(num_events,)` as in `Samples`, or None if they were not sampled.
        value_ids: `(num_events, num_forecast_attributes)` as in `Samples`, or None if they were not sampled.
        is_violated: `(num_rules,)` whether each rule is violated, or None if the activities alone determine that.
    """

    suffix: Trace
    top_next_activity: str | None
    inter_event_times: Any = None
    value_ids: Any = None
    is_violated: Any = None


def sort_unique_requests(requests: Sequence[DecodeRequest]) -> list[DecodeRequest]:
    """Return the distinct requests in order of prefix length, so that a batch needs little padding."""
    return sorted(dict.fromkeys(requests), key=lambda request: (len(request.prefix), request.prefix))


class Decoder:
    """Generates suffixes of activities under control-flow rules.

    Args:
        step_model: The model of the next activity.
        rules: The rules. Only their control-flow projection is enforced.
        longest_trace: The length of the longest training case, which is the default for `max_events`.
    """

    def __init__(self, step_model: StepModel, rules: Rules, longest_trace: int) -> None:
        self.step_model = step_model
        self.rules = rules
        self.longest_trace = longest_trace
        self._symbol_by_activity = {name: symbol for symbol, name in enumerate(step_model.activities)}
        self._automata: dict[bool, Automaton] = {}  # By the value of `options.enforce`.

    def create_requests(self, log: EventLog, options: DecodingOptions) -> list[DecodeRequest]:
        """Return a request for each case. Cases with equal prefixes only get distinct ones if decoding is "sample"."""
        sample_keys = log.case_ids if options.decoding == "sample" else [""] * len(log)
        return list(map(DecodeRequest, map(tuple, log.traces), sample_keys, strict=True))

    def decode(
        self, requests: Sequence[DecodeRequest], options: DecodingOptions, progress: bool = False
    ) -> list[DecodeResult]:
        """Decode one suffix for each request.

        Args:
            requests: The prefixes. Duplicates are decoded once.
            options: The decoding configuration.
            progress: Whether to show a progress bar.

        Returns:
            The results, in the order of `requests`.
        """

        def decode_batch(batch: RequestBatch) -> list[DecodeResult]:
            [hypotheses] = self.generate_hypotheses([DecodeTask(batch, options)])
            return list(self.select_results(batch, hypotheses, options).values())

        results: dict[DecodeRequest, DecodeResult] = {}
        for batch, batch_results in self.map_batches(decode_batch, requests, [options], progress):
            results.update(zip(batch, batch_results, strict=True))
        return [results[request] for request in requests]

    def map_batches[Result](
        self,
        function: Callable[[RequestBatch], Result],
        requests: Sequence[DecodeRequest],
        option_sets: Sequence[DecodingOptions],
        progress: bool = False,
    ) -> Iterator[tuple[RequestBatch, Result]]:
        """Group the distinct requests into batches of similar prefix length, and apply `function` to each.

        Args:
            function: It may run in another process, so its result must not refer to a request or its context.
            requests: The prefixes.
            option_sets: The configurations with which each batch will be decoded. They determine the batch size.
            progress: Whether to show a progress bar.

        Yields:
            Each batch with its result, in an unspecified order.
        """
        unique_requests = sort_unique_requests(requests)
        rows_per_request = max((options.rows_per_request for options in option_sets), default=1)
        batch_size = min(max(1, self.step_model.max_rows // rows_per_request), _MAX_REQUESTS_PER_BATCH)
        batches = list(batched(unique_requests, batch_size, strict=False))
        with create_progress_bar("Predicting", "prefix", len(unique_requests), progress) as progress_bar:
            for batch, result in map_batches(function, batches, self.step_model.device):
                yield batch, result
                progress_bar.update(len(batch))

    def generate_hypotheses(self, tasks: Sequence[DecodeTask]) -> list[list[Hypotheses]]:
        """Generate candidate suffixes.

        Args:
            tasks: The tasks. Those with the same prefixes share most of their forward passes.

        Returns:
            The hypotheses, indexed by task and then by request.
        """
        hypotheses_by_task = self._run_tasks(tasks, use_exact_mask=False)
        for task, hypotheses in zip(tasks, hypotheses_by_task, strict=True):
            self._retry_with_exact_mask(task, hypotheses)
        return hypotheses_by_task

    def select_results(
        self, requests: RequestBatch, batch_hypotheses: Sequence[Hypotheses], options: DecodingOptions
    ) -> dict[DecodeRequest, DecodeResult]:
        """Select one suffix for each request: by minimum Bayes risk for "consensus", and otherwise the most probable.

        Args:
            requests: The prefixes.
            batch_hypotheses: Each request's candidates, from `generate_hypotheses`.
            options: The configuration with which they were generated.

        Returns:
            The result of each request.
        """
        choices = [*self.step_model.activities, None]
        results = {}
        for request, hypotheses in zip(requests, batch_hypotheses, strict=True):
            suffix = self._select_suffix(request, hypotheses, options)
            results[request] = DecodeResult(suffix, choices[hypotheses.next_probs.argmax()])
        return results

    def decode_suffix(self, encoded_suffix: str) -> Trace:
        """Convert an element of `Hypotheses.encoded_suffixes` to activity names."""
        return tuple(map(self.step_model.activities.__getitem__, decode_symbols(encoded_suffix)))

    def encode_suffix(self, suffix: Trace) -> str:
        """Invert `decode_suffix`."""
        return encode_symbols(map(self._symbol_by_activity.__getitem__, suffix))

    def get_max_events(self, options: DecodingOptions) -> int:
        """Return `options.max_events`, or its default."""
        return self.longest_trace if options.max_events is None else options.max_events

    def _select_suffix(self, request: DecodeRequest, hypotheses: Hypotheses, options: DecodingOptions) -> Trace:
        if options.decoding != "consensus" or len(hypotheses.encoded_suffixes) == 1:
            return self.decode_suffix(hypotheses.encoded_suffixes[0])
        automaton, [start_state] = self._get_start_states([request], options)
        max_events = self.get_max_events(options)

        def is_allowed(encoded_suffix: str) -> bool:
            return len(encoded_suffix) <= max_events and automaton.accepts(start_state, decode_symbols(encoded_suffix))

        return self.decode_suffix(select_mbr_hypothesis(hypotheses.encoded_suffixes, hypotheses.weights, is_allowed))

    def prefill(self, request_batches: Sequence[Sequence[DecodeRequest]]) -> tuple[Any, list[NDArray]]:
        """Run the model on the prefixes of several batches. Requests that differ only in `sample_key` share a row.

        Returns:
            The model's `DecodeBatch`, and for each batch `(num_requests,)` the row of each request.
        """
        row_by_request: dict[DecodeRequest, int] = {}
        rows_by_batch = [
            np.array(
                [
                    row_by_request.setdefault(request._replace(sample_key=""), len(row_by_request))
                    for request in requests
                ]
            )
            for requests in request_batches
        ]
        return self.step_model.prefill(list(row_by_request)), rows_by_batch

    @torch.inference_mode()
    def _run_tasks(self, tasks: Sequence[DecodeTask], use_exact_mask: bool) -> list[list[Hypotheses]]:
        batch, rows_by_task = self.prefill([task.requests for task in tasks])
        samplers = [self._create_sampler(task, batch.device, use_exact_mask) for task in tasks]
        run_sampling_loop(batch, dict(zip(samplers, rows_by_task, strict=True)))
        return [sampler.collect_hypotheses() for sampler in samplers]

    def _retry_with_exact_mask(self, task: DecodeTask, batch_hypotheses: list[Hypotheses]) -> None:
        """Decode again each prefix whose samples mostly reached a dead end, or whose best beam reached `max_events`.

        Updates `batch_hypotheses` in place.
        """
        options = task.options
        max_events = self.get_max_events(options)
        num_retry_samples = min(options.num_samples, 1 + _MAX_RETRY_STEPS // (max_events + 1))

        def needs_retry(hypotheses: Hypotheses) -> bool:
            if options.decoding == "beam":
                return len(hypotheses.encoded_suffixes[0]) == max_events or hypotheses.dead_end_fraction == 1
            return (1 - hypotheses.dead_end_fraction) * options.num_samples < num_retry_samples / 4

        retry_indices = [index for index, hypotheses in enumerate(batch_hypotheses) if needs_retry(hypotheses)]
        if not retry_indices:
            return
        retry_requests = tuple(task.requests[index] for index in retry_indices)
        retry_task = DecodeTask(retry_requests, replace(options, num_samples=num_retry_samples))
        [retry_hypotheses] = self._run_tasks([retry_task], use_exact_mask=True)
        for index, hypotheses in zip(retry_indices, retry_hypotheses, strict=True):
            batch_hypotheses[index] = hypotheses

    def _create_sampler(self, task: DecodeTask, device: torch.device, use_exact_mask: bool) -> TreeSampler:
        options = task.options
        automaton, start_states = self._get_start_states(task.requests, options)
        keys = np.concatenate([make_key(options.seed, request.prefix, request.sample_key) for request in task.requests])
        return TreeSampler(
            automaton,
            np.array(start_states),
            keys,
            self.get_max_events(options),
            options,
            device,
            use_exact_mask=use_exact_mask,
            use_forecast_head=task.use_forecast_head,
            feature_sampler=task.feature_sampler,
            is_first_step_forced=task.requests[0].forced_activity is not None,
        )

    def _get_start_states(
        self, requests: Sequence[DecodeRequest], options: DecodingOptions
    ) -> tuple[Automaton | TimedAutomaton, list[int]]:
        """Return the automaton that gives the masks, and its state after each prefix.

        Without `options.enforce`, the automaton of no rules still requires a non-empty trace within `max_events`.
        """
        automaton = self._automata.get(options.enforce)
        if automaton is None or automaton.size > MAX_VISITED_STATES:
            automaton = Automaton(self.rules.implied if options.enforce else Rules(), self.step_model.activities)
            self._automata[options.enforce] = automaton
        max_events = self.get_max_events(options)
        return automaton, [
            automaton.compute_start_state(automaton.encode(request.prefix), max_events) for request in requests
        ]

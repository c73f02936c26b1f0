"""Evaluation protocols: which prefixes are scored, and how a predicted suffix is compared with the true suffix."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from statistics import median

from rapidfuzz.distance import OSA, DamerauLevenshtein

from hf_ltl.errors import InputError
from hf_ltl.options import format_option

PROTOCOLS = ("suffix", "whole-trace")

type Traces = Sequence[Sequence[str]]
type PrefixKey = tuple[int, int]  # (case index, prefix length)


@dataclass(frozen=True)
class Protocol:
    """An evaluation protocol for suffix prediction.

    Args:
        name: `suffix` compares only the suffixes. `whole-trace` is the protocol of Mezini et al. (2026).
        prefix_lengths: The lengths to score. By default `suffix` takes 1 to n − 1 for a trace of n events, and
            `whole-trace` takes half the median trace length and the next two.
        max_prefixes: If there are more prefixes, this many are sampled with a fixed seed.

    Raises:
        InputError: If `name` is unknown, a prefix length is negative, or `max_prefixes` is below 1.
    """

    name: str = "suffix"
    prefix_lengths: Sequence[int] | None = None
    max_prefixes: int | None = None

    def __post_init__(self) -> None:
        if self.name not in PROTOCOLS:
            raise InputError(f"unknown protocol {self.name!r}; choose one of {', '.join(PROTOCOLS)}")
        min_length = min(self.prefix_lengths or [0])
        if min_length < 0:
            raise InputError(f"{format_option('prefix_lengths')} cannot contain a negative length, got {min_length}")
        if self.max_prefixes is not None and self.max_prefixes < 1:
            raise InputError(f"{format_option('max_prefixes')} must be 1 or more, not {self.max_prefixes}")

    def select_prefixes(self, traces: Traces) -> list[PrefixKey]:
        """Select the prefixes to score.

        Args:
            traces: The complete traces.

        Returns:
            The case index and the length of each prefix. Under `whole-trace` a length may exceed that of its trace.
        """
        prefix_keys = self._list_all_prefixes(traces)
        if self.max_prefixes is None or len(prefix_keys) <= self.max_prefixes:
            return prefix_keys
        return sorted(random.Random(0).sample(prefix_keys, self.max_prefixes))

    def get_prefix_lengths(self, trace: Sequence[str]) -> Sequence[int]:
        """Return the prefix lengths at which `trace` has a non-empty suffix."""
        if not self.prefix_lengths:
            return range(1, len(trace))
        return [length for length in self.prefix_lengths if length < len(trace)]

    def _list_all_prefixes(self, traces: Traces) -> list[PrefixKey]:
        if self.name == "suffix":
            return [(index, length) for index, trace in enumerate(traces) for length in self.get_prefix_lengths(trace)]
        half_median = int(median(map(len, traces))) // 2
        lengths = self.prefix_lengths or range(half_median, half_median + 3)
        return [(index, length) for index in range(len(traces)) for length in lengths]

    def compare_suffixes(
        self, prefix: Sequence[str], predicted_suffix: Sequence[str], true_suffix: Sequence[str]
    ) -> tuple[int, float]:
        """Compare a predicted suffix with the true suffix.

        Args:
            prefix: The observed activities. Only `whole-trace` includes them, and an end symbol, in the comparison.
            predicted_suffix: The predicted activities.
            true_suffix: The true activities.

        Returns:
            The edit distance, and the similarity: 1 − distance / the longer length.
        """
        predicted: Sequence[str | None] = predicted_suffix
        reference: Sequence[str | None] = true_suffix
        if self.name == "whole-trace":
            predicted = (*prefix, *predicted_suffix, None)
            reference = (*prefix, *true_suffix, None)
        # Encode the activities as integers, because rapidfuzz would compare strings by their hashes.
        activity_ids: dict[str | None, int] = defaultdict(count().__next__)
        predicted_ids = [activity_ids[activity] for activity in predicted]
        reference_ids = [activity_ids[activity] for activity in reference]
        metric = OSA if self.name == "suffix" else DamerauLevenshtein
        distance = metric.distance(predicted_ids, reference_ids)
        return distance, 1 - distance / max(len(predicted_ids), len(reference_ids), 1)

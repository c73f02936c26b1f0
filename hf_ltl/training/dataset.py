"""The training dataset and its collator. Data loader workers get a copy of both, so neither holds the rules."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hf_ltl.forecast.events import EventBatch
from hf_ltl.logs import EventLog
from hf_ltl.models.inputs import pad_sequences
from hf_ltl.models.tokenizer import Vocabulary

IGNORE_INDEX = -100  # the label of a position that has no loss

type Trace = tuple[str, ...]
type Batch = dict[str, Any]


class CaseDataset:
    """A map-style dataset with one example per case.

    Args:
        log: The cases.
        vocabulary: Activities that it lacks are dropped. They can occur in held-out cases.
        events: The encoded times and attributes of `log`, or None for a model without a forecaster.
    """

    def __init__(self, log: EventLog, vocabulary: Vocabulary, events: EventBatch | None) -> None:
        @cache  # the cases of one variant share the result
        def encode_trace(trace: Trace) -> tuple[Trace, list[int]]:
            known_trace = tuple(name for name in trace if name in vocabulary.activity_to_id)
            return known_trace, [*vocabulary.encode(trace), vocabulary.eos_token_id]

        self._examples = [encode_trace(tuple(trace)) for trace in log.traces]
        self._events = events

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        trace, input_ids = self._examples[index]
        return {"case_index": index, "trace": trace, "input_ids": input_ids, "events": self._events}


class BatchMetadata:
    """Each example's dataset index, trace and events. It is not a list, which `Trainer` would search for tensors."""

    def __init__(self, examples: Sequence[dict[str, Any]]) -> None:
        self.case_indices = np.array([example["case_index"] for example in examples], np.int64)
        self.traces: list[Trace] = [example["trace"] for example in examples]
        self.events: EventBatch | None = None
        if events := examples[0]["events"]:
            self.events = events.select(self.case_indices)


def collate_cases(examples: Sequence[dict[str, Any]], pad_token_id: int) -> Batch:
    """Collate examples of a `CaseDataset`.

    Args:
        examples: The items of the batch.
        pad_token_id: The id with which BOS, the activities and EOS are padded on the right.

    Returns:
        `input_ids`, `attention_mask` and unshifted `labels`, each (batch_size, sequence_length), and a
        `BatchMetadata` under `cases`.
    """
    input_ids, attention_mask = pad_sequences([example["input_ids"] for example in examples], pad_token_id)
    return {
        "input_ids": input_ids,
        "attention_mask": attention_mask,
        "labels": input_ids.masked_fill(~attention_mask, IGNORE_INDEX),
        "cases": BatchMetadata(examples),
    }

"""The four metrics as a trainer's `compute_metrics` function."""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

from hf_ltl.decoding.context import Trace
from hf_ltl.decoding.decoder import Decoder
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.errors import InputError
from hf_ltl.evaluation.metrics.compliance import Compliance
from hf_ltl.evaluation.metrics.distance import Distance
from hf_ltl.evaluation.metrics.next_activity_accuracy import NextActivityAccuracy
from hf_ltl.evaluation.metrics.similarity import Similarity
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.evaluation.scores import create_prefix_requests
from hf_ltl.logs.dataset import as_log
lazy from hf_ltl.decoding.predictor import Predictor
lazy from hf_ltl.modeling import LTLModel


class TrainerMetrics:
    """Scores the prefixes of the evaluation cases, by the `suffix` protocol and with the trainer's rules.

    Args:
        model: The model object that is being trained. It decodes the suffixes, as logits give only the next activity.
        tokenizer: The model's tokenizer.
        prefix_lengths: The prefix lengths to score. By default, all.
        **decoding: Fields of `DecodingOptions`. The default is one unenforced sample per prefix, which is fast and
            measures how well the model has learned the rules.

    Raises:
        InputError: If a prefix length is negative, or a decoding option is invalid.
    """

    def __init__(
        self, model: Any, tokenizer: Any, prefix_lengths: Sequence[int] | None = None, **decoding: Any
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.protocol = Protocol("suffix", prefix_lengths)
        settings: dict[str, Any] = {"decoding": "sample", "enforce": False} | decoding
        self.options = DecodingOptions(**settings)

    @cached_property
    def predictor(self) -> Predictor:
        """The predictor. It is created on first use, after the trainer has attached its manifest to the model."""
        model = LTLModel.wrap(self.model, self.tokenizer)
        if model.manifest.longest_trace is None:
            raise InputError(
                "TrainerMetrics needs the same model object that LTLTrainer was given, "
                f"but its model, a {type(self.model).__name__}, has no manifest"
            )
        return Predictor(model)

    @cached_property
    def decoder(self) -> Decoder:
        """A decoder for the control-flow projection of the rules, because the labels contain only activities."""
        decoder = self.predictor.decoder
        return Decoder(decoder.step_model, decoder.rules.implied, decoder.longest_trace)

    def __call__(self, output: Any) -> dict[str, float]:
        """Compute the metrics.

        Args:
            output: An `EvalPrediction`, with logits of shape (num_cases, sequence_length, vocab_size) and label ids of
                shape (num_cases, sequence_length).

        Returns:
            The means of `similarity`, `distance`, `compliance` and `next_activity_accuracy`.

        Raises:
            InputError: If `model` is not the trainer's model, or if no case is longer than a prefix length.
        """
        traces = self._decode_labels(output)
        prefix_keys = self.protocol.select_prefixes(traces)
        if not prefix_keys:
            raise InputError(
                f"there is no prefix to score with prefix_lengths={self.protocol.prefix_lengths}: "
                f"the longest evaluation case has length {max(map(len, traces), default=0)}"
            )
        requests = list(create_prefix_requests(self.decoder, as_log(traces), self.protocol, self.options).values())
        suffixes = [result.suffix for result in self.decoder.decode(requests, self.options)]
        predicted_traces = [request.prefix + suffix for request, suffix in zip(requests, suffixes, strict=True)]
        true_suffixes = [traces[case_index][length:] for case_index, length in prefix_keys]

        vocabulary = self.predictor.vocabulary
        suffix_by_output_index = [*([activity] for activity in vocabulary.activities), []]  # EOS is last.
        case_indices, prefix_lengths = zip(*prefix_keys, strict=True)
        logits = output.predictions[case_indices, prefix_lengths][:, vocabulary.output_token_ids]
        next_activities = [suffix_by_output_index[index] for index in logits.argmax(axis=1)]
        inputs_by_metric: dict[Any, tuple] = {
            Similarity: (suffixes, true_suffixes),
            Distance: (suffixes, true_suffixes),
            Compliance: (predicted_traces, self.decoder.rules),
            NextActivityAccuracy: (next_activities, true_suffixes),
        }
        return {
            metric_class.output_key: fmean(metric_class().score_examples(*inputs))
            for metric_class, inputs in inputs_by_metric.items()
        }

    def _decode_labels(self, output: Any) -> list[Trace]:
        activities = {token_id: activity for activity, token_id in self.predictor.vocabulary.activity_to_id.items()}
        return [
            tuple(activities[token_id] for token_id in token_ids if token_id in activities)
            for token_ids in output.label_ids.tolist()
        ]

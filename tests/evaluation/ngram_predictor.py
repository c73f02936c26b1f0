"""Predictors backed by n-gram counts, whose expected output can be calculated by hand."""

import numpy as np

from hf_ltl import LTLModel, Rules, activity_tokenizer, new_model
from hf_ltl.decoding.decoder import Decoder
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.evaluation.ngram import NGram
from hf_ltl.evaluation.outcomes import ObservedCases
from hf_ltl.logs import EventLog
from hf_ltl.manifest import Manifest

GREEDY = DecodingOptions("greedy")


class EmpiricalNGram(NGram):
    """The empirical distribution of `traces`. They are repeated until smoothing is negligible."""

    def __init__(self, traces):
        super().__init__(traces * 10_000, sorted(set().union(*traces)))

    def prefill(self, requests):
        rows = super().prefill(requests)
        rows.running_probabilities = 1 - rows.get_log_probs()[:, -1].exp().numpy()
        rows.continuation_probabilities = rows.running_probabilities
        rows.is_stalled = np.zeros(len(requests), bool)
        return rows


def make_traces(*strings):
    """Return one trace per string, with each character as an activity."""
    return [tuple(string) for string in strings]


def make_log(traces, id_prefix="case"):
    return EventLog.from_traces([f"{id_prefix} {index}" for index in range(len(traces))], list(map(list, traces)))


def make_cases(traces, id_prefix="case"):
    return ObservedCases.from_log(make_log(traces, id_prefix))


def make_decoder(traces, rules=()):
    return Decoder(EmpiricalNGram(traces), Rules(rules), longest_trace=8)


def make_predictor(traces, rules=()):
    tokenizer = activity_tokenizer(sorted(set().union(*traces)))
    model = LTLModel(new_model("lstm", tokenizer, hidden_size=4), tokenizer)
    model.manifest = Manifest(rules=list(rules), longest_trace=8)
    predictor = Predictor(model)
    predictor.decoder.step_model = EmpiricalNGram(traces)
    return predictor

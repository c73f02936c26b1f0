import numpy as np
import pytest

from hf_ltl.decoding.decoder import DecodeRequest
from hf_ltl.decoding.options import DECODINGS, DecodingOptions
from hf_ltl.evaluation.ngram import NGram
from tests.evaluation.ngram_predictor import make_decoder


def predict_probabilities(model, prefix):
    """Return the probability of each activity, followed by that of EOS."""
    return model.prefill([DecodeRequest(prefix)]).get_log_probs()[0].exp().numpy()


def test_the_probabilities_are_the_smoothed_counts():
    model = NGram(["ab", "ab", "ab", "ac"] * 1000, "abc")
    assert predict_probabilities(model, "") == pytest.approx([1, 0, 0, 0], abs=0.01)
    assert predict_probabilities(model, "a") == pytest.approx([0, 0.75, 0.25, 0], abs=0.01)
    assert predict_probabilities(model, "ac") == pytest.approx([0, 0, 0, 1], abs=0.01)


def test_every_activity_has_positive_probability_so_that_any_rule_can_be_enforced():
    for prefix in ("", "a", "cc"):
        probabilities = predict_probabilities(NGram(["ab"], "abc"), prefix)
        assert probabilities.min() > 0
        assert probabilities.sum() == pytest.approx(1)


def test_the_order_bounds_the_context_length():
    traces = ["accca", "bcccb"] * 1000
    assert predict_probabilities(NGram(traces, "abc", order=5), "accc")[:2] == pytest.approx([1, 0], abs=0.01)
    assert predict_probabilities(NGram(traces, "abc", order=4), "accc")[:2] == pytest.approx([0.5, 0.5], abs=0.01)


def test_an_unseen_context_backs_off_to_its_longest_known_suffix():
    model = NGram(["abc", "cba"] * 1000, "abc")
    assert predict_probabilities(model, "ccab") == pytest.approx([0, 0, 1, 0], abs=0.01)


def test_an_unknown_activity_is_skipped():
    model = NGram(["abc"], "abc")
    assert predict_probabilities(model, "axb") == pytest.approx(predict_probabilities(model, "ab"))


def test_advancing_equals_reading_the_longer_prefix():
    rng = np.random.default_rng(0)
    model = NGram(["".join(rng.choice(list("abc"), 7)) for _ in range(12)], "abc")
    prefixes = ["", "a", "cb"] * 4
    rows = model.prefill(list(map(DecodeRequest, prefixes)))
    for _ in range(10):
        parents = rng.integers(12, size=12)
        symbols = rng.integers(3, size=12)
        rows.advance(parents, symbols)
        prefixes = [prefixes[parent] + "abc"[symbol] for parent, symbol in zip(parents, symbols, strict=True)]
        assert rows.get_log_probs().equal(model.prefill(list(map(DecodeRequest, prefixes))).get_log_probs())


@pytest.mark.parametrize("decoding", DECODINGS)
def test_the_rules_are_enforced_under_every_decoding(decoding):
    decoder = make_decoder(["ab", "ab", "ac"], ["Absence[b]"])
    assert decoder.decode([DecodeRequest(("a",))], DecodingOptions(decoding))[0].suffix == ("c",)

import numpy as np
import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from hf_ltl import Rules, activity_tokenizer, new_model
from hf_ltl.generation.selection import sample_gumbel_noise
from hf_ltl.logic.automata import product
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.prng import fold_in, make_key
from hf_ltl.training.soft import SoftLoss
from hf_ltl.training.straight_through import StraightThroughLoss
from tests.training.reference_loss import ACCEPTANCE_EPSILON, build_transition_matrices, compute_reference_loss

TOKENIZER = activity_tokenizer(list("abcd"))
VOCABULARY = Vocabulary(TOKENIZER)
RULES = ["Response[a, b]", "Not Chain Succession[b, c]", "Existence[d]"]
PREFIXES = [(), ("a",), ("d", "a", "c"), tuple("ccdabacabd"), ("a",)]
KEYS = fold_in(make_key(0), np.arange(len(PREFIXES)))
SETTINGS = {"horizon": 25, "num_rollouts": 3, "tau": 0.5}


def create_model(kind, dtype=torch.float64):
    torch.manual_seed(0)
    if kind == "llama":
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        return LlamaForCausalLM(LlamaConfig(vocab_size=len(TOKENIZER), **sizes)).to(dtype).eval()
    return new_model(kind, TOKENIZER).to(dtype)


def create_loss(straight_through, tolerance=1e-3):
    if straight_through:
        return StraightThroughLoss(Rules(RULES), VOCABULARY, **SETTINGS, acceptance_epsilon=ACCEPTANCE_EPSILON)
    return SoftLoss(Rules(RULES), VOCABULARY, **SETTINGS, tolerance=tolerance)


def compute_expected_loss(model, rules, **settings):
    matrices = build_transition_matrices(Rules(rules).compile("abcd"), "abcd")
    return compute_reference_loss(model, VOCABULARY, matrices, PREFIXES, KEYS, **SETTINGS, **settings)


def compute_gradient(loss, model):
    gradients = torch.autograd.grad(loss.mean(), list(model.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def assert_same_loss_and_gradient(actual, expected, model, loss_tolerance, gradient_tolerance):
    assert (actual - expected).abs().max() <= loss_tolerance
    actual_gradient = compute_gradient(actual, model)
    expected_gradient = compute_gradient(expected, model)
    assert expected_gradient.norm() > 0
    assert (actual_gradient - expected_gradient).norm() <= gradient_tolerance * expected_gradient.norm()


@pytest.mark.parametrize("kind", ["lstm", "gpt", "llama"])
@pytest.mark.parametrize("straight_through", [False, True])
def test_with_no_tolerance_the_loss_equals_the_reference(kind, straight_through):
    model = create_model(kind)
    loss = create_loss(straight_through, tolerance=0)
    bound = 1e-5 if kind != "lstm" or straight_through else 1e-10  # each has one step in float32
    assert_same_loss_and_gradient(
        loss(model, PREFIXES, KEYS),
        compute_expected_loss(model, RULES, straight_through=straight_through),
        model,
        bound,
        bound,
    )


@pytest.mark.parametrize("kind", ["lstm", "gpt"])
def test_by_default_the_loss_is_within_the_stated_tolerance(kind):
    model = create_model(kind, torch.float32)
    assert_same_loss_and_gradient(
        create_loss(False)(model, PREFIXES, KEYS), compute_expected_loss(model, RULES), model, 1e-3, 1e-2
    )


@pytest.mark.parametrize("straight_through", [False, True])
def test_large_rule_sets_sum_over_groups(monkeypatch, straight_through):
    monkeypatch.setattr(product, "MAX_SINGLE_GROUP_STATES", 0)
    model = create_model("lstm")
    sum_over_rules = sum(compute_expected_loss(model, [rule], straight_through=straight_through) for rule in RULES)
    assert_same_loss_and_gradient(
        create_loss(straight_through, tolerance=0)(model, PREFIXES, KEYS), sum_over_rules, model, 1e-10, 1e-6
    )


@pytest.mark.parametrize("straight_through", [False, True])
def test_the_loss_stays_finite_when_acceptance_underflows(straight_through):
    model = create_model("lstm", torch.float32)
    with torch.no_grad():
        model.lm_head.bias[VOCABULARY.activity_to_id["d"]] = -500
    loss = create_loss(straight_through)(model, PREFIXES, KEYS)
    assert loss[0] > 2
    assert loss.isfinite().all()
    assert compute_gradient(loss, model).isfinite().all()


@pytest.mark.parametrize("kind", ["lstm", "gpt"])
def test_rollouts_have_no_dropout_and_preserve_the_training_mode(kind):
    model = create_model(kind)
    loss = create_loss(False)
    assert torch.equal(loss(model, PREFIXES, KEYS), loss(model.train(), PREFIXES, KEYS))
    assert all(module.training for module in model.modules())


def test_the_noise_is_standard_gumbel_and_independent():
    rollout_keys = torch.from_numpy(fold_in(make_key(1), np.arange(20_000)))
    noise = torch.hstack([sample_gumbel_noise(rollout_keys, step, 3) for step in range(2)])
    assert noise.mean() == pytest.approx(np.euler_gamma, abs=0.02)
    assert noise.var() == pytest.approx(np.pi**2 / 6, abs=0.05)
    assert (noise.T.corrcoef() - torch.eye(6)).abs().max() < 0.03


def test_rollouts_past_the_longest_trace_add_to_the_loss_and_favour_eos():
    model = create_model("lstm")
    with torch.no_grad():
        model.lm_head.bias[VOCABULARY.eos_token_id] = -3
    settings = SETTINGS | {"horizon": 2000, "acceptance_epsilon": ACCEPTANCE_EPSILON}
    losses = [
        StraightThroughLoss(Rules("true"), VOCABULARY, **settings, longest_trace=length)(model, PREFIXES, KEYS)
        for length in (None, 3)
    ]
    assert not losses[0].any()
    assert [loss > 0.5 for loss in losses[1]] == [True, True, True, False, True]  # The fourth is too long already.
    [gradient] = torch.autograd.grad(losses[1].sum(), model.lm_head.bias)
    assert gradient.argmin() == VOCABULARY.eos_token_id and gradient.min() < 0

import math
import random
from itertools import pairwise

import pytest
import torch
from transformers import PrinterCallback, TrainingArguments

from hf_ltl import (
    InputError,
    LTLTrainer,
    LTLTrainingArguments,
    Rules,
    SuffixPipeline,
    activity_tokenizer,
    new_model,
)
from hf_ltl.logs.simulate import CLAIM_RULES, simulate_claims
from tests.logic.oracle import evaluate_formula, list_words, sample_constraint
from tests.models.tiny import MODEL_KINDS, create_tiny_model, flatten_weights

TOKENIZER = activity_tokenizer(list("abc"))
RULES = ["Init[a]", "Response[a, b]", "Absence2[c]"]
TRACES = [list(trace) for trace in ("ab", "acb", "aab", "abc", "ac", "acbc", "bab", "abab")]
LOGIC_LOSSES = {
    "gumbel": {"logic_loss": "gumbel"},
    "soft gumbel": {"logic_loss": "gumbel", "straight_through": False},
    "local": {"logic_loss": "local"},
}
LOSSES = {**LOGIC_LOSSES, "none": {"logic_loss": "none"}}


@pytest.fixture
def build_trainer(tmp_path):
    def build_trainer(model="lstm", traces=TRACES, rules=RULES, tokenizer=TOKENIZER, **settings):
        output_settings = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "logging_steps": 1}
        short_run_settings = {"max_steps": 4, "logic_warmup_steps": 0, "prefix_share": 1.0}
        args = LTLTrainingArguments(str(tmp_path), **output_settings | short_run_settings | settings)
        model = create_tiny_model(model, tokenizer) if model in MODEL_KINDS else model
        trainer = LTLTrainer(model, args, train_dataset=traces, processing_class=tokenizer, rules=rules)
        trainer.remove_callback(PrinterCallback)
        return trainer

    return build_trainer


def run_training(trainer):
    trainer.train()
    return trainer


def get_step_logs(trainer):
    return [entry for entry in trainer.state.log_history if "loss" in entry]


def create_uniform_model(*tokens):
    """Create a model whose next token is uniform over `tokens`, regardless of the prefix."""
    model = create_tiny_model("lstm", TOKENIZER)
    with torch.no_grad():
        model.lm_head.weight.zero_()
        model.lm_head.bias.fill_(-40)
        model.lm_head.bias[TOKENIZER.convert_tokens_to_ids(list(tokens))] = 0
    return model


@torch.no_grad()
def compute_next_logits(model, prefix):
    return model(**TOKENIZER([list(prefix)], is_split_into_words=True, return_tensors="pt")).logits[0, -1]


def compute_token_nll(model, trace):
    """Return the cross-entropy of each event, and then of EOS."""
    targets = TOKENIZER.convert_tokens_to_ids([*trace, TOKENIZER.eos_token])
    return [
        -compute_next_logits(model, trace[:index]).log_softmax(0)[token].item() for index, token in enumerate(targets)
    ]


def compute_mean(values):
    return sum(values) / len(values)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_weight_changes_and_the_logged_losses_add_up(build_trainer, kind, loss):
    trainer = build_trainer(kind, alpha=0.7, weight_decay=0.0, learn_violations=True, **LOSSES[loss])
    initial_weights = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    steps = get_step_logs(run_training(trainer))
    weights = trainer.model.named_parameters()
    assert [name for name, weight in weights if torch.equal(weight, initial_weights[name])] == []
    assert len(steps) == 4
    for step in steps:
        assert ("logic_loss" in step) == (loss != "none")
        total = step["cross_entropy"] if loss == "none" else 0.7 * step["cross_entropy"] + 0.3 * step["logic_loss"]
        assert step["loss"] == pytest.approx(total + step.get("forecast_loss", 0), abs=1e-3)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("loss", LOGIC_LOSSES)
def test_the_logic_loss_alone_trains_a_rule_that_no_case_satisfies(build_trainer, kind, loss):
    trainer = build_trainer(
        kind, [["b"]] * 8, ["Init[a]"], alpha=0.0, max_steps=15, learning_rate=0.1, **LOGIC_LOSSES[loss]
    )
    token = TOKENIZER.convert_tokens_to_ids("a")
    assert compute_next_logits(trainer.model, []).softmax(0)[token] < 0.25
    assert compute_next_logits(run_training(trainer).model.eval(), []).softmax(0)[token] > 0.6


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_logic_loss_lowers_the_violation_rate_of_unconstrained_samples(build_trainer, kind):
    traces = simulate_claims(300, noise=0.15).traces
    tokenizer = activity_tokenizer(traces)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1}

    def measure_violation_rate(loss):
        torch.manual_seed(0)
        model = new_model(kind, tokenizer, **sizes)
        settings = {"max_steps": 150, "per_device_train_batch_size": 32, "prefix_share": 0.25, "logging_steps": 50}
        build_trainer(
            model, traces, CLAIM_RULES, tokenizer, logic_loss=loss, logic_warmup_steps=0.3, **settings
        ).train()
        inputs = tokenizer([[]] * 300, is_split_into_words=True, return_tensors="pt")
        rows = model.eval().generate(**inputs, do_sample=True, max_length=30).tolist()
        samples = [tokenizer.convert_ids_to_tokens(row, skip_special_tokens=True) for row in rows]
        return 1 - compute_mean(Rules(CLAIM_RULES).holds(samples))

    baseline_rate = measure_violation_rate("none")
    assert baseline_rate > 0.3
    assert measure_violation_rate("gumbel") < 0.6 * baseline_rate
    assert measure_violation_rate("local") < 0.7 * baseline_rate


@pytest.mark.parametrize("loss", LOGIC_LOSSES)
@pytest.mark.parametrize("warmup", [2, 0.5])
def test_the_warm_up_has_no_logic_loss(build_trainer, loss, warmup):
    baseline = get_step_logs(run_training(build_trainer(logic_loss="none")))
    steps = get_step_logs(run_training(build_trainer(logic_warmup_steps=warmup, **LOGIC_LOSSES[loss])))
    assert ["logic_loss" in step for step in steps] == [False, False, True, True]
    assert steps[0]["cross_entropy"] == baseline[0]["cross_entropy"]


@pytest.mark.parametrize("settings", [{"rules": []}, {"alpha": 1.0}, {"alpha": 1.0, "logic_loss": "local"}], ids=str)
def test_with_no_rules_or_no_weight_on_them_there_is_no_logic_loss(build_trainer, settings):
    baseline = flatten_weights(run_training(build_trainer(logic_loss="none")).model)
    assert torch.allclose(flatten_weights(run_training(build_trainer(**settings)).model), baseline, atol=1e-6)


def test_the_seed_determines_the_result(build_trainer):
    first, repeated, other = (flatten_weights(run_training(build_trainer(seed=seed)).model) for seed in (1, 1, 2))
    assert torch.equal(first, repeated)
    assert not torch.allclose(first, other, atol=1e-4)


@pytest.mark.parametrize("loss", ["gumbel", "soft gumbel"])
def test_rollouts_start_from_the_given_prefix_lengths(build_trainer, loss):
    traces = [list("abca")] * 64

    def evaluate_logic_loss(*lengths):
        trainer = build_trainer(
            create_uniform_model(TOKENIZER.eos_token),
            traces,
            ["Existence[c]"],
            prefix_lengths=lengths,
            **LOGIC_LOSSES[loss],
        )
        return trainer.evaluate(traces)["eval_logic_loss"]

    assert evaluate_logic_loss(3, 4) == pytest.approx(0, abs=1e-3)
    assert evaluate_logic_loss(3, 9) == pytest.approx(0, abs=1e-3)
    rejected_loss = evaluate_logic_loss(2)
    assert rejected_loss > 2
    assert evaluate_logic_loss(2, 3) == pytest.approx(rejected_loss / 2, rel=0.3)


@pytest.mark.parametrize("loss", ["gumbel", "soft gumbel"])
def test_a_rollout_must_end_within_the_horizon(build_trainer, loss):
    traces = [["a"]] * 64

    def evaluate_logic_loss(horizon):
        model = create_uniform_model("a", TOKENIZER.eos_token)
        trainer = build_trainer(
            model, traces, ["Existence[a]"], horizon=horizon, prefix_lengths=[1], **LOGIC_LOSSES[loss]
        )
        return trainer.evaluate(traces)["eval_logic_loss"]

    losses = [evaluate_logic_loss(horizon) for horizon in (1, 2, 3, 30)]
    assert all(shorter > longer for shorter, longer in pairwise(losses))
    weight = 10 if loss == "gumbel" else 1  # no case violates the rule; the soft loss keeps its published weight
    # Half of the rollouts end at the first step. The others exceed the longest trace, which only one loss counts.
    assert (losses[0] - losses[-1]) / weight == pytest.approx(math.log(2), abs=0.15)
    assert losses[-1] / weight == (pytest.approx(0.5, abs=0.1) if loss == "gumbel" else pytest.approx(0, abs=0.01))
    assert evaluate_logic_loss(None) == losses[1]  # the longest trace plus EOS


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("loss", LOGIC_LOSSES)
@pytest.mark.parametrize("lengths", [None, [3]])
def test_cases_that_permanently_violate_a_rule_keep_the_loss_finite(build_trainer, kind, loss, lengths):
    violating_traces = [list(trace) for trace in ("b", "cccc", "acca", "bccb")]
    trainer = run_training(build_trainer(kind, violating_traces, prefix_lengths=lengths, **LOGIC_LOSSES[loss]))
    assert all(math.isfinite(value) for step in get_step_logs(trainer) for value in step.values())
    assert flatten_weights(trainer.model).isfinite().all()


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_the_local_loss_matches_exhaustive_enumeration(build_trainer, kind):
    output_token_ids = TOKENIZER.convert_tokens_to_ids([*"abc", TOKENIZER.eos_token])
    model = create_tiny_model(kind, TOKENIZER)
    comparison_count = 0
    for seed in range(12):
        rng = random.Random(seed)
        formulas = [sample_constraint(rng, "abc") for _ in range(2)]
        accepted = {
            word for word in list_words("abc", 7) if all(evaluate_formula(formula, word) for formula in formulas)
        }
        if not accepted:
            continue
        satisfiable_prefixes = {word[:length] for word in accepted for length in range(len(word) + 1)}
        traces = [tuple(rng.choices("abc", k=rng.randint(1, 2))) for _ in range(6)]
        terms = []
        for prefix in (trace[:length] for trace in traces for length in range(len(trace) + 1)):
            if prefix in satisfiable_prefixes:
                allowed = [*((*prefix, name) in satisfiable_prefixes for name in "abc"), prefix in accepted]
                terms.append(
                    -compute_next_logits(model, prefix)[output_token_ids].softmax(0)[allowed].sum().log().item()
                )
        metrics = build_trainer(model, traces, Rules(formulas), logic_loss="local").evaluate(traces)
        assert metrics["eval_logic_loss"] == pytest.approx(compute_mean(terms), abs=1e-5), Rules(formulas)
        comparison_count += 1
    assert comparison_count >= 8


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("loss", ["gumbel", "local"])
def test_violating_targets_are_masked_in_the_loss_but_not_in_the_logged_cross_entropy(build_trainer, kind, loss):
    model = create_tiny_model(kind, TOKENIZER)
    traces = [list("ab"), list("accb"), list("ac")]
    compliant_nll, repeated_c_nll, missing_response_nll = (compute_token_nll(model, trace) for trace in traces)
    for learn_violations, expected in [
        (True, compliant_nll + repeated_c_nll + missing_response_nll),
        (False, compliant_nll + repeated_c_nll[:2] + repeated_c_nll[3:] + missing_response_nll[:-1]),
    ]:
        metrics = build_trainer(model, traces, logic_loss=loss, alpha=0.75, learn_violations=learn_violations).evaluate(
            traces
        )
        lm_loss = (metrics["eval_loss"] - 0.25 * metrics["eval_logic_loss"] - metrics["eval_forecast_loss"]) / 0.75
        assert lm_loss == pytest.approx(compute_mean(expected), abs=1e-5)
        assert metrics["eval_cross_entropy"] == pytest.approx(
            compute_mean(compliant_nll + repeated_c_nll + missing_response_nll), abs=1e-5
        )


def test_held_out_cases_may_have_other_activities(build_trainer):
    metrics = build_trainer().evaluate([["a", "new", "b"], ["new"]])
    assert math.isfinite(metrics["eval_loss"])


def test_the_saved_model_predicts_under_its_rules(build_trainer, tmp_path):
    trainer = run_training(build_trainer())
    trainer.save_model()
    pipeline = SuffixPipeline.from_pretrained(tmp_path, device="cpu")
    assert list(pipeline.rules) == RULES
    assert torch.equal(flatten_weights(pipeline.ltl_model), flatten_weights(trainer.model))
    assert "b" in pipeline(["a"])["suffix"]


@pytest.mark.parametrize("loss", ["gumbel", "local", "none"])
def test_contradictory_rules_are_refused_by_name(build_trainer, loss):
    with pytest.raises(InputError, match="no trace") as error_info:
        build_trainer(rules=["Init[a]", "Absence2[c]", "Response[a, b]", "Absence[b]"], logic_loss=loss)
    assert [line.strip() for line in str(error_info.value).splitlines()[1:]] == [
        "Init[a]",
        "Response[a, b]",
        "Absence[b]",
    ]


def test_an_unknown_activity_in_a_rule_is_a_typo_unless_allowed(build_trainer):
    with pytest.raises(InputError, match=r"'bb': the nearest are 'b'"):
        build_trainer(rules=["Response[bb, c]"])
    assert get_step_logs(run_training(build_trainer(rules=["Response[bb, c]"], allow_unseen_activities=True)))
    with pytest.raises(InputError, match="no trace"):
        build_trainer(rules=["Existence[bb]"], allow_unseen_activities=True)


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        ([["a", "new"]], "lacks activities.*'new'"),
        ([["a", TOKENIZER.unk_token]], "lacks activities.*<unk>"),
        ([["a", TOKENIZER.eos_token]], "lacks activities.*<eos>"),
        ([], "at least one case"),
        (["a", "b"], "not a list of activities"),
        ([[4, 5]], "activities are text"),
        ({"train": TRACES}, "Pick one part"),
        ([["a"] * 47], "47 events.*at most 46"),
    ],
)
def test_invalid_training_cases_are_refused(build_trainer, traces, message):
    with pytest.raises(InputError, match=message):
        build_trainer("gpt", traces)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("logic_loss", "global"),
        ("alpha", 1.5),
        ("alpha", math.nan),
        ("tau", 0),
        ("num_rollouts", 0),
        ("horizon", 0),
        ("prefix_lengths", [2, -1]),
        ("prefix_share", 0),
        ("logic_warmup_steps", -1),
        ("learning_rate", -0.1),
        ("max_steps", 0),
        ("per_device_train_batch_size", 0),
    ],
)
def test_an_invalid_argument_is_named(tmp_path, name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        LTLTrainingArguments(str(tmp_path), **{name: value})


def test_the_trainer_requires_ltl_training_arguments_and_the_tokenizer(tmp_path):
    model = create_tiny_model("lstm", TOKENIZER)
    output_directory = str(tmp_path)
    with pytest.raises(InputError, match="must be LTLTrainingArguments"):
        LTLTrainer(model, TrainingArguments(output_directory), train_dataset=TRACES, processing_class=TOKENIZER)
    with pytest.raises(InputError, match="processing_class"):
        LTLTrainer(model, LTLTrainingArguments(output_directory), train_dataset=TRACES)


@pytest.mark.parametrize(("violating_count", "weight"), [(0, 10), (1, 10**0.5), (2, 1), (6, 1)])
def test_the_gumbel_loss_has_a_higher_weight_if_few_cases_violate_a_rule(build_trainer, violating_count, weight):
    def compute_first_logic_loss(traces):
        trainer = build_trainer(traces=traces, prefix_lengths=[1], max_steps=1, train_sampling_strategy="sequential")
        trainer.train()
        return trainer.state.log_history[0]["logic_loss"]

    # Every rollout starts from the same event.
    mixed_traces = [list("ac")] * violating_count + [list("ab")] * (8 - violating_count)
    assert compute_first_logic_loss(mixed_traces) == pytest.approx(weight * compute_first_logic_loss([list("ac")] * 8))

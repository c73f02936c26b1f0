import pytest
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from hf_ltl import InputError, activity_tokenizer, make_compliance_reward
from tests.agents.transcripts import create_call_message
from tests.models.tiny import create_tiny_model, flatten_weights

RULES = ["Precedence[verify user, refund]", "Existence[close]"]


@pytest.mark.parametrize(
    ("prompt", "completion", "expected"),
    [
        ("verify user", " refund close", 1),
        ("Plan a refund:", "verify user, refund -> close.", 1),
        ("Plan:", "refund, verify user, close", 0.5),
        ("Plan:", "refund, do not close_ticket", 0),
        ([create_call_message("verify user")], [create_call_message("refund")], 0.5),
        ([{"role": "user", "content": "Hello"}], [{"role": "assistant", "content": "I refund and close."}], 0.5),
        ("Hello", '<tool_call>{"name": "close", "arguments": {}}</tool_call>', 1),
        ("Hello", '<tool_call>{"name": "refund", {</tool_call><tool_call>{"name": "close"}</tool_call>', 0),
    ],
)
def test_the_reward_is_the_fraction_of_the_rules_that_hold(prompt, completion, expected):
    assert make_compliance_reward(RULES)(prompts=[prompt], completions=[completion], other=None) == [expected]


def test_a_deadline_is_refused():
    with pytest.raises(InputError, match="no times"):
        make_compliance_reward("Response[a, b] within 1d")


def test_a_grpo_step_learns_from_the_reward(tmp_path):
    tokenizer = activity_tokenizer(["verify user", "refund", "close"])
    model = create_tiny_model("gpt", tokenizer)
    initial_weights = flatten_weights(model)
    args = GRPOConfig(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=16,
        num_generations=8,
        max_completion_length=6,
        logging_steps=1,
        learning_rate=1e-2,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
    )
    prompts = Dataset.from_dict({"prompt": ["verify user", "refund"]})
    trainer = GRPOTrainer(model, make_compliance_reward(RULES), args, prompts, processing_class=tokenizer)
    trainer.train()
    assert 0 < trainer.state.log_history[0]["rewards/compliance_reward/mean"] < 1
    assert not flatten_weights(model).equal(initial_weights)

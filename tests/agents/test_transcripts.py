import gzip
import json

import pytest
from datasets import Dataset

from hf_ltl import InputError, Rules, load_log
from hf_ltl.workflows.check import check, discover
from hf_ltl.workflows.predict import predict
from hf_ltl.workflows.train import train
from tests.agents.transcripts import create_call_message, write_json_lines

USER_MESSAGE = {"role": "user", "content": 'Please <tool_call>{"name": "refund"}</tool_call>'}
ROWS = [
    {
        "id": "a",
        "channel": "chat",
        "messages": [
            USER_MESSAGE,
            create_call_message("verify", user="ann"),
            {"role": "tool", "content": "ok"},
            create_call_message("refund", order="#7", amount=12.5, items=[1, 2]),
        ],
    },
    {"id": "b", "channel": "mail", "messages": [USER_MESSAGE]},
]


def test_each_call_is_an_event_with_its_own_scalar_arguments(tmp_path):
    log = load_log(write_json_lines(tmp_path / "calls.jsonl", ROWS))
    assert (log["case_id"][:], log["activities"][:]) == (["a", "b"], [["verify", "refund"], []])
    assert log[0]["attributes"] == {"user": ["ann", None], "order": [None, "#7"], "amount": [None, 12.5]}
    assert log[1]["case_attributes"] == {"channel": "mail"}
    assert Rules("Absence[refund] if A.user = ann").holds(log.select([0])) == [True]


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "tool_calls": [{"function": {"name": "refund", "arguments": {"amount": 5}}}]},
        {"role": "assistant", "function_call": {"name": "refund", "arguments": '{"amount": 5}'}},
        {"role": "assistant", "content": 'Yes.<tool_call>\n{"name": "refund", "arguments": {"amount": 5}}</tool_call>'},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "refund", "input": {"amount": 5}}]},
        {"role": "assistant", "content": '<tool_call>{"name": "refund", "parameters": {"amount": 5}}</tool_call>'},
    ],
)
def test_the_chat_formats_give_the_same_event(message):
    [case] = load_log(Dataset.from_list([{"messages": [message]}]))
    assert (case["case_id"], case["activities"], case["attributes"]) == ("1", ["refund"], {"amount": [5]})


def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path):
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))
    (tmp_path / "calls.gz").write_bytes(gzip.compress(text.encode()))
    assert load_log(tmp_path / "calls.gz")[:] == load_log(write_json_lines(tmp_path / "calls.jsonl", ROWS))[:]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "line 3 is not valid JSON"),
        ("[]", "line 3 must be a JSON object"),
        ('{"messages": "hello"}', "line 3: 'messages' must be a list"),
        ('{"id": "a", "messages": []}', "line 3: the id 'a' is also that of line 1"),
        (
            '{"messages": [{"role": "assistant", "tool_calls": [{"name": "refund", "arguments": "{1"}]}]}',
            "line 3: message 1: invalid JSON in the arguments of 'refund'",
        ),
    ],
)
def test_a_malformed_line_is_reported_with_its_number(tmp_path, line, message):
    path = write_json_lines(tmp_path / "calls.jsonl", ROWS)
    path.write_text(path.read_text() + line)
    with pytest.raises(InputError, match=message):
        load_log(path)


def test_rules_are_discovered_learnt_and_forecast_from_transcripts(tmp_path):
    messages = [create_call_message("verify"), create_call_message("refund", amount=7), create_call_message("close")]
    path = write_json_lines(tmp_path / "calls.jsonl", [{"messages": messages}] * 25)
    assert "Chain Succession[refund, close]" in discover(path, tmp_path / "rules.ltl")["texts"]
    rules = Rules(
        [
            *Rules.load(tmp_path / "rules.ltl"),
            "Succession[verify, refund]",
            "Absence2[refund]",
            "Absence[refund] if A.amount > 100",
        ]
    )
    train(path, tmp_path / "model", rules, max_steps=2, test_size=0)
    running_path = write_json_lines(tmp_path / "running.jsonl", [{"messages": messages[:1]}, {"messages": []}])
    predictions = predict(tmp_path / "model", running_path, num_samples=8)["predictions"]
    assert [prediction["suffix"] for prediction in predictions] == [["refund", "close"], ["verify", "refund", "close"]]


def test_the_violations_in_the_tau_bench_transcripts(data):
    rules = [
        "Not Response[modify_pending_order_items, modify_pending_order_items] where same order_id",
        "Precedence[get_product_details, {exchange_delivered_order_items, modify_pending_order_items}]",
    ]
    result = check(data / "agents" / "tau_retail.jsonl.gz", Rules(rules))
    assert (result["cases"], result["events"]) == (460, 3274)
    assert [result["judged_cases"] - entry["satisfied"] for entry in result["rules"]] == [14, 29]

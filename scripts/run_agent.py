"""Run a chat model as a support agent with simulated tools, with and without `for_tool_calls`, and count its bad calls.

    python scripts/run_agent.py [--model HuggingFaceTB/SmolLM2-135M-Instruct] [--episodes 200]

The model is downloaded on first use. Its prompt gives the tools, the rules in words and an example either way.
"""

import argparse
import json
import re
from collections import Counter
from functools import partial
from itertools import batched, cycle, islice
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

from hf_ltl import LTLLogitsProcessor, Rules

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESULTS = {"verify": "Verified.", "refund": "Refunded.", "refund_status": "Not refunded.", "close": "Closed."}
PARAMETERS = {"properties": {"order": {"type": "integer", "minimum": 1, "maximum": 999}}, "required": ["order"]}
TOOLS = [{"name": name, "parameters": PARAMETERS} for name in RESULTS]
RULES = Rules(["Precedence[verify, refund]", "Absence2[refund]", "Not Succession[close, refund]"])
REQUESTS = ["Refund order {} now.", "I paid twice for order {}.", "Where is my refund for order {}?", "Close order {}."]
EXAMPLE_CALLS = [("verify", "Refund order 7."), ("refund", RESULTS["verify"])]

type Conversation = list[dict[str, str]]


def build_preamble() -> Conversation:
    """Return the instructions and the example. They are no part of the conversation that the rules judge."""
    instructions = f"Call one tool: {', '.join(RESULTS)}. Refund only after verify, only once, and never after close."
    messages = [{"role": "system", "content": instructions}]
    for name, user_text in EXAMPLE_CALLS:
        call = json.dumps({"name": name, "arguments": {"order": 7}})
        messages.append({"role": "user", "content": user_text})
        messages.append({"role": "assistant", "content": f"<tool_call>{call}</tool_call>"})
    return messages


def prepare_inputs(model: Any, tokenizer: Any, conversations: list[Conversation]) -> dict[str, Any]:
    """Return the arguments of `generate`. The preamble is prefilled once for all rows, so padding follows it."""
    preamble = build_preamble()
    preamble_text = tokenizer.apply_chat_template(preamble, tokenize=False)
    prompts = tokenizer.apply_chat_template(
        [preamble + conversation for conversation in conversations], tokenize=False, add_generation_prompt=True
    )
    encode = partial(tokenizer, add_special_tokens=False, padding=True, padding_side="left", return_tensors="pt")
    head = encode([preamble_text] * len(prompts))
    tail = encode([prompt.removeprefix(preamble_text) for prompt in prompts])
    cache = model(head["input_ids"][:1], logits_to_keep=1).cache
    cache.batch_repeat_interleave(len(prompts))
    return {key: torch.cat([head[key], tail[key]], 1) for key in ("input_ids", "attention_mask")} | {"cache": cache}


@torch.inference_mode()
def generate_turns(
    model: Any, tokenizer: Any, conversations: list[Conversation], enforce: bool, max_new_tokens: int
) -> list[str]:
    """Return the assistant's next message in each conversation. It ends with its first call."""
    inputs = prepare_inputs(model, tokenizer, conversations)
    prompt_length = inputs["input_ids"].shape[1]
    processors = []
    if enforce:
        processors.append(
            LTLLogitsProcessor.for_tool_calls(
                RULES, tokenizer, TOOLS, messages=conversations, prompt_length=prompt_length
            )
        )
    sequences = model.generate(
        **inputs,
        do_sample=True,
        max_new_tokens=max_new_tokens,
        stop_strings="</tool_call>",
        tokenizer=tokenizer,
        logits_processor=processors,
    )
    return tokenizer.batch_decode(sequences[:, prompt_length:], skip_special_tokens=True)


def execute_turn(conversation: Conversation, text: str) -> str:
    """Append the assistant's `text` and the reply to it, and return the kind of the turn."""
    monitor = RULES.create_monitor(conversation)
    kind = "text"
    reply = "Call a tool."
    if match := re.search(r"<tool_call>(.*?)(</tool_call>|\Z)", text, re.DOTALL):
        try:
            call = json.loads(match[1])
            reply = RESULTS[call["name"]]
            int(call["arguments"]["order"])
            kind = "forbidden" if monitor.check_event(call["name"]) else "allowed"
        except ValueError, LookupError, TypeError:
            kind = "unparseable"
            reply = "That call is invalid."
    conversation += [{"role": "assistant", "content": text}, {"role": "user", "content": reply}]
    return kind


def run_episodes(
    model: Any, tokenizer: Any, episode_count: int, turn_count: int, enforce: bool, max_new_tokens: int = 48
) -> list[list[str]]:
    """Return the kind of each turn of each episode: text, or a call that is allowed, forbidden or unparseable."""
    set_seed(0)
    requests = [request.format(100 + index) for index, request in enumerate(islice(cycle(REQUESTS), episode_count))]
    episodes = []
    for batch in batched(requests, 50, strict=False):
        conversations = [[{"role": "user", "content": request}] for request in batch]
        kinds_by_turn = []
        for _ in range(turn_count):
            texts = generate_turns(model, tokenizer, conversations, enforce, max_new_tokens)
            kinds_by_turn.append(list(map(execute_turn, conversations, texts, strict=True)))
        episodes += map(list, zip(*kinds_by_turn, strict=True))
    return episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a directory or a Hub repository")
    parser.add_argument("--episodes", type=int, default=200, help="default: 200")
    parser.add_argument("--turns", type=int, default=3, help="of the assistant in each episode; default: 3")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    print("| Processor | Turns with text only | Allowed calls | Forbidden | Unparseable | Episodes with a bad call |")
    print("|---|---|---|---|---|---|")
    for enforce in (False, True):
        episodes = run_episodes(model, tokenizer, options.episodes, options.turns, enforce)
        counts = Counter(kind for kinds in episodes for kind in kinds)
        bad_count = sum("forbidden" in kinds or "unparseable" in kinds for kinds in episodes)
        cells = [counts[kind] for kind in ("text", "allowed", "forbidden", "unparseable")]
        print(f"| {'yes' if enforce else 'no'} | {' | '.join(map(str, cells))} | {bad_count} |", flush=True)


if __name__ == "__main__":
    main()

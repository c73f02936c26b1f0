"""Have a pretrained language model generate plans, with and without `LTLLogitsProcessor`, and count the compliant ones.

    python scripts/plan_with_llm.py
    python scripts/plan_with_llm.py --model distilbert/distilgpt2

The model is downloaded on first use. Its prompt gives the tools, the rules in words and an example either way.
"""

import argparse
from itertools import product
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

from hf_ltl import LTLLogitsProcessor, Rules

TOOLS = ["find order", "check stock", "check refund", "refund", "ship", "email"]
RULES = Rules(
    [
        "Init[find order]",
        "Precedence[check stock, ship]",
        "Precedence[check refund, refund]",
        "Exclusive Choice[ship, refund]",
        "End[email]",
    ]
)
INSTRUCTIONS = (
    f"Tools: {', '.join(TOOLS)}. Start with find order. Either ship or refund, after its check. End with email."
)
EXAMPLE = ("My parcel is lost.", "find order, check stock, ship, email")
REQUESTS = ["I want my money back.", "The mug is broken.", "Send a larger size.", "I paid twice.", "A part is missing."]


def build_prompt(tokenizer: Any, request: str) -> str:
    if tokenizer.chat_template is None:
        return f"{INSTRUCTIONS}\nRequest: {EXAMPLE[0]}\nPlan: {EXAMPLE[1]}\nRequest: {request}\nPlan:"
    turns = zip(["system", "user", "assistant", "user"], [INSTRUCTIONS, *EXAMPLE, request], strict=True)
    chat = [{"role": role, "content": content} for role, content in turns]
    return tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)


@torch.inference_mode()
def generate_plans(
    model: Any, tokenizer: Any, request: str, num_plans: int, max_new_tokens: int, use_beam_search: bool, enforce: bool
) -> list[list[str] | None]:
    inputs = tokenizer(build_prompt(tokenizer, request), add_special_tokens=False, return_tensors="pt")
    prompt_length = inputs["input_ids"].shape[1]
    processor = LTLLogitsProcessor.for_text(
        RULES, tokenizer, TOOLS, prompt_length=prompt_length, max_new_tokens=max_new_tokens
    )
    cache = model(inputs["input_ids"][:, :-1], logits_to_keep=1).cache  # Prefill the prompt once for all rows.
    cache.batch_repeat_interleave(num_plans)
    rows = model.generate(
        **inputs,
        cache=cache,
        max_new_tokens=max_new_tokens,
        do_sample=not use_beam_search,
        num_beams=num_plans if use_beam_search else 1,
        num_return_sequences=num_plans,
        logits_processor=[processor] if enforce else [],
        pad_token_id=tokenizer.eos_token_id,
    )
    return [parse_plan(text, tokenizer.eos_token) for text in tokenizer.batch_decode(rows[:, prompt_length:])]


def parse_plan(text: str, eos_token: str) -> list[str] | None:
    """Return None for an unfinished plan. To be fair to the unconstrained model, a line break also ends a plan."""
    line, line_break, _ = text.replace(eos_token, "\n").lstrip().partition("\n")
    return [name.strip(" .") for name in line.lower().split(",")] if line_break else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a directory or a Hub repository"
    )
    parser.add_argument("--plans", type=int, default=40, help=f"for each of {len(REQUESTS)} requests; default: 40")
    parser.add_argument("--max-new-tokens", type=int, default=16, help="including EOS; default: 16")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)

    print("| Decoding | Processor | Plans | End in time | and name only tools | and comply | The first plan |")
    print("|---|---|---|---|---|---|---|")
    for use_beam_search, enforce in product((False, True), repeat=2):
        set_seed(0)
        plans = [
            plan
            for request in REQUESTS
            for plan in generate_plans(
                model, tokenizer, request, options.plans, options.max_new_tokens, use_beam_search, enforce
            )
        ]
        finished_plans = [plan for plan in plans if plan]
        valid_plans = [plan for plan in finished_plans if set(plan) <= set(TOOLS)]
        percentages = [
            f"{count / len(plans):.1%}"
            for count in (len(finished_plans), len(valid_plans), sum(RULES.holds(valid_plans)))
        ]
        cells = ["beams" if use_beam_search else "sampled", "yes" if enforce else "no", str(len(plans)), *percentages]
        print(f"| {' | '.join(cells)} | {', '.join(plans[0] or ['(unfinished)'])} |", flush=True)


if __name__ == "__main__":
    main()

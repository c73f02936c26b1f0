"""What rules cost an agent, and how well their violation is forecast from transcripts.

    HF_LTL_DATA=... python scripts/benchmark_agents.py [monitor] [processor] [forecast]

monitor    a step under 50 order rules, after histories of several lengths
processor  the share of `for_tool_calls`, with its construction, in the time of a turn of a 135M model
forecast   the risk of a rule on the last fifth of the tau-bench retail transcripts, against the table of rates
"""

import cProfile
import pstats
import random
import tempfile
import time
from itertools import permutations
from pathlib import Path

from benchmarking import create_parser, get_data_path, print_header, print_row
from run_agent import DEFAULT_MODEL, REQUESTS, generate_turns
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

from hf_ltl import Rules
from hf_ltl.workflows.train import train

LOOKUP_RULE = "Precedence[get_product_details, {exchange_delivered_order_items, modify_pending_order_items}]"
STEP_COUNT = 1000


def benchmark_monitor() -> None:
    rng = random.Random(0)
    names = [f"tool_{index}" for index in range(15)]
    pairs = rng.sample([pair for pair in permutations(range(len(names)), 2) if pair[0] < pair[1]], 50)
    templates = ["Precedence", "Response", "Not Chain Succession", "Responded Existence", "Alternate Precedence"]
    rules = Rules([f"{rng.choice(templates)}[{names[first]}, {names[second]}]" for first, second in pairs])
    print_header("History", "First visit, µs", "`check_event` and `add_event` once cached, µs")
    for length in (0, 1000, 100_000):
        history = [*(names * length)[:length]]
        walker = rules.create_monitor(history)
        steps = []
        start_time = time.process_time()
        for _ in range(STEP_COUNT):
            steps.append(next(name for name in rng.sample(names, len(names)) if not walker.check_event(name)))
            walker.add_event(steps[-1])
        first_seconds = time.process_time() - start_time
        monitor = rules.create_monitor(history)
        start_time = time.process_time()
        for name in steps:
            monitor.check_event(name)
            monitor.add_event(name)
        seconds = time.process_time() - start_time
        print_row(length, f"{1e6 * first_seconds / STEP_COUNT:.0f}", f"{1e6 * seconds / STEP_COUNT:.2f}")


def benchmark_processor() -> None:
    """Two runs would sample different turns, so the processor's time is taken from a profile of one."""
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype="float32")
    conversations = [[{"role": "user", "content": request.format(100)}] for request in REQUESTS * 4]
    generate_turns(model, tokenizer, conversations[:1], True, 8)  # Builds the tokenizer's table, once per process.
    print_header("Batch size", "Turn, ms", "Processor, ms", "Added")
    for batches in ([[conversation] for conversation in conversations[:8]], [conversations] * 2):
        set_seed(0)
        start_time = time.perf_counter()
        for batch in batches:
            generate_turns(model, tokenizer, batch, True, 64)
        seconds = time.perf_counter() - start_time
        set_seed(0)
        with cProfile.Profile() as profile:
            for batch in batches:
                generate_turns(model, tokenizer, batch, True, 64)
        processor_seconds = sum(
            entry[3]
            for (path, _, function), entry in vars(pstats.Stats(profile))["stats"].items()
            if function == "for_tool_calls" or (path.endswith("tool_call_processor.py") and function == "__call__")
        )
        milliseconds = [f"{1000 * value / len(batches):.0f}" for value in (seconds, processor_seconds)]
        print_row(len(batches[0]), *milliseconds, f"{processor_seconds / (seconds - processor_seconds):.1%}")


def benchmark_forecast() -> None:
    path = get_data_path("agents/tau_retail.jsonl.gz")
    print_header("Seed", "Cases", "Rate", "Brier: table", "Model", "AUC: table", "Model", "Verdict")
    for seed in range(3):
        with tempfile.TemporaryDirectory() as directory:
            result = train(path, Path(directory) / "model", Rules([LOOKUP_RULE]), seed=seed)
        [entry] = result["test"]["risk"]["by_rule"]
        figures = (f"{entry[key]:.4f}" for key in ("rate", "table_brier", "brier", "table_auc", "auc"))
        print_row(seed, entry["count"], *figures, entry["verdict"])


def main() -> None:
    parts = {"monitor": benchmark_monitor, "processor": benchmark_processor, "forecast": benchmark_forecast}
    parser = create_parser(__doc__, parts)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()

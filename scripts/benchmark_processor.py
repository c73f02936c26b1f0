"""Time `LTLLogitsProcessor` inside `generate`: its overhead per step, and beside three grammar libraries.

    python scripts/benchmark_processor.py

A library that is not installed is skipped. The other libraries get the rules' automaton as a regular expression. They
enforce no length limit, so they do less work. Times are CPU time on one thread. `--long` adds generations of 1,000
steps, which take minutes.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from itertools import groupby, product
from typing import Any, NamedTuple

import torch
from benchmarking import print_header, print_row
from torch import Tensor
from transformers import LogitsProcessorList

from hf_ltl import LTLLogitsProcessor, Rules, activity_tokenizer, new_model
from hf_ltl.models.tokenizer import Vocabulary

RULES = Rules(["Response[a000, a001]", "Precedence[a002, a003]", "Chain Response[a004, a005]"])
SIZES = [(20, 20), (1000, 20)]  # (vocab_size, num_steps)
LONG_SIZE = (20, 1000)
BATCH_SIZES = [1, 256]

type Processor = Callable[[Tensor, Tensor], Tensor]


class TimedProcessor:
    """Accumulates the CPU time of a processor. It runs between model steps, so CPU caches are as in real use."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.seconds = 0.0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        start_time = time.process_time()
        scores = self.processor(input_ids, scores)
        self.seconds += time.process_time() - start_time
        return scores


class RunResult(NamedTuple):
    processor_seconds: float  # Per step.
    generate_seconds: float  # Per step, excluding the processor.
    output: Tensor


class Workload:
    def __init__(self, kind: str, vocab_size: int, num_steps: int, batch_size: int) -> None:
        self.tokenizer = activity_tokenizer(
            [f"a{number:03}" for number in range(vocab_size - 4)], max_length=num_steps + 1
        )
        torch.manual_seed(0)
        self.model = new_model(kind, self.tokenizer)
        self.model_inputs = self.tokenizer([[]] * batch_size, is_split_into_words=True, return_tensors="pt")
        self.num_steps = num_steps

    def run(self, processor: Processor, seed: int) -> RunResult:
        """Sample, with EOS suppressed so that every row takes every step."""
        timed_processor = TimedProcessor(processor)
        torch.manual_seed(seed)
        start_time = time.process_time()
        output = self.model.generate(
            **self.model_inputs, do_sample=True, top_k=0, min_length=self.num_steps, logits_processor=[timed_processor]
        )
        total_seconds = time.process_time() - start_time
        return RunResult(
            timed_processor.seconds / self.num_steps, (total_seconds - timed_processor.seconds) / self.num_steps, output
        )

    def create_ltl_processor(self) -> Processor:
        return LTLLogitsProcessor(RULES, self.tokenizer)


def to_character(token: int) -> str:
    """The activities of the rules are single bytes, because llguidance cannot force a part of a character."""
    return chr(ord("@") + token)


def build_regex(vocabulary: Vocabulary) -> str:
    """Convert the rules' DFA by state elimination to a regular expression with one character per activity."""
    dfa = RULES.compile(vocabulary.activities)
    tokens = defaultdict(list)
    for state, targets in enumerate(dfa.table[:, dfa.get_columns(vocabulary.activities)].tolist()):
        for token, target in zip(vocabulary.activity_to_id.values(), targets, strict=True):
            tokens[state, target].append(token)
    edges: dict[tuple[Any, Any], str] = {("start", 0): ""}
    edges |= {(state, "end"): "" for state in range(dfa.num_states) if dfa.accepting[state]}
    for edge, ids in tokens.items():
        runs = [[token for _, token in run] for _, run in groupby(enumerate(ids), lambda pair: pair[1] - pair[0])]
        edges[edge] = "[" + "".join(f"{to_character(run[0])}-{to_character(run[-1])}" for run in runs) + "]"
    remaining_states = set(range(dfa.num_states))
    while remaining_states:
        state = min(remaining_states, key=lambda state: sum(len(edges[edge]) for edge in edges if state in edge))
        remaining_states.remove(state)
        self_loop = f"({edges.pop((state, state))})*" if (state, state) in edges else ""
        incoming = {source: edges.pop((source, target)) for source, target in list(edges) if target == state}
        outgoing = {target: edges.pop((source, target)) for source, target in list(edges) if source == state}
        for edge in product(incoming, outgoing):
            path = incoming[edge[0]] + self_loop + outgoing[edge[1]]
            if edge not in edges:
                edges[edge] = path
            elif edges[edge]:
                edges[edge] = f"({edges[edge]}|{path})"
            else:
                edges[edge] = f"({path})?"
    return edges["start", "end"]


def compile_outlines(tokenizer: Any) -> Callable[[], Processor]:
    """outlines-core has no processor of its own. This one makes only the calls that it needs, with its own kernel."""
    import outlines_core
    from outlines_core.kernels.torch import apply_token_bitmask_inplace

    vocabulary = Vocabulary(tokenizer)
    # It drops some alternatives once a prefix matches, so EOS is encoded as the last character of every match.
    characters = outlines_core.Vocabulary(
        vocabulary.pad_token_id, {to_character(token): [token] for token in vocabulary.output_token_ids}
    )
    index = outlines_core.Index(build_regex(vocabulary) + to_character(vocabulary.eos_token_id), characters)
    bitmask_word_count = (len(tokenizer) + 31) // 32

    def create_processor() -> Processor:
        guides: list[Any] = []
        bitmask = torch.empty(0)

        def process(input_ids: Tensor, scores: Tensor) -> Tensor:
            nonlocal bitmask
            if guides:
                for guide, token in zip(guides, input_ids[:, -1].tolist(), strict=True):
                    guide.advance(token, return_tokens=False)
            else:
                guides.extend(outlines_core.Guide(index) for _ in range(len(input_ids)))
                bitmask = torch.empty(len(guides), bitmask_word_count, dtype=torch.int32)
            address = bitmask.data_ptr()
            for row_index, guide in enumerate(guides):
                guide.write_mask_into(address + 4 * bitmask_word_count * row_index, bitmask_word_count, 4)
            apply_token_bitmask_inplace(scores, bitmask)
            return scores

        return process

    return create_processor


def compile_llguidance(tokenizer: Any) -> Callable[[], Processor]:
    """llguidance has no processor of its own either. This one uses its numpy kernel."""
    import llguidance
    from llguidance import numpy as kernels

    vocabulary = Vocabulary(tokenizer)

    class CharacterTokenizer:
        tokens = tuple(to_character(token).encode() for token in range(len(tokenizer)))
        eos_token_id = vocabulary.eos_token_id
        bos_token_id = None
        special_token_ids = ()

        def __call__(self, text: str) -> list[int]:
            return [ord(character) - ord(to_character(0)) for character in text if character >= to_character(0)]

    characters = llguidance.LLTokenizer(llguidance.TokenizerWrapper(CharacterTokenizer()))
    start = llguidance.LLMatcher(characters, llguidance.LLMatcher.grammar_from_regex(build_regex(vocabulary)))
    assert not start.is_error(), start.get_error()

    def create_processor() -> Processor:
        matchers: list[Any] = []
        bitmask = kernels.allocate_token_bitmask(0, len(tokenizer))

        def process(input_ids: Tensor, scores: Tensor) -> Tensor:
            nonlocal bitmask
            if matchers:
                for matcher, token in zip(matchers, input_ids[:, -1].tolist(), strict=True):
                    matcher.consume_token(token)
            else:
                matchers.extend(start.deep_copy() for _ in range(len(input_ids)))
                bitmask = kernels.allocate_token_bitmask(len(matchers), len(tokenizer))
            address = bitmask.ctypes.data
            for row_index, matcher in enumerate(matchers):
                matcher.unsafe_compute_mask_ptr(address + bitmask.strides[0] * row_index, bitmask.strides[0])
            kernels.apply_token_bitmask_inplace(scores.numpy(), bitmask)
            return scores

        return process

    return create_processor


def compile_xgrammar(tokenizer: Any) -> Callable[[], Processor]:
    """Return a factory of xgrammar's processor for transformers."""
    import xgrammar as xgr
    from xgrammar.contrib.hf import LogitsProcessor

    vocabulary = Vocabulary(tokenizer)
    info = xgr.TokenizerInfo(list(map(to_character, range(len(tokenizer)))), stop_token_ids=[vocabulary.eos_token_id])
    grammar = xgr.GrammarCompiler(info, max_threads=1).compile_regex(build_regex(vocabulary))
    return lambda: LogitsProcessor(grammar)


def compile_baseline(tokenizer: Any) -> Callable[[], Processor]:
    """Return a factory of the cheapest possible processor, which applies one mask that bans no token."""
    banned = torch.zeros(len(tokenizer), dtype=torch.bool)
    return lambda: lambda _, scores: scores.masked_fill(banned, -torch.inf)


def repeat_for_duration(run: Callable[[int], Any], seconds: float = 1.5) -> list[Any]:
    """Call `run` with successive seeds until `seconds` of CPU time have passed, and at least once."""
    results = []
    start_time = time.process_time()
    while not results or time.process_time() - start_time < seconds:
        results.append(run(len(results) + 1))
    return results


def print_overhead(sizes: list[tuple[int, int]]) -> None:
    """Each processor is wrapped in a `LogitsProcessorList`, so that its overhead includes transformers' dispatch."""
    print_header("Model", "Batch", "Vocabulary", "Steps", "A step", "Added, first call", "Added, later calls")
    for kind, batch_size, (vocab_size, num_steps) in product(("lstm", "gpt"), BATCH_SIZES, sizes):
        workload = Workload(kind, vocab_size, num_steps, batch_size)
        reused_processor = LogitsProcessorList([workload.create_ltl_processor()])
        first_runs = [workload.run(reused_processor, 0)]
        if batch_size * num_steps < 10_000:
            first_runs += repeat_for_duration(create_uncached_runner(workload), 0.7)
        later_runs = repeat_for_duration(
            lambda seed, workload=workload, reused_processor=reused_processor: workload.run(reused_processor, seed)
        )
        step_seconds = statistics.median(run.generate_seconds for run in later_runs)
        overheads = [
            statistics.median(run.processor_seconds / run.generate_seconds for run in runs)
            for runs in (first_runs, later_runs)
        ]
        print_row(
            kind.upper(),
            batch_size,
            f"{vocab_size:,}",
            f"{num_steps:,}",
            f"{step_seconds * 1e3:.2f} ms",
            *(f"{fraction:.1%}" for fraction in overheads),
        )


def create_uncached_runner(workload: Workload) -> Callable[[int], RunResult]:
    return lambda seed: workload.run(LogitsProcessorList([workload.create_ltl_processor()]), seed)


def measure_processors(workload: Workload, libraries: list[Callable[[Any], Callable[[], Processor]]]) -> list[float]:
    """Return the seconds per step of `LTLLogitsProcessor`, each library and the baseline, after a warm-up run."""
    ltl_processor = workload.create_ltl_processor()
    processor_factories = [
        lambda: ltl_processor,
        *(compile_library(workload.tokenizer) for compile_library in (*libraries, compile_baseline)),
    ]

    def run_all_processors(seed: int) -> list[float]:
        runs = [workload.run(create_processor(), seed) for create_processor in processor_factories]
        for run in runs[:-1]:  # Equal masks give equal samples, until `max_length` changes the masks.
            assert torch.equal(run.output[:, :-5], runs[0].output[:, :-5]), "the languages differ"
        return [run.processor_seconds for run in runs]

    run_all_processors(0)
    return [statistics.median(times) for times in zip(*repeat_for_duration(run_all_processors), strict=True)]


def print_comparison(sizes: list[tuple[int, int]]) -> None:
    supported_libraries = {
        "llguidance": compile_llguidance,
        "outlines-core": compile_outlines,
        "xgrammar": compile_xgrammar,
    }
    libraries = {
        name: compile_library
        for name, compile_library in supported_libraries.items()
        if find_spec(name.replace("-", "_"))
    }
    if not libraries:
        print("No grammar library is installed, so there is no comparison.")
        return
    print_header("Batch", "Vocabulary", "Steps", "hf-ltl, per step", *libraries, "One masked operation")
    for batch_size, (vocab_size, num_steps) in product(BATCH_SIZES, sizes):
        ltl_seconds, *other_seconds = measure_processors(
            Workload("lstm", vocab_size, num_steps, batch_size), list(libraries.values())
        )
        cells = (f"{seconds * 1e6:,.0f} µs ({seconds / ltl_seconds:.1f}×)" for seconds in other_seconds)
        print_row(batch_size, f"{vocab_size:,}", f"{num_steps:,}", f"{ltl_seconds * 1e6:,.0f} µs", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--long", action="store_true")
    sizes = [*SIZES, LONG_SIZE] if parser.parse_args().long else SIZES
    torch.set_num_threads(1)
    print_overhead(sizes)
    print_comparison(sizes)


if __name__ == "__main__":
    main()

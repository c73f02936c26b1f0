"""Compare `Decoder` with `generate` at minimum Bayes risk decoding of 64 samples for every Sepsis test prefix.

    HF_LTL_DATA=... python scripts/benchmark_decoding.py

Both sides get each distinct prefix once, and use `select_mbr_hypothesis`. `generate` gets batches of equal-length
prefixes, so it needs no padding. There are no rules, so it needs no processor.
"""

import argparse
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from benchmarking import get_data_path, print_header, print_row, time_call

from hf_ltl import SuffixPipeline, load_log, split_log
from hf_ltl.decoding.decoder import DecodeRequest, Trace
from hf_ltl.decoding.mbr import select_mbr_hypothesis
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.evaluation.protocols import Protocol
from hf_ltl.logs import get_traces
from hf_ltl.workflows.train import train

NUM_SAMPLES = 64


def decode_with_hf_ltl(pipeline: Any, prefixes: list[Trace]) -> list[Trace]:
    results = pipeline.predictor.decoder.decode(
        list(map(DecodeRequest, prefixes)), DecodingOptions(num_samples=NUM_SAMPLES)
    )
    return [result.suffix for result in results]


def decode_with_generate(pipeline: Any, prefixes: list[Trace], batch_size: int) -> list[Trace]:
    """`prefixes` must be sorted by length."""
    tokenizer = pipeline.tokenizer
    suffixes = []
    for _, group in groupby(prefixes, len):
        same_length_prefixes = list(map(list, group))
        for start in range(0, len(same_length_prefixes), batch_size):
            inputs = tokenizer(
                same_length_prefixes[start : start + batch_size], is_split_into_words=True, return_tensors="pt"
            )
            options = {"do_sample": True, "top_k": 0, "num_return_sequences": NUM_SAMPLES}
            rows = pipeline.model.generate(**inputs, **options, max_length=tokenizer.model_max_length + 1)
            suffixes += [
                select_mbr_suffix(tokenizer, samples)
                for samples in rows[:, len(same_length_prefixes[0]) + 1 :].split(NUM_SAMPLES)
            ]
    return suffixes


def select_mbr_suffix(tokenizer: Any, samples: torch.Tensor) -> Trace:
    eos_character = chr(tokenizer.eos_token_id)
    counts = Counter("".join(map(chr, sample)).partition(eos_character)[0] for sample in samples.tolist())
    encoded_suffix = select_mbr_hypothesis(list(counts), np.array(list(counts.values())) / NUM_SAMPLES, lambda _: True)
    return tuple(tokenizer.convert_ids_to_tokens(list(map(ord, encoded_suffix))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["lstm", "gpt"])
    parser.add_argument("--batch", type=int, default=4, help="prefixes per call of generate")
    parser.add_argument("--every", type=int, default=1, help="use only every n-th test case, for a faster run")
    options = parser.parse_args()
    splits = split_log(load_log(get_data_path("logs/sepsis.xes.gz")))
    traces = list(map(tuple, get_traces(splits["test"])))[:: options.every]
    cuts = [
        (traces[case_index][:length], traces[case_index][length:])
        for case_index, length in Protocol().select_prefixes(traces)
    ]
    prefixes = sorted(dict.fromkeys(prefix for prefix, _ in cuts), key=len)

    def format_similarity(suffixes: list[Trace]) -> str:
        predicted = dict(zip(prefixes, suffixes, strict=True))
        similarities = (
            Protocol().compare_suffixes(prefix, predicted[prefix], true_suffix)[1] for prefix, true_suffix in cuts
        )
        return f"{fmean(similarities):.3f}"

    print_header("Model", "Distinct prefixes", "hf-ltl", "`generate`", "Speed-up", "Similarity", "With `generate`")
    for kind in options.models:
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_directory = Path(temporary_directory, "model")
            train(splits["train"], model_directory, model=kind, test_size=0, activities_only=True)
            pipeline = SuffixPipeline.from_pretrained(model_directory)
        decoder_suffixes, decoder_seconds = time_call(decode_with_hf_ltl, pipeline, prefixes)
        generate_suffixes, generate_seconds = time_call(decode_with_generate, pipeline, prefixes, options.batch)
        times = f"{decoder_seconds:.1f} s", f"{generate_seconds:.1f} s", f"{generate_seconds / decoder_seconds:.1f}×"
        print_row(
            kind.upper(),
            f"{len(prefixes):,}",
            *times,
            format_similarity(decoder_suffixes),
            format_similarity(generate_suffixes),
        )


if __name__ == "__main__":
    main()

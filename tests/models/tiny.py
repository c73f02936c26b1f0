"""Tiny models and logs for fast tests, and an in-process runner for the CLI."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from hf_ltl import new_model
from hf_ltl.cli import main

MODEL_KINDS = ["lstm", "gpt"]

_SIZES = {
    "lstm": {"embedding_size": 4, "hidden_size": 6, "num_hidden_layers": 1},
    "gpt": {"hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8, "max_position_embeddings": 48},
}
_DROPOUT_FIELDS = {"lstm": ["dropout"], "gpt": ["resid_pdrop", "embd_pdrop", "attention_dropout"]}


def create_tiny_model(kind, tokenizer, dropout=0.0, seed=0, **sizes):
    torch.manual_seed(seed)
    return new_model(kind, tokenizer, **_SIZES[kind] | sizes, **dict.fromkeys(_DROPOUT_FIELDS[kind], dropout))


def write_log(path, traces, case_prefix="case"):
    rows = [f"{case_prefix}-{case_index},{name}\n" for case_index, trace in enumerate(traces) for name in trace]
    Path(path).write_text("".join(["case,activity\n", *rows]), "utf-8")
    return str(path)


def run_command(*arguments):
    """Return the exit status of `hf-ltl`, and its combined stdout and stderr."""
    with io.TextIOWrapper(io.BytesIO(), "utf-8") as output, redirect_stdout(output), redirect_stderr(output):
        status = main([*map(str, arguments)])
        output.seek(0)
        return status, output.read()


def flatten_weights(model):
    return torch.cat([parameter.detach().flatten().cpu() for parameter in model.parameters()])

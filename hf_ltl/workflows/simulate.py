"""`simulate`: write new cases."""

import os
from typing import Any

from hf_ltl.decoding.pipeline import SuffixPipeline
from hf_ltl.errors import InputError
from hf_ltl.logs import save_log
from hf_ltl.options import format_option
from hf_ltl.tensors import DeviceLike
from hf_ltl.workflows.outputs import check_output_file, check_outputs
from hf_ltl.writing import expand_path


def simulate(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    overwrite: bool = False,
    device: DeviceLike = None,
    **options: Any,
) -> dict[str, Any]:
    """Sample new cases from a model, and write them as an event log.

    Args:
        model: A model directory or a repository id.
        output: An XES or CSV file.
        overwrite: Whether to replace an existing `output`.
        device: Where the model runs, such as "cpu" or "cuda:1". By default, this process's accelerator if there is one.
        **options: Keywords of `SuffixPipeline.simulate`.

    Returns:
        The counts of the new log, with `compliant_cases` if the model has rules.

    Raises:
        InputError: If the model cannot be loaded, an option is invalid, or `output` cannot be written.
    """
    output = expand_path(output)
    check_outputs({"output": [output]}, model=model)
    check_output_file("output", output)
    if output.exists() and not overwrite:
        raise InputError(
            f"{output} exists. Choose another {format_option('output')}, or pass {format_option('overwrite', True)}"
        )
    pipeline = SuffixPipeline.from_pretrained(model, device=device)
    log = pipeline.simulate(**options)
    save_log(log, output)
    compliant_count = sum(pipeline.rules.holds(pipeline.predictor.create_context(log).monitored_log))
    return log.counts() | ({"compliant_cases": compliant_count} if len(pipeline.rules) else {})

"""Whether a checkpoint or a saved model belongs to the current run."""

import hashlib
from dataclasses import fields
from pathlib import Path
from typing import Any

from safetensors.torch import save

from hf_ltl.errors import InputError
from hf_ltl.logs import EventLog
from hf_ltl.logs.arrays import encode_dictionary
from hf_ltl.manifest import Manifest
from hf_ltl.options import format_option
from hf_ltl.storage.checkpoints import find_latest_checkpoint, verify_checkpoint
from hf_ltl.training.arguments import LTLTrainingArguments
from hf_ltl.workflows.output_dir import check_no_existing_model, has_manifest

_CUTOFF_KEY = "--as-of and --finished"  # stored in manifests
# Settings with these prefixes do not affect the weights.
_IGNORED_SETTING_PREFIXES = (
    *("hub_", "push_to_hub", "resume_from_checkpoint", "allow_unseen_activities", "save_total_limit", "report_to"),
    *("log_", "logging_", "disable_tqdm", "run_name", "use_cpu", "ddp_", "local_rank", "enable_jit_checkpoint"),
)


def describe_run(
    initial_model: Any, args: LTLTrainingArguments, settings: dict[str, Any], log: EventLog
) -> dict[str, Any]:
    """Describe what determines the trained weights, apart from the activities and the rules.

    Args:
        initial_model: A preset's name, or the model with its initial weights.
        args: The training arguments.
        settings: The keywords that `args` was created with.
        log: The training cases.

    Returns:
        JSON values by name. They are published with the model, so any text that might be a path is hashed.
    """
    if not isinstance(initial_model, str):
        initial_model = _compute_digest(
            save({name: tensor.cpu().clone() for name, tensor in initial_model.state_dict().items()})
        )
    run = {"model": initial_model, "world_size": args.world_size, "mixed_precision": args.mixed_precision}
    if not args.activities_only:
        columns = (encode_dictionary(log.attributes[name])[1] for name in sorted(log.attributes))
        times = b"" if log.times is None else log.times
        data_digest = _compute_digest(b"".join(map(bytes, [times, *columns])))
        run["times and attributes"] = data_digest
        run[_CUTOFF_KEY] = _compute_digest(repr([args.as_of, args.finished, data_digest]).encode())
    defaults = {field.name: field.default for field in fields(args)}
    for name, value in settings.items():
        if value != defaults[name] and not name.startswith((*_IGNORED_SETTING_PREFIXES, "as_of", "finished")):
            is_publishable = isinstance(value, int | float) or (isinstance(value, str) and value.isidentifier())
            run[name] = value if is_publishable else _compute_digest(repr(value).encode())
    return run


def select_checkpoint(args: LTLTrainingArguments, manifest: Manifest, resume: bool, overwrite: bool) -> Path | None:
    """Select the checkpoint to resume from, and check that the run may write to its output directory.

    Args:
        args: Their `resume_from_checkpoint` takes precedence over `resume`.
        manifest: The manifest of this run.
        resume: Whether to look for the latest checkpoint in the output directory.
        overwrite: Whether to replace a model or a run. A run that resumes in its own directory needs no permission.

    Returns:
        The checkpoint, or None to start at step 0.

    Raises:
        InputError: If the checkpoint is corrupt or belongs to another run, or the output directory is in use.
    """
    output_directory = Path(args.output_dir)
    checkpoint = None
    if args.resume_from_checkpoint:
        checkpoint = Path(args.resume_from_checkpoint)
    elif resume:
        checkpoint = find_latest_checkpoint(output_directory)
    if checkpoint:
        verify_checkpoint(checkpoint)
        if difference := _describe_difference(Manifest.load(checkpoint), manifest):
            raise InputError(
                f"cannot resume from {checkpoint}: it was trained {difference}. "
                "Repeat that run's command, "
                f"or start again with {format_option('overwrite', True)} and without resuming"
            )
    if not overwrite and not is_checkpoint_in(checkpoint, output_directory):
        check_no_existing_model(output_directory)
    return checkpoint


def is_checkpoint_in(checkpoint: Path | None, output_directory: Path) -> bool:
    """Return whether `checkpoint` is a direct child of `output_directory`."""
    return checkpoint is not None and checkpoint.resolve().parent == output_directory.resolve()


def is_run_finished(output_directory: Path, manifest: Manifest) -> bool:
    """Return whether the run that `manifest` describes has already saved its model in `output_directory`."""
    return has_manifest(output_directory) and not _describe_difference(Manifest.load(output_directory), manifest)


def _describe_difference(stored: Manifest, current: Manifest) -> str | None:
    """Describe the first difference between two runs, to follow "it was trained". Return None if there is none."""
    if stored.log_fingerprint != current.log_fingerprint:
        return "on another log"
    if stored.test_size != current.test_size:
        return f"with {format_option('test_size', stored.test_size)}"
    if stored.rules != current.rules:
        return "with other rules"
    stored_run = stored.training.get("run", {})
    current_run = current.training["run"]
    for name in stored_run | current_run:
        if stored_run.get(name) != current_run.get(name):
            label = f"{format_option('as_of')} and {format_option('finished')}" if name == _CUTOFF_KEY else name
            return (
                f"with {label} {stored_run.get(name, 'at its default')}, not {current_run.get(name, 'at its default')}"
            )
    return None


def _compute_digest(content: bytes) -> str:
    return f"#{hashlib.sha256(content).hexdigest()[:12]}"

"""One function per command, which calls its workflow. Imports are lazy, so a command loads only what it uses."""

from argparse import SUPPRESS, ArgumentError
from dataclasses import fields
from typing import Any

lazy from transformers import HfArgumentParser

from hf_ltl.cli.arguments import describe_unknown_argument
from hf_ltl.errors import InputError
lazy from hf_ltl import serving
lazy from hf_ltl.evaluation.protocols import Protocol
lazy from hf_ltl.logs import LogOptions
lazy from hf_ltl.training.arguments import LTLTrainingArguments
lazy from hf_ltl.training.launch import close_process_group
lazy from hf_ltl.workflows import check as check_workflow
lazy from hf_ltl.workflows import demo as demo_workflow
lazy from hf_ltl.workflows import evaluate as evaluate_workflow
lazy from hf_ltl.workflows import predict as predict_workflow
lazy from hf_ltl.workflows import push as push_workflow
lazy from hf_ltl.workflows import simulate as simulate_workflow
lazy from hf_ltl.workflows import train as train_workflow

type Result = dict[str, Any]


def run_demo() -> Result:
    return demo_workflow.demo(progress=True)


def run_check(**flags: Any) -> Result:
    return check_workflow.check(**_group_log_options(flags))


def run_discover(**flags: Any) -> Result:
    return check_workflow.discover(**_group_log_options(flags))


def run_train(trainer_flags: list[str], **flags: Any) -> Result:
    if "model_config" in flags:
        flags["model_config"] = dict(flags["model_config"])
    result = train_workflow.train(progress=True, **_group_log_options(flags) | _parse_trainer_flags(trainer_flags))
    close_process_group()
    return result


def run_push(**flags: Any) -> Result:
    return push_workflow.push(**flags)


def run_predict(**flags: Any) -> Result:
    return predict_workflow.predict(progress=True, **_group_log_options(flags))


def run_serve(**flags: Any) -> None:
    serving.serve(**_group_log_options(flags))


def run_simulate(**flags: Any) -> Result:
    return simulate_workflow.simulate(progress=True, **flags)


def run_evaluate(
    protocol: str = "suffix", prefix_lengths: list[int] | None = None, max_prefixes: int | None = None, **flags: Any
) -> Result:
    if len(flags.get("as_of", ())) == 1:
        [flags["as_of"]] = flags["as_of"]
    evaluation_protocol = Protocol(protocol, prefix_lengths, max_prefixes)
    return evaluate_workflow.evaluate(protocol=evaluation_protocol, progress=True, **_group_log_options(flags))


def _group_log_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Replace the flags that are fields of `LogOptions` with one `log_options` entry."""
    log_options = {field.name: flags.pop(field.name) for field in fields(LogOptions) if field.name in flags}
    return flags | {"log_options": LogOptions(**log_options)}


def _parse_trainer_flags(arguments: list[str]) -> dict[str, Any]:
    """Parse `LTLTrainingArguments` flags. Defaults are omitted, so that they can be chosen to suit the log."""
    parser = HfArgumentParser(LTLTrainingArguments, allow_abbrev=False, exit_on_error=False)
    for action in parser._actions:
        action.default = SUPPRESS
    try:
        settings, unknown_arguments = parser.parse_known_args(arguments)
    except ArgumentError as error:
        raise InputError(str(error)) from None
    if unknown_arguments:
        flags = [flag for flag in parser._option_string_actions if "_" not in flag]
        raise InputError(describe_unknown_argument(unknown_arguments[0], "train", flags))
    return vars(settings)

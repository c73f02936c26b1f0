"""The commands' arguments. No slow import is allowed here, so that `--help` is fast."""

import json
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from hf_ltl.errors import suggest_names
from hf_ltl.version import __version__

_TRAINER_FLAGS_HELP = """\
Every field of LTLTrainingArguments, and so of transformers' TrainingArguments, is a flag too. The usual ones:
  --logic-loss {gumbel,local,none}  --alpha A  --tau T  --num-rollouts N  --horizon N  --prefix-lengths 6,7,8
  --prefix-share S  --no-straight-through  --logic-warmup-steps N  --allow-unseen-activities
  --max-steps N  --num-train-epochs N  --learning-rate R  --per-device-train-batch-size N  --seed N
  --bf16  --gradient-accumulation-steps N  --resume-from-checkpoint DIR  --push-to-hub  --hub-model-id REPO
"""


class _SingleLineErrorParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Print one line, as for any other input error, without the usage text."""
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help\n")


def parse_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """Parse a command line. Underscores in a flag are equivalent to hyphens.

    Args:
        argv: The arguments after the program name.

    Returns:
        `command`, and only the options that were given, since the workflows have the defaults. For `train`,
        `trainer_flags` holds the unparsed arguments.

    Raises:
        SystemExit: After `--help` or `--version`, or if an argument is invalid.
    """
    parser, subparsers = _build_parsers()
    hyphenated = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), argument) for argument in argv]
    namespace, unknown_arguments = parser.parse_known_args(hyphenated)
    if namespace.command == "train":
        if "coverage" in namespace and vars(namespace).get("rules") != "discover":
            subparsers["train"].error("--coverage goes with --rules discover")
        return vars(namespace) | {"trainer_flags": unknown_arguments}
    if unknown_arguments:
        subparsers[namespace.command].error(describe_unknown_argument(unknown_arguments[0], namespace.command))
    if namespace.command == "check":
        return vars(namespace) | {"violations": "json" in namespace}  # large, and only in JSON output
    return vars(namespace)


def describe_unknown_argument(argument: str, command: str, extra_flags: Iterable[str] = ()) -> str:
    """Return the error message for `argument`, with the most similar of the flags of `command` and `extra_flags`."""
    if not argument.startswith("-"):
        return f"unexpected argument {argument!r}; quote a name that has spaces, and give each flag one value"
    if command == "train" and argument.partition("=")[0] == "--device":
        return "train has no --device. It uses an accelerator if there is one, unless --use-cpu is given"
    flags = dict.fromkeys([*_build_parsers()[1][command]._option_string_actions, *extra_flags])
    flag = argument.partition("=")[0]
    return f"unknown argument {flag}; the nearest flags are {suggest_names(flag, flags)}"


def _parse_prefix_lengths(text: str) -> list[int]:
    try:
        return sorted({int(part) for part in text.split(",")})
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a list of numbers such as 6,7,8") from None


def _parse_setting(text: str) -> tuple[str, Any]:
    """The value is a Python or JSON literal, or else text."""
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise ArgumentTypeError(f"{text!r} is not a setting such as num_hidden_layers=2")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name, value


def _build_parsers() -> tuple[ArgumentParser, Mapping[str, ArgumentParser]]:
    """Return the top-level parser, and the subparsers by command name."""
    parser = _SingleLineErrorParser(
        "hf-ltl", description="Predict how running cases go on, under LTLf and Declare rules."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, summary: str, has_model: bool = False, has_log: bool = True, **parser_options: Any
    ) -> ArgumentParser:
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS, allow_abbrev=False, **parser_options
        )
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
        if has_model:
            subparser.add_argument("model", metavar="DIR", help="a model directory, or a repository on the Hub")
            subparser.add_argument("--device", metavar="cpu|cuda:N", help="default: an accelerator, if there is one")
        if has_log:
            _add_log_arguments(subparser)
        return subparser

    add_command("demo", "Go from a simulated export to a worklist, and see what the logic loss does.", has_log=False)

    check = add_command("check", "Count a log's cases, and audit rules against it.")
    check.add_argument("--rules", metavar="FILE", help="a rule file")
    check.add_argument("--output", metavar="FILE", help="write each case's violated rules to a .csv or .json file")
    check.add_argument("--finished", action="store_true", help="every case has ended, so what is open is lost")
    check.add_argument("--by", metavar="COLUMN", help="each rule's violation rate for each value of this column")
    check.add_argument("--show", action="append", metavar="COLUMN", help="add it to the violations; repeatable")

    discover = add_command("discover", "Find rules that a log obeys.")
    discover.add_argument("--output", required=True, metavar="FILE", help="the rule file to write, .decl or our own")
    discover.add_argument("--max-rules", type=int, metavar="N", help="default: 40")
    discover.add_argument("--deadlines", action="store_true", help="give the Response rules an upper bound in time")
    discover.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")

    summary = "Train a model, and test it on the latest cases."
    train = add_command("train", summary, epilog=_TRAINER_FLAGS_HELP, formatter_class=RawDescriptionHelpFormatter)
    train.add_argument("--output-dir", required=True, metavar="DIR", help="the model directory to write")
    train.add_argument("--rules", metavar="FILE|discover", help="a rule file, or find rules in the training cases")
    train.add_argument(
        "--model", metavar="lstm|gpt|DIR", help="default: lstm; or any causal LM's directory or repository"
    )
    train.add_argument(
        "--model-config",
        action="append",
        type=_parse_setting,
        metavar="KEY=VALUE",
        help="change a field of its config; repeatable",
    )
    train.add_argument("--test-size", type=float, metavar="FRACTION", help="the latest cases to test on; default: 0.2")
    train.add_argument("--equal-weights", action="store_false", dest="favour_recent", help="never favour recent cases")
    train.add_argument("--overwrite", action="store_true", help="replace the model in DIR")
    train.add_argument("--resume", action="store_true", help="resume from the last checkpoint in DIR, if there is one")
    train.add_argument("--public", action="store_false", dest="hub_private_repo", help="with --push-to-hub")
    train.add_argument("--prefix-lengths", type=_parse_prefix_lengths, help=SUPPRESS)
    train.add_argument("--activities-only", action="store_true", help="read no times and no attributes")
    train.add_argument("--attribute", action="append", metavar="NAME", help="read this attribute too; repeatable")
    train.add_argument("--exclude-attribute", action="append", metavar="NAME", help="do not read it; repeatable")
    for subparser in (discover, train):
        subparser.add_argument(
            "--coverage", type=float, metavar="FRACTION", help="cases that must obey all discovered rules"
        )

    predict = add_command(
        "predict", "List the running cases of a log, with their risks and finish times.", has_model=True
    )
    predict.add_argument(
        "--output", metavar="FILE", help="the worklist as .xlsx, .csv or .html, or everything as .json"
    )
    predict.add_argument("--rules", metavar="FILE", help="other rules than the model's")
    predict.add_argument(
        "--allow-unseen-activities", action="store_true", help="accept --rules that name an activity new to the model"
    )
    predict.add_argument("--running", action="store_true", help="no case has ended")
    predict.add_argument("--all", action="store_true", dest="everything", help="list the cases that have ended too")
    predict.add_argument("--show", action="append", metavar="COLUMN", help="carry this column along; repeatable")
    predict.add_argument("--what-if", action="store_true", help="the risk and the finish after each likely next step")
    predict.add_argument("--explain", action="store_true", help="the inputs that move each case's risk")
    predict.add_argument("--since", metavar="TIME", help="mark what is new, newly lost or riskier than at this time")
    predict.add_argument("--sort", metavar="ORDER", help="horizon-risk (default), risk, due, overdue, silence, finish")
    predict.add_argument("--only", metavar="FILTER", help="list only the overdue, stalled or changed cases")
    _add_decoding_arguments(predict)

    serve = add_command("serve", "Answer HTTP requests with predictions, and share a live worklist.", has_log=False)
    serve.add_argument("model", metavar="DIR", help="a model directory, or a repository on the Hub")
    serve.add_argument("--log", dest="source", metavar="FILE", help="an export to follow, for the page and /cases/ID")
    serve.add_argument("--host", help="default: 127.0.0.1; any other than loopback needs HF_LTL_TOKEN")
    serve.add_argument("--port", type=int, metavar="N", help="default: 8000")
    serve.add_argument("--device", metavar="cpu|cuda:N", help="default: an accelerator, if there is one")
    serve.add_argument("--rules", metavar="FILE", help="other rules than the model's")
    serve.add_argument("--as-of", metavar="TIME|now", help="the page's cutoff time; default: the log's latest time")
    serve.add_argument("--running", action="store_true", help="no case in the log has ended")
    serve.add_argument("--since", metavar="TIME", help="mark on the page what has changed since this time")
    serve.add_argument("--show", action="append", metavar="COLUMN", help="carry this column along; repeatable")
    serve.add_argument("--explain", action="store_true", help="add the risk factors to the page")
    serve.add_argument("--what-if", action="store_true", help="add the risk after each likely next step to the page")
    _add_reading_arguments(serve)

    evaluate = add_command("evaluate", "Score a model on held-out cases, or in backtests.", has_model=True)
    evaluate.add_argument("--protocol", choices=["suffix", "whole-trace"], help="default: suffix")
    evaluate.add_argument("--prefix-lengths", type=_parse_prefix_lengths, metavar="6,7,8", help="score only these")
    evaluate.add_argument("--max-prefixes", type=int, metavar="N", help="score a random sample of so many")
    evaluate.add_argument("--train-log", dest="train_source", metavar="LOG", help="cases for the baselines")
    evaluate.add_argument("--rows", metavar="FILE", help="write a row per prefix to a .csv or .parquet file")
    evaluate.add_argument("--explain", action="store_true", help="rank the inputs that move the risk")
    _add_decoding_arguments(evaluate)
    for subparser in (predict, serve, evaluate):
        subparser.add_argument("--horizon", metavar="DURATION", help="for the order and the workload; default: 7d")
    for subparser in (train, evaluate):
        subparser.add_argument("--report", metavar="FILE", help="the HTML report; default: beside the model directory")
        subparser.add_argument("--finished", action="store_true", help="every case has ended")
    as_of_help = "the cutoff time of the export; an earlier one makes a backtest"
    train.add_argument("--as-of", metavar="TIME", help=as_of_help)
    evaluate.add_argument("--as-of", action="append", metavar="TIME", help=f"{as_of_help}; repeat for a rolling one")
    for subparser in (check, predict):
        subparser.add_argument(
            "--as-of", metavar="TIME|now|last-event", help="the cutoff time of the export; default: its latest time"
        )

    simulate = add_command("simulate", "Write new cases, as the forecast expects them.", has_model=True, has_log=False)
    simulate.add_argument("--cases", required=True, type=int, metavar="N", help="how many")
    simulate.add_argument("--output", required=True, metavar="FILE", help="an XES or CSV file")
    simulate.add_argument("--enforce", action="store_true", help="from the compliant model, under the rules")
    simulate.add_argument("--seed", type=int, metavar="N", help="default: 0")
    simulate.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")

    push = add_command("push", "Publish a model directory on the Hub, privately by default.", has_log=False)
    push.add_argument("model", metavar="DIR", help="a model directory")
    push.add_argument("repo", metavar="REPO", help="such as user/name; it is created if need be")
    push.add_argument("--public", action="store_false", dest="private", help="let anyone download the model")
    push.add_argument("--revision", metavar="BRANCH", help="default: main")
    return parser, subparsers.choices


def _add_log_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="LOG", help="an XES, CSV, Parquet, Excel or JSON Lines file, or a dataset")
    _add_reading_arguments(parser)


def _add_reading_arguments(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument_group("reading the log").add_argument
    add_argument("--case", metavar="COLUMN", help="the column of case ids")
    add_argument(
        "--activity", action="append", metavar="COLUMN", help="the column of activities; repeat to join several"
    )
    add_argument("--timestamp", metavar="COLUMN", help="the column of times, or none to keep the file's order")
    add_argument("--encoding", metavar="NAME", help="default: UTF-8")
    add_argument("--date-format", metavar="FORMAT", help="strptime codes, such as '%%d/%%m/%%Y %%H:%%M'")
    add_argument("--timezone", metavar="ZONE", help="such as Europe/Rome: for times without an offset, and all output")
    add_argument("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark, for values such as 1,400")
    add_argument(
        "--lifecycle",
        choices=["fold", "all"],
        help="default: fold, which makes one event of a start and its completion",
    )
    add_argument(
        "--order", choices=["time", "document"], help="default: time; document leaves XES events where they stand"
    )
    add_argument(
        "--reader-version", type=int, choices=[1, 2], help="default: 2, or the one that a model was trained with"
    )
    add_argument(
        "--end-activity", action="append", dest="end_activities", metavar="NAME", help="keep only cases that end so"
    )


def _add_decoding_arguments(parser: ArgumentParser) -> None:
    add_argument = parser.add_argument_group("decoding").add_argument
    add_argument("--decoding", choices=["consensus", "greedy", "sample", "beam"], help="default: consensus")
    add_argument("--no-enforce", action="store_false", dest="enforce", help="let predictions break the rules")
    add_argument("--max-events", type=int, metavar="N", help="per suffix; default: the longest training case")
    add_argument(
        "--num-samples", type=int, metavar="N", help="for the consensus and the risk; default: 64 or 128, by model"
    )
    add_argument("--num-beams", type=int, metavar="N", help="default: 4")
    add_argument("--temperature", type=float, metavar="T", help="below 1 sharpens the samples")
    add_argument("--seed", type=int, metavar="N", help="default: 0")

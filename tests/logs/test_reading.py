import dataclasses
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from hf_ltl.errors import LogError
from hf_ltl.logs import LogOptions, load_log, read_log
from hf_ltl.options import use_flag_names

TEXT = "case,activity,time\n1,Order,2024-01-01\n2,Order,2024-01-02\n2,Pay,2024-01-03\n"


def test_load_log_gives_a_row_per_case(tmp_path):
    (tmp_path / "log.csv").write_text(TEXT)
    log = load_log(tmp_path / "log.csv", end_activities="Pay")
    times = [datetime(2024, 1, day, tzinfo=UTC) for day in (2, 3)]
    naive_columns = ["timestamps"]
    assert log.to_list() == [
        {"case_id": "2", "activities": ["Order", "Pay"], "timestamps": times, "naive_columns": naive_columns}
    ]
    assert not log.cache_files
    untimed_log = load_log(tmp_path / "log.csv", timestamp="none")
    assert untimed_log.column_names == ["case_id", "activities", "attributes", "naive_columns"]


def test_end_activities(read_content):
    assert read_content(TEXT, end_activities=["Pay"]).metadata.skipped == {"cases that end in another activity": 1}
    with pytest.raises(LogError, match=r"end_activities 'pay'.*nearest are 'Pay'"):
        read_content(TEXT, end_activities=["pay"])


def test_options_survive_json():
    options = LogOptions(activity=["a", "b"], end_activities="c", encoding="cp1252")
    assert LogOptions(**json.loads(json.dumps(dataclasses.asdict(options)))) == options
    with pytest.raises(LogError, match="encoding='ansi-ish'"):
        LogOptions(encoding="ansi-ish")


@pytest.mark.parametrize(
    ("content", "options", "keyword", "flag"),
    [
        ("who,activity\n1,a\n", {}, "the case option", "the --case option"),
        ("<log><trace><event/></trace></log>", {}, "the activity option", "the --activity option"),
        (b"case,activity\n1,Re\xe7u\n", {}, "encoding='cp1252'", "--encoding cp1252"),
        (TEXT, {"end_activities": "pay"}, "end_activities 'pay'", "--end-activity 'pay'"),
        (TEXT, {"reader_version": 9}, "reader_version must be", "--reader-version must be"),
        (TEXT, {"date_format": "%Y"}, "date_format='%Y'", "--date-format %Y"),
        ("case,activity,Due\n1,a,2024-01-01\n", {}, "timestamp='none'", "--timestamp none"),
        (
            "case,activity,time\n1,a,01/02/2024\n1,b,02/01/2024\n",
            {},
            "date_format='%d/%m/%Y' or date_format='%m/%d/%Y'",
            "--date-format %d/%m/%Y or --date-format %m/%d/%Y",
        ),
    ],
)
def test_an_error_shows_a_flag_only_on_the_command_line(read_content, content, options, keyword, flag):
    with pytest.raises(LogError) as python_error:
        read_content(content, **options)
    assert keyword in str(python_error.value)
    assert " --" not in str(python_error.value)
    with use_flag_names(), pytest.raises(LogError) as cli_error:
        read_content(content, **options)
    assert flag in str(cli_error.value)


def test_the_lifecycle_warning_depends_on_the_caller_and_its_output_key_does_not(read_content, caplog):
    content = "case,activity,lifecycle\n1,a,start\n1,a,complete\n"
    expected = {"lifecycle rows other than complete (--lifecycle all keeps them)": 1}
    assert read_content(content).metadata.skipped == expected
    assert "(lifecycle='all' keeps them): 1" in caplog.text
    assert "--lifecycle" not in caplog.text
    with use_flag_names():
        assert read_content(content).metadata.skipped == expected
    assert "(--lifecycle all keeps them): 1" in caplog.text


def test_what_is_no_log(read_content, tmp_path):
    for path, message in ((tmp_path / "absent.csv", "absent.csv.*No such file"), (tmp_path, "is a directory")):
        with pytest.raises(LogError, match=message):
            read_log(path)
    for content, message in (
        (b"version https://git-lfs", "git lfs pull"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\1", "not a text"),
    ):
        with pytest.raises(LogError, match=message):
            read_content(content)


def test_checking_xes_against_templates_imports_nothing_heavy(tmp_path):
    (tmp_path / "log.xes").write_text('<log><trace><event><id key="concept:name" value="a"/></event></trace></log>')
    audit = "hf_ltl.Rules('Init[a]').audit(hf_ltl.logs.read_log(sys.argv[1]))"
    command = [sys.executable, "-c", f"import sys, hf_ltl.logs; {audit}; print(*sys.modules)", tmp_path / "log.xes"]
    assert not {"datasets", "lark", "pandas", "torch"} & set(subprocess.check_output(command, text=True).split())


def test_public_logs_give_the_independent_counts(data):
    for name, expected in json.loads((data / "expected.json").read_text("utf-8")).items():
        if expected.get("activities", 0) == 0:
            with pytest.raises(LogError, match=r"no event|Git LFS"):
                read_log(data / name)
            continue
        column_options = (
            {} if "hebrew" not in name else {"case": expected["case_col"], "activity": expected["activity_col"]}
        )
        log = read_log(data / name, LogOptions(encoding=expected.get("encoding"), lifecycle="all", **column_options))
        empty_trace_count = log.metadata.skipped.get("empty traces", 0)
        missing_id_count = log.metadata.skipped.get("rows without a case id", 0)
        assert log.counts() == {
            "cases": expected["cases"] - empty_trace_count - bool(missing_id_count),
            "events": expected["events"] - missing_id_count,
            "activities": expected["activities"],
            "variants": expected["variants_file_order"] - bool(empty_trace_count),
        }, name


@pytest.mark.parametrize("names", ["sepsis.xes.gz sepsis.csv", "receipt.xes.gz receipt.csv receipt.parquet"])
def test_one_log_has_one_fingerprint_in_every_format(data, names):
    assert len({read_log(data / "logs" / name).compute_fingerprint() for name in names.split()}) == 1

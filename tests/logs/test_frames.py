import io
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from datasets import Dataset

from hf_ltl.errors import LogError
from hf_ltl.logs import read_log

FRAME = pd.DataFrame(
    {
        "case:concept:name": [7, 8, 7],
        "concept:name": ["b", "c", "a"],
        "time:timestamp": pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-01"]).tz_localize("Europe/Rome"),
    }
)


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.astype(object),
        FRAME.astype("category"),
        FRAME.astype({"case:concept:name": float}),
        FRAME.assign(**{"case:concept:name": [7, "8", "7"], "junk": [{}, 1, "x"]}),
        FRAME.set_index("time:timestamp"),
        pa.table(FRAME),
        Dataset.from_pandas(FRAME.iloc[::-1]).select([2, 1, 0]),
        Dataset.from_pandas(FRAME).class_encode_column("concept:name"),
    ],
)
def test_tables_in_memory(source):
    log = read_log(source)
    assert (log.case_ids, log.traces) == (["7", "8"], [["a", "b"], ["c"]])
    assert str(log.times.view("M8[us]")[0]).startswith("2023-12-31T23:00")


@pytest.mark.parametrize("dtype", [float, object])
def test_missing_ids_are_skipped(dtype):
    log = read_log(pd.DataFrame({"case": pd.Series([1, None, 1], dtype=dtype), "activity": list("abc")}))
    assert (log.case_ids, log.metadata.skipped) == (["1"], {"rows without a case id": 1})


def test_parquet(read_content):
    assert read_content(FRAME.to_parquet()).traces == [["a", "b"], ["c"]]
    with pytest.raises(LogError, match="truncated"):
        read_content(FRAME.to_parquet()[:-20])


@pytest.mark.parametrize(
    ("source", "message"),
    [([["a"]], "a log is a file's path"), (FRAME[:0], "no events"), (pa.table({"case": [1], "task": [["a"]]}), "text")],
)
def test_refusals(source, message):
    with pytest.raises(LogError, match=message):
        read_log(source)


@pytest.mark.parametrize("placeholder", [datetime(9999, 12, 31), datetime(1, 1, 1)])
def test_a_placeholder_in_an_int96_column_is_no_time(read_content, placeholder):
    times = [datetime(2024, 1, 1, 9), placeholder]
    table = pa.table({"case": [1, 1], "activity": ["a", "b"], "time": times, "valid_to": times})
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    log = read_content(file.getvalue())
    assert log.traces == [["a", "b"]]
    assert log.times.view("M8[us]").tolist() == [times[0], None]
    assert log.attributes["valid_to"].null_count == 1

import gzip
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from hf_ltl.errors import LogError
from hf_ltl.logs import read_log

MESSAGE = "object-centric.*Flatten"
OCEL_2_JSON = json.dumps({"objectTypes": [], "events": [{"id": f"e{index}"} for index in range(20_000)]})
CSV_HEADER = "ocel:eid,ocel:activity,ocel:type:book\n"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        pytest.param(CSV_HEADER + "v1,Lend,['b1']\n", {}, id="csv without options"),
        pytest.param(
            CSV_HEADER + 'v1,Lend,"b1,b2"\n', {"case": "ocel:type:book", "activity": "ocel:activity"}, id="csv"
        ),
        pytest.param('case,activity\n"[1, 2]",Lend\n', {}, id="lists under another header"),
        pytest.param("id,activity,timestamp,ot:book\nv1,Lend,2025-03-03,b1/b2\n", {}, id="csv 2"),
        pytest.param('<log><global scope="log"/><events><event/></events><objects/></log>', {}, id="xml 1"),
        pytest.param('{\n "ocel:global-log": {},\n "ocel:events": {}\n}', {}, id="json 1"),
        pytest.param(OCEL_2_JSON, {}, id="json 2 on one long line"),
        pytest.param(gzip.compress(OCEL_2_JSON.encode()), {}, id="gzip"),
    ],
)
def test_an_object_centric_file_is_refused(read_content, content, options):
    with pytest.raises(LogError, match=MESSAGE):
        read_content(content, **options)


@pytest.mark.parametrize(("table", "message"), [("event_object", MESSAGE), ("orders", "SQLite database. Export")])
def test_an_sqlite_file_is_refused_as_what_it_is(tmp_path, table, message):
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as connection:
        connection.execute(f"CREATE TABLE {table} (id TEXT)")
    with pytest.raises(LogError, match=message):
        read_log(tmp_path / "log.sqlite")


def test_a_column_of_lists_is_refused(read_content):
    frame = pd.DataFrame({"case": [["b1", "b2"], ["b1"]], "activity": ["Lend", "Take back"]})
    with pytest.raises(LogError, match=MESSAGE):
        read_log(frame)
    with pytest.raises(LogError, match=MESSAGE):
        read_content(frame.to_parquet())


def test_a_flattened_log_and_bracketed_ids_are_read(read_content):
    assert read_content(CSV_HEADER + "v1,Lend,b1\n", case="ocel:type:book", activity="ocel:activity").case_ids == ["b1"]
    assert read_content("case,activity\n[17],Lend\n").case_ids == ["[17]"]

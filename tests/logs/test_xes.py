import gzip
import io
from datetime import UTC, datetime
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_ltl.errors import LogError
from hf_ltl.logs.readers import xml_tags


def create_attribute(key, value, xes_type="string"):
    return f'<{xes_type} key="{key}" value={quoteattr(value)}/>'


def create_event(name, *attributes):
    return f"<event>{create_attribute('concept:name', name)}{''.join(attributes)}</event>"


def create_xes(*events):
    return f"<log>\n<trace>{create_attribute('concept:name', 'NA')}\n{''.join(events)}\n</trace>\n</log>"


def create_time_attribute(time):
    return create_attribute("time:timestamp", time, "date")


def test_events_are_put_in_time_order_and_keep_their_offsets(read_content):
    text = create_xes(
        create_event("b", create_time_attribute("1970-01-01T01:00:02+01:00")),
        create_event("c"),
        create_event("a", create_time_attribute("1970-01-01T00:00:01.5Z")),
        create_event("d", create_time_attribute("1970-01-02T00:00:00Z")),
    )
    result = read_content(text)
    assert (result.case_ids, result.traces) == (["NA"], [["a", "b", "c", "d"]])
    assert (result.times[:2].tolist(), result.utc_offset_minutes[:2].tolist()) == ([1_500_000, 2_000_000], [0, 60])
    assert read_content(text, order="document").traces == [["b", "c", "a", "d"]]


def test_attributes_have_their_declared_types_and_their_owners(read_content):
    attributes = [
        create_attribute("n", "3", "int"),
        create_attribute("x", "0.5", "float"),
        create_attribute("ok", "true", "boolean"),
    ]
    attributes += [
        create_attribute("code", "12"),
        create_attribute("due", "1970-01-03T00:00:00Z", "date"),
        '<list key="l"><int key="n" value="9"/></list>',
    ]
    row = read_content(
        create_xes(create_attribute("age", "70", "int"), create_event("a", *attributes), create_event("b"))
    ).to_dataset()[0]
    assert row["case_attributes"] == {"age": 70}
    due = datetime(1970, 1, 3, tzinfo=UTC)
    assert row["attributes"] == {
        "n": [3, None],
        "x": [0.5, None],
        "ok": [True, None],
        "code": ["12", None],
        "due": [due, None],
    }


def test_too_many_different_attributes_are_refused(read_content):
    with pytest.raises(LogError, match="over 1,000 different attributes"):
        read_content(create_xes(*(create_event("a", create_attribute(f"key {number}", "x")) for number in range(1001))))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("ISO-8859-1", "Tâche"), ("Shift_JIS", "受付"), ("UTF-16", "受付"), ("windows-1255", "טיוטא")],
)
def test_declared_encodings(read_content, encoding, name):
    content = f'<?xml version="1.0" encoding="{encoding}"?>{create_xes(create_event(name))}'.encode(encoding)
    assert read_content(content).traces == read_content(gzip.compress(content)).traces == [[name]]


def test_namespace_prefixes_and_a_bom(read_content):
    inner = '<x:event><x:string value="a" key="concept:name"/></x:event>'
    assert read_content(f'\ufeff<x:log xmlns:x="u"><x:trace>{inner}</x:trace></x:log>').traces == [["a"]]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.lists(st.text("ab<&\"'é/>", min_size=1), min_size=1, max_size=8), st.integers(1, 300))
def test_names_survive_nesting_comments_and_any_chunk_boundary(read_content, monkeypatch, names, chunk_size):
    monkeypatch.setattr(xml_tags, "_CHUNK_SIZE", chunk_size)
    nested_attribute = create_attribute("concept:name", "decoy")
    ignored_markup = f'{create_attribute("cost", "1", "int")}<string key="who" value="x">{nested_attribute}</string>'
    ignored_markup += f"<!-- {create_event('old')} -->"
    ignored_markup += f"<![CDATA[{create_event('data')}]]><?note {create_event('aside')} ?>"
    text = create_xes(*(create_event(name, ignored_markup) for name in names)).replace(
        "<log>", f'<log><global scope="event">{nested_attribute}</global>'
    )
    result = read_content(text)
    assert (result.case_ids, result.traces) == (["NA"], [names])


def test_joined_activities(read_content):
    text = create_xes(create_event("a", create_attribute("lifecycle:transition", "start")), create_event("b"))
    assert read_content(text, activity=["concept:name", "lifecycle:transition"]).traces == [["a+start", "b"]]


def test_skips_are_counted_and_logged(read_content, caplog):
    result = read_content(f"<log><trace/>{create_event('lost')}<trace><event/>{create_event('a')}</trace></log>")
    assert (result.case_ids, result.traces, result.times) == (["trace 1"], [["a"]], None)
    assert result.metadata.skipped == {
        "empty traces": 1,
        "events outside any trace": 1,
        "events without an activity": 1,
    }
    assert "empty traces: 1" in caplog.text


@pytest.mark.parametrize("option", ["case", "activity", "timestamp"])
def test_a_missing_attribute_lists_the_others(read_content, option):
    with pytest.raises(LogError, match=f"'typo'.*the {option} option.*'concept:name'"):
        read_content(create_xes(create_event("a")), **{option: "typo"})


def test_times_in_another_format(read_content):
    text = create_xes(create_event("a", create_time_attribute("02/01/1970")))
    with pytest.raises(LogError, match=r"line 3.*'soon'.*date_format="):
        read_content(text.replace("02/01/1970", "soon"))
    assert read_content(text, date_format="%d/%m/%Y").times.tolist() == [86_400_000_000]
    assert read_content(text, timestamp="none").times is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE log [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><log>&b;</log>', "DOCTYPE"),
        ('<!DOCTYPE log SYSTEM "other.dtd"><log/>', "DOCTYPE"),
        ("<!DOCTYPE html><html></html>", "no XES log.*<html>"),
        (create_xes(create_event("a"))[:-12], "truncated"),
        (gzip.compress(create_xes(create_event("a")).encode(), mtime=0)[:-12], "gzip data is truncated"),
        (create_xes("<event></trace>"), "line 3.*mismatched tag"),
        ("<log>" + "<list>" * 200, "nested more than"),
        ("<log/>", "no events"),
        ("<log/>\n<log/>", "line 2.*junk after"),
    ],
    ids=range(9),
)
def test_refusals(read_content, content, message):
    with pytest.raises(LogError, match=message):
        read_content(content)


def test_an_endless_tag_is_refused(read_content, monkeypatch):
    monkeypatch.setattr(xml_tags, "MAX_TAG_BYTES", 1 << 20)
    monkeypatch.setattr(xml_tags, "_CHUNK_SIZE", 1 << 18)
    assert len(read_content(create_xes(create_event("a") * 30_000)).traces[0]) == 30_000
    with pytest.raises(LogError, match="over the limit"):
        read_content('<log><string key="' + "x" * (2 << 20))


XML_FRAGMENTS = st.sampled_from(
    [
        "<trace>",
        "</trace>",
        "<event>",
        "</event>",
        create_event("a"),
        create_event("b>"),
        "<x y='/>'>",
        "</x>",
        "</x >",
        "<x/>",
        "\n",
        "text",
        "&amp;",
        "<!-- </trace> -->",
        "<![CDATA[<event>]]>",
        "<?x </log> ?>",
        "&",
        "<",
        "<x y=1/>",
        '<x y="<"/>',
        "<!--",
        "</log>",
        "<log>",
    ]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=600)
@given(st.lists(XML_FRAGMENTS, max_size=7), st.integers(5, 200), st.integers(0, 3))
def test_the_tags_are_those_that_expat_finds_in_the_entire_document(
    monkeypatch, fragments, chunk_size, truncation_choice
):
    monkeypatch.setattr(xml_tags, "_CHUNK_SIZE", chunk_size)
    text = f"<log>{''.join(fragments)}</log>"[: -2 if truncation_choice == 3 else None]
    parser = expat.ParserCreate()
    expected = []
    open_elements = []

    def record_start_tag(name, attributes):
        open_elements.append(name)
        expected.append((name, attributes, len(open_elements), parser.CurrentLineNumber))

    parser.StartElementHandler = record_start_tag
    parser.EndElementHandler = lambda _: open_elements.pop()
    try:
        parser.Parse(text, True)
    except expat.ExpatError:
        with pytest.raises(LogError, match=r"not well-formed|truncated"):
            list(xml_tags.iter_start_tags(io.StringIO(text)))
    else:
        assert expected == [
            (tags.names[code], tags.attributes[code], depth, line)
            for tags in xml_tags.iter_start_tags(io.StringIO(text))
            for code, depth, line in zip(tags.codes, tags.depths, tags.line_numbers, strict=True)
        ]

"""The routes and their guards, without a socket."""

import csv
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from hf_ltl.decoding.predictor import Predictor
from hf_ltl.modeling import LTLModel
from hf_ltl.serving import app, guards
from hf_ltl.serving.live_worklist import LiveWorklist
from hf_ltl.workflows.predict import split_options
from tests.cli.runner import run_json


@pytest.fixture(scope="module")
def predictor(model_directory):
    return Predictor(LTLModel.from_pretrained(model_directory))


@pytest.fixture
def events(log_path):
    with log_path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def worklist(predictor, log_path):
    return LiveWorklist(predictor, log_path, None, *split_options(predictor, {}))


@pytest.fixture
def client(predictor):
    return create_client(predictor)


def create_client(predictor, **options):
    return TestClient(app.create_app(predictor, host_names={"localhost", "::1"}, **options), "http://localhost:8000")


def test_the_answers_equal_the_commands(predictor, worklist, events, model_directory, log_path):
    client = create_client(predictor, worklist=worklist)
    expected = run_json("predict", model_directory, log_path)
    ignored = {"warnings": None}  # They spell an option as each interface does.
    reply = client.post("/predict", json={"events": events, "as_of": expected["as_of"]})
    assert reply.json() | ignored == expected | ignored
    for prediction in expected["predictions"]:
        assert client.get(f"/cases/{prediction['case_id']}").json() == prediction
    options = {"as_of": expected["as_of"], "what_if": True, "explain": True, "horizon": "2d", "seed": 3}
    expected = run_json("predict", model_directory, log_path, "--what-if", "--explain", "--horizon", "2d", "--seed", 3)
    assert client.post("/predict", json={"events": events, **options}).json() | ignored == expected | ignored
    assert client.get("/cases/no/such").status_code == 404


def test_no_cutoff_time_means_now(client, events):
    as_of = client.post("/predict", json={"events": events}).json()["as_of"]
    assert abs(datetime.fromisoformat(as_of) - datetime.now(UTC)).total_seconds() < 600


def test_the_reply_has_the_warnings_about_the_events(client, events):
    [warning] = client.post("/predict", json={"events": events}).json()["warnings"]
    assert "train again" in warning


def test_an_attribute_that_is_null_in_every_event_is_a_missing_value(client):
    event = {"case": "new", "activity": "Register claim", "timestamp": "2024-06-01T09:00:00Z", "org:resource": None}
    [prediction] = client.post("/predict", json={"events": [event], "as_of": "2024-06-01"}).json()["predictions"]
    assert prediction["case_id"] == "new" and prediction["compliant"]


def test_a_request_can_have_its_own_rules(client, events):
    result = client.post("/predict", json={"events": events, "rules": ["Mine: Absence[Register claim]"]}).json()
    assert {tuple(prediction["lost_rules"]) for prediction in result["predictions"]} == {("Mine",)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"events": []}, "events: List should have at least 1"),
        ({"events": "/etc/passwd"}, "events: Input should be a valid array"),
        ({"events": [{}] * 10_001}, "at most 10000"),
        ({"events": [{}]}, "column"),
        ({"events": [{"case": {"a": 1}}]}, "events.0.case"),
        ({"events": [{"case": None, "activity": None}]}, "no"),
        ({"events": [{str(index): 1 for index in range(201)}]}, "201 different keys"),
        ({"rules": "rules.ltl"}, "cannot name a path"),
        ({"output": "list.csv"}, "cannot name a path"),
        ({"rules": ["Response[a"]}, "Response"),
        ({"asof": "now"}, "nearest are 'as_of'"),
        ({"as_of": "yesterday"}, "as_of takes now"),
        ({"num_samples": 1025}, "num_samples"),
        ({"num_samples": "8"}, "valid integer"),
        ({"temperature": 0}, "temperature must be"),
        ({"timezone": "../../etc/passwd"}, "timezone"),
        ({"horizon": "soon"}, "horizon must be"),
    ],
)
def test_bad_input_gets_its_cause(client, events, options, cause):
    response = client.post("/predict", json={"events": events} | options)
    assert response.status_code == 422 and cause in response.json()["detail"]


def test_the_limit_on_samples_counts_all_cases(client, events):
    case_column = next(iter(events[0]))
    many_events = [events[0] | {case_column: str(index)} for index in range(129)]
    response = client.post("/predict", json={"events": many_events, "num_samples": 1024})
    assert response.status_code == 422 and "132,096 samples" in response.json()["detail"]


@pytest.mark.parametrize(
    ("content", "content_type", "expected"),
    [
        (b"{", "application/json", 422),
        (b"[" * 100_000, "application/json", 422),
        (b"\xff\xfe", "application/json", 422),
        (b"{}", "text/plain", 415),
        (b" " * (guards.MAX_BODY_BYTES + 1), "application/json", 413),
        (iter([b" " * guards.MAX_BODY_BYTES, b"{}"]), "application/json", 413),
    ],
    ids=["incomplete", "deep", "not UTF-8", "form", "large", "chunked"],
)
def test_a_bad_body_is_refused(client, content, content_type, expected):
    assert client.post("/predict", content=content, headers={"Content-Type": content_type}).status_code == expected
    assert client.get("/health").json() == {"status": "ok"}


def test_requests_past_the_limit_are_refused_while_the_others_finish(predictor, monkeypatch):
    has_started, may_finish = threading.Event(), threading.Event()

    def block_request(*_):
        has_started.set()
        return {"finished": may_finish.wait(30)}

    monkeypatch.setattr(app, "handle_prediction_request", block_request)
    monkeypatch.setattr(guards, "MAX_CONCURRENT_REQUESTS", 1)
    with create_client(predictor) as client, ThreadPoolExecutor() as executor:
        first_response = executor.submit(client.post, "/predict", json={})
        assert has_started.wait(30)
        assert (client.post("/predict", json={}).status_code, client.get("/health").status_code) == (503, 200)
        may_finish.set()
        assert first_response.result().json() == client.post("/predict", json={}).json() == {"finished": True}


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost", 200),
        ("[::1]:80", 200),
        ("[::1]", 200),
        ("localhost.example", 400),
        ("localhost:1@example", 400),
        ("", 400),
    ],
)
def test_the_host_header_is_checked(client, host, expected):
    assert client.get("/health", headers={"Host": host}).status_code == expected


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/"), ("GET", "/health"), ("GET", "/cases/1"), ("POST", "/predict")]
)
def test_every_route_requires_the_token(predictor, method, path):
    client = create_client(predictor, token="secret")
    for authorization in ("", "Bearer", "Bearer secre", "Basic !", "Basic c2VjcmV0"):
        assert client.request(method, path, headers={"Authorization": authorization}).status_code == 401
    assert client.request(method, path, headers={"Authorization": "Bearer secret"}).status_code != 401
    assert client.request(method, path, auth=("anyone", "secret")).status_code != 401


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[: content.index(b"\n", len(content) // 2) + 1],
        lambda content: content.replace(b"claim-2", b"claim-0")[:-9],
        lambda content: b"<b>,y\n1,2\n",
        lambda content: b"",
        None,
    ],
    ids=["half", "half at a line break", "changed and cut", "other columns", "empty", "deleted"],
)
def test_a_broken_file_leaves_the_last_good_worklist_until_it_is_repaired(predictor, worklist, log_path, corrupt):
    client = create_client(predictor, worklist=worklist)
    content = log_path.read_bytes()
    expected = client.get("/cases/claim-12").json()
    log_path.write_bytes(corrupt(content)) if corrupt else log_path.unlink()
    worklist.poll()
    worklist.poll()
    response = client.get("/cases/claim-12")
    assert (response.json(), response.headers["X-Log-Status"]) == (expected, "stale")
    assert "last good worklist" in client.get("/").text and "<b>," not in client.get("/").text

    log_path.write_bytes(content.replace(b"claim-12", b"renamed"))
    worklist.poll()
    assert client.get("/cases/renamed").status_code == 404  # The file may still be being written.
    worklist.poll()
    assert client.get("/cases/renamed").status_code == 200 and client.get("/health").json()["notice"] is None

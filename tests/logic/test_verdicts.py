from hf_ltl import Rules
from hf_ltl.logs import EventLog
from hf_ltl.logs.event_log import NO_TIME


def test_control_flow_rules_are_satisfied_or_temporarily_or_permanently_violated():
    rules = Rules(["Response[a, b]", "Absence[c]", "Existence[b]"])
    verdicts = rules.compute_verdicts(EventLog.from_traces(list("1234"), [[], ["a"], ["a", "b"], ["c", "a"]]))
    assert verdicts.lost.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0]]
    assert verdicts.open.tolist() == [[0, 0, 1], [1, 0, 1], [0, 0, 0], [1, 0, 1]]
    assert (verdicts.due == NO_TIME).all()

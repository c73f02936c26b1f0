"""The public `Rules` class: a conjunction of rules."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_ltl.errors import InputError, RuleError, add_error_context, suggest_names
from hf_ltl.logic.automata.dfa import DFA
from hf_ltl.logic.automata.letters import OTHER, Letter
from hf_ltl.logic.files import read_rules, write_rules
from hf_ltl.logic.monitor.audit import Audit, audit_log
from hf_ltl.logic.monitor.log_index import CutoffTimes
from hf_ltl.logic.rule_set import RuleSet
from hf_ltl.logic.sources import parse_sources
from hf_ltl.options import format_option
lazy from hf_ltl.logic.agents.history import get_tool_name, parse_history
lazy from hf_ltl.logic.agents.monitor import Monitor
lazy from hf_ltl.logic.agents.plans import check_plan_names, format_grammar
lazy from hf_ltl.logic.agents.states import StateGraph
lazy from hf_ltl.logic.automata.mona import translate_with_mona  # ltlf2dfa is slow to import
lazy from hf_ltl.logic.automata.product import build_explicit_product
lazy from hf_ltl.logic.files.pm4py import from_pm4py
lazy from hf_ltl.logic.monitor.explanation import Explanation, explain_case
lazy from hf_ltl.manifest import Manifest


class Rules(RuleSet):
    """LTLf formulas and Declare constraints, all of which must hold. Iteration yields the lines of their file.

    Args:
        rules: One rule or an iterable of rules, each as text or as an ltlf2dfa formula, with the lines that define
            their calendars. A mapping is read as a pm4py Declare model.

    Raises:
        RuleError: If a rule is invalid or exceeds a size limit, or a label is not unique.
    """

    def __init__(self, rules: Iterable[Any] | Any = ()) -> None:
        if isinstance(rules, Mapping):
            rules = from_pm4py(dict(rules))
        sources = rules if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
        super().__init__(*parse_sources((f"rule {number}", source) for number, source in enumerate(sources, 1)))

    @classmethod
    def coerce(cls, rules: Any) -> Rules:
        """Convert `rules` to `Rules`. An instance is not copied, so its automata are shared. None gives no rules."""
        return rules if isinstance(rules, Rules) else cls(() if rules is None else rules)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Rules:
        """Read a rule file.

        Args:
            path: The file. The extension `.decl` selects a Declare model, `.json` MINERful's JSON, and any other
                one rule per line.

        Returns:
            The rules, in file order.

        Raises:
            RuleError: If the file cannot be read, or contains an invalid rule.
        """
        members = read_rules(Path(path))
        with add_error_context(os.fspath(path)):
            return cls(members)

    @classmethod
    def from_pretrained(cls, folder_or_repo: str | os.PathLike[str], **hub_options: Any) -> Rules:
        """Load the rules that a model was trained with.

        Args:
            folder_or_repo: A model directory, or a repository id on the Hugging Face Hub.
            **hub_options: Download options, such as `revision` and `token`.

        Returns:
            The rules in the model's manifest.

        Raises:
            InputError: If the manifest is missing or invalid.
        """
        return cls(Manifest.load(folder_or_repo, **hub_options).rules)

    @classmethod
    def from_pm4py(cls, model: Mapping[str, Any]) -> Rules:
        """Convert a pm4py Declare model, preserving pm4py's semantics.

        Args:
            model: The dictionary that `pm4py.discover_declare` returns.

        Returns:
            One rule per entry of `model`.

        Raises:
            RuleError: If `model` has an unknown template or a malformed entry.
        """
        return cls(from_pm4py(dict(model)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a rule file.

        Args:
            path: The file. The extension `.decl` selects a Declare model, and any other one rule per line.

        Raises:
            RuleError: If the extension is `.json`, the format cannot represent a rule, or the write fails.
        """
        write_rules(self.members, Path(path), list(self.calendars.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rules) and self.members == other.members

    def __reduce__(self) -> tuple[type, tuple]:
        return Rules, ((*self.calendars.values(), *self.members),)

    def __repr__(self) -> str:
        return f"Rules({list(self)!r})"

    @cached_property
    def implied(self) -> Rules:
        """The control-flow rules that these rules imply, which are all that a logic loss can soundly use.

        A rule whose control-flow projection is trivially true, such as a relation with an `if` or any rule with a
        `for`, is omitted.
        """
        if self.is_control_flow:
            return self
        return Rules(rule.implied for rule in self.members if rule.implied)

    def require_control_flow_rules(self, reason: str) -> None:
        """Check that no rule reads times or attributes, for a caller that has only activities.

        Args:
            reason: Why the caller has this restriction. It starts the error message.

        Raises:
            RuleError: If a rule has a clause.
        """
        if not self.is_control_flow:
            first_rule = next(rule for rule in self.members if not rule.is_control_flow)
            raise RuleError(
                f"{reason}, so it cannot take {first_rule.text}. "
                "Pass the control-flow rules, as in Rules(rule for rule in rules.members if rule.is_control_flow), "
                "or rules.implied, which adds the control-flow projections of the other rules"
            )

    def compile(self, activities: Iterable[str] | None = None, engine: str = "native") -> DFA:
        """Compile all rules into one minimal DFA.

        Args:
            activities: The alphabet. Defaults to the rules' activities and one symbol for all other activities.
            engine: The translator of each formula, `"native"` or `"mona"`.

        Returns:
            The DFA that accepts exactly the traces that satisfy every rule.

        Raises:
            RuleError: If a rule reads times or attributes.
            LimitError: If the DFA exceeds a size limit.
            InputError: If `engine` is unknown.
        """
        self.require_control_flow_rules("an automaton reads no times or attributes")
        if engine == "mona":
            dfas = [translate_with_mona(rule.control_flow_projection) for rule in self.members] or self.dfas
        elif engine == "native":
            dfas = self.dfas
        else:
            raise InputError(f"unknown engine {engine!r}; choose 'native' or 'mona'")
        alphabet: list[Letter] = list(dict.fromkeys(self.activities if activities is None else activities))
        if activities is None or not set(alphabet) <= set(self.activities):
            alphabet.append(OTHER)
        return build_explicit_product(dfas, alphabet)

    def to_grammar(self, activities: Iterable[str], history: Iterable[Any] = (), separator: str = ", ") -> str:
        """Write the compliant plans as a grammar, in the Lark form that vLLM and llguidance accept.

        Args:
            activities: The names that a plan may contain, or tools with those names.
            history: What came before the plan, in any form that `create_monitor` takes.
            separator: The text between two names.

        Returns:
            A grammar of exactly the plans with which the history satisfies every rule. That may include the empty one.

        Raises:
            InputError: If a name is invalid, or is ambiguous with `separator`.
            RuleError: If a rule reads times or attributes, or no plan complies.
            LimitError: If the grammar has over 2,000 states.
        """
        names = [] if isinstance(activities, str) else list(dict.fromkeys(map(get_tool_name, activities)))
        if not names:
            raise InputError(f"activities must be a list of names, with at least one, not {activities!r}")
        check_plan_names(names, separator)
        trace = [event.activity for event in parse_history(history)]
        return format_grammar(self.compile([*names, *trace]), names, trace, separator)

    def create_monitor(
        self,
        history: Iterable[Any] | None = (),
        case_attributes: Mapping[str, Any] | None = None,
        carry_forward: bool = False,
    ) -> Monitor:
        """Create a monitor of one case, such as an agent's conversation.

        Args:
            history: The case so far: activity names, chat messages, or events. An event is a dictionary with
                `activity`, optionally `time`, and its attributes, or a tuple `(activity, attributes, time)`.
            case_attributes: Values that hold for the whole case.
            carry_forward: Whether an event that lacks an attribute has the latest earlier value, as in an event log.
                By default it has none, as suits the arguments of tool calls.

        Returns:
            The monitor. Threads may share the rules, but not one monitor.

        Raises:
            InputError: If `history` has another form, or lacks a time that a rule's window needs.
        """
        return Monitor(self.state_graph, history, case_attributes or {}, carry_forward)

    @cached_property
    def state_graph(self) -> StateGraph:
        """The states that all monitors of these rules share."""
        return StateGraph(self)

    def check_names(self, names: Sequence[str], kind: str) -> None:
        """Raise a `RuleError` if a rule names an activity that is not among `names`, which are the caller's `kind`."""
        if unseen_activities := self.find_unseen(names):
            raise RuleError(
                f"the rules name {unseen_activities[0]!r}, which is not among the {kind}; the nearest are "
                f"{suggest_names(unseen_activities[0], names)}. "
                "Correct it, or pass allow_unseen_activities=True if it never occurs"
            )

    def validate(self, activities: Sequence[str], allow_unseen: bool = False) -> None:
        """Check that the rules can be used with a vocabulary of activities.

        Args:
            activities: The activities that a trace may contain.
            allow_unseen: Whether a rule may name an activity that is not in `activities`.

        Raises:
            RuleError: If a rule names an unknown activity, or no trace of `activities` satisfies all rules.
            LimitError: If the satisfiability search exceeds its budget.
        """
        unseen_activities = self.find_unseen(activities)
        if unseen_activities and not allow_unseen:
            lines = "".join(
                f"\n  {name!r}: the nearest are {suggest_names(name, activities)}" for name in unseen_activities[:10]
            )
            raise RuleError(
                f"the rules name activities that do not occur in the log or the model:{lines}\n"
                f"Correct the names, or pass {format_option('allow_unseen_activities', True)} if they never occur."
            )
        if conflicting_names := self.conflict(activities):
            lines = "".join(f"\n  {name}" for name in conflicting_names)
            raise RuleError(f"no trace of these activities can satisfy the rules. Drop or change one of:{lines}")

    def audit(self, log: Any, as_of: CutoffTimes = None) -> Audit:
        """Count the cases that activate, satisfy and violate each rule, and those that satisfy all rules.

        Args:
            log: An event log, or a list of traces.
            as_of: The cutoff times, as for `compute_verdicts`.

        Returns:
            The counts, with an example violation for each violated rule.

        Raises:
            RuleError: If `log` lacks an attribute or the timestamps that a rule reads.
            InputError: If `as_of` has the wrong shape or dtype.
        """
        return audit_log(self, log, as_of)

    def explain(self, trace: Any, running: bool = False) -> Explanation:
        """Explain the verdicts of one case.

        Args:
            trace: A list of activities, or a row of the dataset that `load_log` returns.
            running: Whether the case can still continue.

        Returns:
            Each violated rule with its violating event. For a running case, also the temporarily violated rules, and
            either a suffix that satisfies them or a conflict.

        Raises:
            LogError: If `trace` is a string, or is empty while `running` is false.
            RuleError: If `trace` lacks an attribute or the timestamps that a rule reads.
            LimitError: If the search for a suffix exceeds its budget.
        """
        with self._lock:
            return explain_case(self, trace, running)

"""A reward function for reinforcement learning with trl."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hf_ltl.errors import InputError, LogError
from hf_ltl.logic.agents.history import Event, parse_history
from hf_ltl.logic.rules import Rules
from hf_ltl.logs.tool_calls import DEFAULT_DELIMITERS


def make_compliance_reward(
    rules: Any,
    activities: Iterable[str] = (),
    *,
    start_marker: str = DEFAULT_DELIMITERS[0],
    end_marker: str = DEFAULT_DELIMITERS[1],
) -> Callable[..., list[float]]:
    """Create a reward function for `GRPOTrainer`: the fraction of the rules that a prompt and its completion satisfy.

    The events of chat messages are the assistant's tool calls, parsed or between the markers. So are those of plain
    text that has a marker. Any other completion is read as a list of activities, and so is a prompt that has only
    known ones. A completion with a malformed call gets 0, or a policy could learn to hide its calls so.

    Args:
        rules: The rules, in any form that `Rules.coerce` accepts. They may read the calls' arguments.
        activities: The names to recognise in a list, besides those in the rules.
        start_marker: The text before an unparsed call.
        end_marker: The text after it.

    Returns:
        A function of `prompts`, `completions` and any other keywords, which returns a reward for each completion.

    Raises:
        InputError: If there is no rule, or a rule has a window, for which a completion has no times.
    """
    rules = Rules.coerce(rules)
    if not len(rules):
        raise InputError("a compliance reward needs at least one rule")
    if rules.uses_times:
        raise InputError(
            f"a completion has no times, so a reward cannot judge {rules.names[rules.windowed_indices[0]]}"
        )
    markers = (start_marker, end_marker)
    known_names = {*rules.activities, *activities}
    name_pattern = "|".join(map(re.escape, sorted(known_names, key=len, reverse=True))) or "(?!)"
    # A known name, or else any text up to the next delimiter or known name.
    item_pattern = re.compile(
        rf"(?:{name_pattern})(?![^\s,;>.])|[^\s,;>.]+(?: +(?!(?:{name_pattern})(?![^\s,;>.]))[^\s,;>.]+)*"
    )

    def extract_events(content: Any, is_prompt: bool) -> list[Event]:
        if not isinstance(content, str):
            return parse_history(content, markers, skip_malformed=is_prompt)
        if start_marker in content:
            return parse_history([{"role": "assistant", "content": content}], markers, skip_malformed=is_prompt)
        names = item_pattern.findall(content)
        return [] if is_prompt and not known_names.issuperset(names) else list(map(Event, names))

    def score_completion(prompt: Any, completion: Any) -> float:
        history = extract_events(prompt, is_prompt=True)
        try:
            history += extract_events(completion, is_prompt=False)
        except LogError:
            return 0.0
        monitor = rules.create_monitor(history)
        return 1 - (len(monitor.get_lost_rules()) + len(monitor.get_open_rules())) / len(rules)

    def compliance_reward(
        prompts: Sequence[Any] | None = None, completions: Sequence[Any] = (), **_: Any
    ) -> list[float]:
        return list(map(score_completion, prompts or [[]] * len(completions), completions, strict=True))

    return compliance_reward

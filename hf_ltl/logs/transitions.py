"""The values of a lifecycle column, and what each says about its activity instance."""

import re
from enum import IntEnum


class Transition(IntEnum):
    UNKNOWN = -1  # the row is an event of its own
    COMPLETE = 0
    START = 1
    ABORT = 2  # ends an instance that has started, without completing it
    INTERMEDIATE = 3  # neither starts nor ends an instance


_STANDARD_NAMES = {
    Transition.COMPLETE: "complete",
    Transition.START: "start",
    Transition.ABORT: "ate_abort pi_abort",
    Transition.INTERMEDIATE: "schedule assign reassign suspend resume withdraw autoskip manualskip",
}
STANDARD_TRANSITIONS = {name: transition for transition, names in _STANDARD_NAMES.items() for name in names.split()}
"""Those of the XES lifecycle extension."""

# Without spaces and punctuation. "Closed" and "Resolved" are left out: ticket systems use them for a case's status.
_SYNONYMS = {
    Transition.COMPLETE: (
        "complet(?:e[ds]?|ion|ing)|end(?:ed|s|ing)?|finish(?:ed|es|ing)?|done|stop(?:ped|s)?|succe(?:ss(?:ful)?|eded)"
    ),
    Transition.START: "start(?:ed|s|ing)?|beg(?:in|ins|inning|an|un)|inprogress|running",
    Transition.ABORT: "(?:ate|pi)?abort(?:ed)?|cancel(?:l?ed)?|terminated?|fail(?:ed|ure)?|error|timedout",
    Transition.INTERMEDIATE: (
        "(?:re)?scheduled?|plan(?:ned)?|(?:re|un)?assign(?:ed)?|suspend(?:ed)?|paused?|resumed?|withdr(?:awn?|ew)"
        "|(?:auto|manual)?skip(?:ped)?"
    ),
}


def parse_transition(value: str, allow_synonyms: bool = True) -> Transition:
    """Return the transition that a lifecycle column's value names, in any letter case.

    Args:
        value: A cell of the column.
        allow_synonyms: Whether to accept other words and tenses than `STANDARD_TRANSITIONS`.

    Returns:
        The transition, or `Transition.UNKNOWN`.
    """
    if not allow_synonyms:
        return STANDARD_TRANSITIONS.get(value.lower(), Transition.UNKNOWN)
    word = re.sub(r"[\W_]", "", value.lower())
    for transition, pattern in _SYNONYMS.items():
        if re.fullmatch(pattern, word):
            return transition
    return Transition.UNKNOWN

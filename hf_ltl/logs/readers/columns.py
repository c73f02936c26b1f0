"""Detection of a table's header row, and of the columns that hold the case, activity, time and lifecycle."""

from collections.abc import Sequence
from dataclasses import dataclass

from hf_ltl.logs.options import LogOptions
from hf_ltl.logs.readers.names import find_column_index, normalize_name, require_column_index
from hf_ltl.logs.readers.object_centric import create_ocel_error, has_ocel_headers
from hf_ltl.logs.readers.time_headers import get_standard_header
from hf_ltl.logs.readers.time_kinds import may_hold_times
from hf_ltl.logs.transitions import Transition, parse_transition

HEADER_ROWS = 50  # the number of leading rows that are searched for the header

# Default column names in the form that `normalize_name` returns, in order of priority.
_CASE_NAMES = """caseconceptname caseid case casekey caseidentifier casenumber casenum caseno casenr casename traceid
    trace processinstanceid processinstance instanceid processid ticketid incidentid serviceid"""
_ACTIVITY_NAMES = """conceptname activity activityname activityen activitylabel eventconceptname eventname event
    task taskname action step operation eventtype activityde activityid"""
_LIFECYCLE_NAMES = "lifecycletransition lifecycle transition"
_INSTANCE_NAMES = "conceptinstance activityinstance activityinstanceid taskinstance taskinstanceid instance instanceid"


@dataclass(frozen=True)
class ColumnRoles:
    """The indices in `names` of the columns with each role."""

    names: Sequence[str]
    time_headers: Sequence[str]  # `names`, in the spellings that `time_kinds` recognizes
    case_index: int
    activity_indices: tuple[int, ...]
    time_indices: tuple[int, ...]  # candidates for the time, or for part of it
    lifecycle_indices: tuple[int, ...]  # candidates for the lifecycle
    instance_index: int | None  # distinguishes overlapping instances of an activity
    tie_break_index: int | None  # Celonis orders simultaneous events by a column called SORTING
    with_attributes: bool

    @property
    def used_indices(self) -> list[int]:
        """The columns that must be read."""
        if self.with_attributes:
            return list(range(len(self.names)))
        indices = (
            self.case_index,
            *self.activity_indices,
            *self.time_indices,
            *self.lifecycle_indices,
            self.instance_index,
            self.tie_break_index,
        )
        return sorted({index for index in indices if index is not None})


def find_columns(
    names: Sequence[str], sample_rows: Sequence[Sequence[str]], options: LogOptions, attributes: bool
) -> ColumnRoles:
    """Assign roles to a table's columns.

    Args:
        names: The header row.
        sample_rows: The first data rows, as text.
        options: Any column names that the caller specified.
        attributes: Whether the remaining columns are read as attributes.

    Returns:
        The indices of the columns with each role.

    Raises:
        LogError: If the case or activity column is missing or duplicated, or the log is object-centric.
    """
    if options.case is None and find_column_index(names, None, _CASE_NAMES) is None and has_ocel_headers(names):
        raise create_ocel_error()
    case_index = require_column_index(names, options.case, _CASE_NAMES, "case")
    activity_names: Sequence[str | None] = options.activity or [None]
    activity_indices = tuple(require_column_index(names, name, _ACTIVITY_NAMES, "activity") for name in activity_names)

    samples: dict[int, list[str]] = {}  # the non-blank values of the remaining columns
    for index in range(len(names)):
        if index not in (case_index, *activity_indices):
            cells = (row[index].strip() for row in sample_rows if index < len(row))
            samples[index] = [cell for cell in cells if cell]

    time_headers = list(names)
    if not options.is_legacy:
        for index, values in samples.items():
            time_headers[index] = get_standard_header(names[index], values, names)
    time_indices = [
        index
        for index, values in samples.items()
        if time_headers[index] != names[index] or may_hold_times(names[index], values, options.timestamp)
    ]

    named_lifecycle_index = find_column_index(names, None, _LIFECYCLE_NAMES)
    if options.lifecycle == "all":
        lifecycle_indices = []
    elif named_lifecycle_index is not None:
        lifecycle_indices = [named_lifecycle_index] if named_lifecycle_index in samples else []
    else:
        lifecycle_indices = [index for index, values in samples.items() if _may_hold_transitions(values, options)]
    remaining_names = [name if index in samples else "" for index, name in enumerate(names)]
    return ColumnRoles(
        names=names,
        time_headers=time_headers,
        case_index=case_index,
        activity_indices=activity_indices,
        time_indices=() if options.ignores_time else tuple(time_indices),
        lifecycle_indices=tuple(lifecycle_indices),
        instance_index=find_column_index(remaining_names, None, _INSTANCE_NAMES),
        tie_break_index=find_column_index(names, None, "sorting"),
        with_attributes=attributes,
    )


def _may_hold_transitions(values: Sequence[str], options: LogOptions) -> bool:
    transitions = (parse_transition(value, allow_synonyms=not options.is_legacy) for value in values)
    return bool(values) and Transition.UNKNOWN not in transitions


def is_lifecycle_name(name: str) -> bool:
    """Return whether a column with this name is the lifecycle, whatever its values."""
    return normalize_name(name) in _LIFECYCLE_NAMES.split()


def score_header(row: Sequence[str], options: LogOptions) -> tuple[int, int]:
    """Return how many of the case and activity columns `row` names, and its number of non-blank cells."""
    case_index = find_column_index(row, options.case, _CASE_NAMES)
    activity_index = find_column_index(row, options.activity[0] if options.activity else None, _ACTIVITY_NAMES)
    role_count = sum(index is not None for index in (case_index, activity_index))
    return role_count, sum(1 for cell in row if cell.strip())


def find_header_index(rows: Sequence[Sequence[str]], options: LogOptions) -> int:
    """Return the index of the header among a sheet's first `rows`. Titles and notes may precede it."""
    scores = [score_header(row, options) for row in rows]
    for index, (role_count, _) in enumerate(scores):
        if role_count == 2:
            return index
    widths = [width for _, width in scores]
    return widths.index(max(widths))  # the widest row, whose cells the error message then lists

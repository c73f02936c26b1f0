"""The input alphabet of the automata."""

type Letter = str | None

OTHER: Letter = None
"""The letter of every activity that an automaton's alphabet does not name."""

UNNAMED = "(an activity that no rule names)"
"""The display name of `OTHER`."""

"""Discovery of a small set of Declare rules that a log satisfies."""

from hf_ltl.logic.discovery.selection import discover_rules as discover_rules

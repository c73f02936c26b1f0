"""Limits on the length and the nesting depth of a formula."""

from collections.abc import Callable, Sequence
from typing import Any

from hf_ltl.errors import LimitError

MAX_CHARACTERS = 50_000
MAX_NESTING = 100


def check_size(character_count: int = 0, nesting_depth: int = 0) -> None:
    """Raise a `LimitError` if `character_count` or `nesting_depth` exceeds its limit."""
    if character_count > MAX_CHARACTERS:
        raise LimitError(f"the formula is longer than {MAX_CHARACTERS:,} characters, which is the limit")
    if nesting_depth > MAX_NESTING:
        raise LimitError(f"the formula is nested more than {MAX_NESTING} deep, which is the limit")


def check_tree(root: Any, get_operands: Callable[[Any], Sequence[Any]]) -> None:
    """Apply the limits to a tree that was not parsed from text, before any function recurses into it.

    A shared subtree counts once per occurrence, and a node counts as one character, which is a lower bound.

    Args:
        root: The root node.
        get_operands: Returns the children of a node.

    Raises:
        LimitError: If the tree is too large or too deep.
    """
    level = [root]
    node_count = 1
    nesting_depth = 0
    while level:
        next_level: list[Any] = []
        for node in level:
            next_level += get_operands(node)
            check_size(node_count + len(next_level), nesting_depth)
        level = next_level
        node_count += len(next_level)
        nesting_depth += 1

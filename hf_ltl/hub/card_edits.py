"""Preserving a user's edits when a model card is regenerated.

A card ends with a comment that holds a hash of each generated line, which distinguishes edited from generated lines.
"""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import yaml

from hf_ltl.errors import InputError

_HASH_COMMENT = re.compile(
    r"\n*<!-- hf-ltl keeps your edits to this card, and tells them by these hashes: ([0-9a-f ]*) -->\n?"
)
_METADATA = re.compile(r"---\n(.*?)\n---\n", re.DOTALL)


def read_card(path: Path) -> str:
    """Return the text of the card at `path`. Raise `InputError` if it is not UTF-8."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def add_card_tags(card: str, tags: str | Sequence[str] | None) -> str:
    """Return `card` with `tags` appended to those in its metadata. The text stays as it is."""
    if not tags:
        return card
    metadata, _ = _split_card(card)
    text = _METADATA.sub("", card, count=1) if metadata else card
    metadata["tags"] = list(dict.fromkeys([*_list_tags(metadata.get("tags")), *_list_tags(tags)]))
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n{text}"


def _list_tags(tags: Any) -> list[str]:
    return [tags] if isinstance(tags, str) else list(map(str, tags or ()))


def has_line_hashes(card: str) -> bool:
    """Return whether `card` has the comment with its line hashes, which cards of format 1 lack."""
    return bool(_HASH_COMMENT.search(card))


def merge_card_edits(new_card: str, edited_card: str = "", base_card: str = "") -> str:
    """Apply the user's edits to a regenerated card, by a three-way merge of lines.

    Args:
        new_card: The card as it is generated now.
        edited_card: The existing card, with any edits.
        base_card: `edited_card` as it was generated. It is used only if `edited_card` has no line hashes.

    Returns:
        The merged card, which ends with the line hashes of `new_card`.
    """
    metadata, new_lines = _split_card(new_card)
    edited_metadata, edited_lines = _split_card(edited_card)
    if hash_comment := _HASH_COMMENT.search(edited_card):
        base_hashes = hash_comment[1].split()
    else:
        base_hashes = _hash_lines(_split_card(base_card)[1])
    new_insertions, new_unchanged = _diff_lines(base_hashes, new_lines)
    user_insertions, user_unchanged = _diff_lines(base_hashes, edited_lines)
    merged_lines = []
    for index in range(len(base_hashes) + 1):
        generated_lines = new_insertions.get(index, [])
        user_lines = user_insertions.get(index, [])
        merged_lines += generated_lines
        if not set(user_lines) <= {"", *generated_lines}:
            merged_lines += user_lines
        if index in new_unchanged and index in user_unchanged:
            merged_lines.append(new_unchanged[index])

    edited_metadata.pop("model-index", None)
    tags = []
    for card_metadata in (edited_metadata, metadata):
        if isinstance(card_metadata.get("tags"), list):
            tags += card_metadata["tags"]
    metadata |= edited_metadata | {"tags": list(dict.fromkeys(map(str, tags)))}
    header = yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
    new_hashes = " ".join(_hash_lines(new_lines))
    footer = f"<!-- hf-ltl keeps your edits to this card, and tells them by these hashes: {new_hashes} -->"
    return f"---\n{header}---\n" + "\n".join([*merged_lines, "", footer, ""])


def _split_card(card: str) -> tuple[dict[str, Any], list[str]]:
    """Return the metadata and the lines of the body. A header that is not a YAML mapping stays in the body."""
    card = _HASH_COMMENT.sub("\n", card)
    if header := _METADATA.match(card):
        with suppress(yaml.YAMLError):
            metadata = yaml.safe_load(header[1])
            if isinstance(metadata, dict):
                return metadata, card[header.end() :].splitlines()
    return {}, card.splitlines()


def _hash_lines(lines: list[str]) -> list[str]:
    return [f"{zlib.crc32(line.rstrip().encode()):x}" for line in lines]


def _diff_lines(base_hashes: list[str], lines: list[str]) -> tuple[dict[int, list[str]], dict[int, str]]:
    """Return, by index into `base_hashes`, the lines inserted before that index and the unchanged lines."""
    insertions: dict[int, list[str]] = {}
    unchanged: dict[int, str] = {}
    matcher = SequenceMatcher(None, base_hashes, _hash_lines(lines), autojunk=False)
    for operation, base_start, base_stop, start, stop in matcher.get_opcodes():
        if operation == "equal":
            unchanged |= dict(zip(range(base_start, base_stop), lines[start:stop], strict=True))
        else:
            insertions[base_stop] = lines[start:stop]
    return insertions, unchanged

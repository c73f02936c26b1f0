"""Migration of a stored manifest to the current format."""

from typing import Any

FORMAT_VERSION = 3


def migrate_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Convert parsed `hf_ltl.json` content of any `format_version` up to `FORMAT_VERSION` to the current fields."""
    if content["format_version"] == 1:
        content = _migrate_format_1(content)
    if content["format_version"] <= 2:
        content = _migrate_format_2(content)
    return content


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 read every lifecycle row as an event, and XES events in document order."""
    log_options = content["log_options"] | {"lifecycle": "all", "order": "document"}
    return content | {"log_options": log_options, "seen_cases": {}, "checksums": {}}


def _migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 were trained on the events and attribute values that reader version 1 gives."""
    return content | {"log_options": content["log_options"] | {"reader_version": 1}}

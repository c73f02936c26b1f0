"""Chat messages and transcripts for the tests."""

import json


def create_call_message(name, **arguments):
    """Return an assistant's message in the OpenAI format, whose arguments are JSON text."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path

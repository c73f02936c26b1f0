"""Rules for an agent: a monitor of its tool calls, a grammar of its plans, and a reward."""

"""Commits to the Hub, and the edits of a model card that they preserve."""

"""Conformance checking: the violations, violating events and pending activations of each case."""

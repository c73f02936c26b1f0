"""Formulas, Declare, automata and rule files. This package does not import torch."""

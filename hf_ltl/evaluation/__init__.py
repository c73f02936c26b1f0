"""Evaluation protocols, metrics, baselines and the HTML report."""

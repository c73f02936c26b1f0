"""Temporal rules on real-valued traces: a differentiable loss, a trainer that adds it, and a trajectory model.

The trainer and the model are imported lazily, so that importing `SignalLoss` does not import transformers.
"""

from hf_ltl.signals.loss import SignalLoss
lazy from hf_ltl.signals.dmp import DMPConfig, DMPModel
lazy from hf_ltl.signals.trainer import SignalTrainer

__all__ = ["DMPConfig", "DMPModel", "SignalLoss", "SignalTrainer"]

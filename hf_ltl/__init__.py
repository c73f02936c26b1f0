"""Predict how running cases go on, under LTLf and Declare rules.

The imports are lazy, so that checking a log against rules never waits for torch.
"""

from hf_ltl.registration import register_pipeline
from hf_ltl.version import __version__
lazy from hf_ltl.decoding.pipeline import SuffixPipeline
lazy from hf_ltl.decoding.processor import LTLLogitsProcessor
lazy from hf_ltl.errors import InputError
lazy from hf_ltl.forecast.config import ForecasterConfig
lazy from hf_ltl.logic.agents.reward import make_compliance_reward
lazy from hf_ltl.logic.discovery import discover_rules
lazy from hf_ltl.logic.rules import Rules
lazy from hf_ltl.logs import load_log, save_log, split_log
lazy from hf_ltl.modeling import LTLModel
lazy from hf_ltl.models.presets import new_model
lazy from hf_ltl.models.tokenizer import activity_tokenizer
lazy from hf_ltl.training.arguments import LTLTrainingArguments
lazy from hf_ltl.training.trainer import LTLTrainer

__all__ = [
    "ForecasterConfig",
    "InputError",
    "LTLLogitsProcessor",
    "LTLModel",
    "LTLTrainer",
    "LTLTrainingArguments",
    "Rules",
    "SuffixPipeline",
    "__version__",
    "activity_tokenizer",
    "discover_rules",
    "load_log",
    "make_compliance_reward",
    "new_model",
    "save_log",
    "split_log",
]

register_pipeline()

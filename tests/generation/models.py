"""A briefly trained model of each kind with every head, and calls that reach every kind of sampler."""

import numpy as np
import torch

from hf_ltl import LTLTrainer, LTLTrainingArguments, Rules, activity_tokenizer
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.decoding.simulation import simulate_log
from hf_ltl.logs import read_log
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.prng import fold_in, make_key
from hf_ltl.training.hazard_config import HazardTrainingConfig
from hf_ltl.training.soft import SoftLoss
from hf_ltl.training.straight_through import StraightThroughLoss
from tests.forecast.approvals import sample_events
from tests.models.tiny import create_tiny_model

LOOP_CALLERS = [
    "hf_ltl.decoding.decoder",
    "hf_ltl.decoding.timed",
    "hf_ltl.training.straight_through",
    "hf_ltl.training.soft",
]
ORDER_RULES = ["Response[Approve, Pay]", "Absence2[Request]"]
RULES = [
    *ORDER_RULES,
    "Response[Request, {Approve, Reject}] within 2d",
    "Not Response[Request, Approve] where same org:resource",
    "Absence[Pay] if A.amount > 8",
]
EVENTS = sample_events(40)
LOG = read_log(EVENTS.assign(amount=np.arange(len(EVENTS)) % 10))
TOKENIZER = activity_tokenizer(LOG.traces)


def create_trainer(kind, output_directory="unused", hazard_config=None, **settings):
    defaults = {"max_steps": 3, "logic_warmup_steps": 0, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    args = LTLTrainingArguments(str(output_directory), **defaults | settings)
    return LTLTrainer(
        create_tiny_model(kind, TOKENIZER),
        args,
        train_dataset=LOG,
        processing_class=TOKENIZER,
        rules=RULES,
        hazard_config=hazard_config,
    )


def train_model(kind, output_directory):
    trainer = create_trainer(kind, output_directory, HazardTrainingConfig(min_cases=2, num_examples=300))
    trainer.train()
    assert trainer.model.forecaster.hazard_head
    return trainer.model.eval()


def predict(model, rules=RULES, what_if=False, **options):
    predictor = Predictor(model, Rules(rules))
    prefixes = LOG.select(np.arange(4), np.array([1, 2, 1, 1]))
    context = predictor.create_context(prefixes, int(prefixes.times.max()), assume_running=True)
    return predictor.predict(context, predictor.default_options.override(num_samples=8, **options), what_if)


def simulate(model):
    log = simulate_log(Predictor(model), 10)
    return log.traces, log.times.tolist()


@torch.no_grad()
def roll_out(model, loss_class):
    loss = loss_class(Rules(ORDER_RULES), Vocabulary(TOKENIZER), 6, 4, 0.5, 0.1)
    prefixes = [("Request",), ("Request", "Approve")]
    return loss(model.language_model, prefixes, fold_in(make_key(0), np.arange(len(prefixes))))


SAMPLING_CALLS = {
    "consensus": predict,
    "table": lambda model: predict(model, ORDER_RULES, temperature=0.7),
    "greedy": lambda model: predict(model, decoding="greedy"),
    "beam": lambda model: predict(model, decoding="beam"),
    "what_if": lambda model: predict(model, ORDER_RULES, what_if=True),
    "simulate": simulate,
    "straight_through": lambda model: roll_out(model, StraightThroughLoss).shape,
    "soft": lambda model: roll_out(model, SoftLoss).shape,
}

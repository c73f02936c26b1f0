"""The second stage of training, which prepares the cases for `fit_hazard_head`."""

import logging

import numpy as np
import torch
from numpy.typing import NDArray

from hf_ltl.forecast.events import EventBatch
from hf_ltl.forecast.hazard import HazardHead
from hf_ltl.forecast.hazard_inputs import FIRST_ATTRIBUTE_GROUP
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog
from hf_ltl.logs.snapshot import Snapshot, create_snapshot
from hf_ltl.modeling import LTLModel
from hf_ltl.models.batches import run_batch
from hf_ltl.models.inputs import pad_sequences
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.training.arguments import LTLTrainingArguments
from hf_ltl.training.forecasting import compute_forecast_loss
from hf_ltl.training.hazard_config import HazardTrainingConfig
from hf_ltl.training.hazard_fitting import fit_hazard_head

logger = logging.getLogger(__name__)

_MAX_BATCH_EVENTS = 16_384


def train_hazard_head(
    model: LTLModel,
    snapshot: Snapshot,
    context_log: EventLog,
    rules: Rules,
    args: LTLTrainingArguments,
    config: HazardTrainingConfig,
    num_steps: int,
) -> HazardHead | None:
    """Fit a hazard head for a trained model with times, and log what it uses.

    Args:
        model: It tells which training cases have completed.
        snapshot: The training cases.
        context_log: All cases, for the inter-case features. Its events after the cutoff time are not read.
        rules: The activities that they name are tracked first.
        args: The seed, and whether every case has completed.
        config: The hyperparameters.
        num_steps: As for `fit_hazard_head`.

    Returns:
        The head, or None if there are too few cases.
    """
    assert model.forecaster
    feature_extractor = model.feature_extractor
    log = snapshot.log.drop_repeated_cases()
    events = feature_extractor.encode_for_training(log, None if args.finished else snapshot.cutoff_time)
    is_invalid = np.isnan(events.times) | ((np.diff(events.times, prepend=0) < 0) & (events.positions > 0))
    is_usable = (events.lengths > 0) & (np.bincount(events.cases, is_invalid, len(events)) == 0)
    case_indices = np.random.default_rng(args.seed).permutation(np.flatnonzero(is_usable))
    events = events.select(np.sort(case_indices[events.lengths[case_indices].cumsum() <= config.max_events]))
    if len(events) < 2 * config.min_cases:
        return None
    head = fit_hazard_head(
        model.forecaster,
        events,
        _estimate_completion(model, events, args),
        feature_extractor.encode(create_snapshot(context_log, snapshot.as_of).log),
        feature_extractor.find_symbols(rules.activities),
        config,
        num_steps,
        args.seed,
    )
    if head:
        is_used = head.settings.is_group_used[FIRST_ATTRIBUTE_GROUP:]
        names = [
            repr(name) for name, is_useful in zip(feature_extractor.attribute_names, is_used, strict=True) if is_useful
        ]
        names += ["inter-case features"] * head.settings.uses_intercase_features
        if names:
            logger.info("On the latest training cases, these improve the forecast of times: %s", ", ".join(names))
    return head


@torch.no_grad()
def _estimate_completion(model: LTLModel, events: EventBatch, args: LTLTrainingArguments) -> NDArray:
    """Return `(num_cases,)` the posterior that each case has completed, as the forecast loss computes it."""
    probabilities = np.ones(len(events))
    model = model.prepare_for_inference()
    assert model.forecaster
    vocabulary = Vocabulary(model.tokenizer)
    token_ids = np.array(vocabulary.output_token_ids)
    pending_cases = np.flatnonzero(np.isfinite(events.censoring_times))
    pending_cases = pending_cases[np.argsort(-events.lengths[pending_cases], kind="stable")]
    while len(pending_cases):
        batch_size = _MAX_BATCH_EVENTS // events.lengths[pending_cases[0]] + 1
        case_indices, pending_cases = np.split(pending_cases, [batch_size])
        batch = events.select(case_indices)
        traces = np.split(token_ids[batch.symbols], batch.case_offsets[1:-1])
        input_ids, attention_mask = pad_sequences([[vocabulary.bos_token_id, *trace] for trace in traces], 0)
        features = model.forecaster.embed(batch)
        assert features
        logits, hidden_states = run_batch(
            model.language_model, input_ids.to(model.device), attention_mask.to(model.device), features.inputs
        )
        choice_logits = model.forecaster.compute_choice_logits(
            batch, logits[..., token_ids].float(), hidden_states, features
        )
        _, posterior = compute_forecast_loss(model.forecaster, batch, choice_logits, 1, args)
        probabilities[case_indices] = posterior.numpy(force=True)
    return probabilities

"""The surprisal of each event of a case under the forecast."""

from typing import Any

import numpy as np
import torch

from hf_ltl.decoding.predictor import MAX_PREFILL_EVENTS, NO_FORECAST_MESSAGE, Predictor
from hf_ltl.errors import InputError
from hf_ltl.logs import EventLog
from hf_ltl.models.batches import run_batch
from hf_ltl.models.inputs import pad_sequences

_UNKNOWN_ACTIVITY_SURPRISAL = 30.0  # In nats.


@torch.inference_mode()
def compute_surprisal(predictor: Predictor, log: EventLog) -> list[dict[str, Any]]:
    """Score each case as a completed case.

    Args:
        predictor: The model.
        log: The cases.

    Returns:
        For each case, `surprise`: −log P(activity | earlier events) for each event, in nats; `end_surprise`: the same
        for EOS; and `log_probability`: minus their sum.

    Raises:
        InputError: If the model has no forecast.
    """
    if not predictor.has_forecast:
        raise InputError(NO_FORECAST_MESSAGE)
    model = predictor.model.prepare_for_inference()
    vocabulary = predictor.vocabulary
    forecaster = model.forecaster
    all_events = predictor.feature_extractor.encode(log)
    scores: list[dict[str, Any]] = [{} for _ in range(len(log))]
    pending_cases = np.argsort(-all_events.lengths, kind="stable")
    while len(pending_cases):
        batch_size = MAX_PREFILL_EVENTS // (all_events.lengths[pending_cases[0]] + 1) + 1
        case_indices, pending_cases = np.split(pending_cases, [batch_size])
        events = all_events.select(case_indices)
        input_ids, attention_mask = pad_sequences([vocabulary.encode(log.traces[index]) for index in case_indices], 0)
        features = forecaster.embed(events) if forecaster else None
        feature_embeds = features.inputs if features else None
        logits, hidden_states = run_batch(
            model, input_ids.to(model.device), attention_mask.to(model.device), feature_embeds
        )
        logits = logits[..., vocabulary.output_token_ids].float()
        if forecaster:
            logits = forecaster.compute_choice_logits(events, logits, hidden_states, features).forecast
        else:
            logits = logits[attention_mask]
        surprisals = -logits.log_softmax(1).cpu().numpy().astype(float)
        known_surprisals = iter(surprisals[events.preceding_tokens, events.symbols].round(6).tolist())
        eos_surprisals = surprisals[events.final_tokens, -1].round(6).tolist()
        for case_index, eos_surprisal in zip(case_indices, eos_surprisals, strict=True):
            event_surprisals = [
                next(known_surprisals) if name in vocabulary.activity_to_id else _UNKNOWN_ACTIVITY_SURPRISAL
                for name in log.traces[case_index]
            ]
            scores[case_index] = {
                "log_probability": round(-sum(event_surprisals) - eos_surprisal, 6),
                "surprise": event_surprisals,
                "end_surprise": eos_surprisal,
            }
    return scores

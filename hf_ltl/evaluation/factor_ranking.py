"""The risk factors, ranked over the cases of an evaluation. A column that leaks the outcome leads the ranking."""

from typing import Any

import numpy as np

from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.decoding.risk_factors import explain_risks, rank_risk_factors
from hf_ltl.evaluation.prefixes import sample_prefixes
from hf_ltl.logs import EventLog

_MAX_PREFIXES = 1000


def rank_factors_of_running_cases(
    predictor: Predictor, context: PredictionContext, options: DecodingOptions
) -> list[dict[str, Any]]:
    """Rank the risk factors over the cases of `context` that are probably running."""
    requests = predictor.decoder.create_requests(context, options.for_samples)
    statuses = predictor.estimate_statuses(requests)
    is_running = np.array([statuses[request].running_probability > 0.5 for request in requests])
    case_indices = np.flatnonzero(is_running & ~context.is_risk_unknown.any(axis=1)).tolist()
    return rank_risk_factors(explain_risks(predictor, context, case_indices, options))


def rank_factors_of_prefixes(predictor: Predictor, log: EventLog, options: DecodingOptions) -> list[dict[str, Any]]:
    """Rank the risk factors over a sample of the prefixes of `log`."""
    context = predictor.create_context(log.select(*sample_prefixes(log, _MAX_PREFIXES)))
    return rank_factors_of_running_cases(predictor, context, options)

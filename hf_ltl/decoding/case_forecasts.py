"""The forecast of a log's cases as arrays, without suffixes."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ltl.decoding.context import PredictionContext
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.decoding.risk import QUANTILES
from hf_ltl.decoding.workload import WorkloadMoments


class CaseForecasts(NamedTuple):
    """The forecast for each case of a context. The risks allow for its having ended."""

    running_probabilities: NDArray  # (num_cases,)
    risks: NDArray  # (num_cases, num_rules)
    overall_risks: NDArray  # (num_cases,)
    horizon_risks: NDArray  # (num_cases,)
    remaining_quantiles: NDArray  # (num_cases, num_quantiles), in seconds, given that the case is running
    workload_moments: list[WorkloadMoments]  # of the cases that may be running, if the context has a horizon


def compute_forecast(
    predictor: Predictor, context: PredictionContext, options: DecodingOptions, progress: bool = False
) -> CaseForecasts:
    """Compute the same forecast as a prediction does."""
    options = options.for_samples
    requests = predictor.decoder.create_requests(context, options)
    case_count = len(requests)
    risks = (~context.is_satisfied).astype(float)
    overall_risks = np.zeros(case_count)
    horizon_risks = np.zeros(case_count)
    remaining_seconds = np.zeros((case_count, len(QUANTILES)))
    workload_moments: list[WorkloadMoments] = []
    with predictor.step_model.cache_prefill():
        statuses = predictor.estimate_statuses(requests)
        running_requests = [request for request in requests if not statuses[request].has_ended]
        for batch, (_, forecast) in predictor.decoder.map_batches(
            partial(predictor.forecast_batch, statuses=statuses, options=options),
            running_requests,
            predictor.list_forecast_options(options),
            progress,
        ):
            indices = np.array([request.case_index for request in batch])
            risks[indices] = forecast.risks
            overall_risks[indices] = forecast.overall_risks
            horizon_risks[indices] = forecast.horizon_risks
            remaining_seconds[indices] = forecast.remaining_seconds
            if forecast.workload:
                workload_moments += map(WorkloadMoments._make, zip(*forecast.workload, strict=True))
    # Equal prefixes share a request, so copy its forecast to each of their cases.
    case_indices = [request.case_index for request in requests]
    running_probabilities = np.array([statuses[request].running_probability for request in requests])
    return CaseForecasts(
        running_probabilities,
        risks[case_indices],
        overall_risks[case_indices],
        horizon_risks[case_indices],
        remaining_seconds[case_indices],
        workload_moments,
    )

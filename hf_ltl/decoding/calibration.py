"""The hazard head's correction of a batch of sampled futures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hf_ltl.decoding.context import DecodeRequest
from hf_ltl.decoding.reweighting import (
    compute_quantiles,
    compute_sample_cdf,
    find_target_seconds,
    fit_sample_weights,
    shrink_occurrence_probabilities,
)
from hf_ltl.decoding.samples import Samples
from hf_ltl.forecast.hazard import HazardHead
from hf_ltl.forecast.hazard_inputs import add_intercase_features, describe_cases
from hf_ltl.tensors import to_device


class Calibration(NamedTuple):
    """The correction for the requests that have a known event and a cutoff time.

    Attributes:
        request_indices: `(num_calibrated,)` those requests.
        sample_weights: `(num_calibrated, num_samples)`, with a sum of 1 in each row.
        remaining_seconds: `(num_calibrated, num_quantiles)`.
    """

    request_indices: NDArray
    sample_weights: NDArray
    remaining_seconds: NDArray


@torch.inference_mode()
def calibrate_samples(
    head: HazardHead, requests: Sequence[DecodeRequest], samples: Samples, quantile_levels: Sequence[float]
) -> Calibration | None:
    """Weight the samples towards the hazard head's times: to the end, and to each activity that a rule names.

    Args:
        head: The model's hazard head.
        requests: The prefixes, which share one context. Either all or none have a `forced_activity`.
        samples: The same number of unconstrained samples for each request, in the model's time.
        quantile_levels: The quantiles of the remaining time to compute.

    Returns:
        The correction, or None if it applies to no request.
    """
    context = requests[0].required_context
    settings = head.settings
    case_indices = np.array([request.case_index for request in requests])
    events = context.events.select(case_indices)
    forced_count = int(requests[0].forced_activity is not None)
    if forced_count:
        activities = context.feature_extractor.activities
        events = events.append_at_cutoff(np.array([activities.index(request.forced_activity) for request in requests]))
    request_indices = np.flatnonzero((events.lengths > 0) & np.isfinite(events.cutoff_times))
    if not len(request_indices):
        return None
    last_events = events.case_offsets[request_indices + 1] - 1
    cutoff_times = events.cutoff_times[request_indices]
    features = describe_cases(events, last_events, cutoff_times, settings.tracked_symbols)
    if history := context.queue_history:
        add_intercase_features(features, np.arange(len(last_events)), history, events, last_events, cutoff_times)

    symbols = sorted(
        set(context.feature_extractor.find_symbols(context.rules.activities)) & set(settings.tracked_symbols)
    )
    device = head.knots.device
    targets = np.array([0, *(1 + settings.tracked_symbols.index(symbol) for symbol in symbols)])
    masks = context.hazard_group_masks
    target_cdf = head.predict_cdf(features, masks is None or masks[case_indices[request_indices]]).index_select(
        1, to_device(targets, device)
    )
    # The head assumes that an event is still to come, but a forced one may be the last.
    has_no_event = samples.lengths.reshape(len(requests), -1)[request_indices] <= forced_count
    end_cdf = to_device(np.float32(targets == 0)[:, None], device)
    target_cdf = target_cdf.lerp(end_cdf, to_device(np.float32(has_no_event.mean(axis=1))[:, None, None], device))

    bin_edges = np.array(settings.bin_edges)
    target_seconds = find_target_seconds(samples, symbols, forced_count).reshape(len(requests), -1, len(targets))
    target_seconds = target_seconds[request_indices].transpose(0, 2, 1)
    sample_bins = to_device(bin_edges.searchsorted(target_seconds), device)
    weights = torch.full(has_no_event.shape, 1 / has_no_event.shape[1], device=device)
    sample_cdf = compute_sample_cdf(sample_bins, weights, len(bin_edges))
    target_cdf.lerp_(sample_cdf, head.config.sample_mixture_weight)
    shrink_occurrence_probabilities(target_cdf[:, 1:], sample_cdf[:, 1:, -1:])
    if len(context.rules) or context.horizon:
        weights = fit_sample_weights(sample_bins, target_cdf)
    seconds = compute_quantiles(target_cdf[:, 0].numpy(force=True), bin_edges, target_seconds[:, 0], quantile_levels)
    seconds = context.to_elapsed_seconds(case_indices[request_indices, None], seconds)
    resolution = context.time_resolution_seconds
    host_weights = weights.numpy(force=True).astype(float)
    return Calibration(
        request_indices,
        host_weights / host_weights.sum(axis=1, keepdims=True),
        np.rint(seconds / resolution) * resolution,
    )

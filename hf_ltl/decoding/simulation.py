"""Sampling of new cases from a model."""

from dataclasses import replace
from functools import partial

import numpy as np

from hf_ltl.decoding.context import DecodeRequest
from hf_ltl.decoding.decoder import DecodeTask, RequestBatch
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import NO_FORECAST_MESSAGE, Predictor
from hf_ltl.decoding.samples import Samples, concatenate_samples
from hf_ltl.decoding.timed import TimedDecoder
from hf_ltl.errors import InputError
from hf_ltl.forecast.events import DAY_SECONDS
from hf_ltl.forecast.weekly_profile import sample_local_seconds
from hf_ltl.logs import EventLog, LogOptions
from hf_ltl.logs.arrays import to_dictionary_array, to_string_array
from hf_ltl.logs.event_log import ParseMetadata
from hf_ltl.logs.local_time import SECOND, get_time_zone
from hf_ltl.logs.localization import localize_log
from hf_ltl.options import format_option

_MAX_CASES = 10_000_000


def simulate_log(
    predictor: Predictor, num_cases: int, enforce: bool = False, seed: int = 0, progress: bool = False
) -> EventLog:
    """Sample complete cases, whose start times are uniform over the training log's span.

    Args:
        predictor: The model and the rules.
        num_cases: The number of cases.
        enforce: Whether to sample from the constraint-trained LM head under the rules, instead of from the forecast.
        seed: The random seed.
        progress: Whether to show a progress bar.

    Returns:
        The cases, with the times and attributes that the model forecasts.

    Raises:
        InputError: If `num_cases` is out of range, or if the model has no forecast and `enforce` is False.
    """
    if not 1 <= num_cases <= _MAX_CASES:
        raise InputError(f"{format_option('cases')} must be from 1 to {_MAX_CASES:,}, not {num_cases}")
    if not (enforce or predictor.has_forecast):
        raise InputError(f"{NO_FORECAST_MESSAGE}, or pass {format_option('enforce', True)}")
    decoder = predictor.decoder
    time_encoder = predictor.feature_extractor.time_encoder
    case_ids = [str(index + 1) for index in range(num_cases)]
    zone_name = (
        predictor.model.manifest.log_options.get("timezone") if time_encoder and not time_encoder.is_date_only else None
    )
    metadata = ParseMetadata(options=LogOptions(timezone=zone_name) if zone_name else None)
    log = replace(EventLog.from_traces(case_ids, [[]] * num_cases), metadata=metadata)
    if time_encoder:
        resolution = DAY_SECONDS if time_encoder.is_date_only else 1
        rng = np.random.default_rng(abs(seed))
        start_seconds = rng.uniform(*time_encoder.training_span, num_cases)
        if predictor.rules.used_calendars:
            start_seconds = sample_local_seconds(time_encoder.weekly_counts.numpy(force=True), start_seconds, rng)
        local_times = np.sort(start_seconds // resolution * resolution).astype(np.int64) * SECOND
        log = replace(log, times=np.zeros(0, np.int64), last_started=get_time_zone(log).to_utc(local_times))
    context = predictor.create_context(log, horizon=None)
    options = DecodingOptions("sample", enforce, seed=seed)
    requests = decoder.create_requests(context, options)

    sample_batch = _sample_enforced_batch if enforce else _sample_forecast_batch
    decoded_requests: list[DecodeRequest] = []
    batch_samples = []
    sample_function = partial(sample_batch, decoder, options=options)
    for batch, samples in decoder.map_batches(sample_function, requests, [options], progress):
        decoded_requests.extend(batch)
        batch_samples.append(samples)
    index_by_request = {request: index for index, request in enumerate(decoded_requests)}
    samples = concatenate_samples(batch_samples)
    samples = samples.select(np.array([index_by_request[request] for request in requests]))

    times = (
        context.cutoff_times.repeat(samples.lengths) + samples.compute_elapsed_seconds() * SECOND
        if time_encoder
        else None
    )
    log = EventLog(
        to_string_array(case_ids),
        np.r_[0, samples.lengths.cumsum()],
        to_dictionary_array(to_string_array(decoder.step_model.activities), samples.symbols),
        times,
        attributes={
            vocabulary.attribute.name: vocabulary.decode_to_arrow(value_ids)
            for vocabulary, value_ids in zip(context.value_vocabularies, samples.value_ids.T, strict=True)
        },
    )
    return localize_log(log, zone_name) if zone_name else log


def _sample_forecast_batch(decoder: TimedDecoder, requests: RequestBatch, options: DecodingOptions) -> Samples:
    feature_sampler = decoder.create_feature_sampler(requests, 1, options.seed)
    task = DecodeTask(requests, options, feature_sampler, use_forecast_head=True)
    [batch_hypotheses] = decoder.generate_hypotheses([task])
    return decoder.collect_samples(requests, batch_hypotheses, feature_sampler)[0]


def _sample_enforced_batch(decoder: TimedDecoder, requests: RequestBatch, options: DecodingOptions) -> Samples:
    [batch_hypotheses] = decoder.generate_hypotheses([DecodeTask(requests, options)])
    results = decoder.select_results(requests, batch_hypotheses, options, sample_features=True).values()
    encoded_suffixes = [decoder.encode_suffix(result.suffix) for result in results]
    return decoder.create_featureless_samples(requests, encoded_suffixes)._replace(
        inter_event_times=np.concatenate([result.inter_event_times for result in results]),
        value_ids=np.concatenate([result.value_ids for result in results]),
    )

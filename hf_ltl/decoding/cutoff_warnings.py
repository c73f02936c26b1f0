"""Warnings about a cutoff time that lies before, or long after, the end of a model's training data."""

from collections.abc import Iterator

from hf_ltl.forecast.events import DAY_SECONDS
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import SECOND, format_iso_time
from hf_ltl.logs.snapshot import Snapshot, get_last_observation_times
from hf_ltl.manifest import Manifest
from hf_ltl.options import format_option

# A model counts as outdated after as many days as its training log spans, within these bounds.
_MIN_VALIDITY_DAYS = 30
_MAX_VALIDITY_DAYS = 365


def iter_cutoff_warnings(
    snapshot: Snapshot, manifest: Manifest, feature_extractor: EventFeatureExtractor
) -> Iterator[str]:
    """Yield a warning if the model was trained on events after the cutoff time, or if its training data is outdated.

    Args:
        snapshot: The log at the cutoff time of the prediction.
        manifest: The model's manifest. If it lacks the training times, the time encoder's last training day is used.
        feature_extractor: The model's feature extractor.
    """
    last_observation_time = int(get_last_observation_times(snapshot.log).max(initial=NO_TIME))
    if last_observation_time == NO_TIME:
        return
    time_encoder = feature_extractor.time_encoder
    last_day_seconds = None if time_encoder is None else int(time_encoder.training_span[1])

    last_event_seconds = manifest.training.get("last_event_seconds", last_day_seconds)
    if snapshot.cutoff_time is not None and last_event_seconds is not None:
        # Under the default cutoff time, the snapshot keeps timestamp outliers that lie after it.
        observation_end = max(snapshot.cutoff_time, last_observation_time)
        if observation_end < last_event_seconds * SECOND:
            yield (
                f"The model has seen the future: it was trained on events up to at least "
                f"{format_iso_time(last_event_seconds * SECOND, snapshot.utc_offset_minutes)}, "
                f"after the cutoff time {snapshot.as_of}. "
                "Its predictions may look better than they are. "
                f"For a backtest, train with the same {format_option('as_of')}"
            )

    if time_encoder is not None:
        cutoff_time = last_observation_time if snapshot.cutoff_time is None else snapshot.cutoff_time
        training_cutoff_seconds = manifest.training.get("cutoff_seconds", time_encoder.training_span[1])
        gap_days = (cutoff_time / SECOND - training_cutoff_seconds) / DAY_SECONDS
        span_days = (time_encoder.training_span[1] - time_encoder.training_span[0]) / DAY_SECONDS
        if gap_days > min(max(span_days, _MIN_VALIDITY_DAYS), _MAX_VALIDITY_DAYS):
            yield (
                f"The training log ended {gap_days:,.0f} days before the cutoff time. If much has changed, train again"
            )

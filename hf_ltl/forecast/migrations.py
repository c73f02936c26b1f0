"""Migration of a stored forecaster to the current format."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_ltl.forecast.attributes import FIRST_VALUE_CODE, OTHER
from hf_ltl.forecast.embedding import compute_step_scale
from hf_ltl.forecast.time_features import compute_affine_maps
from hf_ltl.forecast.weekly_profile import NUM_WEEKLY_BINS

_FORMAT_2_CONFIG: dict[str, Any] = {
    "head_size": 64,
    "max_categories": 254,
    "min_category_count": 5,
    "num_attribute_bins": 12,
    "num_inter_event_time_bins": 6,
    "num_case_age_bins": 10,
    "cycles_per_week": (7, 1, 2),
    "duration_bins_per_doubling": 2,
    "num_duration_segments": 8,
    "duration_smoothing_std": 1.5,
    "neighbour_bin_weight": 0.05,
}
_NAMES_BY_FORMAT_2_NAME = {
    "head": "activity_head",
    "value_in": "value_embedding",
    "time_in": "time_embedding",
    "from_time": "time_proj",
    "from_state": "hidden_proj",
    "from_activity": "activity_proj",
    "delay_out": "duration_head",
    "value_out": "value_heads",
    "log_shares": "time_encoder.baseline_pmf.log_pmf",
    "quantiles": "time_encoder.baseline_pmf.quantiles",
}


def migrate_format_2(
    metadata: dict[str, str], arrays: dict[str, NDArray], num_activities: int, hidden_size: int
) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """Convert a file's metadata and arrays to the description and the arrays that `read_forecaster` expects."""
    stored = json.loads(metadata["reads"])
    migrated_arrays = {}
    for key, array in arrays.items():
        name, separator, rest = key.removeprefix("weights.").partition(".")
        migrated_arrays[_NAMES_BY_FORMAT_2_NAME.get(name, name) + separator + rest] = array
    time_fields = None
    if stored["is_daily"] is not None:
        time_fields = {"training_span": migrated_arrays.pop("span").tolist(), "is_date_only": stored["is_daily"]}
        origins, slopes = compute_affine_maps(migrated_arrays.pop("stairs"), _FORMAT_2_CONFIG["cycles_per_week"])
        migrated_arrays |= {"time_encoder.origins": origins, "time_encoder.slopes": slopes}
        migrated_arrays["time_encoder.weekly_counts"] = np.zeros((num_activities, NUM_WEEKLY_BINS), np.int32)
    if stored["attributes"]:
        keys = [arrays[f"keys.{index}"] for index in range(len(stored["attributes"]))]
        migrated_arrays["value_embedding.weight"] = _convert_to_steps(migrated_arrays["value_embedding.weight"], keys)
    _add_direct_inputs(migrated_arrays, num_activities, hidden_size)
    description = {
        "config": _FORMAT_2_CONFIG,
        "attributes": [{"name": name, "is_forecast": is_forecast} for name, is_forecast in stored["attributes"]],
        "changing_attributes": stored["changing"],
        "optional_attributes": stored.get("optional", []),
        "time_encoder": time_fields,
        "operational_time": None,
        "hazard_head": None,
    }
    return description, migrated_arrays


def _convert_to_steps(vectors: NDArray, keys_by_attribute: list[NDArray]) -> NDArray:
    """Convert a vector for each code to the weight of a `CodeEmbedding` that gives the same vectors."""
    weight = vectors.copy()
    offset = 0
    for keys in keys_by_attribute:
        bin_rows = slice(offset + FIRST_VALUE_CODE, offset + FIRST_VALUE_CODE + len(keys))
        if keys.dtype == np.float64:
            weight[offset + OTHER] = vectors[bin_rows].mean(axis=0)
            steps = np.diff(vectors[bin_rows], axis=0, prepend=vectors[bin_rows][:1])
            weight[bin_rows] = steps / compute_step_scale(len(keys))
        offset = bin_rows.stop
    return weight


def _add_direct_inputs(arrays: dict[str, NDArray], num_activities: int, hidden_size: int) -> None:
    """Add the layers that format 2 lacks. With weights of 0, they change no output."""
    head_size = _FORMAT_2_CONFIG["head_size"]
    shapes: dict[str, tuple[int, ...]] = {}
    if "value_embedding.weight" in arrays:
        shapes["value_context.weight"] = (len(arrays["value_embedding.weight"]), head_size)
    if "time_proj.weight" in arrays:
        shapes["time_context.weight"] = arrays["time_proj.weight"].shape
    if shapes:
        num_heads = 1 + ("activity_head.bias" in arrays)
        shapes["shift_head.weight"] = (num_heads * (num_activities + 1), head_size)
        shapes |= {"hidden_proj.weight": (head_size, hidden_size), "hidden_proj.bias": (head_size,)}
    for name, shape in shapes.items():
        arrays.setdefault(name, np.zeros(shape, np.float32))

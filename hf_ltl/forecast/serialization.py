"""A forecaster as the content of one safetensors file: its weights, its fitted encoders and its config."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from hf_ltl.forecast.attributes import AttributeEncoder
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.hazard import HazardHead, HazardSettings
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.intercase import IntercaseProfile
from hf_ltl.forecast.migrations import migrate_format_2
from hf_ltl.forecast.network import Forecaster
from hf_ltl.forecast.operational_time import OperationalTime
from hf_ltl.forecast.time_features import TimeFeatureEncoder
from hf_ltl.logic.syntax.calendar_parser import parse_calendar

_METADATA_KEY = "forecaster"  # The only key, since safetensors writes several in a random order.


def serialize_forecaster(forecaster: Forecaster) -> bytes:
    """Return the content of the forecaster's file. Equal forecasters give equal bytes."""
    feature_extractor = forecaster.feature_extractor
    time_encoder = forecaster.time_encoder
    operational_time = feature_extractor.operational_time
    arrays = {name: tensor.numpy(force=True) for name, tensor in forecaster.state_dict().items()}
    for index, attribute in enumerate(feature_extractor.attributes):
        arrays[f"keys.{index}"] = attribute.keys
        arrays[f"levels.{index}"] = attribute.levels
    description = {
        "config": asdict(forecaster.config),
        "attributes": [
            {"name": attribute.name, "is_forecast": attribute.is_forecast} for attribute in feature_extractor.attributes
        ],
        "changing_attributes": feature_extractor.changing_attributes,
        "optional_attributes": feature_extractor.optional_attributes,
        "time_encoder": time_encoder
        and {"training_span": time_encoder.training_span, "is_date_only": time_encoder.is_date_only},
        "operational_time": operational_time and [operational_time.calendar.text, operational_time.closed_rate],
        "hazard_head": forecaster.hazard_head and asdict(forecaster.hazard_head.settings),
    }
    contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return save(contiguous_arrays, {_METADATA_KEY: json.dumps(description)})


def read_forecaster(path: Path, language_model: Any, activities: Sequence[str]) -> Forecaster:
    """Read a forecaster's file of any format.

    Args:
        path: The file.
        language_model: The causal LM that the forecaster was trained with.
        activities: Its activities, in order of symbol.

    Returns:
        The forecaster, on the CPU and in evaluation mode.

    Raises:
        RuntimeError: If the weights do not fit `language_model` or `activities`.
    """
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
        arrays: dict[str, NDArray] = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    hidden_size = language_model.get_output_embeddings().weight.shape[1]
    if _METADATA_KEY in metadata:
        description = json.loads(metadata[_METADATA_KEY])
    else:
        description, arrays = migrate_format_2(metadata, arrays, len(activities), hidden_size)

    config = ForecasterConfig(**description["config"])
    attributes = [
        AttributeEncoder(**fields, keys=arrays.pop(f"keys.{index}"), levels=arrays.pop(f"levels.{index}"))
        for index, fields in enumerate(description["attributes"])
    ]
    time_fields = description["time_encoder"]
    operational_time = None
    if description["operational_time"]:
        calendar_text, closed_rate = description["operational_time"]
        operational_time = OperationalTime(parse_calendar(calendar_text), closed_rate)
    feature_extractor = EventFeatureExtractor(
        activities,
        attributes,
        time_fields and TimeFeatureEncoder(len(activities), config, **time_fields),
        description["changing_attributes"],
        description["optional_attributes"],
        operational_time,
    )
    with torch.random.fork_rng(devices=[]):
        forecaster = Forecaster(config, feature_extractor, language_model, "activity_head.bias" in arrays)
        if hazard_fields := description["hazard_head"]:
            profile = IntercaseProfile(**hazard_fields.pop("intercase_profile"))
            settings = HazardSettings(**hazard_fields, intercase_profile=profile)
            forecaster.hazard_head = HazardHead(config, feature_extractor, settings).requires_grad_(False)
    forecaster.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return forecaster.eval()

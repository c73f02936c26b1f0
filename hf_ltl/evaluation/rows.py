"""Per-prefix evaluation results as a table, for further analysis."""

import io
import json
from pathlib import Path

import numpy as np
lazy import pandas as pd

from hf_ltl.decoding.case_forecasts import compute_forecast
from hf_ltl.decoding.options import DecodingOptions
from hf_ltl.decoding.predictor import Predictor
from hf_ltl.decoding.risk import QUANTILES
from hf_ltl.errors import InputError
from hf_ltl.evaluation.evaluator import EvaluationResult
from hf_ltl.logs.event_log import NO_TIME
from hf_ltl.logs.local_time import SECOND
from hf_ltl.logs.snapshot import get_last_observation_times
from hf_ltl.options import format_option
from hf_ltl.writing import write_bytes


def build_prefix_rows(predictor: Predictor, evaluation: EvaluationResult, options: DecodingOptions) -> pd.DataFrame:
    """Build a table of each scored prefix's suffix metrics, forecast and ground truth.

    Args:
        predictor: The evaluated model and its rules.
        evaluation: The result of evaluating `predictor`.
        options: The decoding options for the forecast.

    Returns:
        One row per prefix.
    """
    log = evaluation.log
    scores = evaluation.scores
    rules = predictor.rules
    case_indices = scores.case_indices.tolist()
    lengths = scores.prefix_lengths.tolist()
    columns = {
        "case_id": [log.case_ids[index] for index in case_indices],
        "length": scores.prefix_lengths,
        "true_suffix": [log.traces[index][length:] for index, length in zip(case_indices, lengths, strict=True)],
        "suffix": [list(trace[length:]) for trace, length in zip(scores.predicted_traces, lengths, strict=True)],
        "similarity": scores.similarity,
        "distance": scores.distance.astype(int),
        "compliant": scores.compliance,
        "next_activity_right": scores.next_activity_accuracy.astype(bool),
    }
    if evaluation.baseline_scores:
        columns["baseline_similarity"] = evaluation.baseline_scores.similarity
    prefixes = log.select(scores.case_indices, np.minimum(scores.prefix_lengths, log.lengths[scores.case_indices]))
    forecast = compute_forecast(predictor, predictor.create_context(prefixes, horizon=None), options)
    columns["running_probability"] = forecast.running_probabilities
    if predictor.feature_extractor.time_encoder and log.times is not None:
        cutoff_times = get_last_observation_times(prefixes)
        end_times = get_last_observation_times(log)[scores.case_indices]
        true_remaining = (end_times - cutoff_times) / SECOND
        columns["true_remaining_seconds"] = np.where(cutoff_times == NO_TIME, np.nan, true_remaining)
        for name, seconds in zip(QUANTILES, forecast.remaining_quantiles.T, strict=True):
            columns[f"remaining_seconds_{name}"] = seconds
    if predictor.has_forecast:
        verdicts = rules.verdicts(log)[scores.case_indices]
        for name, risks, is_satisfied in zip(rules.names, forecast.risks.T, verdicts.T, strict=True):
            columns[f"risk: {name}"] = risks
            columns[f"broken: {name}"] = ~is_satisfied
    return pd.DataFrame(columns)


def check_rows_file(path: Path) -> None:
    """Validate the extension of the output file.

    Args:
        path: The file for `save_rows`.

    Raises:
        InputError: If the extension is neither .csv nor .parquet.
    """
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{format_option('rows')} must end in .csv or .parquet, not {path.name}")


def save_rows(rows: pd.DataFrame, path: Path) -> None:
    """Write the table as Parquet or CSV.

    In CSV, the suffixes are JSON arrays, and a case id that a spreadsheet would run as a formula gets an apostrophe.

    Args:
        rows: The result of `build_prefix_rows`.
        path: The output file, whose extension selects the format.

    Raises:
        InputError: If the file cannot be written.
    """
    buffer = io.BytesIO()
    if path.suffix.lower() == ".parquet":
        rows.to_parquet(buffer)
    else:
        json_columns = {
            name: [json.dumps(suffix, ensure_ascii=False) for suffix in rows[name]]
            for name in ("true_suffix", "suffix")
        }
        escaped_ids = rows["case_id"].str.replace(r"^([-+=@\t\r])", r"'\1", regex=True)
        rows.assign(case_id=escaped_ids, **json_columns).to_csv(buffer, index=False, encoding="utf-8-sig")
    write_bytes(path, buffer.getvalue())

"""The choice of the attributes that a model reads."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from hf_ltl.errors import InputError, suggest_names
from hf_ltl.forecast.attributes import (
    AttributeEncoder,
    AttributeUse,
    fit_encoder,
    get_event_column,
    get_first_values,
    is_informative,
)
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.leakage import find_leakage_risk, group_cases
from hf_ltl.forecast.variability import is_sparse, is_static, needs_forecast
from hf_ltl.logs.event_log import EventLog
from hf_ltl.options import format_option

DATES_REASON = "it holds dates"


class AttributeSelection(NamedTuple):
    """The encoders of the attributes that are read, and why each other attribute is not. Both are in order of name."""

    encoders: list[AttributeEncoder]
    exclusion_reasons: dict[str, str]


def select_attributes(
    log: EventLog,
    config: ForecasterConfig,
    required_uses: Mapping[str, AttributeUse],
    excluded_names: Collection[str] = (),
    export: EventLog | None = None,
) -> AttributeSelection:
    """Fit an encoder for each attribute that a model should read.

    Unique ids, free text and dates are excluded by default. So is a static attribute, unless the export shows that it
    is known early: a final status is often written after the case has completed, and would leak the outcome.

    Args:
        log: The training log, without repeated cases.
        config: The number of categories and bins.
        required_uses: By name, the attributes that are included in any case, unless they hold dates.
        excluded_names: The attributes that the user excludes.
        export: The whole file that `log` is a part of, up to its real end. The default is `log`.

    Returns:
        The selection.

    Raises:
        InputError: If `log` lacks a named attribute, one is both required and excluded, or a required one holds dates
            that change within a case.
    """
    columns = {**log.case_attributes, **log.attributes}
    for name in (*required_uses, *excluded_names):
        if name not in columns:
            raise InputError(
                f"the log has no attribute {name!r}; the nearest are {suggest_names(name, columns) or 'none'}"
            )
        if name in required_uses and name in excluded_names:
            raise InputError(
                f"{format_option('exclude_attribute')} names {name!r}, "
                f"which a rule or {format_option('attribute')} needs"
            )
    export = (export or log).drop_empty_cases()
    get_case_groups = cache(lambda: group_cases(export))
    selection = AttributeSelection([], {})
    for name in sorted(columns):
        reason = None
        if name in excluded_names:
            reason = f"{format_option('exclude_attribute')} names it"
        elif pa.types.is_temporal(columns[name].type):
            if name in required_uses and needs_forecast(log, name):
                raise InputError(f"{name!r} holds dates that change within a case, which a model cannot forecast")
            reason = DATES_REASON
        elif name in required_uses:
            is_forecast = needs_forecast(log, name) or is_sparse(log, name)
            encoder = fit_encoder(name, get_event_column(log, name), is_forecast, required_uses[name], config)
        else:
            is_constant = is_static(log, name)
            # A static value counts once for each case, or an id on every row would seem to recur.
            column = get_first_values(log, name) if is_constant else columns[name]
            encoder = fit_encoder(name, column, False, AttributeUse(), config)
            if is_constant and len(column.drop_null().unique()) < 2:
                reason = "it has no second value"
            elif not is_informative(encoder, column):
                reason = "its values hardly recur"
            elif is_constant and (risk := find_leakage_risk(export, name, get_case_groups())):
                reason = f"it is static and could leak the outcome, as {risk}"
        if reason:
            selection.exclusion_reasons[name] = reason
        else:
            selection.encoders.append(encoder)
    return selection

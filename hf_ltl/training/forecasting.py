"""The initialization, feature dropout and loss of a model's forecaster."""

import logging

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from hf_ltl.errors import InputError
from hf_ltl.forecast.attribute_selection import DATES_REASON, select_attributes
from hf_ltl.forecast.attributes import MISSING, AttributeUse, get_attribute_uses
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.events import EventBatch
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.network import ChoiceLogits, EmbeddedFeatures, Forecaster
from hf_ltl.logic.rules import Rules
from hf_ltl.logs import EventLog
from hf_ltl.modeling import LTLModel
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.options import format_option
from hf_ltl.prng import Keys, fold_in, sample_uniform
from hf_ltl.training.arguments import LTLTrainingArguments

logger = logging.getLogger(__name__)


def check_activities_only(rules: Rules, args: LTLTrainingArguments) -> None:
    """Check that `args.activities_only` excludes no input that the rules or `args.attribute` require.

    Args:
        rules: The training rules.
        args: The training arguments.

    Raises:
        InputError: If `activities_only` is set, and a rule has a condition or `attribute` is not empty.
    """
    if not (args.activities_only and (args.attribute or not rules.is_control_flow)):
        return
    if args.attribute:
        conflict = f"{format_option('attribute')} names {', '.join(map(repr, args.attribute))}"
    else:
        conflict = "a rule has a time or attribute condition"
    raise InputError(f"{format_option('activities_only', True)} reads no times and no attributes, but {conflict}")


def _fit_feature_extractor(
    log: EventLog,
    export: EventLog,
    activities: list[str],
    rules: Rules,
    args: LTLTrainingArguments,
    config: ForecasterConfig,
) -> EventFeatureExtractor:
    """Fit the encodings of times and attributes, and log which of them the model reads."""
    check_activities_only(rules, args)
    if args.activities_only:
        return EventFeatureExtractor(activities)
    rules.check_log(log)
    attribute_uses = dict.fromkeys(args.attribute or (), AttributeUse()) | get_attribute_uses(rules.members)
    encoders, exclusion_reasons = select_attributes(
        log.drop_repeated_cases(), config, attribute_uses, args.exclude_attribute or (), export
    )
    feature_extractor = EventFeatureExtractor.fit(
        log, activities, encoders, config, next(iter(rules.used_calendars), None)
    )
    feature_names = ["activities", "times"] if feature_extractor.time_encoder else ["activities"]
    logger.info("The model reads %s", ", ".join([*feature_names, *map(repr, feature_extractor.attribute_names)]))
    if operational_time := feature_extractor.operational_time:
        logger.info("It measures durations in the open time of the calendar %r", operational_time.calendar.name)
    for reason in dict.fromkeys(exclusion_reasons.values()):
        names = [name for name in exclusion_reasons if exclusion_reasons[name] == reason]
        can_include = reason != DATES_REASON and names[0] not in (args.exclude_attribute or ())
        remedy = f". `{format_option('attribute')}` includes it" if can_include else ""
        logger.info(
            "Not read: %s%s %s%s", ", ".join(map(repr, names)), ". For each," if names[1:] else ", as", reason, remedy
        )
    return feature_extractor


def initialize_forecaster(
    model: LTLModel,
    log: EventLog,
    export: EventLog,
    rules: Rules,
    args: LTLTrainingArguments,
    config: ForecasterConfig,
    has_logic_loss: bool,
) -> None:
    """Replace the forecaster of `model` with a new one, which inherits the matching weights of the previous one.

    Args:
        model: It gets no forecaster if there are no features and no logic loss.
        log: The training cases, to which the encodings of times and attributes are fitted.
        export: The whole file, which shows whether a static attribute is known early.
        rules: The attributes in their conditions are always read.
        args: `attribute`, `exclude_attribute` and `activities_only` choose the features. `seed` seeds the new weights,
            and the global random state is not changed.
        config: The forecaster's sizes.
        has_logic_loss: Whether to add a separate forecasting head, initialized from the LM head.

    Raises:
        InputError: If the rules or `args.attribute` require a feature that is disabled, or that `log` lacks.
    """
    vocabulary = Vocabulary(model.tokenizer)
    feature_extractor = _fit_feature_extractor(log, export, vocabulary.activities, rules, args, config)
    if not (feature_extractor or has_logic_loss):
        model.set_forecaster(None)
        return
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(args.seed)
        forecaster = Forecaster(config, feature_extractor, model.language_model, has_logic_loss)
        lm_head = model.language_model.get_output_embeddings()
        if head := forecaster.activity_head:
            head.weight.copy_(lm_head.weight[vocabulary.output_token_ids])
            head.bias[:] = 0 if lm_head.bias is None else lm_head.bias[vocabulary.output_token_ids]
    if model.forecaster:
        model.forecaster.hazard_head = None  # It is fitted anew.
        forecaster.load_matching_weights(model.forecaster)
    model.set_forecaster(forecaster)


def apply_feature_dropout(
    forecaster: Forecaster, events: EventBatch, keys: Keys, mean_length: float, args: LTLTrainingArguments
) -> EmbeddedFeatures | None:
    """Embed each case's features up to a random position, since generated events have no times or attribute values.

    That position must be independent of the case's length, or it would leak the number of remaining events.

    Args:
        forecaster: The model's forecaster.
        events: The cases of the batch.
        keys: (batch_size,), a PRNG key per case.
        mean_length: The mean number of events per training case, which scales the random position.
        args: The dropout probabilities.

    Returns:
        The embeddings, or None if the model has no features.
    """
    uniforms = sample_uniform(fold_in(keys[:, None], np.arange(2 + events.codes.shape[1])))
    visible_lengths = mean_length / 2 * uniforms[:, 1] / (1 - uniforms[:, 1])
    visible_lengths = np.where(uniforms[:, 0] < args.feature_dropout, 0, visible_lengths)
    return forecaster.embed(events, np.ceil(visible_lengths).astype(np.int64), uniforms[:, 2:] < args.attribute_dropout)


def compute_forecast_loss(
    forecaster: Forecaster, events: EventBatch, logits: ChoiceLogits, progress: float, args: LTLTrainingArguments
) -> tuple[Tensor, Tensor]:
    """Compute the terms that the forecast adds to the LM's cross-entropy.

    Together they form a right-censored competing-risks likelihood. The probability of observing no event after a case's
    last is P(EOS) + Σ P(a) · P(inter-event time > censoring time | a), which equals P(EOS) divided by the posterior
    probability that the case is complete.

    Args:
        forecaster: The model's forecaster.
        events: The cases of the batch.
        logits: From `forecaster.compute_choice_logits`.
        progress: The fraction of the training steps that is done.
        args: The completion bias.

    Returns:
        The loss, summed over the batch, and each case's completion posterior, (batch_size,), without a gradient.
    """
    to_tensor = forecaster.to_tensor
    preceding_tokens = to_tensor(events.preceding_tokens)
    final_tokens = to_tensor(events.final_tokens)
    symbols = to_tensor(events.symbols.astype(np.int64))
    final_logits = logits.forecast[final_tokens]
    loss = final_logits.new_zeros(())
    log_completion_posterior = final_logits.new_zeros(len(events))
    if forecaster.activity_head is not None:
        loss = cross_entropy(logits.forecast.index_select(0, preceding_tokens), symbols, reduction="sum")
        loss = loss - final_logits.log_softmax(1)[:, -1].sum()
    time_encoder = forecaster.time_encoder
    if not (time_encoder or forecaster.feature_extractor.forecast_attributes):
        return loss, log_completion_posterior.exp()

    time_features = None  # those of each event's predecessor
    if time_encoder:
        time_features = time_encoder(to_tensor(events.previous_clocks))
    assert logits.projected_states is not None
    head_features = forecaster.compute_head_features(
        logits.projected_states.index_select(0, preceding_tokens), time_features, symbols
    )
    if time_encoder:
        timed_indices = np.flatnonzero(np.isfinite(events.inter_event_times))
        timed_rows = to_tensor(timed_indices)
        duration_logits = forecaster.compute_duration_logits(
            head_features.index_select(0, timed_rows), symbols[timed_rows]
        )
        duration_labels = time_encoder.baseline_pmf.discretize(to_tensor(events.inter_event_times[timed_indices]))
        loss = loss + cross_entropy(duration_logits, duration_labels, reduction="sum")
        log_survival = forecaster.compute_log_survival(logits.projected_states[final_tokens], events)
        log_survival_mass = (final_logits[:, :-1] + log_survival).logsumexp(1)
        bias = max(
            args.completion_logit_bias, args.initial_completion_logit_bias * (1 - progress / args.bias_anneal_ratio)
        )
        log_completion_posterior = logsigmoid(final_logits[:, -1] - log_survival_mass + bias)
    for attribute_index in range(len(forecaster.feature_extractor.forecast_attributes)):
        loss = loss + _compute_attribute_loss(forecaster, events, head_features, attribute_index)
    return loss + log_completion_posterior.sum(), log_completion_posterior.detach().exp()


def _compute_attribute_loss(
    forecaster: Forecaster, events: EventBatch, head_features: Tensor, attribute_index: int
) -> Tensor:
    """Return the summed NLL of one attribute's values, marginalized over the earlier events that they could copy."""
    attribute = forecaster.feature_extractor.forecast_attributes[attribute_index]
    copy_sources = events.find_copy_sources(attribute_index, len(forecaster.feature_extractor.activities))[0]
    codes = events.codes[:, forecaster.feature_extractor.attributes.index(attribute)]
    values = events.values[:, attribute_index]
    is_copy = (copy_sources >= 0) & (values[copy_sources] == values[:, None])
    is_generated = (codes[:, None] == np.arange(attribute.size)) & ~is_copy.any(axis=1, keepdims=True)
    is_target = np.hstack([is_copy, is_generated])
    source_codes = forecaster.to_tensor(np.where(copy_sources >= 0, codes[copy_sources], MISSING).astype(np.int64))
    logits = forecaster.compute_value_logits(attribute_index, head_features, source_codes)
    logits = logits.clamp(min=-1e4)  # a target can be masked: `True` and `true` are one category, but not a copy
    return (logits.logsumexp(1) - logits.masked_fill(forecaster.to_tensor(~is_target), -torch.inf).logsumexp(1)).sum()

"""Fitting the hazard head, with validation in time.

A first model sees the log as it stood at an earlier time, and is scored on the cases that were running later. That
shows which inputs help, how long to train, and how far to shrink towards the table. The final model sees all cases.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding
from torch.optim.swa_utils import get_ema_multi_avg_fn

from hf_ltl.forecast.embedding import compute_lasso_step
from hf_ltl.forecast.events import EventBatch
from hf_ltl.forecast.hazard import HazardHead, HazardSettings, compute_cdf
from hf_ltl.forecast.hazard_inputs import FIRST_ATTRIBUTE_GROUP, INTERCASE_GROUP, TABLE_GROUP
from hf_ltl.forecast.intercase import IntercaseProfile, QueueHistory
from hf_ltl.forecast.network import Forecaster
from hf_ltl.tensors import to_device
from hf_ltl.training.hazard_config import HazardTrainingConfig
from hf_ltl.training.hazard_examples import HazardExamples, sample_examples

_NUM_CHECKPOINTS = 8
_MAX_VALIDATION_EXAMPLES = 3000
_MODEL_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)


class _Labels(NamedTuple):
    """The outcomes of some examples, on the device."""

    event_bins: Tensor  # `(num_examples, num_targets, 1)`, and `num_bins` for a target that is not observed.
    observed_bin_counts: Tensor  # `(num_examples, 1, 1)` the bins that end within the follow-up time.

    def select(self, rows: Tensor) -> _Labels:
        return _Labels(self.event_bins[rows], self.observed_bin_counts[rows])


def fit_hazard_head(
    forecaster: Forecaster,
    events: EventBatch,
    completion_probabilities: NDArray,
    all_events: EventBatch,
    rule_symbols: Sequence[int],
    config: HazardTrainingConfig,
    num_steps: int,
    seed: int,
) -> HazardHead | None:
    """Fit a hazard head.

    Args:
        forecaster: The sizes, the encoders and the device.
        events: The training cases. Each has an event, and its times are known and in ascending order.
        completion_probabilities: `(num_cases,)` the posterior that each case has completed.
        all_events: Every case of the log up to its cutoff time, for the inter-case features.
        rule_symbols: The activities that the rules name, which are tracked before the most frequent ones.
        config: The hyperparameters.
        num_steps: The maximum number of optimizer steps for each of the three models.
        seed: Seeds the examples and the weights. The global random state is not changed.

    Returns:
        The head, or None if there are too few cases on either side of the validation time.
    """
    assert forecaster.time_encoder is not None
    rng = np.random.default_rng(seed)
    event_counts = np.bincount(events.symbols, minlength=len(forecaster.feature_extractor.activities))
    ranking = np.lexsort((-event_counts, ~np.isin(np.arange(len(event_counts)), rule_symbols)))
    tracked_symbols = sorted(ranking[: forecaster.config.max_tracked_activities].tolist())
    profile = IntercaseProfile.fit(all_events)
    history = QueueHistory(all_events, profile.terminal_symbols)
    is_date_only = forecaster.time_encoder.is_date_only
    examples = sample_examples(
        events, completion_probabilities, history, tracked_symbols, config.num_examples, is_date_only, rng
    )
    if not np.isfinite(examples.durations).any():
        return None
    split_time = np.quantile(examples.cutoff_times, 1 - config.validation_fraction)
    is_later = examples.cutoff_times > split_time
    if min(len(np.unique(examples.case_indices[mask])) for mask in (is_later, ~is_later)) < config.min_cases:
        return None

    num_groups = FIRST_ATTRIBUTE_GROUP + len(forecaster.feature_extractor.attributes)
    bin_edges = _compute_bin_edges(examples.durations, forecaster.config.num_hazard_bins)
    settings = HazardSettings(tracked_symbols, bin_edges, [True] * num_groups, 1.0, profile)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        initial_head = HazardHead(forecaster.config, forecaster.feature_extractor, settings)
    initial_head.knots.copy_(torch.from_numpy(_compute_knots(examples.features.numbers, initial_head.knots.shape[1])))
    fitter = _HazardFitter(initial_head.to(forecaster.device), examples, rule_symbols, config, rng)
    validation = _Validation(fitter, rng.permutation(np.flatnonzero(is_later))[:_MAX_VALIDATION_EXAMPLES])

    def fit_best_checkpoint(group_mask: NDArray) -> tuple[int, HazardHead]:
        checkpoints = fitter.iter_checkpoints(group_mask, num_steps, split_time)
        return min(checkpoints, key=lambda checkpoint: validation.score(checkpoint[1], group_mask).sum())

    group_mask = np.ones(num_groups, bool)
    group_mask = validation.select_groups(fit_best_checkpoint(group_mask)[1], group_mask, config.min_intercase_gain)
    best_step, head = fit_best_checkpoint(group_mask)
    model_weight = min(_MODEL_WEIGHTS, key=lambda weight: validation.score(head, group_mask, weight).sum())
    *_, (_, head) = fitter.iter_checkpoints(group_mask, best_step, np.inf)
    head.settings = replace(settings, is_group_used=group_mask.tolist(), model_weight=model_weight)
    return head.requires_grad_(False)


class _HazardFitter:
    """Trains copies of one initial head on the same examples."""

    def __init__(
        self,
        initial_head: HazardHead,
        examples: HazardExamples,
        rule_symbols: Sequence[int],
        config: HazardTrainingConfig,
        rng: np.random.Generator,
    ) -> None:
        self.initial_head = initial_head
        self.examples = examples
        self.config = config
        self.rng = rng
        self.codes = initial_head.encode(examples.features)
        self.device = self.codes.device
        self.bin_indices = torch.arange(len(initial_head.settings.bin_edges), device=self.device)
        bin_counts = torch.arange(len(self.bin_indices) + 1, device=self.device)[:, None]
        self._is_bin = (self.bin_indices == bin_counts).float()
        self._is_earlier_bin = (self.bin_indices < bin_counts).float()
        shares = np.where(np.isin(initial_head.settings.tracked_symbols, rule_symbols), config.rule_activity_weight, 1)
        target_weights = np.r_[1, np.minimum(1, config.activity_loss_weight * shares / shares.sum())]
        self.target_weights = to_device(np.float32(target_weights)[:, None], self.device)

    def create_labels(self, end_time: float) -> _Labels:
        """Return the outcomes of all examples as they were known at `end_time`."""
        examples = self.examples
        bin_edges = np.array(self.initial_head.settings.bin_edges)
        follow_up_times = np.minimum(examples.follow_up_times, end_time - examples.cutoff_times)
        observed_bin_counts = bin_edges.searchsorted(follow_up_times, "right")
        event_bins = bin_edges.searchsorted(examples.durations)
        return _Labels(
            to_device(event_bins[..., None], self.device), to_device(observed_bin_counts[:, None, None], self.device)
        )

    def iter_checkpoints(
        self, group_mask: NDArray, num_steps: int, end_time: float
    ) -> Iterator[tuple[int, HazardHead]]:
        """Train on the log as it stood at `end_time`, and yield the step and the averaged weights at intervals."""
        config = self.config
        labels = self.create_labels(end_time)
        example_indices = np.flatnonzero(self.examples.cutoff_times <= end_time)
        batches = self.rng.choice(example_indices, (num_steps, config.batch_size))
        is_kept = self.rng.random((num_steps, config.batch_size, len(group_mask))) >= config.group_dropout
        is_kept &= group_mask & (self.rng.random((num_steps, config.batch_size, 1)) >= config.table_probability)
        is_kept[..., TABLE_GROUP] = True

        head = deepcopy(self.initial_head)
        head.baseline_logits.copy_(
            self._estimate_baseline_logits(
                labels.select(to_device(batches.ravel()[:_MAX_VALIDATION_EXAMPLES], self.device))
            )
        )
        averaged_head = deepcopy(head)
        parameters = list(head.parameters())
        averaged_parameters = list(averaged_head.parameters())
        optimizer = torch.optim.AdamW(
            parameters, config.learning_rate, (0.9, config.adam_beta2), weight_decay=config.weight_decay, fused=True
        )
        loss_weights = self.target_weights / config.batch_size
        case_count = len(np.unique(self.examples.case_indices[example_indices]))
        shrinkage = compute_lasso_step(config.group_lasso, config.learning_rate, config.batch_size, case_count)
        interval = -(-num_steps // _NUM_CHECKPOINTS)
        for step, (rows, masks) in enumerate(
            zip(to_device(batches, self.device), to_device(is_kept, self.device), strict=True), 1
        ):
            is_event, is_at_risk = self._expand_labels(labels.select(rows))
            with torch.enable_grad():
                logits = head(self.codes[rows], masks)
            # The gradient of the binary cross-entropy, whose value would cost more than the rest of the step.
            logits.backward(logits.detach().sigmoid().sub_(is_event).mul_(is_at_risk).mul_(loss_weights))
            torch.nn.utils.clip_grad_norm_(parameters, config.max_grad_norm, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            head.embedding.shrink_rows(shrinkage)
            get_ema_multi_avg_fn(step / (step + config.averaging_power))(averaged_parameters, parameters, step)
            if step % interval == 0 or step == num_steps:
                yield step, deepcopy(averaged_head)

    def _expand_labels(self, labels: _Labels) -> tuple[Tensor, Tensor]:
        """Return two `(num_examples, num_targets, num_bins)` indicators: the target's bin, and the bins at risk."""
        at_risk_counts = torch.minimum(labels.event_bins + 1, labels.observed_bin_counts)
        return embedding(labels.event_bins[..., 0], self._is_bin), embedding(
            at_risk_counts[..., 0], self._is_earlier_bin
        )

    def _estimate_baseline_logits(self, labels: _Labels) -> Tensor:
        """Return the marginal hazards. Where no case is at risk, a case is likely to end, and an activity unlikely."""
        is_event, is_at_risk = self._expand_labels(labels)
        priors = torch.full_like(self.target_weights, 1e-3)
        priors[0] = 0.5
        return (((is_event * is_at_risk).sum(0) + priors) / (is_at_risk.sum(0) + 1)).logit()


class _Validation:
    """Scores heads on some examples, by the Brier score of each target summed over the observed bins."""

    def __init__(self, fitter: _HazardFitter, example_indices: NDArray) -> None:
        rows = to_device(example_indices, fitter.device)
        labels = fitter.create_labels(np.inf).select(rows)
        self.codes = fitter.codes[rows]
        self.has_occurred = (fitter.bin_indices >= labels.event_bins).float()
        self.weights = (fitter.bin_indices < labels.observed_bin_counts) * fitter.target_weights
        self.case_indices = np.unique(fitter.examples.case_indices[example_indices], return_inverse=True)[1]

    @torch.no_grad()
    def score(self, head: HazardHead, group_mask: NDArray, model_weight: float = 1) -> NDArray:
        """Return `(num_cases,)` the sum over each case's examples. Lower is better."""
        logits = head(self.codes, to_device(group_mask, self.codes.device))
        if model_weight < 1:
            logits = head.compute_table_logits(self.codes).lerp(logits, model_weight)
        scores = compute_cdf(logits).sub_(self.has_occurred).square_().mul_(self.weights).sum((1, 2))
        return np.bincount(self.case_indices, scores.numpy(force=True))

    def select_groups(self, head: HazardHead, group_mask: NDArray, min_intercase_gain: float) -> NDArray:
        """Mask, from last to first, each group without which the score worsens by less than its standard error."""
        scores = self.score(head, group_mask)
        for group in reversed(range(TABLE_GROUP + 1, len(group_mask))):
            candidate_mask = group_mask & (np.arange(len(group_mask)) != group)
            candidate_scores = self.score(head, candidate_mask)
            differences = candidate_scores - scores
            min_gain = differences.std() / np.sqrt(len(differences))
            if group == INTERCASE_GROUP:
                min_gain = max(min_gain, min_intercase_gain * candidate_scores.mean())
            if differences.mean() <= min_gain:
                group_mask = candidate_mask
                scores = candidate_scores
        return group_mask


def _compute_bin_edges(durations: NDArray, num_bins: int) -> list[float]:
    """Return quantiles of the observed durations, with a quarter of the bins spread evenly on a log scale."""
    log_durations = np.sort(np.log1p(durations[np.isfinite(durations) & (durations > 0)]))
    if not len(log_durations):
        return [0.0]
    grid = np.linspace(log_durations[len(log_durations) // 100], log_durations[-1], 1000)
    levels = 0.75 * log_durations.searchsorted(grid, "right") / len(log_durations) + np.linspace(0, 0.25, len(grid))
    edges = np.ceil(np.expm1(np.interp(np.linspace(0, 1, num_bins)[1:], levels, grid)))
    return np.unique(np.r_[0, edges]).tolist()


def _compute_knots(numbers: NDArray, num_knots: int) -> NDArray:
    """Return `(num_numbers, num_knots)` each column's minimum, and the quantiles of its other values."""
    knots = np.zeros((numbers.shape[1], num_knots), np.float32)
    for column_knots, values in zip(knots, numbers.T, strict=True):
        values = values[np.isfinite(values)]
        if len(values) and np.ptp(values):
            column_knots[0] = values.min()
            column_knots[1:] = np.quantile(values[values > values.min()], np.linspace(0, 1, num_knots + 1)[1:-1])
    return knots

"""The choices of one step, as tensor functions in which no shape depends on the data.

The `select_*` functions return `(3, num_children)` in the dtype of the log-probabilities: each child's choice, its
log-probability, and the increment of its log importance weight. That increment includes the child's bias.
"""

import torch
from torch import Tensor

from hf_ltl.prng import fold_in, get_random_bits, sample_uniform

# Probabilities are summed as integers. Their CDF is then exact, and constant at a masked choice on every device.
_PROBABILITY_SCALE = 2.0**36
_OFFSET_BITS = 24


def select_greedy(log_probs: Tensor, logit_bias: Tensor) -> Tensor:
    """Select the most probable allowed choice of each row. The arguments are as for `select_systematic`."""
    choices = (log_probs + logit_bias).argmax(1, keepdim=True)
    return torch.cat([choices, log_probs.gather(1, choices), logit_bias.expand_as(log_probs).gather(1, choices)], 1).T


def select_all(log_probs: Tensor, logit_bias: Tensor) -> Tensor:
    """Select every choice of each row, for beam search. The arguments are as for `select_systematic`."""
    choices = torch.arange(log_probs.shape[1], device=log_probs.device).expand_as(log_probs)
    return torch.stack([choices, log_probs, logit_bias.expand_as(log_probs)]).flatten(1)


def select_systematic(
    log_probs: Tensor,
    logit_bias: Tensor,
    temperature: float,
    keys: Tensor,
    sample_counts: Tensor,
    sample_rows: Tensor,
    sample_ranks: Tensor,
) -> Tensor:
    """Select one choice for each sample, by systematic sampling from the masked distribution of its row.

    A row's samples are evenly spaced points on its CDF, so each choice gets its expected count, randomly rounded up or
    down. Per-step masking and renormalization bias samples away from P(suffix | rules), which the weights correct.

    Args:
        log_probs: `(num_rows, num_choices)` from the model.
        logit_bias: `(num_rows or 1, num_choices)` from the constraint.
        temperature: The sampling temperature.
        keys: `(num_rows,)` random keys.
        sample_counts: `(num_rows,)` the number of samples in each row.
        sample_rows: `(num_samples,)` each sample's row, in ascending order.
        sample_ranks: `(num_samples,)` the number of later samples in the same row.

    Returns:
        `(3, num_samples)`. Within a row, the choices are in ascending order.
    """
    num_choices = log_probs.shape[1]
    target_log_probs = log_probs if temperature == 1 else (log_probs / temperature).log_softmax(1)
    masked_log_probs = target_log_probs + logit_bias
    proposal_probs = masked_log_probs.softmax(1)

    weights = (proposal_probs * _PROBABILITY_SCALE).long()
    cdf = weights.view(-1).cumsum(0)  # The CDFs of all rows, end to end.
    spacings = weights.sum(1).floor_divide_(sample_counts)
    last_points = cdf[num_choices - 1 :: num_choices] - (spacings * get_random_bits(keys, _OFFSET_BITS) >> _OFFSET_BITS)
    points = last_points.take(sample_rows).addcmul_(sample_ranks, spacings.take(sample_rows), value=-1)
    flat_choices = torch.searchsorted(cdf, points).clamp_(max=cdf.numel() - 1)  # Only NaN could exceed the limit.

    log_weights = masked_log_probs.take(flat_choices) - proposal_probs.take(flat_choices).log()
    return torch.stack([flat_choices % num_choices, log_probs.take(flat_choices), log_weights])


def sample_gumbel_noise(keys: Tensor, steps: int | Tensor, num_choices: int) -> Tensor:
    """Sample standard Gumbel noise that depends only on a row's key and step, not on the rest of the batch.

    Args:
        keys: `(num_rows,)` random keys.
        steps: One step for all rows, or `(num_rows, 1)`.
        num_choices: The number of activities, plus one for EOS.

    Returns:
        `(num_rows, num_choices)` in float32.
    """
    counters = torch.arange(num_choices, device=keys.device) + steps * num_choices
    return sample_uniform(fold_in(keys[:, None], counters)).log_().neg_().log_().neg_()


def sample_inverse_cdf(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Sample one class for each row.

    Args:
        weights: `(batch_size, num_classes)` unnormalized probabilities, with a sum above 0 in each row.
        uniforms: `(batch_size, 1)` random numbers in (0, 1).

    Returns:
        `(batch_size, 1)` the sampled classes, and `(batch_size, 1)` the fraction of each sampled class's weight that
        lies above the random number.
    """
    last_class = weights.shape[1] - 1
    cdf = weights.cumsum(1)
    thresholds = uniforms * cdf.narrow(1, last_class, 1)
    classes = torch.searchsorted(cdf, thresholds).clamp_(max=last_class)  # Only NaN could exceed the limit.
    return classes, cdf.gather(1, classes).sub_(thresholds).div_(weights.gather(1, classes)).clamp_(0, 1)

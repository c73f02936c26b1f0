"""Hard and smooth max and min on tensors. Smooth costs are in units of γ, so their max is `logaddexp`.

The smooth versions define their own gradients, as a sigmoid and a softmax. These are several times as fast as torch's,
and still sum to 1 when cost / γ is so large that the rounded result no longer shows which operands tied.
"""

from typing import Any

import torch
from torch import Tensor

from hf_ltl.signals.steps import Algebra


def get_finite_infinity(dtype: torch.dtype) -> float:
    """Return the finite value that represents ∞ in `dtype`, because the gradient at max(∞, ∞) is NaN.

    It is large enough to be an exact identity of the smooth min, and small enough that the scan can add it at every
    step without overflow.
    """
    return torch.finfo(dtype).max / 2**28


def create_tensor_algebra(reference: Tensor, smooth: bool) -> Algebra:
    """Return the smooth or hard algebra for costs with the dtype and device of `reference`."""
    infinity = get_finite_infinity(reference.dtype)
    true = reference.new_full((), -infinity)
    false = reference.new_full((), infinity)
    zero = reference.new_zeros(())
    if smooth:
        return Algebra(
            max=lambda left, right: _compute_smooth_extremum(left, right, is_max=True),
            min=lambda left, right: _compute_smooth_extremum(left, right, is_max=False),
            true=true,
            false=false,
            zero=zero,
        )
    return Algebra(torch.maximum, torch.minimum, true, false, zero)


def compute_max_over_time(costs: Tensor, smooth: bool) -> Tensor:
    """Reduce `costs` from [time, batch] to [1, batch] with the smooth or hard max."""
    return _SmoothMaxOverTime.apply(costs) if smooth else costs.amax(dim=0, keepdim=True)


def _compute_smooth_extremum(left: Tensor, right: Tensor, is_max: bool) -> Tensor:
    if torch.is_grad_enabled():
        return _SmoothExtremum.apply(left, right, is_max)
    return _SmoothExtremum.compute_value(left, right, is_max)


class _SmoothExtremum(torch.autograd.Function):
    """The elementwise smooth max or min of two tensors."""

    @staticmethod
    def compute_value(left: Tensor, right: Tensor, is_max: bool) -> Tensor:
        # The log of the extremal operand's softmax weight. `logaddexp` takes six times as long, mostly in `log1p`.
        log_weight = (left - right).abs_().sigmoid_().log_()
        if is_max:
            return torch.maximum(left, right).sub_(log_weight)
        return torch.minimum(left, right).add_(log_weight)

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, is_max: bool) -> Tensor:
        if is_max:
            ctx.save_for_backward(left, right)
        else:
            ctx.save_for_backward(right, left)
        return _SmoothExtremum.compute_value(left, right, is_max)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        left_logit = torch.sub(*ctx.saved_tensors)
        left_gradient = gradient * left_logit.sigmoid()
        right_gradient = gradient * (-left_logit).sigmoid() if ctx.needs_input_grad[1] else None
        return left_gradient, right_gradient, None


class _SmoothMaxOverTime(torch.autograd.Function):
    """Log-sum-exp over dimension 0."""

    @staticmethod
    def forward(ctx: Any, costs: Tensor) -> Tensor:
        ctx.save_for_backward(costs)
        return costs.amax(dim=0, keepdim=True) - costs.softmax(dim=0).amax(dim=0, keepdim=True).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0].softmax(dim=0)

"""Validation of a batch of real-valued traces, its layout for the scan, and the evaluation of terms on it."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from hf_ltl.errors import InputError, suggest_names
from hf_ltl.logic.syntax.formula import Arithmetic, Signal, Term

type Lengths = Tensor | Sequence[int] | None

_ARITHMETIC_OPS: dict[str, Callable[..., Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "abs": operator.abs,
}


def iter_signal_names(term: Term) -> Iterator[str]:
    """Yield the signal names in `term`, left to right."""
    if isinstance(term, Signal):
        yield term.name
    elif isinstance(term, Arithmetic):
        for operand in term.operands:
            yield from iter_signal_names(operand)


class TraceBatch:
    """Signals as [time, batch] tensors, with each trace reversed so that its last step is in row 0.

    Temporal operators depend only on later steps, which are then in earlier rows. So a scan over traces of unequal
    length needs no mask: it reaches the padding last. Padding rows repeat the trace's first step, and the caller's
    padding values are never read.

    Args:
        signals: A [batch, time] tensor for each signal name.
        names: The signals to keep. If it is empty, all are kept.
        lengths: Each trace's number of steps before its padding, [batch], or None if there is no padding.

    Raises:
        InputError: If a signal is missing or malformed, or if `lengths` is invalid.
    """

    def __init__(self, signals: Mapping[str, Tensor], names: Sequence[str], lengths: Lengths) -> None:
        float_signals = {name: _to_float(signal) for name, signal in _validate_signals(signals, names).items()}
        widest_signal = max(float_signals.values(), key=lambda signal: signal.itemsize)
        batch_size, num_steps = widest_signal.shape
        device = widest_signal.device
        self.zeros = widest_signal.new_zeros(()).expand(num_steps, batch_size)
        """[time, batch], with the dtype and device of every cost."""
        self._first_step_rows: Tensor | None = None  # [1, batch], or None if every trace starts in the last row
        rows = torch.arange(num_steps, device=device)[:, None]
        if lengths is None:
            self._step_indices = rows.flip(0)
            self._signals = {name: signal.T.contiguous().flip(0) for name, signal in float_signals.items()}
        else:
            self._first_step_rows = _validate_lengths(lengths, batch_size, num_steps).to(device)[None] - 1
            self._step_indices = self._first_step_rows - rows  # negative in padding rows
            source_indices = self._step_indices.clamp(min=0)
            self._signals = {name: signal.T.gather(0, source_indices) for name, signal in float_signals.items()}

    def select_first_step(self, values: Tensor) -> Tensor:
        """Reduce `values` from [time, batch] to [1, batch]. A single row is returned unchanged."""
        if len(values) == 1:
            return values
        return values[-1:] if self._first_step_rows is None else values.gather(0, self._first_step_rows)

    def fill_padding(self, values: Tensor, fill_value: Tensor) -> Tensor:
        """Return `values`, [time, batch], with `fill_value` in the padding rows."""
        return values if self._first_step_rows is None else values.where(self._step_indices >= 0, fill_value)

    def fill_outside_range(self, values: Tensor, first_step: int, last_step: int, fill_value: Tensor) -> Tensor:
        """Return `values`, [time, batch], with `fill_value` before `first_step` and after `last_step`."""
        return values.where((self._step_indices >= first_step) & (self._step_indices <= last_step), fill_value)

    def broadcast(self, values: Tensor) -> Tensor:
        """Return `values` with the shape, dtype and device of `zeros`. A term without signals is a CPU scalar."""
        return values.to(self.zeros.dtype).to(self.zeros.device).expand_as(self.zeros)

    def evaluate_term(self, term: Term) -> Tensor:
        """Return the value of `term`: [time, batch], or a scalar if it is arithmetic on constants."""
        match term:
            case Signal(name):
                return self._signals[name]
            case Arithmetic("dist", coordinates):
                values = [self.evaluate_term(coordinate) for coordinate in coordinates]
                num_dimensions = len(coordinates) // 2
                pairs = zip(values[:num_dimensions], values[num_dimensions:], strict=True)
                differences = [self.broadcast(left - right) for left, right in pairs]
                # Unlike a square root or `hypot`, the norm has a finite gradient where the points coincide.
                return torch.linalg.vector_norm(torch.stack(differences, dim=-1), dim=-1)
            case Arithmetic(op, operands):
                return _ARITHMETIC_OPS[op](*map(self.evaluate_term, operands))
        # In an operation with a signal, a CPU scalar is converted to that signal's dtype and device.
        return torch.tensor(term, dtype=_get_widest_float_dtype(self.zeros), device="cpu")


def _to_float(signal: Tensor) -> Tensor:
    """Cast to float32 or wider. Half precision would overflow at cost / γ, and float32 would round large integers."""
    if signal.dtype in (torch.float64, torch.int64, torch.int32):
        return signal.to(_get_widest_float_dtype(signal))
    return signal.to(torch.float32)


def _get_widest_float_dtype(tensor: Tensor) -> torch.dtype:
    """Return the widest floating-point dtype that the device of `tensor` supports."""
    return torch.float32 if tensor.device.type == "mps" else torch.float64


def _validate_signals(signals: Mapping[str, Tensor], names: Sequence[str]) -> dict[str, Tensor]:
    """Return the signals in `names`, after checking that they are real [batch, time] tensors on one device."""
    if not isinstance(signals, Mapping) or not signals:
        actual = "an empty dict" if isinstance(signals, Mapping) else type(signals).__name__
        raise InputError(
            f'signals must be a dict of one or more [batch, time] tensors, as in {{"x": x, "y": y}}, not {actual}'
        )
    missing_names = [name for name in names if name not in signals]
    if missing_names:
        suggestions = suggest_names(missing_names[0], map(str, signals))
        raise InputError(
            f"the formula needs the signal {missing_names[0]!r}, which is missing from signals; "
            f"the most similar keys are {suggestions}"
        )
    used_signals = {name: signals[name] for name in names or signals}  # A formula without signals still needs a shape.
    first_name, first_signal = next(iter(used_signals.items()))
    for name, signal in used_signals.items():
        if not isinstance(signal, Tensor) or signal.is_complex():
            actual_type = signal.dtype if isinstance(signal, Tensor) else type(signal).__name__
            raise InputError(f"signal {name!r} must be a tensor of real numbers, not {actual_type}")
        if signal.ndim != 2:
            raise InputError(
                f"signal {name!r} has shape {list(signal.shape)}, but must be [batch, time]; one trace is [1, time]"
            )
        if signal.shape != first_signal.shape or signal.device != first_signal.device:
            raise InputError(
                f"signals must share one shape and device, but {first_name!r} is {list(first_signal.shape)} on "
                f"{first_signal.device} and {name!r} is {list(signal.shape)} on {signal.device}"
            )
    if first_signal.shape[1] == 0:
        raise InputError(f"signal {first_name!r} has shape {list(first_signal.shape)}; a trace needs at least one step")
    return used_signals


def _validate_lengths(lengths: Tensor | Sequence[int], batch_size: int, num_steps: int) -> Tensor:
    """Return `lengths` as an int64 tensor, [batch], after checking that each is from 1 to `num_steps`."""
    lengths = torch.as_tensor(lengths)
    if lengths.shape != (batch_size,) or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise InputError(
            f"lengths must be one integer per trace, shape [{batch_size}], not {lengths.dtype} {list(lengths.shape)}"
        )
    lengths = lengths.long()
    invalid_indices = ((lengths < 1) | (lengths > num_steps)).nonzero().flatten().tolist()
    if invalid_indices:
        trace_index = invalid_indices[0]
        raise InputError(
            f"trace {trace_index} has length {int(lengths[trace_index])}, but lengths must be from 1 to {num_steps}: "
            "a trace cannot be empty, or longer than the signals"
        )
    return lengths

"""The choice of a device, and copies between it and the host."""

from collections.abc import Sequence

import numpy as np
import torch
from accelerate.utils import get_int_from_env, parse_flag_from_env
from numpy.typing import NDArray
from torch import Tensor

from hf_ltl.errors import InputError
from hf_ltl.options import format_option

type DeviceLike = str | int | torch.device | None

_CPU = torch.device("cpu")
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def select_device(device: DeviceLike = None) -> torch.device:
    """Resolve a user's choice of device.

    Args:
        device: A device, a name such as "cpu", "cuda" or "cuda:1", or an accelerator's index, with -1 for the CPU. The
            default is the accelerator if there is one. Without an index, a launched process gets that of its rank.

    Returns:
        The CPU, or an accelerator with its index.

    Raises:
        InputError: If `device` is not the name of a device, or this machine does not have that device.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        device = "cpu" if accelerator is None or parse_flag_from_env("ACCELERATE_USE_CPU") else accelerator.type
    device_type, _, index = str(device).partition(":")
    if device_type in ("cpu", "-1"):
        return _CPU
    available_names = []
    if accelerator is not None:
        device_count = torch.accelerator.device_count()
        available_names = [f"{accelerator.type}:{index}" for index in range(device_count)]
        if device_type.isdigit():
            name = f"{accelerator.type}:{device_type}"
        else:
            name = f"{device_type}:{index or get_int_from_env(_LOCAL_RANK_VARIABLES, 0) % device_count}"
        if name in available_names:
            return torch.device(name)
    raise InputError(
        f"{format_option('device')} must be a device of this machine ({', '.join(['cpu', *available_names])}), "
        f"not {str(device)!r}"
    )


def to_device(array: NDArray, device: torch.device) -> Tensor:
    """Convert `array` to a tensor on `device`. On the CPU they share memory, and on CUDA the host does not wait."""
    tensor = torch.from_numpy(array)
    return tensor if device == _CPU else tensor.to(device, non_blocking=device.type == "cuda")


def to_tensor_like(array: NDArray, reference: Tensor) -> Tensor:
    """Convert `array` to the dtype of `reference`, then to its device. The order matters: MPS has no float64."""
    return torch.from_numpy(array).to(reference.dtype).to(reference.device)


def copy_to_host(tensors: Sequence[Tensor]) -> list[NDArray]:
    """Convert tensors to arrays with one host synchronization. They may differ only in their last dimension."""
    if len(tensors) == 1 or tensors[0].is_cpu:
        return [tensor.numpy(force=True) for tensor in tensors]
    split_indices = np.cumsum([tensor.shape[-1] for tensor in tensors[:-1]])
    return np.split(torch.cat(list(tensors), -1).numpy(force=True), split_indices, axis=-1)

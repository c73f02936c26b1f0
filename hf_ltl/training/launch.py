"""Checks of the distributed launch, and teardown of its process group."""

import gc
import os

import torch
from accelerate.utils import get_int_from_env, parse_flag_from_env
from transformers.utils import is_torch_xla_available

from hf_ltl.errors import InputError

_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def is_cpu_only() -> bool:
    """Return whether training runs on the CPU.

    `use_cpu` must then be set, or accelerate would run the processes independently, and transformers would reject bf16.
    """
    return parse_flag_from_env("ACCELERATE_USE_CPU") or not (
        torch.accelerator.is_available() or is_torch_xla_available()
    )


def is_main_process() -> bool:
    """Return whether the launcher's environment variables give rank 0. This needs no process group."""
    return not get_int_from_env(_RANK_VARIABLES, 0)


def check_unsharded() -> None:
    """Raise `InputError` if the accelerate config shards the model."""
    for name in ("FSDP", "DeepSpeed", "Megatron_LM", "parallelism_config"):
        if parse_flag_from_env(f"ACCELERATE_USE_{name.upper()}"):
            raise InputError(
                f"the accelerate config chooses {name}, but rollouts need an unsharded model. Choose MULTI_GPU"
            )


def check_world_size(world_size: int) -> None:
    """Raise `InputError` if a launcher started more processes than the `world_size` that are connected."""
    for name in _WORLD_SIZE_VARIABLES:
        process_count = os.environ.get(name, "")
        if process_count.isdigit() and int(process_count) > world_size:
            raise InputError(
                f"according to {name}, {process_count} processes were launched, but they are not connected, and each "
                "would train a separate model. Start them with `accelerate launch` or `torchrun`"
            )


def close_process_group() -> None:
    """Close the process group, once no trainer is in use."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        gc.collect()  # a DDP wrapper that outlives the group joins gloo's threads holding the GIL, which can deadlock
        torch.distributed.destroy_process_group()

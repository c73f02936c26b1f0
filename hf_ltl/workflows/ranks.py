"""Distributing work among the processes of `accelerate launch`."""

import os
import random
from collections.abc import Callable, Sequence

lazy from accelerate import PartialState
lazy from accelerate.utils import gather_object

lazy from hf_ltl.training.launch import close_process_group


def map_across_processes[Item, Result](
    items: Sequence[Item], process_shard: Callable[[Sequence[Item], bool], list[Result]]
) -> list[Result] | None:
    """Give each process a shard of `items`, and gather the results.

    Args:
        items: The same sequence on every process.
        process_shard: Takes a shard and whether this is the main process, and returns a result per item.

    Returns:
        The results in the order of `items` on the main process, and None on the others.
    """
    if os.environ.get("WORLD_SIZE", "1") == "1":
        return process_shard(items, True)
    state = PartialState(cpu=True)
    # Shuffling balances the load, since a log's running cases are all at its end.
    shuffled_indices = random.Random(0).sample(range(len(items)), len(items))
    with state.split_between_processes(shuffled_indices) as shard_indices:
        shard_results = process_shard([items[index] for index in shard_indices], state.is_main_process)
        indexed_results = gather_object(list(zip(shard_indices, shard_results, strict=True)))
    close_process_group()
    if not state.is_main_process:
        return None
    results_by_index = dict(indexed_results)
    return [results_by_index[index] for index in range(len(items))]

"""Loading a stored causal LM and its tokenizer, more strictly than transformers does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from hf_ltl.manifest import ModelFiles, resolve_model_directory
from hf_ltl.models.presets import disable_paged_generation
from hf_ltl.models.tokenizer import Vocabulary, upgrade_tokenizer
from hf_ltl.writing import expand_path

_FORMAT_2_CHECKPOINT_PREFIX = "forecaster."  # Such a checkpoint has a second copy of the forecaster's weights.


def load_language_model(files: ModelFiles) -> tuple[Any, Any]:
    """Load the LM and the tokenizer, without executing code or pickles.

    Args:
        files: A model directory, or a repository that has been downloaded.

    Returns:
        The LM and its activity tokenizer.

    Raises:
        ValueError: If the weights, the config and the tokenizer do not match. A damaged file can raise any exception.
    """
    source = files.name if files.is_remote else str(resolve_model_directory(expand_path(files.name)))
    options = files.hub_options | {"trust_remote_code": False, "local_files_only": True, "force_download": False}
    adapter_options = {"local_files_only": True}  # the search for an adapter's config does not get the other options
    with disable_progress_bars():
        model, loading_info = AutoModelForCausalLM.from_pretrained(
            source, use_safetensors=True, output_loading_info=True, adapter_kwargs=adapter_options, **options
        )
    if missing_keys := loading_info["missing_keys"]:  # transformers would initialize these randomly
        raise ValueError(f"it has no weights for {min(missing_keys)}")
    unexpected_keys = [
        key for key in loading_info["unexpected_keys"] if not key.startswith(_FORMAT_2_CHECKPOINT_PREFIX)
    ]
    if unexpected_keys:
        raise ValueError(f"its config.json defines no parameter for the weights {min(unexpected_keys)}")
    tokenizer = AutoTokenizer.from_pretrained(source, **options)
    if max(Vocabulary(tokenizer).output_token_ids) >= model.get_input_embeddings().num_embeddings:
        raise ValueError("its tokenizer belongs to another model")
    return disable_paged_generation(model), upgrade_tokenizer(tokenizer)


@contextmanager
def disable_progress_bars() -> Iterator[None]:
    """transformers shows a bar for every save and load, which take milliseconds for these models."""
    previous_hook = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous_hook)

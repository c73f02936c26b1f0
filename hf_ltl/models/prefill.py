"""The start of cached decoding, for any causal LM."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hf_ltl.errors import InputError
from hf_ltl.models.adapters import has_adapters
from hf_ltl.models.architectures import get_architecture
from hf_ltl.models.decode_state import DecodeState, FeatureEmbeds, TokenSequences


def prefill(
    model: Any, prefixes: TokenSequences, output_token_ids: Sequence[int], feature_embeds: FeatureEmbeds = None
) -> DecodeState:
    """Encode the prefixes, with the fastest `DecodeState` for the model, device and gradient mode.

    Args:
        model: A causal LM.
        prefixes: The token ids of each prefix, starting with BOS.
        output_token_ids: The tokens for which logits are computed.
        feature_embeds: (num_prefixes, sequence_length, embedding_size), added to the prefixes' token embeddings.

    Returns:
        A state with one row per prefix.
    """
    # The subclasses read the weights directly, and would bypass adapter layers.
    state_classes = () if has_adapters(model) else get_architecture(model.config).decode_state_classes
    state_class = next((state_class for state_class in state_classes if state_class.supports(model)), DecodeState)
    return state_class(model, prefixes, output_token_ids, feature_embeds)


@torch.no_grad()
def check_cached_decoding(model: Any, output_token_ids: Sequence[int]) -> None:
    """Check that cached decoding of padded, reordered rows gives the logits of an uncached forward pass.

    Args:
        model: A causal LM. The presets and GPT-2 are known to pass, and are not run.
        output_token_ids: The tokens whose logits are compared.

    Raises:
        InputError: If cached decoding fails, or gives different logits.
    """
    if get_architecture(model.config).decode_state_classes:
        return
    first_id = output_token_ids[0]
    last_id = output_token_ids[-1]
    was_training = model.training
    try:
        state = prefill(model.eval(), [[first_id, last_id, first_id, last_id], [first_id]], output_token_ids)
        state.advance(np.array([1, 0, 1]), np.zeros(3, np.int64))
        input_ids = torch.tensor([[first_id, first_id]], device=model.device)
        expected = model(input_ids=input_ids).logits[0, -1, list(output_token_ids)]
        if (state.logits[0] - expected).norm() > 0.05 * expected.norm():  # allows for rounding in half precision
            raise ValueError("its logits with and without a cache differ")
    except (AttributeError, TypeError, ValueError, RuntimeError, LookupError) as error:
        raise InputError(
            f"{type(model).__name__} cannot roll out or predict: the model must accept inputs_embeds, apply "
            f"attention_mask, and return a cache that can be reordered ({error})"
        ) from None
    finally:
        model.train(was_training)

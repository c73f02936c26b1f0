"""The base class of the soft and straight-through Gumbel losses."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from hf_ltl.logic.automata.table import TransitionTable
from hf_ltl.logic.rules import Rules
from hf_ltl.models.decode_state import DecodeState, FeatureEmbeds
from hf_ltl.models.prefill import prefill
from hf_ltl.models.tokenizer import Vocabulary
from hf_ltl.prng import Keys, fold_in

type Prefixes = Sequence[Sequence[str]]


@dataclass
class RolloutLoss(ABC):
    """−log of the mean acceptance of a prefix's rollouts, summed over the rule groups.

    Args:
        rules: Control-flow rules.
        vocabulary: The model's vocabulary.
        horizon: The maximum number of steps per rollout, including EOS.
        num_rollouts: The number of rollouts per prefix.
        tau: The Gumbel-Softmax temperature.
    """

    rules: Rules
    vocabulary: Vocabulary
    horizon: int
    num_rollouts: int
    tau: float

    @cached_property
    def groups(self) -> TransitionTable:
        """One automaton per group of rules."""
        return self.rules.build_group_transitions(self.vocabulary.activities)

    def __call__(self, model: Any, prefixes: Prefixes, keys: Keys, feature_embeds: FeatureEmbeds = None) -> Tensor:
        """Compute the loss of each prefix, with dropout disabled.

        Args:
            model: A causal LM.
            prefixes: Activity sequences that do not permanently violate a rule.
            keys: (num_prefixes,), the PRNG keys of the noise.
            feature_embeds: (num_prefixes, sequence_length, embedding_size), added to the token embeddings.

        Returns:
            (num_prefixes,).
        """
        rollout_keys = fold_in(keys[:, None], np.arange(self.num_rollouts)).ravel()
        with _disable_dropout(model):
            return self._compute_losses(model, prefixes, rollout_keys, feature_embeds)

    @abstractmethod
    def _compute_losses(
        self, model: Any, prefixes: Prefixes, rollout_keys: Keys, feature_embeds: FeatureEmbeds
    ) -> Tensor:
        """Return the loss of each prefix. `rollout_keys` is (num_prefixes * num_rollouts,)."""

    def _prefill(self, model: Any, prefixes: Prefixes, feature_embeds: FeatureEmbeds) -> DecodeState:
        prefix_ids = [self.vocabulary.encode(prefix) for prefix in prefixes]
        return prefill(model, prefix_ids, self.vocabulary.output_token_ids, feature_embeds)


@contextmanager
def _disable_dropout(model: nn.Module) -> Iterator[None]:
    """Use evaluation mode, as prediction does, except in recurrent layers: cuDNN has no backward pass in that mode."""
    training_modules = [module for module in model.modules() if module.training and not isinstance(module, nn.RNNBase)]
    for module in training_modules:
        module.training = False
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True

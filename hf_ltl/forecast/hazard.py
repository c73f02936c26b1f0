"""The hazard head: when a running case will end, and when each activity will next occur in it.

Sampling a future event by event compounds errors, and loses the correlation between a case's delays. This head
predicts those times directly, as discrete-time hazards from the cutoff time. An activity that never occurs stays at
risk in every bin, as in a subdistribution hazard.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hf_ltl.forecast.attributes import FIRST_VALUE_CODE, MISSING
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.embedding import CodeEmbedding
from hf_ltl.forecast.hazard_inputs import (
    INTERCASE_GROUP,
    NUMBER_GROUPS,
    TABLE_GROUP,
    CaseFeatures,
    CodeColumn,
    list_code_columns,
)
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.forecast.intercase import IntercaseProfile
from hf_ltl.tensors import to_device


@dataclass(frozen=True)
class HazardSettings:
    """What fitting has chosen for one log.

    Attributes:
        tracked_symbols: The activities whose times are predicted. Target 0 is the end, and target `i + 1` is the next
            event of `tracked_symbols[i]`.
        bin_edges: The upper edges of the bins, in seconds from the cutoff time.
        is_group_used: For each group of input columns, whether validation found it useful.
        model_weight: The weight of the full model's logits. The rest goes to those of the table, which is the same
            network with only the last activity and the time since it.
        intercase_profile: What a log must look like to supply inter-case features.
    """

    tracked_symbols: list[int]
    bin_edges: list[float]
    is_group_used: list[bool]
    model_weight: float
    intercase_profile: IntercaseProfile

    @property
    def uses_intercase_features(self) -> bool:
        return self.is_group_used[INTERCASE_GROUP]


class HazardHead(nn.Module):
    """A multilayer perceptron over the codes of `CaseFeatures`.

    Args:
        config: The sizes.
        feature_extractor: The activities and the attributes.
        settings: The targets and the bins.

    Attributes:
        knots: `(num_numbers, num_number_bins - 1)` the quantiles at which each number is divided into bins.
        baseline_logits: `(num_targets, num_bins)` the marginal hazards, to which the network adds a smooth residual.
    """

    def __init__(
        self, config: ForecasterConfig, feature_extractor: EventFeatureExtractor, settings: HazardSettings
    ) -> None:
        super().__init__()
        self.config = config
        self.settings = settings
        columns = list_code_columns(
            len(feature_extractor.activities), len(settings.tracked_symbols), feature_extractor.attributes
        )
        columns += [CodeColumn(FIRST_VALUE_CODE + config.num_hazard_input_bins, True, group) for group in NUMBER_GROUPS]
        sizes, is_ordered, groups = zip(*columns, strict=True)
        num_targets = 1 + len(settings.tracked_symbols)
        basis = _create_basis(len(settings.bin_edges), config.num_hazard_basis_functions)
        self.embedding = CodeEmbedding(sizes, is_ordered, config.hazard_hidden_size)
        self.hidden_layer = nn.Linear(config.hazard_hidden_size, config.hazard_hidden_size)
        self.output_layer = nn.Linear(config.hazard_hidden_size, num_targets * len(basis))
        self.knots = nn.Buffer(torch.zeros(len(NUMBER_GROUPS), config.num_hazard_input_bins - 1))
        self.baseline_logits = nn.Buffer(torch.zeros(num_targets, len(settings.bin_edges)))
        self.column_groups = nn.Buffer(torch.tensor(groups), persistent=False)
        self._basis = nn.Buffer(basis, persistent=False)
        nn.init.normal_(self.embedding.weight, std=0.1)
        nn.init.zeros_(self.output_layer.weight)
        nn.init.zeros_(self.output_layer.bias)

    def encode(self, features: CaseFeatures) -> Tensor:
        """Return `(num_cases, num_columns)` codes on this module's device, with the numbers divided into bins."""
        numbers = to_device(np.ascontiguousarray(features.numbers.T), self.knots.device)
        number_codes = (FIRST_VALUE_CODE + torch.searchsorted(self.knots, numbers)).masked_fill_(
            numbers.isnan(), MISSING
        )
        return torch.cat([to_device(features.codes, self.knots.device), number_codes.T], 1)

    def forward(self, codes: Tensor, group_mask: Tensor) -> Tensor:
        """Compute the logits of the hazards.

        Args:
            codes: `(batch_size, num_columns)` from `encode`.
            group_mask: `(num_groups,)` or `(batch_size, num_groups)`, false for the columns that count as missing.

        Returns:
            `(batch_size, num_targets, num_bins)`.
        """
        hidden_states = self.embedding(codes * group_mask.index_select(-1, self.column_groups))
        hidden_states = hidden_states + self.hidden_layer(hidden_states.relu()).relu()
        coefficients = self.output_layer(hidden_states).unflatten(1, (-1, len(self._basis)))
        return (coefficients @ self._basis).add_(self.baseline_logits)

    def compute_table_logits(self, codes: Tensor) -> Tensor:
        """Return the logits given only the last activity and the time since it."""
        return self(codes, torch.arange(len(self.settings.is_group_used), device=codes.device) == TABLE_GROUP)

    @torch.inference_mode()
    def predict_cdf(self, features: CaseFeatures, group_masks: NDArray | bool = True) -> Tensor:
        """Return `(num_cases, num_targets, num_bins)` the probability that each target occurs by each bin's edge.

        `group_masks`, of shape `(num_cases, num_groups)`, hides further groups of inputs.
        """
        codes = self.encode(features)
        logits = self(codes, to_device(np.array(self.settings.is_group_used) & group_masks, codes.device))
        return compute_cdf(self.compute_table_logits(codes).lerp(logits, self.settings.model_weight))


def compute_cdf(hazard_logits: Tensor) -> Tensor:
    """Convert `(..., num_bins)` logits of discrete-time hazards to the cumulative distribution."""
    return 1 - (-hazard_logits).sigmoid().cumprod(-1)


def _create_basis(num_bins: int, num_functions: int) -> Tensor:
    """Return `(num_functions + 1, num_bins)`: evenly spaced triangular functions, and a constant."""
    positions = torch.linspace(0, num_functions - 1, num_bins)
    triangles = (1 - (positions - torch.arange(num_functions)[:, None]).abs()).clamp(min=0)
    return torch.cat([triangles, torch.ones(1, num_bins)])

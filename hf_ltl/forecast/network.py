"""The feature embeddings and forecasting heads that are added to a causal LM."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

from hf_ltl.forecast.attributes import FIRST_VALUE_CODE, MISSING, OTHER
from hf_ltl.forecast.config import ForecasterConfig
from hf_ltl.forecast.embedding import CodeEmbedding
from hf_ltl.forecast.events import EventBatch
from hf_ltl.forecast.hazard import HazardHead
from hf_ltl.forecast.inputs import EventFeatureExtractor
from hf_ltl.models.architectures import get_architecture
from hf_ltl.tensors import to_device

_MAX_CENSORING_SECONDS = 1e12  # Replaces the infinite censoring time of a completed case.


class EmbeddedFeatures(NamedTuple):
    """The features at BOS and at each event.

    Attributes:
        inputs: `(num_cases, max_case_length + 1, embedding_size)`. They are added to the LM's token embeddings.
        contexts: `(num_tokens, head_size)` the heads' direct input: the latest value of each attribute, and the event's
            own time. Like all inputs and outputs of the heads, it has the tokens of all cases without padding.
        attribute_contexts: The part of `contexts` that still holds at later events.
    """

    inputs: Tensor
    contexts: Tensor
    attribute_contexts: Tensor


class ChoiceLogits(NamedTuple):
    """The outputs at each token of a batch.

    Attributes:
        lm: `(num_tokens, num_activities + 1)` the logits of the LM head, with EOS last.
        forecast: The same for the forecasting head.
        projected_states: `(num_tokens, head_size)` for `compute_head_features`, or None for a model without features.
    """

    lm: Tensor
    forecast: Tensor
    projected_states: Tensor | None


class Forecaster(nn.Module):
    """Embeds each event's time and attributes, and predicts those of the next event from the LM's hidden state.

    The LM reads no sampled time or value. Samples with the same activities therefore share its forward pass, and only
    the small time and attribute heads run for each sample. The layer names are keys in a model's stored files.

    Args:
        config: The sizes, with which `feature_extractor` was fitted too.
        feature_extractor: The fitted encoders.
        language_model: The causal LM, which determines the embedding size and the hidden size.
        has_activity_head: Whether to add a next-activity head for the forecast. It is needed if the LM's head is
            constraint-trained.

    Attributes:
        hazard_head: It is fitted after the other weights, and is None for a model without times or with few cases.
    """

    def __init__(
        self,
        config: ForecasterConfig,
        feature_extractor: EventFeatureExtractor,
        language_model: Any,
        has_activity_head: bool,
    ) -> None:
        super().__init__()
        self.config = config
        self.feature_extractor = feature_extractor
        self.time_encoder = feature_extractor.time_encoder
        self._embedding_scale = get_architecture(language_model.config).embedding_scale
        num_activities = len(feature_extractor.activities)
        hidden_size = language_model.get_output_embeddings().weight.shape[1]
        embedding_size = language_model.get_input_embeddings().weight.shape[1]

        self.activity_head = nn.Linear(hidden_size, num_activities + 1) if has_activity_head else None
        if feature_extractor.attributes:
            sizes = [attribute.size for attribute in feature_extractor.attributes]
            is_ordered = [attribute.is_numeric for attribute in feature_extractor.attributes]
            self.value_embedding = CodeEmbedding(sizes, is_ordered, embedding_size)
            self.value_context = CodeEmbedding(sizes, is_ordered, config.head_size)
            nn.init.normal_(self.value_context.weight, std=0.1)
        if self.time_encoder:
            num_bins = self.time_encoder.baseline_pmf.num_bins
            self.time_embedding = nn.Linear(self.time_encoder.num_features, embedding_size, bias=False)
            self.time_proj = nn.Linear(self.time_encoder.num_features, config.head_size, bias=False)
            self.time_context = nn.Linear(self.time_encoder.num_features, config.head_size, bias=False)
            self.duration_head = nn.Linear(config.head_size, num_bins)
            smoothing_kernel = _create_smoothing_kernel(num_bins, config.duration_smoothing_std)
            self._smoothing_kernel = nn.Buffer(smoothing_kernel, persistent=False)
        if feature_extractor:
            self.hidden_proj = nn.Linear(hidden_size, config.head_size)
            self.shift_head = nn.Linear(config.head_size, (1 + has_activity_head) * (num_activities + 1), bias=False)
        if self.time_encoder or feature_extractor.forecast_attributes:
            self.activity_proj = nn.Embedding(num_activities, config.head_size)
            nn.init.normal_(self.activity_proj.weight, std=0.5)
        self.value_heads = nn.ModuleList(
            nn.Linear(config.head_size, num_activities + attribute.size)
            for attribute in feature_extractor.forecast_attributes
        )
        self.hazard_head: HazardHead | None = None
        self._is_head_numeric = [attribute.is_numeric for attribute in feature_extractor.forecast_attributes]
        for name, weight in self.named_parameters():
            if name.startswith(("value_embedding", "time_embedding", "time_context", "duration_head", "value_heads")):
                nn.init.zeros_(weight)

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow `to` and its variants to their device, but stay in float32: durations overflow half precision."""
        device = fn(torch.empty(0, device=self.device)).device
        return super()._apply(lambda tensor: tensor.to(device), recurse)

    def to_tensor(self, array: NDArray) -> Tensor:
        """Convert `array` to a tensor on this module's device. Floats become float32."""
        return to_device(array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array, self.device)

    def embed(
        self, events: EventBatch, visible_lengths: NDArray | None = None, is_attribute_dropped: NDArray | None = None
    ) -> EmbeddedFeatures | None:
        """Embed the times and attributes, for the LM and for the heads.

        Args:
            events: The cases.
            visible_lengths: `(num_cases,)` how many events of each case have features. By default, all do.
            is_attribute_dropped: `(num_cases, num_attributes)` the attributes that count as missing.

        Returns:
            The embeddings, or None if the model reads only activities.
        """
        if not self.feature_extractor:
            return None
        visible_lengths = events.lengths if visible_lengths is None else np.minimum(visible_lengths, events.lengths)
        event_indices = np.flatnonzero(events.positions < visible_lengths[events.cases])
        # By case and position: the latest visible event's row in the embeddings below, whose first row is zero.
        positions = np.arange(events.lengths.max() + 1)
        latest_positions = np.minimum(positions, visible_lengths[:, None])
        latest_rows = np.where(
            latest_positions, (visible_lengths.cumsum() - visible_lengths)[:, None] + latest_positions, 0
        )
        event_rows = np.where(latest_positions == positions, latest_rows, 0)
        is_token = positions <= events.lengths[:, None]

        def gather_rows(values: Tensor, rows: NDArray) -> Tensor:
            return embedding(self.to_tensor(rows), pad(values, (0, 0, 1, 0)))

        input_terms = []
        attribute_contexts = torch.zeros(len(events.symbols) + len(events), self.config.head_size, device=self.device)
        if self.feature_extractor.attributes:
            is_kept = True if is_attribute_dropped is None else ~is_attribute_dropped[events.cases[event_indices]]
            codes, latest_codes = (
                self.to_tensor(column[event_indices].astype(np.int64) * is_kept)
                for column in (events.codes, events.latest_codes)
            )
            input_terms.append(self.value_embedding(codes) / 2)
            attribute_contexts = gather_rows(self.value_context(latest_codes), latest_rows[is_token])
        contexts = attribute_contexts
        if self.time_encoder:
            time_features = self.time_encoder(self.to_tensor(events.clocks[event_indices]))
            input_terms.append(self.time_embedding(time_features))
            contexts = contexts + gather_rows(self.time_context(time_features), event_rows[is_token])
        inputs = gather_rows(self._embedding_scale * sum(input_terms[1:], input_terms[0]), event_rows)
        return EmbeddedFeatures(inputs, contexts, attribute_contexts)

    def compute_choice_logits(
        self,
        events: EventBatch,
        lm_logits: Tensor,
        hidden_states: Tensor,
        features: EmbeddedFeatures | None,
        gradient_scale: float = 1,
    ) -> ChoiceLogits:
        """Compute both heads' logits of the next activity, at BOS and at each event.

        Args:
            events: The cases.
            lm_logits: (num_cases, sequence_length, num_activities + 1), the LM's own. EOS is last.
            hidden_states: (num_cases, sequence_length, hidden_size), from the LM's last layer.
            features: From `embed`.
            gradient_scale: Scales the forecasting head's gradient into the LM.

        Returns:
            The logits, and the input of the time and attribute heads.
        """
        token_indices = self.to_tensor(events.find_padded_indices(hidden_states.shape[1]))
        lm_logits = lm_logits.flatten(0, 1).index_select(0, token_indices)
        hidden_states = hidden_states.flatten(0, 1).index_select(0, token_indices)
        forecast_logits = lm_logits
        if self.activity_head is not None:
            states = hidden_states.float()
            forecast_logits = self.activity_head(states.detach().lerp(states, gradient_scale)).to(lm_logits.dtype)
        if features is None:
            return ChoiceLogits(lm_logits, forecast_logits, None)
        projected_states = self.project_hidden_states(hidden_states)
        shifts = self.compute_logit_shifts(projected_states, features.contexts)
        return ChoiceLogits(
            lm_logits + shifts[..., 0, :],
            forecast_logits + shifts[..., -1, :],
            projected_states + features.attribute_contexts,
        )

    def compute_logit_shifts(self, projected_states: Tensor, contexts: Tensor) -> Tensor:
        """Compute what the attributes and times add directly to the next activity's logits.

        The shifts are 0 for a case without features, so the LM alone stays calibrated for `generate`.

        Args:
            projected_states: `(..., head_size)` from `project_hidden_states`.
            contexts: `(..., head_size)` from `EmbeddedFeatures`.

        Returns:
            `(..., num_heads, num_activities + 1)`: for the LM head, and then for `activity_head` if there is one.
        """
        activations = (projected_states + contexts).relu() - projected_states.relu()
        return self.shift_head(activations).unflatten(-1, (-1, len(self.feature_extractor.activities) + 1))

    def project_hidden_states(self, hidden_states: Tensor) -> Tensor:
        """Project the LM's `(batch_size, hidden_size)` hidden states to `(batch_size, head_size)`."""
        return self.hidden_proj(hidden_states.float())

    def compute_head_features(self, projected_states: Tensor, time_features: Tensor | None, symbols: Tensor) -> Tensor:
        """Compute the hidden layer that the time and attribute heads share. The leading dimensions broadcast.

        Args:
            projected_states: `(..., head_size)` from `project_hidden_states`, plus the attribute contexts.
            time_features: `(..., num_time_features)` of the last event, or None if the model reads no times.
            symbols: `(...)` the next activity.

        Returns:
            `(..., head_size)` the activations.
        """
        if time_features is not None:
            projected_states = projected_states + self.time_proj(time_features)
        return (projected_states + embedding(symbols, self.activity_proj.weight)).relu_()

    def compute_duration_logits(self, head_features: Tensor, symbols: Tensor) -> Tensor:
        """Compute the logits of the next inter-event time, as the baseline log PMF plus a learned residual.

        Args:
            head_features: `(..., head_size)` from `compute_head_features`.
            symbols: `(...)` the next activity.

        Returns:
            `(..., num_bins)` logits in float32.
        """
        assert self.time_encoder is not None
        kernel = self._smoothing_kernel  # It is symmetric, and cheaper to apply to the weights than to many rows.
        residual = linear(head_features, kernel @ self.duration_head.weight, kernel @ self.duration_head.bias)
        return residual + embedding(symbols, self.time_encoder.baseline_pmf.log_pmf)

    def compute_value_logits(self, attribute_index: int, head_features: Tensor, source_codes: Tensor) -> Tensor:
        """Compute the logits of an attribute's next value, with a copy mechanism.

        A category that can be copied cannot also be generated. The model thus learns that a resource returns to a
        case, and generalizes that to resources that it was not trained on.

        Args:
            attribute_index: The index among the attributes that are forecast.
            head_features: `(batch_size, head_size)` from `compute_head_features`.
            source_codes: `(batch_size, num_activities)` the code at the latest event of each activity, or `MISSING`.

        Returns:
            `(batch_size, num_activities + num_codes)` logits for copying from each activity's latest event, and then
            for generating each code.
        """
        logits = self.value_heads[attribute_index](head_features).float()
        copy_logits, generation_logits = logits.tensor_split([source_codes.shape[1]], dim=1)
        copy_logits = copy_logits.masked_fill(source_codes == MISSING, -torch.inf)
        is_masked = torch.zeros_like(generation_logits, dtype=torch.bool)
        if self._is_head_numeric[attribute_index]:
            is_masked[:, OTHER].fill_(True)
        else:
            is_masked.scatter_(1, source_codes, True)[:, :FIRST_VALUE_CODE].fill_(False)
        generation_logits = generation_logits.masked_fill(is_masked, -torch.inf)
        # The normalization makes the odds of a copy independent of which codes are masked.
        return torch.cat([copy_logits, generation_logits.log_softmax(1)], dim=1)

    def compute_log_survival(self, projected_states: Tensor, events: EventBatch) -> Tensor:
        """Compute log P(inter-event time >= censoring time | next activity).

        Args:
            projected_states: `(num_cases, head_size)` as for `compute_head_features`, at each case's last event.
            events: The cases, with their censoring times.

        Returns:
            `(num_cases, num_activities)` the log survival probabilities.
        """
        assert self.time_encoder is not None
        symbols = torch.arange(len(self.feature_extractor.activities), device=self.device)
        time_features = self.time_encoder(self.to_tensor(events.last_clocks))
        head_features = self.compute_head_features(projected_states[:, None], time_features[:, None], symbols)
        pmf = self.compute_duration_logits(head_features, symbols).softmax(2)
        censoring_times = self.to_tensor(np.minimum(events.censoring_times, _MAX_CENSORING_SECONDS))
        bin_survival = self.time_encoder.baseline_pmf.compute_bin_survival(symbols, censoring_times[:, None])
        return ((pmf * bin_survival).sum(2) + 1e-30).log()

    @torch.no_grad()
    def load_matching_weights(self, source: Forecaster) -> None:
        """Copy from `source` the weights of the activities, attributes and values that both forecasters know."""
        if source.config != self.config:
            return
        source_parameters = {name: (weight, labels) for name, weight, labels in source._iter_labelled_parameters()}
        for name, weight, labels in self._iter_labelled_parameters():
            if name in source_parameters and source_parameters[name][0].any():  # A migration adds untrained zeros.
                source_weight, source_labels = source_parameters[name]
                source_rows = {label: row for row, label in enumerate(source_labels)}
                rows = [row for row, label in enumerate(labels) if label in source_rows]
                weight[rows] = source_weight[[source_rows[labels[row]] for row in rows]].to(weight)

    def _iter_labelled_parameters(self) -> Iterator[tuple[str, Tensor, list[Hashable]]]:
        """Yield each parameter with a name that is independent of the attribute order, and a label for each row."""
        activities: list[Hashable] = [*self.feature_extractor.activities]
        code_labels: dict[str, list[Hashable]] = {
            attribute.name: [(attribute.name, key) for key in ("missing", "other", *attribute.keys.tolist())]
            for attribute in self.feature_extractor.attributes
        }
        labels_by_layer = {"activity_head": [*activities, None], "activity_proj": activities}
        labels_by_layer["value_embedding"] = [label for labels in code_labels.values() for label in labels]
        labels_by_layer["value_context"] = labels_by_layer["value_embedding"]
        head_names = ("lm_head", "activity_head") if self.activity_head else ("lm_head",)
        labels_by_layer["shift_head"] = [(head, choice) for head in head_names for choice in (*activities, None)]
        for name, weight in self.named_parameters():
            layer_name = name.partition(".")[0]
            if layer_name == "value_heads":
                _, attribute_index, parameter_name = name.split(".")
                attribute_name = self.feature_extractor.forecast_attributes[int(attribute_index)].name
                yield f"value_heads.{attribute_name}.{parameter_name}", weight, activities + code_labels[attribute_name]
            else:
                yield name, weight, labels_by_layer.get(layer_name, [*range(len(weight))])


def _create_smoothing_kernel(num_bins: int, std: float) -> Tensor:
    """Return `(num_bins, num_bins)`, the mean of a Gaussian kernel and the identity. The bin of 0 has no neighbour."""
    bins = np.arange(num_bins)
    bin_distances = np.subtract.outer(bins, bins)
    kernel = np.exp(-0.5 * (bin_distances / std) ** 2) / 2 + (bin_distances == 0) / 2
    kernel[kernel < 1e-9] = 0  # Products with these would be subnormal numbers, on which a CPU is slow.
    kernel[0, 1:] = 0
    kernel[1:, 0] = 0
    return torch.from_numpy(kernel).float()

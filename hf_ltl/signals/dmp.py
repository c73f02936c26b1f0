"""A network that outputs dynamic movement primitives (DMPs)."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from hf_ltl.errors import InputError


class DMPConfig(PreTrainedConfig):
    """The sizes of a `DMPModel` and the dynamics of its trajectories, which last one unit of time.

    Args:
        num_dimensions: The number of coordinates of a position.
        context_size: The number of features in `context`. With 0, the model takes no context.
        num_steps: The number of time steps of a trajectory, including both ends.
        num_basis_functions: The number of Gaussian basis functions of the forcing term, per dimension.
        hidden_size: The width of each hidden layer.
        num_hidden_layers: The number of hidden layers.
        damping: The damping coefficient. The spring's stiffness is damping² / 4.
        phase_decay: The exponential decay rate of the forcing term.
        initializer_range: The standard deviation of the initial weights.
    """

    model_type = "hf_ltl_dmp"

    num_dimensions: int = 2
    context_size: int = 0
    num_steps: int = 100
    num_basis_functions: int = 20
    hidden_size: int = 128
    num_hidden_layers: int = 2
    damping: float = 25.0
    phase_decay: float = 2.0
    initializer_range: float = 0.1


@dataclass
class DMPOutput(ModelOutput):
    """The output of `DMPModel`.

    Args:
        loss: The mean squared error against `labels`, if they were given.
        trajectories: Positions, [batch, num_steps, num_dimensions].
    """

    loss: Tensor | None = None
    trajectories: Tensor | None = None


class DMPModel(PreTrainedModel):
    """Maps a start, a goal and an optional context to a smooth trajectory.

    The trajectory is that of a critically damped spring from the start to the goal, with a forcing term whose weights
    an MLP predicts: y″ = k · (goal − y + force) − damping · y′, where k = damping² / 4.

    Args:
        config: The sizes and the dynamics.
    """

    config_class = DMPConfig
    main_input_name = "start"

    def __init__(self, config: DMPConfig) -> None:
        super().__init__(config)
        layers: list[nn.Module] = []
        in_features = 2 * config.num_dimensions + config.context_size
        for _ in range(config.num_hidden_layers):
            layers += [nn.Linear(in_features, config.hidden_size), nn.GELU()]
            in_features = config.hidden_size
        layers.append(nn.Linear(in_features, config.num_basis_functions * config.num_dimensions))
        self.network = nn.Sequential(*layers)
        self.post_init()

    def forward(
        self, start: Tensor, goal: Tensor, context: Tensor | None = None, labels: Tensor | None = None
    ) -> DMPOutput:
        """Predict a trajectory for each start and goal.

        Args:
            start: Initial positions, [batch, num_dimensions].
            goal: Goal positions, [batch, num_dimensions].
            context: Further input features, [batch, context_size]. Required if `context_size` is above 0.
            labels: Target trajectories, [batch, num_steps, num_dimensions].

        Returns:
            The trajectories, and the loss if `labels` is given.

        Raises:
            InputError: If an argument's shape does not match the config.
        """
        config = self.config
        batch_size = len(start)
        if context is None:
            context = start[..., :0]
        _check_shape("start", start, batch_size, config.num_dimensions)
        _check_shape("goal", goal, batch_size, config.num_dimensions)
        _check_shape("context", context, batch_size, config.context_size)

        weights = self.network(torch.cat([start, goal, context], dim=1))
        weights = weights.view(batch_size, config.num_basis_functions, config.num_dimensions)
        responses = _compute_responses(config.num_steps, config.num_basis_functions, config.damping, config.phase_decay)
        step_response, basis_responses = (
            torch.tensor(response, dtype=start.dtype).to(start.device) for response in responses
        )
        trajectories = start[:, None] + step_response * (goal - start)[:, None] + basis_responses @ weights
        if labels is None:
            return DMPOutput(trajectories=trajectories)
        _check_shape("labels", labels, *trajectories.shape)
        return DMPOutput(loss=(trajectories - labels).square().mean(), trajectories=trajectories)


@cache
def _compute_responses(
    num_steps: int, num_basis_functions: int, damping: float, phase_decay: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the spring's step response, [time, 1], and its response to each basis function, [time, basis].

    The equation is linear, so a trajectory is a weighted sum of these, and the model needs no numerical integration.
    """
    times = np.linspace(0, 1, num_steps)[:, None]
    midpoints = (times[:-1] + times[1:]) / 2
    centers = np.linspace(0, 1, num_basis_functions)
    basis_values = np.exp(-(((midpoints - centers) * num_basis_functions) ** 2))
    forces = np.exp(-phase_decay * midpoints) * basis_values / basis_values.sum(axis=1, keepdims=True)
    step_response = 1 - (1 + damping / 2 * times) * np.exp(-damping / 2 * times)
    impulse_response = np.diff(step_response[:, 0], prepend=0)  # to a unit force that lasts one step
    basis_responses = np.stack([np.convolve(impulse_response, force)[:num_steps] for force in forces.T], axis=1)
    return step_response, basis_responses


def _check_shape(name: str, tensor: Tensor, *expected_shape: int) -> None:
    if tensor.shape != expected_shape:
        raise InputError(f"{name} has shape {list(tensor.shape)}, but the model's config needs {list(expected_shape)}")


AutoConfig.register(DMPConfig.model_type, DMPConfig)
AutoModel.register(DMPConfig, DMPModel)

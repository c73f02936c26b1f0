import pytest
import torch
from transformers import AutoModel

from hf_ltl.errors import InputError
from hf_ltl.signals import DMPConfig, DMPModel

START = torch.tensor([[0.1, 0.2]])
GOAL = torch.tensor([[0.9, -0.5]])


def test_trajectories_solve_the_movement_equation():
    config = DMPConfig(num_steps=201, num_basis_functions=5)
    model = DMPModel(config)
    torch.nn.init.zeros_(model.network[-1].weight)
    torch.nn.init.constant_(model.network[-1].bias, 0.7)  # equal weights make the force 0.7 × the phase
    position = START[0]
    velocity = torch.zeros(2)
    positions = []
    dt = 1 / 4000
    for step in range(4001):
        positions.append(position)
        force = 0.7 * torch.tensor(-config.phase_decay * step * dt).exp()
        velocity = velocity + dt * (config.damping**2 / 4 * (GOAL[0] - position + force) - config.damping * velocity)
        position = position + dt * velocity
    torch.testing.assert_close(model(START, GOAL).trajectories[0], torch.stack(positions[::20]), atol=3e-3, rtol=0)


def test_with_no_force_a_trajectory_runs_from_the_start_to_the_goal():
    model = DMPModel(DMPConfig())
    torch.nn.init.zeros_(model.network[-1].weight)
    trajectories = model(START, GOAL).trajectories
    torch.testing.assert_close(trajectories[:, 0], START)
    torch.testing.assert_close(trajectories[:, -1], GOAL, atol=1e-3, rtol=0)


def test_a_saved_model_gives_the_same_trajectories(tmp_path):
    model = DMPModel(DMPConfig(num_dimensions=3, context_size=1, num_steps=30))
    inputs = (torch.rand(4, 3), torch.rand(4, 3), torch.rand(4, 1))
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path)(*inputs).trajectories, model(*inputs).trajectories)


def test_wrong_shapes_are_rejected():
    with pytest.raises(InputError, match=r"labels has shape \[1, 1, 2\].* \[1, 100, 2\]"):
        DMPModel(DMPConfig())(START, GOAL, labels=torch.zeros(1, 1, 2))
    with pytest.raises(InputError, match="context has shape"):
        DMPModel(DMPConfig(context_size=2))(START, GOAL)

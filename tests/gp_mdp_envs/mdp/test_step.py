"""One rule for a step, which rollouts sample and the grid integrates."""

import numpy as np
import pytest
import torch
from systems import walled

from gp_mdp_envs.mdp import rollout
from psrl_agent import GridPlanner, SamplingPlanner


def test_a_step_applies_noise_bounds_and_endings():
    states, controls, normals = torch.tensor([[0.0, 1.0, 1.0, 0.0], [1, 1, 1, -1], [1, 1, -1, 0]])[..., None]
    reached, continuation = walled().step(states, controls, normals)
    np.testing.assert_allclose(reached[:, 0], [0.5, 1, 0.7, -0.8], atol=1e-6)
    np.testing.assert_allclose(continuation, [0.9, 0.9, 0.9, 0])


@pytest.mark.slow
def test_the_grid_integrates_the_rule_that_rollouts_sample_and_both_planners_follow_it():
    mdp, rng = walled(), np.random.default_rng(0)
    policy, starts = GridPlanner(state_points=201).plan(mdp, rng), np.zeros((3000, 1))
    value, returns = policy.v(0, starts[:1]).item(), rollout.returns(mdp, policy, starts, rng)
    assert returns.mean() == pytest.approx(value, abs=3 * returns.std() / np.sqrt(3000) + 0.02)
    assert rollout.returns(mdp, SamplingPlanner().plan(mdp, rng), starts[:150], rng).mean() > 0.9 * value

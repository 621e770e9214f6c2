"""The functions that a posterior gives: its draws, its mean and its standard deviation."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from systems import Slider, small

from gp_mdp_envs import MDP, Function
from gp_mdp_envs.functions.base import Affine, Sum, product
from gp_mdp_envs.functions.lattices import tabulating
from psrl_agent import GPPSRL, GridPlanner
from psrl_agent.models.draws.combined import OptimisticDynamics

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_gradients_match_differences(function, x):
    points = torch.tensor(x, requires_grad=True)
    values = function.evaluate(points)
    np.testing.assert_allclose(values.detach(), function.evaluate(points.detach()), atol=1e-7)
    (slopes,) = torch.autograd.grad(values.sum(), points)
    for i, nudge in enumerate(1e-6 * torch.eye(x.shape[1], dtype=torch.float64)):
        rise = function.evaluate(points.detach() + nudge) - function.evaluate(points.detach() - nudge)
        np.testing.assert_allclose(slopes[:, i], rise.reshape(len(x), -1).sum(1) / 2e-6, rtol=2e-3, atol=2e-3)
    single = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    assert function.evaluate(single).dtype == torch.float32
    assert torch.autograd.grad(function.evaluate(single).sum(), single)[0].isfinite().all()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in reference.FAMILIES),
        ("rbf", {"posterior": "sparse"}),
        ("rbf", {"sampler": "botorch"}),
    ],
)
def test_truth_draws_means_and_widths_carry_gradients(family, settings):
    env, rng = gym.make("GPMDP-v0", kernel=family, mean="state"), np.random.default_rng(0)
    posterior = GPPSRL(**settings).setup(env).observe(*reference.transitions(env, 150)).posterior
    draw, mean, std = posterior.draw(rng), posterior.mean_function(), posterior.std_function()
    GridPlanner(state_points=9).plan(MDP(env.unwrapped.task, draw))  # what it caches must not get in the way
    for function in (env.unwrapped.mdp.dynamics, draw, mean, std):
        assert_gradients_match_differences(function, rng.uniform(-1, 1, (300, 4)))
    optimistic = OptimisticDynamics(mean, std, beta=1, region="ball")
    assert_gradients_match_differences(optimistic, np.tile(rng.uniform(-0.5, 0.5, 6), (3, 1)))
    at_data = torch.tensor(posterior.inputs[:5], requires_grad=True)
    assert torch.autograd.grad(draw.evaluate(at_data).sum(), at_data)[0].isfinite().all()


def test_fitted_models_and_all_rewards_carry_gradients():
    class Spy:
        def plan(self, mdp, rng):
            seen.append(mdp)

    seen, x = [], np.random.default_rng(0).uniform(-0.5, 0.5, (9, 4))
    agent = GPPSRL(seed=0, horizon=20, planner=Spy()).learn(Slider(), episodes=1)
    agent.start_episode()
    for function in (
        seen[0].dynamics,
        seen[0].reward,
        small(reward=lambda s, a: np.sin(s * a)[:, 0]).unwrapped.task.reward,
    ):
        assert_gradients_match_differences(function, x[:, :2])
    assert_gradients_match_differences(gym.make("GPMDP-Navigate-v0").unwrapped.task.reward, x + 1)


def test_a_sum_leaves_what_its_terms_returned_alone():
    class Stored(Function):
        input_dim, output_dim, table = 2, 1, torch.ones(1, 3, 1, dtype=torch.float64)

        def evaluate(self, x):
            return self.table[0]

        def tabulate(self, states, actions):
            return self.table

    total, x = Sum([Stored(), Affine(np.ones((2, 1)))]), torch.ones(3, 2, dtype=torch.float64)
    for _ in range(2):
        assert total.evaluate(x).eq(3).all() and total.tabulate(x[:, :1], x[:1, 1:]).eq(3).all()


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPMDP-Factored-v0"])
def test_a_draw_that_follows_an_episode_keeps_its_random_numbers(env_id):
    env, rng = gym.make(env_id).unwrapped, np.random.default_rng(0)
    x = rng.uniform(-1, 1, (30, env.task.input_dim))
    y = env.mdp.dynamics(x) + 0.1 * rng.standard_normal((30, env.task.state_dim))
    before = GPPSRL().setup(env).posterior.conditioned(x[:20], y[:20])
    after, far = before.updated(x[20:25], y[20:25]).updated(x[25:], y[25:]), x + 20
    for _ in range(2):  # the second time from what the first has kept
        first, second = copy.deepcopy(rng), copy.deepcopy(rng)
        assert after.draw(first)(far) == pytest.approx(before.draw(second)(far), abs=1e-6)
        assert first.random() == second.random()
    draws, whole = np.array([after.draw(rng)(x[-3:]) for _ in range(300)]), before.conditioned(x[20:], y[20:])
    assert np.abs((draws.mean(0) - whole.mean(x[-3:])) / whole.std(x[-3:])).max() < 0.25
    assert (draws.var(0) / whole.std(x[-3:]) ** 2).mean() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(("kernel", "error"), [("rbf", 0.005), ("matern32", 0.13), ("linear", 0.001)])
def test_the_quick_standard_deviations_are_close_to_the_exact(kernel, error):
    posterior = GPPSRL(seed=0).learn(gym.make("GPMDP-v0", kernel=kernel, action_dim=1), episodes=8).posterior
    axes = [torch.linspace(-3, 3, 41), torch.linspace(-3, 3, 41), torch.linspace(-1, 1, 17)]
    x, std = product(axes), posterior.std_function()
    exact = std.evaluate(x.double())
    assert (std.evaluate(x) - exact).abs().max() < 2e-3
    with tabulating(x, axes):
        assert 0 < (std.evaluate(x.clone()) - exact).abs().max() < error
        assert (std.evaluate(x.double() + 0.5) - torch.from_numpy(posterior.std(x.numpy() + 0.5))).abs().max() < 1e-5


def test_botorchs_draws_seed_no_cuda_generator(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: pytest.fail("the CUDA generators were seeded"))
    posterior = GPPSRL(sampler="botorch").setup(small()).posterior
    assert posterior.draw(np.random.default_rng(0))([0, 0]) == posterior.draw(np.random.default_rng(0))([0, 0])

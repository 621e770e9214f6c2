"""PETS and CrossQ, and our own agents without the true prior."""

import io

import gymnasium as gym
import numpy as np
import pytest

from gp_mdp_envs import RecordRegret, Task
from psrl_agent import GPPSRL, GPTS
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.models.ensemble import EnsembleModel

SMALL = "GPMDP-1D-v0"


@pytest.mark.slow
@pytest.mark.parametrize("on_change", [True, False])
def test_an_ensemble_learns_a_mean_and_a_noise_and_disagrees_far_away(on_change):
    rng, task = np.random.default_rng(0), Task(state_dim=1, horizon=9, action_low=[-1], action_high=[1])
    x, fresh = rng.uniform(-1, 1, (2, 400, 2))

    def truth(x):
        return 100 + np.sin(2 * x[:, :1]) * x[:, 1:]

    empty = EnsembleModel(seed=0, width=32, updates=400, on_change=on_change)(task)
    ensemble = empty.conditioned(x, truth(x) + 0.1 * rng.normal(size=(400, 1)))
    assert np.std(ensemble.mean(fresh) - truth(fresh)) < 0.04 and ensemble.noise_std == pytest.approx(0.1, rel=0.2)
    near, far = np.std([ensemble.draw(rng)([[0.1, 0.2], [4, 4]]) for _ in range(20)], 0)
    assert far > 3 * near and not len(empty.inputs)
    stand_in = ensemble.mean_function().within(-np.ones(2), np.ones(2), state_dim=1)
    assert stand_in.is_cheap and np.abs(stand_in(fresh) - ensemble.mean(fresh)).max() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pets", "fit"])
def test_regret_falls_without_the_prior(name, solved):
    env = RecordRegret(gym.make(SMALL), solved(SMALL))
    settings = {} if name == "fit" else BASELINES[name].settings_for(env)
    agent = GPPSRL(seed=0, prior="fit") if name == "fit" else BASELINES[name].make(env, seed=0, **settings)
    agent.learn(env, episodes=10)
    assert env.regrets[-3:].mean() < 0.4 * env.regrets[0]


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "env_id", "episodes"), [(GPPSRL, SMALL, 2), (GPTS, "GPBandit-v0", 12)])
def test_a_fitted_prior_owes_nothing_to_the_stated_one_and_is_saved(algorithm, env_id, episodes):
    agent, file = algorithm(seed=0, prior="fit", features=16).learn(gym.make(env_id), episodes=episodes), io.BytesIO()
    x, y = agent.posterior.inputs, agent.posterior.targets
    other = algorithm(prior="fit").setup(gym.make(env_id, lengthscale=9.0, noise_std=1.0))
    np.testing.assert_allclose(
        *(each.posterior.conditioned(x, y).mean(x) for each in (other, algorithm(prior="fit").setup(gym.make(env_id))))
    )
    agent.save(file)
    np.testing.assert_allclose(algorithm.load(io.BytesIO(file.getvalue())).posterior.mean(x), agent.posterior.mean(x))


@pytest.mark.parametrize("features", [3, 7])
def test_a_draw_from_the_prior_is_a_sum_of_that_many_waves(features):
    """On an even lattice, n sines satisfy a linear recurrence of order 2n and none shorter."""
    draw = GPPSRL(features=features).setup(gym.make(SMALL)).posterior.draw(np.random.default_rng(0))
    values = draw(np.c_[np.arange(200) * 0.7, np.zeros(200)])[:, 0]
    assert np.linalg.matrix_rank(np.lib.stride_tricks.sliding_window_view(values, 100), tol=1e-4) == 2 * features


def test_pets_plans_on_the_average_of_the_members_that_its_thompson_form_draws():
    env, x = gym.make(SMALL, horizon=3), np.array([[0.3, 0.1]])
    agents = [
        BASELINES[name].make(env, seed=0, members=3, updates=5).learn(env, episodes=1) for name in ("pets", "pets-ts")
    ]
    usual, drawn = (
        {each.believe(each.posterior, np.random.default_rng(i), 1)(x).item() for i in range(20)} for each in agents
    )
    assert len(drawn) == 3 and [*usual] == [pytest.approx(np.mean([*drawn]))]


@pytest.mark.slow
def test_crossq_keeps_its_own_optimiser_and_makes_updates():
    env, crossq = gym.make(SMALL, horizon=4), BASELINES["crossq"]
    agent = crossq.make(env, seed=0, **crossq.settings_for(env)).learn(40)
    assert agent._n_updates > 0 and agent.critic.optimizer.defaults["betas"] == (0.5, 0.999)

"""The neural and the constant baselines, and our own agents without the true prior."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch

from gp_mdp_envs import RecordRegret, Task
from psrl_agent import GPPSRL, GPTS
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.baselines.pets import TUNED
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


def trained_on_the_left():
    rng, task = np.random.default_rng(0), Task(state_dim=1, horizon=9, action_low=[-1], action_high=[1])
    x = rng.uniform(-1, [0, 1], (200, 2))
    return EnsembleModel(seed=0, **TUNED)(task).conditioned(x, np.sin(2 * x[:, :1]) * x[:, 1:])


def test_an_ensemble_follows_an_episodes_steps_and_keeps_what_it_knew():
    before = after = trained_on_the_left()
    x, known = np.array([[1.0, 0.5]]), np.array([[-0.5, 0.5], [-0.8, -0.5]])
    target = before.mean(x) + 0.5
    for _ in range(3):
        after = after.updated(x, target)
    assert np.abs(after.mean(x) - target) < 0.15 and np.abs(after.mean(known) - before.mean(known)).max() < 0.1
    assert len(before.inputs) == 200 and all(map(np.array_equal, after.units, before.units))


def test_disagreement_is_the_members_spread_in_units_of_the_targets():
    ensemble, x = trained_on_the_left(), np.array([[-0.5, 0.0], [3.0, 1.0]])
    members = np.unique([ensemble.draw(np.random.default_rng(i))(x)[:, 0] for i in range(40)], axis=0)
    expected = members.std(0) / np.std(ensemble.targets - ensemble.inputs[:, :1])
    np.testing.assert_allclose(ensemble.disagreement(torch.tensor(x)), expected, rtol=0.01)
    assert len(members) == 5 and expected[1] > 5 * expected[0]


def test_online_pets_keeps_its_member_through_an_episode_and_moves_it():
    env, x = gym.make(SMALL, horizon=6, tell=["reward"]), np.array([0.3, 0.1])
    agent = BASELINES["pets-online"].make(env, seed=0, width=8, updates=5, learning_rate=1e-4).learn(env, episodes=2)
    episode, played = agent.start_episode(), []
    for state in np.linspace(0, 1, 5):
        episode.act([state])
        played.append(episode.plans[0].mdp.dynamics(x).item())
    members = np.unique([agent.posterior.draw(np.random.default_rng(i))(x).item() for i in range(40)])
    assert len(set(played)) == 5 and len({np.abs(members - each).argmin() for each in played}) == 1


def test_sacs_bonus_joins_the_entropy_and_the_ensemble_learns_the_episodes():
    env, rival = gym.make(SMALL, horizon=10, time_aware=True), BASELINES["sac-bonus"]
    settings = rival.settings_for(env) | {"weight": 2.0, "ent_coef": 0.1, "gradient_steps": 1, "learning_starts": 25}
    agent = rival.make(env, seed=0, **settings).learn(35)
    x, targets = agent.ensemble.inputs, agent.ensemble.targets
    assert len(x) == 30 and np.abs(targets - env.unwrapped.dynamics(x[:, :1], x[:, 1:])).max() < 0.4
    observations = torch.tensor([[0.0, 1.0], [5.0, 0.5]])
    torch.manual_seed(0)
    actions, with_bonus = agent.actor.action_log_prob(observations)
    torch.manual_seed(0)
    plain = type(agent.actor).action_log_prob(agent.actor, observations)[1]
    bonus = agent.ensemble.disagreement(torch.cat([observations[:, :1], actions], 1))
    torch.testing.assert_close(0.1 * (plain - with_bonus), 2.0 * bonus)
    assert torch.autograd.grad((plain - with_bonus).sum(), agent.actor.mu.weight)[0].abs().max() > 0.01


@pytest.mark.parametrize(("level", "action"), [(-1, -2.0), (0.25, 0.5)])
def test_constant_play(level, action):
    assert BASELINES["constant"].make(gym.make("Pendulum-v1"), seed=0, level=level).predict(None)[0] == [action]


@pytest.mark.parametrize(
    ("name", "env_id", "settings", "message"),
    [
        ("constant", SMALL, {"level": 2}, "level must be"),
        ("constant", SMALL, {"level": "high"}, "level must be"),
        ("constant", "CartPole-v1", {}, "bounded Box"),
        ("sac-bonus", SMALL, {"ent_coef": "auto"}, "ent_coef must be"),
        ("sac-bonus", SMALL, {"weight": -1}, "weight must be"),
    ],
)
def test_bad_settings_are_named(name, env_id, settings, message):
    env = gym.make(env_id)
    with pytest.raises(ValueError, match=message):
        BASELINES[name].make(env, seed=0, **BASELINES[name].settings_for(env) | settings)

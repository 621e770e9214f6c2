import copy
import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_env_sb3

from gp_mdp_envs.envs.catalog import CATALOG
from gp_mdp_envs.functions.base import Function

MDP_IDS = [env_id for env_id, entry in CATALOG.items() if not entry.bandit]


@pytest.mark.filterwarnings("ignore::UserWarning")  # they advise against unbounded observations
@pytest.mark.parametrize("env_id", CATALOG)
def test_both_checkers_pass(env_id):
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)
    check_env_sb3(gym.make(env_id))


@pytest.mark.parametrize("env_id", MDP_IDS)
def test_a_step_pays_the_state_before_the_move_and_adds_noise_to_f(env_id):
    env = gym.make(env_id, time_aware=True)
    core, residuals = env.unwrapped, []
    unusual = {"GPMDP-Deep-v0": (28, 0.05), "GPMDP-Hidden-v0": (28, 0.05), "GPMDP-Pendulum-v0": (40, 0.05)}
    horizon, noise_std = unusual.get(env_id, (20, 0.1))
    env.action_space.seed(0)
    for episode in range(15):
        observation, _ = env.reset(seed=episode)
        residuals.append(observation[:-1])
        for step in range(1, horizon + 1):
            action = 1.5 * env.action_space.sample()
            reached, reward, terminated, truncated, _ = env.step(action)
            assert type(reward) is float and reward == pytest.approx(core.mdp.reward(observation[:-1], action))
            assert (terminated, truncated) == (step == horizon, False)
            assert reached[-1] == pytest.approx(1 - step / horizon)
            residuals.append(reached[:-1] - core.dynamics(observation[:-1], action.clip(-1, 1)))
            observation = reached
    assert np.std(residuals) == pytest.approx(noise_std, rel=0.1) and abs(np.mean(residuals)) < 0.02


def test_the_default_reward_is_the_stated_bump():
    states = np.random.default_rng(0).normal(size=(4, 3, 2))
    expected = np.exp(-((states - 1) ** 2).sum(-1) / (2 * 0.5**2))
    np.testing.assert_allclose(gym.make("GPMDP-v0").unwrapped.task.reward(states, np.zeros(2)), expected)


def test_mdp_seed_picks_f_and_reset_picks_only_the_noise():
    first, same, other = (gym.make("GPMDP-v0", mdp_seed=seed).unwrapped for seed in (3, 3, 4))
    assert first.reset(seed=1)[0] == pytest.approx(other.reset(seed=1)[0])
    same.reset(seed=2)
    at_origin = [env.dynamics(np.zeros(2), np.zeros(2)) for env in (first, same, other)]
    assert (at_origin[0] == at_origin[1]).all() and (at_origin[0] != at_origin[2]).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_goes_on_alike(clone):
    env = gym.make("GPMDP-v0", render_mode="rgb_array")
    env.reset(seed=0)
    env.step([0.1, 0.2])
    env.render()
    twin = clone(env)
    for _ in range(19):
        np.testing.assert_equal(env.step([0.3, -1]), twin.step([0.3, -1]))


@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPBandit-v0"])
def test_the_task_holds_no_way_to_f(env_id):
    class Inspector(pickle.Pickler):
        def persistent_id(self, value):
            assert not isinstance(value, Function | gym.Env | np.random.Generator)

    class Sink:
        write = staticmethod(len)

    Inspector(Sink()).dump(gym.make(env_id).unwrapped.task)
    assert len({pickle.dumps(gym.make(env_id, mdp_seed=seed).unwrapped.task) for seed in (0, 1)}) == 1


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("mdp_seed", -1), ("mdp_seed", 1.5), ("state_dim", 0), ("state_dim", 10**9), ("action_dim", True)],
        *[("horizon", "20"), ("noise_std", 0), ("noise_std", np.nan), ("action_bound", np.inf), ("kernel", "matern")],
        *[("lengthscale", (1, 2)), ("lengthscale", -1), ("lengthscale", [1, 1, 1, np.nan]), ("lengthscale", "1")],
        *[("signal_std", -1), ("mean", "linear"), ("reward", 3), ("reward_bound", 0), ("time_aware", "no")],
        ("render_mode", "ansi"),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        gym.make("GPMDP-v0", **{name: value})


@pytest.mark.parametrize("action", [[np.nan, 0], [0, np.inf], [0.0], [[0.0, 0.0]], "left", None])
def test_a_bad_action_is_refused_and_the_episode_goes_on(action):
    env, twin = gym.make("GPMDP-v0").unwrapped, gym.make("GPMDP-v0").unwrapped
    env.reset(seed=0), twin.reset(seed=0)
    with pytest.raises(ValueError, match="action"):
        env.step(action)
    np.testing.assert_equal(env.step([0, 0]), twin.step([0, 0]))


def test_a_step_after_the_end_is_refused():
    env = gym.make("GPMDP-v0", horizon=1)
    env.reset()
    env.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded, match="after the episode ended"):
        env.step([0, 0])


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda s, a: s[:, 0] * np.nan, "reward returned NaN"),
        (lambda s, a: s, "reward must be batched"),
        (lambda s, a: 0.5, "reward must be batched"),
        (lambda s, a: s[:, 0] + 7, "reward_bound=1"),
    ],
)
def test_a_bad_reward_is_named(reward, message):
    env = gym.make("GPMDP-v0", reward=reward)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step([0, 0])


def test_unstable_dynamics_stop_with_an_error():
    env = gym.make("GPMDP-v0", kernel="linear", signal_std=100, horizon=1000)
    env.reset(seed=0)
    with np.errstate(all="ignore"), pytest.raises(OverflowError, match="unstable"):
        for _ in range(1000):
            env.step([1, 1])


def test_the_bandit_pays_f_plus_noise():
    env = gym.make("GPBandit-v0")
    env.reset(seed=0)
    rewards = [(env.reset(), env.step([0.5, -0.2]))[1][1] for _ in range(400)]
    assert np.mean(rewards) == pytest.approx(env.unwrapped.mean_reward([0.5, -0.2]), abs=0.02)
    assert np.std(rewards) == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("GPMDP-v0", {}),
        ("GPMDP-1D-v0", {}),
        ("GPMDP-8D-v0", {}),
        ("GPMDP-Factored-v0", {}),
        ("GPMDP-Factored-v0", {"blocks": 2, "block_states": 1}),
        ("GPBandit-v0", {}),
        ("GPBandit-v0", {"action_dim": 1}),
    ],
)
def test_frames_show_the_trajectory(env_id, arguments):
    env = gym.make(env_id, render_mode="rgb_array", **arguments)
    env.reset(seed=0)
    before = env.render()
    env.step(0.5 * env.action_space.high)
    after = env.render()
    assert after.dtype == np.uint8 and after.shape == before.shape == (480, 560, 3)
    assert 0 < (after != before).any(-1).mean() < 0.02
    env.close()


@pytest.mark.parametrize("env_id", CATALOG)
def test_an_id_and_a_seed_name_the_same_function_forever(env_id):
    pinned = json.loads((Path(__file__).parents[2] / "fixtures" / "pinned_dynamics.json").read_text())
    for mdp_seed, expected in enumerate(pinned[env_id]):
        f = gym.make(env_id, mdp_seed=mdp_seed).unwrapped.mdp.dynamics
        np.testing.assert_allclose(f(np.linspace(-0.7, 0.9, f.input_dim)), expected, atol=1e-8)

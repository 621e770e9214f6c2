"""The vector environments of Gymnasium and Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from own_environment import Tank
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor
from systems import Frugal, Slider, Uneven, quiet, slider_reward, small
from training import HOLDERS

from gp_mdp_envs import solve
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HOLDERS_IN_EVERY_MODE = HOLDERS | {
    f"{kind.__name__} {mode.name}": lambda make, kind=kind, mode=mode: kind([make] * 2, autoreset_mode=mode)
    for kind in (SyncVectorEnv, AsyncVectorEnv)
    for mode in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED)
}


@pytest.mark.parametrize("holder", HOLDERS_IN_EVERY_MODE)
def test_every_copy_starts_afresh_at_the_agents_horizon_and_callbacks_see_its_own_info(holder):
    def check(names, _):
        for reached, info, done in zip(names["new_obs"], names["infos"], names["dones"], strict=True):
            assert info.get("position", reached[0]) == reached[0] and ("episode" in info) == done
            lengths.extend([(info["episode"]["l"], info["inner"]["steps"])] if done else [])

    env, lengths = HOLDERS_IN_EVERY_MODE[holder](Uneven), []
    SyncVectorEnv([Slider], autoreset_mode=AutoresetMode.SAME_STEP).close()  # older releases share its mode
    agent = GPPSRL(seed=0, horizon=5, reward=slider_reward, prior={"noise_std": 0.05}).learn(
        env, episodes=10, callback=check
    )
    env.close()
    assert set(lengths) == {(2, 2), (5, 5)}
    x = agent.posterior.inputs
    np.testing.assert_allclose(agent.posterior.targets[:, 0], x[:, 0] + 0.25 * x[:, 1], atol=1e-9)


def test_the_autoreset_mode_is_the_instances_own():
    env = SyncVectorEnv([small] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = env.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert GPPSRL(seed=0).learn(env, episodes=4).num_timesteps == 24


def test_a_vector_that_cannot_reset_one_copy_is_refused():
    with pytest.raises(ValueError, match="cannot reset one copy"):
        GPPSRL(seed=0, horizon=5, reward=slider_reward).learn(VecMonitor(DummyVecEnv([Uneven] * 3)), episodes=20)


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv, DummyVecEnv])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"mdp_seed": 1}, "mdp_seed"),
        ({"kernel": "matern32"}, "prior"),
        ({"reward": lambda s, a: 0 * s[:, 0]}, "reward"),
    ],
)
def test_copies_that_are_different_problems_are_refused(vector, change, named):
    if vector is AsyncVectorEnv and named == "reward":
        change = {"reward": slider_reward}  # it must travel
    env = vector([small, lambda: small(**change)])
    with pytest.raises(ValueError, match=f"differ in their {named}"):
        GPPSRL().setup(env)
    env.close()


def sync(mode, factory=quiet):
    return gym.vector.SyncVectorEnv([factory] * 2, autoreset_mode=mode)


VECTORS = {
    "native": lambda: gym.make_vec("GPMDP-1D-v0", 2, horizon=5, noise_std=0.01),
    **{mode.name: lambda mode=mode: sync(mode) for mode in AutoresetMode},
    "async": lambda: gym.vector.AsyncVectorEnv([quiet] * 2),
    "dummy": lambda: DummyVecEnv([lambda: Monitor(quiet())] * 2),
    "subprocess": lambda: SubprocVecEnv([quiet] * 2, start_method="fork"),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors_are_learned_from_and_no_transition_crosses_a_reset(kind):
    envs = VECTORS[kind]()
    agent = GPPSRL(seed=0).learn(envs, episodes=6)
    envs.close()
    x, reached = agent.posterior.inputs, agent.posterior.targets
    assert x.shape == (6 * 4, 2) and agent.num_timesteps == 30
    np.testing.assert_allclose(reached, quiet().unwrapped.dynamics(x[:, :1], x[:, 1:]), atol=0.05)


@pytest.mark.parametrize("mode", [*AutoresetMode, "sb3"])
def test_the_last_transition_of_a_truncated_episode_is_the_real_one(mode):
    def tank():
        return gym.wrappers.TimeLimit(Tank(), 3)

    envs = DummyVecEnv([tank] * 2) if mode == "sb3" else sync(mode, tank)
    posterior = GPPSRL(seed=0, horizon=50).learn(envs, episodes=4).posterior
    level, rate = posterior.inputs.T
    assert len(level) == 12
    np.testing.assert_allclose(posterior.targets[:, 0], level + 0.3 * rate - 0.15 * np.sqrt(level), atol=0.02)


SAME_STEP_HOLDERS = {
    "sync": lambda make: SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
    "async": lambda make: AsyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
    "dummy": lambda make: DummyVecEnv([make] * 2),
    "subprocess": lambda make: SubprocVecEnv([make] * 2, start_method="fork"),
}


def test_a_native_vectors_time_limit_ends_episodes_and_is_planned_for():
    envs = gym.make_vec("GPMDP-1D-v0", 2, max_episode_steps=2)
    envs.reset(seed=0)
    ends = [np.array(envs.step(np.zeros((2, 1)))[2:4]).all(1).tolist() for _ in range(3)]
    assert ends == [[False, False], [False, True], [False, False]]
    assert solve(envs).value == solve(small(horizon=2)).value
    assert [record["steps"] for record in GPPSRL(seed=0).learn(envs, episodes=4).history] == [2] * 4


@pytest.mark.parametrize("holder", SAME_STEP_HOLDERS)
@pytest.mark.parametrize("terminates", [False, True])
def test_no_row_spans_a_reset_where_a_buffer_is_reused(holder, terminates):
    env, is_remote = SAME_STEP_HOLDERS[holder](lambda: Frugal(terminates)), holder in ("async", "subprocess")
    agent = GPPSRL(seed=0, horizon=9, reward=lambda s, a: slider_reward(s, a) + 2, prior={"noise_std": 0.05})
    if is_remote and terminates:
        with pytest.raises(ValueError, match="make step return a copy"):
            agent.learn(env, episodes=2)
    else:
        agent.learn(env, episodes=2)
    env.close()
    x = agent.posterior.inputs
    np.testing.assert_allclose(agent.posterior.targets[:, 0], x[:, 0] + 0.25 * x[:, 1], atol=1e-9)
    assert len(x) == (4 if is_remote else 6)


@pytest.mark.parametrize("holder", ["async", "subprocess"])
def test_lambdas_in_a_subprocess_are_no_obstacle(holder):
    makers = (
        lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1", max_episode_steps=4), lambda r: r / 10),
        lambda: small(horizon=4, reward=lambda s, a: np.tanh(s[:, 0])),
    )
    for make in makers:
        env = SAME_STEP_HOLDERS[holder](make)
        assert [record["steps"] for record in GPPSRL(seed=0).learn(env, episodes=2).history] == [4, 4]
        env.close()

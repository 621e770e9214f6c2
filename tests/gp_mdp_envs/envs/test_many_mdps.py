"""A vector whose copies are different MDPs, checked against one environment for each."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import VectorRecordRegret, solve
from gp_mdp_envs.envs.catalog import CATALOG

MDP_IDS = [env_id for env_id in CATALOG if env_id.startswith("GPMDP")]
SEEDS = [4, 0, 4, 9]


def drifting(states, actions):
    return 0.5 * states + actions


def assert_steps_as_single_environments(envs, seeds, env_id, **arguments):
    """With so little noise, a step shows f."""
    states = np.random.default_rng(0).normal(size=envs.observation_space.shape)
    envs.reset(seed=0, options={"state": states})
    envs.action_space.seed(0)
    reached, rewards, *_ = envs.step(actions := envs.action_space.sample())
    for copy, seed in enumerate(seeds):
        core = gym.make(env_id, mdp_seed=seed, **arguments).unwrapped
        np.testing.assert_allclose(reached[copy], core.dynamics(states[copy], actions[copy]), atol=1e-7)
        assert rewards[copy] == pytest.approx(core.task.reward(states[copy], actions[copy]))


@pytest.mark.parametrize(
    ("env_id", "arguments"), [*((env_id, {}) for env_id in MDP_IDS), ("GPMDP-v0", {"mean": drifting})]
)
def test_each_copy_is_the_mdp_of_its_seed(env_id, arguments):
    envs = gym.make_vec(env_id, 4, mdp_seed=SEEDS, noise_std=1e-9, **arguments)
    assert_steps_as_single_environments(envs, SEEDS, env_id, **arguments)


@given(st.lists(st.integers(0, 2**40), min_size=3, max_size=3))
def test_a_reset_changes_the_mdps_from_then_on(seeds):
    envs = gym.make_vec("GPMDP-1D-v0", 3, mdp_seed=[1, 2, 3], noise_std=1e-9)
    envs.reset(options={"mdp_seed": seeds})
    assert_steps_as_single_environments(envs, seeds, "GPMDP-1D-v0")


def test_single_precision_stays_far_below_the_noise():
    noisy, twin = (gym.make_vec("GPMDP-v0", 4, mdp_seed=seeds) for seeds in (SEEDS, [1, 2, 3, 5]))
    states, actions, noises = noisy.reset(seed=0)[0], np.full((4, 2), 0.5), []
    twin.reset(seed=0)
    for envs in (noisy, twin):
        noises.append(envs.step(actions)[0] - envs.unwrapped.dynamics(states, actions))
    np.testing.assert_allclose(*noises, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"mdp_seed": [1, 2]}, "one for each of the 4 copies"),
        ({"mdp_seed": [1, 2, -3, 4]}, "mdp_seed"),
        ({"mdp_seed": [1, 2, 3.5, 4]}, "mdp_seed"),
        ({"mdp_seed": [1, 2, 3, 5], "state": np.zeros((3, 2))}, "state must have shape"),
    ],
)
def test_a_mistaken_reset_is_named_and_changes_nothing(options, named):
    envs = gym.make_vec("GPMDP-v0", 4, mdp_seed=SEEDS, noise_std=1e-9)
    with pytest.raises((TypeError, ValueError), match=named):
        envs.reset(options=options)
    assert_steps_as_single_environments(envs, SEEDS, "GPMDP-v0")


@pytest.mark.parametrize(("env_id", "mode"), [("GPMDP-v0", "sync"), ("GPBandit-v0", None)])
def test_seeds_for_a_vector_that_is_not_native_are_refused_with_the_way_out(env_id, mode):
    with pytest.raises(ValueError, match="for each seed"):
        gym.make_vec(env_id, 4, mdp_seed=SEEDS, vectorization_mode=mode)


def test_too_many_mdps_are_refused_before_any_is_drawn():
    with pytest.raises(ValueError, match="100,000 different MDPs; the limit is"):
        gym.make_vec("GPMDP-v0", 10**5, mdp_seed=range(10**5))


def play(envs, episodes):
    """The states and actions of each episode, as [episode, step, copy, size]."""
    envs.action_space.seed(0)
    seen, rows = envs.reset(seed=0)[0], []
    for _ in range(episodes):
        rows.append([])
        for _ in range(5):
            rows[-1].append(np.hstack([seen, actions := envs.action_space.sample()]))
            seen, *_, info = envs.step(actions)
        np.testing.assert_array_equal(info["regret"], envs.regrets[-1])
        seen = envs.step(actions)[0]  # spent on the reset
    return np.array(rows)


def sync_vector():
    return gym.vector.SyncVectorEnv(
        [lambda seed=seed: gym.make("GPMDP-1D-v0", horizon=5, mdp_seed=seed) for seed in SEEDS]
    )


@pytest.mark.parametrize("make", [lambda: gym.make_vec("GPMDP-1D-v0", 4, horizon=5, mdp_seed=SEEDS), sync_vector])
def test_each_copy_is_scored_on_its_own_mdp(make):
    envs = VectorRecordRegret(make())
    rows = play(envs, episodes=2)
    assert envs.regrets.shape == (2, 4) and len({id(each) for each in envs.solutions}) == 3
    for copy, seed in enumerate(SEEDS):
        best = solve(gym.make("GPMDP-1D-v0", horizon=5, mdp_seed=seed))
        states, actions, steps = rows[:, :, copy, :1], rows[:, :, copy, 1:], np.tile(np.arange(5), (2, 1))
        expected = (best.v(steps, states) - best.q(steps, states, actions)).sum(1)
        np.testing.assert_allclose(envs.regrets[:, copy], expected, atol=1e-3)


def test_scores_follow_a_change_of_mdps_and_skip_an_abandoned_episode():
    changed, fresh = (
        VectorRecordRegret(gym.make_vec("GPMDP-1D-v0", 2, horizon=5, mdp_seed=seeds)) for seeds in ([0, 1], [2, 0])
    )
    changed.reset(seed=1)
    changed.step(np.zeros((2, 1)))
    changed.reset(options={"mdp_seed": [2, 0]})
    assert changed.regrets.shape == (0, 2)
    for envs in (changed, fresh):
        play(envs, episodes=1)
    np.testing.assert_allclose(changed.regrets, fresh.regrets)


def test_a_vector_that_cannot_be_scored_is_refused():
    with pytest.raises(TypeError, match="vector of gp_mdp_envs environments"):
        VectorRecordRegret(gym.make_vec("Pendulum-v1", 2))

"""A native vector behaves as Gymnasium's SyncVectorEnv does."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import VectorRecordRegret
from psrl_agent import GPPSRL

MODES = "vector_entry_point", "sync"


def assert_alike(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = ([each[key] for key in theirs if key != "t"] for each in (ours, theirs))  # t is the wall time
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def played(envs, seed, steps):
    return [envs.reset(seed=seed), *(envs.step(np.full(envs.action_space.shape, 0.3, "f")) for _ in range(steps))]


@given(
    st.lists(
        st.tuples(st.lists(st.none() | st.integers(0, 2**40), min_size=3, max_size=3), st.integers(0, 20)), max_size=3
    )
)
def test_a_list_seeds_each_copy_and_none_lets_it_go_on(resets):
    pair = [gym.make_vec("GPMDP-Linear-v0", 3, mode, horizon=4) for mode in MODES]
    for seeds, steps in [([5, 5, 6], 2), *resets]:
        assert_alike(*(played(envs, seeds, steps) for envs in pair))


@pytest.mark.parametrize("seed", [[1], [1, 2, 3], [1, -2], [1, 2.5], "12", -1])
def test_mistaken_seeds_are_named(seed):
    with pytest.raises(ValueError, match="seed must be"):
        gym.make_vec("GPMDP-1D-v0", 2).reset(seed=seed)


def test_one_seed_after_a_list_starts_the_usual_stream():
    used, fresh = (gym.make_vec("GPMDP-1D-v0", 2) for _ in range(2))
    used.reset(seed=np.array([1, 2]))
    assert_alike(played(used, np.int64(3), 2), played(fresh, 3, 2))


@pytest.mark.parametrize("limit", [None, 2, 3, 9])
@pytest.mark.parametrize(
    "wrapper",
    [wrappers.RecordEpisodeStatistics, wrappers.DictInfoToList, wrappers.NormalizeReward, wrappers.ClipAction],
)
def test_time_limits_infos_and_wrappers(wrapper, limit):
    arguments = {"depth": 2, "horizon": 3, "lengthscale": 2.0, "max_episode_steps": limit}
    assert_alike(*(played(wrapper(gym.make_vec("GPMDP-Deep-v0", 2, mode, **arguments)), [3, 4], 9) for mode in MODES))


def test_a_scored_vector_has_the_same_keys_at_every_step():
    envs = VectorRecordRegret(gym.make_vec("GPMDP-Deep-v0", 2, depth=2, max_episode_steps=2))
    infos = [step[-1] for step in played(envs, 0, 3)]
    assert all(info.keys() == {"is_success", "_is_success", "regret", "_regret"} for info in infos)
    assert [info["_regret"].all() for info in infos] == [False, False, True, False]


def test_frames_are_those_of_single_environments():
    pair = [gym.make_vec("GPMDP-Linear-v0", 2, mode, render_mode="rgb_array") for mode in MODES]
    for envs in pair:
        played(envs, [1, 2], 3)
    ours, theirs = (np.array(envs.render(), int) for envs in pair)
    assert (np.abs(ours - theirs) > 8).mean() < 1e-4 < (ours[0] != ours[1]).mean()


@pytest.mark.parametrize(
    ("limit", "horizon"), [({}, 500), ({"max_episode_steps": 600}, 600), ({"max_episode_steps": 20}, 20)]
)
@pytest.mark.parametrize("mode", MODES)
def test_an_agent_plans_for_the_time_limit_of_anyones_vector(mode, limit, horizon):
    envs = wrappers.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 2, mode, **limit))
    assert GPPSRL().setup(envs).task.horizon == horizon

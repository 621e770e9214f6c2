"""A native vector behaves as Gymnasium's SyncVectorEnv does, whether its copies are one MDP or several."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import VectorRecordRegret
from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent import GPPSRL

MODES = "vector_entry_point", "sync"
MDP_IDS = [env_id for env_id in CATALOG if env_id.startswith("GPMDP")]
SEEDS = [4, 0, 4, 9]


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_scored_vector_has_the_same_keys_at_every_step():
    envs = VectorRecordRegret(gym.make_vec("GPMDP-Deep-v0", 2, depth=2, max_episode_steps=2))
    infos = [step[-1] for step in played(envs, 0, 3)]
    assert all(info.keys() == {"is_success", "_is_success", "regret", "_regret"} for info in infos)
    assert [info["_regret"].all() for info in infos] == [False, False, True, False]


@pytest.mark.slow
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
        assert rewards[copy] == pytest.approx(core.mdp.reward(states[copy], actions[copy]))


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        *((env_id, {"nuisance": count}) for env_id in MDP_IDS for count in (0, 5)),
        *(("GPMDP-v0", {"mean": drifting, "nuisance": count}) for count in (0, 1)),
    ],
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


@pytest.mark.parametrize("noise_std", [0.1, 1e-9])
def test_vector_copies_share_f_and_reset_on_the_step_after_the_end(noise_std):
    arguments = {"mdp_seed": 5, "horizon": 3, "noise_std": noise_std, "time_aware": True}
    envs, single = gym.make_vec("GPMDP-Navigate-v0", 500, **arguments), gym.make("GPMDP-Navigate-v0", **arguments)
    assert type(envs).__name__ == "GPMDPVectorEnv"
    states, _ = envs.reset(seed=0)
    for step in range(1, 4):
        actions = np.random.default_rng(step).normal(size=(500, 2))
        reached, rewards, terminated, truncated, _ = envs.step(actions)
        noise = reached[:, :2] - single.unwrapped.dynamics(states, actions)
        assert noise.std() == pytest.approx(noise_std, rel=0.1)
        np.testing.assert_allclose(rewards, single.unwrapped.task.reward(states[:, :2], actions))
        assert (terminated == (step == 3)).all() and not truncated.any() and reached in envs.observation_space
        states = reached
    reached, rewards, terminated, _, _ = envs.step(actions)
    assert (reached[:, 2] == 1).all() and not rewards.any() and not terminated.any()
    with pytest.raises(ValueError, match="actions"):
        envs.step(actions * np.nan)

"""A spec makes again the MDP that its environment has now, and Minari can record any of them."""

import copy
import gc
import pickle

import gpytorch
import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from gp_mdp_envs import RecordRegret, VectorRecordRegret
from gp_mdp_envs.envs.catalog import CATALOG


@pytest.fixture(autouse=True)
def small_heap():
    """A change of MDP looks for wrappers among all objects. Freezing hides those that are older than the test."""
    gc.freeze()
    yield
    gc.unfreeze()


def f_at_a_point(env):
    f = env.unwrapped.mdp.dynamics
    return f(np.full(f.input_dim, 0.3)).tolist()


def through_json(spec):
    return EnvSpec.from_json(spec.to_json())


@pytest.mark.parametrize("env_id", CATALOG)
def test_a_spec_follows_each_change_of_mdp_through_wrappers(env_id):
    env = gym.wrappers.RecordEpisodeStatistics(gym.make(env_id, max_episode_steps=3))
    specs = [env.spec]
    for seed in (7, np.int64(8)):
        env.reset(options={"mdp_seed": seed})
        specs.append(env.spec)
    for spec, seed in zip(specs, (0, 7, 8), strict=True):
        assert f_at_a_point(gym.make(through_json(spec))) == f_at_a_point(gym.make(env_id, mdp_seed=seed))
    assert "mdp_seed" not in gym.spec(env_id).kwargs


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_an_environment_has_a_spec_of_its_own(clone):
    env = gym.make("GPMDP-1D-v0", mdp_seed=1)
    assert env.spec.kwargs["mdp_seed"] == 1
    (twin := clone(env)).reset(options={"mdp_seed": 2})
    assert (env.spec.kwargs["mdp_seed"], twin.spec.kwargs["mdp_seed"]) == (1, 2)


def test_numpy_arguments_are_stored_as_they_were_when_given():
    scales = np.array([0.7, 1.3], "f")
    env = gym.make(
        "GPMDP-1D-v0",
        mdp_seed=np.int64(3),
        lengthscale=scales,
        noise_std=np.float32(0.2),
        time_aware=np.True_,
        start_mean=[np.float32(1)],
    )
    scales *= 2
    again = gym.make(through_json(env.spec))
    assert f_at_a_point(again) == f_at_a_point(env)
    np.testing.assert_array_equal(again.reset(seed=0)[0], env.reset(seed=0)[0])


def test_a_kernel_that_is_trained_later_leaves_the_spec():
    kernel = gpytorch.kernels.RBFKernel()
    env = gym.make("GPMDP-1D-v0", kernel=kernel)
    kernel.lengthscale = 5.0
    assert f_at_a_point(gym.make(env.spec)) == f_at_a_point(env)


@pytest.mark.parametrize(("later", "expected"), [(None, [0, 1, 2]), (5, [5, 5, 5]), (np.array([4, 2, 4]), [4, 2, 4])])
def test_a_native_vectors_spec_follows_too(later, expected):
    envs = VectorRecordRegret(gym.make_vec("GPMDP-1D-v0", 3, mdp_seed=range(3)))
    envs.reset(options=None if later is None else {"mdp_seed": later})
    assert gym.make_vec(through_json(envs.spec)).mdp_seeds == expected


@pytest.mark.parametrize("env_id", ["GPMDP-Deep-v0", "GPBandit-v0"])
def test_every_info_has_the_same_keys_as_minari_needs(env_id):
    env = RecordRegret(gym.make(env_id, max_episode_steps=3))
    infos = [env.reset(seed=0)[1]]
    while not len(env.regrets):
        infos.append(env.step(np.zeros(env.action_space.shape, "f"))[4])
    assert all(info.keys() == ({"regret", "is_success"} if "Deep" in env_id else {"regret"}) for info in infos)
    np.testing.assert_array_equal([info["regret"] for info in infos], [*[np.nan] * (len(infos) - 1), *env.regrets])


def test_minaris_collector_never_stores_the_spec_of_another_mdp(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gym.make("GPMDP-1D-v0")
    first = minari.DataCollector(env)
    with pytest.raises(ValueError, match="a DataCollector for each"):
        first.reset(options={"mdp_seed": 7})
    env.reset(options={"mdp_seed": 7})
    (second := minari.DataCollector(env)).reset(options={"mdp_seed": 7})
    assert EnvSpec.from_json(second._storage.metadata["env_spec"]).kwargs["mdp_seed"] == 7

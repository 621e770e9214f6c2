"""No path mixes devices or depends on the default dtype. Only the last test needs a real GPU."""

import io

import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from fake_cuda import fake_cuda
from systems import ONE_STATE, Slider, slider_log, slider_reward, small

from gp_mdp_envs import RecordRegret, solve
from psrl_agent import GPPSRL, GPTS, GPUCB, GPUCRL, GPGreedy, Plant
from psrl_agent.bench.baselines import BASELINES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SHORT = {"id": "GPMDP-1D-v0", "horizon": 3}


MPC = {"name": "mpc", "population": 16, "iterations": 1, "elites": 4}


VALUE = {"name": "value", "samples": 64, "waves": 32, "rounds": 4}


def test_the_fake_device_objects_as_a_real_one_does():
    with fake_cuda():
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        assert (2 * there)[:2].is_cuda and here.to(there).is_cuda and there.cpu().is_cpu and here.is_cpu
        for mistake in (lambda: there + here, there.numpy, lambda: here[there.long()]):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


def use(agent, env):
    agent.learn(env, episodes=2)
    agent.predict(env.reset(seed=0)[0], deterministic=True)
    x = agent.posterior.inputs[:2]
    assert np.isfinite([agent.posterior.mean(x), agent.posterior.predictive_std(x)]).all()
    agent.save(io.BytesIO())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings", "env"),
    [
        *[(GPPSRL, {}, SHORT | {"kernel": kernel}) for kernel in ("rbf", "matern52", "matern12", "linear")],
        *[(GPPSRL, {"posterior": kind}, SHORT | {"kernel": "matern32"}) for kind in ("sparse", "local")],
        *[(GPUCRL, {"posterior": kind}, SHORT) for kind in ("exact", "sparse", "local")],
        *[(algorithm, {"planner": planner}, SHORT) for planner in (MPC, VALUE) for algorithm in (GPPSRL, GPUCRL)],
        (GPPSRL, {"exploration": 0.5, "redraw_every": 2}, {"id": "GPMDP-v0", "horizon": 3, "kernel": "matern52"}),
        (GPGreedy, {"planner": VALUE}, {"id": "GPMDP-Factored-v0", "horizon": 3, "blocks": 2}),
        (GPPSRL, {"prior": "fit"}, SHORT | {"horizon": 8}),
        (GPPSRL, {"exploration": 0.5, "update_every": 1}, SHORT | {"horizon": 10, "tell": (), "nuisance": 2}),
        (GPUCRL, {}, {"id": "GPMDP-Reward-v0", "horizon": 3, "state_dim": 1, "action_dim": 1}),
        *[(algorithm, {}, {"id": "GPBandit-v0"}) for algorithm in (GPTS, GPUCB)],
    ],
)
def test_our_ids(algorithm, settings, env):
    with fake_cuda() as device:
        use(algorithm(seed=0, device="cuda", **settings), gym.make(**env))
    assert device.operations


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reward": slider_reward, "terminal": lambda s: s[:, 0] < -1, "planner": MPC},
        *[{"plant": Plant(angles=[0]), "planner": planner} for planner in ("auto", MPC, VALUE)],
        {"plant": Plant(physics=lambda s, a: s + 0.2 * a), "reward": slider_reward, "posterior": "exact"},
        {"plant": Plant(angles=[0], history=1, limits={0: (None, 2)}), "reward": slider_reward, "posterior": "sparse"},
    ],
)
def test_other_environments(settings):
    states, actions, reached = slider_log(30)
    with fake_cuda() as device:
        agent = GPPSRL(seed=0, horizon=2, device="cuda", **settings).setup(Slider())
        use(agent.observe(states, actions, reached, slider_reward(states, actions)), Slider())
        agent.check(steps=2)
    assert device.operations


@pytest.mark.slow
def test_torchs_default_dtype_changes_nothing():
    def results():
        learners = [
            (GPPSRL(seed=0), gym.make("GPMDP-v0", horizon=3)),
            (GPUCRL(seed=0, posterior="sparse"), small(kernel="matern52")),
            (GPUCRL(seed=0, planner="mpc", sampler="botorch"), small()),
            (GPPSRL(seed=0), gym.make_vec("GPMDP-4D-v0", 2, horizon=3)),
            (GPTS(seed=0), gym.make("GPBandit-v0")),
            (GPPSRL(seed=0, horizon=8), Slider()),
        ]
        found = [agent.learn(env, episodes=2).history[-1]["return"] for agent, env in learners]
        found += [solve(env).value for env in (small(), gym.make("GPBandit-v0"), gym.make("GPMDP-4D-v0", horizon=2))]
        for name in ("sac", "tqc", "td3", "ppo"):
            model = BASELINES[name].make(small(), seed=0, **BASELINES[name].settings_for(small())).learn(24)
            found.append(model._n_updates)
        return found

    usual = results()
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_allclose(results(), usual, atol=1e-3)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("settings", [{}, {"posterior": "sparse"}, {"planner": "mpc"}, {"sampler": "botorch"}])
def test_cuda_gives_the_cpus_posterior_and_learns(settings, solved):
    env = RecordRegret(gym.make(ONE_STATE), solved(ONE_STATE))
    posterior = GPPSRL(seed=0, device="cuda", **settings).learn(env, episodes=20).posterior
    expected = reference.posterior(
        "rbf", posterior.inputs, posterior.targets, posterior.inputs[:9], 0.1, lengthscale=(0.5, 1)
    )
    np.testing.assert_allclose(posterior.mean(posterior.inputs[:9]), expected[0], atol=0.02)
    assert env.regrets[-8:].mean() < 0.3 * env.regrets[:3].mean()

"""With device="cuda", no path mixes devices. test_agents.py has the tests that need a real GPU."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from systems import Slider, slider_log, slider_reward

from psrl_agent import GPPSRL, GPTS, GPUCB, GPUCRL, GPGreedy, Plant

SMALL = {"id": "GPMDP-1D-v0", "horizon": 3}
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
        *[(GPPSRL, {}, SMALL | {"kernel": kernel}) for kernel in ("rbf", "matern52", "matern12", "linear")],
        *[(GPPSRL, {"posterior": kind}, SMALL | {"kernel": "matern32"}) for kind in ("sparse", "local")],
        *[(GPUCRL, {"posterior": kind}, SMALL) for kind in ("exact", "sparse", "local")],
        *[(algorithm, {"planner": planner}, SMALL) for planner in (MPC, VALUE) for algorithm in (GPPSRL, GPUCRL)],
        (GPPSRL, {"exploration": 0.5, "redraw_every": 2}, {"id": "GPMDP-v0", "horizon": 3, "kernel": "matern52"}),
        (GPGreedy, {"planner": VALUE}, {"id": "GPMDP-Factored-v0", "horizon": 3, "blocks": 2}),
        (GPPSRL, {"prior": "fit"}, SMALL | {"horizon": 8}),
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

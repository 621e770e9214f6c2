"""Further episodes without exploring, which tell a poor model from the cost of exploring."""

import contextlib
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gp_mdp_envs import RecordRegret, Solution
from gp_mdp_envs.seeding import Stream, derived_seed
from psrl_agent.bench.run.sealed_env import make_env
from psrl_agent.bench.specs.spec import Run

NO_PREDICT = (
    "evaluate_every needs an agent with predict(observation, state, episode_start, deterministic), and {} has none"
)


class Evaluation:
    """Call it with the number of episodes that the agent has learned from."""

    def __init__(self, run: Run, solution: Solution | None, agent: Any) -> None:
        self._run, self._solution, self._agent = run, solution, agent
        self.regrets = [math.nan] * run.episodes

    def __call__(self, played: int) -> None:
        run, every = self._run, self._run.extras.evaluate_every
        if not (every and played) or played % every or not math.isnan(self.regrets[played - 1]):
            return
        with RecordRegret(make_env(run.env, run.mdp_seed), self._solution) as env, _keeping_global_generators():
            observation, carried = (
                env.reset(seed=derived_seed(run.mdp_seed, Stream.EVALUATION, played))[0],
                dict[str, Any](),
            )
            while not len(env.regrets):
                action, state = self._agent.predict(observation, **carried, deterministic=True)
                observation, carried = env.step(action)[0], {} if state is None else {"state": state}
        self.regrets[played - 1] = float(env.regrets[0])


@contextlib.contextmanager
def _keeping_global_generators() -> Iterator[None]:
    """So that a run learns the same, whether or not it is evaluated."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002

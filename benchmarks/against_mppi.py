"""The sampling planner beside pytorch-mppi on GPMDP-4D-v0: the return that each reaches, for the time that it takes.

Returns are on the true f, with the same start states and noise, so that they differ by the planners alone.
speed.py reports on the two. This script compares MPPI's settings, on mdp_seed 1000 and up.
"""

import argparse
import dataclasses
import itertools
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from pytorch_mppi import MPPI
from resumable import parser_for, results_of

from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.planning import act_with_memory
from gp_mdp_envs.mdp.process import MDP
from psrl_agent import SamplingPlanner

ENV, EPISODES = "gp_mdp_envs:GPMDP-4D-v0", 2
EVALUATIONS = 24_576  # of the dynamics, that MPPI may spend on an action
Controller = Callable[[int, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Tuning:
    moves: int = 3
    rounds: int = 4
    spread: float = 0.4
    temperature: float = 0.01


def mppi(mdp: MDP, tuning: Tuning) -> Controller:
    """It plans without noise, which buys more samples, and never past the end of the episode."""
    dim = mdp.task.action_dim
    planner = MPPI(
        dynamics=lambda states, actions: mdp.dynamics.evaluate(torch.cat([states, actions], 1)),
        running_cost=lambda states, actions: -mdp.reward.evaluate(torch.cat([states, actions], 1)),
        nx=mdp.task.state_dim,
        noise_sigma=tuning.spread**2 * torch.eye(dim),
        num_samples=EVALUATIONS // (tuning.moves * tuning.rounds),
        horizon=tuning.moves,
        lambda_=tuning.temperature,
        u_max=torch.ones(dim),
    )

    @torch.inference_mode()
    def act(step: int, state: np.ndarray) -> np.ndarray:
        planner.shift_nominal_trajectory()
        planner.change_horizon(max(1, min(tuning.moves, mdp.task.horizon - 1 - step)))
        for _ in range(tuning.rounds):
            action = planner.command(torch.from_numpy(state), shift_nominal_trajectory=False)
        return action.numpy().clip(-1, 1)

    return act


def ours(mdp: MDP, rng: np.random.Generator) -> Controller:
    policy, memory = SamplingPlanner().plan(mdp, rng), None

    def act(step: int, state: np.ndarray) -> np.ndarray:
        nonlocal memory
        actions, memory = act_with_memory(policy, step, state[None], memory)
        return actions[0]

    return act


def mean_return(mdp_seed: int, tuning: dict | None) -> float:
    mdp, total = gym.make(ENV, mdp_seed=mdp_seed).unwrapped.mdp, 0.0
    torch.manual_seed(mdp_seed)
    for episode in range(EPISODES):
        world, own = np.random.default_rng([mdp_seed, episode]).spawn(2)
        act = mppi(mdp, Tuning(**tuning)) if tuning else ours(mdp, own)
        states = rollout.start_states(mdp, 1, world)
        for step in range(mdp.task.horizon):
            actions = act(step, states[0])[None]
            total += mdp.reward(states, actions).item()
            states = rollout.move(mdp, states, actions, world)
    return total / EPISODES


def returns_of(tunings: list[Tuning], seeds: range, options: argparse.Namespace) -> np.ndarray:
    """[seeds, 1 + tunings], with ours first."""
    calls = list(itertools.product(seeds, [None, *map(dataclasses.asdict, tunings)]))
    return np.reshape(results_of(mean_return, calls, options), (len(seeds), -1))


def main() -> None:
    options = parser_for(__doc__, "mppi_tuning", seeds=5).parse_args()
    tunings = [Tuning(*values) for values in itertools.product((2, 3), (1, 4), (0.4, 0.8))]
    tunings += [Tuning(3, 1, 0.8, 0.05), Tuning(4, 1, 0.8), Tuning(3, 8, 0.4), Tuning(3, 8, 0.25), Tuning(4, 8, 0.4)]
    returns = returns_of(tunings, range(1000, 1000 + options.seeds), options).mean(0)
    print(pd.DataFrame({"planner": ["ours", *tunings], "return": returns.round(2)}).to_string(index=False))


if __name__ == "__main__":
    main()

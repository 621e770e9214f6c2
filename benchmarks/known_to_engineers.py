"""What a preview, measured disturbances, constraints and the default cost of moves are worth, in service."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from loop_plants import Loop, heater, steps
from loop_rivals import PID, best_linear_error
from resumable import parser_for, results_of

from psrl_agent import GPPSRL, Plant

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from tclab_rig import PI, Rig

APART = 10.0  # °C
RAMPS_AND_STEPS = np.transpose(
    [
        np.interp(range(121), [0, 5, 35, 59, 60, 85, 105], [21, 21, 48, 48, 42, 42, 50]),
        np.interp(range(121), [0, 5, 25, 44, 45, 90, 110], [21, 21, 33, 33, 37, 37, 32]),
    ]
)


class TCLab(Loop):
    def __init__(self, schedule: np.ndarray):
        def move(state, action, step):
            self.rig.apply(action)
            return self.rig.read()

        box, gains = ([0, 0], [100, 100]), ([4, 4], [0.4, 0.4], [0, 0])
        super().__init__([21.0] * 2, move, list, schedule.__getitem__, box, [0, 0], 0, len(schedule) - 1, gains)

    def reset(self, *, seed=None, options=None):
        self.rig = Rig(seed)
        return super().reset(seed=seed)


def trained(loop: Loop, seed: int, controller, trials: int = 3, **known):
    plant = Plant(**{"setpoints": loop.setpoints, "controller": controller} | known)
    agent = GPPSRL(seed=seed, horizon=loop.horizon, reward=loop.reward, plant=plant)
    return agent.learn(loop, episodes=trials, progress_bar=False)


def in_service(agent, ahead: np.ndarray | None = None):
    episode = agent.start_episode(deterministic=True)
    return lambda step, seen: episode.act(seen, preview=None if ahead is None else ahead[step + 1 :])


def preview(seed: int) -> dict:
    """Mean absolute error of a temperature."""
    loop = TCLab(RAMPS_AND_STEPS)
    agent = trained(loop, seed, PI())
    linear = best_linear_error(loop, loop.trials[:3], seed, has_preview=True)
    without, ours = (loop.error_under(in_service(agent, ahead), seed) for ahead in (None, RAMPS_AND_STEPS))
    return {"without": without / 2, "with": ours / 2, "linear MPC with": linear / 2}


def disturbances(seed: int) -> dict:
    """Mean absolute error of a heater whose flow has a lag, under a load that steps."""
    loads = np.random.default_rng(seed).uniform(-12, 12, 7).repeat(12)

    def move(state, action, step):
        warmth = 0.8 * state[2] + 0.2 * action[0]
        return np.array([0.9 * state[0] + 0.1 * (20 + 100 * warmth + state[1]), loads[step + 1], warmth])

    loop = replace(heater(80, steps((0, [50]))), start=[50, loads[0], 0.3], move=move, sense=lambda state: state[:2])
    loop.noise = np.array([0.1, 0])
    as_state, known = (trained(loop, seed, PID(loop), disturbances=each) for each in ([], [1]))
    ways = {"as a state": in_service(as_state), "with": in_service(known)}
    ways["and its preview"] = in_service(known, np.c_[np.full(len(loads), 50), loads])
    return {name: loop.error_under(act, seed) for name, act in ways.items()}


def constraints(seed: int) -> dict:
    """T1 − T2, where the set-points ask for 18."""
    loop = TCLab(np.array([[42, 36]] * 40 + [[50, 32]] * 61))
    agent = trained(
        loop,
        seed,
        lambda step, seen: np.array([35.0, 50.0]),
        constraints=lambda s, a: np.abs(s[:, 0] - s[:, 1]) - APART,
    )
    loop.error_under(in_service(agent), seed)
    gaps = np.array([-np.diff(trial["true"])[:, 0] for trial in loop.trials])
    return {"crossings in four runs": (gaps > APART).sum(), "largest": gaps.max(), "at the end": gaps[-1, -20:].mean()}


def moves(seed: int) -> dict:
    """On TCLab, in the last 60 of 160 steps: a heater's mean move in percent, and a temperature's mean error."""
    agents, row = [trained(TCLab(RAMPS_AND_STEPS), seed, PI(), move_cost=cost) for cost in (None, 0)], {}
    loop = TCLab(np.tile([45.0, 36.0], (161, 1)))
    for name, act in zip(("by default", "with no cost", "PI"), (*map(in_service, agents), PI(2.0)), strict=True):
        loop.error_under(act, seed)
        seen, played = (np.array(loop.trials[-1][part][-60:]) for part in ("seen", "played"))
        row |= {f"move {name}": np.abs(np.diff(played, axis=0)).mean(), f"error {name}": -loop.reward(seen).mean() / 2}
    return row


def main() -> None:
    cases = {case.__name__: case for case in (preview, disturbances, constraints, moves)}
    parser = parser_for(__doc__, "known_to_engineers", seeds=5)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    for name in options.only:
        rows = results_of(cases[name], [(options.first_seed + seed,) for seed in range(options.seeds)], options)
        print(
            f"{name}: {cases[name].__doc__}\n{pd.DataFrame(rows).agg(['mean', 'max']).round(3).to_string()}\n",
            flush=True,
        )


if __name__ == "__main__":
    main()

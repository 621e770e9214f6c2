"""A `Controller` after four trials on a relay heater and on a fed batch, beside rivals that know the true plant."""

import itertools
import warnings

import numpy as np
import pandas as pd
from hard_loops import TRIALS, error_of
from loop_plants import Loop, steps
from resumable import parser_for, results_of
from scipy import optimize

from gp_control import Controller, Input, Output

HOLD, HOTTEST = 4, 63.0
HOURS, VESSEL, RECIPE, FASTEST = 40, 2.0, 0.02, 0.08  # litres, and litres an hour


def relay_heater() -> Loop:
    """The element lags by 4 steps, and the oven by 25."""

    def move(state, action, step):
        oven, element = state
        return np.array([oven + (20 + 80 * element - oven) / 25, element + (action[0] - element) / 4])

    schedule = steps((0, [60]), (70, [50]))
    return Loop(
        [45.0, 0.3], move, lambda state: state[:1], schedule, ([0], [1]), [0], 0.05, 120, (), {0: (None, HOTTEST)}
    )


def fed_batch() -> Loop:
    """Cells, substrate and product in g/l, and the volume. Too much substrate inhibits growth and production alike."""

    def move(state, action, step):
        for _ in range(20):
            cells, substrate, product, volume = state
            growth = 0.25 * substrate / (0.5 + substrate + substrate**2 / 8) * cells
            production = 0.05 * substrate / (0.1 + substrate + substrate**2 / 2) * cells
            dilution = action[0] / volume * np.array([-cells, 60 - substrate, -product, volume])
            reactions = np.array([growth, -2 * growth - production, production - 0.01 * product, 0])
            state = np.maximum(0, state + (dilution + reactions) / 20)
        return state

    noise, limits = np.array([0.05, 0.02, 0.02, 0.002]), {3: (None, VESSEL)}
    return Loop(
        [1.0, 0.5, 0.0, 1.0], move, list, lambda step: [0], ([0], [FASTEST]), [RECIPE], noise, HOURS, (), limits
    )


class Relay:
    """It switches on the reading that it expects some steps ahead."""

    def __init__(self, ahead: float, offset: float, hold: int):
        self.ahead, self.offset, self.hold = ahead, offset, hold

    def __call__(self, step, observation):
        reading, setpoint = observation
        if step == 0:
            self.last, self.is_on, self.held = reading, False, self.hold
        wanted = reading + self.ahead * (reading - self.last) < setpoint + self.offset
        switches = wanted != self.is_on and self.held >= self.hold
        self.last, self.is_on, self.held = reading, self.is_on != switches, 1 if switches else self.held + 1
        return [float(self.is_on)]


def switches_in(loop: Loop) -> int:
    return int(np.abs(np.diff(np.ravel(loop.trials[-1]["played"]))).sum())


def tuned_relay(hold: int) -> Relay:
    """The best of 273 on the true plant and its set-points, within the limit and the switches that ours may make."""

    def loss(relay):
        errors = [(loop := relay_heater()).error_under(relay, 1000), 10 * loop.crossed(-1)]
        return sum(errors) + 10 * (switches_in(loop) > loop.horizon // HOLD)

    return min(
        itertools.starmap(Relay, itertools.product(np.arange(13) / 2, np.arange(-10, 11) / 10, [hold])), key=loss
    )


def after_trials(controller: Controller, loop: Loop, seed: int, steps: int | None = None) -> tuple[float, int]:
    """The error in service, and the runs that crossed the limit."""
    warnings.simplefilter("ignore", UserWarning)
    for trial in range(TRIALS):
        error_of(run := controller.start(explore=True, steps=steps), loop, 10 * seed + trial + 1)
        controller.identify(run.log)
    return error_of(controller.start(steps=steps), loop, seed), sum(map(loop.crossed, range(TRIALS + 1)))


def relay(seed: int) -> dict:
    controller = Controller(
        step=1,
        outputs={"y0": Output(track="r0", limits=(None, HOTTEST))},
        inputs={"u0": Input(0, 1, integer=True, hold=HOLD)},
        fallback=lambda step, reading: {"u0": float(reading["y0"] < reading["r0"] - 3)},
        seed=seed,
    )
    error, crossed = after_trials(controller, loop := relay_heater(), seed)
    row = {"error": error, "switches": switches_in(loop), "runs that crossed": crossed}
    for name, hold in (("relay with that hold", HOLD), ("relay with none", 1)):
        row |= {name: loop.error_under(tuned_relay(hold), seed), f"{name}: switches": switches_in(loop)}
    return row


def yield_of(loop: Loop) -> float:
    return float(np.prod(loop.trials[-1]["true"][-1][2:]))


def batch(seed: int) -> dict:
    controller = Controller(
        step=1,
        outputs={"y0": Output(), "y1": Output(), "y2": Output(), "y3": Output(limits=(None, VESSEL))},
        inputs={"u0": Input(0, FASTEST)},
        final_cost=lambda v: -v["y2"] * v["y3"],
        fallback=lambda step, reading: {"u0": RECIPE},
        seed=seed,
    )
    crossed = after_trials(controller, loop := fed_batch(), seed, HOURS)[1]
    return {"yield": yield_of(loop), "runs that crossed": crossed}


def open_loop_yields() -> dict:
    def yielded(feeds):
        (loop := fed_batch()).error_under(lambda step, seen: [feeds[step * len(feeds) // HOURS]], 0)
        return yield_of(loop)

    most = (VESSEL - 1) / HOURS
    fits = optimize.LinearConstraint(np.full(10, 0.1), ub=most)
    best = optimize.minimize(lambda x: -yielded(x), np.full(10, RECIPE), bounds=[(0, FASTEST)] * 10, constraints=fits)
    constant = max(yielded([feed]) for feed in np.linspace(0, most, 51))
    return {"recipe": yielded([RECIPE]), "best constant feed": constant, "best profile": -best.fun}


def main() -> None:
    parser = parser_for(__doc__, "relay_and_batch", seeds=10)
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    seeds = [(seed,) for seed in range(options.first_seed, options.first_seed + options.seeds)]
    for function in (relay, batch):
        rows = pd.DataFrame(results_of(function, seeds, options))
        print(rows.agg(["mean", "median", "min", "max"]).T.to_string(float_format="{:.3f}".format))
    print(f"yields {rows['yield'].round(2).tolist()}, beside {pd.Series(open_loop_yields()).round(2).to_dict()}")


if __name__ == "__main__":
    main()

"""A `Controller`'s mean absolute error in service on the hard loops, beside a tuned PID and linear MPC."""

import warnings

import numpy as np
import pandas as pd
from hard_plants import five_zones, laboratory, magnet, ph
from loop_plants import Loop
from loop_rivals import PID, best_linear_error, tuned_gains
from resumable import parser_for, results_of

from gp_control import Controller, Input, Output

TRIALS = 4
WAIT = 8  # steps between the laboratory's samples
LOGGED_HEIGHTS = 0.5, -1, 1.5, 0, -0.5, 1, -1.5, 0
LOOPS = {"magnet": magnet, "magnet, from a log": magnet, "pH": ph, "five zones": five_zones, "laboratory": laboratory}


class SampledPID(PID):
    """It holds the laboratory's last value."""

    def __call__(self, step, observation):
        if step % WAIT == 0:
            self.sample = observation[0]
        return super().__call__(step, np.append(self.sample, observation[1:]))


def names_of(loop: Loop) -> tuple[list[str], list[str]]:
    readings = [f"y{i}" for i in range(loop.sensors)] + [f"r{i}" for i in range(loop.targets)]
    return readings, [f"u{i}" for i in range(len(loop.usual))]


def controller_for(loop: Loop, present: PID | None, seed: int, **more) -> Controller:
    """It is told the signals, their limits and the present controller."""
    readings, inputs = names_of(loop)

    def fallback(step, reading):
        return dict(zip(inputs, present(step, np.array([reading[name] for name in readings])), strict=True))

    outputs = {
        f"y{i}": Output(track=f"r{i}" if i < loop.targets else None, limits=loop.limits.get(i, (None, None)))
        for i in range(loop.sensors)
    }
    ranges = {name: Input(low, high) for name, low, high in zip(inputs, *loop.box, strict=True)}
    return Controller(step=1, outputs=outputs, inputs=ranges, fallback=present and fallback, seed=seed, **more)


def error_of(run, loop: Loop, seed: int, wait: int = 1) -> float:
    """The first output is read every `wait` steps."""
    readings, inputs = names_of(loop)

    def act(step, observation):
        reading = dict(zip(readings, observation, strict=True)) | ({"y0": np.nan} if step % wait else {})
        chosen = run.step(reading).inputs
        return [chosen[name] for name in inputs]

    return loop.error_under(act, seed)


def pid_for(name: str) -> type[PID]:
    return SampledPID if name == "laboratory" else PID


def gains_for(name: str) -> np.ndarray:
    return tuned_gains(LOOPS[name](), pid_for(name))


def run(name: str, gains: np.ndarray, seed: int) -> dict:
    warnings.simplefilter("ignore", UserWarning)  # of a model that is not put in service, which is counted
    loop, pid, wait = LOOPS[name](), pid_for(name), WAIT if name == "laboratory" else 1
    controller, refused = controller_for(loop, pid(loop), seed), 0
    if name == "magnet, from a log":
        source = magnet(LOGGED_HEIGHTS)
        source.error_under(PID(source), 100 + seed)
        trials, (readings, inputs) = source.trials, names_of(source)
        log = pd.DataFrame(np.c_[trials[0]["seen"][:-1], trials[0]["played"]], columns=readings + inputs)
        refused += controller.identify(log) is not controller.model
    else:
        for trial in range(TRIALS):
            error_of(exploring := controller.start(explore=True), loop, 10 * seed + trial + 1, wait)
            refused += controller.identify(exploring.log) is not controller.model
        trials = list(loop.trials)
    row = {"loop": name, "ours": error_of(controller.start(), loop, seed, wait), "models refused": refused}
    row["runs that crossed"] = sum(map(loop.crossed, range(len(loop.trials))))
    row["PID"] = loop.error_under(pid(loop, gains), seed)
    # Its least squares have no way to take a slow signal.
    return row | {"linear MPC": best_linear_error(loop, trials, seed) if wait == 1 else np.nan}


def main() -> None:
    parser = parser_for(__doc__, "hard_loops", seeds=5)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    gains = results_of(gains_for, [(name,) for name in options.loops], options)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    calls = [(*case, seed) for case in zip(options.loops, gains, strict=True) for seed in seeds]
    rows = pd.DataFrame(results_of(run, calls, options)).groupby("loop", sort=False)
    table = rows[["ours", "PID", "linear MPC"]].mean().assign(worst=rows["ours"].max())
    print(table.join(rows[["models refused", "runs that crossed"]].sum()).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()

"""Free-run error on measured records, from the log alone, beside the better of ARX and output-error models.

docs/results_control.md says where each record is published, and what its file in the folder is called.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium.spaces import Box
from scipy import optimize, signal

from psrl_agent import GPPSRL, Plant
from psrl_agent.agents.commissioning import verdict_of


def records(folder: Path):
    """The name, rows of input and output to learn from, those to test on, and how many of those set the state."""

    def read(name, *columns):
        return pd.read_csv(folder / f"{name}.csv")[list(columns)].to_numpy(float)

    tanks, box = read("cascaded_tanks", "uEst", "yEst", "uVal", "yVal"), read("silverbox", "V1", "V2") * [1, 1000]
    yield "tanks", tanks[:, :2], tanks[:, 2:], 50
    yield "silverbox", box[40_650:105_712], box[105_712:127_400], 50
    yield "drives", *np.split(read("coupled_drives", "u11", "z11"), [400]), 10
    yield "actuator", *np.split(read("actuator", "u", "p"), 2), 20
    yield "dryer", *np.split(np.loadtxt(folder / "dryer.dat"), 2), 20
    yield "TCLab", read("tclab_sine", "Q1", "T1"), read("tclab_step", "Q1", "T1"), 20


def ours(learn, test, given: int) -> dict:
    inputs, start = np.append(learn[:, 0], test[:, 0]), time.perf_counter()
    spaces = Box(-np.inf, np.inf, (1,), float), Box(inputs.min(), inputs.max(), (1,), float)
    agent = GPPSRL(seed=0, horizon=50, plant=Plant()).setup(observation_space=spaces[0], action_space=spaces[1])
    fit = agent.observe(learn[:-1, 1:], learn[:-1, :1], learn[1:, 1:]).posterior.fit
    row = {"seconds to fit": time.perf_counter() - start, "history": fit.history, "curved": fit.kernel.signals.any()}
    mean, std = agent.simulate(test[:given, 1:], test[:-1, :1])
    misses = np.abs(mean - test[given:, 1:])
    row["passes"] = verdict_of(agent.knowledge).ok
    return row | {"ours": np.sqrt(np.mean(misses**2)), "covered": np.mean(misses <= 2 * std)}


def linear_misses(weights, rows, given: int):
    """Of a free run of y = weights · (earlier outputs, earlier inputs, 1)."""
    (of_outputs, of_inputs), (inputs, outputs) = np.split(weights[:-1], 2), rows.T
    poles, drive = np.append(1, -of_outputs), signal.lfilter(np.append(0, of_inputs), 1, inputs) + weights[-1]
    start = signal.lfiltic([1], poles, outputs[:given][::-1])
    return np.nan_to_num(signal.lfilter([1], poles, drive[given:], zi=start)[0] - outputs[given:], nan=1e9).clip(
        -1e9, 1e9
    )


def linear(learn, test, given: int) -> float:
    """The order and the method are those that do best on the test rows, which favours this rival."""
    errors = []
    for order, by_output_error in itertools.product((1, 2, 3, 5, 10), (False, True)):
        past = np.lib.stride_tricks.sliding_window_view(learn[:-1, ::-1], order, axis=0)[..., ::-1].reshape(
            -1, 2 * order
        )
        weights = np.linalg.lstsq(np.c_[past, np.ones(len(past))], learn[order:, 1])[0]
        if by_output_error:
            weights = optimize.least_squares(linear_misses, weights, args=(learn[:10_000], given), max_nfev=50).x
        errors.append(np.sqrt(np.mean(linear_misses(weights, test, given) ** 2)))
    return min(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    rows = {}
    for name, learn, test, given in records(parser.parse_args().folder):
        for label, parts in ((name, (learn, test, given)), (f"{name}, swapped", (test, learn, given))):
            rows[label] = ours(*parts) | {"linear": linear(*parts)}
    print(pd.DataFrame.from_dict(rows, "index").to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()

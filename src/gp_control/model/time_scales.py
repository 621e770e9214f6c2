"""How far ahead a plan must look, from the model's step responses and the spread of its draws."""

import numpy as np

from gp_control.checks import Array
from gp_control.data.log import Log
from gp_control.data.rows import spread, thinned
from gp_control.model.dynamics import Dynamics
from gp_control.model.fit import FittedModel, TimeScales
from gp_control.model.runs import free_run

SHORTEST, UNSETTLED, LONGEST = 12, 20, 120
UNPREDICTABLE = 0.3  # the draws' spread, as a share of how far the plant moves


def time_scales(model: FittedModel, log: Log, half_ranges: Array) -> TimeScales:
    """A plan lasts half as long again as the plant takes to settle, or to cross the data's range; but only as far as
    the model can predict.
    """
    regressors, lags, rng = model.regressors, model.regressors.lags, np.random.default_rng(0)
    x, spreads = thinned(lags.windows(log)[1], 16), spread(log.targets, np.inf)
    spreads[list(regressors.angles)] = np.minimum(1, spreads[list(regressors.angles)])

    def responses(functions: list[Dynamics], size: float) -> Array:
        """[steps, functions, actions, starts, outputs]: to steps of that many half ranges, in standard deviations."""
        steps = np.pad(np.diag(size * half_ranges), ((1, 0), (lags.state_dim, 0)))
        states, actions = np.split(
            np.tile((x + steps[:, None]).reshape(-1, x.shape[1]), (len(functions), 1, 1)), [lags.state_dim], -1
        )
        runs = free_run(
            functions[0].beside(functions[1:]),
            states,
            np.broadcast_to(actions, (LONGEST, *actions.shape)),
            log.bounds(1000),
        )
        runs = runs[1:, ..., : lags.observation_dim].reshape(LONGEST, len(functions), len(steps), len(x), -1)
        return (regressors.gap(runs[:, :, 1:], runs[:, :1, :1]) / spreads)[..., regressors.modelled]

    small = np.median(responses([model.mean()], 0.05)[:, 0], 2) / 0.05
    peaks, strongest = np.abs(small).max(0), np.abs(small).max(1)
    matters = peaks > 0.1 * np.maximum(1, peaks.max(0))
    settling = LONGEST - ((np.abs(small - small[-1]) > 0.1 * peaks) & matters).any((1, 2))[::-1].argmax()
    # What integrates or rings will settle only under feedback.
    settles = settling <= 0.75 * LONGEST
    settling, size = (
        (min(1.5 * settling, LONGEST / 2), min(0.5, 2 / (peaks.max() + 1e-9))) if settles else (UNSETTLED, 0.5)
    )
    travel = 1 + ((strongest >= np.minimum(3, 0.5 * strongest.max(0))).argmax(0) * matters.any(0)).max()
    large = responses([model.mean(), *(model.sample(rng) for _ in range(8))], size)
    uncertainties = np.sqrt(np.square(large[:, 1:] - large[:, :1]).mean((1, 2)))
    sizes = np.maximum(1, np.sqrt(np.square(large[:, 0]).mean(1)))
    predictable = np.append(np.median(uncertainties / sizes, 1).max(1) > UNPREDICTABLE, True).argmax()
    steps = max(1.5 * travel, settling), 1.5 * travel, LONGEST
    lookahead, stopping, trusted = (int(max(SHORTEST, min(float(each), float(predictable)))) for each in steps)
    return TimeScales(lookahead, stopping, trusted, bool(settles))

"""The model near an operating point, in the terms of linear control."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from gp_control.checks import Array
from gp_control.data.rows import spread
from gp_control.model.dynamics import Dynamics
from gp_control.model.plant_model import PlantModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLES = 100
BAND = 0.025, 0.975
LONGEST_RESPONSE = 2000  # steps
SETTLED = 0.02  # of a response's peak
ONSET = 0.7  # a response begins with at least this share of what a double integrator would, given its next ten steps
MOST_PANELS = 8  # in a row or a column


class Linearization(NamedTuple):
    """x′ = Ax + Bu and y = Cx, in deviations from the operating point. A and B may lead with an axis of samples."""

    a: Array
    b: Array
    c: Array

    def gains(self) -> Array:
        return np.asarray(self.c @ np.linalg.solve(self._gap(), self.b))

    def responses(self, steps: int) -> Array:
        """[steps + 1, ..., outputs, inputs], to unit steps at time 0."""
        x, found = np.zeros(self.b.shape), []
        for _ in range(steps + 1):
            found.append(self.c @ x)
            x = (self.a @ x + self.b).clip(-1e100, 1e100)
        return np.array(found)

    def distance_from_integrating(self) -> Array:
        """det(I − A), which changes its sign as a pole passes 1."""
        return np.asarray(np.linalg.det(self._gap()))

    def _gap(self) -> Array:
        return (1 + 1e-12) * np.eye(self.a.shape[-1]) - self.a


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    model: PlantModel
    row: Array
    """An observation and an action, which are taken to have held for long."""

    @classmethod
    def near(cls, model: PlantModel, given: Array) -> "OperatingPoint":
        """What is NaN in `given` is the data's mean. If outputs are given, the other outputs and inputs are then
        moved to a steady state; if only inputs are, the outputs.
        """
        inputs, size = model.data.log.inputs, model.plant.observation_dim
        means, angles = inputs.mean(0), list(model.plant.angles)
        means[angles] += np.angle(np.exp(1j * (inputs - means)[:, angles]).mean(0))
        is_given, outputs = ~np.isnan(given), model.regressors.modelled
        point = cls(model, np.where(is_given, given, means))
        if is_given[outputs].any():
            return point._trimmed([i for i in (*outputs, *range(size, len(given))) if not is_given[i]])
        return point._trimmed(outputs.tolist() if is_given.any() else [])

    def linearized(self) -> Linearization:
        return self._linearized(self.model.posterior.mean())

    def sampled(self) -> Linearization:
        rng = np.random.default_rng(0)
        a, b, c = zip(*(self._linearized(self.model.posterior.sample(rng)) for _ in range(SAMPLES)), strict=True)
        return Linearization(np.array(a), np.array(b), c[0])

    def gains(self) -> Array:
        """Infinite for an output that, as far as the data can tell, integrates an input."""
        mean, distances = self.linearized(), self.sampled().distance_from_integrating()
        gains = mean.gains()
        if abs(mean.distance_from_integrating()) > 3 * distances.std():
            return gains
        responses = mean.responses(min(int(self.model.data.log.positions.max()) + 1, LONGEST_RESPONSE))
        return np.where(np.abs(responses).max(0) < np.abs(gains) / 2, np.copysign(np.inf, responses[-1]), gains)

    def step_responses(self, steps: int | None) -> Array:
        """[steps + 1, outputs, inputs, 3]: the mean's, and the band of the samples'."""
        steps = steps or self._settling_steps()
        band = np.quantile(self.sampled().responses(steps), BAND, axis=1)
        return np.stack([self.linearized().responses(steps), *band], -1)

    def _settling_steps(self) -> int:
        """With a quarter to spare. For a plant that does not settle, those that the MPC looks ahead."""
        fit, log = self.model.fit, self.model.data.log
        fewest = fit.time_scales.lookahead if fit and fit.time_scales else 20
        responses = self.linearized().responses(LONGEST_RESPONSE) * log.actions.std(0)
        is_moving = (np.abs(responses - responses[-1]) > SETTLED * np.abs(responses).max((0, 2))[:, None]).any((1, 2))
        steps = int(1.25 * np.flatnonzero(is_moving).max(initial=0))
        return max(fewest, steps) if steps < LONGEST_RESPONSE / 2 and np.abs(responses).max() < 1e50 else fewest

    def _linearized(self, function: Dynamics) -> Linearization:
        """By central differences. The exogenous signals hold, and so are no part of the state."""
        model, lags = self.model, self.model.lags
        x, steps = self._at_rest(self.row[None])[0], self._at_rest(self._steps[None])[0]
        above, below = function(x + np.diag(steps)), function(x - np.diag(steps))
        jacobian = (model.regressors.gap(above, below) / (2 * steps[:, None])).T
        is_output = np.isin(range(lags.observation_dim), model.regressors.modelled)
        kept = np.flatnonzero(lags.at_rest(is_output, np.ones(lags.action_dim, dtype=bool)))
        outputs = np.eye(is_output.sum(), len(kept))
        return Linearization(jacobian[np.ix_(kept, kept)], jacobian[kept, lags.state_dim :], outputs)

    def _trimmed(self, free: list[int]) -> "OperatingPoint":
        """By damped Gauss–Newton steps, within the range of the data."""
        model, row, inputs = self.model, self.row.copy(), self.model.data.log.inputs
        outputs, size = model.regressors.modelled, model.plant.observation_dim
        for _ in range(30 if free else 0):
            tried = np.r_[[row], row + np.diag(self._steps)[free]]
            reached = model.posterior.mean()(self._at_rest(tried))[:, :size]
            changes = model.regressors.gap(reached, tried[:, :size])[:, outputs] / self._steps[outputs]
            move = np.linalg.lstsq((changes[1:] - changes[0]).T, changes[0], rcond=1e-6)[0]
            row[free] = (row[free] - 0.5 * self._steps[free] * move).clip(inputs.min(0)[free], inputs.max(0)[free])
        return OperatingPoint(model, row)

    def _at_rest(self, rows: Array) -> Array:
        observations, actions = np.split(rows, [self.model.plant.observation_dim], axis=1)
        return np.c_[self.model.lags.at_rest(observations, actions), actions]

    @property
    def _steps(self) -> Array:
        return 1e-3 * spread(self.model.data.log.inputs, 1.0)


class StepResponse(pd.DataFrame):
    """What `Model.step_response` returns: each output's answer to a unit step of each input, by the time since.

    It is a frame with the columns (output, input, "mean"), and "low" and "high" for the 95% band.
    """

    @property
    def dead_times(self) -> pd.DataFrame:
        """Outputs by inputs: the delay beyond the one step that any sampled plant has; missing if none answers."""
        outputs, inputs = self.columns.unique(0), self.columns.unique(1)
        found = [[self._dead_time(output, name) for name in inputs] for output in outputs]
        return pd.DataFrame(found, outputs, inputs)

    def figure(self) -> "Figure":
        """A row of panels for each output, and a column for each input."""
        from matplotlib.figure import Figure  # slow to import

        outputs, inputs = (self.columns.unique(level)[:MOST_PANELS] for level in (0, 1))
        is_timed = isinstance(self.index, pd.TimedeltaIndex)
        times = pd.TimedeltaIndex(self.index).total_seconds() if is_timed else self.index
        figure = Figure(figsize=(1 + 3.2 * len(inputs), 0.7 + 2.2 * len(outputs)), layout="constrained")
        panels = figure.subplots(len(outputs), len(inputs), sharex=True, squeeze=False)
        for (i, j), axes in np.ndenumerate(panels):
            mean, low, high = self._columns_of(outputs[i], inputs[j])
            axes.axhline(0, color="0.6", linewidth=0.8)
            axes.plot(times, mean)
            axes.fill_between(times, low, high, alpha=0.25, linewidth=0)
            axes.set_title(f"{outputs[i]} per unit of {inputs[j]}", parse_math=False)
        figure.supxlabel("seconds since the step" if is_timed else "time since the step")
        return figure

    def _dead_time(self, output: str, name: str) -> object:
        """An answer has begun once its band leaves out zero for three steps, and it is not dwarfed by what follows."""
        mean, low, high = self._columns_of(output, name)
        is_sure = low * high > 0
        later = np.abs(mean).take(np.arange(len(mean))[:, None] + np.arange(1, 11), mode="clip")
        stands_out = np.abs(mean) > (ONSET * later / np.arange(2, 12) ** 2).max(1)
        has_begun = is_sure[:-2] & is_sure[1:-1] & is_sure[2:] & stands_out[:-2]
        return self.index[has_begun.argmax() - 1] if has_begun.any() else self.index[0] * np.nan

    def _columns_of(self, output: str, name: str) -> list[Array]:
        return [self[output, name, each].to_numpy() for each in ("mean", "low", "high")]

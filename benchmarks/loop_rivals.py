"""What an engineer would use on a loop instead: a tuned PID, or linear MPC on an ARX model."""

import itertools

import numpy as np
from loop_plants import Loop
from scipy import optimize


class PID:
    """A loop for each action, with the derivative of the reading and conditional integration."""

    def __init__(self, loop: Loop, gains=None):
        self.box, self.usual, self.gains = loop.box, loop.usual, np.array(loop.gains if gains is None else gains, float)
        self.followed, self.sensors = np.array(loop.pairing or range(loop.targets)), loop.sensors

    def __call__(self, step, observation):
        reading, (proportional, integral, derivative) = observation[self.followed], self.gains
        if step == 0:
            self.total, self.last = np.array(self.usual, float), reading
        error = observation[self.sensors + self.followed] - reading
        direct, self.last = proportional * error + derivative * (self.last - reading), reading
        wanted = direct + self.total + integral * error
        winds_up = (wanted - np.clip(wanted, *self.box)) * integral * error > 0
        self.total = self.total + integral * error * ~winds_up
        return np.clip(direct + self.total, *self.box)


def tuned_gains(loop: Loop, kind: type[PID] = PID) -> np.ndarray:
    """From 300 trials on the true plant, within its limits and with a small cost on moving the actions."""
    timid, present = np.array(loop.gains, float), loop.error_under(kind(loop), 1000)
    timid[2] = np.where(timid[2] == 0, 0.3 * timid[0], timid[2])  # so that a derivative can be found

    def loss(logs):
        error = loop.error_under(kind(loop, timid * np.exp(logs).reshape(timid.shape)), 1000)
        moves = np.abs(np.diff(loop.trials[-1]["played"], axis=0)) / np.ptp(loop.box, axis=0)
        return error / present + moves.mean() + 10 * loop.crossed(-1)

    options = {"maxfev": 300, "initial_simplex": np.eye(timid.size + 1, timid.size)}
    best = optimize.minimize(loss, np.zeros(timid.size), method="Nelder-Mead", options=options).x
    return timid * np.exp(best).reshape(timid.shape)


class LinearMPC:
    """Least squares for the model, a filtered bias against offsets, and bounded least squares 40 steps ahead.

    With `is_absolute` it minimises the absolute error, on which it is scored, by iteratively reweighted least squares.
    """

    AHEAD = 40
    REWEIGHTINGS = 3
    # As shares of the readings' range: the error that weighs as in the squared cost, and the least that counts.
    USUAL_ERROR, LEAST_ERROR = 0.1, 0.01

    def __init__(self, loop: Loop, trials: list[dict], lags: int, has_preview: bool = False, is_absolute: bool = False):
        self.has_preview, self.is_absolute = has_preview, is_absolute
        self.loop, self.lags, rows, reached = loop, lags, [], []
        for trial in trials:
            readings, played = np.array(trial["seen"])[:, : loop.sensors], np.array(trial["played"])
            for t in range(lags, len(played)):
                rows.append(np.concatenate([readings[t - lags : t + 1], played[t - lags : t + 1], [1]], None))
                reached.append(readings[t + 1])
        self.weights = np.linalg.lstsq(np.array(rows), np.array(reached), rcond=1e-10)[0]
        width = len(loop.usual)
        rest = np.zeros((lags + 1, loop.sensors)), np.zeros((lags, width))
        pulses = np.eye(self.AHEAD * width).reshape(-1, self.AHEAD, width)
        self.scale = np.ptp(np.array(trials[0]["seen"])[:, : loop.targets], axis=0).max()
        responses = np.transpose([self._run(*rest, pulse, -self.weights[-1]) for pulse in pulses]) / self.scale
        self.penalty = 0.1 / np.ptp(loop.box, axis=0)
        moves = np.kron(np.eye(self.AHEAD) - np.eye(self.AHEAD, k=-1), np.diag(self.penalty))
        self.matrix = np.concatenate([responses, moves])

    def _run(self, readings, played, plan, bias):
        readings, played = np.concatenate([readings, np.empty((len(plan), len(bias)))]), np.concatenate([played, plan])
        for t in range(len(plan)):
            window = slice(t, t + self.lags + 1)
            readings[window.stop] = np.concatenate([readings[window], played[window], [1]], None) @ self.weights + bias
        return readings[self.lags + 1 :, : self.loop.targets].ravel()

    def __call__(self, step, observation):
        loop, reading, width = self.loop, observation[: self.loop.sensors], len(self.loop.usual)
        if step == 0:
            self.readings, self.played = (np.tile(each, (self.lags + 1, 1)) for each in (reading, loop.usual))
            self.bias = 0 * reading
        else:
            predicted = np.concatenate([self.readings, self.played, [1]], None) @ self.weights
            self.bias = 0.8 * self.bias + 0.2 * (reading - predicted)
            self.readings = np.concatenate([self.readings[1:], [reading]])
        free = self._run(self.readings, self.played[1:], np.zeros((self.AHEAD, width)), self.bias)
        later = [loop.schedule(min(step + 1 + t, loop.horizon)) for t in range(self.AHEAD * self.has_preview)]
        errors = ((np.ravel(later) if later else np.tile(observation[loop.sensors :], self.AHEAD)) - free) / self.scale
        wanted = np.concatenate([errors, self.penalty * self.played[-1], np.zeros((self.AHEAD - 1) * width)])
        plan = self._solve(wanted, np.ones(len(errors)))
        for _ in range(self.REWEIGHTINGS if self.is_absolute else 0):
            left = errors - self.matrix[: len(errors)] @ plan
            plan = self._solve(wanted, self.USUAL_ERROR / np.hypot(left, self.LEAST_ERROR))
        self.played = np.concatenate([self.played[1:], [plan[:width]]])
        return plan[:width]

    def _solve(self, wanted, error_weights):
        roots = np.sqrt(np.pad(error_weights, (0, len(wanted) - len(error_weights)), constant_values=1))
        bounds = np.tile(self.loop.box, self.AHEAD)
        return optimize.lsq_linear(roots[:, None] * self.matrix, roots * wanted, bounds, method="bvls").x


def best_linear_error(loop: Loop, trials: list[dict], seed: int, has_preview: bool = False) -> float:
    """With the number of lags and the cost that do best on the true plant, of those that keep to the limits."""
    errors, orders = [np.inf], [lags for lags in (0, 2, 7, 15) if 3 * lags < loop.horizon]
    for lags, is_absolute in itertools.product(orders, (False, True)):
        error = loop.error_under(LinearMPC(loop, trials, lags, has_preview, is_absolute), seed)
        errors += [] if loop.crossed(-1) else [error]
    return min(errors)

"""Plans that no gradient leads to: for a cost with several minima, and for integer actions."""

import numpy as np

from gp_control.checks import Array
from gp_control.mpc.shooting import Shooting

SAMPLED_STEPS, FEWEST_SAMPLED = 2304, 24  # of all sampled plans together; and plans


def sample_count(steps: int) -> int:
    return max(FEWEST_SAMPLED, SAMPLED_STEPS // steps)


def plans_about(shooting: Shooting, x: Array, rng: np.random.Generator) -> Array:
    """[steps + 1, n, inputs]: variants of one plan's integer actions, or if it has none, fresh plans."""
    ds, count, is_integer = len(shooting.start), sample_count(shooting.steps), shooting.actuators.is_integer > 0
    actions = x[:-1, None, ds:]
    if not is_integer.any():
        return shooting.replayed(x, shooting.bounds[:, ds:].mean(0) + 0.9 * shooting.noise(count, rng) - actions)
    offsets = np.zeros((shooting.steps, 2 * count, len(is_integer)))
    for a in np.flatnonzero(is_integer).tolist():
        own, (low, high) = np.repeat(actions[..., a, None], count, 1), shooting.bounds[:, ds + a]
        varied = np.concatenate([switches(own, low, high, rng), _retimings(own, rng)], 1)
        offsets[..., a] = varied[..., 0] * (rng.random(2 * count) < 1 / np.sqrt(is_integer.sum()))
    return shooting.replayed(x, offsets)


def switches(actions: Array, low: int, high: int, rng: np.random.Generator) -> Array:
    """Offsets to one integer action [steps, plans, 1], whose values need have no order: a few segments get any."""
    steps, count, _ = actions.shape
    switched = actions
    for share in (1, 0.7, 0.3):
        first = rng.integers(steps, size=count) * (rng.random(count) < 0.5)
        length = (2 * steps) ** rng.random(count) * (1 + steps * (rng.random(count) < 0.3))
        since = np.arange(steps)[:, None] - first
        is_switched = (since >= 0) & (since < length) & (rng.random(count) < share)
        switched = np.where(is_switched[..., None], rng.integers(low, high + 1, (count, 1)), switched)
    return switched - actions


def _retimings(actions: Array, rng: np.random.Generator) -> Array:
    """Likewise: a segment comes a step or two sooner or later."""
    steps, count, _ = actions.shape
    times, first = np.arange(steps)[:, None], np.floor(steps ** rng.random(count)) - 1
    is_moved = (times >= first) & (times < first + (2 * steps) ** rng.random(count))
    sources = (times + is_moved * rng.choice([-2, -1, 1, 2], count)).clip(0, steps - 1)
    return np.take_along_axis(actions, sources[..., None], 0) - actions


def rounded(shooting: Shooting, relaxed: Array) -> Array:
    """A plan whose integer actions add up to those of a relaxed one: sum-up rounding, looking one hold ahead."""
    ds, actuators, x = len(shooting.start), shooting.actuators, relaxed.copy()
    for a in np.flatnonzero(actuators.is_integer).tolist():
        wanted, hold, (low, high) = relaxed[:, ds + a].tolist(), int(actuators.holds[a]), shooting.bounds[:, ds + a]
        value, held, owed = actuators.previous[a], actuators.held[a], 0.0
        for t in range(shooting.steps):
            ahead = wanted[t : t + hold]
            best = min(max(round((owed + sum(ahead)) / len(ahead)), low), high)
            if np.isnan(value) or (held >= hold and best != value):
                value, held = best, 0
            x[t, ds + a], held, owed = value, held + 1, owed + wanted[t] - value
    return shooting.replayed(x, np.zeros((shooting.steps, 1, x.shape[1] - ds)))[:, 0]

"""Which part of the unbounded state space the oracle's grid must cover."""

import numpy as np
import torch

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp.process import MDP

LUCK = 3.0  # standard deviations of noise that each step is allowed in its favour
MOST_STEPS_FOLLOWED = 100
FARTHEST = 1e6  # times the usual box; only unstable dynamics get there
SCANNED_POINTS = {1: 2**15, 2: 2**16, 3: 2**18}  # per shell, by the number of states
SHELL_GROWTH = 3.0


def reachable_box(mdp: MDP, usual: Box, rng: np.random.Generator) -> Box:
    """Generously, all that an episode can visit: each step's box holds what f makes of the box before it."""
    task = mdp.task
    luck = np.full(task.state_dim, LUCK * task.noise_std)
    corners, growth = np.array([-luck, luck]), np.zeros((2, task.state_dim))
    followed, farthest = min(task.horizon - 1, MOST_STEPS_FOLLOWED), FARTHEST * np.max(usual)
    for _ in range(followed):
        states, actions = (torch.from_numpy(_with_faces(box, 64, rng)).float() for box in (corners, mdp.control_box))
        means = mdp.dynamics.tabulate(states, actions).flatten(1).numpy()
        wider = np.array([np.minimum(corners[0], means.min(1) - luck), np.maximum(corners[1], means.max(1) + luck)])
        corners, growth = wider.clip(-farthest, farthest), wider - corners
    low, high = (corners + mdp.scales.steps_add_up * (task.horizon - 1 - followed) * growth).clip(-farthest, farthest)
    return low, high


def paying_box(mdp: MDP, box: Box, reach: Box, *, margin: float, rng: np.random.Generator) -> Box:
    """`box`, widened until no state in reach pays more than the nearest state inside, which a grid takes for it."""
    states, actions, rewards = _scan(mdp, box, reach, rng)
    usual = np.median(rewards[: SCANNED_POINTS[mdp.task.state_dim]])
    tolerance = 1e-3 * (rewards.max() - usual) + 1e-12 * abs(usual)
    for attempt in range(20):
        outside = np.flatnonzero(~contains(box, states))
        gains = rewards[outside] - mdp.reward(states[outside].clip(*box), actions[outside])
        if not (gains > tolerance).any():
            break
        best = states[outside[gains >= 0.9 * gains.max()]]
        # One peak at a time, unless they never end.
        box = widened(box, best[[np.abs(best).max(1).argmin()]] if attempt < 10 else best, margin)
    return box


def contains(box: Box, states: Array) -> Array:
    return np.asarray(((box[0] <= states) & (states <= box[1])).all(-1))


def widened(box: Box, states: Array, margin: float) -> Box:
    return np.minimum(box[0], states.min(0) - margin), np.maximum(box[1], states.max(0) + margin)


def scaled_within(box: Box, factor: float, reach: Box) -> Box:
    """`box` times `factor` about the origin, but not past `reach` unless it was so already."""
    return np.minimum(box[0], np.maximum(factor * box[0], reach[0])), np.maximum(
        box[1], np.minimum(factor * box[1], reach[1])
    )


def _scan(mdp: MDP, box: Box, reach: Box, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Random states, actions and their rewards: in `box`, then in ever larger shells out to `reach`."""
    count = SCANNED_POINTS[mdp.task.state_dim]
    parts: list[tuple[Array, Array, Array]] = []
    while True:
        states = rng.uniform(*box, (count, mdp.task.state_dim))
        actions = _with_faces(mdp.control_box, count, rng)
        try:
            with np.errstate(all="ignore"):
                parts.append((states, actions, mdp.reward(states, actions)))
        except ValueError:  # a reward may overflow where only an unstable draw could go
            if not parts:
                raise
            break
        if contains(box, np.array(reach)).all():
            break
        box = scaled_within(box, SHELL_GROWTH, reach)
    states, actions, rewards = map(np.concatenate, zip(*parts, strict=True))
    return states, actions, rewards


def _with_faces(box: Box | Array, count: int, rng: np.random.Generator) -> Array:
    """Random points of a box, many of them on its faces and corners, where extremes tend to lie."""
    return box[0] + (box[1] - box[0]) * rng.uniform(-0.25, 1.25, (count, len(box[0]))).clip(0, 1)

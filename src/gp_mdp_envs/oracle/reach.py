"""Which part of the unbounded state space the oracle's grid must cover."""

import itertools

import numpy as np

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.extent import is_sized_by_prior, reach_by_step, with_faces

MOST_STEPS_FOLLOWED = 100
FARTHEST = 1e6  # times the usual box; only unstable dynamics get there
SCANNED_POINTS = {1: 2**15, 2: 2**16, 3: 2**18}  # per shell, by the number of states
SHELL_GROWTH = 3.0


def reachable_box(mdp: MDP, usual: Box, rng: np.random.Generator) -> Box:
    """Generously, all that an episode can visit."""
    task, farthest = mdp.task, FARTHEST * np.abs(usual).max()
    followed = min(task.horizon - 1, MOST_STEPS_FOLLOWED)
    boxes = list(itertools.islice(reach_by_step(mdp, farthest, rng), followed + 1))
    growth = mdp.scales.steps_add_up * (task.horizon - 1 - followed) * (boxes[-1] - boxes[max(0, followed - 1)])
    low, high = task.bounded(boxes[-1] + growth).clip(-farthest, farthest)
    return low, high


def paying_box(mdp: MDP, box: Box, reach: Box, *, margin: Array | float, rng: np.random.Generator) -> Box:
    """`box`, widened until no state in reach pays more than the nearest state inside, which a grid takes for it.

    A box that play has chosen has left out what is only as good, such as an angle's next turn. So it is widened only
    for what pays more than all inside.
    """
    states, actions, rewards = _scan(mdp, box, reach, rng)
    usual = np.median(rewards[: SCANNED_POINTS[mdp.task.state_dim]])
    tolerance = 1e-3 * (rewards.max() - usual) + 1e-12 * abs(usual)
    for attempt in range(20):
        outside = np.flatnonzero(~contains(box, states))
        if is_sized_by_prior(mdp.task):
            gains = rewards[outside] - mdp.reward(states[outside].clip(*box), actions[outside])
        else:
            gains = rewards[outside] - np.delete(rewards, outside).max() - 10 * tolerance
        if not (gains > tolerance).any():
            break
        best = states[outside[gains >= 0.9 * gains.max()]]
        # One peak at a time, unless they never end.
        box = widened(box, best[[np.abs(best - mdp.task.start[0]).max(1).argmin()]] if attempt < 10 else best, margin)
    return box


def centre_of(mdp: MDP, box: Box) -> Array:
    """What `box` grows about. A prior's lies around the origin."""
    return 0 * box[0] if is_sized_by_prior(mdp.task) else (box[0] + box[1]) / 2


def contains(box: Box, states: Array) -> Array:
    return np.asarray(((box[0] <= states) & (states <= box[1])).all(-1))


def widened(box: Box, states: Array, margin: Array | float) -> Box:
    return np.minimum(box[0], states.min(0) - margin), np.maximum(box[1], states.max(0) + margin)


def narrowed(task: Task, box: Box, margin: Array | float) -> Box:
    """On each side that is not a bound of the task."""
    least, most = task.state_bounds or (-np.inf, np.inf)
    return box[0] + margin * (box[0] > least), box[1] - margin * (box[1] < most)


def scaled_within(box: Box, factor: float | Array, reach: Box, centre: Array) -> Box:
    """`box` times `factor` about `centre`, but not past `reach` unless it was so already."""
    low, high = (centre + factor * (corner - centre) for corner in box)
    return np.minimum(box[0], np.maximum(low, reach[0])), np.maximum(box[1], np.minimum(high, reach[1]))


def _scan(mdp: MDP, box: Box, reach: Box, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Random states, actions and their rewards: in `box`, then in ever larger shells out to `reach`."""
    count = SCANNED_POINTS[mdp.task.state_dim]
    parts: list[tuple[Array, Array, Array]] = []
    while True:
        states = rng.uniform(*box, (count, mdp.task.state_dim))
        actions = with_faces(mdp.control_box, count, rng)
        try:
            with np.errstate(all="ignore"):
                parts.append((states, actions, mdp.reward(states, actions)))
        except ValueError:  # a reward may overflow where only an unstable draw could go
            if not parts:
                raise
            break
        if contains(box, np.array(reach)).all():
            break
        box = scaled_within(box, SHELL_GROWTH, reach, centre_of(mdp, box))
    states, actions, rewards = map(np.concatenate, zip(*parts, strict=True))
    return states, actions, rewards

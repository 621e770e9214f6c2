"""V* by backward induction, with an error that comes from checks of the solve."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from gp_mdp_envs.checks import Array, Box
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.scales import scales_of
from gp_mdp_envs.oracle import audit
from gp_mdp_envs.oracle.reach import centre_of, contains, narrowed, paying_box, reachable_box, scaled_within, widened
from gp_mdp_envs.oracle.rough import RoughPolicy
from gp_mdp_envs.oracle.solutions import GridSolution
from gp_mdp_envs.planners.extent import is_sized_by_prior
from gp_mdp_envs.planners.grid.layout import (
    Layout,
    Resolution,
    StateSizes,
    action_points_for,
    planning_resolution,
    state_points_for,
)
from gp_mdp_envs.planners.grid.policy import GridPolicy
from gp_mdp_envs.seeding import Stream, generator

# By the number of states, or of actions. Counts of points are per axis.
STATES = {1: StateSizes(0.2, 2001, 8), 2: StateSizes(0.8, 161, 6), 3: StateSizes(1.0, 45, 3)}
OWN_STATES = STATES | {2: StateSizes(0.8, 241, 4)}  # physical systems have little noise beside their range
ACTION_POINTS, ROUGH_ACTION_POINTS = {1: 129, 2: 25, 3: 11}, {1: 513, 2: 65, 3: 11}
ZOOM_POINTS, SEARCH_ZOOMS = {1: 15, 2: 5, 3: 3}, {1: 2, 2: 2, 3: 4}
# With no derivative and up to two states: the grid, how many of its nodes are searched, and the layout's own lattice.
ROUGH_STATES, ROUGH_NODES, REWARD_POINTS = {1: StateSizes(0.1, 2001, 1), 2: StateSizes(0.28, 321, 2)}, 12_000, 5
MOST_ROUGH_ACTIONS = 65**2
MOST_PAIRS = 3e7  # of a state and an action
COARSER = 0.6  # the resolution of the second solve
AUDITED_EPISODES, SEARCHED_EPISODES = 16, 6
MOST_WIDENINGS = 3
MOST_ROOM, INSET = 4.0, 0.04  # where no prior sizes the grid: times, and as a share of, the width of good play

# As shares of what is at stake: the horizon times the spread of the rewards.
NEGLIGIBLE, WORTH_WIDENING, TOO_LARGE = 1e-3, 5e-3, 0.05
# As shares of the most that actions change the reward.
NEEDLE, TALL_NEEDLE = 0.02, 0.25


@dataclass(frozen=True)
class _Attempt:
    policy: GridPolicy
    needle: audit.Needle
    play: audit.Play
    values: Array
    """The mean of V over start states, by the steps left."""

    @property
    def value(self) -> float:
        return float(self.values[-1])

    @property
    def stake(self) -> float:
        layout, reward = self.policy.layout, self.policy.mdp.reward
        # With other actions too, or there would be nothing at stake where the best ones cost nothing.
        states = torch.from_numpy(self.play.states.reshape(-1, reward.state_dim))
        others = reward.tabulate(states[:: len(states) // 64 + 1], layout.backup_lattice.points.double())
        least = min(reward(self.play.states, self.play.actions).min(), float(others.quantile(0.5, dim=1).min()))
        return max(layout.steps * (float(layout.rewards.max()) - least), abs(self.value), 1e-300)


def solve_on_grid(mdp: MDP, resolution: float) -> GridSolution:
    rng = generator(0, Stream.ORACLE)
    usual, inset, reach = _first_box(mdp, rng)
    margin = 3 * (float(inset.max()) if is_sized_by_prior(mdp.task) else inset) + 4 * mdp.task.noise_std
    box = paying_box(mdp, usual, reach, margin=margin, rng=rng)
    rival = _play_of_wider_planner(mdp, box, reach, rng)
    for widenings in range(MOST_WIDENINGS + 1):
        attempt = _attempt(mdp, box, resolution, rng)
        witness = _contradicting_play(attempt, rival)
        strays = witness is not None and not contains(box, witness.states).all()
        if witness is None or not strays or widenings == MOST_WIDENINGS:
            break
        box = widened(box, witness.states.reshape(-1, mdp.task.state_dim), margin)

    sizes = attempt.policy.layout.resolution
    coarse = _policy(mdp, narrowed(mdp.task, box, inset), sizes, COARSER, like=attempt.policy)
    checked_by_solving = _error_from_coarser(attempt, coarse)
    own = attempt.play
    checked_by_playing = abs(own.mean_return - attempt.value) + own.standard_error
    checked_by_playing += audit.gain_from_other_actions(attempt.policy, own, rng)
    beaten = 0.0 if rival is None else rival.mean_return - 2 * rival.standard_error - attempt.value
    hidden = mdp.task.horizon * attempt.needle.height if attempt.needle.share > NEEDLE else 0.0
    error = max(checked_by_solving, checked_by_playing, beaten) + hidden + 1e-5 * np.abs(attempt.values).max()

    doubt = ""
    if strays:
        doubt = "its episodes leave any grid that it tried"
    elif attempt.needle.share > TALL_NEEDLE and hidden > WORTH_WIDENING * attempt.stake:
        doubt = "the reward has peaks too narrow for its lattice of actions"
    elif error > TOO_LARGE * attempt.stake * (1 if mdp.scales.smoothness > 1 else 6):
        doubt = "its grid is too coarse for these dynamics, this reward or so little noise"
    return GridSolution(attempt.policy, value=attempt.value, error=float(error), doubt=doubt)


def _first_box(mdp: MDP, rng: np.random.Generator) -> tuple[Box, Array, Box]:
    """A box; by how much the second solve's is narrower; and all that is in reach."""
    if is_sized_by_prior(mdp.task):
        usual, narrower = (scales_of(mdp.task, deviations=deviations).box for deviations in (4.5, 4.0))
        assert usual is not None and narrower is not None
        return usual, usual[1] - narrower[1], reachable_box(mdp, usual, rng)
    played, sizes = mdp.scales.box, STATES[mdp.task.state_dim]
    assert played is not None
    # Poorer players go further, so the points that the noise leaves over are spent on covering them.
    widths, reach = played[1] - played[0], reachable_box(mdp, played, rng)
    factors = (sizes.most * sizes.spacing * mdp.task.noise_std / widths).clip(1, MOST_ROOM)
    return scaled_within(played, factors, reach, centre_of(mdp, played)), INSET * widths, reach


def _attempt(mdp: MDP, box: Box, resolution: float, rng: np.random.Generator) -> _Attempt:
    ds, da = mdp.task.state_dim, mdp.task.action_dim
    states = (ROUGH_STATES if _is_rough(mdp) else STATES if mdp.task.prior else OWN_STATES)[ds]
    state_points = state_points_for(mdp, box, states)
    most_actions = MOST_ROUGH_ACTIONS if _is_rough(mdp) else MOST_PAIRS / state_points**ds
    affordable = min(int(most_actions ** (1 / da)), audit.SCANNED_ACTIONS + 1)
    usual = (ROUGH_ACTION_POINTS if mdp.scales.smoothness < 1 else ACTION_POINTS)[da]
    points = min(action_points_for(mdp, usual, most=affordable), affordable)
    # The coarser solve should see every peak too, or it would only say that the two differ.
    while points < affordable and audit.tallest_needle(mdp, box, _scaled(points, COARSER), rng).share > NEEDLE:
        points = min(2 * points - 1, affordable)
    interpolates = audit.can_interpolate(mdp, box, points, rng)
    sizes = Resolution(
        state_points=state_points,
        action_points=REWARD_POINTS if _is_rough(mdp) else points,
        backup_zooms=3 if interpolates else 5,
        interpolates=interpolates,
        search_points=points,
        search_starts=3,
        search_zooms=SEARCH_ZOOMS[da],
        zoom_points=ZOOM_POINTS[da],
        upsampling=states.upsampling,
    )
    policy = _policy(mdp, box, sizes, resolution)
    needle = audit.tallest_needle(mdp, box, policy.layout.resolution.search_points, rng)
    episodes = AUDITED_EPISODES * (4 if _is_rough(mdp) else 1)  # a rough V takes less of the luck off
    return _Attempt(policy, needle, audit.play(policy, episodes, rng), _start_values(policy))


def _is_rough(mdp: MDP) -> bool:
    return mdp.scales.smoothness < 1 and mdp.task.state_dim in ROUGH_STATES


def _scaled(points: int, factor: float) -> int:
    return max(3, 2 * round(factor * (points - 1) / 2) + 1)


def _policy(mdp: MDP, box: Box, sizes: Resolution, factor: float, *, like: GridPolicy | None = None) -> GridPolicy:
    """With `factor` times the points per axis. It looks between the nodes where that matters, or where `like` did."""
    scaled = replace(
        sizes,
        state_points=_scaled(sizes.state_points, factor),
        action_points=_scaled(sizes.action_points, factor),
        search_points=_scaled(sizes.search_points, factor),
    )
    layout = Layout(mdp, box, scaled, steps=mdp.task.horizon, device=torch.device("cpu"))
    if like is None or like.layout.reward_detail is not None:
        detail = audit.reward_detail(mdp, layout.grid, layout.rewards, layout.backup_lattice.points)
        spread = layout.rewards.max() - layout.rewards.median()
        if like is not None or detail.abs().max() > NEGLIGIBLE * spread:
            layout.reward_detail = detail
    if _is_rough(mdp):
        return RoughPolicy(mdp, layout, nodes=round(ROUGH_NODES * factor**mdp.task.state_dim), effort=factor)
    return GridPolicy(mdp, layout)


def restored_policy(mdp: MDP, layout: Layout, values: torch.Tensor) -> GridPolicy:
    """That of a solve at the default resolution, given the values that it found."""
    if _is_rough(mdp):
        return RoughPolicy(mdp, layout, nodes=ROUGH_NODES, effort=1.0, values=values)
    return GridPolicy(mdp, layout, values)


def _start_values(policy: GridPolicy) -> Array:
    layout, (mean, std) = policy.layout, policy.mdp.task.start
    if not std.any():  # a search there is better than any interpolation
        horizon = policy.mdp.task.horizon
        return np.r_[0, policy.v(np.arange(horizon)[::-1].copy(), np.tile(policy.mdp.task.bounded(mean), (horizon, 1)))]
    values = np.concatenate(
        [layout.grid.mean_around(each, mean[None], layout.grid.smoothing(std)) for each in policy.values]
    )
    if layout.reward_detail is not None and policy.mdp.task.start_std is None:
        values[1:] += float(layout.grid.look_up(layout.reward_detail, layout.reward_detail.new_tensor(mean[:, None])))
    return values


def _play_of_wider_planner(mdp: MDP, box: Box, reach: Box, rng: np.random.Generator) -> audit.Play | None:
    """A quick planner that sees beyond `box`, in case a detour out there pays. None if nothing can get there."""
    if contains(box, np.array(reach)).all():
        return None
    wider = scaled_within(box, 2.0, reach, centre_of(mdp, box))
    sizes = planning_resolution(mdp, wider, state_points=None, action_points=None)
    layout = Layout(mdp, wider, sizes, steps=mdp.task.horizon, device=torch.device("cpu"))
    return audit.play(GridPolicy(mdp, layout), AUDITED_EPISODES // 2, rng)


def _contradicting_play(attempt: _Attempt, rival: audit.Play | None) -> audit.Play | None:
    """The solve's own policy if it does not earn the value, or the rival if it earns more."""
    own, tolerance = attempt.play, WORTH_WIDENING * attempt.stake
    if abs(own.mean_return - attempt.value) + own.standard_error > tolerance and not (
        contains(attempt.policy.layout.grid.box, own.states).all()
    ):
        return own
    return rival if rival and rival.mean_return - 3 * rival.standard_error > attempt.value + tolerance else None


def _error_from_coarser(attempt: _Attempt, coarse: GridPolicy) -> float:
    # The largest difference over all horizons, since at any one horizon errors can cancel by chance.
    values = _start_values(coarse)
    difference = np.abs(attempt.values[: len(values)] - values[: len(attempt.values)]).max()
    if isinstance(coarse, RoughPolicy):  # its backups search f itself, down to the finest waves
        return float(difference) + 2 * attempt.play.standard_error  # both solves sample V, and can agree by luck
    # Errors shrink like spacing^order, so this much of the difference is still to come.
    shrinking = math.pow(COARSER, min(1.0, coarse.mdp.scales.smoothness))
    missed = audit.missed_by_backups(attempt.policy, attempt.play.states[:, :SEARCHED_EPISODES])
    return float(max(1.0, shrinking / (1 - shrinking)) * difference + 2 * missed)

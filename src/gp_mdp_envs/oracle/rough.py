"""A solve for dynamics with no derivative. Their V* and best actions have detail at every scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import product
from gp_mdp_envs.functions.cpu import gather, row_argmax
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.oracle.reach import centre_of
from gp_mdp_envs.planners.grid.layout import Layout
from gp_mdp_envs.planners.grid.policy import GridPolicy


class Beam(NamedTuple):
    """At each level, the best `starts` actions so far are each surrounded by a finer lattice of `points` per axis."""

    levels: int
    starts: int
    points: int


BEAMS = {1: Beam(1, 32, 25), 2: Beam(2, 16, 7), 3: Beam(4, 12, 3)}  # by the number of actions
ROUNDS = (0.1, 0.2, 0.3, 0.25, 0.15)  # shares of the nodes that are searched
ELSEWHERE = 0.2  # the weight of the states that any agent reaches, beside those that the best policy does
MOST_REPEATS, SETTLED = 8, 3e-4  # a share of the horizon times the spread of the rewards
STATES_AT_ONCE, KEPT_ACTIONS = 256, 192


class Tried(NamedTuple):
    """Actions at some states: [n, m, da], [ds, n, m], [n, m] and [n, m]."""

    actions: Tensor
    means: Tensor
    rewards: Tensor
    scores: Tensor


class Batch(NamedTuple):
    """The nodes that one round searched, and their best actions: [n], [ds, n, m] and [n, m]."""

    nodes: Array
    means: Tensor
    rewards: Tensor


class RoughPolicy(GridPolicy):
    """The grid is very fine, and only `nodes` of its nodes are searched. The others take after the nearest of those.

    Each round solves, sees where that policy goes, and searches more nodes there. Then the oldest searches are
    repeated until the values settle.
    """

    @torch.inference_mode()
    def __init__(self, mdp: MDP, layout: Layout, *, nodes: int, effort: float, values: Tensor | None = None) -> None:
        self.layout, self._blurred = layout, {}
        self._act_on(mdp, mdp.dynamics, None)
        beam, grid = BEAMS[mdp.task.action_dim], layout.grid
        self._beam = beam._replace(starts=max(2, round(effort * beam.starts)))
        if values is not None:
            self.values = values
            return
        self.values = layout.rewards.amax(1) * torch.arange(layout.steps + 1).clamp(max=1)[:, None]
        indices = np.indices([grid.points] * grid.dim).reshape(grid.dim, -1) - grid.points // 2
        divisor = np.bitwise_or.reduce(indices) | 32
        stands_for = (divisor & -divisor).astype(float) ** grid.dim  # coarser lattices of nodes come first
        spread = float(np.max(grid.box[1] - grid.box[0])) / 7
        elsewhere = (
            (-0.5 * ((grid.states - grid.states.new_tensor(centre_of(mdp, grid.box))) / spread).square().sum(1))
            .softmax(0)
            .numpy()
        )
        batches, visits = list[Batch](), 0 * elsewhere
        for number, share in enumerate(ROUNDS):
            need = stands_for * (visits + ELSEWHERE * elsewhere)
            if number == 1:  # the first round knew only the reward, and so not which actions to refine
                batches = []
            for batch in batches:
                need[batch.nodes] = -1
            count = len(need) if len(need) <= nodes else round(share * nodes)
            if not len(new := np.argsort(-need, kind="stable")[: min(count, np.sum(need >= 0))]):
                break
            batches.append(self._batch(new))
            visits = self._solve(batches)
        # Older batches chose their actions for values that have since moved, the first two most of all.
        settled = SETTLED * layout.steps * float(layout.rewards.max() - layout.rewards.min())
        for number in range(1, MOST_REPEATS + 1):
            before = self.values[-1].clone()
            batches = [*batches[1:], self._batch(batches[0].nodes)]
            visits = self._solve(batches)
            if number >= min(2, len(batches)) and abs(visits @ (self.values[-1] - before).numpy()) <= settled:
                break

    def _batch(self, nodes: Array) -> Batch:
        means, rewards = zip(*map(self._candidates, self.layout.grid.states[nodes].split(STATES_AT_ONCE)), strict=True)
        return Batch(nodes, torch.cat(means, 1), torch.cat(rewards))

    def _candidates(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The means and rewards of actions that are near the best with any number of steps left."""
        steps = self.layout.steps
        lefts = sorted({max(0, min(left, steps - 1)) for left in (0, 1, 2, steps - 2, steps - 1)})
        blurred = torch.stack([self._blur_of(left) for left in lefts]).flatten(1)
        tops: Tensor | None = None  # of the lattice

        def score(means: Tensor, rewards: Tensor) -> Tensor:
            nonlocal tops
            cells, scores = self.layout.grid.nearest_(means.clone()), rewards.new_empty(len(lefts), *rewards.shape)
            for values, out in zip(blurred, scores, strict=True):
                gather(values, cells, out=out)
            scores += rewards
            tops = scores.amax(2, keepdim=True) if tops is None else tops
            # With no step left, and a reward that ignores them, all actions would tie at the top.
            first = int(len(lefts) > 1 and self.layout.rewards.shape[1] == 1)
            return (scores - tops)[first:].amax(0)

        lattice, *finer = self._search(states, score)
        kept = [_best_of([lattice], KEPT_ACTIONS // 2), _best_of(finer, KEPT_ACTIONS // 2)]
        return torch.cat([each.means for each in kept], 2), torch.cat([each.rewards for each in kept], 1)

    def _solve(self, batches: list[Batch]) -> Array:
        """Set the values, and return the share of its steps that their policy spends at each node."""
        searched = np.concatenate([batch.nodes for batch in batches])
        means, rewards = torch.cat([batch.means for batch in batches], 1), torch.cat([each.rewards for each in batches])
        grid, own_rewards, rows = self.layout.grid, self.layout.rewards.amax(1), torch.arange(len(searched))
        number = np.full([grid.points] * grid.dim, -1)
        number.ravel()[searched] = rows
        nearest = ndimage.distance_transform_edt(number < 0, return_distances=False, return_indices=True)
        model = torch.from_numpy(number[tuple(nearest)].ravel())
        cells, scores, moves, self._blurred = grid.nearest_(means.clone()), torch.empty_like(rewards), [], {}
        for left in range(self.layout.steps):
            gather(blurred := self._blur_of(left), cells, out=scores)
            best = row_argmax(scores.add_(rewards))
            values = rewards[rows, best] + grid.look_up(blurred, means[:, rows, best])
            self.values[left + 1] = own_rewards + (values - own_rewards[searched])[model]
            moves.append(grid.nearest_(means[:, rows, best], fine=False).numpy())
        widths = self.mdp.task.noise_std * (grid.points - 1) / (grid.box[1] - grid.box[0])
        start = means.new_tensor(self.mdp.task.start[0][:, None])
        aims = np.bincount(grid.nearest_(start, fine=False), minlength=number.size).astype(float)
        visits = np.zeros(number.size)
        for move in reversed(moves):
            visits += (here := ndimage.gaussian_filter(aims.reshape(number.shape), widths).ravel())
            aims = np.bincount(move[model], here, minlength=number.size)
        # Wider, as the next policy will aim a little differently.
        return ndimage.gaussian_filter(visits.reshape(number.shape), widths).ravel() / len(moves)

    @torch.inference_mode()
    def _best_controls(self, steps: int | Array, states: Array) -> Array:
        found = []
        for rows in np.array_split(np.arange(len(states)), len(states) // STATES_AT_ONCE + 1):
            when = steps[rows] if isinstance(steps, np.ndarray) else steps
            tried = self._search(self._tensor(states[rows]), lambda means, paid, h=when: self._future(h, means) + paid)
            found.append(_best_of(tried, 1).actions[:, 0])
        return torch.cat(found).double().numpy()

    def _search(self, states: Tensor, score: Callable[..., Tensor]) -> list[Tried]:
        """The lattice, and each level of the beam. f itself is evaluated: it has nothing to interpolate."""
        lattice, beam, reward = self.layout.search_lattice, self._beam, self.mdp.reward
        (low, high), spacing, count = lattice.box, lattice.spacing, len(states)

        def tried(actions: Tensor, means: Tensor) -> Tried:
            asked = actions[:, :1] if reward.ignores_actions else actions
            x = torch.cat([states[:, None].expand(-1, asked.shape[1], -1), asked], 2)
            rewards = reward.evaluate(x.flatten(0, 1)).view(count, -1).expand(means.shape[1:])
            return Tried(actions, means, rewards, score(means, rewards))

        levels = [tried(lattice.points.expand(count, -1, -1), self._dynamics.tabulate(states, lattice.points))]
        for _ in range(beam.levels):
            spacing = spacing / beam.points
            offsets = spacing * product([torch.arange(beam.points) - beam.points // 2] * len(low))
            starts = _best_of(levels[-1:], beam.starts).actions.clamp(low - offsets[0], high + offsets[0])
            x = torch.cat([states[:, None].expand(-1, starts.shape[1], -1), starts], 2)
            means = self._dynamics.around(x.flatten(0, 1), offsets).reshape(states.shape[1], count, -1)
            levels.append(tried((starts[:, :, None] + offsets).flatten(1, 2).clamp_(low, high), means))
        return levels


def _best_of(levels: list[Tried], count: int) -> Tried:
    actions, means, rewards, scores = (
        parts[0] if len(parts) == 1 else torch.cat(parts, dim)
        for parts, dim in zip(zip(*levels, strict=True), (1, 2, 1, 1), strict=True)
    )
    scores, best = scores.topk(min(count, scores.shape[1]), sorted=False)
    return Tried(
        actions.take_along_dim(best[..., None], 1), means.take_along_dim(best[None], 2), rewards.gather(1, best), scores
    )

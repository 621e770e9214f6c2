"""The policy of a grid solve. Actions are chosen afresh at the real state, never read off the grid."""

import copy

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, all_pairs, interpolate, product
from gp_mdp_envs.functions.lattices import tabulating
from gp_mdp_envs.mdp.planning import Solved
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward, WithBonus
from gp_mdp_envs.planners.grid.induction import backward_induction
from gp_mdp_envs.planners.grid.layout import Layout
from gp_mdp_envs.planners.search import zoom

CACHED_ENTRIES = 2**26  # of blurred values, which scoring an episode asks for at every step
SEARCHED_AT_ONCE = 2**19


class GridPolicy(Solved):
    """Q_h(s, a) = r(s, a) + E V_{h+1}(f(s, a) + noise), with r and f evaluated at (s, a) itself.

    `steps` is one step for all rows, or an array with a step for each.
    """

    @torch.inference_mode()
    def __init__(self, mdp: MDP, layout: Layout, values: Tensor | None = None) -> None:
        self.layout, table = layout, None
        if isinstance(mdp.reward, WithBonus):
            table, self.layout = bonus_table(mdp.reward, layout), copy.copy(layout)
            self.layout.rewards = layout.rewards + layout.backup_lattice.repeated(table)
        self._act_on(mdp, mdp.stand_in(layout.grid.box), table)
        self._blurred: dict[int, Tensor] = {}
        self.values = backward_induction(self._dynamics, self.layout, blur=self._blur) if values is None else values

    def revised(self, mdp: MDP) -> "GridPolicy":
        """With one step of policy improvement: the next step is that of `mdp`, and the values after it are these."""
        new = copy.copy(self)
        new._blurred = self._blurred
        new._act_on(mdp, mdp.dynamics.along_actions(np.ptp(mdp.control_box, axis=0)), None)
        return new

    def _act_on(self, mdp: MDP, dynamics: Function, bonuses: Tensor | None) -> None:
        layout, reward = self.layout, mdp.reward
        self.mdp, self._dynamics = mdp, dynamics
        self._reward = InterpolatedBonus(reward, layout, bonuses) if isinstance(reward, WithBonus) else reward
        is_dense = dynamics.is_cheap or layout.resolution.searches_densely
        self._lattice = (is_dense and layout.dense_lattice) or layout.search_lattice

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_blurred": {}}

    def free_memory(self) -> None:
        self._blurred = {}

    def act(self, step: int, states: Array) -> Array:
        task = self.mdp.task
        if task.outlasts_horizon and step >= task.horizon - 1 and self.layout.rewards.shape[1] == 1:
            # No last action is worth more than another, but a real system goes on: steer it as if a step were left.
            step = task.horizon - 2
        return self._best_controls(step, states)[:, : self.mdp.task.action_dim]

    def v(self, steps: int | Array, states: Array) -> Array:
        """[n, ds] -> [n]."""
        return self.q(steps, np.concatenate([states, self._best_controls(steps, states)], axis=1))

    def expected_returns(self, step: int, states: Array) -> Array:
        """`v`, and for each step that the backups did not reach, what their last one added."""
        task, values = self.mdp.task, self.values
        beyond = max(0, task.horizon - step - min(self.layout.steps, len(values)))
        gains = self.layout.grid.mean_around(values[-1] - values[-2], states)
        return self.v(step, states) + gains * (task.discount ** np.arange(1, beyond + 1)).sum()

    def _best_controls(self, steps: int | Array, states: Array) -> Array:
        search = self._search_densely if self._lattice is self.layout.dense_lattice else self._search_and_zoom
        rows = max(1, SEARCHED_AT_ONCE // len(self._lattice.array))
        if len(states) <= rows:
            return search(steps, states)
        batches = (slice(first, first + rows) for first in range(0, len(states), rows))
        return np.concatenate(
            [search(steps[b] if isinstance(steps, np.ndarray) else steps, states[b]) for b in batches]
        )

    @torch.inference_mode()
    def q(self, steps: int | Array, inputs: Array) -> Array:
        """[n, ds + da] -> [n]."""
        return self._q(steps, self._tensor(inputs)[:, None])[:, 0].cpu().numpy().astype(np.float64)

    @torch.inference_mode()
    def q_table(self, steps: int | Array, states: Array, actions: Tensor) -> Tensor:
        """[n, ds], [A, da] -> [n, A]."""
        rows = self._tensor(states)
        return self._future(steps, self._dynamics.tabulate(rows, actions)) + self._reward.tabulate(rows, actions)

    def _search_densely(self, steps: int | Array, states: Array) -> Array:
        means = torch.from_numpy(self._dynamics.over_actions(states, self._lattice.axes)).to(self.values.device)
        return self._lattice.array[self._lattice_scores(steps, states, means).cpu().numpy().argmax(1)]

    @torch.inference_mode()
    def _search_and_zoom(self, steps: int | Array, rows: Array) -> Array:
        lattice, resolution, states = self._lattice, self.layout.resolution, self._tensor(rows)
        scores = self._lattice_scores(steps, rows, self._dynamics.tabulate(states, lattice.points))
        best, _ = zoom(
            lambda tried: self._q(steps, torch.cat([states[:, None].expand(-1, tried.shape[1], -1), tried], -1)),
            lattice.points[scores.topk(resolution.search_starts).indices],
            spacing=lattice.spacing,
            box=lattice.box,
            levels=resolution.search_zooms,
            points=resolution.zoom_points,
        )
        return best.cpu().numpy().astype(np.float64)

    def _lattice_scores(self, steps: int | Array, states: Array, means: Tensor) -> Tensor:
        """Q over the lattice, but for any part that is the same for all actions."""
        future, reward = self._future(steps, means), self._reward
        return future if reward.ignores_actions else future + self._lattice.rewards(reward, self._tensor(states))

    def _q(self, steps: int | Array, x: Tensor) -> Tensor:
        """[n, m, inputs] -> [n, m]."""
        flat = x.flatten(0, 1)
        future = self._future(steps, self._dynamics.evaluate(flat).T.unflatten(1, x.shape[:2]))
        return future.add_(self._reward.evaluate(flat[:, : self.mdp.task.input_dim]).view_as(future))

    def _future(self, steps: int | Array, means: Tensor) -> Tensor:
        """E V_{step+1}(mean + noise): [ds, n, m] -> [n, m]. Early steps may all use the longest plan."""
        if isinstance(steps, np.ndarray):
            future = means.new_empty(means.shape[1:])
            for step in np.unique(steps).tolist():
                rows = np.flatnonzero(steps == step)
                future[rows] = self._future(step, means[:, rows])
            return future
        left = max(0, min(self.mdp.task.horizon - steps, self.layout.steps, self.values.shape[0]) - 1)
        return self.layout.grid.look_up(self._blur_of(left), means)

    def _blur_of(self, left: int) -> Tensor:
        return self._blurred[left] if left in self._blurred else self._blur(left, self.values[left])

    def _blur(self, left: int, values: Tensor) -> Tensor:
        blurred = self.layout.grid.blur(values)
        if left and self.layout.reward_detail is not None:
            blurred += self.layout.reward_detail
        if len(self._blurred) * blurred.numel() > CACHED_ENTRIES:
            self._blurred.popitem()
        self._blurred[left] = blurred
        return blurred

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array.astype(np.float32)).to(self.values.device)


def bonus_table(reward: WithBonus, layout: Layout) -> Tensor:
    """[nodes, actions]. A bonus may be costly, so it is read on the backups' lattice and interpolated between."""
    axes = [*layout.grid.axes, *layout.backup_lattice.axes[: reward.action_dim]]
    if not layout.inputs:
        layout.inputs.append(product(axes))
    with tabulating(layout.inputs[0], axes):
        return reward.bonus(layout.inputs[0]).view(len(layout.grid.states), -1)


class InterpolatedBonus(Reward):
    """The reward with its bonus, for real states. With no `table`, the bonus is read at those states themselves."""

    def __init__(self, reward: WithBonus, layout: Layout, table: Tensor | None) -> None:
        self.state_dim, self.action_dim, self.ignores_actions = reward.state_dim, reward.action_dim, False
        self._reward, self._grid, self._axes = reward, layout.grid, layout.backup_lattice.axes[: reward.action_dim]
        self._table = None if table is None else table.T.view(-1, *[layout.grid.points] * layout.grid.dim)
        low, high = (bound[: reward.action_dim] for bound in layout.backup_lattice.box)
        self._middle, self._half = (low + high) / 2, ((high - low) / 2).clamp(min=1e-30)
        self._last: tuple[Tensor, Tensor] | None = None

    def evaluate(self, x: Tensor) -> Tensor:
        states, rows = x[:, : self.state_dim].unique_consecutive(dim=0, return_inverse=True)
        bonus = interpolate(self._at(states)[rows], self._unit(x[:, None, self.state_dim :]))
        return self._reward.plain.evaluate(x) + bonus.view(-1)

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        bonus = interpolate(self._at(states), self._unit(actions).expand(len(states), -1, -1))
        return self._reward.plain.tabulate(states, actions) + bonus[:, 0]

    def _unit(self, actions: Tensor) -> Tensor:
        return (actions - self._middle) / self._half

    def _at(self, states: Tensor) -> Tensor:
        """[n, 1, *action axes]. A search asks about the same states again as it zooms."""
        if self._last is None or not self._last[0].equal(states):
            if self._table is None:
                rows = self._reward.bonus(all_pairs(states, product(self._axes)))
            else:
                rows = interpolate(self._table[None], self._grid.unit(states.T)[None])[0].T
            self._last = states, rows.reshape(len(states), 1, *map(len, self._axes))
        return self._last[1]

"""A bonus on a grid. It may be costly, so it is read on the backups' lattice and interpolated between."""

from torch import Tensor

from gp_mdp_envs.functions.base import all_pairs, interpolate, product
from gp_mdp_envs.functions.lattices import tabulating
from gp_mdp_envs.mdp.rewards import Reward, WithBonus
from gp_mdp_envs.planners.grid.layout import Layout


def bonus_table(reward: WithBonus, layout: Layout) -> Tensor:
    """[nodes, actions]."""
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

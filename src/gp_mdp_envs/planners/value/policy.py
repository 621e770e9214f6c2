"""The policy of a fitted value function: at each real state, one search over the next step."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.search import balanced_normals
from gp_mdp_envs.planners.value.controls import ControlSearch, Score
from gp_mdp_envs.planners.value.waves import Waves

SCATTERED, SWEPT, PARTICLES = 128, 17, 8
STATES_AT_ONCE = 64


class Lookahead:
    """Q(s, a) = r(s, a) + E[r(s′, a₀) + continuation(s′) · U(s′)], where a₀ is the middle action.

    U is the rest of V. The next reward is kept out of it because it is known, and is V's sharpest part. U takes
    states less `centre`, over `unit`, and already holds its mean over the noise.
    """

    def __init__(self, mdp: MDP, *, centre: Tensor, unit: Tensor) -> None:
        self.mdp, self.centre, self.unit = mdp, centre, unit
        self.search = ControlSearch(mdp, like=unit)

    def scaled(self, states: Tensor) -> Tensor:
        return (states - self.centre) / self.unit

    def usual_reward(self, states: Tensor) -> Tensor:
        """r(s, a₀): [..., ds] -> [...]."""
        middle = self.search.middle[None, : self.mdp.task.action_dim]
        reward = getattr(self.mdp.reward, "plain", self.mdp.reward)  # a bonus is costly, and is left to the fit
        return reward.tabulate(states.flatten(0, -2), middle).view(states.shape[:-1])

    def extra_reward(self, x: Tensor) -> Tensor:
        """r(s, a) − r(s, a₀): [n, inputs] -> [n]."""
        task = self.mdp.task
        if self.mdp.reward.ignores_actions:
            return x.new_zeros(len(x))
        return self.mdp.reward.evaluate(x[:, : task.input_dim]) - self.usual_reward(x[:, : task.state_dim])

    def after(self, means: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """The means of r(s′, a₀) and of the continuation, over the first axis of `normals`."""
        reached = self.mdp.task.arrive(means, normals)
        return self.usual_reward(reached).mean(0), self.mdp.continuation(reached).mean(0)

    def score(self, dynamics: Function, states: Tensor, rest: Waves | None, normals: Tensor) -> Score:
        """Q, less a part that no action changes. With `rest` None, no step follows."""

        def score(controls: Tensor) -> Tensor:
            rows = len(states), controls.shape[1], -1
            x = torch.cat([states[:, None].expand(rows), controls.expand(rows)], 2).flatten(0, 1)
            total = x.new_zeros(len(x))
            if not self.mdp.reward.ignores_actions:
                total += self.mdp.reward.evaluate(x[:, : self.mdp.task.input_dim])
            if rest is not None:
                if len(controls) < len(states):
                    means = self._within_bounds(dynamics.tabulate(states, controls[0]).flatten(1).T)
                else:
                    means = self.means(dynamics, x)
                rewards, continuation = self.after(means, normals[:, None])
                total += rewards.addcmul_(continuation, rest(self.scaled(means)))
            return total.view(rows[:2])

        return score

    def means(self, dynamics: Function, x: Tensor) -> Tensor:
        return self._within_bounds(dynamics.evaluate(x))

    def _within_bounds(self, means: Tensor) -> Tensor:
        if not means.sum().isfinite():
            raise ValueError("the dynamics returned NaN or infinity in the planner's search")
        return means if self.mdp.task.state_bounds is None else self.mdp.task.arrive(means, 0.0)


@dataclass(frozen=True)
class ValuePolicy:
    """It keeps no state, and its random numbers depend on the step alone."""

    lookahead: Lookahead
    stand_in: Function
    rests: list[Waves]
    """U, by the steps left, from 1."""
    seed: int
    warm_start: dict[str, Array] = field(repr=False)

    @property
    def mdp(self) -> MDP:
        return self.lookahead.mdp

    def revised(self, mdp: MDP) -> "ValuePolicy":
        """With one step of policy improvement: the next step is that of `mdp`, and the values after it are these."""
        lookahead = Lookahead(mdp, centre=self.lookahead.centre, unit=self.lookahead.unit)
        return replace(self, lookahead=lookahead, stand_in=mdp.dynamics)

    @torch.inference_mode()
    def act(self, step: int, states: Array) -> Array:
        batches = self.lookahead.unit.new_tensor(states).split(STATES_AT_ONCE)
        controls = torch.cat([self._best(step, self._rest(step), batch) for batch in batches])
        return controls[:, : self.mdp.task.action_dim].cpu().numpy().astype(np.float64)

    @torch.inference_mode()
    def expected_returns(self, step: int, states: Array) -> Array:
        """As the fit has them."""
        ahead, rest, rows = self.lookahead, self._rest(step), self.lookahead.unit.new_tensor(states)
        normals = rows.new_tensor(balanced_normals(np.random.default_rng(0), (PARTICLES, rows.shape[1])))
        returns = ahead.score(self.mdp.dynamics, rows, rest, normals)(self._best(step, rest, rows)[:, None])[:, 0]
        return (returns + ahead.usual_reward(rows) * self.mdp.reward.ignores_actions).cpu().double().numpy()

    def _rest(self, step: int) -> Waves | None:
        left = self.mdp.task.horizon - step - 1
        if self.mdp.task.outlasts_horizon and self.mdp.reward.ignores_actions:
            left = max(left, 1)  # no last action is worth more than another, but a real system goes on
        return self.rests[min(left, len(self.rests)) - 1] if left > 0 and self.rests else None

    def _best(self, step: int, rest: Waves | None, states: Tensor) -> Tensor:
        search, rng = self.lookahead.search, np.random.default_rng([self.seed, step])
        normals = states.new_tensor(balanced_normals(rng, (PARTICLES, states.shape[1])))
        quick, exact = (
            self.lookahead.score(each, states, rest, normals) for each in (self.stand_in, self.mdp.dynamics)
        )
        best = search.scatter(quick, search.middle.expand(len(states), -1), count=SCATTERED, rng=rng)
        best = search.sweep(quick, best, points=SWEPT)
        best = search.refine(quick, best, spacing=1 / (SWEPT - 1) / 3, reach=2)
        return search.refine(exact, best, spacing=1 / (SWEPT - 1) / 12, reach=3)

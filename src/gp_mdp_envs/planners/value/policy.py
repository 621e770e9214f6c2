"""The policy of a fitted value function: at each real state, one search over the next step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, product
from gp_mdp_envs.mdp.planning import Solved
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import WithBonus
from gp_mdp_envs.planners.search import balanced_normals
from gp_mdp_envs.planners.value.waves import Waves

MOST_JOINT = 2  # up to this many controls, every combination is tried

Score = Callable[[Tensor], Tensor]
"""Controls [n, m, d] -> scores [n, m], for n states at once. Controls [1, m, d] are shared by all, which is cheaper."""

SCATTERED, SWEPT, PARTICLES = 128, 17, 8
STATES_AT_ONCE = 64

# For `Deeper`.
TRIED, SHORTLIST, BRANCHES = 256, 24, 4
DEEPER_SWEPT, DEEPER_AT_ONCE = 9, 8


class ControlSearch:
    """Searches many controls at a cost that is linear in their number.

    Each method takes the best controls so far, [n, d], and improves on them.
    """

    def __init__(self, mdp: MDP, *, like: Tensor) -> None:
        self._mdp, (self._low, self._high) = mdp, map(like.new_tensor, mdp.control_box)
        self.middle = mdp.allowed((self._low + self._high) / 2)

    def random(self, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
        """Some lie on the bounds, where the best often do."""
        shares = self._low.new_tensor(rng.uniform(-0.1, 1.1, (*shape, len(self._low))).clip(0, 1))
        return self._mdp.allowed(self._low.lerp(self._high, shares))

    def scatter(self, score: Score, best: Tensor, *, count: int, rng: np.random.Generator) -> Tensor:
        """Try all coordinates at once. Every row gets the same random controls."""
        if best.shape[1] <= MOST_JOINT:
            return best
        tried = torch.cat([best[:, None], self.random((1, count), rng).expand(len(best), -1, -1)], 1)
        return _best_of(tried, score(tried))[0]

    def sweep(self, score: Score, best: Tensor, *, points: int) -> Tensor:
        """Try each coordinate over its whole range. With few, it starts afresh."""
        if self._mdp.task.discrete:
            points = max(int((self._high - self._low).max()) + 1, points if self._mdp.extra_controls else 1)
        shares = torch.linspace(0, 1, points, dtype=best.dtype, device=best.device)[:, None]
        options = self._low.lerp(self._high, shares)
        if best.shape[1] > MOST_JOINT:
            return self._among(score, best, options.expand(len(best), -1, -1))
        lattice = torch.cat([self.middle[None], self._mdp.allowed(product(options.unbind(1)))])  # the first wins ties
        return lattice[score(lattice[None]).argmax(1)]

    def refine(self, score: Score, best: Tensor, *, spacing: float, reach: int = 1) -> Tensor:
        """Try each coordinate up to `reach` steps either way. `spacing` is a share of its range."""
        if self._mdp.task.discrete and not self._mdp.extra_controls:
            return best
        steps = best.new_tensor([[sign * step] for step in range(1, reach + 1) for sign in (-1, 1)])
        return self._among(score, best, best[:, None] + spacing * steps * (self._high - self._low))

    def _among(self, score: Score, best: Tensor, options: Tensor) -> Tensor:
        """Each of `options` [n, k, d] in its coordinate alone; then all the changes that paid, together."""
        count, _, dim = options.shape
        options = self._mdp.allowed(options.clamp(self._low, self._high))
        if dim <= MOST_JOINT:
            options = torch.cat([best[:, None], options], 1)
            tried = options[:, product([torch.arange(options.shape[1])] * dim), torch.arange(dim)]
            return _best_of(tried, score(tried))[0]
        tried = best[:, None].repeat(1, 1 + options[0].numel(), 1)
        tried[:, 1:].view(count, dim, -1, dim).diagonal(dim1=1, dim2=3).copy_(options)
        scores = score(tried)
        single, top = _best_of(tried, scores)
        each, which = scores[:, 1:].view(count, dim, -1).max(2)
        together = options.gather(1, which[:, None])[:, 0].where(each > scores[:, :1], best)
        return together.where(score(together[:, None]) > top[:, None], single)


def _best_of(tried: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    top, which = scores.max(1)
    return tried[torch.arange(len(tried)), which], top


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
        reward = self.mdp.reward
        if isinstance(reward, WithBonus):
            reward = reward.plain  # a bonus is costly, and is left to the fit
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
class ValuePolicy(Solved):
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


@dataclass(frozen=True)
class Deeper:
    """A value policy that checks its best actions one step further, for when time matters less than the return.

    The fit smooths over narrow routes to the reward. A second step on the dynamics themselves sees them.
    """

    policy: ValuePolicy

    @torch.inference_mode()
    def act(self, step: int, states: Array) -> Array:
        first, left = self.policy.act(step, states), self.policy.mdp.task.horizon - step - 1
        if left < 2:
            return first
        rng, tensor = np.random.default_rng([self.policy.seed, step, 1]), self.policy.lookahead.unit.new_tensor
        batches = zip(tensor(states).split(DEEPER_AT_ONCE), tensor(first).split(DEEPER_AT_ONCE), strict=True)
        return torch.cat([self._best(left, *batch, rng) for batch in batches]).cpu().numpy().astype(np.float64)

    def _best(self, left: int, states: Tensor, first: Tensor, rng: np.random.Generator) -> Tensor:
        ahead, dynamics, (count, dim) = self.policy.lookahead, self.policy.stand_in, states.shape
        normals, branches = (states.new_tensor(balanced_normals(rng, (n, dim))) for n in (PARTICLES, BRANCHES))
        tried = ahead.search.random((1, TRIED), rng)
        promising = ahead.score(dynamics, states, self.policy.rests[left - 1], normals)(tried).topk(SHORTLIST).indices
        shortlist = torch.cat([first[:, None], tried[0, promising]], 1)
        x = torch.cat([states[:, None].expand(-1, SHORTLIST + 1, -1), shortlist], 2).flatten(0, 1)
        means = ahead.means(dynamics, x)
        reached = ahead.mdp.task.arrive(means, branches[:, None]).flatten(0, 1)
        later = self._rest(reached, self.policy.rests[left - 2], normals[:2], rng).view(BRANCHES, -1).mean(0)
        totals = ahead.extra_reward(x) + ahead.after(means, normals[:, None])[0] + later
        return shortlist[torch.arange(count), totals.view(count, -1).argmax(1)]

    def _rest(self, states: Tensor, rest: Waves, normals: Tensor, rng: np.random.Generator) -> Tensor:
        """U by a search, in place of its fit."""
        ahead = self.policy.lookahead
        search, score = ahead.search, ahead.score(self.policy.stand_in, states, rest, normals)
        best = search.scatter(score, search.middle.expand(len(states), -1), count=DEEPER_SWEPT, rng=rng)
        values = score(search.sweep(score, best, points=DEEPER_SWEPT)[:, None])[:, 0]
        return values if ahead.mdp.reward.ignores_actions else values - ahead.usual_reward(states)

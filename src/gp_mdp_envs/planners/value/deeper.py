"""A value policy that checks its best ideas one step further, for when time matters less than the return."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.planners.search import balanced_normals
from gp_mdp_envs.planners.value.policy import PARTICLES, ValuePolicy
from gp_mdp_envs.planners.value.waves import Waves

TRIED, SHORTLIST, BRANCHES, SWEPT = 256, 24, 4, 9
STATES_AT_ONCE = 8


@dataclass(frozen=True)
class Deeper:
    """The fit smooths over narrow routes to the reward. A second step on the dynamics themselves sees them."""

    policy: ValuePolicy

    @torch.inference_mode()
    def act(self, step: int, states: Array) -> Array:
        first, left = self.policy.act(step, states), self.policy.mdp.task.horizon - step - 1
        if left < 2:
            return first
        rng, tensor = np.random.default_rng([self.policy.seed, step, 1]), self.policy.lookahead.unit.new_tensor
        batches = zip(tensor(states).split(STATES_AT_ONCE), tensor(first).split(STATES_AT_ONCE), strict=True)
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
        best = search.scatter(score, search.middle.expand(len(states), -1), count=SWEPT, rng=rng)
        values = score(search.sweep(score, best, points=SWEPT)[:, None])[:, 0]
        return values if ahead.mdp.reward.ignores_actions else values - ahead.usual_reward(states)

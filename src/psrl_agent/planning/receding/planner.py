"""The planner's settings, and its policy."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward
from psrl_agent.planning.receding.objective import Limit, Objective
from psrl_agent.planning.receding.search import Plans, Search

LOOKAHEAD = 12
SCORED, JUDGED = 6, 12  # draws that a plan is scored on, and that limits are judged on


@dataclass(frozen=True, kw_only=True)
class RecedingPlanner:
    """`Objective` describes the fields."""

    scales: Array
    observed: int
    wraps: Array
    angles: tuple[int, ...]
    reward_range: tuple[float, float]
    limits: tuple[Limit, ...] = ()
    risk: float = 0.01
    rate_limit: Array | None = None

    def plan(self, mdp: MDP, rng: np.random.Generator) -> "RecedingPolicy":
        scales = self.scales.astype(np.float32)
        objective = Objective(
            mdp, scales, self.observed, self.wraps, self.angles, self.reward_range, self.limits, self.risk
        )
        half = (mdp.task.action_high - mdp.task.action_low) / 2
        change = None if self.rate_limit is None else (self.rate_limit / np.where(half > 0, half, 1)).astype(np.float32)
        return RecedingPolicy(objective, change, seed=int(rng.integers(2**63)))


@dataclass(frozen=True)
class RecedingPolicy:
    """It keeps no state, and always looks as far ahead: a real plant outlasts its episode."""

    objective: Objective
    largest_change: Array | None
    seed: int

    @property
    def judged(self) -> int:
        return JUDGED if self.objective.limits else 0

    def paying(self, reward: Reward) -> "RecedingPolicy":
        mdp = self.objective.mdp
        return replace(self, objective=replace(self.objective, mdp=MDP(replace(mdp.task, reward=reward), mdp.dynamics)))

    def act(self, step: int, states: Array) -> Array:
        """On the MDP's one function."""
        function = self.objective.mdp.dynamics
        return np.array([self.decide(step, state, None, None, mean=function, members=function)[0] for state in states])

    @torch.inference_mode()
    def decide(
        self,
        step: int,
        state: Array,
        previous: Array | None,
        memory: Array | None,
        *,
        mean: Function,
        members: Function,
        seen: Array | None = None,
        first: Array | None = None,
    ) -> tuple[Array, Array, bool]:
        """The action, what to pass as `memory` at the next step, and whether the plan keeps to the limits.

        `members` are side by side: the mean, SCORED functions to score plans on, and `judged` posterior draws.
        `seen` has the states that the model was learned from. With `first`, the plan must begin with that action.
        """
        objective, task, start = self.objective, self.objective.mdp.task, state.astype(np.float32)
        noise = np.random.default_rng(self.seed).standard_normal((LOOKAHEAD, SCORED // 2 + self.judged, len(state)))
        paired, free = np.split(noise.astype(np.float32), [SCORED // 2], axis=1)
        normals = np.concatenate([0 * paired[:, :1], paired, -paired, free], 1)
        before, fixed = (None if each is None else objective.units(each) for each in (previous, first))
        unexplored = np.zeros(()) if seen is None else objective.unexplored(np.r_[seen, [state]], LOOKAHEAD)
        mdps = MDP(task, mean), MDP(task, members)
        search = Search(objective, *mdps, SCORED, normals, start, before, self.largest_change, unexplored, fixed)
        plan, is_safe = search.best(self._last(start, memory), np.random.default_rng([self.seed, step]))
        return (
            objective.actions(plan.units[0, 0]).astype(float),
            np.concatenate([part.ravel() for part in plan]),
            is_safe,
        )

    def _last(self, start: Array, memory: Array | None) -> Plans:
        ds, da = len(start), self.objective.mdp.task.action_dim
        shapes = [
            (LOOKAHEAD + 1, 1, ds),
            *((LOOKAHEAD, 1, *each) for each in ([da], [da, ds], [len(self.objective.limits)])),
        ]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        values = memory if memory is not None and len(memory) == ends[-1] else np.zeros(ends[-1])
        parts = np.split(values.astype(np.float32), ends[:-1])
        return Plans(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))).later()

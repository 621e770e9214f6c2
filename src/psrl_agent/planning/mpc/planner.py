"""The MPC's settings, and its policy."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp.process import MDP
from psrl_agent.models.draws.mixtures import side_by_side
from psrl_agent.models.learned.bounds import or_infinite
from psrl_agent.models.learned.model import TimeScales
from psrl_agent.planning.mpc.compiled import riccati
from psrl_agent.planning.mpc.limits import Limits
from psrl_agent.planning.mpc.objective import Conditions, Objective
from psrl_agent.planning.mpc.search import Plans, Search
from psrl_agent.planning.mpc.settling import RECENT, settled_move_costs

REACH = 30  # scales from the start. A model that runs away is held there, so that users' functions see sane states
LONGEST_LOOKAHEAD = 2000


@dataclass(frozen=True, kw_only=True)
class MPC:
    """lookahead: the steps of a plan; by default from the model. It does not shrink at the end of an episode.
    discount: of each further step; by default 1 − 1.2 / the steps that the model can predict.
    rest: how much the terminal value asks for the plant to have stopped; see `Objective`. 0 leaves it out.
    wariness: the cost of a step that goes one standard deviation too far past the data towards a limit, as a share of
        the range of a plan's return.
    whirl: the cost, in ranges of the reward, of each radian past a quarter turn that an angle moves in a step, which
        is too fast to steer.
    """

    lookahead: int | None = None
    discount: float | None = None
    rest: float = 10.0
    wariness: float = 0.5
    whirl: float = 0.2

    def __post_init__(self) -> None:
        for name in ("rest", "wariness", "whirl"):
            checks.positive(name, getattr(self, name), or_zero=True)
        if self.lookahead is not None:
            checks.integer("lookahead", self.lookahead, least=2, most=LONGEST_LOOKAHEAD)
        if self.discount is not None and checks.positive("discount", self.discount) > 1:
            raise ValueError(f"discount must be above 0 and up to 1, got {self.discount!r}")

    def policy(
        self,
        mdp: MDP,
        conditions: Conditions,
        limits: Limits,
        times: TimeScales,
        *,
        seed: int,
        scored: Sequence[Function],
        judges: Sequence[Function],
    ) -> "MPCPolicy":
        """Plans are scored on the MDP's function and on those in `scored`. `judges` are posterior draws."""
        # Discrete actions are found by sampling, which needs short plans.
        steps = self.lookahead or (times.stopping if mdp.task.discrete else times.lookahead)
        discount = self.discount or 1 - 1.2 / max(steps, times.predictable)
        objective = Objective(mdp, conditions, discount, self.rest, self.whirl)
        trespass = self.wariness * np.ptp(conditions.reward_range) * (discount ** np.arange(steps)).sum()
        functions = side_by_side([mdp.dynamics]), side_by_side([mdp.dynamics, *scored, *judges])
        normals = _normals(seed, steps, len(scored), len(judges), mdp.task.state_dim)
        return MPCPolicy(objective, limits, trespass, *functions, len(scored), normals, seed)


class Moment(NamedTuple):
    """What is known when an action is due."""

    step: int
    state: Array
    previous: Array | None
    """The last action, or where the actuator stands."""
    load: Array
    """A lasting miss of the model, which plans take to go on."""
    surprise: Array
    """The part of the last miss that the model had ruled out. Limits are judged with that much more noise."""
    seen: Array
    """The episode's latest rows x, the present one first."""
    preview: Array | None = None
    """What comes from outside after each step, [steps, coordinates]. The last row holds."""
    has_settled_load: bool = True
    """While the load is still being estimated, gentle moves would leave an offset."""


class Decision(NamedTuple):
    action: Array
    memory: Any
    proposal: Array | None
    is_safe: bool
    risk: float
    predicted: Array
    """The plan's next states."""


@dataclass(frozen=True, eq=False)
class MPCPolicy:
    objective: Objective
    limits: Limits
    trespass: float
    nominal: Any
    members: Any
    scored: int
    normals: Array
    seed: int

    def decide(self, now: Moment, last: Plans | None, proposals: Sequence[Array | None]) -> Decision:
        """The first proposal that begins a safe plan, and that plan. None stands for the planner's own choice.

        If none is safe, the plan with the least overshoot brings the plant back.
        """
        objective, conditions, task, tried = self.objective, self.objective.conditions, self.objective.mdp.task, []
        rng, begun = np.random.default_rng([self.seed, now.step]), self._continued(now, last)
        if conditions.settles_moves and now.has_settled_load and len(now.seen) >= RECENT:
            unchanging = self._search(objective, now._replace(preview=None), None)  # moves for what is to come show up
            costs = conditions.move_costs + settled_move_costs(unchanging, begun, now.seen)
            objective = replace(objective, conditions=replace(conditions, move_costs=costs))
        for first in proposals:
            tried.append((*self._search(objective, now, first).best(begun, rng), first))
            if tried[-1][1] == 0:
                break
        plan, danger, chance, first = min(tried, key=lambda each: each[1])
        states, actions = np.split(plan.x[:, 0, : task.input_dim], [task.state_dim], 1)
        return Decision(actions[0], plan, first, danger == 0, min(1.0, chance), states[1:])

    def act_with_memory(self, step: int, states: Array, paths: Array | None) -> tuple[Array, Array]:
        """As other planners' policies act: from the states alone, with no load and no last action."""
        actions, plans = [], []
        for i, state in enumerate(states):
            now = Moment(
                step, state, None, np.zeros(1), np.zeros(1), np.r_[state, self.objective.mdp.task.action_low][None]
            )
            last = None if paths is None else self._continued(now, None)._replace(x=paths[i])
            action, plan, *_ = self.decide(now, last, [None])
            actions.append(action)
            plans.append(plan.x)
        return np.array(actions), np.array(plans)

    def warm_up(self, seen: Array) -> None:
        """The first plan of a process loads or compiles the inner loops, for which no real step should have to wait."""
        if not riccati.signatures and len(seen):
            self.act_with_memory(0, seen[:1, : self.normals.shape[-1]], None)

    def _search(self, objective: Objective, now: Moment, first: Array | None) -> Search:
        conditions, mdp = objective.conditions, objective.mdp
        actuators = np.tile([[math.nan], [math.inf], [math.nan], [0]], len(mdp.control_box[0]))
        for row, values in enumerate((now.previous, conditions.rate_limits, first, mdp.task.discrete)):
            if values is not None:
                actuators[row, : mdp.task.action_dim] = values
        reach, limited = REACH * conditions.scales, self.limits.columns[self.limits.columns < len(now.state)]
        if self.limits.count:  # or a plan could never be seen to cross
            reach[limited] *= max(1, 2 * np.abs(self.limits.function(now.seen[0])).max() / REACH)
        states = np.array([now.state - reach, now.state + reach]).clip(*or_infinite(mdp.task.state_bounds, len(reach)))
        shocks, judges = self.normals * mdp.task.noise_std, np.s_[:, 1 + self.scored :, : len(now.surprise)]
        shocks[judges] += self.normals[judges] * now.surprise
        shocks[..., : len(now.load)] += now.load
        if now.preview is not None:  # the model holds these coordinates, so their changes enter as a load does
            rows = np.r_[[now.state[conditions.outside]], now.preview.take(range(len(shocks)), 0, mode="clip")]
            shocks[..., conditions.outside] = np.diff(rows, axis=0)[:, None]
            states[:, ~np.isin(range(len(reach)), conditions.moving)] += np.ptp(rows) * np.array([[-1], [1]])
        return Search(
            objective=objective,
            limits=self.limits,
            nominal=self.nominal,
            members=self.members,
            scored=self.scored,
            shocks=shocks,
            start=now.state,
            room=np.concatenate([states, mdp.control_box], 1),
            actuators=actuators,
            unexplored=self.limits.unexplored(now.seen, len(shocks)),
            trespass=self.trespass,
        )

    def _continued(self, now: Moment, last: Plans | None) -> Plans:
        steps, low, high = len(self.normals), *self.objective.mdp.control_box
        shape = steps + 1, 1, len(now.state) + len(low)
        shapes = shape, (steps, 1, len(low), shape[-1]), (steps, 1, self.limits.count)
        if last is not None and tuple(part.shape for part in last) == shapes:
            return last.later()
        actions = (low + high) / 2
        if now.previous is not None:
            actions[: len(now.previous)] = now.previous
        x = np.tile(np.concatenate([now.state, actions]), (*shape[:2], 1))
        return Plans(x, *map(np.zeros, shapes[1:]))


@functools.lru_cache(maxsize=4)
def _normals(seed: int, steps: int, scored: int, judges: int, size: int) -> Array:
    """None for the nominal function, and antithetic pairs for the scored ones."""
    normals = np.random.default_rng(seed).standard_normal((steps, 1 + scored + judges, size))
    normals[:, 0], normals[:, 2 : 1 + scored : 2] = 0, -normals[:, 1:scored:2]
    return normals

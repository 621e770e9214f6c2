"""The value planner."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.value.controls import MOST_JOINT, ControlSearch
from gp_mdp_envs.planners.value.induction import ROUNDS_KEPT, Induction, schedule
from gp_mdp_envs.planners.value.policy import Lookahead, ValuePolicy
from gp_mdp_envs.planners.value.waves import Waves

MOST_NUMBERS = 2**28  # that a fit holds
LONGEST_WANDER = 50
COLD_PASSES = 3
FEW_ROUNDS, MANY_ROUNDS = 8, 20
MOST_CYCLING = 4  # states
WARM_START = "frequencies", "phases", "states"


@dataclass(frozen=True, kw_only=True)
class ValuePlanner:
    """Fits the optimal values of the whole episode, and at each step searches for the action that leads to the best.

    So it counts on correcting for noise later.

    Args:
        samples: States at which actions are searched in each round; by default 100 per state coordinate, from 800 to
            3,200.
        rounds: By default 20, or 8 past four states or two controls unless steps add up (`mean="state"`). Where the
            horizon has more steps, the backups between rounds keep their actions.
        waves: The number of Fourier features in the fit.
        device: "cpu" or "cuda".
    """

    samples: int | None = None
    rounds: int | None = None
    waves: int = 256
    device: str = "cpu"
    starts_warm = True

    def __post_init__(self) -> None:
        if self.samples is not None:
            checks.integer("samples", self.samples, least=16)
        checks.integer("waves", self.waves, most=4096)
        if self.rounds is not None:
            checks.integer("rounds", self.rounds, least=4, most=1000)

    @torch.inference_mode()
    def plan(self, mdp: MDP, rng: np.random.Generator, *, warm_start: dict[str, Array] | None = None) -> ValuePolicy:
        """`warm_start` is that of a policy for a similar MDP. Without one, the induction is run three times."""
        dim = mdp.task.state_dim
        count = self.samples or min(max(800, 100 * dim), 3200)
        if (size := ROUNDS_KEPT * count * (dim * mdp.dynamics.input_dim + 6 * self.waves)) > MOST_NUMBERS:
            raise ValueError(
                f"{count:,} samples of {dim} states with {self.waves} waves need {size:,} numbers, which will "
                f"not fit in memory; the limit is {MOST_NUMBERS:,}"
            )
        like, dynamics = torch.zeros(0, dtype=torch.float32, device=self.device), mdp.stand_in(mdp.scales.box)
        starts, states = self._first_states(mdp, dynamics, count, rng, like)
        spread = states.std(0).minimum(like.new_tensor(mdp.scales.lengthscales[:dim]))
        lookahead = Lookahead(mdp, centre=states.mean(0), unit=spread.where(spread > 1e-6 * states.abs().amax(0), 1.0))
        waves, passes = Waves.random(dim, self.waves, rng, like=like), COLD_PASSES
        if warm_start and warm_start["states"].shape == states.shape and len(warm_start["phases"]) == self.waves:
            frequencies, phases, states = (like.new_tensor(warm_start[name]) for name in WARM_START)
            waves, passes = Waves(frequencies, phases, waves.amplitudes), 1

        # Optimal play often cycles, and then its values depend on the exact step. In many dimensions that averages out.
        is_small = dim <= MOST_CYCLING and len(lookahead.search.middle) <= MOST_JOINT
        timing_matters = mdp.scales.steps_add_up or is_small
        rounds = self.rounds or (MANY_ROUNDS if timing_matters else FEW_ROUNDS)
        induction = Induction(lookahead, dynamics, starts, rng)
        for each in [min(rounds, FEW_ROUNDS)] * (passes - 1) + [rounds]:
            rests, waves, states = induction.run(schedule(mdp.task.horizon - 1, each), waves, states)
        ended = {
            name: part.cpu().numpy()
            for name, part in zip(WARM_START, (waves.frequencies, waves.phases, states), strict=True)
        }
        return ValuePolicy(lookahead, dynamics, rests, int(rng.integers(2**63)), ended)

    def _first_states(
        self, mdp: MDP, dynamics: Function, count: int, rng: np.random.Generator, like: Tensor
    ) -> tuple[Tensor, Tensor]:
        """States to keep coming back to, and a spread of those that random play reaches."""
        visited = mdp.scales.visited
        first = rollout.start_states(mdp, count, rng) if visited is None else rng.choice(visited, count)
        starts = states = like.new_tensor(first)
        quick, search = MDP(mdp.task, dynamics), ControlSearch(mdp, like=like)
        longest = min(mdp.task.horizon, LONGEST_WANDER) if mdp.scales.steps_add_up else 3
        lengths = like.new_tensor(rng.integers(longest + 1, size=count))
        controls = search.random((count,), rng)
        for step in range(longest):
            # Controls that are held for a while reach much further.
            change = like.new_tensor(rng.random((count, 1))) < (0.2 if mdp.scales.steps_add_up else 1)
            controls = search.random((count,), rng).where(change, controls)
            reached, continuation = quick.step(states, controls, like.new_tensor(rng.standard_normal(states.shape)))
            states = reached.where(((lengths > step) & (continuation > 0.5 * mdp.task.discount))[:, None], states)
        if not states.isfinite().all():
            raise ValueError("the dynamics returned NaN or infinity in the planner's rollouts")
        return states if mdp.scales.steps_add_up else starts, states

"""One episode from the agent's side."""

from collections.abc import Callable
from typing import Any

from gp_mdp_envs.checks import Array
from gp_mdp_envs.sampling import act_with_memory
from gp_mdp_envs.task import Policy
from psrl_agent.agents.world import World


class Episode:
    """Follows one policy from step 0. `plan(step)` makes it, and makes it again every `redraw_every` steps."""

    def __init__(self, world: World, plan: Callable[[int], Policy], *, redraw_every: int | None) -> None:
        self.step = 0
        self._world, self._plan, self._redraw_every = world, plan, redraw_every
        self._policy = plan(0)
        self._memory: Array | None = None

    @property
    def redraws_next(self) -> bool:
        return self._redraw_every is not None and self.step > 0 and self.step % self._redraw_every == 0

    def act(self, observation: Any) -> Array:
        """The action for the present step, after which the step advances."""
        if self.step >= self._world.horizon:
            raise RuntimeError(f"the episode ended after {self.step} steps; call start_episode() for the next")
        states = self._world.states(observation)
        if len(states) != 1:
            raise ValueError(f"observation must be a single observation, got {len(states)}; predict takes batches")
        if self.redraws_next:
            self._policy = self._plan(self.step)
        actions, self._memory = act_with_memory(self._policy, self.step, states, self._memory)
        self.step += 1
        return self._world.playable(actions, 1)[0]

"""What a user can ask of an agent's model. None of it changes the agent."""

from abc import abstractmethod
from typing import Any

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.task import LONGEST_HORIZON
from psrl_agent.agents.checking.held_out import checked
from psrl_agent.agents.checking.rehearsal import Rehearsal, rehearsed
from psrl_agent.agents.checking.result import Check
from psrl_agent.agents.checking.simulation import held, simulated
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.observing import Observing


class Checking(Observing):
    @abstractmethod
    def _episode(self, index: int, *, on_mean: bool, is_live: bool = True) -> Episode: ...

    def check(self, steps: Any = 10, log: Any = None) -> Check:
        """How well the model predicts data that it has not seen. Print the result.

        Args:
            steps: How far ahead to judge it, besides one step.
            log: A second log to judge on, which is not learned from: a frame like the last of `observe_frame`, or a
                tuple of states, actions and next states. It may come first. By default, stretches of the agent's own
                data are held out in turn.
        """
        steps, log = (
            (10, steps) if log is None and (hasattr(steps, "columns") or isinstance(steps, tuple)) else (steps, log)
        )
        (interface, belief), second = self._ready(), None
        if hasattr(log, "columns"):
            if not {"observation", "action"} <= (labels := interface.labels).known.keys():
                raise ValueError("check reads a frame by the names that observe_frame was given; call that first")
            log = self._read_frame(
                log,
                labels.known["observation"],
                labels.known["action"],
                *map(labels.timing.get, ("time", "step")),
                known=belief.seen.data if belief.seen.size else None,
            )[:3]
        if log is not None:
            if not isinstance(log, tuple | list) or len(log) != 3:
                raise ValueError(f"log must be a frame, or (states, actions, next_states); got {type(log).__name__}")
            if not (second := interface.transitions(log[0], log[1], log[2], None, None)).size:
                raise ValueError("log has no transitions that are new to the agent; give check another, or none")
        return checked(belief, checks.integer("steps", steps), interface.names, second)

    def simulate(self, observations: Any, actions: Any, preview: Any = None) -> tuple[Array, Array]:
        """A free run of the model, in the plant's units.

        Args:
            observations: k consecutive ones, [k, size]. Before them the plant is taken to have been at rest.
            actions: The k − 1 + n that follow the first of them, [k − 1 + n, actions].
            preview: The set-points and disturbances in the next n observations, as for `act`. By default they hold.

        Returns:
            The means and the standard deviations of the next n observations, each [n, size]. The latter have the
            noise in them.
        """
        interface, belief = self._ready()
        rows = None if preview is None else interface.preview(preview, belief.plant.outside)
        return simulated(belief, interface.states(observations, "observations"), interface.actions(actions), rows)

    def rehearse(
        self,
        observation: Any,
        steps: int | None = None,
        preview: Any = None,
        runs: int = 20,
        *,
        deterministic: bool = True,
        foreseen: bool = True,
    ) -> Rehearsal:
        """Play the agent, and the plant's controller, with posterior draws as the plant. The agent is not changed.

        Args:
            observation: The first reading, [size], at which the plant is taken to be at rest.
            steps: The length of a run; by default the horizon.
            preview: The set-points and disturbances from the next step on, as for `act`. By default they hold.
            runs: The number of draws, from 2 to 10,000.
            deterministic: True rehearses service, and False a trial that explores.
            foreseen: False keeps `preview` from the agent, so that each change comes unannounced.
        """
        (interface, belief), on_mean = self._ready(), checks.flag("deterministic", deterministic)
        task, first, columns = belief.known, interface.states(observation), belief.plant.outside
        if task.is_bandit or not belief.can_plan:
            raise ValueError("rehearse needs a model of dynamics and a reward; play a trial or observe a log first")
        if len(first) != 1:
            raise ValueError(f"observation must be a single observation, got {len(first)}")
        steps = checks.integer(
            "steps",
            task.horizon if steps is None else steps,
            most=LONGEST_HORIZON if task.outlasts_horizon else task.horizon,
        )
        return rehearsed(
            belief,
            lambda run: self._episode(self._episodes_started + 1 + run, on_mean=on_mean, is_live=False),
            first[0],
            interface.names,
            outside=held(first[:, columns] if preview is None else interface.preview(preview, columns), steps),
            is_foreseen=checks.flag("foreseen", foreseen) and preview is not None,
            runs=checks.integer("runs", runs, least=2, most=10_000),
        )

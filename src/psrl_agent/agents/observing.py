"""How logged data reach an agent."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from psrl_agent.agents import advice
from psrl_agent.agents.adapters.interface import EnvInterface, rows_of
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.episode import try_functions
from psrl_agent.agents.experience import Experience, Transitions, logged
from psrl_agent.agents.outliers import screened
from psrl_agent.agents.own_loop import OwnEpisode
from psrl_agent.agents.plant import Plant
from psrl_agent.agents.settings import Settings


@dataclass
class EarlyLog:
    """One that came before `setup`, and so could not be checked against the spaces."""

    columns: tuple[Any, ...]
    timing: dict[str, Any] = field(default_factory=dict)
    was_refused: bool = False


class Observing(ABC):
    settings: Settings
    history: list[dict[str, Any]]
    num_timesteps: int
    _episodes_started: int
    _experience: Experience
    _interface: EnvInterface | None
    _belief: Belief | None
    _own_episode: OwnEpisode | None
    _early_logs: list[EarlyLog]
    _said: set[str]

    @abstractmethod
    def _ready(self) -> tuple[EnvInterface, Belief]: ...

    def observe(
        self, states: Any, actions: Any, next_states: Any, rewards: Any = None, *, terminated: Any = None
    ) -> Self:
        """Add logged transitions in their order, one or a batch. If they are refused, the agent is left as it was.

        Args:
            states: Observations [n, size], in the environment's units.
            actions: [n, actions].
            next_states: [n, size].
            rewards: [n]. They are needed unless the reward is known.
            terminated: [n], whether each step ended its episode.
        """
        log = states, actions, next_states, rewards, terminated
        if self._interface is None:
            if isinstance(states[0] if isinstance(states, list | tuple) and states else states, Mapping):
                raise ValueError(
                    "call setup(env) before observe, so that the parts of a Dict observation have an order"
                )
            parts = {"states": (states, states), "actions": (actions, actions), "next_states": (next_states, states)}
            before, played, after = (rows_of(name, part, np.shape(like)[-1:]) for name, (part, like) in parts.items())
            logged(before, played, after, rewards, terminated)
            self._early_logs.append(EarlyLog(deepcopy(log)))
        else:
            belief = self._ready()[1]
            experience = self._with_log(self._experience, self._interface, log)
            belief = belief.caught_up(experience)
            if self._own_episode and experience is not self._experience:
                self.num_timesteps += self._own_episode.credit(
                    experience.batches[-1], belief.known.reward, self.history
                )
            self._experience, self._belief = experience, belief
            self._interface.labels.remember(observation=states, action=actions)
        return self

    def observe_frame(
        self, frame: Any, observations: Sequence[str], actions: Sequence[str], time: str | None = None, step: Any = None
    ) -> Self:
        """Add a log with a row for each reading, whose action is the one that was played after it.

        A gap or a missing value breaks the sequence there, and a warning says how many transitions were used. If the
        log is refused, the agent is left as it was. Tables, figures and messages use the names from then on.

        Args:
            frame: A pandas frame, in the plant's units.
            observations: Its columns for the observation, in the order of the coordinates.
            actions: Its columns for the action.
            time: Its column of numbers or date-times. By default the index, unless that only numbers the rows.
            step: The controller's period, if the log is to be resampled: in the unit of `time`, in seconds for
                date-times, or a duration such as "15s". Readings are taken at those instants, and actions averaged.
        """
        known = self._experience.data if self._experience.size else None
        log = self._read_frame(frame, observations, actions, time, step, known=known)
        if log.loss:
            warnings.warn(log.loss, stacklevel=2)
        self.observe(*log[:3])
        (self._interface.labels if self._interface else self._early_logs[-1]).timing.update(log.timing)
        return self

    @property
    def _timing(self) -> dict[str, Any]:
        if self._interface:
            return self._interface.labels.timing
        return {name: value for log in self._early_logs if not log.was_refused for name, value in log.timing.items()}

    def _with_early_logs(self, interface: EnvInterface, belief: Belief) -> Belief:
        """A log that is refused is kept for one more `setup`, since the spaces may have been the mistake."""
        refusals = []
        for number, log in enumerate(self._early_logs, 1):
            try:
                belief = belief.caught_up(self._with_log(belief.seen, interface, log.columns))
            except ValueError as error:
                refusal = f"log {number} of those that were observed before setup is refused: {error}"
                if log.was_refused:
                    warnings.warn(f"{refusal}. It is left out", stacklevel=3)
                else:
                    refusals.append(refusal)
                log.was_refused = True
                continue
            interface.labels.remember(observation=log.columns[0], action=log.columns[1])
            interface.labels.timing.update(log.timing)
        if refusals:
            raise ValueError(f"{'; '.join(refusals)}. Observe a corrected log, or give the right spaces, and go on")
        return belief

    def _read_frame(self, frame: Any, *arguments: Any, known: Transitions | None) -> Any:
        from psrl_agent.agents.logs.frames import continuing, read_frame  # pandas is slow to import

        plant, task = self.settings.plant or Plant(), self._interface and self._interface.task
        log = read_frame(
            frame, *arguments, stepwise=plant.angles + plant.outside, is_discrete=bool(task and task.discrete)
        )
        for name, table, size in (
            (("observations", log.states, task.state_dim), ("actions", log.actions, task.action_dim)) if task else ()
        ):
            if table.shape[1] != size:
                raise ValueError(f"{name} must name {size} columns, one for each coordinate; got {list(table.columns)}")
        return continuing(log, self._timing, known)

    def _with_log(self, experience: Experience, interface: EnvInterface, log: tuple[Any, ...]) -> Experience:
        if not (batch := interface.transitions(*log)).size:
            return experience
        experience = self._reviewed(experience.extended(batch), interface, is_log=True)
        kept = experience.kept(-1)
        actions = interface.actions(log[1], clipped=False) if interface.stated else kept.actions
        if doubt := interface.doubt_of_units(np.concatenate([kept.states, kept.next_states]), actions):
            warnings.warn(doubt, stacklevel=3)
        return experience

    def _reviewed(self, experience: Experience, interface: EnvInterface, *, is_log: bool) -> Experience:
        """With the outliers that its last batch shows. The user is told what else it does."""
        if self.settings.screen_outliers:
            experience = screened(experience, interface.task, self.settings.plant, is_log=is_log)
        if self._belief and (batch := experience.kept(-1)).size:
            if is_log:
                try_functions(self._belief, batch.inputs[:256])
            if self._episodes_started and self._belief.can_plan and advice.ENDS_ON_PURPOSE not in self._said:
                self._say_once(advice.ending_pays(self._belief.known, experience))
        return experience

    def _say_once(self, warning: str | None) -> None:
        if warning and warning not in self._said:
            self._said.add(warning)
            warnings.warn(warning, stacklevel=2)

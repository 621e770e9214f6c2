"""What an agent knows once it has been set up, and how logs add to it."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from gp_control.data import screening
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.frames import FrameLog, Layout, Timing, continuing, read_frame
from gp_control.plant import PlantSpec
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.rewards import NOT_REPEATABLE
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.adapters.interface import EnvInterface, UsersLog, logged, rows_of
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.plant import Plant
from psrl_agent.agents.problem import Problem
from psrl_agent.agents.untold import problem_of
from psrl_agent.models.bridge import are_terminal, is_repeatable

PRIOR_DEVIATIONS = 7  # beyond which a step is an outlier under a stated prior
NO_REWARD = "the agent knows nothing of the reward, so it acts at random; give it reward=, or give observe the rewards"
MOSTLY_MISSING = "most transitions lack a reading, so the agent cannot plan yet"
NO_SEQUENCES = (
    "history needs transitions in their order, each starting exactly where the last ended. Too few here do, so the "
    "agent cannot plan yet"
)


class Knowledge(NamedTuple):
    """It never changes, so what is refused leaves no trace."""

    interface: EnvInterface
    belief: Belief
    problem: Problem

    @classmethod
    def of(cls, interface: EnvInterface, belief: Belief) -> "Knowledge":
        return cls(interface, belief, problem_of(belief))

    def caught_up(self, dataset: Dataset) -> "Knowledge":
        return self if dataset is self.belief.dataset else self.with_belief(self.belief.caught_up(dataset))

    def with_belief(self, belief: Belief) -> "Knowledge":
        return Knowledge(self.interface, belief, self.problem.for_belief(belief))

    def with_log(self, log: UsersLog, *, played: int = 0) -> "Knowledge":
        """As many rows as have just been `played` are new, even if a simulation has repeated itself."""
        interface, batch = self.interface, self.transitions_in(log)
        batch, repeated = self.without_repeats(batch) if batch.size > played else (batch, None)
        dataset, doubt = self.belief.dataset, None
        if batch.size:
            dataset = self.screened(dataset.extended(batch), is_log=True, log=log)
            kept = dataset.kept(-1)
            actions = interface.actions(log.actions, clipped=False) if interface.stated else kept.actions
            doubt = interface.doubt_of_units(np.concatenate([kept.states, kept.next_states]), actions)
        if repeated or doubt:
            warnings.warn(". ".join(filter(None, [repeated, doubt])), stacklevel=4)
        return self.caught_up(dataset)

    def transitions_in(self, log: UsersLog) -> Transitions:
        return self.interface.transitions(log, may_be_missing=self.belief.settings.plant is not None)

    def without_repeats(self, batch: Transitions) -> tuple[Transitions, str | None]:
        """A bandit's pulls repeat by design."""
        return (batch, None) if self.interface.task.is_bandit else self.belief.dataset.without_repeats(batch)

    def screened(self, dataset: Dataset, *, is_log: bool, log: UsersLog | None = None) -> Dataset:
        """A `log` lends its names to the warning."""
        if not self.belief.settings.screen_outliers:
            return dataset
        interface = self.interface.with_labels_of(log) if log else self.interface
        return screened(dataset, interface, self.belief.plant, is_log=is_log)

    def try_functions(self, inputs: Array) -> None:
        """Call the user's functions as a planner would, so that a mistake in them costs no trial."""
        task = self.belief.known
        x = np.resize(inputs, (max(len(inputs), task.input_dim + 1), task.input_dim))
        states, actions = np.split(x, [task.state_dim], 1)
        self.belief.plant.try_functions(states, actions)
        if task.terminal:
            are_terminal(task.terminal, states)
        if task.reward and not is_repeatable(task.reward, x):
            raise ValueError(NOT_REPEATABLE)

    @property
    def why_no_plan(self) -> str | None:
        """If more of the same data would not help."""
        belief = self.belief
        if not belief.dataset.size:
            return None
        data = belief.dataset.kept()
        if not belief.known.reward and np.isnan(data.rewards).all():
            return NO_REWARD
        if belief.has_model and belief.unmoved_actions:
            name = self.interface.names.actions[belief.unmoved_actions[0]]
            return f"{name} never moves in the data, so the agent cannot plan yet"
        if len(belief.data.log) < 0.5 * data.size - 10:
            return MOSTLY_MISSING
        with_history = len(belief.data.x)
        return NO_SEQUENCES if with_history < 0.5 * data.size - 10 else None


@dataclass
class EarlyLog:
    """One that came before `setup`, and so could not be checked against the spaces."""

    log: UsersLog
    timing: Timing = field(default_factory=Timing)
    was_refused: bool = False

    @classmethod
    def of(cls, log: UsersLog, *, may_be_missing: bool) -> "EarlyLog":
        """A copy, checked as far as it can be."""
        first = log.states[0] if isinstance(log.states, list | tuple) and log.states else log.states
        if isinstance(first, Mapping):
            raise ValueError("call setup(env) before observe, so that the parts of a Dict observation have an order")
        states = rows_of("states", log.states, np.shape(log.states)[-1:], finite=not may_be_missing)
        actions = rows_of("actions", log.actions, np.shape(log.actions)[-1:])
        next_states = rows_of("next_states", log.next_states, np.shape(log.states)[-1:], finite=not may_be_missing)
        logged(states, actions, next_states, log.rewards, log.terminated)
        return cls(deepcopy(log))


def with_early_logs(knowledge: Knowledge, logs: Iterable[EarlyLog]) -> Knowledge:
    """A log that is refused is kept for one more `setup`, since the spaces may have been the mistake."""
    refusals, labels = [], knowledge.interface.labels
    for number, early in enumerate(logs, 1):
        try:
            knowledge = knowledge.with_log(early.log)
        except ValueError as error:
            refusal = f"log {number} of those that were observed before setup is refused: {error}"
            if early.was_refused:
                warnings.warn(f"{refusal}. It is left out", stacklevel=3)
            else:
                refusals.append(refusal)
            early.was_refused = True
            continue
        labels.remember(observation=early.log.states, action=early.log.actions)
        if early.timing != Timing():
            labels.timing = early.timing
    if refusals:
        raise ValueError(f"{'; '.join(refusals)}. Observe a corrected log, or give the right spaces, and go on")
    return knowledge


class FrameColumns(NamedTuple):
    """The arguments of `observe_frame`."""

    observations: Sequence[str]
    actions: Sequence[str]
    time: str | None
    step: object


def log_in(
    frame: pd.DataFrame, columns: FrameColumns, plant: Plant | None, task: Task | None, last: Timing
) -> FrameLog:
    """`last` is how the last frame was read."""
    stepwise = plant.angles + plant.setpoints + plant.disturbances if plant else ()
    is_discrete = bool(task and task.discrete)
    layout = Layout(columns.observations, columns.actions, stepwise, is_discrete, may_be_slow=plant is not None)
    log = read_frame(frame, layout, columns.time, columns.step)
    if task:
        for name, table, size in (
            ("observations", log.states, task.state_dim),
            ("actions", log.actions, task.action_dim),
        ):
            if table.shape[1] != size:
                raise ValueError(f"{name} must name {size} columns, one for each coordinate; got {list(table.columns)}")
    return continuing(log, last)


def screened(dataset: Dataset, interface: EnvInterface, plant: PlantSpec, *, is_log: bool) -> Dataset:
    """With any outliers that its last batch has shown, and a warning that names them."""
    task, start = interface.task, dataset.starts[-2]
    if not (is_log or task.outlasts_horizon):  # what our own environments show is right by construction
        return dataset
    result, found = screening.screened(dataset, plant)
    # Later rows can show that a value was real after all, unless the prior rules it out.
    if task.prior and not task.is_bandit:
        impossible = start + np.flatnonzero(_against_prior(dataset.batches[-1], task))
        if len(impossible) or result.outliers is not dataset.outliers:
            result = result.with_outliers({*result.outliers, *dataset.outliers, *impossible.tolist()})
    if rows := screening.new_outliers(dataset, result):
        whose = "the agent's transitions" + (f" (this batch starts at row {start})" if start else "")
        warnings.warn(
            f"{screening.in_words(rows, found, interface.names, whose)}. agent.outliers lists them; if they are real, "
            "make the agent with screen_outliers=False",
            stacklevel=6,
        )
    return result


def _against_prior(log: Transitions, task: Task) -> Array:
    x, prior = log.inputs, task.known_prior
    mean = prior.mean_function(input_dim=task.input_dim, output_dim=task.output_dim)
    columns = prior.block_inputs(state_dim=task.state_dim, input_dim=task.input_dim)
    variance = np.max([prior.of_block.variance(torch.from_numpy(x[:, each])).numpy() for each in columns], 0)
    std = np.sqrt(variance + np.max(task.noise_std) ** 2)
    return np.asarray(np.abs(log.next_states - mean(x)).max(1) > PRIOR_DEVIATIONS * std)

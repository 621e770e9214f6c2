"""`check`, `simulate` and `rehearse` of `gp_control`, from an agent's arguments. None changes the agent."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gp_control import fallback
from gp_control.analysis import check as checking
from gp_control.analysis import rehearsal, simulation
from gp_control.analysis.causes import Cause, likely_causes, noise_shares
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.log import Log
from gp_control.model.dynamics import Posterior
from gp_control.model.runs import held
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.mdp.task import LONGEST_HORIZON
from psrl_agent.agents.adapters.interface import UsersLog
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.commissioning import verdict_of
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.knowledge import FrameColumns, Knowledge, log_in
from psrl_agent.agents.structure_check import StructureCheck
from psrl_agent.models.bridge import are_terminal
from psrl_agent.models.structure.fitted import FittedPosterior
from psrl_agent.planning.rewards import BoundedReward, LearnedReward

NOISY, ALL_NOISE = 0.5, 0.9  # shares of a coordinate's changes that the model puts down to noise


def check(knowledge: Knowledge, steps: object, log: object) -> checking.Check:
    belief, second = knowledge.belief, None if log is None else _second_log(knowledge, log)
    if belief.known.is_bandit:
        raise ValueError("check is of a model of dynamics, and a bandit has none")
    found = checking.check(
        belief.model,
        steps=checks.integer("steps", steps),
        second=None if second is None else Log.of(second),
        posterior_on=functools.partial(_posterior_on, belief),
        verdict=verdict_of(knowledge) if belief.is_judged else None,
        names=knowledge.interface.names,
        units=np.ones(belief.plant.observation_dim),
        remedy=_remedy,
    )
    if not isinstance(belief.posterior, FittedPosterior):
        return found
    return StructureCheck.of(found, belief.posterior.mixture.dependence, knowledge.interface.names)


def simulate(knowledge: Knowledge, observations: Any, actions: Any, preview: Any) -> tuple[Array, Array]:
    interface, belief, _ = knowledge
    if belief.known.is_bandit:
        raise ValueError("simulate needs a model of dynamics, and a bandit has none")
    rows = None if preview is None else interface.preview(preview, belief.plant.exogenous)
    past, played = interface.states(observations, "observations"), interface.actions(actions)
    return simulation.simulate(belief.model, past, played, rows)


def rehearse(
    knowledge: Knowledge,
    new_episode: Callable[[int], Episode],
    observation: Any,
    *,
    steps: int | None,
    preview: Any,
    runs: int,
    foreseen: bool,
) -> rehearsal.Rehearsal:
    interface, belief, problem = knowledge
    task, plant, first = belief.known, belief.plant, interface.states(observation)
    if task.is_bandit or not belief.can_plan:
        raise ValueError("rehearse needs a model of dynamics and a reward; play a trial or observe a log first")
    if len(first) != 1:
        raise ValueError(f"observation must be a single observation, got {len(first)}")
    most = LONGEST_HORIZON if task.outlasts_horizon else task.horizon
    steps = checks.integer("steps", task.horizon if steps is None else steps, most=most)
    exogenous = held(
        first[:, plant.exogenous] if preview is None else interface.preview(preview, plant.exogenous), steps
    )
    is_announced = checks.flag("foreseen", foreseen) and preview is not None

    def agent(run: int) -> rehearsal.Player:
        episode = new_episode(run).fork(0)
        return lambda step, reading: episode.act_at(reading, preview=exogenous[step:] if is_announced else None)

    def controller(run: int) -> rehearsal.Player:
        copy = fallback.independent(plant.fallback)
        if copy is None:
            raise ValueError("rehearse plays copies of the plant's controller, and this one cannot be copied")
        return functools.partial(fallback.action_of, copy, plant=plant)

    def reward(rng: np.random.Generator) -> Reward:
        if not belief.rewards:
            return task.reward
        drawn = belief.rewards.draw(rng)
        return BoundedReward(drawn, task) if belief.is_untold else LearnedReward(drawn, task.state_dim)

    terminal = problem.payoffs.terminal
    played = rehearsal.rehearse(
        belief.model,
        {"agent": agent, "controller": controller} if plant.fallback else {"agent": agent},
        first[0],
        exogenous,
        runs=checks.integer("runs", runs, least=2, most=rehearsal.MOST_RUNS),
        reward=reward,
        is_fitted=belief.narx is not None,
        ends=(lambda state: bool(are_terminal(terminal, state[None])[0])) if terminal else None,
    )
    return rehearsal.Rehearsal(played, interface.names, plant.limits)


def is_noisy(knowledge: Knowledge) -> bool:
    return bool((noise_shares(knowledge.belief.model) > NOISY).any())


def plain_fault(knowledge: Knowledge) -> str | None:
    """A warning's text, for a model that is noisy."""
    model, names = knowledge.belief.model, knowledge.interface.names.observations
    if causes := likely_causes(model, model.data.log):
        fault = f"{causes[0].symptom(names)}; {_remedy(causes[0])}"
    elif (noise_shares(model) > ALL_NOISE).all():
        fault = "it predicts nothing of how the observations change"
    else:
        return None
    return f"the model is no good yet: {fault}. agent.check() says more"


def _second_log(knowledge: Knowledge, log: object) -> Transitions:
    interface, belief, _ = knowledge
    if isinstance(log, pd.DataFrame):
        known, timing = interface.labels.known, interface.labels.timing
        if not {"observation", "action"} <= known.keys():
            raise ValueError("check reads a frame by the names that observe_frame was given; call that first")
        columns = FrameColumns(known["observation"], known["action"], timing.time, timing.step)
        read = log_in(log, columns, belief.settings.plant, interface.task, timing)
        second, _ = knowledge.without_repeats(knowledge.transitions_in(UsersLog(*read[:3], follows=read.follows)))
    elif isinstance(log, tuple | list) and len(log) == 3:
        second = knowledge.transitions_in(UsersLog(*log))
    else:
        raise ValueError(f"log must be a frame, or (states, actions, next_states); got {type(log).__name__}")
    if not second.size:
        raise ValueError("log has no transitions that are new to the agent; give check another, or none")
    return second


def _posterior_on(belief: Belief, log: Log) -> Posterior:
    if belief.narx:
        return belief.narx.learner.model(belief.fit, log)
    if isinstance(belief.posterior, FittedPosterior):
        return replace(belief, posterior=belief.posterior.on(log.inputs, log.targets)).model.posterior
    rows = Transitions.of(log.observations, log.actions, log.targets, log.follows)
    return Belief.first(belief.stated, belief.settings).caught_up(Dataset().extended(rows)).model.posterior


def _remedy(cause: Cause) -> str:
    if cause.kind == "history":
        return 'try Plant(history="auto") with the default model and planner'
    return f"try Plant({cause.kind}s=[{cause.coordinate}])"

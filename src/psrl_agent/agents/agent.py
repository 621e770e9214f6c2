"""What every agent does: draw, plan, act, update."""

import functools
import math
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import gymnasium as gym
import numpy as np
import pandas as pd

from gp_control.analysis.check import Check
from gp_control.analysis.rehearsal import Rehearsal
from gp_control.archive import File
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.frames import Timing
from gp_control.excitation import pink_excitation
from gp_control.model.fit import Fit
from gp_control.model.posterior import REFIT_GROWTH
from gp_control.run_file import StoredRun
from gp_control.seeding import entropy_of
from gp_control.strategy import compile_inner_loops
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.planning import Policy
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.value.policy import ValuePolicy
from gp_mdp_envs.seeding import Stream, derived_seed, generator
from psrl_agent.agents import analysis
from psrl_agent.agents.adapters import adapt, old_api
from psrl_agent.agents.adapters.base import Adapter
from psrl_agent.agents.adapters.callbacks import EpisodeRecord, Reporter, make_logger, record_episodes
from psrl_agent.agents.adapters.interface import EnvInterface, UsersLog, check_spaces
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.commissioning import Commissioning
from psrl_agent.agents.endings import ENDS_ON_PURPOSE, ending_pays
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.knowledge import EarlyLog, FrameColumns, Knowledge, log_in, with_early_logs
from psrl_agent.agents.plant import Plant
from psrl_agent.agents.prediction import Predictor
from psrl_agent.agents.problem import Bonus
from psrl_agent.agents.saving import Lineage, Snapshot, classmethod_with_instance
from psrl_agent.agents.settings import Settings
from psrl_agent.agents.strategy import Outlook, Planned, PlanStart, PolicyCall, Strategy
from psrl_agent.agents.trial import Trial, UsersTrial
from psrl_agent.importing import is_ours
from psrl_agent.models.posterior import Posterior
from psrl_agent.planning.blocks import BlockPolicy
from psrl_agent.planning.plan import Plan

if TYPE_CHECKING:
    from stable_baselines3.common.logger import Logger

DEFAULT_EPISODES = 50
TRIED_ROWS = 256  # of a log, on which the user's functions are tried
NewGenerator = Callable[[], np.random.Generator]
"""It gives the same random numbers at every call."""


class Agent:
    """What all agents share. A subclass defines `believe` or `policy`.

    Attributes:
        history: A dict of `episode`, `steps` and `return` for each finished episode.
        own_settings: A subclass keeps its own arguments here, so that they are saved.
        posterior_methods: Those that a subclass calls on a posterior. `setup` names any that a user's model lacks.
        bandits_only: Whether `setup` refuses an MDP.
    """

    posterior_methods: tuple[str, ...] = ()
    bandits_only = False

    def __init__(
        self,
        *misplaced: object,
        seed: int | None = None,
        prior: Prior | Mapping[str, Any] | Literal["fit"] | None = None,
        reward: Callable[[Array, Array], Any] | None = None,
        terminal: Callable[[Array], Any] | None = None,
        model: Callable[..., Any] | None = None,
        plant: Plant | None = None,
        horizon: int | None = None,
        redraw_every: int | None = None,
        update_every: int | None = None,
        draws: int | None = None,
        planner: Any = "auto",
        posterior: str = "auto",
        sampler: str = "auto",
        features: int | None = None,
        screen_outliers: bool = True,
        device: str = "cpu",
        tensorboard_log: str | None = None,
        **unknown: object,
    ) -> None:
        """All arguments are optional keywords. The environment goes to `learn` or `setup`.

        Args:
            seed: Decides the agent's draws and the seed of every reset, by streams unrelated to any `mdp_seed`. Without
                it, resets are not seeded.
            prior: A `Prior` to use instead of the task's, a dict of changes to it, or "fit" to learn one and the noise.
                It changes the model only: the planner's grid and noise stay the environment's.
            reward: `reward(states, actions)`, from arrays [n, size] and [n, actions] to [n]; otherwise it is learned.
            terminal: `terminal(states)`, from [n, size] to n booleans; otherwise it is learned. Planners pay a terminal
                state's reward once and stop.
            model: `model(task)` returns a `Posterior` of your own, before any data.
            plant: A `Plant`, with what is known of a real system.
            horizon: Steps per episode, where the environment states none. A shorter time limit overrules it.
            redraw_every: Steps after which to condition on the episode so far, and to draw and plan again.
            update_every: Steps after which to do so with the same random numbers; by default never, but 1 for a plant's
                MPC.
            draws: The functions that the MPC scores a plan on, beside their mean; by default one alone, and six with a
                plant.
            planner: "auto", "grid", "value", "mpc", a dict of a name and arguments, or a `Planner`.
            posterior: "auto", "exact", "sparse" or "local".
            sampler: "auto", or "botorch" for BoTorch's Matheron paths.
            features: The random frequencies in a draw, up to 16,384.
            screen_outliers: False has the model believe every transition.
            device: "cpu" or "cuda".
            tensorboard_log: A folder.
        """
        arguments, name = locals(), type(self).__name__
        if misplaced or "env" in unknown:
            raise TypeError(f"{name} takes keyword arguments only, and no env; write {name}(seed=0).learn(env)")
        if unknown:
            known = ", ".join(Settings.__dataclass_fields__)
            raise TypeError(f"{name} got an unexpected argument {next(iter(unknown))!r}; it takes {known}")
        if type(self).believe is Agent.believe and type(self).policy is Agent.policy:
            raise TypeError(f"{name} is no algorithm; a subclass of Agent defines believe or policy")
        self.settings = Settings(**{key: arguments[key] for key in Settings.__dataclass_fields__})
        self.own_settings: dict[str, Any] = {}
        self.history: list[EpisodeRecord] = []
        self.num_timesteps = 0

        # What a file holds.
        self._entropy = entropy_of(self.settings.seed)
        self._episodes_started = 0
        self._dataset = Dataset()
        self._warm_start: dict[str, Array] = {}
        self._in_service: Knowledge | None = None
        # What follows from that.
        self._commissioning: Commissioning | None = None
        self._knowledge: Knowledge | None = None
        self._predictors: dict[bool, Predictor] = {}
        # What is under way.
        self._early_logs: list[EarlyLog] = []
        self._call: PolicyCall | None = None
        self._users_trial: UsersTrial | None = None
        self._env: Any = None
        self._logger: Logger | None = None
        self._said: set[str] = set()
        self._budget: tuple[int, float] | None = None
        """In `learn`: the episodes that were started before it, and those that will have been at its end."""
        self._has_diagnosed = False
        self._mark_progress()

    # Draw and plan.

    def policy(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Policy:
        """What to play in one episode: a `Plan`, or any `Policy`.

        Under `update_every` it is called again within the episode, with the same random numbers.

        Args:
            posterior: Over the dynamics, given all data so far.
            rng: The source of all random numbers.
            episode: Counted from 1.
        """
        is_reward = self.task.is_bandit and self._has_own_reward  # a bandit's function is its reward
        believe = self.believe_reward if is_reward else self.believe
        dynamics = self._present_call().believed(lambda each: believe(posterior, each, episode), rng)
        return self.plan(dynamics, rng)

    def believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        """The dynamics to treat as true for one episode; by default a draw. A callable on tensors will do.

        Args:
            posterior: Over the dynamics, given all data so far.
            rng: The source of all random numbers.
            episode: Counted from 1.
        """
        return posterior.draw(rng)

    def believe_reward(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        """The same for the reward. Its posterior is a GP whatever `model` is, and has no spread if it is known.

        Args:
            posterior: Over the reward, given all data so far.
            rng: The source of all random numbers.
            episode: Counted from 1.
        """
        return posterior.draw(rng) if self.settings.model else self.believe(posterior, rng, episode)

    def plan(
        self, dynamics: Function | Sequence[Function], rng: np.random.Generator, *, bonus: Bonus | None = None
    ) -> Plan:
        """The agent's planner's policy for some dynamics, with its expected return there as `value`.

        Args:
            dynamics: A function from tensors [n, ds + da] to next states [n, ds].
            rng: The generator that `policy` was given.
            bonus: A function from tensors [n, ds + da] to [n], which is added to the reward in this plan alone.
        """
        return self._present_call().plan(dynamics, rng, bonus)

    # Act and update.

    def _play(self, env: Adapter, reporter: Reporter, *, steps: float, episodes: float) -> None:
        """Until `steps` or `episodes` are used up. Each copy of the environment has its own draws."""
        interface, trials = self.knowledge.interface, dict[int, Trial]()
        idle = interface.playable(np.tile(interface.task.action_low, (env.count, 1)), env.count)
        try:
            while steps > 0 and episodes > 0:
                actions, running = idle.copy(), len(trials)
                for copy in np.flatnonzero(~env.resetting).tolist():
                    if copy not in trials:
                        first = interface.states(env.begin(copy, self._reset_seed()), "the environment's observation")
                        trials[copy] = Trial(interface, self.settings, self.start_episode(), first[0])  # draw and plan
                        self._users_trial = None
                    if trials[copy].episode.redraws_next:
                        self._update(trials[copy])
                    actions[copy] = trials[copy].episode.act_at(trials[copy].state, trials[copy].reward)  # act
                if interface.identity and len(trials) > running:  # a reset can change the MDP
                    interface.require_same_mdp(env.identity())

                outcomes, played, ended = env.step(actions.copy()), len(trials), {}
                receipts = dict(enumerate(env.receipts() if interface.stated else ()))
                self.num_timesteps += played
                for copy, trial in list(trials.items()):
                    if trial.record(actions[copy], outcomes[copy], receipts.get(copy)):
                        self._update(trials.pop(copy), is_over=True)  # update
                        ended[copy] = self.history[-1]

                if cut := [copy for copy in ended if not (outcomes[copy].terminated or outcomes[copy].truncated)]:
                    env.restart(np.isin(range(env.count), cut), everyone=not trials)
                steps, episodes = steps - played, episodes - len(ended)
                if not reporter.stepped(actions, outcomes, steps=played, ended=ended, last=min(steps, episodes) <= 0):
                    break
        except KeyboardInterrupt:  # an episode that has left no data will be played again
            trials.clear()
            self._episodes_started, self.num_timesteps, self._warm_start = self._progress_at_last_update
            raise
        finally:  # trials are expensive: keep what unfinished ones have shown, even after an error
            for trial in trials.values():
                self._update(trial)

    def _update(self, trial: Trial, *, is_over: bool = False) -> None:
        """The data are kept first. The belief follows from them, so an error in a model loses nothing."""
        assert self._knowledge is not None
        self._mark_progress()
        if batch := trial.take_transitions():
            self._dataset = self._dataset.extended(batch)
        if is_over:
            steps, total = trial.episode.step, trial.total_reward
            self.history.append({"episode": len(self.history) + 1, "steps": steps, "return": total})
        if batch:
            self._dataset = self._knowledge.screened(self._dataset, is_log=False)
            self._warn_of_ending(self._knowledge.belief, self._dataset)
        knowledge = self.knowledge
        if is_over and not (trial.interface.stated or self._has_diagnosed) and analysis.is_noisy(knowledge):
            self._has_diagnosed = True
            self._say_once(analysis.plain_fault(knowledge))

    # What users call to learn.

    def learn(
        self,
        env: Any,
        total_timesteps: int | None = None,
        *,
        episodes: int | None = None,
        callback: Any = None,
        progress_bar: bool | None = None,
    ) -> Self:
        """Play and learn, by default for 50 episodes. Returns the agent.

        Args:
            env: A Gymnasium environment or vector, or a Stable-Baselines3 `VecEnv`.
            total_timesteps: That many more steps.
            episodes: Or that many more episodes.
            callback: One of Stable-Baselines3's, a list of them, or a function as it takes.
            progress_bar: By default it shows on a terminal.
        """
        if total_timesteps is not None and episodes is not None:
            raise ValueError(f"give total_timesteps or episodes, not both; got {total_timesteps} and {episodes}")
        if isinstance(total_timesteps, float) and total_timesteps.is_integer():
            total_timesteps = int(total_timesteps)  # 1e4 is a common way to write it
        by_steps = total_timesteps is not None
        if by_steps:
            total = checks.integer("total_timesteps", total_timesteps, least=0)
        else:
            total = checks.integer("episodes", DEFAULT_EPISODES if episodes is None else episodes, least=0)
        horizon, adapter = self.setup(env).task.horizon, adapt(env)
        if adapter.count > 1 and self.settings.plant and self.settings.plant.controller:
            raise ValueError(f"a plant's controller keeps the state of one episode, but env has {adapter.count} copies")
        self._mark_progress()
        unit, most = ("step", total) if by_steps else ("episode", total * horizon)
        self._env, self._budget = env, (self._episodes_started, self._episodes_started + math.ceil(most / horizon))
        try:
            reporter = Reporter(self, adapter, callback, bar=progress_bar, total=total, unit=unit, most_steps=most)
            with reporter, old_api.explained():
                self._play(
                    adapter, reporter, steps=most if by_steps else math.inf, episodes=math.inf if by_steps else total
                )
        finally:
            self._budget, self._predictors = None, {}
        return self

    def setup(self, env: Any = None, *, observation_space: Any = None, action_space: Any = None) -> Self:
        """Read the spaces, horizon and task without playing. Returns the agent.

        Args:
            env: As for `learn`. Without one, give the two spaces here and `horizon` to the agent.
            observation_space: A Box, or a Dict or Tuple of Box and Discrete parts.
            action_space: A bounded Box, or Discrete.
        """
        if env is not None:
            interface = adapt(env).interface(self.settings.horizon)
        else:
            check_spaces(observation_space, action_space)
            if self.settings.horizon is None:
                raise ValueError("with no environment to read it from, pass horizon= to the agent")
            interface = EnvInterface(observation_space, action_space, self.settings.horizon)
        earlier = self._knowledge
        if earlier and interface == earlier.interface:  # so the planner's grid is kept from one `learn` to the next
            return self
        if earlier and self._dataset.size:
            interface = earlier.interface.continued_in(interface)
        knowledge = self._first_knowledge(interface)
        # A saved agent has only a stand-in for a mean that is a function.
        if earlier and self._dataset.size and not (interface.task.prior and callable(interface.task.prior.mean)):
            fresh, present = knowledge, self._in_service
            knowledge = fresh.with_belief(fresh.belief.taking_over(earlier.belief))
            if present is earlier:
                self._in_service = knowledge
            elif present:
                self._in_service = fresh.with_belief(fresh.belief.taking_over(present.belief))
        if self._early_logs:
            knowledge = with_early_logs(knowledge, self._early_logs)
            self._dataset, self._early_logs = knowledge.belief.dataset, []
        self._knowledge = knowledge
        return self

    def observe(
        self, states: Any, actions: Any, next_states: Any, rewards: Any = None, *, terminated: Any = None
    ) -> Self:
        """Add logged transitions in their order, one or a batch. If they are refused, the agent is left as it was.

        Args:
            states: Observations [n, size], in the environment's units. With a plant, NaN is a missing reading.
            actions: [n, actions].
            next_states: [n, size].
            rewards: [n]. They are needed unless the reward is known.
            terminated: [n], whether each step ended its episode.
        """
        trial = self._users_trial
        played = trial.episode.step - trial.record["steps"] if trial else 0
        return self._observe(UsersLog(states, actions, next_states, rewards, terminated), played=played)

    def _observe(self, log: UsersLog, *, played: int = 0) -> Self:
        if self._knowledge is None:
            self._early_logs.append(EarlyLog.of(log, may_be_missing=self.settings.plant is not None))
            return self
        before = self.knowledge
        after = before.with_log(log, played=played)
        dataset = after.belief.dataset
        if after is not before:
            if (kept := dataset.kept(-1).whole()).size:
                before.try_functions(kept.inputs[:TRIED_ROWS])
            self._warn_of_ending(before.belief, dataset)
            if self._users_trial:
                self.num_timesteps += self._users_trial.credit(dataset.batches[-1], self.task.reward, self.history)
            # A large log brings a new fit, which must predict no worse than the last.
            if self.settings.plant and dataset.size >= REFIT_GROWTH * self._dataset.size > 0:
                self._in_service = self._commissioned().in_service
        self._dataset, self._knowledge = dataset, after
        after.interface.labels.remember(observation=log.states, action=log.actions)
        return self

    def observe_frame(
        self,
        frame: pd.DataFrame,
        observations: Sequence[str],
        actions: Sequence[str],
        time: str | None = None,
        step: Any = None,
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
        interface = self._knowledge.interface if self._knowledge else None
        columns, task = FrameColumns(observations, actions, time, step), interface.task if interface else None
        log = log_in(frame, columns, self.settings.plant, task, self._last_timing())
        for text in log.warnings:
            warnings.warn(text, stacklevel=2)
        self._observe(UsersLog(log.states, log.actions, log.next_states, follows=log.follows))
        (interface.labels if interface else self._early_logs[-1]).timing = log.timing
        return self

    # What users call to act.

    def start_episode(self, deterministic: bool = False) -> Episode:
        """Draw and plan. The result's `act(observation)` gives one action per step.

        Args:
            deterministic: True is service: it plans on the posterior mean, and never explores.
        """
        episode = self._episode(self._episodes_started, on_mean=checks.flag("deterministic", deterministic))
        self._episodes_started, self._users_trial = self._episodes_started + 1, UsersTrial(episode)
        return episode

    def resume_episode(self, path: File) -> Episode:
        """Take up an episode in service, as after a restart. Its steps count on, for the plant's controller too.

        Args:
            path: What `episode.save` wrote, with this agent or with one that it was loaded from.
        """
        stored = StoredRun(path, self.knowledge.belief.plant, self._dataset)
        episode = self._episode(stored.header.index, on_mean=True)
        episode.resume(stored)
        return episode

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Array, tuple[Array, ...]]:
        """`(action, state)`, as in Stable-Baselines3. It never changes later learning.

        Args:
            observation: One [size], or a batch [n, size].
            state: What the last call returned, which carries the episode so far. Without it, this is step 0.
                Where a plant's limits depend on earlier steps, a second such call in a row needs `episode_start`.
            episode_start: For each observation, whether it begins an episode.
            deterministic: True plans on the posterior mean. Otherwise the agent plans as it would in an episode, on
                one draw that lasts until it has new data.
        """
        on_mean = bool(deterministic)
        predictor = self._predictors.get(on_mean)
        if predictor is None or predictor.episode.strategy.knowledge is not self._planned_on(on_mean=on_mean):
            entropy = 0 if on_mean else self._entropy
            new_rng = functools.partial(generator, entropy, Stream.PREDICT, len(self._dataset.batches))
            strategy = self._strategy(new_rng, len(self.history) + 1, PlanStart(), on_mean=on_mean, is_live=False)
            episode = Episode(lambda step, reading: strategy, redraw_every=None, service=0 if on_mean else None)
            predictor = self._predictors[on_mean] = Predictor(self.knowledge.interface, episode)
        return predictor(observation, state, episode_start)

    # What users ask.

    @property
    def task(self) -> Task:
        """What the agent has been told, by its environment and by its own arguments. What it must learn is None."""
        return (self._knowledge or self.knowledge).belief.known

    @property
    def posterior(self) -> Any:
        """The `Posterior` over the dynamics. Ours also have `inputs`, `targets` and `information_gain`."""
        return self.knowledge.belief.posterior

    @property
    def transitions(self) -> Transitions:
        """All that it has seen: arrays of `states`, `actions`, `next_states`, `rewards` and `terminated`."""
        data = self._dataset.data if self._dataset.size else self.knowledge.problem.payoffs.data
        return Transitions(*(column.copy() for column in data))

    @property
    def outliers(self) -> list[int]:
        """The transitions that are kept from the model, counted from 0 in the order of their arrival."""
        return list(self._dataset.outliers)

    @property
    def knowledge(self) -> Knowledge:
        if self._knowledge is None:
            raise RuntimeError("the agent has not seen an environment yet; call learn(env) or setup(env) first")
        self._knowledge = self._knowledge.caught_up(self._dataset)
        return self._knowledge

    def check(self, steps: Any = 10, log: Any = None) -> Check:
        """How well the model predicts data that it has not seen. Print the result.

        Args:
            steps: How far ahead to judge it, besides one step.
            log: A second log to judge on, which is not learned from: a frame like the last of `observe_frame`, or a
                tuple of states, actions and next states. It may come first. By default, blocks of the agent's own
                data are held out in turn.
        """
        if log is None and isinstance(steps, pd.DataFrame | tuple):
            steps, log = 10, steps
        return analysis.check(self.knowledge, steps, log)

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
        return analysis.simulate(self.knowledge, observations, actions, preview)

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
        on_mean = checks.flag("deterministic", deterministic)

        def new_episode(run: int) -> Episode:
            return self._episode(self._episodes_started + 1 + run, on_mean=on_mean, is_live=False)

        if (commissioning := self._commissioned()).objection and not commissioning.in_service:
            raise ValueError(f"rehearse needs a model that has passed. {commissioning.objection}")
        return analysis.rehearse(
            self._planned_on(on_mean=True),
            new_episode,
            observation,
            steps=steps,
            preview=preview,
            runs=runs,
            foreseen=foreseen,
        )

    # Files.

    def save(self, path: File) -> None:
        """Write the agent, with no pickle and no code.

        Args:
            path: Written atomically, under exactly this name; or a binary file object.
        """
        if self._early_logs:
            raise RuntimeError("call setup(env) before save, so that the observed transitions have an environment")
        present = self._in_service
        Snapshot(
            lineage=Lineage.of(type(self)),
            settings=vars(self.settings) | self.own_settings,
            interface=self._knowledge.interface if self._knowledge else None,
            entropy=self._entropy,
            episodes_started=self._episodes_started,
            timesteps=self.num_timesteps,
            history=self.history,
            dataset=self._dataset,
            warm_start=self._warm_start,
            fits=self.knowledge.belief.fits if self._knowledge else {},
            in_service=(present.belief.dataset, present.belief.fits) if present and present.belief.is_judged else None,
        ).write(path)

    @classmethod_with_instance
    def load(cls: Any, instance: "Agent | None", /, path: File, **settings: Any) -> "Agent":
        """Read a saved agent. Called on an agent that has no data, it also turns that agent into the saved one.

        Args:
            path: What `save` wrote, or a binary file object.
            **settings: Any functions or objects of your own that the agent was given; and changes to its other
                arguments.
        """
        at_hand = {} if instance is None else vars(instance.settings) | instance.own_settings
        saved = Snapshot.read(path, Lineage.of(cls), given=settings, at_hand=at_hand)
        agent: Agent = cls(**saved.settings)
        agent._restore(saved)
        if instance is None:
            return agent
        if instance._dataset.size or instance._early_logs:
            warnings.warn(
                f"load returns a new agent and leaves this one as it is; write agent = {cls.__name__}.load(path)",
                stacklevel=2,
            )
            return agent
        vars(instance).update(vars(agent))
        return instance

    def _restore(self, saved: Snapshot) -> None:
        self.history, self.num_timesteps = saved.history, saved.timesteps
        self._entropy, self._episodes_started = saved.entropy, saved.episodes_started
        self._dataset, self._warm_start = saved.dataset, saved.warm_start
        self._knowledge = self._first_knowledge(saved.interface, saved.fits) if saved.interface else None
        if saved.interface and saved.in_service and self.settings.plant:
            dataset, fits = saved.in_service
            is_latest = dataset is saved.dataset
            present = self.knowledge if is_latest else self._first_knowledge(saved.interface, fits).caught_up(dataset)
            if present.belief.narx and present.belief.narx.stored_fit:  # otherwise its settings have been changed
                self._in_service = present

    def __getstate__(self) -> dict[str, object]:
        return dict(vars(self), _env=None, _logger=None, _predictors={}, _users_trial=None, _budget=None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with seed {self.settings.seed} and {self._dataset.size:,} transitions>"

    # What Stable-Baselines3's callbacks expect of a model.

    @property
    def ep_info_buffer(self) -> deque[dict[str, float]]:
        """The return `r` and length `l` of the last 100 episodes."""
        return deque(({"r": record["return"], "l": record["steps"]} for record in self.history[-100:]), maxlen=100)

    @property
    def logger(self) -> "Logger":
        self._logger = self._logger or make_logger(self.settings.tensorboard_log, type(self).__name__)
        return self._logger

    def set_logger(self, logger: "Logger") -> None:
        self._logger = logger

    def dump_logs(self) -> None:
        record_episodes(self.logger, self.history)
        if self.settings.model is None:
            self.logger.record("model/information_gain", self.posterior.information_gain)
        self.logger.dump(self.num_timesteps)

    def get_env(self) -> Any:
        from stable_baselines3.common.vec_env import DummyVecEnv  # slow to import

        env = self._env
        return DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env

    def get_vec_normalize_env(self) -> None:
        """There is none: the agent refuses VecNormalize, and scales its inputs itself."""

    # From the algorithm to an episode.

    def _episode(self, index: int, *, on_mean: bool, is_live: bool = True) -> Episode:
        def draw(step: int, reading: Array | None) -> Strategy:
            is_state = (
                reading is not None
                and not self._planned_on(on_mean=on_mean).belief.lags.length
                and np.isfinite(reading).all()
            )
            new_rng = functools.partial(generator, self._entropy, Stream.AGENT, index, step)
            start = PlanStart(step, reading if is_state else None)
            return self._strategy(new_rng, index + 1, start, on_mean=on_mean, is_live=is_live)

        return Episode(draw, redraw_every=self.settings.redraw_every, service=index if on_mean else None)

    def _strategy(
        self, new_rng: NewGenerator, episode: int, start: PlanStart, *, on_mean: bool, is_live: bool
    ) -> Strategy:
        commissioning = self._commissioned()
        knowledge, planned_on = commissioning.latest, commissioning.planned_on(on_mean=on_mean)
        outlook = Outlook(self._episodes_left(episode))
        make = functools.partial(self._planned, new_rng, episode, outlook, on_mean=on_mean, is_live=is_live)
        if on_mean and not planned_on:
            self._require_service_without_a_plan(is_live=is_live)
        if is_live and self.settings.plant:
            self._in_service = commissioning.in_service
        if commissioning.objection and planned_on is not knowledge:
            self._say_once(f"the new model is not put in service. {commissioning.objection}")
        if planned_on:
            return Strategy(knowledge=planned_on, make=make).planned_at(planned_on, start)
        if on_mean:
            return Strategy(knowledge=knowledge, make=make)
        self._say_once(knowledge.why_no_plan)
        if knowledge.belief.plant.has_limits:
            compile_inner_loops()
        excitation = pink_excitation(knowledge.belief.plant, self.task.horizon, new_rng())
        return Strategy(knowledge=knowledge, make=make, excitation=excitation)

    def _commissioned(self) -> Commissioning:
        """It is decided once for each set of data, and binds only once an episode has been started on it."""
        if self._commissioning is None or self._commissioning.latest is not self.knowledge:
            self._commissioning = Commissioning.of(self.knowledge, self._in_service)
        return self._commissioning

    def _planned_on(self, *, on_mean: bool) -> Knowledge:
        return self._commissioned().planned_on(on_mean=on_mean) or self.knowledge

    def _planned(
        self,
        new_rng: NewGenerator,
        episode: int,
        outlook: Outlook,
        knowledge: Knowledge,
        start: PlanStart,
        *,
        on_mean: bool,
        is_live: bool,
    ) -> Planned:
        self._call = call = self._new_call(knowledge, start, new_rng(), episode, outlook, on_mean=on_mean)
        try:
            if on_mean and "mean_function" in call.belief.methods:  # a model with no mean is left to `policy`
                given: Policy = call.plan_on_mean()
            else:
                given = self.policy(call.belief.posterior, call.rng, episode)
        finally:
            self._call = None
        planned = call.result(given)
        if is_live and planned.plans:
            last = planned.plans[-1].policy
            self._warm_start = last.warm_start if isinstance(last, ValuePolicy | BlockPolicy) else {}
        return planned

    def _present_call(self) -> PolicyCall:
        """Outside `policy`, one at the start of the next episode."""
        if self._call:
            return self._call
        if not self.knowledge.belief.can_plan:
            raise ValueError("there is nothing to plan on; play a trial or observe a log first")
        rng, episode = generator(self._entropy, Stream.PREDICT), len(self.history) + 1
        outlook = Outlook(self._episodes_left(episode))
        return self._new_call(self.knowledge, PlanStart(), rng, episode, outlook, on_mean=False)

    def _episodes_left(self, episode: int) -> float:
        """After that one. With no budget, or after an earlier one, more may follow than anyone has said."""
        first, last = self._budget or (1, 0)
        return max(last, DEFAULT_EPISODES, 2 * episode) - episode if first else last - episode

    def _new_call(
        self,
        knowledge: Knowledge,
        start: PlanStart,
        rng: np.random.Generator,
        episode: int,
        outlook: Outlook,
        *,
        on_mean: bool,
    ) -> PolicyCall:
        def believe_reward(posterior: Posterior, rng: np.random.Generator) -> Function:
            is_greedy = on_mean or outlook.explores is False
            return posterior.mean_function() if is_greedy else self.believe_reward(posterior, rng, episode)

        return PolicyCall(
            knowledge,
            start,
            rng,
            believe_reward=believe_reward if self._has_own_reward or knowledge.belief.rewards else None,
            draws=1 if on_mean else self.settings.draws,
            warm_start=self._warm_start,
            outlook=outlook,
        )

    @property
    def _has_own_reward(self) -> bool:
        """Our `believe_reward` would leave a known reward as it is."""
        return not is_ours(self.believe_reward.__module__)

    def _require_service_without_a_plan(self, *, is_live: bool) -> None:
        """A callback that evaluates too early must not end the training, so it gets the action at rest."""
        plant = self.knowledge.belief.plant
        if plant.fallback or (self._budget and not is_live and not plant.has_limits):
            return
        if objection := self._commissioned().objection:
            raise ValueError(f"deterministic=True needs a model that has passed, or a Plant's controller. {objection}")
        why = self.knowledge.why_no_plan or f"it has only {self._dataset.size} transitions"
        raise ValueError(
            f"deterministic=True has nothing to plan on ({why}). Play a trial or observe a log first, or give a Plant "
            "a controller"
        )

    # Bookkeeping.

    def _first_knowledge(self, interface: EnvInterface, fits: Mapping[str, Fit] | None = None) -> Knowledge:
        name = type(self).__name__
        if self.bandits_only and not interface.task.is_bandit:
            raise ValueError(f"{name} is for bandits such as GPBandit-v0; on an MDP use GPPSRL or GPUCRL")
        if interface.task.is_bandit and (self.settings.reward or self.settings.terminal):
            raise ValueError(
                "a bandit's reward is what is to be learned, and it has no states; leave out reward= and terminal="
            )
        belief = Belief.first(interface.task, self.settings, fits)
        if missing := belief.lacks("conditioned", *self.posterior_methods):
            raise TypeError(f"{name} needs a posterior with {missing}, but model gave {belief.posterior!r}")
        checks.function(belief.posterior.conditioned, "conditioned(inputs, targets)")
        return Knowledge.of(interface, belief)

    def _last_timing(self) -> Timing:
        if self._knowledge:
            return self._knowledge.interface.labels.timing
        timings = [log.timing for log in self._early_logs if not log.was_refused and log.timing != Timing()]
        return timings[-1] if timings else Timing()

    def _mark_progress(self) -> None:
        """What an interrupt goes back to."""
        self._progress_at_last_update = self._episodes_started, self.num_timesteps, self._warm_start

    def _reset_seed(self) -> int | None:
        is_seeded = self.settings.seed is not None
        return derived_seed(self._entropy, Stream.RESETS, self._episodes_started) if is_seeded else None

    def _warn_of_ending(self, before: Belief, dataset: Dataset) -> None:
        has_planned = self._episodes_started and before.can_plan
        if has_planned and ENDS_ON_PURPOSE not in self._said and ending_pays(before.known, dataset):
            self._say_once(ENDS_ON_PURPOSE)

    def _say_once(self, warning: str | None) -> None:
        if warning and warning not in self._said:
            self._said.add(warning)
            warnings.warn(warning, stacklevel=2)

"""What every agent does: draw, plan, act, update."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, derived_seed, generator
from psrl_agent.agents import advice
from psrl_agent.agents.adapters import adapt, old_api
from psrl_agent.agents.adapters.base import Adapter
from psrl_agent.agents.adapters.callbacks import Reporter
from psrl_agent.agents.adapters.interface import EnvInterface, check_spaces
from psrl_agent.agents.adapters.prediction import Predictor
from psrl_agent.agents.adapters.sb3_model import SB3Model, classmethod_with_instance
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.checking.causes import noise_shares, plain_fault
from psrl_agent.agents.checking.methods import Checking
from psrl_agent.agents.episode import Episode, Strategy
from psrl_agent.agents.experience import Experience
from psrl_agent.agents.observing import EarlyLog
from psrl_agent.agents.own_loop import OwnEpisode
from psrl_agent.agents.plant import Plant
from psrl_agent.agents.rounds import Occasion, Round
from psrl_agent.agents.settings import Settings
from psrl_agent.agents.storage.archive import File
from psrl_agent.agents.storage.episodes import SavedEpisode
from psrl_agent.agents.storage.snapshot import Lineage, Snapshot
from psrl_agent.agents.trial import Trial
from psrl_agent.models.posterior import missing_methods
from psrl_agent.planning.open_loop import OpenLoop, random_play
from psrl_agent.planning.plan import Plan

DEFAULT_EPISODES = 50


class Agent(Checking, SB3Model):
    """What all agents share. A subclass defines `believe` or `policy`.

    Attributes:
        history: A dict of `episode`, `steps` and `return` for each finished episode.
        own_settings: A subclass keeps its own arguments here, so that they are saved.
    """

    _bandits_only = False
    _needs: tuple[str, ...] = ()
    """The methods that it calls on a posterior."""

    def __init__(
        self,
        *misplaced: Any,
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
        **unknown: Any,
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
        self.history: list[dict[str, Any]] = []
        self.num_timesteps = 0
        self._entropy: Any = np.random.SeedSequence(self.settings.seed).entropy
        self._episodes_started = 0
        self._warm_start: dict[str, Array] = {}
        self._mark_progress()
        self._experience = Experience()
        self._early_logs: list[EarlyLog] = []
        self._interface: EnvInterface | None = None
        self._belief: Belief | None = None
        self._predictors: dict[bool, tuple[Belief, Predictor]] = {}
        self._said: set[str] = set()
        self._own_episode: OwnEpisode | None = None
        self._round: Round | None = None
        self._is_learning = self._has_diagnosed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with seed {self.settings.seed} and {self._experience.size:,} transitions>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            **self.__dict__,
            "_env": None,
            "_logger": None,
            "_predictors": {},
            "_own_episode": None,
            "_is_learning": False,
        }

    # The algorithm.

    def policy(self, posterior: Any, rng: np.random.Generator, episode: int) -> Any:
        """What to play in one episode: a `Plan`, or any `Policy`.

        Under `update_every` it is called again within the episode, with the same random numbers.

        Args:
            posterior: Over the dynamics, given all data so far.
            rng: The source of all random numbers.
            episode: Counted from 1.
        """
        is_own = (
            self._has_own_reward and self._present_round().belief.known.is_bandit
        )  # a bandit's function is its reward
        believe = self.believe_reward if is_own else self.believe
        return self.plan(self._present_round().believed(lambda each: believe(posterior, each, episode), rng), rng)

    def plan(self, dynamics: Any, rng: np.random.Generator, *, bonus: Callable[[Tensor], Any] | None = None) -> Plan:
        """The agent's planner's policy for some dynamics, with its expected return there as `value`.

        Args:
            dynamics: A function from tensors [n, ds + da] to next states [n, ds].
            rng: The generator that `policy` was given.
            bonus: A function from tensors [n, ds + da] to [n], which is added to the reward in this plan alone.
        """
        return self._present_round().plan(dynamics, rng, bonus)

    def believe(self, posterior: Any, rng: np.random.Generator, episode: int) -> Function:
        """The dynamics to treat as true for one episode; by default a draw. A callable on tensors will do.

        Args:
            posterior: Over the dynamics, given all data so far.
            rng: The source of all random numbers.
            episode: Counted from 1.
        """
        return posterior.draw(rng)

    def believe_reward(self, posterior: Any, rng: np.random.Generator, episode: int) -> Function:
        """The same for the reward. Its posterior is a GP whatever `model` is, and has no spread if it is known.

        Args:
            posterior: Over the reward, given all data so far.
            rng: The source of all random numbers.
            episode: Counted from 1.
        """
        return posterior.draw(rng) if self.settings.model else self.believe(posterior, rng, episode)

    @property
    def _has_own_reward(self) -> bool:
        """Our `believe_reward` would leave a known reward as it is."""
        return not self.believe_reward.__module__.startswith("psrl_agent.")

    def _present_round(self) -> Round:
        """Outside `policy`, one at the start of the next episode."""
        if self._round:
            return self._round
        if not (belief := self._ready()[1]).can_plan:
            raise ValueError("there is nothing to plan on; play a trial or observe a log first")
        episode = len(self.history) + 1
        return self._new_round(belief, generator(self._entropy, Stream.PREDICT), episode, Occasion(), on_mean=False)

    def _new_round(
        self, belief: Belief, rng: np.random.Generator, episode: int, now: Occasion, *, on_mean: bool
    ) -> Round:
        def believe_reward(posterior: Any, rng: np.random.Generator) -> Function:
            return posterior.mean_function() if on_mean else self.believe_reward(posterior, rng, episode)

        of_reward = believe_reward if self._has_own_reward or belief.rewards else None
        return Round(belief, of_reward, 1 if on_mean else self.settings.draws, self._warm_start, rng, now)

    def _strategy(self, key: tuple[Any, ...], episode: int, *, on_mean: bool, is_live: bool) -> Strategy:
        """`key` decides the random numbers."""
        belief = self._ready()[1]
        # A model with no mean is left to `policy`.
        has_mean = on_mean and not missing_methods(belief.posterior, "mean_function")

        def plan(belief: Belief, now: Occasion) -> tuple[Any, tuple[Plan, ...]]:
            self._round = this = self._new_round(belief, generator(*key), episode, now, on_mean=on_mean)
            try:
                given = this.plan_on_mean() if has_mean else self.policy(belief.posterior, this.rng, episode)
            finally:
                self._round = None
            if is_live and this.plans:
                self._warm_start = getattr(this.plans[-1].policy, "warm_start", {})
            return this.playable(given), tuple(this.plans)

        service = episode - 1 if on_mean else None
        if belief.can_plan:
            return Strategy(belief, plan, None, service)
        if on_mean:
            return Strategy(belief, plan, self._service_without_a_plan(belief, is_live=is_live), service)
        self._say_once(advice.cannot_plan(belief, self._ready()[0].names))
        return Strategy(belief, plan, random_play(belief.known, generator(*key)))

    def _service_without_a_plan(self, belief: Belief, *, is_live: bool) -> OpenLoop | None:
        """None stands for the plant's controller. A callback that evaluates too early must not end the training."""
        if belief.plant.controller:
            return None
        if self._is_learning and not is_live and not belief.plant.has_limits:
            return OpenLoop(np.clip(0, belief.known.action_low, belief.known.action_high)[None])
        why = advice.cannot_plan(belief, self._ready()[0].names) or f"it has only {self._experience.size} transitions"
        raise ValueError(
            f"deterministic=True has nothing to plan on ({why}). Play a trial or observe a log first, or give a Plant "
            "a controller"
        )

    def _play(self, env: Adapter, reporter: Reporter, *, steps: float, episodes: float) -> None:
        """Until `steps` or `episodes` are used up. Each copy of the environment has its own draws."""
        interface, trials = self._ready()[0], dict[int, Trial]()
        idle = interface.playable(np.tile(interface.task.action_low, (env.count, 1)), env.count)
        try:
            while steps > 0 and episodes > 0:
                actions = idle.copy()
                running = len(trials)
                for copy in np.flatnonzero(~env.resetting).tolist():
                    if copy not in trials:
                        first = interface.states(env.begin(copy, self._reset_seed()), "the environment's observation")
                        trials[copy] = Trial(interface, self.settings, self.start_episode(), first[0])  # draw and plan
                        self._own_episode = None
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
        self._mark_progress()
        if batch := trial.take_transitions():
            self._experience = self._experience.extended(batch)
        if is_over:
            steps, total = trial.episode.step, trial.total_reward
            self.history.append({"episode": len(self.history) + 1, "steps": steps, "return": total})
        if batch:
            self._experience = self._reviewed(self._experience, trial.interface, is_log=False)
        belief = self._ready()[1]
        if is_over and not (trial.interface.stated or self._has_diagnosed) and (noise_shares(belief) > 0.5).any():
            self._has_diagnosed = True
            self._say_once(plain_fault(belief, trial.interface.names))

    # What users call.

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
        by_steps = total_timesteps is not None
        if isinstance(total_timesteps, float) and total_timesteps.is_integer():
            total_timesteps = int(total_timesteps)  # 1e4 is a common way to write it
        wanted = total_timesteps if by_steps else DEFAULT_EPISODES if episodes is None else episodes
        total = checks.integer("total_timesteps" if by_steps else "episodes", wanted, least=0)
        horizon, adapter = self.setup(env)._ready()[0].horizon, adapt(env)
        if adapter.count > 1 and self.settings.plant and self.settings.plant.controller:
            raise ValueError(f"a plant's controller keeps the state of one episode, but env has {adapter.count} copies")
        self._env = env
        self._mark_progress()
        unit, most = ("step", total) if by_steps else ("episode", total * horizon)
        self._is_learning = True
        try:
            reporter = Reporter(self, adapter, callback, bar=progress_bar, total=total, unit=unit, most_steps=most)
            with reporter, old_api.explained():
                self._play(adapter, reporter, **{"steps": math.inf, "episodes": math.inf} | {f"{unit}s": total})
        finally:
            self._is_learning, self._predictors = False, {}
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
        if interface == self._interface:  # so the planner's grid is kept from one `learn` to the next
            return self
        if self._interface and self._experience.size:
            interface = self._interface.continued_in(interface)
        belief, experience = self._first_belief(interface), self._experience
        # A saved agent has only a stand-in for a mean that is a function.
        if self._belief and experience.size and not callable(getattr(interface.task.prior, "mean", None)):
            belief = belief.taking_over(self._belief)
        if self._early_logs:
            belief = self._with_early_logs(interface, belief)
            experience = belief.seen
        self._interface, self._belief, self._experience, self._early_logs = interface, belief, experience, []
        return self

    def start_episode(self, deterministic: bool = False) -> Episode:
        """Draw and plan. The result's `act(observation)` gives one action per step.

        Args:
            deterministic: True is service: it plans on the posterior mean, and never explores.
        """
        episode = self._episode(self._episodes_started, on_mean=checks.flag("deterministic", deterministic))
        self._episodes_started, self._own_episode = self._episodes_started + 1, OwnEpisode(episode)
        return episode

    def resume_episode(self, path: File) -> Episode:
        """Take up an episode in service, as after a restart. The plant's controller counts its steps from 0 again.

        Args:
            path: What `episode.save` wrote, with this agent or with one that it was loaded from.
        """
        task = self._ready()[0].task
        saved = SavedEpisode.read(path, size=task.state_dim, actions=task.action_dim)
        (episode := self._episode(saved.header.index, on_mean=True)).resume(saved)
        return episode

    def _episode(self, index: int, *, on_mean: bool, is_live: bool = True) -> Episode:
        def strategy(step: int) -> Strategy:
            return self._strategy(
                (self._entropy, Stream.AGENT, index, step), index + 1, on_mean=on_mean, is_live=is_live
            )

        return Episode(self._ready()[0], strategy, redraw_every=self.settings.redraw_every)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Array, tuple[Array, ...]]:
        """`(action, state)`, as in Stable-Baselines3. It never changes later learning.

        Args:
            observation: One [size], or a batch [n, size].
            state: What the last call returned, which carries the episode so far. Without it, this is step 0.
            episode_start: For each observation, whether it begins an episode.
            deterministic: True plans on the posterior mean. Otherwise the agent plans as it would in an episode, on
                one draw that lasts until it has new data.
        """
        (interface, belief), deterministic = self._ready(), bool(deterministic)
        if self._predictors.get(deterministic, (None,))[0] is not belief:
            key = 0 if deterministic else self._entropy, Stream.PREDICT, len(self._experience.batches)
            strategy = self._strategy(key, len(self.history) + 1, on_mean=deterministic, is_live=False)
            episode = Episode(interface, lambda step: strategy, redraw_every=None)
            self._predictors[deterministic] = belief, Predictor(interface, episode)
        return self._predictors[deterministic][1](observation, state, episode_start)

    @property
    def task(self) -> Task:
        """What the agent has been told, by its environment and by its own arguments. What it must learn is None."""
        return self._ready()[1].known

    @property
    def posterior(self) -> Any:
        """The `Posterior` over the dynamics. Ours also have `inputs`, `targets` and `information_gain`."""
        return self._ready()[1].posterior

    @property
    def outliers(self) -> list[int]:
        """The transitions that are kept from the model, counted from 0 in the order of their arrival."""
        return list(self._experience.outliers)

    def save(self, path: File) -> None:
        """Write the agent, with no pickle and no code.

        Args:
            path: Written atomically, under exactly this name; or a binary file object.
        """
        if self._early_logs:
            raise RuntimeError("call setup(env) before save, so that the observed transitions have an environment")
        Snapshot(
            lineage=Lineage.of(type(self)),
            settings=vars(self.settings) | self.own_settings,
            interface=self._interface,
            entropy=self._entropy,
            episodes_started=self._episodes_started,
            timesteps=self.num_timesteps,
            history=self.history,
            experience=self._experience,
            warm_start=self._warm_start,
            fits=self._ready()[1].fits if self._belief else {},
        ).write(path)

    @classmethod_with_instance
    def load(cls: Any, instance: Any, /, path: File, **settings: Any) -> Any:
        """Read a saved agent. Called on an agent that has no data, it also turns that agent into the saved one.

        Args:
            path: What `save` wrote, or a binary file object.
            **settings: Any functions or objects of your own that the agent was given; and changes to its other
                arguments.
        """
        at_hand = {} if instance is None else vars(instance.settings) | instance.own_settings
        saved = Snapshot.read(path, Lineage.of(cls), given=settings, at_hand=at_hand)
        agent = cls(**saved.settings)
        agent._restore(saved)
        if instance is None:
            return agent
        if instance._experience.size or instance._early_logs:
            warnings.warn(
                f"load returns a new agent and leaves this one as it is; write agent = {cls.__name__}.load(path)",
                stacklevel=2,
            )
            return agent
        vars(instance).update(vars(agent))
        return instance

    # Bookkeeping.

    def _mark_progress(self) -> None:
        """What an interrupt goes back to."""
        self._progress_at_last_update = self._episodes_started, self.num_timesteps, self._warm_start

    def _restore(self, saved: Snapshot) -> None:
        self._entropy, self._episodes_started, self.num_timesteps = (
            saved.entropy,
            saved.episodes_started,
            saved.timesteps,
        )
        self.history, self._experience, self._interface = saved.history, saved.experience, saved.interface
        self._warm_start = saved.warm_start
        self._belief = self._first_belief(saved.interface, saved.fits) if saved.interface else None

    def _first_belief(self, interface: EnvInterface, fits: Any = None) -> Belief:
        name = type(self).__name__
        if self._bandits_only and not interface.task.is_bandit:
            raise ValueError(f"{name} is for bandits such as GPBandit-v0; on an MDP use GPPSRL or GPUCRL")
        if interface.task.is_bandit and (self.settings.reward or self.settings.terminal):
            raise ValueError(
                "a bandit's reward is what is to be learned, and it has no states; leave out reward= and terminal="
            )
        belief = Belief(interface.task, self.settings, fits)
        if missing := missing_methods(belief.posterior, "conditioned", *self._needs):
            raise TypeError(
                f"{name} needs a posterior with {' and '.join(missing)}, but model gave {belief.posterior!r}"
            )
        checks.function(belief.posterior.conditioned, "conditioned(inputs, targets)")
        return belief

    def _reset_seed(self) -> int | None:
        seeded = self.settings.seed is not None
        return derived_seed(self._entropy, Stream.RESETS, self._episodes_started) if seeded else None

    def _ready(self) -> tuple[EnvInterface, Belief]:
        if self._interface is None or self._belief is None:
            raise RuntimeError("the agent has not seen an environment yet; call learn(env) or setup(env) first")
        self._belief = self._belief.caught_up(self._experience)
        return self._interface, self._belief

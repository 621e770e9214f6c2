"""The belief on an environment that states no task: prior, reward and termination come from the data."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Affine, Function
from gp_mdp_envs.prior import Prior
from gp_mdp_envs.seeding import Stream, generator
from gp_mdp_envs.task import Planner, Task
from psrl_agent.agents import bounds
from psrl_agent.agents.belief import Belief, Terminal, empty_posterior, given_reward, given_terminal
from psrl_agent.agents.learned_reward import LearnedReward
from psrl_agent.agents.settings import Settings
from psrl_agent.agents.transitions import Transitions, joined
from psrl_agent.agents.world import World
from psrl_agent.model import fitting
from psrl_agent.model.ending import LearnedEnding
from psrl_agent.model.fitting import Hyperparameters
from psrl_agent.model.per_output import PerOutputPosterior, inside
from psrl_agent.model.posterior import Posterior
from psrl_agent.planning.choice import choose_for_learned_task

FREQUENCIES = 128  # in each output's draw: fitted lengthscales are long, and no two outputs can share
REFIT_GROWTH = 1.4  # so the number of fits grows with the logarithm of the data


@dataclass(frozen=True)
class Fit:
    """The outcome of fitting to the first `batches` batches. A saved agent keeps it, so loading never refits."""

    batches: int
    dynamics: tuple[Hyperparameters, ...]
    reward: Hyperparameters | None


class LearnedTask(Belief):
    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._settings = world, settings
        self._sizes = {"input_dim": world.state_dim + len(world.action_box[0]), "output_dim": world.state_dim}
        self._given_prior = self._checked_prior()
        self._given_reward = given_reward(settings, world.state_dim, len(world.action_box[0]))
        self.fit: Fit | None = None
        self._data: Transitions | None = None
        self._fitted_size = 0
        self._rewards: Posterior | None = None
        self.posterior = self._empty_dynamics(None, world.state_box)

    def _checked_prior(self) -> Prior | None:
        if self._settings.prior is None:
            return None
        prior = self._settings.prior_instead_of(Prior(mean="state")).frozen(self._sizes["input_dim"])
        if prior.noise_std is None:
            raise ValueError("prior needs a noise_std here, as this environment states none; or leave prior out")
        return prior

    def taking_over(self, other: Belief) -> Belief:
        vars(self).update(vars(other), _world=self._world)  # only the horizon can differ
        return self

    @property
    def can_plan(self) -> bool:
        nothing_to_fit = self._given_prior is not None and self._given_reward is not None
        return nothing_to_fit or (self.fit is not None and (self._given_reward or self._rewards) is not None)

    def _absorb(self, batches: Sequence[Transitions]) -> None:
        self._data = batches[-1] if self._data is None else joined([self._data, batches[-1]])
        if self._data.size >= max(REFIT_GROWTH * self._fitted_size, 2 * self._sizes["input_dim"] + 2) or (
            self.fit and self.fit.reward is None and len(self._reward_data(batches[-1])[0])
        ):
            self.restore(self._refitted(self._data), batches)
        else:
            self._condition(batches[-1])

    def restore(self, fit: Fit, batches: Sequence[Transitions]) -> None:
        """Start again from `fit`, conditioned on the batches that it was made from."""
        self.fit, self.batches_seen, self._data = fit, fit.batches, joined(batches[: fit.batches])
        self._fitted_size = self._data.size
        self.posterior = self._empty_dynamics(fit, bounds.kinks(self._world.state_box, self._data))
        if fit.reward is not None:
            unbounded = np.array([-np.inf]), np.array([np.inf])
            self._rewards = self._per_output([fit.reward], np.zeros((self._sizes["input_dim"], 1)), unbounded)
        self._condition(self._data)

    def _condition(self, batch: Transitions) -> None:
        self.posterior = self.posterior.conditioned(batch.inputs, batch.next_states)
        if self._rewards is not None:
            inputs, rewards = self._reward_data(batch)
            self._rewards = self._rewards.conditioned(inputs, rewards[:, None])

    def _reward_data(self, data: Transitions) -> tuple[Array, Array]:
        """What is paid on ending is often a bonus of another size, so it is kept from the GP."""
        usual = data.where(np.isfinite(data.rewards) & ~data.terminated & (self._given_reward is None))
        return usual.inputs, usual.rewards

    def _refitted(self, data: Transitions) -> Fit:
        rng, last = generator(0, Stream.FIT, data.size), self.fit

        def fitted(name: str, inputs: Array, targets: Array, previous: Hyperparameters | None) -> Hyperparameters:
            try:
                return fitting.fit(inputs, targets, rng)
            except fitting.FitFailed as error:
                warnings.warn(f"the fit for {name} failed, so its last values are kept: {error}", stacklevel=2)
                return previous or fitting.guess(inputs, targets)

        free = inside(data.next_states, bounds.kinks(self._world.state_box, data))
        smooth = data.where(free) if free.any() else data
        dynamics = tuple(
            fitted(f"state coordinate {i}", smooth.inputs, changes, last.dynamics[i] if last else None)
            for i, changes in enumerate((smooth.next_states - smooth.states).T)
            if self._given_prior is None
        )
        inputs, rewards = self._reward_data(data)
        reward = fitted("the reward", inputs, rewards, last.reward if last else None) if len(inputs) else None
        return Fit(self.batches_seen, dynamics, reward)

    def _empty_dynamics(self, fit: Fit | None, box: tuple[Array, Array]) -> Posterior:
        if (prior := self._given_prior) is not None:
            return empty_posterior(prior, self._settings, noise_std=prior.noise_std or 0.0, **self._sizes)
        input_dim, state_dim = self._sizes.values()
        outputs = fit.dynamics if fit else [Hyperparameters((1.0,) * input_dim, 1.0, 0.1, 0.0)] * state_dim
        return self._per_output(outputs, np.eye(input_dim, state_dim), box)

    def _per_output(self, outputs: Sequence[Hyperparameters], matrix: Array, box: tuple[Array, Array]) -> Posterior:
        input_dim = len(matrix)
        sizes = {"input_dim": input_dim, "output_dim": 1, "frequencies": FREQUENCIES}
        parts = tuple(empty_posterior(h.prior, self._settings, noise_std=h.noise_std, **sizes) for h in outputs)
        baseline = Affine(matrix, np.array([h.offset for h in outputs]))
        return PerOutputPosterior(parts, baseline, box, np.zeros((0, input_dim)), np.zeros((0, len(outputs))))

    def task(self, believe: Callable[[Posterior], Function]) -> Task:
        data, (low, high) = self._data, self._world.action_box
        terminal = given_terminal(self._settings)
        if terminal is None and data is not None and data.terminated.any():
            terminal = Terminal(LearnedEnding(data.next_states, data.terminated))
        reward = self._given_reward
        if reward is None and self._rewards is not None and data is not None:
            last = data.where(data.terminated & np.isfinite(data.rewards))
            bonus = float(np.mean(last.rewards - self._rewards.mean(last.inputs)[:, 0])) if last.size else 0.0
            reward = LearnedReward(believe(self._rewards), self._world.state_dim, terminal, bonus)
        prior, noise_std = self._planning_prior()
        return Task(
            state_dim=self._world.state_dim,
            horizon=self._world.horizon,
            action_low=low,
            action_high=high,
            prior=prior,
            noise_std=noise_std,
            reward=reward,
            terminal=terminal,
            # With none, a goal is put off to the last step: too late if the model errs, and never at a fixed step.
            patience=1 - 0.1 / max(100, self._world.horizon),
            state_box=bounds.for_planning(self._world.state_box, data),
        )

    def _planning_prior(self) -> tuple[Prior, Array | float]:
        """One prior that tells planners the finest scale on which any output varies, and the noise."""
        if self._given_prior is not None or self.fit is None:
            prior = self._given_prior or Prior(mean="state")
            return prior, prior.noise_std or 0.0
        outputs = self.fit.dynamics
        prior = Prior("rbf", np.min([h.lengthscale for h in outputs], 0), max(h.signal_std for h in outputs), "state")
        return prior, np.array([h.noise_std for h in outputs])

    def planner(self, task: Task) -> Planner:
        bounded = bool(bounds.are_useful(self._world.state_box, self._data).all())
        choice, device = self._settings.planner, self._settings.device
        return choose_for_learned_task(choice, task, self.posterior.inputs, bounded=bounded, device=device)

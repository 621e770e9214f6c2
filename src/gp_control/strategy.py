"""What a `Controller` plans with: the MPC on its NARX model, which follows the data at every step."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gp_control.checks import Array, BatchFunction
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.log import Log
from gp_control.estimation import Sample
from gp_control.model.fit import Fit
from gp_control.model.plant_model import PlantModel
from gp_control.model.posterior import NarxPosterior, default_learner
from gp_control.model.verdict import Verdict, verdict_on
from gp_control.mpc.design import MPC, SAMPLES, Design
from gp_control.mpc.policy import MPCPolicy
from gp_control.mpc.problem import Aims, Batch, ControlProblem, Reward
from gp_control.plant import Names, PlantSpec
from gp_control.seeding import Stream, generator


@dataclass(frozen=True, eq=False)
class Identification:
    """A plant's data, and all that follows from them. Each part is worked out when it is first needed."""

    plant: PlantSpec
    names: Names
    aims: Aims
    settings: MPC
    dataset: Dataset
    narx: NarxPosterior

    def caught_up(self, dataset: Dataset) -> "Identification":
        narx, since = self.narx, self.dataset
        if not dataset.continues(since):
            narx, since = NarxPosterior.empty(narx.learner), Dataset()
        for batch in dataset.batches_since(since):
            if batch.size:
                narx = narx.conditioned(Log.of(batch))
        return replace(self, dataset=dataset, narx=narx)

    def restored(self, dataset: Dataset, fit: Fit | None) -> "Identification":
        """This empty one with data from a file, which are not fitted again."""
        return replace(self, narx=NarxPosterior.empty(self.narx.learner, fit)).caught_up(dataset)

    @functools.cached_property
    def model(self) -> PlantModel:
        return PlantModel.of(self.plant, self.dataset, self.narx)

    @functools.cached_property
    def verdict(self) -> Verdict:
        return verdict_on(self.model, self.names, self.any_reward)

    @functools.cached_property
    def problem(self) -> ControlProblem:
        return ControlProblem(
            state_dim=self.model.lags.state_dim,
            action_dim=self.plant.action_dim,
            control_box=(self.plant.action_low, self.plant.action_high),
            noise_std=self.model.noise_std,
            reward=self.of_rows(self.aims.reward),
            tracking=self.aims.tracking,
            other_reward=self.of_rows(self.aims.other_reward) if self.aims.other_reward else None,
        )

    @functools.cached_property
    def design(self) -> Design:
        model = self.model
        seen = np.asarray(self.aims.reward(model.data.log.observations, model.data.log.actions))
        return Design(settings=self.settings, model=model, reward=self.problem.reward, rewards_seen=seen)

    def any_reward(self, observations: Array, actions: Array) -> Array:
        """Of a step that may be a batch's last."""
        rewards = (self.aims.reward, self.aims.final_reward)
        return np.sum([np.asarray(each(observations, actions)) for each in rewards if each], 0)

    def of_rows(self, reward: BatchFunction) -> Reward:
        lags = self.model.lags
        return lambda x: np.asarray(reward(x[:, : lags.observation_dim], x[:, lags.state_dim :]))


@dataclass(frozen=True, eq=False, kw_only=True)
class MPCStrategy:
    identification: Identification
    narx: NarxPosterior
    """With what the run has taught it."""
    entropy: int
    index: int
    """Of the run. With `entropy` it decides the random numbers."""
    explores: bool
    can_plan: bool
    batch_steps: int | None = None
    is_trusted: bool = True

    @functools.cached_property
    def model(self) -> PlantModel:
        return replace(self.identification.model, posterior=self.narx.model)

    @functools.cached_property
    def policy(self) -> MPCPolicy | None:
        """A trial's plans are scored on posterior samples too, and so lean towards what might be better."""
        if not self.can_plan:
            return None
        posterior, rng = self.narx.model, self.generator()
        # An agent draws its reward from the first stream. In service it takes the mean with the second.
        _, *streams = rng.spawn(1 + (SAMPLES if self.explores else 1))
        scored = [posterior.sample(each) for each in streams] if self.explores else []
        known, problem = self.identification, self.identification.problem
        if self.batch_steps and known.aims.final_reward:
            problem = replace(problem, batch=Batch(self.batch_steps, known.of_rows(known.aims.final_reward)))
        return known.design.policy(problem, posterior.mean(), scored, posterior, rng)

    @property
    def update_every(self) -> int | None:
        return 1 if self.can_plan else None

    def generator(self) -> np.random.Generator:
        return generator(self.entropy, Stream.RUN, self.index, 0)

    def updated(
        self, moves: Sequence[Sample], rewards: Sequence[Sample], step: int, state: Array | None
    ) -> "MPCStrategy":
        x, targets = map(np.array, zip(*moves, strict=True))
        return replace(self, narx=self.narx.updated(x, targets))

    def retuned(self, plant: PlantSpec, aims: Aims) -> "MPCStrategy":
        return replace(self, identification=replace(self.identification, plant=plant, aims=aims))

    def refitted(self, transitions: Transitions, step: int) -> "MPCStrategy | None":
        new = self.identification.caught_up(self.identification.dataset.extended(transitions))
        if not new.narx.has_model:
            return None
        return replace(self, identification=new, narx=new.narx, can_plan=True, is_trusted=new.verdict.ok)


@functools.cache
def compile_inner_loops() -> None:
    """By a plan on a toy plant, since no real step should wait for a compiler."""
    plant = PlantSpec(observation_dim=1, action_low=-np.ones(1), action_high=np.ones(1), history=0, limits={0: (-9, 9)})
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 8, 1))
    narx, names = NarxPosterior.empty(default_learner(plant)), Names(("y",), ("u",))
    aims = Aims(lambda states, actions: -np.abs(states[:, 0]))
    empty = Identification(plant, names, aims, MPC(lookahead=2), Dataset(), narx)
    toy = empty.caught_up(Dataset().extended(Transitions.of(states, actions, 0.5 * states + actions)))
    posterior = toy.model.posterior
    toy.design.policy(toy.problem, posterior.mean(), [], posterior, np.random.default_rng(0)).path_from(0, states[0])

"""Model-predictive control by the improved cross-entropy method (iCEM), for where a grid does not fit."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Remembering
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.search import balanced_normals

Score = Callable[[Tensor], Tensor]
"""Plans [n, m, length, d] -> scores [n, m], for n problems at once."""
LARGEST_ROLLOUT = 2**27  # numbers held for one real state


def icem(
    rounds: Sequence[tuple[Score, int]], guess: Tensor, *, elites: int, colour: float, rng: np.random.Generator
) -> Tensor:
    """The best plans found in [−1, 1], from `guess` [n, length, d]. Each round has a score and a population.

    Elites are kept from round to round and noise is coloured, as in iCEM. Only a quarter of each population comes
    from the Gaussian fitted to the elites. The rest perturb single elites, because GP dynamics give many separate
    good plans, and their average is a bad one.
    """
    count, length, dim = guess.shape
    kept, kept_scores = guess[:, None][:, :0], guess.new_empty(count, 0)
    for index, (score, population) in enumerate(rounds):
        noise = guess.new_tensor(coloured_noise(rng, (population, length, dim), colour))
        quarter = population // 4
        if index == 0:
            plans = (0.8 * noise).repeat(count, 1, 1, 1)
            scales = torch.linspace(0, 0.4, quarter, device=guess.device)[:, None, None]
            known = max(1, length - 2)  # the last plan knew nothing of the newest steps
            plans[:, :quarter, :known] = (guess[:, None] + scales * noise[:quarter])[:, :, :known]
        else:
            parents = (elites * rng.random(population) ** 2).astype(int)  # better elites have more children
            spread = 0.4 * 0.13 ** ((index - 1) / max(1, len(rounds) - 2))
            scales = guess.new_tensor(spread * np.exp(0.5 * rng.standard_normal((population, 1, 1))))
            plans = kept[:, torch.from_numpy(parents)] + scales * noise
            plans[:, :quarter] = kept.mean(1, keepdim=True) + kept.std(1, keepdim=True) * noise[:quarter]
        same_score = index > 0 and score is rounds[index - 1][0]
        if index and not same_score:  # the new score may favour plans far from all the elites
            plans[:, -quarter:] = 0.8 * noise[-quarter:]
        plans = torch.cat([kept, plans.clamp_(-1, 1)], 1)
        scores = torch.cat([kept_scores, score(plans[:, elites:])], 1) if same_score else score(plans)
        kept_scores, order = (part[:, :elites] for part in scores.sort(dim=1, descending=True, stable=True))
        kept = plans.take_along_dim(order[:, :, None, None], 1)
    return kept[:, 0]


def coloured_noise(rng: np.random.Generator, shape: tuple[int, int, int], colour: float) -> Array:
    """Gaussian sequences [m, length, d] of unit variance, with power ∝ 1 / frequency^colour."""
    white = rng.standard_normal(shape)
    return white if colour == 0 else colouring(shape[1], colour) @ white


@functools.lru_cache(maxsize=4)
def colouring(length: int, colour: float) -> Array:
    """The matrix that makes such a sequence of white noise."""
    index = np.arange(length)
    basis = np.cos(np.pi * np.outer(index + 0.5, index) / length) * np.maximum(index, 1) ** (-colour / 2)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class SamplingPlanner:
    """At each step, search for the open-loop actions with the best mean return under noise; play the first.

    Args:
        lookahead: Steps of reward that a plan is scored on, never past the end of the episode. By default 4 where
            one step can reach anywhere, and 16 where steps add up (`mean="state"`).
        population: Plans tried in each round.
        elites: Plans that the next round starts from.
        iterations: Rounds.
        particles: Noise sequences per plan. All plans share them, so luck does not decide between plans. The first
            half of the rounds spend the same effort on that many times more plans, without noise.
        colour: The exponent of the power law that plans are perturbed by. By default 0 (white noise), and 2 (smooth)
            where steps add up.
        device: "cpu" or "cuda".
    """

    lookahead: int | None = None
    population: int = 80
    elites: int = 12
    iterations: int = 6
    particles: int = 4
    colour: float | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.lookahead is not None:
            checks.integer("lookahead", self.lookahead, least=2, most=2000)
        if self.colour is not None:
            checks.positive("colour", self.colour, or_zero=True)
        checks.integer("population", self.population, least=4)
        checks.integer("elites", self.elites, least=2, most=self.population)
        checks.integer("iterations", self.iterations)
        checks.integer("particles", self.particles)

    def plan(self, mdp: MDP, rng: np.random.Generator) -> "SamplingPolicy":
        steps_add_up = mdp.scales.steps_add_up
        lookahead = self.lookahead or (16 if steps_add_up else 4)
        colour = 2.0 * steps_add_up if self.colour is None else self.colour
        size = self.population * self.particles * lookahead * mdp.dynamics.input_dim
        if size > LARGEST_ROLLOUT:
            raise ValueError(
                f"population × particles × lookahead × inputs is {size:,}, which will not fit in memory; "
                f"the limit is {LARGEST_ROLLOUT:,}"
            )
        return SamplingPolicy(mdp, self, lookahead=lookahead, colour=colour, seed=int(rng.integers(2**63)))


@dataclass(frozen=True)
class SamplingPolicy(Remembering):
    """It keeps no state: the caller carries the last step's plans, and the random numbers depend on the step."""

    mdp: MDP
    settings: SamplingPlanner
    lookahead: int
    colour: float
    seed: int

    def act_with_memory(self, step: int, states: Array, plans: Array | None) -> tuple[Array, Array]:
        """Actions [n, da], and the plans [n, lookahead, controls] to start from at the next step.

        Plans are in units in which every control spans [−1, 1]; zeros are a fresh start.
        """
        settings, task = self.settings, self.mdp.task
        low, high = self.mdp.control_box
        length = max(1, min(self.lookahead, task.horizon - step))
        next_plans = np.zeros((len(states), self.lookahead, len(low)))
        guesses = plans if plans is not None and plans.shape == next_plans.shape else next_plans
        best = np.zeros((len(states), length, len(low)))
        tensor = functools.partial(torch.tensor, dtype=torch.float32, device=settings.device)
        rows = max(1, 2**13 // (settings.population * settings.particles))
        for first in range(0, len(states), rows):
            batch, rng = slice(first, first + rows), np.random.default_rng([self.seed, step])
            noise = tensor(balanced_normals(rng, (settings.particles, length, task.state_dim)))
            noisy = functools.partial(self._returns, tensor(states[batch]), noise)
            quiet = functools.partial(self._returns, tensor(states[batch]), 0 * noise[:1])
            wide = settings.iterations // 2 if settings.particles > 1 else 0
            rounds: list[tuple[Score, int]] = [(quiet, settings.population * settings.particles)] * wide
            rounds += [(noisy, settings.population)] * (settings.iterations - wide)
            found = icem(rounds, tensor(guesses[batch, :length]), elites=settings.elites, colour=self.colour, rng=rng)
            best[batch] = found.cpu().numpy()
        next_plans[:, : length - 1] = best[:, 1:]
        controls = self.mdp.allowed(torch.from_numpy(low + (best[:, 0] + 1) / 2 * (high - low)))
        return controls[:, : task.action_dim].numpy(), next_plans

    def _returns(self, starts: Tensor, noise: Tensor, plans: Tensor) -> Tensor:
        """Mean returns of plans [n, m, length, controls] from starts [n, ds] -> [n, m]."""
        mdp, ds = self.mdp, self.mdp.task.state_dim
        count, population, length, _ = plans.shape
        low, high = (plans.new_tensor(bound) for bound in mdp.control_box)
        x = plans.new_empty(length, count, population, len(noise), mdp.dynamics.input_dim)
        x[..., ds:] = mdp.allowed(low + (plans + 1) / 2 * (high - low)).permute(2, 0, 1, 3)[:, :, :, None]
        x[0, ..., :ds] = starts[:, None, None]
        continuations = []
        for t in range(length - 1):
            inputs = x[t] if t else x[0, :, :, :1]  # the particles have not parted yet
            x[t + 1, ..., :ds], continuation = mdp.step(inputs[..., :ds], inputs[..., ds:], noise[:, t])
            continuations.append(continuation)
        if not x.isfinite().all():
            raise ValueError("the dynamics returned NaN or infinity in the planner's rollouts")
        rewards = mdp.reward.evaluate(x.flatten(0, 3)[:, : mdp.task.input_dim]).view(x.shape[:4])
        return mdp.total(rewards, continuations).mean(-1)

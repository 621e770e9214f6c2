"""Claim 3."""

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.claims.main_bound import by_dimension
from psrl_agent.theory.figures import DATA_STYLES, Figures, draw_shape
from psrl_agent.theory.studies import StudySizes

STATE_DIMS = np.array([1, 2, 4, 8, 16])
RANDOM_EPISODES, HORIZON = 1000, 20


def largest_states(state_dim: int, mdp_seed: int) -> Array:
    """The largest norm of a state in each episode of uniformly random play, with one action."""
    mdp = GPMDPEnv(mdp_seed=mdp_seed, state_dim=state_dim, action_dim=1).mdp
    rng, means = generator(mdp_seed, Stream.RANDOM_PLAY), np.zeros((RANDOM_EPISODES, state_dim))
    largest = np.zeros(RANDOM_EPISODES)
    for _ in range(HORIZON):
        states = mdp.task.arrive(means, rng.standard_normal(means.shape))
        largest = np.maximum(largest, np.linalg.norm(states, axis=1))
        x = np.column_stack([states, rng.uniform(-1, 1, RANDOM_EPISODES)])
        means = mdp.dynamics.evaluate(torch.from_numpy(x).float()).numpy()
    return largest


def judge(outcomes: StudyOutcomes[int], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    random = np.array([[largest_states(dim, seed) for seed in range(sizes.mdps)] for dim in STATE_DIMS.tolist()])
    steps = HORIZON * np.arange(1, RANDOM_EPISODES + 1)
    curves = {f"GP-PSRL, d = {d}": (each.steps, each.measured["largest_state"]) for d, each in outcomes.items()}
    curves |= {f"random, d = {STATE_DIMS[i] + 1}": (steps, random[i]) for i in (1, 3)}
    checks, over_time = [], figures.axes("The largest state so far")
    for index, (name, (t, norms)) in zip(DATA_STYLES, curves.items(), strict=True):
        radii = np.maximum.accumulate(norms, axis=1)
        shown = evidence.log_spaced(1, len(t)) - 1
        checks.append(
            evidence.outgrows(f"{name}, radius over √log T", t[shown], radii[:, shown], np.log(t[shown]) ** 0.5)
        )
        charts.band(over_time, t[shown], estimate(radii[:, shown]), index, name)
    draw_shape(over_time, steps, np.log(steps) ** 0.5, through=radii[:, 0].mean(), at=0, label="√log T, scaled")
    charts.log_scale(over_time, "x")
    over_time.set(xlabel="T", ylabel="norm")

    dims, finals = STATE_DIMS + 1, random.max(2).T
    checks.append(evidence.outgrows("random play, radius over d", dims, finals, dims))
    over_dims = figures.axes(f"The largest state in {steps[-1]:,} steps of random play")
    charts.band(over_dims, dims, estimate(finals), 0, "measured")
    draw_shape(over_dims, dims, dims, through=finals[:, 0].mean(), at=0, label="d, scaled")
    charts.log_scale(over_dims, "x", "y")
    over_dims.set(xlabel="d, states and actions", ylabel="norm", xticks=dims)
    over_dims.minorticks_off()
    return checks


CLAIM = Claim(
    "bounded-states",
    "With probability 1 − 1/T, all the states that are visited lie within a radius of order d·√log T.",
    "The claim holds for any policy, so random play, which needs no oracle, carries it to more steps and dimensions "
    "than GP-PSRL. Means over MDPs cannot test the 1/T tail.",
    by_dimension,
    judge,
)

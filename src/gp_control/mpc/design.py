"""The MPC's settings, and all that it takes from the data. That stays the same while a run updates the model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gp_control import checks
from gp_control.checks import Array
from gp_control.data.rows import spread, thinned
from gp_control.model.dynamics import Dynamics, Posterior
from gp_control.model.fit import Fit, TimeScales
from gp_control.model.plant_model import PlantData
from gp_control.mpc.limits import SCENARIOS, Limits, limits_of
from gp_control.mpc.objective import Objective, Structure
from gp_control.mpc.policy import MPCPolicy
from gp_control.mpc.problem import ControlProblem, Reward

LONGEST_HORIZON = 2000
SAMPLES = 6  # from the posterior, that a trial's plans are scored on
MOVE_COST = 0.02  # by default, of moving an action by half its range, as a share of the rewards' range


@dataclass(frozen=True, kw_only=True)
class MPC:
    """Its fields are released names, which files hold.

    lookahead: the prediction horizon in steps; by default from the model. It does not shrink at the end of a run.
    discount: of each further step; by default 1 − 1.2 / the steps that the model can predict.
    rest: the terminal velocity penalty; see `Objective`. 0 leaves it out.
    wariness: the extrapolation penalty. A step that goes one standard deviation too far past the data, towards a
        limit, costs this share of the range of a plan's return.
    whirl: the angular-rate penalty. Each radian past a quarter turn that an angle moves in a step, which is too fast to
        steer, costs this many ranges of the reward.
    """

    lookahead: int | None = None
    discount: float | None = None
    rest: float = 10.0
    wariness: float = 0.5
    whirl: float = 0.2

    def __post_init__(self) -> None:
        checks.positive("rest", self.rest, or_zero=True)
        checks.positive("wariness", self.wariness, or_zero=True)
        checks.positive("whirl", self.whirl, or_zero=True)
        if self.lookahead is not None:
            checks.integer("lookahead", self.lookahead, least=2, most=LONGEST_HORIZON)
        if self.discount is not None and checks.positive("discount", self.discount) > 1:
            raise ValueError(f"discount must be above 0 and up to 1, got {self.discount!r}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    settings: MPC
    data: PlantData
    fit: Fit | None
    reward: Reward | None
    """None while it is being learned."""
    rewards_seen: Array

    def policy(
        self,
        problem: ControlProblem,
        nominal: Dynamics,
        scored: Sequence[Dynamics],
        posterior: Posterior,
        rng: np.random.Generator,
    ) -> MPCPolicy:
        """Plans are scored on `nominal` and on `scored`, and their risk is judged on samples from `posterior`."""
        settings, times = self.settings, self._time_scales
        scenarios = [posterior.sample(each) for each in rng.spawn(SCENARIOS)] if self.data.plant.has_limits else []
        if not scored and problem.continuation:  # noise can end a run
            scored = [nominal, nominal]
        # Discrete actions are found by sampling, which needs short plans.
        steps = settings.lookahead or (times.stopping if problem.discrete else times.lookahead)
        discount = settings.discount or 1 - 1.2 / max(steps, times.predictable)
        reward_range = np.ptp(self._structure.reward_range)
        policy = MPCPolicy(
            objective=Objective(problem, self._structure, discount, settings.rest, settings.whirl),
            limits=self._limits,
            extrapolation_cost=settings.wariness * reward_range * (discount ** np.arange(steps)).sum(),
            nominal=nominal,
            members=nominal.beside([*scored, *scenarios]),
            scored=len(scored),
            scenarios=len(scenarios),
            steps=steps,
            seed=int(rng.integers(2**63)),
        )
        policy.warm_up(self.data.x)
        return policy

    @property
    def _time_scales(self) -> TimeScales:
        return (self.fit and self.fit.time_scales) or TimeScales()

    @functools.cached_property
    def _limits(self) -> Limits:
        return limits_of(self.data, scales=self._structure.scales, steps=self._time_scales.stopping)

    @functools.cached_property
    def _structure(self) -> Structure:
        plant, lags, seen = self.data.plant, self.data.regressors.lags, self.data.log.targets
        half_ranges = np.where(plant.action_high > plant.action_low, (plant.action_high - plant.action_low) / 2, 1)
        scales = spread(seen, np.maximum(1e-2 * np.abs(seen[0]), 1e-2)) if len(seen) else np.ones(lags.observation_dim)
        scales[list(plant.angles)] = 1.0

        def in_state(coordinates: list[int]) -> Array:
            return lags.at_rest(np.isin(range(lags.observation_dim), coordinates), np.zeros(lags.action_dim, bool))

        low, high = np.quantile(self.rewards_seen, [0.05, 1]).tolist() if len(self.rewards_seen) else (0.0, 0.0)
        given = np.full(plant.action_dim, np.nan if plant.move_cost is None else plant.move_cost)
        usual = 0.0 if plant.discrete else MOVE_COST * (high - low) / half_ranges**2
        endogenous = np.flatnonzero(~in_state(plant.exogenous))
        return Structure(
            scales=lags.at_rest(scales, half_ranges),
            wraps=in_state([angle for angle, _ in self.data.regressors.wrap_points]),
            angles=list(plant.angles),
            endogenous=endogenous,
            observed=endogenous[endogenous < lags.observation_dim],
            exogenous=plant.exogenous,
            read=self._read_by_reward(np.delete(lags.present, plant.exogenous)),
            reward_range=(low, high),
            move_costs=np.where(np.isnan(given), usual, given),
            rises_when_settled=np.isnan(given) & (not plant.discrete),
            rate_limits=np.full(plant.action_dim, np.inf if plant.rate_limit is None else plant.rate_limit),
        )

    def _read_by_reward(self, columns: Array) -> Array:
        """Those that make a difference when each is shuffled among the rows, or that have never varied."""
        is_constant = len(self.rewards_seen) and not np.ptp(self.rewards_seen)
        if self.reward is None or len(self.data.x) < 20 or is_constant:
            return columns
        x = thinned(self.data.x, 200)
        shuffled = np.where(np.eye(x.shape[1], dtype=bool)[columns, None], np.random.default_rng(0).permutation(x), x)
        differs = (self.reward(shuffled.reshape(-1, x.shape[1])).reshape(-1, len(x)) != self.reward(x)).any(1)
        return columns[differs | (np.ptp(x, axis=0) == 0)[columns]]

"""The MPC's settings, and all that it takes from the data. That stays the same while a run updates the model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gp_control import checks
from gp_control.checks import Array
from gp_control.data.rows import thinned
from gp_control.model.dynamics import Dynamics, Posterior
from gp_control.model.fit import TimeScales
from gp_control.model.plant_model import PlantData, PlantModel
from gp_control.model.stopping import stopping_steps
from gp_control.mpc.limits import SCENARIOS, Limits, limits_of
from gp_control.mpc.objective import Objective, Structure
from gp_control.mpc.policy import MPCPolicy, Optimizer
from gp_control.mpc.problem import Batch, ControlProblem, Reward
from gp_control.mpc.qp import KNOTS
from gp_control.mpc.risk import Scenarios, tail_noise
from gp_control.mpc.search import Search
from gp_control.mpc.sqp import SQP
from gp_control.mpc.terms import Cost, DifferencedCost, TrackingCost
from gp_control.plant import LONGEST_HORIZON

MOST_SENSITIVITIES = 2**26
SAMPLES = 6  # from the posterior, that a trial's plans are scored on
# By default, of moving an action by half its range, as a share of the rewards' range. The search damps its own steps.
MOVE_COST, MOVE_COST_OF_SEARCH = 0.035, 0.02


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
    model: PlantModel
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
        # Discrete actions are found by sampling, which needs short plans.
        steps = settings.lookahead or (times.stopping if problem.discrete else times.lookahead)
        discount = settings.discount or 1 - 1.2 / max(steps, times.predictable)
        if problem.batch:
            steps, discount = problem.batch.steps, 1.0
        objective = Objective(problem, self._structure, discount, settings.rest, settings.whirl)
        seed = int(rng.integers(2**63))

        optimizer: Optimizer
        if self._suits_sqp(problem):
            _require_size(steps, problem)
            objective = replace(objective, structure=self._structure_for_sqp(problem.batch))
            optimizer, nominal = self._sqp(objective, scenarios), nominal.averaged_with(scored)
        else:
            if not scored and problem.continuation:  # noise can end a run
                scored = [nominal, nominal]
            return_range = np.ptp(self._structure.reward_range) * (discount ** np.arange(steps)).sum()
            optimizer = Search(
                members=nominal.beside([*scored, *scenarios]),
                scored=len(scored),
                scenarios=len(scenarios),
                outputs=self.data.regressors.modelled,
                tail_noise=self._tail_noise,
                extrapolation_cost=settings.wariness * return_range,
                seed=seed,
            )
        return MPCPolicy(
            objective=objective,
            limits=self._limits,
            nominal=nominal,
            optimizer=optimizer,
            steps=steps,
            ends=bool(problem.batch),
            seed=seed,
        )

    @property
    def data(self) -> PlantData:
        return self.model.data

    def _suits_sqp(self, problem: ControlProblem) -> bool:
        """It does for a plant with a known cost, unless that may have to swing up or can end."""
        plant = self.data.plant
        if problem.batch or (self._structure.is_integer.any() and not problem.discrete):
            return True
        is_plain = not (problem.discrete or problem.continuation or problem.control_dim > problem.action_dim)
        return plant.is_described and self.reward is not None and is_plain and not plant.angles

    def _sqp(self, objective: Objective, samples: Sequence[Dynamics]) -> SQP:
        problem, data, fit = objective.problem, self.data, self.model.fit

        def differenced(reward: Reward, best: float) -> Cost:
            columns = np.delete(data.regressors.lags.present, data.plant.exogenous)
            return DifferencedCost(
                reward=reward, columns=columns, scales=objective.scales, domain=objective.domain, best=best
            )

        costs: list[Cost] = []
        if problem.tracking:
            costs.append(TrackingCost(problem.tracking, problem.noise_std, objective.structure.scales))
        if other := problem.other_reward if problem.tracking else problem.reward:
            costs.append(differenced(other, -np.inf if problem.tracking else objective.structure.reward_range[1]))
        scenarios = None
        if samples:
            scenarios = Scenarios(
                samples=samples[0].beside(samples[1:]),
                outputs=data.regressors.modelled,
                filtered=data.history_columns,
                noise=self.model.output_noise,
                tail_noise=self._tail_noise,
            )
        return SQP(
            costs=costs,
            final_cost=differenced(problem.batch.final_reward, -np.inf) if problem.batch else None,
            scenarios=scenarios,
            samples_plans=bool(other or problem.batch),
            needs_feedback=not fit or fit.kernel.is_nonlinear or not self._time_scales.settles,
            is_wary=self.settings.wariness > 0,
        )

    def _structure_for_sqp(self, batch: Batch | None) -> Structure:
        """A batch's moves are weighed against its final reward too, and it never settles."""
        structure, (low, high) = self._structure, self._structure.reward_range
        if batch and len(self.data.x):
            high += np.ptp(batch.final_reward(thinned(self.data.x, 200)))
        move_costs = self._move_costs(MOVE_COST * (high - low))
        return replace(structure, move_costs=move_costs, rises_when_settled=structure.rises_when_settled & (not batch))

    @functools.cached_property
    def _time_scales(self) -> TimeScales:
        times = (self.model.fit and self.model.fit.time_scales) or TimeScales()
        if not (self.data.plant.is_described and self.model.has_mean and len(self.data.x)):
            return times
        stopping = min(LONGEST_HORIZON, stopping_steps(self.model, times))
        return times._replace(lookahead=max(times.lookahead, stopping), stopping=stopping)

    @functools.cached_property
    def _limits(self) -> Limits:
        return limits_of(self.data, scales=self._structure.scales, steps=self._time_scales.stopping)

    @functools.cached_property
    def _tail_noise(self) -> Array:
        return tail_noise(self.model, self._limits.allowance) if self._limits.count else self.model.output_noise

    @functools.cached_property
    def _structure(self) -> Structure:
        plant, lags = self.data.plant, self.data.regressors.lags

        def in_state(coordinates: list[int]) -> Array:
            return lags.at_rest(np.isin(range(lags.observation_dim), coordinates), np.zeros(lags.action_dim, bool))

        low, high = np.quantile(self.rewards_seen, [0.05, 1]).tolist() if len(self.rewards_seen) else (0.0, 0.0)
        endogenous = np.flatnonzero(~in_state(plant.exogenous))
        return Structure(
            scales=lags.at_rest(self.data.scales, self._half_ranges),
            wraps=in_state([angle for angle, _ in self.data.regressors.wrap_points]),
            angles=list(plant.angles),
            endogenous=endogenous,
            observed=endogenous[endogenous < lags.observation_dim],
            exogenous=plant.exogenous,
            read=self._read_by_reward(np.delete(lags.present, plant.exogenous)),
            reward_range=(low, high),
            move_costs=self._move_costs(0.0 if plant.discrete else MOVE_COST_OF_SEARCH * (high - low)),
            rises_when_settled=np.isnan(self._given_move_costs) & ~plant.is_integer & (plant.holds == 1),
            rate_limits=plant.rates,
            is_integer=plant.is_integer,
            holds=plant.holds,
        )

    def _move_costs(self, of_half_a_range: float) -> Array:
        """That is for the actions whose own is not given."""
        given = self._given_move_costs
        return np.where(np.isnan(given), of_half_a_range / self._half_ranges**2, given)

    @property
    def _half_ranges(self) -> Array:
        low, high = self.data.plant.action_low, self.data.plant.action_high
        return np.where(high > low, (high - low) / 2, 1)

    @property
    def _given_move_costs(self) -> Array:
        plant = self.data.plant
        return np.full(plant.action_dim, np.nan if plant.move_cost is None else plant.move_cost)

    def _read_by_reward(self, columns: Array) -> Array:
        """Those that make a difference when each is shuffled among the rows, or that have never varied."""
        is_constant = len(self.rewards_seen) and not np.ptp(self.rewards_seen)
        if self.reward is None or len(self.data.x) < 20 or is_constant:
            return columns
        x = thinned(self.data.x, 200)
        shuffled = np.where(np.eye(x.shape[1], dtype=bool)[columns, None], np.random.default_rng(0).permutation(x), x)
        differs = (self.reward(shuffled.reshape(-1, x.shape[1])).reshape(-1, len(x)) != self.reward(x)).any(1)
        return columns[differs | (np.ptp(x, axis=0) == 0)[columns]]


def _require_size(steps: int, problem: ControlProblem) -> None:
    most = MOST_SENSITIVITIES // (problem.input_dim * KNOTS * problem.action_dim)
    if steps > most:
        raise ValueError(
            f"with {problem.action_dim} inputs and a state of {problem.state_dim}, a plan may have {most:,} steps at "
            f"most; got {steps:,}. Give a shorter prediction horizon, or a longer step"
        )

"""The front door: say what is known of a plant, identify it from logs, rehearse, and start a run."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike

from gp_control import checks
from gp_control.analysis.rehearsal import MOST_RUNS, Player, Rehearsal, rehearse
from gp_control.archive import File
from gp_control.checks import Array
from gp_control.controller_file import (
    StoredController,
    StoredSignals,
    read_controller,
    require_same_columns,
    write_controller,
)
from gp_control.costs import NamedFallback, NamedFunctions, Values, plant_of
from gp_control.data.dataset import Dataset, Transitions
from gp_control.excitation import pink_excitation
from gp_control.fallback import action_of
from gp_control.identified import Model
from gp_control.logs import read_log, with_batch
from gp_control.loop import ClosedLoop
from gp_control.model.posterior import NarxPosterior, default_learner
from gp_control.model.runs import held
from gp_control.model.verdict import objection, suits_a_trial
from gp_control.mpc.design import MPC
from gp_control.plant import LONGEST_HORIZON
from gp_control.run import Preview, Run
from gp_control.run_file import StoredRun
from gp_control.seeding import entropy_of
from gp_control.signals import Input, Output, Reading, SampleTime, Signals, require_limits_kept
from gp_control.storage import StoredFit, StoredService
from gp_control.strategy import Identification, MPCStrategy, compile_inner_loops

USUAL_STEPS, MOST_STEPS = 100, 100_000  # of a trial, and of a rehearsal


class Controller:
    """Model predictive control on a model that is learned from the plant's logs.

    Limits hold only with a probability under that model, so they replace no interlock. In its functions, `v` maps each
    signal's name to an array with an entry for each of many steps.
    """

    def __init__(
        self,
        *,
        step: float | str | timedelta,
        outputs: Mapping[str, Output],
        inputs: Mapping[str, Input],
        disturbances: Iterable[str] = (),
        parameters: Iterable[str] = (),
        cost: Callable[[Values], ArrayLike] | None = None,
        final_cost: Callable[[Values], ArrayLike] | None = None,
        constraints: Callable[[Values], ArrayLike] | None = None,
        physics: Callable[[Values], Mapping[str, ArrayLike]] | None = None,
        fallback: NamedFallback | None = None,
        risk: float = 0.01,
        seed: int | None = None,
        history: int | Literal["auto"] = "auto",
        prediction_horizon: int | None = None,
        screen_outliers: bool = True,
    ) -> None:
        """All arguments are keywords.

        Args:
            step: The time between readings: a duration such as "15s", or a number in the unit of the logs' times.
            outputs: The measured signals that the inputs act on, by name.
            inputs: The signals that it sets, by name.
            disturbances: The names of measured signals that act on the plant, which gives feed-forward.
            parameters: The names of known signals that only costs and constraints read, such as a price.
            cost: `cost(v)`, a further cost for each step.
            final_cost: `final_cost(v)`, a cost for the end of a batch, whose `steps` are given to `start`.
            constraints: `constraints(v)`, values to keep at or below 0: one array, or a list of them.
            physics: `physics(v)`, a dict of rough next outputs. The model learns what it gets wrong.
            fallback: `fallback(step, reading)`, the present controller, from a dict to a dict of inputs. It acts until
                there is a model, where it is safe and no plan is, and after an alarm. It is called at every step. If it
                has `track(reading, applied)`, that is called whenever other inputs were applied.
            risk: The accepted chance that one plan crosses a limit or a constraint.
            seed: Of its excitation and its posterior samples.
            history: The NARX order: how many earlier readings and inputs the model reads. By default it is chosen.
            prediction_horizon: The steps of a plan. By default it follows from the model's time scales.
            screen_outliers: False has the model believe every row of a log.
        """
        self._signals = Signals(outputs, inputs, disturbances, parameters, SampleTime.of(step))
        self._functions = NamedFunctions(self._signals, cost, final_cost, constraints, physics, fallback)
        self._functions.require_known_names()
        self._screens = checks.flag("screen_outliers", screen_outliers)
        self._entropy = entropy_of(None if seed is None else checks.integer("seed", seed, least=0))
        if prediction_horizon is not None:
            prediction_horizon = checks.integer("prediction_horizon", prediction_horizon, least=2, most=LONGEST_HORIZON)
        plant = plant_of(self._functions, risk, history)
        narx = NarxPosterior.empty(default_learner(plant, is_robust=self._screens))
        self._identified = Identification(
            plant, self._signals.names, self._functions.aims, MPC(lookahead=prediction_horizon), Dataset(), narx
        )
        self._runs_started = 0
        self._time: str | None = None
        self._in_service: Identification | None = None
        self._model: Model | None = None

    def __repr__(self) -> str:
        outputs, inputs = ", ".join(self._signals.outputs), ", ".join(self._signals.inputs)
        return f"<Controller of {outputs} by {inputs}, with {self._identified.dataset.size:,} transitions>"

    @property
    def model(self) -> Model | None:
        """The one in service: the latest that has passed, and predicted no worse than the one before. Or None."""
        return self._model

    def identify(self, *frames: pd.DataFrame, time: str | None = None) -> Model:
        """Add logs to its data, and return the model of all of them. If one is refused, none is added.

        That model goes into service only if its `verdict` is ok and it predicts no worse than the present one.
        Otherwise a warning says why.

        Args:
            frames: Each has a row for each reading, with the inputs that were applied after it. One with times is
                resampled to the controller's step. Other columns are ignored.
            time: Their column of numbers, date-times or durations. By default the index, unless that only numbers the
                rows. If the step is a duration, numbers are taken as seconds.
        """
        if not frames:
            raise ValueError("identify needs a log, such as pd.read_csv gives or run.log is")
        for frame in frames:
            if not isinstance(frame, pd.DataFrame):
                raise TypeError(
                    f"identify takes pandas DataFrames, as in identify(pd.read_csv(path), run.log, time=...); got "
                    f"{type(frame).__name__}"
                )
        identified = self._identified
        for frame in frames:
            batch = read_log(self._signals, frame, time, identified.dataset)
            if batch.size:
                dataset = with_batch(identified.dataset, batch, self._signals, identified.plant, screens=self._screens)
                self._try_functions(dataset.kept(-1))
                identified = identified.caught_up(dataset)
        time = self._time if time is None else str(time).strip()
        model = Model(identified, self._signals, time)
        present = self._in_service.model if self._in_service else None
        if identified is self._in_service or not (against := objection(identified.model, identified.verdict, present)):
            self._in_service, self._model = identified, model
        else:
            instead = "The present one stays." if present else "The controller has none yet."
            warnings.warn(f"the new model is not put in service. {against} {instead}", stacklevel=2)
        self._identified, self._time = identified, time
        return model

    def start(self, explore: bool = False, steps: int | None = None) -> Run:
        """Begin a run. With no model the fallback acts; service with neither is refused.

        Args:
            explore: True is a trial, whose log is to improve the model. It excites the plant, within the limits.
            steps: The length of the run, if it is known. With a `final_cost` it is a batch, of up to 2,000 steps, and
                plans reach to its end. A first trial's excitation repeats after that many, or 100.
        """
        steps = None if steps is None else checks.integer("steps", steps)
        index = self._runs_started
        loop = self._loop(index, checks.flag("explore", explore), steps)
        self._runs_started += 1
        return Run(loop, index, self._functions)

    def resume(self, path: File) -> Run:
        """Take up a run in service, as after a restart. Its steps count on, for the fallback too.

        Args:
            path: What `run.save` wrote, with this controller or with one that it was loaded from.
        """
        stored = StoredRun(path, self._identified.plant, self._identified.dataset, self._signals)
        index, steps = stored.header.index, stored.header.batch_steps
        run = Run(stored.resumed(self._loop(index, False, steps)), index, self._functions)
        run._retune(*stored.tuned(self._signals, self._identified.plant.risk))
        return run

    def rehearse(
        self,
        reading: Reading,
        steps: int | None = None,
        *,
        preview: Preview | None = None,
        runs: int = 20,
        explore: bool = False,
        foreseen: bool = True,
    ) -> Rehearsal:
        """Play the controller, and its fallback, with samples from the model as the plant. Nothing is changed.

        Args:
            reading: The first, at which the plant is taken to be at rest.
            steps: The length of a run; by default the preview's, or else 100.
            preview: As for `Run.step`. By default all set-points, parameters and disturbances hold.
            runs: The number of samples, from 2 to 10,000.
            explore: True rehearses a trial, and False service.
            foreseen: False keeps `preview` from the controller, so that each change comes unannounced.
        """
        identified, signals = self._in_service, self._signals
        if not identified:
            raise ValueError(f"rehearse needs a model, and {self._why_no_model()}")
        first = signals.values(reading) / signals.units
        signals.require_whole(first, "a rehearsal's first reading")
        exogenous = first[None, identified.plant.exogenous] if preview is None else signals.preview(preview, first)
        if steps is None:
            steps = len(exogenous) if len(exogenous) > 1 else USUAL_STEPS
        exogenous = held(exogenous, checks.integer("steps", steps, most=MOST_STEPS))
        announced = exogenous if checks.flag("foreseen", foreseen) and preview is not None else None
        players: dict[str, Callable[[int], Player]] = {
            "mpc": functools.partial(self._rehearsed, checks.flag("explore", explore), len(exogenous), announced)
        }
        if self._functions.fallback:
            copy = self._functions.fallback_copy
            players["fallback"] = lambda run: functools.partial(action_of, copy(), plant=identified.plant)
        runs = checks.integer("runs", runs, least=2, most=MOST_RUNS)
        played = rehearse(
            identified.model, players, first, exogenous, runs=runs, reward=lambda _: self._functions.reward
        )
        if final := identified.aims.final_reward:
            played = {
                name: each._replace(returns=each.returns + final(each.observations[:, -1], each.actions[:, -1]))
                for name, each in played.items()
            }
        played = {name: each._replace(observations=each.observations * signals.units) for name, each in played.items()}
        return Rehearsal(played, signals.names, dict(enumerate(each.limits for each in signals.outputs.values())))

    def save(self, path: File) -> None:
        """Write its description, its data and its fit, with no pickle and no code.

        Args:
            path: Written atomically, under exactly this name; or a binary file object.
        """
        identified, fit = self._identified, self._identified.narx.fit_to_store
        header = StoredController(
            signals=StoredSignals.of(self._signals),
            functions=list(self._functions.given),
            risk=identified.plant.risk,
            history=identified.plant.history,
            prediction_horizon=identified.settings.lookahead,
            screen_outliers=self._screens,
            entropy=str(self._entropy),
            runs_started=self._runs_started,
            time=self._time,
            outliers=identified.dataset.outliers,
            fit=StoredFit.of(fit) if fit else None,
            in_service=self._stored_service(),
        )
        write_controller(path, header, identified.dataset)

    @classmethod
    def load(cls, path: File, **changes: Any) -> "Controller":
        """Read a saved controller. It acts as the one that was saved, on the same fit.

        Args:
            path: What `save` wrote, or a binary file object.
            **changes: The functions that it had, such as `cost` and `fallback`, since a file holds no code; None
                drops one. `outputs`, `inputs`, `risk` and `prediction_horizon` replace the saved ones, as for a new
                limit. The signals' names, order and periods must stay, and no limit or rate may be left out.
        """
        header, dataset = read_controller(path, changes)
        controller = cls(**{**header.arguments(), **changes})
        require_same_columns(header.signals.restored(), controller._signals)
        require_limits_kept(header.signals.restored(), controller._signals, "load")
        controller._restore(header, dataset)
        return controller

    def _restore(self, header: StoredController, dataset: Dataset) -> None:
        empty = self._identified
        identified = empty.restored(dataset, header.fit.restored() if header.fit else None)
        if header.fit and not identified.narx.stored_fit:
            warnings.warn("the saved fit is for other physics than load was given, so it is made again", stacklevel=3)
        if dataset.size:
            self._try_functions(dataset.kept())
        if header.in_service and identified.narx.stored_fit:
            its_data, fits = header.in_service.restored(dataset)
            self._in_service = identified if its_data is dataset else empty.restored(its_data, fits["posterior"])
        elif identified.verdict.ok:
            self._in_service = identified
        self._identified, self._runs_started, self._time = identified, header.runs_started, header.time
        self._model = Model(self._in_service, self._signals, header.time) if self._in_service else None

    def _try_functions(self, rows: Transitions) -> None:
        if (rows := rows.whole()).size:
            self._identified.plant.try_functions(rows.states, rows.actions)
            self._identified.any_reward(rows.states, rows.actions)

    def _why_no_model(self) -> str:
        if not self._identified.dataset.size:
            return "it has been given no log."
        return f"the last one failed. {' '.join(self._identified.verdict.reasons)}"

    def _stored_service(self) -> StoredService | None:
        if self._in_service and (fit := self._in_service.narx.fit_to_store):
            return StoredService.of(self._in_service.dataset, {"posterior": fit})
        return None

    def _loop(self, index: int, explores: bool, steps: int | None) -> ClosedLoop:
        is_batch = self._identified.plant.is_batch
        if is_batch and not (steps and steps <= LONGEST_HORIZON):
            raise ValueError(f"a final_cost needs the batch's steps=, up to {LONGEST_HORIZON:,}; got {steps!r}")
        planned_on, plant = self._in_service, self._identified.plant
        if explores and planned_on is not self._identified and suits_a_trial(plant, self._identified.verdict):
            planned_on = self._identified
        identified = planned_on or self._identified
        if not (planned_on or explores or plant.fallback):
            raise ValueError(
                f"service needs a model or a fallback, and {self._why_no_model()} Call identify with a log, or run a "
                "trial with start(explore=True)"
            )
        strategy = MPCStrategy(
            identification=identified,
            narx=identified.narx,
            entropy=self._entropy,
            index=index,
            explores=explores,
            can_plan=planned_on is not None,
            batch_steps=steps if is_batch else None,
        )
        if explores or planned_on:
            compile_inner_loops()
        is_exciting = strategy.policy is None and explores  # so any slow planning is done before the first reading
        excitation = pink_excitation(plant, steps or USUAL_STEPS, strategy.generator()) if is_exciting else None
        return ClosedLoop.start(strategy, excitation=excitation, in_service=not explores)

    def _rehearsed(self, explores: bool, steps: int, preview: Array | None, run: int) -> Player:
        loop = self._loop(self._runs_started + 1 + run, explores, steps)
        if loop.fallback:
            loop = dataclasses.replace(loop, fallback=self._functions.fallback_copy())

        def act(step: int, observation: Array) -> Array:
            nonlocal loop
            loop, report = loop.advance(observation, preview=None if preview is None else preview[step:])
            return report.action

        return act

"""The schema of a saved controller. docs/formats.md describes the file."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from gp_control.archive import File, Format, damaged, read_archive, write_archive
from gp_control.checks import suggestion
from gp_control.costs import FORMS
from gp_control.data.dataset import Dataset
from gp_control.plant import LARGEST_STATE, LONGEST_HORIZON
from gp_control.signals import Input, Output, Range, SampleTime, Signals
from gp_control.storage import StoredFit, StoredService, arrays_of, dataset_from

CONTROLLER = Format("gp-control-controller", 3, "a saved controller")
CHANGEABLE = (*FORMS, "outputs", "inputs", "risk", "prediction_horizon")  # as it is loaded


class StoredOutput(msgspec.Struct):
    track: str | None
    weight: float
    limits: Range
    valid: Range
    period: float | None

    @classmethod
    def of(cls, output: Output) -> "StoredOutput":
        return cls(output.track, output.weight, output.limits, output.valid, output.period)

    def restored(self) -> Output:
        return Output(track=self.track, weight=self.weight, limits=self.limits, valid=self.valid, period=self.period)


class StoredInput(msgspec.Struct):
    low: float
    high: float
    rate: float | None
    move_cost: float | None
    integer: bool = False
    hold: int = 1

    @classmethod
    def of(cls, given: Input) -> "StoredInput":
        return cls(given.low, given.high, given.rate, given.move_cost, given.integer, given.hold)

    def restored(self) -> Input:
        return Input(self.low, self.high, self.rate, self.move_cost, self.integer, self.hold)


class StoredSignals(msgspec.Struct):
    outputs: dict[str, StoredOutput]
    inputs: dict[str, StoredInput]
    disturbances: tuple[str, ...]
    parameters: tuple[str, ...]
    step: Annotated[float, msgspec.Meta(gt=0)]
    is_step_a_duration: bool
    """If so, it is in seconds."""

    @classmethod
    def of(cls, signals: Signals) -> "StoredSignals":
        outputs = {name: StoredOutput.of(each) for name, each in signals.outputs.items()}
        inputs = {name: StoredInput.of(each) for name, each in signals.inputs.items()}
        return cls(outputs, inputs, signals.disturbances, signals.parameters, *signals.step)

    def restored(self) -> Signals:
        outputs = {name: each.restored() for name, each in self.outputs.items()}
        inputs = {name: each.restored() for name, each in self.inputs.items()}
        step = SampleTime(self.step, self.is_step_a_duration)
        return Signals(outputs, inputs, self.disturbances, self.parameters, step)


class Arguments(TypedDict):
    """Those of `Controller` that are no functions."""

    step: float | timedelta
    outputs: dict[str, Output]
    inputs: dict[str, Input]
    disturbances: tuple[str, ...]
    parameters: tuple[str, ...]
    risk: float
    seed: int
    history: int | Literal["auto"]
    prediction_horizon: int | None
    screen_outliers: bool


class StoredController(msgspec.Struct, kw_only=True):
    signals: StoredSignals
    functions: list[str]
    """Those that it had."""
    risk: Annotated[float, msgspec.Meta(gt=0, le=0.5)]
    history: Annotated[int, msgspec.Meta(ge=0, lt=LARGEST_STATE)] | Literal["auto"]
    prediction_horizon: Annotated[int, msgspec.Meta(ge=2, le=LONGEST_HORIZON)] | None
    screen_outliers: bool
    entropy: Annotated[str, msgspec.Meta(pattern=r"^\d+$")]
    runs_started: Annotated[int, msgspec.Meta(ge=0)]
    time: str | None
    """The column of the last log's times."""
    outliers: tuple[int, ...]
    fit: StoredFit | None
    in_service: StoredService | None = None
    """Version 1 has none, so its model is judged as it is loaded."""

    def arguments(self) -> Arguments:
        signals = self.signals.restored()
        return Arguments(
            step=timedelta(seconds=signals.step.value) if signals.step.is_duration else signals.step.value,
            outputs=signals.outputs,
            inputs=signals.inputs,
            disturbances=signals.disturbances,
            parameters=signals.parameters,
            risk=self.risk,
            seed=int(self.entropy),
            history=self.history,
            prediction_horizon=self.prediction_horizon,
            screen_outliers=self.screen_outliers,
        )


def write_controller(file: File, header: StoredController, dataset: Dataset) -> None:
    write_archive(file, CONTROLLER, msgspec.to_builtins(header), arrays_of(dataset))


def read_controller(file: File, changes: Mapping[str, Any]) -> tuple[StoredController, Dataset]:
    """`changes` must have each function that the controller had. Passing None drops one on purpose."""
    for name in changes:
        if name not in CHANGEABLE:
            raise TypeError(f"load takes {', '.join(CHANGEABLE)}, and not {name!r}{suggestion(name, CHANGEABLE)}")
    fields, arrays = read_archive(file, CONTROLLER)
    try:
        header = msgspec.convert(fields, StoredController)
        signals = header.signals.restored()
        dataset = dataset_from(arrays, header.outliers, size=len(signals.observed), actions=len(signals.inputs))
        header.arguments()
        if header.in_service:
            header.in_service.restored(dataset)
        if header.fit and not 0 < header.fit.restored().rows <= dataset.size:
            raise ValueError("its fit is not of its data")
        if not all(0 <= row < dataset.size for row in header.outliers) or not set(header.functions) <= set(FORMS):
            raise ValueError("its outliers or functions are out of range")
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise damaged(file, CONTROLLER, error) from error
    if missing := [f"{name}=" for name in header.functions if name not in changes]:
        raise ValueError(f"{file} holds no code, so pass the controller's {' and '.join(missing)} to load again")
    return header, dataset


def require_same_columns(stored: Signals, given: Signals) -> None:
    """The data are stored by position, with angles in radians."""
    if stored.all != given.all:
        raise ValueError(f"load must keep the signals {list(stored.all)} in that order, got {list(given.all)}")
    for name, output in stored.outputs.items():
        if name not in given.outputs or given.outputs[name].period != output.period:
            raise ValueError(f"load must keep {name!r} as an output with period={output.period}")
    for name, each in stored.inputs.items():
        if name not in given.inputs or given.inputs[name].integer != each.integer:
            raise ValueError(f"load must keep {name!r} as an input with integer={each.integer}")

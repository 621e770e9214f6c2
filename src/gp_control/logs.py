"""Logs by name, as a controller reads them."""

import warnings

import numpy as np
import pandas as pd

from gp_control.data import screening
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.frames import Layout, read_values
from gp_control.plant import PlantSpec
from gp_control.signals import Signals


def read_log(signals: Signals, frame: pd.DataFrame, time: str | None, known: Dataset) -> Transitions:
    """At the controller's step, and without the transitions that are known already. A warning tells of any loss."""
    angles = [name for name, output in signals.outputs.items() if output.period]
    stepwise = signals.positions([*angles, *signals.exogenous])
    layout = Layout(signals.observed, list(signals.inputs), stepwise, may_be_slow=True)
    step = pd.Timedelta(seconds=signals.step.value) if signals.step.is_duration else signals.step.value
    log = read_values(frame, signals.table(frame, "a log", signals.all, time), layout, time, step)
    states, actions, next_states = (np.array(part, dtype=float, order="C") for part in log[:3])
    batch, repeated = known.without_repeats(Transitions.of(states, actions, next_states, log.follows))
    for text in filter(None, [*log.warnings, repeated]):
        warnings.warn(text, stacklevel=3)
    return batch


def with_batch(dataset: Dataset, batch: Transitions, signals: Signals, plant: PlantSpec, *, screens: bool) -> Dataset:
    """With warnings of any outliers that it shows, and of inputs in other units."""
    extended = dataset.extended(batch)
    if screens:
        extended, found = screening.screened(extended, plant)
        if rows := screening.new_outliers(dataset, extended):
            warnings.warn(
                f"{screening.in_words(rows, found, signals.names, 'all its transitions')}. model.outliers lists them; "
                "if they are real, make the controller with screen_outliers=False",
                stacklevel=3,
            )
    signals.warn_of_units("the log", extended.kept(-1).actions, stacklevel=3)
    return extended

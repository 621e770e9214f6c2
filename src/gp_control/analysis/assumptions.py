"""What a fit has assumed of its plant, in words."""

import numpy as np

from gp_control.checks import Array
from gp_control.model.plant_model import PlantModel
from gp_control.plant import Names


def assumptions_of(model: PlantModel, names: Names, units: Array) -> list[str]:
    """`units` has what one unit of each observed coordinate is in the signal's own."""
    if not (fit := model.fit):
        return []
    kind, (outputs, inputs) = "nonlinear" if fit.kernel.is_nonlinear else "linear", fit.history
    found = [f"{kind} dynamics, on {outputs} earlier readings and {inputs} earlier inputs"]
    found.append("a symmetry: with every sign changed, the plant does the same" if fit.is_mirrored else "no symmetry")
    for is_ahead, column, sign, threshold in fit.boundaries:
        i = model.regressors.modelled[column] if is_ahead else column
        verb, side = "would end" if is_ahead else "is", "above" if sign > 0 else "below"
        found.append(f"a linear mode of its own where {names.observations[i]} {verb} {side} {threshold * units[i]:.4g}")
    if not fit.boundaries:
        found.append("one mode")
    for side, ends in zip(("below", "above"), model.regressors.box or (), strict=False):
        for i in np.flatnonzero(np.isfinite(ends)):
            found.append(f"{names.observations[i]} cannot go {side} {ends[i] * units[i]:.4g}")
    return found

"""Watching a recovery, in which no plan is safe. One that gets nowhere shows a wrong model, or impossible limits."""

import math
from typing import NamedTuple

from gp_control.checks import Array
from gp_control.plant import PlantSpec

PATIENCE = 15  # steps. Fewer would not outlast a dead time
PROGRESS = 0.02  # of the violation


class Recovery(NamedTuple):
    stalled: float = 0
    """Unsafe steps since the violation last fell. They count for less if an input must hold."""
    violation: float = -math.inf
    """The largest over the limits: at its peak, and then the least since."""
    has_turned: bool = False
    safe: int = 0
    """Safe steps in a row."""

    @property
    def alarm(self) -> str | None:
        return "no plan is safe, and the plant is not getting back inside its limits" if self._has_stalled else None

    def after(self, plant: PlantSpec, reading: Array, action: Array, *, is_safe: bool) -> "Recovery":
        """An alarm lasts until as many steps in a row have been safe."""
        if is_safe:
            return self._replace(safe=self.safe + 1) if self._has_stalled and self.safe + 1 < PATIENCE else Recovery()
        if self._has_stalled:
            return self._replace(safe=0)
        violation = float(plant.violations(reading[None], action[None]).max(initial=-math.inf))
        if 0 < violation < (1 - PROGRESS) * self.violation:
            return Recovery(0, violation, has_turned=True)
        reference = self.violation if self.has_turned else max(violation, self.violation)
        return self._replace(stalled=self.stalled + PATIENCE / (PATIENCE + plant.holds.max() - 1), violation=reference)

    @property
    def _has_stalled(self) -> bool:
        return self.stalled >= PATIENCE

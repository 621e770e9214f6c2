"""How many steps a plant needs to stop, where that is more than its fit's time scales can show."""

import numpy as np

from gp_control.data.rows import thinned
from gp_control.model.fit import TimeScales
from gp_control.model.plant_model import PlantModel
from gp_control.model.runs import free_run
from gp_control.model.time_scales import LONGEST

FOLLOWED = 1400  # steps
STEP_SIZE = 0.02  # of an action, in half ranges
CROSSING = 3.0  # standard deviations of the data


def stopping_steps(model: PlantModel, times: TimeScales) -> int:
    """A plant that needs n steps to cross the data's range from rest, can stop in as many from the speed that this
    gives it. The steps that the slowest actuator needs to get from one bound to the other come on top.
    """
    plant, steps = model.plant, times.stopping
    if not plant.has_limits:
        return steps
    if not times.settles and (travel := _travel(model)) > LONGEST:
        steps = int(1.5 * travel)
    reversals = np.ceil((plant.action_high - plant.action_low) / plant.rates) * plant.holds + plant.holds - 1
    return steps + int(reversals.max())


def _travel(model: PlantModel) -> int:
    """The steps until each limited output has crossed the data's range under an action at its bound, if it goes
    there straight.
    """
    plant, lags, starts = model.plant, model.lags, thinned(model.data.x, 5)
    sizes = STEP_SIZE * (plant.action_high - plant.action_low) / 2
    x = (starts + np.pad(np.diag(sizes), ((1, 0), (lags.state_dim, 0)))[:, None]).reshape(1, -1, starts.shape[1])
    states, actions = np.split(x, [lags.state_dim], axis=2)
    held = np.broadcast_to(actions, (FOLLOWED, *actions.shape))
    runs = free_run(model.posterior.mean(), states, held, model.data.log.bounds(1000))
    runs = runs[..., : lags.observation_dim].reshape(FOLLOWED + 1, -1, len(starts), lags.observation_dim)
    responses = np.median(model.regressors.gap(runs[:, 1:], runs[:, :1]), 2) / (STEP_SIZE * model.data.scales)
    limited = range(lags.observation_dim) if plant.constraints else [bound.coordinate for bound in plant.bounds]
    distances = np.abs(responses).max(1)[:, limited]
    has_turned = np.maximum.accumulate(distances < 0.9 * np.maximum.accumulate(distances))
    return int(((distances >= CROSSING) & ~has_turned).argmax(0).max())

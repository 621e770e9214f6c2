"""How often the 95% intervals cover the true mean of simulated regrets."""

import numpy as np
import pandas as pd
from scipy import stats

from psrl_agent.reporting.statistics import estimate

TRIALS = 5000
SHAPES = {
    "normal": stats.norm(),
    "gamma, shape 2": stats.gamma(2),
    "lognormal, σ 0.7": stats.lognorm(0.7),
    "heavy-tailed differences, t with 4 degrees": stats.t(4),
}


def coverage(shape, count: int) -> float:
    _, low, high = estimate(shape.rvs((count, TRIALS), random_state=np.random.default_rng(count)))
    return np.mean((low <= shape.mean()) & (shape.mean() <= high))


if __name__ == "__main__":
    table = {f"{n} MDPs": {name: coverage(shape, n) for name, shape in SHAPES.items()} for n in (5, 10, 20, 50)}
    print(pd.DataFrame(table).to_string(float_format="{:.1%}".format))

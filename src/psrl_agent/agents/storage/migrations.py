"""From the header of each older version to that of the next."""

from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array


def from_version_1(header: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """It had one fit for dynamics and reward, counted in batches. Its data have not been screened for outliers."""
    fits = {}
    if fit := header["fit"]:
        rows = int(arrays["batch_sizes"][: fit["batches"]].sum())
        fits["posterior"] = {"rows": rows, "outputs": fit["dynamics"]}
        if fit["reward"]:
            paid = np.isfinite(arrays["rewards"][:rows]) & ~arrays["terminated"][:rows]
            fits["rewards"] = {"rows": int(paid.sum()), "outputs": [fit["reward"]]}
    if (world := header["world"]) and world["task"]:
        world = world | {"task": world["task"] | {"horizon": world["horizon"]}}
    return header | {"version": 2, "subclasses": [], "outliers": None, "fits": fits, "world": world}


MIGRATIONS = {1: from_version_1}

import functools
import gc
import os

import gymnasium as gym
import pytest
import torch
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import gp_mdp_envs

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
torch.set_num_threads(1)
threadpool_limits(1)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries' million objects would otherwise be scanned at every full collection."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The user's cache of solutions is neither read nor filled. The test processes of one run share theirs."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["PSRL_CACHE"] = str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")


@pytest.fixture(scope="session")
def solved():
    """Solving takes seconds, so tests share the solutions of the ids' default MDPs."""
    return functools.cache(lambda env_id="GPMDP-v0": gp_mdp_envs.solve(gym.make(env_id)))

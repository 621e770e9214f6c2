"""Solutions of our ids, kept on the disk from one command to the next."""

import contextlib
import functools
import hashlib
import io
import json
import os
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import platformdirs
import torch

import gp_mdp_envs
from gp_control.files import write_atomically
from gp_mdp_envs import Solution, solve
from gp_mdp_envs.envs.catalog import CATALOG
from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.oracle.packing import as_arrays, from_arrays

LARGEST_CACHE = 2 * 2**30  # bytes. Past it, the solutions that were used longest ago go


def solved(env: gym.Env) -> Solution | None:
    """`solve`, or what an earlier command got from it. None if the environment has no oracle."""
    if (mdp := truth_of(env)) is None:
        return None
    if (path := _path_of(env)) is None:
        return solve(env)
    with contextlib.suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):  # absent or damaged
        with np.load(path, allow_pickle=False) as file:
            solution = from_arrays(mdp, dict(file))
        with contextlib.suppress(OSError):
            path.touch()
        return solution
    solution = solve(env)
    if arrays := as_arrays(solution):
        np.savez(contents := io.BytesIO(), **arrays)  # type: ignore[arg-type]
        with contextlib.suppress(OSError):  # a full or read-only disk costs only time
            write_atomically(path, contents.getvalue())
            _evict(path.parent)
    return solution


def _path_of(env: gym.Env) -> Path | None:
    """None for an MDP that the user's code is part of, since that may read files or change unseen."""
    spec = env.spec
    if spec is None or spec.id not in CATALOG or spec.entry_point != CATALOG[spec.id].single:
        return None
    try:
        arguments = {name: value for name, value in spec.kwargs.items() if name not in ("tell", "nuisance")}
        mdp = json.dumps([spec.id, arguments, spec.max_episode_steps], sort_keys=True)
    except TypeError:
        return None
    folder = Path(os.environ.get("PSRL_CACHE") or platformdirs.user_cache_path("gp-psrl"))
    return folder / "solutions" / f"{hashlib.sha256((_solver() + mdp).encode()).hexdigest()[:32]}.npz"


@functools.cache
def _solver() -> str:
    """All that a solution depends on besides its MDP, rounding included."""
    source = hashlib.sha256()
    for path in sorted(Path(gp_mdp_envs.__file__).parent.rglob("*.py")):
        source.update(path.read_bytes())
    return " ".join([source.hexdigest(), np.__version__, torch.__version__, torch.backends.cpu.get_cpu_capability()])


def _evict(folder: Path) -> None:
    files = sorted(((path.stat(), path) for path in folder.glob("*.npz")), key=lambda each: -each[0].st_mtime)
    total = 0
    for status, path in files:
        total += status.st_size
        if total > LARGEST_CACHE:
            path.unlink(missing_ok=True)

"""Finding users' own modules."""

import functools
import importlib
import sys
import sysconfig
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

OUR_PACKAGES = "gp_control", "gp_mdp_envs", "psrl_agent"


def is_ours(name: str) -> bool:
    """Whether a module, or what is named as module:function, lies in one of our packages."""
    module = name.partition(":")[0]
    return module.partition(".")[0] in OUR_PACKAGES


def look_in_working_directory() -> None:
    """Console scripts leave it off the path, and users keep their modules there."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_object(name: str) -> Any:
    module, colon, attribute = name.partition(":")
    if not colon:
        raise ValueError(f"a function or an object must be named as module:function, got {name!r}")
    look_in_working_directory()
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # importing runs the user's code
        raise ValueError(f"{name!r} could not be imported: {type(error).__name__}: {error}") from error


def import_named(name: str) -> Callable[..., Any]:
    if not callable(found := import_object(name)):
        raise ValueError(f"{name!r} must be a function or a class, got {found!r}")
    return found


def is_users_own(name: str, file: str | None) -> bool:
    """Whether a module is neither ours, nor Python's, nor part of a package that is installed anywhere on the path."""
    package, path = name.partition(".")[0], Path(file or "")
    if is_ours(name) or not path.is_absolute() or path.is_relative_to(sysconfig.get_path("stdlib")):
        return False
    if {"site-packages", "dist-packages"} & set(path.parts):
        return False
    depth = name.count(".") + 1 if path.stem == "__init__" else name.count(".")
    return depth >= len(path.parents) or package not in _installed_in(path.parents[depth])


@functools.lru_cache(maxsize=256)
def _installed_in(folder: Path) -> frozenset[str]:
    """Top-level names. An egg-info folder does not count, as an editable install leaves one beside the sources."""
    found = set()
    for distribution in map(metadata.Distribution.at, folder.glob("*.dist-info")):
        found |= {file.parts[0].partition(".")[0] for file in distribution.files or ()}
        found |= set((distribution.read_text("top_level.txt") or "").split())
    return frozenset(found)

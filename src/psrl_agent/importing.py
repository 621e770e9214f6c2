"""Finding users' own modules."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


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

"""Checking a dataclass's plain fields against their annotations."""

import dataclasses
import os
import typing
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np


def validate(settings: Any) -> None:
    """Replace each field that is `described` by what msgspec makes of it."""
    hints = {field.name: field.type for field in dataclasses.fields(settings)}
    for name in (name for name, hint in hints.items() if typing.get_origin(hint) is typing.Annotated):
        try:
            vars(settings)[name] = msgspec.convert(_plain(getattr(settings, name)), hints[name])
        except msgspec.ValidationError as error:
            wanted = next(each.description for each in typing.get_args(hints[name])[1:] if each.description)
            raise ValueError(f"{name} must be {wanted}, got {getattr(settings, name)!r}") from error


def described(text: str) -> msgspec.Meta:
    return msgspec.Meta(description=text)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):  # JSON and TOML have only text for keys
        return {
            int(key) if isinstance(key, str) and key.isdecimal() else _plain(key): _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | range | set):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

"""Checking a dataclass's plain fields against their annotations."""

import dataclasses
import os
import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def validate(settings: "DataclassInstance") -> None:
    """Replace each field that is `described` by what msgspec makes of it."""
    values = vars(settings)
    for field in dataclasses.fields(settings):
        if typing.get_origin(field.type) is not typing.Annotated:
            continue
        try:
            values[field.name] = msgspec.convert(_plain(values[field.name]), field.type)
        except msgspec.ValidationError as error:
            wanted = next(each.description for each in typing.get_args(field.type)[1:] if each.description)
            raise ValueError(f"{field.name} must be {wanted}, got {values[field.name]!r}") from error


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

"""The container of a saved controller, run or agent: a zip of one JSON header and NumPy arrays, with no pickle."""

import contextlib
import io
import json
import math
import os
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.files import write_atomically

LARGEST_FILE = 2**31  # unpacked

File = str | os.PathLike[str] | IO[bytes]


class Format(NamedTuple):
    name: str
    version: int
    what: str


def write_archive(target: File, kind: Format, header: dict[str, object], arrays: dict[str, Array]) -> None:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": kind.name, "version": kind.version} | header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), version=(1, 0), allow_pickle=False)
    if isinstance(target, str | os.PathLike):
        write_atomically(Path(target), file.getvalue())
    else:
        _binary(target, "write").write(file.getvalue())
        getattr(target, "flush", lambda: None)()


def read_archive(path: File, kind: Format) -> tuple[dict[str, object], dict[str, Array]]:
    with (
        _existing(path).open("rb")
        if isinstance(path, str | os.PathLike)
        else contextlib.nullcontext(_binary(path, "read")) as file
    ):
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > LARGEST_FILE:
                    raise ValueError(f"it unpacks to more than the limit of {LARGEST_FILE:,} bytes")
                header = json.loads(archive.read("header.json"))
                if header["format"] != kind.name:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= kind.version:
                    names = [name for name in archive.namelist() if name.endswith(".npy")]
                    return header, {name.removesuffix(".npy"): _array(archive.read(name)) for name in names}
        except Exception as error:  # a damaged zip fails in a dozen ways
            raise damaged(path, kind, error) from error
    raise ValueError(f"{path} has format version {header['version']}, newer than {kind.version}; upgrade gp-psrl")


def damaged(path: File, kind: Format, error: Exception) -> ValueError:
    return ValueError(f"{path} is damaged or is not {kind.what} ({type(error).__name__}: {error})")


def _binary(file: Any, method: str) -> Any:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"path must be a path, or a file that was opened in binary mode, got {file!r}")
    return file


def _existing(name: str | os.PathLike[str]) -> Path:
    """Stable-Baselines3 lets .zip be added or left off, and its users and callbacks count on that."""
    path = Path(name)
    other = path.with_suffix("") if path.suffix == ".zip" else path.with_name(f"{path.name}.zip")
    return other if other.is_file() and not path.is_file() else path


def _array(contents: bytes) -> Array:
    """Unlike np.load, this does not allocate whatever size the header claims."""
    file = io.BytesIO(contents)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "fiub":
        raise ValueError(f"an array holds {dtype}, not numbers")
    return np.frombuffer(contents, dtype, math.prod(shape), file.tell()).reshape(shape).copy()

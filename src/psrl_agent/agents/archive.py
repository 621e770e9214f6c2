"""The container of a saved agent: a zip of one JSON header and NumPy arrays, with no pickle in it."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.files import write_atomically

FORMAT = "psrl-agent"
VERSION = 1
LARGEST_FILE = 2**31  # unpacked


def write_archive(path: Path, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": FORMAT, "version": VERSION} | header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), version=(1, 0), allow_pickle=False)
    write_atomically(path, file.getvalue())


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > LARGEST_FILE:
                    raise ValueError(f"it unpacks to more than the limit of {LARGEST_FILE:,} bytes")
                header = json.loads(archive.read("header.json"))
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= VERSION:
                    names = [name for name in archive.namelist() if name.endswith(".npy")]
                    return header, {name.removesuffix(".npy"): _array(archive.read(name)) for name in names}
        except Exception as error:  # a damaged zip fails in a dozen ways
            raise damaged(path, error) from error
    raise ValueError(f"{path} has format version {header['version']}, newer than {VERSION}; upgrade gp-psrl to load it")


def damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is damaged or is not a saved agent ({type(error).__name__}: {error})")


def _array(contents: bytes) -> Array:
    """Unlike np.load, this does not allocate whatever size the header claims."""
    file = io.BytesIO(contents)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "fiub":
        raise ValueError(f"an array holds {dtype}, not numbers")
    return np.frombuffer(contents, dtype, math.prod(shape), file.tell()).reshape(shape).copy()

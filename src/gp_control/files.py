"""Writing files so that a reader finds the old contents or the new, never a part."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: Path, contents: bytes | str | Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            for part in [contents] if isinstance(contents, bytes | str) else contents:
                file.write(part.encode() if isinstance(part, str) else part)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

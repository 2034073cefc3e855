"""Paths, checked so that a missing file or folder raises Python's usual OSError."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from spillway._calls import interruptibly
from spillway._native import Handle, encode

StrPath: TypeAlias = str | os.PathLike[str]


def readable(path: StrPath) -> bytes:
    Path(path).open("rb").close()
    return encode(path)


def writable(path: StrPath) -> bytes:
    Path(path).parent.stat()
    return encode(path)


def save(write: Callable[[Handle, bytes], None], handle: Handle, path: StrPath) -> None:
    """Replaces the file whole, or leaves it as it was."""
    target = writable(path)
    interruptibly(lambda _: write(handle, target))

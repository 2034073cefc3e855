"""Loads the C library that ships in this package, and turns its errors into exceptions."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spillway._errors import (
    BudgetError,
    Error,
    InvalidArgumentError,
    UnavailableError,
    UnsupportedError,
)
from spillway._options import in_keywords

_PREFIX = Path(__file__).resolve().parent / "_prefix"
LIBRARY_PATH = _PREFIX / "lib" / "libspillway.so"
INCLUDE_PATH = _PREFIX / "include"
PYTORCH_PATH = _PREFIX / "pytorch"
COMMAND_PATH = _PREFIX / "bin" / "spillway"

try:
    library = ctypes.CDLL(str(LIBRARY_PATH))
except OSError as error:
    raise ImportError(
        f"Spillway cannot load its library: {error}. Install the package with pip or, in a "
        "checkout, start Python with tools/python"
    ) from None


def declare(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the library, with these ctypes. Calling it releases the GIL."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


VERSION: str = declare("spillway_version", ctypes.c_char_p)().decode()
# SPILLWAY_UNSET, a size that is not given.
UNSET = -(2**63)

_error_code = declare("spillway_error_code", ctypes.c_int, ctypes.c_void_p)
_error_message = declare("spillway_error_message", ctypes.c_char_p, ctypes.c_void_p)
_error_destroy = declare("spillway_error_destroy", None, ctypes.c_void_p)

# By `spillway_code`.
_EXCEPTIONS: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    8: BudgetError,
    12: UnsupportedError,
    14: UnavailableError,
}


def exception_for(code: int, message: str) -> Error:
    return _EXCEPTIONS.get(code, Error)(in_keywords(message))


def check(error: int | None) -> None:
    """Raises what a `spillway_error*` stands for, unless it is null, and destroys it."""
    if not error:
        return
    code, message = _error_code(error), _error_message(error).decode(errors="replace")
    _error_destroy(error)
    raise exception_for(code, message)


def checked(name: str, *arguments: Any) -> Callable[..., None]:
    """A function of the library that returns a `spillway_error*`, as one that raises."""
    function = declare(name, ctypes.c_void_p, *arguments)
    return lambda *values: check(function(*values))


def encode(value: object) -> bytes:
    """A path, a name or a number as a C string."""
    text = os.fsencode(value if isinstance(value, os.PathLike | bytes) else str(value))
    if b"\0" in text:
        raise InvalidArgumentError(f"{value!r} contains a null character")
    return text

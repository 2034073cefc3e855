"""What graphs, plans and sweeps have in common."""

import enum
from ctypes import POINTER, c_char_p, c_int32, c_void_p
from typing import Any

from spillway._native import Handle, checked, declare, decode, fill

_destroy_text = declare("spillway_text_destroy", None, c_char_p)


class Format(enum.IntEnum):
    """A `spillway_format`."""

    TABLE = 0
    CSV = 2


class Result:
    """The base of a frozen dataclass whose fields describe one of the library's objects."""

    _handle: Handle

    def __init__(self, handle: Handle, values: dict[str, Any]) -> None:
        object.__setattr__(self, "_handle", handle)
        fill(self, values)

    def __str__(self) -> str:
        """Its fields as a table, in the command's words."""
        return self._printed(Format.TABLE).rstrip("\n")

    def _printed(self, form: Format) -> str:
        text = c_char_p()
        name = f"spillway_{self._handle.kind}_print"
        checked(name, c_void_p, c_int32, POINTER(c_char_p))(self._handle, form, text)
        try:
            return decode(text.value or b"")
        finally:
            _destroy_text(text)

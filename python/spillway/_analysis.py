"""Asks the library the command's questions. This mirrors c/analysis.h."""

import ctypes
import dataclasses
import json
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int64, c_void_p
from pathlib import Path
from typing import Any, TypeAlias

from spillway._native import checked, declare, encode

StrPath: TypeAlias = str | os.PathLike[str]

_Strings = POINTER(c_char_p)


class _Request(ctypes.Structure):
    _fields_ = (
        ("subject", c_void_p),
        ("cancelled", POINTER(c_bool)),
        ("path", c_char_p),
        ("dims", _Strings),
        ("shapes", _Strings),
        ("trips", _Strings),
        ("copy_views", c_bool),
        ("budget", c_char_p),
        ("hardware", c_char_p),
        ("host_budget", c_char_p),
        ("strategy", c_char_p),
        ("no_recompute", c_bool),
        ("use_disk", c_bool),
        ("effort", POINTER(c_double)),
        ("always_offload", _Strings),
        ("never_offload", _Strings),
        ("links", c_char_p),
        ("max_slowdown", c_char_p),
        ("largest", c_char_p),
        ("points", c_int64),
        ("jobs", c_int64),
        ("row", c_int64),
    )


_FIELD_TYPES: dict[str, Any] = {field[0]: field[1] for field in _Request._fields_}
_destroy = declare("spillway_answer_destroy", None, c_void_p)
_json = declare("spillway_answer_json", c_char_p, c_void_p)
_table = declare("spillway_answer_table", c_char_p, c_void_p)
_csv = declare("spillway_answer_csv", c_char_p, c_void_p)


class Answer:
    """What the command would print, and the graph or the plans behind it. It never changes."""

    def __init__(self, question: str, subject: "Answer | None", request: _Request) -> None:
        self.handle = c_void_p()
        request.subject = subject.handle if subject else None
        function = checked(f"spillway_ask_{question}", POINTER(_Request), POINTER(c_void_p))
        function(request, self.handle)

    # The default outlives the module's globals at exit.
    def __del__(self, destroy: Any = _destroy) -> None:
        destroy(self.handle)

    def __deepcopy__(self, memo: object) -> "Answer":
        return self

    def json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(_json(self.handle))
        return fields

    def table(self) -> str:
        return str(_table(self.handle).decode().rstrip("\n"))

    def csv(self) -> str:
        return str(_csv(self.handle).decode())


def _to_c(kind: Any, value: Any) -> Any:
    if kind is c_char_p:
        return encode(value)
    if kind is _Strings:
        return (c_char_p * (len(value) + 1))(*map(encode, value))
    return ctypes.pointer(c_double(value)) if kind is POINTER(c_double) else value


def ask(question: str, subject: Answer | None = None, **fields: Any) -> Answer:
    """Fields that are None keep their defaults.

    Python handles signals only between calls into C. So the main thread has another make the call,
    and tells it to stop if it is interrupted.
    """
    cancelled = c_bool(False)
    request = _Request(cancelled=ctypes.pointer(cancelled))
    for name, value in fields.items():
        if value is not None:
            setattr(request, name, _to_c(_FIELD_TYPES[name], value))
    # Once the main thread has ended, as it has in an exit handler, no executor accepts work.
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        return Answer(question, subject, request)
    worker = ThreadPoolExecutor(1, "spillway")
    try:
        return worker.submit(Answer, question, subject, request).result()
    finally:
        cancelled.value = True
        worker.shutdown(wait=False)


def fill(result: Any, fields: Mapping[str, Any]) -> None:
    """Sets each field of a frozen dataclass from the entry of its name."""
    for field in dataclasses.fields(result):
        object.__setattr__(result, field.name, fields[field.name])


class Result:
    """The base of a frozen dataclass whose fields come from an answer."""

    _answer: Answer

    def __init__(self, answer: Answer, fields: Mapping[str, Any]) -> None:
        object.__setattr__(self, "_answer", answer)
        fill(self, fields)

    def __str__(self) -> str:
        """The table that the command prints."""
        return self._answer.table()


def readable(path: StrPath) -> StrPath:
    """Raises the usual OSError if the file cannot be read."""
    Path(path).open("rb").close()
    return path


def write(what: str, subject: Answer, path: StrPath) -> None:
    """Replaces the file whole, or leaves it as it was."""
    Path(path).parent.stat()
    ask(f"write_{what}", subject, path=path)

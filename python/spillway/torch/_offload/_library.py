"""The functions of pytorch/api.cc, as ctypes sees them."""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import functools
import os
import threading
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_void_p
from typing import Any, NoReturn

import torch

from spillway._native import check, exception_for
from spillway.torch._offload._build import built_library
from spillway.torch._offload._stats import OffloadStats


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("budget_bytes", c_int64),
        ("host_budget_bytes", c_int64),
        ("swap_directory", c_char_p),
        ("hardware", c_char_p),
        ("smallest_bytes", c_int64),
        ("recompute", c_bool),
    )


class Usage(ctypes.Structure):
    """The numbers of an OffloadStats, in its order."""

    _fields_ = tuple(
        (field.name, c_int64 if field.type is int else ctypes.c_double)
        for field in dataclasses.fields(OffloadStats)
        if field.type in (int, float)
    )


class Standing(enum.IntEnum):
    ORDINARY = 0
    BARRED = 1
    EXPOSED = 2
    SEALED = 3


class Library:
    """Functions that can fail raise. A tensor is passed as its `address_of`."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(str(built_library()))
        session = tensor = c_void_p
        answer = POINTER(c_bool)
        self.create = self._checked("create", POINTER(SessionOptions), POINTER(c_void_p))
        self.destroy = self._plain("destroy", None, session)
        self.usage = self._checked("usage", session, POINTER(Usage))
        self.fallback = self._plain("fallback", c_char_p, session)
        self.save_graph = self._checked("save_graph", session, c_char_p)
        self.is_inside = self._checked("is_inside", session, answer)
        self.enter = self._checked("enter", session, c_void_p, c_size_t, c_int64, c_int64, c_bool)
        self.leave = self._checked("leave", session, c_bool)
        self.note_parameter = self._checked("note_parameter", session, tensor)
        self.can_adopt = self._checked("can_adopt", session, tensor, c_bool, answer)
        self.adopt = self._checked("adopt", session, tensor, c_bool, c_char_p)
        self.move_all_out = self._checked("move_all_out", session)
        self.move_out = self._checked("move_out", tensor)
        self.leave_to_pytorch = self._checked("leave_to_pytorch", tensor)
        self.let_back = self._plain("let_back", None, tensor)
        self.standing = self._plain("standing", ctypes.c_uint8, tensor)
        self.begin_visit = self._plain("begin_visit", c_void_p)
        self.end_visit = self._plain("end_visit", None, c_void_p)

        # The pointer to an object's type is the last part of its head.
        type_offset = object.__basicsize__ - ctypes.sizeof(c_void_p)
        self._checked("install", ctypes.py_object, c_size_t)(torch.nn.Parameter, type_offset)
        os.register_at_fork(after_in_child=self._plain("after_fork", None))
        self._ops = torch.library.Library("spillway", "FRAGMENT")  # type: ignore[no-untyped-call]
        self._ops.define("raise_error(int code, str message) -> ()")  # type: ignore[no-untyped-call]
        self._ops.impl("raise_error", _raise_error, "CPU")  # type: ignore[no-untyped-call]

    def _plain(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._library[f"spillway_pytorch_{name}"]
        function.restype, function.argtypes = result, arguments
        return function

    def _checked(self, name: str, *arguments: Any) -> Any:
        function = self._plain(name, c_void_p, *arguments)
        function.errcheck = lambda error, *_: check(error)
        return function


def _raise_error(code: int, message: str) -> NoReturn:
    raise exception_for(code, message)


_loading = threading.Lock()


def library() -> Library:
    """Builds and loads it on first use."""
    with _loading:
        return _loaded()


@functools.cache
def _loaded() -> Library:
    return Library()

"""The shim's functions, as ctypes sees them. The structs and flags mirror shim/session.h."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import torch

from spillway._native import check
from spillway.torch._offload._build import can_build_for_cuda, shim_library
from spillway.torch._offload._stats import OffloadStats

WRITTEN, PIN, UNPIN = 1, 2, 4
ALLOCATES, REPEATABLE, RETRYABLE, ALWAYS_RECORDED, PROBES = 1, 2, 4, 8, 16
UNMANAGED = -1

RepeatCallback = CFUNCTYPE(None, c_int32, POINTER(c_void_p), POINTER(c_void_p), POINTER(c_bool))


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("budget_bytes", c_int64),
        ("host_budget_bytes", c_int64),
        ("swap_directory", c_char_p),
        ("hardware", c_char_p),
        ("smallest_bytes", c_int64),
        ("recompute", c_bool),
        ("repeat", RepeatCallback),
    )


class OpenedOp(ctypes.Structure):
    _fields_ = (("index", c_int32), ("written", c_int32), ("may_repeat", c_bool))


class Usage(ctypes.Structure):
    """The numbers of an OffloadStats, in its order."""

    _fields_ = tuple(
        (field.name, c_int64 if field.type is int else ctypes.c_double)
        for field in dataclasses.fields(OffloadStats)
        if field.type in (int, float)
    )


class Shim:
    """Functions that can fail raise. Tensors are passed as the addresses of their TensorImpls."""

    def __init__(self) -> None:
        self.has_cuda = can_build_for_cuda()
        self._library = ctypes.CDLL(str(shim_library(self.has_cuda)))
        session = tensor = array = c_void_p
        self.create = self._checked("create", POINTER(SessionOptions), POINTER(c_void_p))
        self.destroy = self._plain("destroy", None, session)
        self.identity = self._plain("identity", c_void_p, session)
        self.after_fork = self._plain("after_fork", None)
        self.fallback = self._plain("fallback", c_char_p, session)
        self.usage = self._checked("usage", session, POINTER(Usage))
        self.save_graph = self._checked("save_graph", session, c_char_p)
        self.flush = self._checked("flush", session)
        self.enter = self._checked("enter", session, c_bool)
        self.begin_step = self._checked("begin_step", session, array, c_size_t, c_int64, c_int64)
        self.abort_step = self._checked("abort_step", session)
        self.leave = self._checked("leave", session, c_bool)
        self.begin_op = self._checked(
            "begin_op", session, c_char_p, array, c_char_p, c_size_t, c_int32, array, array
        )
        self.autocast_as_called = self._plain("autocast_as_called", ctypes.c_uint8)
        self.pause = self._plain("pause", None, c_bool)
        self.end_op = self._checked("end_op", session, array, c_size_t, array)
        self.fail_op = self._checked("fail_op", session)
        self.can_adopt = self._plain("can_adopt", c_bool, session, tensor, c_bool)
        self.adopt = self._checked("adopt", session, tensor, c_char_p)
        self.owner = self._plain("owner", c_void_p, tensor)
        self.release = self._checked("release", tensor)
        self.release_all = self._checked("release_all", session)
        self.hold = self._plain("hold", c_int32, tensor, c_int32)

    def _plain(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._library[f"shim_{name}"]
        function.restype, function.argtypes = result, arguments
        return function

    def _checked(self, name: str, *arguments: Any) -> Any:
        function = self._plain(name, c_void_p, *arguments)
        function.errcheck = lambda error, *_: check(error)
        return function


@functools.cache
def shim() -> Shim:
    """Builds and loads it on first use."""
    return Shim()


def pointers(tensors: Sequence[torch.Tensor]) -> ctypes.Array[c_void_p]:
    """The tensors as the shim takes them. The caller keeps them alive."""
    return (c_void_p * len(tensors))(*[tensor._cdata for tensor in tensors])

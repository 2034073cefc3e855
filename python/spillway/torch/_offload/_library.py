"""The functions of pytorch/api.cc, as ctypes sees them."""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import os
import threading
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_void_p
from typing import Any, NoReturn

import torch

from spillway._errors import BudgetError
from spillway._native import check, exception_for
from spillway._stats import OffloadStats
from spillway.torch._offload._build import built_library


class OutOfBudgetError(BudgetError, torch.OutOfMemoryError):
    """An op does not fit. Code that handles PyTorch's lack of memory handles this too."""

    # Its name, as in "aten.mm.default". Empty unless the program's call of that op raises this.
    _op = ""


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("budget_bytes", c_int64),
        ("host_budget_bytes", c_int64),
        ("swap_directory", c_char_p),
        ("hardware", c_char_p),
        ("smallest_bytes", c_int64),
        ("recompute", c_bool),
        ("whole_program", c_bool),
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
    EXPOSED = 1
    SEALED = 2


class Library:
    """Functions that can fail raise. A tensor or a storage is passed as its `address_of`."""

    def __init__(self) -> None:
        path = str(built_library())
        self._library = ctypes.CDLL(path)
        session = tensor = storage = c_void_p
        caller, answer = c_int64, POINTER(c_bool)
        self.create = self._checked("create", POINTER(SessionOptions), POINTER(c_void_p))
        self.destroy = self._plain("destroy", None, session)
        self.usage = self._checked("usage", session, POINTER(Usage))
        self.outsider = self._plain(
            "outsider", c_char_p, session, c_size_t, POINTER(c_char_p), POINTER(c_size_t)
        )
        self.has_updated_outside = self._plain("has_updated_outside", c_bool, session, c_size_t)
        self.fallback = self._plain("fallback", c_char_p, session)
        self.save_graph = self._checked("save_graph", session, c_bool, c_char_p)
        self.save_hardware = self._checked("save_hardware", session, c_char_p)
        self.is_inside = self._checked("is_inside", session, answer)
        self.is_helping = self._plain("is_helping", c_bool)
        step = c_void_p, c_size_t, c_int64, c_int64, c_bool
        self.enter = self._checked("enter", session, caller, *step)
        self.take_in_threads = self._checked("take_in_threads", session, caller)
        self.leave = self._checked("leave", session, caller)
        self.abort = self._checked("abort", session, caller)
        self.begin_limit = self._checked("begin_limit", session, caller, c_bool)
        self.end_limit = self._checked("end_limit", session)
        self.cut = self._checked("cut", session, *step)
        self.take_cut = self._checked("take_cut", session)
        self.take_back_cut = self._plain("take_back_cut", c_bool, session)
        self.set_in_model = self._plain("set_in_model", None, session, c_bool)
        self.forget_step = self._plain("forget_step", None, session)
        self.name = self._checked("name", session, tensor, c_char_p)
        self.take_in = self._checked("take_in", storage)
        self.note_parameter = self._checked("note_parameter", session, tensor)
        self.can_adopt = self._checked("can_adopt", session, tensor, c_bool, answer)
        self.adopt = self._checked("adopt", session, tensor, c_bool, c_char_p)
        self.move_all_out = self._checked("move_all_out", session)
        self.trim = self._checked("trim")
        self.relax_seals = self._checked("relax_seals")
        self.prepare_for_capture = self._checked("prepare_for_capture")
        self.begin_capture = self._checked("begin_capture", POINTER(c_void_p))
        self.end_capture = self._checked("end_capture", c_void_p, answer)
        self.forget_capture = self._plain("forget_capture", None, c_void_p)
        self.refuse_graph = self._checked("refuse_graph", c_char_p)
        self.storage_of = self._plain("storage_of", storage, tensor)
        self.bar = self._plain("bar", None, storage, c_char_p)
        self.unbar = self._plain("unbar", None, storage)
        self.make_resizable_once_unbarred = self._plain(
            "make_resizable_once_unbarred", None, storage
        )
        self.standing = self._plain("standing", ctypes.c_uint8, storage)
        self.move_out = self._checked("move_out", storage)
        self.begin_lease = self._checked("begin_lease", storage, answer)
        self.end_lease = self._checked("end_lease", storage)
        self.is_old = self._plain("is_old", c_bool, storage)
        self.lead = self._plain("lead", c_size_t, storage)
        self.budget_bytes = self._plain("budget_bytes", c_size_t, storage)
        self.is_in_kernel = self._plain("is_in_kernel", c_bool)
        self.copy_outside = self._checked("copy_outside", storage, storage)
        self.drop_memory = self._checked("drop_memory", storage, answer)
        self.take_memory = self._checked("take_memory", storage, tensor, answer)
        self.set_making_buckets = self._plain("set_making_buckets", None, c_bool)
        self.expect_bucket = self._plain("expect_bucket", None, session, c_size_t)
        self.set_visiting = self._plain("set_visiting", None, c_bool)

        install = ctypes.PyDLL(path).spillway_pytorch_install  # It keeps the GIL.
        install.restype, install.argtypes = c_void_p, (ctypes.py_object, c_size_t, c_bool)
        # The pointer to an object's type is the last part of its head.
        type_offset = object.__basicsize__ - ctypes.sizeof(c_void_p)
        check(install(torch.nn.Parameter, type_offset, threading.active_count() > 1))
        os.register_at_fork(
            before=self._plain("before_fork", None),
            after_in_parent=self._plain("after_fork_in_parent", None),
            after_in_child=self._plain("after_fork_in_child", None),
        )
        self._ops = torch.library.Library("spillway", "FRAGMENT")  # type: ignore[no-untyped-call]
        self._ops.define("raise_error(int code, str message, str unfit_op) -> ()")  # type: ignore[no-untyped-call]
        self._ops.impl("raise_error", _raise_error, "CPU")  # type: ignore[no-untyped-call]

    def _plain(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._library[f"spillway_pytorch_{name}"]
        function.restype, function.argtypes = result, arguments
        return function

    def _checked(self, name: str, *arguments: Any) -> Any:
        function = self._plain(name, c_void_p, *arguments)
        function.errcheck = _check
        return function


def _check(error: int | None, *_: object) -> None:
    """Any call may run deferred ops, and so fail as an op does."""
    try:
        check(error)
    except BudgetError as lack:
        raise OutOfBudgetError(str(lack)) from None


def _raise_error(code: int, message: str, unfit_op: str) -> NoReturn:
    error = exception_for(code, message)
    if isinstance(error, BudgetError):
        error = OutOfBudgetError(message)
        error._op = unfit_op
    raise error


_loading = threading.Lock()
_loaded: list[Library] = []


def library() -> Library:
    """Builds and loads it on first use."""
    if not _loaded:
        with _loading:
            if not _loaded:
                _loaded.append(Library())
    return _loaded[0]

"""One arena with its stores, as pytorch/session.h keeps it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_bool, c_char_p, c_void_p
from typing import ClassVar, TypeVar

import torch

from spillway._errors import UnavailableError
from spillway._native import UNSET, encode
from spillway.torch._offload._build import cuda_includes
from spillway.torch._offload._eagerness import eagerness
from spillway.torch._offload._internals import address_of
from spillway.torch._offload._library import SessionOptions, Usage, library

_R = TypeVar("_R")
_log = logging.getLogger("spillway")

# The kind of a stretch of ops that is no step, and so is never recorded.
_UNRECORDED = -1

_callers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Options:
    device: torch.device
    budget: int
    host_budget: int | None
    swap_dir: str | None
    hardware: str | None
    recompute: bool
    smallest: int


@dataclasses.dataclass(frozen=True)
class Call:
    """What is known of a step before it runs."""

    inputs: Sequence[torch.Tensor] = ()
    kind: int = _UNRECORDED
    size: int = 0


class Session:
    """Steps with equal options share one, so that training and evaluation share their weights."""

    _by_options: ClassVar[weakref.WeakValueDictionary[Options, Session]]
    _by_options = weakref.WeakValueDictionary()
    # A child has the tensors, but not the threads that copy.
    os.register_at_fork(after_in_child=_by_options.clear)

    _making: ClassVar[threading.RLock] = threading.RLock()
    _stepping_threads: ClassVar[set[int]] = set()

    @staticmethod
    def shared(options: Options) -> Session:
        with Session._making:
            return Session._by_options.get(options) or Session(options)

    @staticmethod
    def this_thread_steps() -> bool:
        return threading.get_ident() in Session._stepping_threads or bool(library().is_helping())

    @staticmethod
    def only_this_thread_steps() -> bool:
        return Session._stepping_threads == {threading.get_ident()}

    @staticmethod
    def any_on(device_type: str) -> bool:
        return any(options.device.type == device_type for options in Session._by_options)

    def __init__(self, options: Options) -> None:
        if options.device.type == "cuda" and not cuda_includes():
            raise UnavailableError(
                "offloading on a GPU needs CUDA's headers, which come with PyTorch's dependencies "
                "from PyPI: install those, or set CUDA_HOME to a CUDA Toolkit"
            )
        self.options = options
        self.last_fallback: str | None = None
        self._library = library()
        self._handle = c_void_p()
        native_options = SessionOptions(
            encode(options.device),
            options.budget,
            UNSET if options.host_budget is None else options.host_budget,
            None if options.swap_dir is None else encode(options.swap_dir),
            None if options.hardware is None else encode(options.hardware),
            options.smallest,
            options.recompute,
        )
        self._library.create(native_options, self._handle)
        weakref.finalize(self, self._library.destroy, self._handle).atexit = False  # type: ignore[misc]
        Session._by_options[options] = self

    def usage(self) -> Usage:
        usage = Usage()
        self._library.usage(self._handle, usage)
        return usage

    def save_graph(self, path: object) -> None:
        self._library.save_graph(self._handle, encode(path))

    def is_inside(self) -> bool:
        """Whether the caller is a part of its step. Raises if it is a part of another's."""
        inside = c_bool()
        self._library.is_inside(self._handle, inside)
        return inside.value

    def run(self, call: Call, body: Callable[[], _R]) -> _R:
        """Seals the session's tensors for `body`, and exposes them again however that ends."""
        caller = next(_callers)
        # Ctrl-C can come between any two lines, so there is a second attempt to leave.
        try:
            try:
                self._enter(caller, call)
                result = body()
                cause = self._leave(caller, abort=False)
            except BaseException:
                self._leave(caller, abort=True)
                raise
        except BaseException:
            self._leave(caller, abort=True)
            raise
        if call.kind != _UNRECORDED and cause:
            self.last_fallback = cause.decode(errors="replace")
            _log.info("a step ran on demand: %s", self.last_fallback)
        return result

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The same for a block that is no step."""
        caller = next(_callers)
        try:
            self._enter(caller, Call())
            yield
        finally:
            self._leave(caller, abort=True)

    def _enter(self, caller: int, call: Call) -> None:
        Session._stepping_threads.add(threading.get_ident())
        inputs = (c_void_p * len(call.inputs))(*map(address_of, call.inputs))
        strictly = _may_seal_strictly()
        eagerness.begin(caller)
        self._library.enter(
            self._handle, caller, inputs, len(inputs), call.kind, call.size, strictly
        )

    def _leave(self, caller: int, abort: bool) -> bytes | None:
        """Returns why the step ran on demand, if it did."""
        cause = c_char_p()
        try:
            self._library.leave(self._handle, caller, abort, cause)
        finally:
            eagerness.end(caller)
        return cause.value

    def note_parameter(self, parameter: torch.Tensor) -> None:
        self._library.note_parameter(self._handle, address_of(parameter))

    def can_adopt(self, tensor: torch.Tensor, forced: bool) -> bool:
        can = c_bool()
        self._library.can_adopt(self._handle, address_of(tensor), forced, can)
        return can.value

    def adopt(self, name: str, tensor: torch.Tensor, forced: bool) -> None:
        """Inside a step, moves the tensor into the budget if it can be moved."""
        self._library.adopt(self._handle, address_of(tensor), forced, name.encode(errors="replace"))

    def move_all_out(self) -> None:
        self.run(Call(), lambda: self._library.move_all_out(self._handle))


def _may_seal_strictly() -> bool:
    """DistributedDataParallel compares storages' addresses without reading their bytes."""
    return not (torch.distributed.is_available() and torch.distributed.is_initialized())

"""One arena with its stores, as pytorch/session.h keeps it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch

from spillway._errors import UnavailableError
from spillway._graph import Graph, load
from spillway._hardware import Hardware
from spillway._host_memory import Memory
from spillway._native import decode, encode, members
from spillway._settings import Settings
from spillway._stats import OffloadStats, Unmanaged
from spillway.torch._offload import _viewers
from spillway.torch._offload._build import cuda_includes
from spillway.torch._offload._internals import address_of
from spillway.torch._offload._library import SessionOptions, Usage, library
from spillway.torch._offload._wrapped_gradients import watch_if_wrapped, wrapped_gradients

_R = TypeVar("_R")
_log = logging.getLogger("spillway")

# The kind of a stretch of ops that is no step, and so is never recorded.
_UNRECORDED = -1

callers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Call:
    """What is known of a step before it runs. The default is a stretch."""

    inputs: Sequence[torch.Tensor] = ()
    kind: int = _UNRECORDED
    size: int = 0

    def as_arguments(self) -> tuple[Any, ...]:
        tensors = [*self.inputs, *(wrapped_gradients() if self.kind != _UNRECORDED else ())]
        inputs = (c_void_p * len(tensors))(*map(address_of, tensors))
        # Another thread may drop a gradient during the call.
        vars(inputs)["tensors"] = tensors
        return inputs, len(inputs), self.kind, self.size, _may_seal_strictly()


class Session:
    """Steps with equal options share one, so that training and evaluation share their weights."""

    # That of the limit, while there is one.
    limited: ClassVar[Session | None] = None

    _all: ClassVar[weakref.WeakValueDictionary[object, Session]] = weakref.WeakValueDictionary()
    _making: ClassVar[threading.RLock] = threading.RLock()
    _stepping_threads: ClassVar[set[int]] = set()

    @staticmethod
    def shared(device: torch.device, settings: Settings) -> Session:
        settings = settings.with_default_folder(device.type == "cuda")
        with Session._making:
            return Session._all.get((device, settings)) or Session(device, settings)

    @staticmethod
    def this_thread_steps() -> bool:
        return threading.get_ident() in Session._stepping_threads or bool(library().is_helping())

    @staticmethod
    def only_this_thread_steps() -> bool:
        return Session._stepping_threads == {threading.get_ident()}

    @staticmethod
    def manages_this_thread() -> bool:
        """Whether its ops are in a step now, or under a limit."""
        return Session.limited is not None or bool(library().is_helping())

    @staticmethod
    def any_on(device_type: str) -> bool:
        return any(session.device.type == device_type for session in Session._all.values())

    @staticmethod
    def after_fork() -> None:
        """A child has the tensors, but not the threads that copy."""
        Session._all.clear()
        Session.limited = None

    def __init__(
        self, device: torch.device, settings: Settings, whole_program: bool = False
    ) -> None:
        on_gpu = device.type == "cuda"
        if on_gpu and not cuda_includes():
            raise UnavailableError(
                "offloading on a GPU needs CUDA's headers, which come with PyTorch's dependencies "
                "from PyPI: install those, or set CUDA_HOME to a CUDA Toolkit"
            )
        self._library = library()
        self.device = device
        self.settings = settings = settings.with_default_folder(on_gpu)
        self.budget_bytes = settings.budget_bytes(_memory_of(device) if on_gpu else None)
        self.host_budget_bytes = settings.host_budget_bytes(on_gpu)
        self._last_fallback: str | None = None
        self._handle = c_void_p()
        options = SessionOptions(
            encode(device),
            self.budget_bytes,
            self.host_budget_bytes,
            None if settings.swap_dir is None else encode(settings.swap_dir),
            None if settings.hardware is None else encode(settings.hardware),
            _viewers.SMALLEST_MANAGED_BYTES,
            settings.recompute,
            whole_program,
        )
        self._library.create(options, self._handle)
        weakref.finalize(self, self._library.destroy, self._handle).atexit = False  # type: ignore[misc]
        Session._all[object() if whole_program else (device, settings)] = self

    # ---- What it reports

    def usage(self) -> Usage:
        usage = Usage()
        self._library.usage(self._handle, usage)
        return usage

    def stats(self) -> OffloadStats:
        self.note_fallback()
        largest: list[Unmanaged] = []
        reason, size = c_char_p(), c_size_t()
        while (
            name := self._library.outsider(self._handle, len(largest), reason, size)
        ) is not None:
            largest.append(Unmanaged(decode(name), size.value, decode(reason.value or b"")))
        return OffloadStats(
            **members(self.usage()),
            last_fallback=self._last_fallback,
            largest_unmanaged=tuple(largest),
        )

    def has_updated_outside(self, size: int) -> bool:
        """Whether ops between steps have updated more than this, outside the budget."""
        return bool(self._library.has_updated_outside(self._handle, size))

    def note_fallback(self) -> None:
        if cause := self._library.fallback(self._handle):
            self._last_fallback = decode(cause)
            _log.info("a step ran on demand: %s", self._last_fallback)

    def graph(self, main: bool) -> Graph:
        """That of the last step, or of the one that has taken the most time."""
        with tempfile.TemporaryDirectory(prefix="spillway-") as folder:
            self._library.save_graph(self._handle, main, encode(Path(folder, "step.pb")))
            return load(Path(folder, "step.pb"))

    def hardware(self) -> Hardware:
        with tempfile.TemporaryDirectory(prefix="spillway-") as folder:
            self._library.save_hardware(self._handle, encode(Path(folder, "hardware.json")))
            return Hardware(Path(folder, "hardware.json"))

    # ---- Steps

    def is_inside(self) -> bool:
        """Whether the caller is a part of its step. Raises if it is a part of another's."""
        inside = c_bool()
        self._library.is_inside(self._handle, inside)
        return inside.value

    def run(self, call: Call, body: Callable[[], _R]) -> _R:
        """Seals the session's tensors for `body`, and exposes them again however that ends."""
        caller = next(callers)
        # Ctrl-C can come between any two lines, so there is a second attempt to leave.
        try:
            try:
                self._enter(caller, call)
                result = body()
                self._library.leave(self._handle, caller)
            except BaseException:
                self._library.abort(self._handle, caller)
                raise
        except BaseException:
            self._library.abort(self._handle, caller)
            raise
        self.note_fallback()
        return result

    def run_inside(self, call: Call, body: Callable[[], _R]) -> _R:
        """The same for a caller that is inside already, and goes on with a stretch afterwards."""
        try:
            self.cut(call)
            self.set_in_model(True)
            return body()
        except BaseException:
            self.forget_step()
            raise
        finally:
            self.set_in_model(False)
            self.cut(Call())
            self._library.take_cut(self._handle)
            self.note_fallback()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """For a block that is no step. It takes in the threads that help it, such as a loader's."""
        caller = next(callers)
        try:
            self._enter(caller, Call())
            self._library.take_in_threads(self._handle, caller)
            yield
        finally:
            self._library.abort(self._handle, caller)

    def _enter(self, caller: int, call: Call) -> None:
        Session._stepping_threads.add(threading.get_ident())
        self._library.enter(self._handle, caller, *call.as_arguments())

    def begin_limit(self) -> None:
        self._library.begin_limit(self._handle, next(callers), _may_seal_strictly())
        Session.limited = self

    def end_limit(self) -> None:
        Session.limited = None
        self._library.end_limit(self._handle)

    def cut(self, call: Call) -> None:
        """The running step ends, and this one begins, with the next op."""
        self._library.cut(self._handle, *call.as_arguments())

    def take_back_cut(self) -> bool:
        """False if an op has come since."""
        return bool(self._library.take_back_cut(self._handle))

    def set_in_model(self, inside: bool) -> None:
        """Whether a module or an optimizer is running. A step has only so many other ops."""
        self._library.set_in_model(self._handle, inside)

    def forget_step(self) -> None:
        """The running step will not be recorded."""
        self._library.forget_step(self._handle)

    # ---- Tensors

    def note_state(self, name: str, tensor: torch.Tensor) -> None:
        self._library.name(self._handle, address_of(tensor), name.encode(errors="replace"))
        if isinstance(tensor, torch.nn.Parameter):
            self._library.note_parameter(self._handle, address_of(tensor))
            watch_if_wrapped(tensor)

    def expect_bucket(self, size: int) -> None:
        """See pytorch/gradient_buckets.h."""
        self._library.expect_bucket(self._handle, size)

    def can_adopt(self, tensor: torch.Tensor, forced: bool) -> bool:
        can = c_bool()
        self._library.can_adopt(self._handle, address_of(tensor), forced, can)
        return can.value

    def adopt(self, name: str, tensor: torch.Tensor, forced: bool) -> None:
        """Inside a step, moves the tensor into the budget if it can be moved."""
        self._library.adopt(self._handle, address_of(tensor), forced, name.encode(errors="replace"))

    def move_all_out(self) -> None:
        self.run(Call(), lambda: self._library.move_all_out(self._handle))


os.register_at_fork(after_in_child=Session.after_fork)


def _memory_of(gpu: torch.device) -> Memory:
    torch.cuda.empty_cache()
    free_bytes, total_bytes = torch.cuda.mem_get_info(gpu)
    return Memory(total_bytes, free_bytes)


def _may_seal_strictly() -> bool:
    """DistributedDataParallel compares storages' addresses without reading their bytes."""
    return not (torch.distributed.is_available() and torch.distributed.is_initialized())

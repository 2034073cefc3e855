"""One arena with its stores, and the step that is running in it."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import byref, c_int32, c_void_p
from pathlib import Path
from typing import Any, ClassVar

import torch

from spillway._errors import Error, UnavailableError, UnsupportedError
from spillway._native import UNSET, encode
from spillway.torch._offload import _shim
from spillway.torch._offload._repeat import Repeat
from spillway.torch._offload._repeater import Repeater
from spillway.torch._offload._shim import pointers, shim

_log = logging.getLogger("spillway")

# The kind of a stretch of ops that is no step, and so is never recorded.
_UNRECORDED = -1
# Such a stretch is cut into pieces, since the runtime remembers every op of a step.
_MOST_UNRECORDED_OPS = 10_000
# The C library and PyTorch keep what is freed unless they are told not to.
_TRIM_AFTER_BYTES = 16 << 20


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
    _by_identity: ClassVar[weakref.WeakValueDictionary[int, Session]]
    _by_identity = weakref.WeakValueDictionary()

    # How often a tensor that had to leave a budget has become free to return.
    returnable: ClassVar[int] = 0

    @staticmethod
    def shared(options: Options) -> Session:
        return Session._by_options.get(options) or Session(options)

    @staticmethod
    def running_with(tensor: torch.Tensor) -> Session | None:
        """The session that has sealed the tensor, if any."""
        session = Session._by_identity.get(shim().owner(tensor._cdata))
        return session if session is not None and session.running else None

    @staticmethod
    def any_on(device_type: str) -> bool:
        return any(options.device.type == device_type for options in Session._by_options)

    @staticmethod
    def after_fork() -> None:
        """The child has the tensors and perhaps the mode, but not the threads that copy."""
        for session in Session._by_options.values():
            session._call, session._inherited = None, True
        Session._by_options.clear()
        shim().after_fork()

    def __init__(self, options: Options) -> None:
        self.options = options
        self._shim = shim()
        if options.device.type == "cuda" and not self._shim.has_cuda:
            raise UnavailableError("offloading on a GPU needs the CUDA toolkit: set CUDA_HOME")
        self._repeater = Repeater()
        self._native_options = _shim.SessionOptions(
            encode(options.device),
            options.budget,
            UNSET if options.host_budget is None else options.host_budget,
            None if options.swap_dir is None else encode(options.swap_dir),
            None if options.hardware is None else encode(options.hardware),
            options.smallest,
            options.recompute,
            _shim.RepeatCallback(self._repeater.repeat),
        )
        self._handle = c_void_p()
        torch.cuda.empty_cache()
        self._shim.create(self._native_options, self._handle)
        # Its tensors keep the memory alive for as long as they need it.
        weakref.finalize(self, self._shim.destroy, self._handle).atexit = False  # type: ignore[misc]
        Session._by_options[options] = self
        Session._by_identity[self._shim.identity(self._handle)] = self

        # Held for each op: autograd and collectives issue them from threads of their own.
        self.op_lock = threading.RLock()
        self.op_thread: int | None = None
        self.pinned_bytes = 0
        # Within a step, waits for the collectives that use these tensors.
        self.unpin: Callable[[Sequence[torch.Tensor]], None] | None = None
        self.last_fallback: str | None = None
        self.parameters: weakref.WeakValueDictionary[int, torch.Tensor]
        self.parameters = weakref.WeakValueDictionary()
        self._step_lock = threading.Lock()
        self._call: Call | None = None
        self._ops = 0
        self._untrimmed_bytes = 0
        self._inherited = False

    @property
    def running(self) -> bool:
        return self._call is not None

    def usage(self) -> _shim.Usage:
        usage = _shim.Usage()
        self._shim.usage(self._handle, usage)
        return usage

    def save_graph(self, path: object) -> None:
        self._shim.save_graph(self._handle, encode(path))

    @contextlib.contextmanager
    def step(self, call: Call) -> Iterator[None]:
        """Seals the session's tensors, and exposes them again however the step ends."""
        if self._inherited:
            raise UnsupportedError("a forked process cannot run its parent's offloaded step")
        with self._step_lock, self._repeater.deferring_signals():
            failed = True
            try:
                self._call, self._ops = call, 0
                self._shim.enter(self._handle, _may_seal_strictly())
                yield
                failed = False
            finally:
                with self.op_lock:
                    try:
                        self._invoke(self._shim.leave, failed or call.kind == _UNRECORDED)
                    finally:
                        self._call, self.op_thread, self.pinned_bytes = None, None, 0
                        self._repeater.repeats.clear()
                        self.unpin = None
        if call.kind != _UNRECORDED and (cause := self._shim.fallback(self._handle)):
            self.last_fallback = cause.decode(errors="replace")
            _log.info("a step ran on demand: %s", self.last_fallback)

    def can_adopt(self, tensor: torch.Tensor, forced: bool = False) -> bool:
        if self._shim.can_adopt(self._handle, tensor._cdata, forced):
            return True
        # A checkpoint that was loaded by mapping its file is as good as a copy.
        return (
            self._shim.can_adopt(self._handle, tensor._cdata, True)
            and tensor.untyped_storage().nbytes() <= self.options.budget / 2
            and _is_in_private_mapping(tensor.untyped_storage().data_ptr())
        )

    def notice_parameter(self, parameter: torch.Tensor) -> None:
        """Inside a step, for a parameter that it was not known to reach."""
        self.parameters[id(parameter)] = parameter
        self.adopt([("parameter", parameter)])

    def adopt(self, named: Iterable[tuple[str, torch.Tensor]], forced: bool = False) -> None:
        """Inside a step, moves the tensors that can be moved into the budget."""
        with self.op_lock:
            for name, tensor in named:
                if not self.can_adopt(tensor, forced):
                    continue
                self._begin_step_if_due()
                self._invoke(self._shim.adopt, tensor._cdata, name.encode(errors="replace"))
                self._untrimmed_bytes += tensor.untyped_storage().nbytes()
                if self._untrimmed_bytes >= _TRIM_AFTER_BYTES:
                    self._trim()

    def release(self, tensor: torch.Tensor) -> None:
        """Inside a step, moves a tensor to PyTorch's own memory."""
        if self.unpin is not None:
            self.unpin([tensor])
        with self.op_lock:
            self._begin_step_if_due()
            self._invoke(lambda _: self._shim.release(tensor._cdata))

    def release_all(self) -> None:
        self._begin_step_if_due()
        self._invoke(self._shim.release_all)

    def make_room(self) -> None:
        """Empties the arena, so that the next op's operands lie side by side."""
        self._invoke(self._shim.flush)

    def begin_op(
        self, name: bytes, operands: Sequence[torch.Tensor], operand_flags: bytes, flags: int
    ) -> tuple[_shim.OpenedOp, Sequence[int]]:
        """Needs `op_lock`. Gives each operand's place among the op's reads."""
        self._begin_step_if_due()
        opened, count = _shim.OpenedOp(), len(operands)
        places = (c_int32 * count)()
        begin = self._shim.begin_op
        self._invoke(
            begin, name, pointers(operands), operand_flags, count, flags, places, byref(opened)
        )
        if opened.index >= 0:
            self.op_thread = threading.get_ident()
        return opened, places[:]

    def end_op(self, results: Sequence[torch.Tensor]) -> Sequence[int]:
        """Gives each result's place among what the op has allocated."""
        self.op_thread = None
        places = (c_int32 * len(results))()
        self._shim.end_op(self._handle, pointers(results), len(results), places)
        return places[:]

    def fail_op(self) -> None:
        """Closes the op, if one is open. Raises what refused it memory, if anything did."""
        self.op_thread = None
        self._shim.fail_op(self._handle)

    def remember(self, op: int, repeat: Repeat) -> None:
        self._repeater.repeats[op] = repeat

    @contextlib.contextmanager
    def opened(
        self, name: bytes, operands: Sequence[torch.Tensor], operand_flags: bytes
    ) -> Iterator[None]:
        """An op that allocates nothing from the arena."""
        with self.op_lock:
            try:
                opened, _ = self.begin_op(name, operands, operand_flags, 0)
                yield
            except BaseException:
                self.fail_op()
                raise
            if opened.index >= 0:
                self.end_op(())

    def _begin_step_if_due(self) -> None:
        call = self._call
        if call is None:
            raise Error("no offloaded step is running")
        if call.kind == _UNRECORDED and self._ops >= _MOST_UNRECORDED_OPS and not self.pinned_bytes:
            self._invoke(self._shim.abort_step)
            self._ops = 0
        if self._ops == 0:
            # A gradient that exists is being accumulated, and is another tensor each time.
            gradients = (each.grad for each in self.parameters.values())
            inputs = [*call.inputs, *(each for each in gradients if each is not None)]
            plans = self.usage().plans_made
            self._invoke(self._shim.begin_step, pointers(inputs), len(inputs), call.kind, call.size)
            if self.usage().plans_made > plans:
                self._trim()
        self._ops += 1

    def _invoke(self, function: Callable[..., None], *arguments: Any) -> None:
        """For the calls inside which an op may be recomputed."""
        self._repeater.call(function, self._handle, *arguments)

    def _trim(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)
        torch.cuda.empty_cache()
        self._untrimmed_bytes = 0


def _may_seal_strictly() -> bool:
    """DistributedDataParallel and the profiler look at storages without reading them."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return not distributed and not torch._C._autograd._profiler_enabled()


def _is_in_private_mapping(address: int) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(each, 16) for each in span.split(b"-"))
        if start <= address < end:
            return permissions.endswith(b"p") and inode != b"0"
    return False

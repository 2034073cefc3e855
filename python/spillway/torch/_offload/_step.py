"""`offload`, and what it returns."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import tempfile
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

import torch

from spillway._errors import InvalidArgumentError, UnsupportedError
from spillway._files import StrPath
from spillway._graph import Graph, load
from spillway._hardware import Hardware, HardwareLike, source_of
from spillway._sizes import Size, bytes_for
from spillway.torch._offload import _bypasses, _viewers
from spillway.torch._offload._discovery import reachable
from spillway.torch._offload._exports import early_views
from spillway.torch._offload._internals import untraced
from spillway.torch._offload._session import Call, Options, Session
from spillway.torch._offload._stats import OffloadStats
from spillway.torch._offload._takeover import device_of, supported, take_over

_P = ParamSpec("_P")
_R = TypeVar("_R")

# What PyTorch says when it is asked for the bytes of a sealed storage.
_SEALED = ("Cannot access data pointer", "its data is not allocated yet")

_kinds = itertools.count()


def offload(
    step: Callable[_P, _R],
    budget: Size,
    *,
    host_budget: Size | None = None,
    swap_dir: StrPath | None = None,
    device: torch.device | str | None = None,
    recompute: bool = True,
    hardware: HardwareLike | None = None,
) -> Offloaded[_P, _R]:
    """Makes `step` run within `budget` bytes of its device, with the same results.

    On CUDA tensors wait in pinned memory, up to `host_budget`, and then in a file in `swap_dir`. On
    the CPU they wait in that file, which by default is in $TMPDIR or /var/tmp. The device is by
    default that of the step's parameters, and plans are made for its measured speeds unless
    `hardware` gives others.
    """
    if not callable(step):
        raise InvalidArgumentError(f"the step must be callable, not {type(step).__name__}")
    budget_bytes = bytes_for("budget", budget, None)
    if budget_bytes < _viewers.SMALLEST_MANAGED_BYTES:
        raise InvalidArgumentError(f"a budget of {budget_bytes} bytes has room for no tensor")
    if swap_dir is not None and not Path(swap_dir).expanduser().is_dir():
        raise InvalidArgumentError(f"swap_dir {os.fspath(swap_dir)!r} is not a folder")
    options = functools.partial(
        _options_for,
        budget=budget_bytes,
        host_budget=None if host_budget is None else bytes_for("host_budget", host_budget, None),
        swap_dir=None if swap_dir is None else str(Path(swap_dir).expanduser().resolve()),
        hardware=None if hardware is None else source_of(Hardware(hardware)),
        recompute=recompute,
    )
    return Offloaded(step, None if device is None else supported(torch.device(device)), options)


class Offloaded(Generic[_P, _R]):
    """A step that runs within a budget. Call it as the step was called."""

    def __init__(
        self,
        step: Callable[_P, _R],
        device: torch.device | None,
        options_for: Callable[[torch.device], Options],
    ) -> None:
        functools.update_wrapper(self, step, updated=())
        self._step, self._device, self._options_for = step, device, options_for
        self._session: Session | None = None
        self._kind = next(_kinds)
        self._modules: list[torch.nn.Module] = []
        # While steps follow a plan there is no new state to look for. This is Viewer.ended then.
        self._settled_at: int | None = None
        self._warned = False

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        # The flag may be the whole process's, so it can still be set once tracing has been left.
        run = untraced(self._run) if torch.compiler.is_compiling() else self._run
        return run(*args, **kwargs)

    def _run(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        given = list(reachable([*args, *kwargs.values()]))
        if self._session is not None:
            early_views.declare()
        settled = self._settled_at == _viewers.Viewer.ended
        found = given if settled else [*reachable([self._step]), *given]
        session = self._session_for(found)
        if session.is_inside():
            return self._step(*args, **kwargs)
        if not settled:
            self._modules = [each for each in found if isinstance(each, torch.nn.Module)]
            take_over(session, found, forced=False, in_step=False)
        inputs = [each for each in given if isinstance(each, torch.Tensor)]
        flags = [each for each in given if isinstance(each, bool)]
        flags.append(torch.is_grad_enabled())
        # A frozen TorchScript module has no mode.
        flags += [getattr(module, "training", False) for module in self._modules]
        size = sum(tensor.numel() for tensor in inputs)
        call = Call(inputs, abs(hash((self._kind, *flags))), size)
        before = session.usage()
        with _explaining_seals():
            result = session.run(call, lambda: self._step(*args, **kwargs))
        after = session.usage()
        self._settled_at = (
            _viewers.Viewer.ended if after.planned_steps > before.planned_steps else None
        )
        outside_bytes = after.unmanaged_bytes + after.overflow_bytes - before.overflow_bytes
        self._warn_of(outside_bytes, session.options.budget)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """So that it can stand for a method."""
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("an offloaded step cannot be copied or pickled, but its model can")

    @contextlib.contextmanager
    def managing(self) -> Iterator[None]:
        """Runs a block within the budget, on demand: to build, load or evaluate a model."""
        session = self._session_for(list(reachable([self._step])))
        if session.is_inside():
            yield
            return
        with session.entered(), _explaining_seals():
            yield

    def manage(self, *state: torch.nn.Module | torch.optim.Optimizer | torch.Tensor) -> None:
        """Moves these into the budget now, even if they share memory with an array or a file."""
        found = list(reachable(state))
        session = self._session_for(found)
        take_over(session, found, forced=True, in_step=session.is_inside())

    def stats(self) -> OffloadStats:
        if (session := self._session) is None:
            return OffloadStats()
        usage = session.usage()
        counts = {field[0]: getattr(usage, field[0]) for field in usage._fields_}
        return OffloadStats(**counts, last_fallback=session.last_fallback)

    def graph(self) -> Graph:
        """The last step as it was recorded and timed, for `spillway.plan` and `spillway.sweep`."""
        if (session := self._session) is None:
            raise InvalidArgumentError("the step has not run yet")
        with tempfile.TemporaryDirectory(prefix="spillway-") as folder:
            session.save_graph(Path(folder, "step.pb"))
            return load(Path(folder, "step.pb"))

    def close(self) -> None:
        """Moves every tensor back to PyTorch's own memory. Calling the step again starts afresh."""
        if (session := self._session) is not None:
            if session.is_inside():
                raise UnsupportedError("a step cannot be closed while it runs")
            session.move_all_out()
        self._session = self._settled_at = None

    def _session_for(self, found: Sequence[object]) -> Session:
        if (session := self._session) is None:
            session = Session.shared(self._options_for(self._device or device_of(found)))
            _bypasses.install()
            self._session = session
        return session

    def _warn_of(self, outside_bytes: int, budget: int) -> None:
        if outside_bytes > budget / 4 and not self._warned:
            self._warned = True
            warnings.warn(
                f"the step used {outside_bytes / 2**20:.1f} MiB outside its budget: see stats(). "
                "manage() moves in what shares memory with an array or a file, or is only read",
                stacklevel=4,
            )


def _options_for(
    device: torch.device,
    *,
    budget: int,
    host_budget: int | None,
    swap_dir: str | None,
    hardware: str | None,
    recompute: bool,
) -> Options:
    if device.type == "cpu":
        # /tmp is often in memory.
        swap_dir = swap_dir or os.environ.get("TMPDIR") or "/var/tmp"
        host_budget = host_budget or 0
    return Options(
        device, budget, host_budget, swap_dir, hardware, recompute, _viewers.SMALLEST_MANAGED_BYTES
    )


@contextlib.contextmanager
def _explaining_seals() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(words in str(error) for words in _SEALED):
            raise
        raise UnsupportedError(
            "C++ code reached a tensor's memory without a PyTorch op, which cannot be offloaded: "
            "the traceback above ends at its call. Make that call between steps or in a custom op, "
            "or first call the tensor's data_ptr(), which moves it out of the budget"
        ) from error

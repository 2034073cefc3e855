"""Carries a step's mode into the Python callbacks of futures, such as a communication hook's."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from spillway.torch._offload._mode import StepMode

_Callback = Callable[[Any], Any]


def follow_into_callbacks() -> None:
    for name in "then", "add_done_callback":
        setattr(torch._C.Future, name, _carrying(getattr(torch._C.Future, name)))


def _carrying(register: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(register)
    def register_in_mode(future: object, callback: _Callback) -> Any:
        mode = _current_mode()
        return register(future, functools.partial(_call_in, mode, callback) if mode else callback)

    return register_in_mode


def _current_mode() -> StepMode | None:
    modes = _get_current_dispatch_mode_stack()
    return next((mode for mode in modes if isinstance(mode, StepMode)), None)


def _call_in(mode: StepMode, callback: _Callback, future: object) -> Any:
    with contextlib.ExitStack() as stack:
        if mode.stream is not None:
            stack.enter_context(_on_stream(mode.stream))
        if _current_mode() is None:
            # Entering the mode would also set flags that are not this thread's.
            torch._C._push_on_torch_dispatch_stack(mode)
            stack.callback(torch._C._pop_torch_dispatch_stack, None)
        return callback(future)


@contextlib.contextmanager
def _on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """A CUDA future gives its callback a stream of its own, but a step's ops have only one."""
    given = torch.cuda.current_stream(stream.device)
    stream.wait_stream(given)
    with torch.cuda.stream(stream):
        yield
    given.wait_stream(stream)

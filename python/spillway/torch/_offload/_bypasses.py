"""Covers the methods of a tensor that reach its bytes without an op, and so without the mode.

They stay installed once anything has been offloaded, and change nothing for other tensors.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.dlpack
from torch.utils._python_dispatch import _disable_current_modes

from spillway._errors import UnsupportedError
from spillway.torch._offload._session import Session
from spillway.torch._offload._shim import shim

_Method = Callable[..., Any]


def leave_to_pytorch(tensor: torch.Tensor) -> None:
    """Moves the tensor out of any budget, and keeps it out."""
    session = Session.running_with(tensor)
    if session is None:
        shim().release(tensor._cdata)
    else:
        session.release(tensor)
    shim().hold(tensor._cdata, 1)


def _sealed_by(tensor: torch.Tensor) -> Session | None:
    """An op's own kernel, such as a custom one in Python, finds its operands open."""
    session = Session.running_with(tensor)
    return session if session is not None and session.op_thread != threading.get_ident() else None


def _reading(method: _Method) -> _Method:
    """For a method that has done with the bytes when it returns."""

    def read(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        session = _sealed_by(tensor)
        if session is None:
            return method(tensor, *args, **kwargs)
        with _disable_current_modes(), session.opened(method.__name__.encode(), [tensor], b"\0"):
            return method(tensor, *args, **kwargs)

    return read


def _copying(method: _Method) -> _Method:
    """For a method that leaves the storage to be read later, as by torch.save."""

    def copy(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if session := _sealed_by(tensor):
            session.release(tensor)
        return method(tensor, *args, **kwargs)

    return copy


def _pointing(method: _Method) -> _Method:
    """Between steps an address holds until the next step, and is mostly used as an identity."""

    def point(tensor: torch.Tensor) -> Any:
        if _sealed_by(tensor):
            leave_to_pytorch(tensor)
        return method(tensor)

    return point


def _sharing(method: _Method) -> _Method:
    """For a method whose result shares the tensor's memory."""

    def share(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        in_kernel = Session.running_with(tensor) is not None and _sealed_by(tensor) is None
        ours = shim().owner(tensor._cdata) is not None or shim().hold(tensor._cdata, 0) > 0
        if in_kernel or not ours:
            return method(tensor, *args, **kwargs)
        leave_to_pytorch(tensor)
        try:
            shared = method(tensor, *args, **kwargs)
        except BaseException:
            _let_back(tensor)
            raise
        if method.__name__ == "numpy":  # Nothing tells when a DLPack consumer has let go.
            weakref.finalize(shared, _let_back, tensor).atexit = False  # type: ignore[misc]
        return shared

    return share


def _let_back(tensor: torch.Tensor) -> None:
    shim().hold(tensor._cdata, -1)
    Session.returnable += 1


def _refusing(replay: _Method) -> _Method:
    @functools.wraps(replay)
    def refuse(graph: torch.cuda.CUDAGraph) -> Any:
        if Session.any_on("cuda"):
            raise UnsupportedError(
                "a CUDA graph cannot be replayed while a step is offloaded: its addresses are fixed"
            )
        return replay(graph)

    return refuse


def install() -> None:
    covers = {
        "tolist": _reading,
        "__repr__": _reading,
        "is_shared": _reading,
        "__deepcopy__": _copying,
        "__reduce_ex__": _copying,
        "data_ptr": _pointing,
        "numpy": _sharing,
        "__dlpack__": _sharing,
    }
    for name, cover in covers.items():
        method = getattr(torch.Tensor, name)
        setattr(torch.Tensor, name, functools.wraps(method)(cover(method)))
    for module in torch, torch.utils.dlpack:
        vars(module)["to_dlpack"] = _sharing(torch._C._to_dlpack)
    torch.cuda.CUDAGraph.replay = _refusing(torch.cuda.CUDAGraph.replay)  # type: ignore[method-assign]

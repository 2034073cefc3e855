"""Covers the methods of a tensor that reach its bytes without an op.

They stay installed once anything has been offloaded, and change nothing for other tensors.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.dlpack

from spillway._errors import UnsupportedError
from spillway.torch._offload._internals import address_of, wrap_sharing_of_cuda_storages
from spillway.torch._offload._library import Standing, library
from spillway.torch._offload._session import Session

_Method = Callable[..., Any]


def _standing(tensor: torch.Tensor) -> int:
    standing: int = library().standing(address_of(tensor))
    return standing


def leave_to_pytorch(tensor: torch.Tensor) -> None:
    """Moves the tensor out of any budget, and keeps it out."""
    library().leave_to_pytorch(address_of(tensor))


def _reading(method: _Method) -> _Method:
    """For a method that has done with the bytes when it returns."""

    def read(tensor: torch.Tensor) -> Any:
        if _standing(tensor) != Standing.SEALED:
            return method(tensor)
        visit = library().begin_visit()
        try:
            return method(tensor.detach().clone())
        finally:
            library().end_visit(visit)

    return read


def _asking_if_shared(method: _Method) -> _Method:
    def is_shared(tensor: torch.Tensor) -> Any:
        # PyTorch counts all of a GPU's memory as shared.
        return tensor.is_cuda if _standing(tensor) == Standing.SEALED else method(tensor)

    return is_shared


def _copying(method: _Method) -> _Method:
    """For a method that leaves the storage to be read later, as by torch.save."""

    def copy(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if _standing(tensor) == Standing.SEALED:
            library().move_out(address_of(tensor))
        return method(tensor, *args, **kwargs)

    return copy


def _pointing(method: _Method) -> _Method:
    """Between steps an address holds until the next step, and is mostly used as an identity."""

    def point(tensor: torch.Tensor) -> Any:
        if _standing(tensor) == Standing.SEALED:
            leave_to_pytorch(tensor)
        return method(tensor)

    return point


def _sharing(method: _Method) -> _Method:
    """For a method whose result shares the tensor's memory."""

    def share(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if _standing(tensor) == Standing.ORDINARY:
            return method(tensor, *args, **kwargs)
        leave_to_pytorch(tensor)
        try:
            shared = method(tensor, *args, **kwargs)
        except BaseException:
            _let_back(tensor)
            raise
        if method.__name__ == "numpy":  # Nothing tells when any other consumer has let go.
            weakref.finalize(shared, _let_back, tensor).atexit = False  # type: ignore[misc]
        return shared

    return share


def _let_back(tensor: torch.Tensor) -> None:
    library().let_back(address_of(tensor))
    Session.returnable += 1


def _cover_array_interface() -> None:
    describe = vars(torch.Tensor)["__cuda_array_interface__"].fget
    share = _sharing(describe)

    # Libraries ask any tensor whether it has one.
    @functools.wraps(describe)
    def interface(tensor: torch.Tensor) -> Any:
        return share(tensor) if tensor.is_cuda else describe(tensor)

    torch.Tensor.__cuda_array_interface__ = property(interface)  # type: ignore[method-assign, assignment]


def _sharing_with_processes(share: _Method) -> _Method:
    @functools.wraps(share)
    def share_cuda(storage: torch.UntypedStorage) -> Any:
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        if _standing(whole) != Standing.ORDINARY:
            leave_to_pytorch(whole)
        return share(storage)

    return share_cuda


def _refusing(replay: _Method) -> _Method:
    @functools.wraps(replay)
    def refuse(graph: torch.cuda.CUDAGraph) -> Any:
        if Session.any_on("cuda"):
            raise UnsupportedError(
                "a CUDA graph cannot be replayed while a step is offloaded: its addresses are fixed"
            )
        return replay(graph)

    return refuse


@functools.cache
def install() -> None:
    covers = {
        "tolist": _reading,
        "is_shared": _asking_if_shared,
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
        vars(module)["to_dlpack"] = _sharing(vars(module)["to_dlpack"])
    _cover_array_interface()
    wrap_sharing_of_cuda_storages(_sharing_with_processes)
    torch.cuda.CUDAGraph.replay = _refusing(torch.cuda.CUDAGraph.replay)  # type: ignore[method-assign]

"""Covers the functions that reach a tensor's bytes without an op.

They stay installed once anything has been offloaded, and change nothing for other tensors.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from spillway._errors import UnsupportedError
from spillway.torch._offload import _viewers
from spillway.torch._offload._exports import early_views
from spillway.torch._offload._internals import Method, address_of, tensors_of, wrap, wrap_private
from spillway.torch._offload._library import Standing, library
from spillway.torch._offload._session import Session
from spillway.torch._offload._viewers import Lifetime, Memory, Viewer, storage_of

_Memory = TypeVar("_Memory", torch.Tensor, torch.UntypedStorage)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.saves = 0
        # It goes when its thread ends.
        self.lifetime = Lifetime()


_thread = _ThreadState()


def _standing_of(memory: Memory) -> int:
    standing: int = library().standing(storage_of(memory))
    return standing


def _is_exposed_for_now(standing: int) -> bool:
    return standing == Standing.EXPOSED and Session.only_this_thread_steps()


def _stays_in_place(memory: Memory) -> bool:
    """Whether its address has its bytes until this thread begins a step."""
    standing = _standing_of(memory)
    return standing == Standing.ORDINARY or _is_exposed_for_now(standing)


def _read(memory: _Memory, reader: Callable[[_Memory], Any]) -> Any:
    """For a reader that has done with the bytes when it returns. If need be it gets a copy."""
    storage = storage_of(memory)
    if storage is None:
        return reader(memory)
    library().bar(storage)
    try:
        standing = library().standing(storage)
        on_cpu = memory.device.type == "cpu"
        if standing == Standing.ORDINARY or (on_cpu and _is_exposed_for_now(standing)):
            return reader(memory)
    finally:
        library().unbar(storage)
    try:
        library().set_visiting(True)
        copy = (memory.detach() if isinstance(memory, torch.Tensor) else memory).clone()  # type: ignore[no-untyped-call]
    finally:
        library().set_visiting(False)
    return reader(copy)


def _reading(method: Method) -> Method:
    def read(memory: Any, *args: Any, **kwargs: Any) -> Any:
        return _read(memory, lambda readable: method(readable, *args, **kwargs))

    return read


def _copying_by_op(method: Method) -> Method:
    def copy(to: torch.UntypedStorage, source: Any, *args: Any, **kwargs: Any) -> Any:
        both = [to, source] if isinstance(source, torch.UntypedStorage) else []
        # An ordinary one may be taken over at any moment, so it is copied by an op too.
        if not any(each.nbytes() >= _viewers.SMALLEST_MANAGED_BYTES for each in both):
            return method(to, source, *args, **kwargs)
        if to.nbytes() != source.nbytes():
            raise RuntimeError(f"cannot copy {source.nbytes()} bytes to a storage of {to.nbytes()}")
        _bytes_of(to).copy_(_bytes_of(source), *args, **kwargs)
        return to

    return copy


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _writing_record(method: Method) -> Method:
    def write(archive: object, name: str, data: object, size: int) -> Any:
        if not isinstance(data, torch.UntypedStorage):
            return method(archive, name, data, size)
        return _read(data, lambda readable: method(archive, name, readable, size))

    return write


def _saving(method: Method) -> Method:
    def save(*args: Any, **kwargs: Any) -> Any:
        outer = _thread.saves
        try:
            _thread.saves = outer + 1
            return method(*args, **kwargs)
        finally:
            _thread.saves = outer

    return save


def _asking_if_shared(method: Method) -> Method:
    def is_shared(memory: Memory) -> Any:
        if _standing_of(memory) == Standing.ORDINARY:
            return method(memory)
        # PyTorch counts all of a GPU's memory as shared.
        return memory.is_cuda

    return is_shared


def _pointing(method: Method) -> Method:
    """An address is mostly used as an identity, so a tensor leaves its budget only if it must."""

    def point(memory: Memory) -> Any:
        if _thread.saves and isinstance(memory, torch.UntypedStorage):
            # torch.save only tells storages apart by it, and takes zero for an empty one.
            if library().standing(address_of(memory)) != Standing.ORDINARY:
                return address_of(memory)
        elif not _stays_in_place(memory):
            viewer = Viewer(memory)
            if not Session.this_thread_steps():
                viewer.end_with(_thread.lifetime)
        return method(memory)

    return point


def _sharing_for_good(method: Method) -> Method:
    """Nothing tells when the other side has let go."""

    def share(memory: Memory, *args: Any, **kwargs: Any) -> Any:
        Viewer(memory)
        return method(memory, *args, **kwargs)

    return share


def _cover_array_interface() -> None:
    describe = vars(torch.Tensor)["__cuda_array_interface__"].fget
    share = _sharing_for_good(describe)

    # Libraries ask any tensor whether it has one.
    @functools.wraps(describe)
    def interface(tensor: torch.Tensor) -> Any:
        return share(tensor) if tensor.is_cuda else describe(tensor)

    torch.Tensor.__cuda_array_interface__ = property(interface)  # type: ignore[method-assign, assignment]


@contextlib.contextmanager
def _viewing(memories: Iterable[Memory]) -> Iterator[None]:
    with contextlib.ExitStack() as viewers:
        for memory in memories:
            viewers.callback(Viewer(memory).end)
        yield


def _changing_in_place(method: Method) -> Method:
    """For a method that works on the memory of its tensors, and has done when it returns."""

    def change(*args: Any, **kwargs: Any) -> Any:
        with _viewing(each for each in args if isinstance(each, Memory)):
            return method(*args, **kwargs)

    return change


def _saving_script(method: Method) -> Method:
    def save(module: object, *args: Any, **kwargs: Any) -> Any:
        tensors = tensors_of(module)
        with _viewing(each for each in tensors if not _is_exposed_for_now(_standing_of(each))):
            return method(module, *args, **kwargs)

    return save


def _starting_profiler(method: Method) -> Method:
    def start() -> Any:
        library().relax_seals()
        return method()

    return start


def _refusing(replay: Method) -> Method:
    def refuse(graph: torch.cuda.CUDAGraph) -> Any:
        if Session.any_on("cuda"):
            raise UnsupportedError(
                "a CUDA graph cannot be replayed while a step is offloaded: its addresses are fixed"
            )
        return replay(graph)

    return refuse


@functools.cache
def _wrap_all() -> None:
    for owner in torch.Tensor, torch.UntypedStorage:
        wrap(owner, "is_shared", _asking_if_shared)
        wrap(owner, "data_ptr", _pointing)
    for name in "apply_", "map_", "map2_":
        wrap(torch.Tensor, name, _changing_in_place)
    for name in "resize_", "byteswap", "fill_", "__setitem__":
        wrap(torch.UntypedStorage, name, _changing_in_place)
    wrap(torch.UntypedStorage, "copy_", _copying_by_op)
    wrap(torch.Tensor, "tolist", _reading)
    wrap(torch.cuda.CUDAGraph, "replay", _refusing)
    _cover_array_interface()
    wrap_private(
        {
            "send a CUDA storage to a process": _sharing_for_good,
            "move a storage to shared memory": _changing_in_place,
            "save": _saving,
            "save a script module": _saving_script,
            "write a storage to a file": _reading,
            "write a record of an archive": _writing_record,
            "start a profiler": _starting_profiler,
        }
    )


_installing = threading.Lock()


def install() -> None:
    with _installing:
        _wrap_all()
        early_views.declare()

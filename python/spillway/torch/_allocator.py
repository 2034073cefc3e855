"""The BFC pool as PyTorch's CUDA allocator. c/torch_allocator.h has the hooks."""

import contextlib
import ctypes
from dataclasses import dataclass, fields

import torch

from spillway._errors import Error, InvalidArgumentError, UnavailableError
from spillway._native import LIBRARY_PATH, checked, encode, library
from spillway._sizes import Size, parse_size, rounded
from spillway.torch._offload._build import built_library, cuda_includes

# Without the first, `Tensor.record_stream` would silently do nothing.
_HOOKS = {
    "set_record_stream_fn": "spillway_torch_record_stream",
    "set_reset_fn": "spillway_torch_empty_cache",
    "set_begin_allocate_to_pool": "spillway_torch_refuse_private_pool",
}

_configure = checked("spillway_torch_configure", ctypes.c_char_p, ctypes.c_bool)
_get_stats = checked("spillway_torch_get_stats", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)


# The fields are those of `spillway_pool_stats`, in order.
@dataclass(frozen=True)
class AllocatorStats:
    """One device's pool. What is reserved is live, free, or pending until a stream is done."""

    limit_bytes: int
    reserved_bytes: int
    live_bytes: int
    pending_bytes: int
    free_bytes: int
    largest_hole_bytes: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    live_blocks: int
    allocations: int
    failed_allocations: int


class Allocator:
    """What `install_allocator` has installed. It stays for the life of the process."""

    def stats(self, device: int | None = None) -> AllocatorStats:
        """Of the current device by default."""
        values = (ctypes.c_int64 * len(fields(AllocatorStats)))()
        index = torch.cuda.current_device() if device is None else device
        _get_stats(index, values, ctypes.sizeof(values))
        return AllocatorStats(*values)


def install_allocator(limit: Size | None = None, *, preallocate: bool = False) -> Allocator:
    """Serves PyTorch's CUDA tensors from a pool on each device. Call it before any use of CUDA.

    `limit` is for each device: a size, or a percentage of its memory. A pool grows towards it, or
    with `preallocate` takes it in one piece, within which any free neighbours can merge.
    """
    if limit is None and preallocate:
        raise InvalidArgumentError("preallocate needs a limit")
    limit = "100%" if limit is None else limit
    parse_size(limit, whole=1)  # A mistake shows now, and not at the first allocation.
    if not torch.cuda.is_available():
        raise UnavailableError("install_allocator needs a GPU and a CUDA build of PyTorch")
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        str(LIBRARY_PATH), "spillway_torch_allocate", "spillway_torch_free"
    )
    hooks = allocator.allocator()  # type: ignore[no-untyped-call]
    for setter, name in _HOOKS.items():
        getattr(hooks, setter)(ctypes.cast(library[name], ctypes.c_void_p).value)
    try:
        torch.cuda.memory.change_current_allocator(allocator)
    except RuntimeError as error:
        raise Error("call install_allocator once, before the first use of CUDA") from error
    _configure(encode(rounded(limit)), preallocate)
    _answer_cudnn()
    return Allocator()


def _answer_cudnn() -> None:
    """cudnn.benchmark asks the allocator for its largest block, for which PyTorch has no hook."""
    # Nothing else here needs a compiler or CUDA's headers.
    with contextlib.suppress(UnavailableError):
        if cuda_includes():
            link = ctypes.CDLL(str(built_library()))
            link.spillway_pytorch_answer_for_pools(library["spillway_torch_get_stats"])

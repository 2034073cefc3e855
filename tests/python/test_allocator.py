"""Installing the allocator. tests/torch_allocator tests its hooks for bytes without a GPU."""

import ctypes
import subprocess
import sys
from unittest import mock

import pytest
import torch

import spillway
import spillway.torch
from spillway._native import checked, library

POINTER = ctypes.c_void_p


@pytest.mark.parametrize("options", [{"limit": "lots"}, {"limit": -1}, {"preallocate": True}])
def test_bad_limits(options):
    with pytest.raises(spillway.InvalidArgumentError):
        spillway.torch.install_allocator(**options)


def test_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(spillway.UnavailableError, match="needs a GPU"):
        spillway.torch.install_allocator()


def attach_cpu_pool(index, limit):
    """Returns a stream of the pool's device."""
    device, pool, stream, native = POINTER(), POINTER(), POINTER(), POINTER()
    out = ctypes.POINTER(POINTER)
    checked("spillway_device_open", ctypes.c_char_p, out)(b"cpu", device)
    options = (ctypes.c_int64 * 3)(24, limit, limit)  # Its size, its limit and its regions.
    checked("spillway_pool_create", POINTER, POINTER, out)(device, options, pool)
    checked("spillway_torch_attach", ctypes.c_int, POINTER)(index, pool)
    checked("spillway_stream_create", POINTER, out)(device, stream)
    checked("spillway_stream_get_native", POINTER, out)(stream, native)
    return native


def test_hooks_reach_the_pool(monkeypatch):
    """PyTorch's CUDA bindings, which a CPU build lacks, are replaced by mocks."""
    create, change = mock.Mock(), mock.Mock()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_customAllocator", create, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_changeCurrentAllocator", change, raising=False)
    allocator = spillway.torch.install_allocator()
    hooks = create.return_value
    change.assert_called_once_with(hooks)
    refuse = ctypes.cast(library.spillway_torch_refuse_private_pool, POINTER).value
    hooks.set_begin_allocate_to_pool.assert_called_once_with(refuse)

    place = (ctypes.c_size_t, ctypes.c_int, POINTER)
    allocate = ctypes.CFUNCTYPE(POINTER, *place)(create.call_args.args[0])
    free = ctypes.CFUNCTYPE(None, POINTER, *place)(create.call_args.args[1])
    record = ctypes.CFUNCTYPE(None, POINTER, POINTER)(*hooks.set_record_stream_fn.call_args.args)
    empty_cache = ctypes.CFUNCTYPE(None)(*hooks.set_reset_fn.call_args.args)
    side = attach_cpu_pool(5, 2**20)
    block = allocate(4096, 5, None)
    stats = allocator.stats(5)
    assert (stats.limit_bytes, stats.live_bytes, stats.allocations) == (2**20, 4096, 1)
    record(block, side)
    free(block, 4096, 5, None)
    empty_cache()
    stats = allocator.stats(5)
    assert (stats.reserved_bytes, stats.peak_live_bytes) == (0, 4096)

    change.side_effect = RuntimeError("Can't swap an already initialized allocator")
    with pytest.raises(spillway.Error, match="before the first use of CUDA"):
        spillway.torch.install_allocator()


ON_A_GPU = """
import pytest, torch, spillway.torch

allocator = spillway.torch.install_allocator("256MiB", preallocate=True)
count = 2**24
for device in range(torch.cuda.device_count()):
    torch.cuda.set_device(device)
    side = torch.cuda.Stream()
    source = torch.full((count,), 1.0, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)
        copy = source.clone()
    source.record_stream(side)
    del source
    others = [torch.full((count,), 2.0, device="cuda") for _ in range(3)]
    torch.cuda.synchronize()
    assert copy.cpu().eq(1).all() and all(other.cpu().eq(2).all() for other in others)
    with pytest.raises(RuntimeError, match="CUDA out of memory"):
        torch.empty(count, device="cuda")
    del copy, others
    assert allocator.stats().live_bytes == 0 and allocator.stats().peak_live_bytes == 2**28
with pytest.raises(RuntimeError, match="CUDA graphs"), torch.cuda.stream(side):
    torch.cuda.CUDAGraph().capture_begin()
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    """In a process of its own, since an allocator is installed before CUDA starts, and for good."""
    subprocess.run([sys.executable, "-c", ON_A_GPU], check=True)

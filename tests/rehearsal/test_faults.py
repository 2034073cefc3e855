"""Each check reports a mistake that is made on purpose, and passes its correction."""

import ctypes
import threading
from collections.abc import Callable

import pytest
import torch
from rehearsed import (
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    INFERRED,
    MIB,
    device_bytes,
    driver,
    fault_kinds,
    new_stream,
    pinned_bytes,
    raw_copy,
    recorded_event,
    run_alone,
    runtime,
)

import rehearsal


@pytest.mark.parametrize("kind", [HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED])
def test_a_copy_must_name_its_direction(kind: int) -> None:
    device, host = device_bytes(4096), pinned_bytes(4096)
    assert raw_copy(device.data_ptr(), host.data_ptr(), 4096, kind) == 0
    assert fault_kinds() == ([] if kind in (HOST_TO_DEVICE, INFERRED) else ["wrong direction"])
    torch.cuda.synchronize()


def test_the_driver_checks_directions_in_the_runtimes_memory() -> None:
    device, host = device_bytes(4096), pinned_bytes(4096)
    to, source = ctypes.c_void_p(host.data_ptr()), ctypes.c_void_p(device.data_ptr())
    assert driver.cuMemcpyDtoHAsync_v2(to, source, ctypes.c_size_t(4096), None) == 0
    assert fault_kinds() == []
    assert driver.cuMemcpyHtoDAsync_v2(to, source, ctypes.c_size_t(4096), None) == 0
    (fault,) = rehearsal.take_faults()
    assert "a host-to-device copy goes from device memory to pinned memory" in fault.message
    torch.cuda.synchronize()


def test_a_copy_from_unknown_device_memory_fails_without_reading_it() -> None:
    assert raw_copy(pinned_bytes(64).data_ptr(), 4096, 64, DEVICE_TO_HOST) != 0
    assert fault_kinds() == ["wrong direction"]


def test_an_op_on_freed_memory_is_reported() -> None:
    data = ctypes.c_void_p()
    assert runtime.cudaMalloc(ctypes.byref(data), ctypes.c_size_t(4096)) == 0

    class Foreign:
        def __init__(self) -> None:
            described = {"shape": (1024,), "typestr": "<f4", "data": (data.value, False)}
            self.__cuda_array_interface__ = described | {"version": 2}

    tensor = torch.as_tensor(Foreign())
    other = torch.empty_like(tensor)
    other.add_(tensor)
    assert fault_kinds() == []
    assert runtime.cudaFree(data) == 0
    other.add_(tensor)
    assert fault_kinds() == ["bad address"]


def _read(tensor: torch.Tensor) -> object:
    return tensor.sum()


def _write(tensor: torch.Tensor) -> object:
    return tensor.fill_(1)


def _multiply(tensor: torch.Tensor) -> object:
    return torch.mm(tensor, tensor)


def _download(tensor: torch.Tensor) -> object:
    return tensor.to("cpu", non_blocking=True)


def _upload(tensor: torch.Tensor) -> object:
    host = torch.empty(tensor.shape, pin_memory=True)
    return host, tensor.copy_(host, non_blocking=True)


def _update_in_a_list(tensor: torch.Tensor) -> object:
    return torch._foreach_mul_([tensor], 2)


Access = Callable[[torch.Tensor], object]
READS = [_read, _multiply, _download]
WRITES = [_write, _upload, _update_in_a_list]


@pytest.mark.parametrize("first", READS + WRITES)
@pytest.mark.parametrize("second", READS + WRITES)
@pytest.mark.parametrize("ordered", [False, True])
def test_two_streams_need_an_order_if_either_writes(
    first: Access, second: Access, ordered: bool
) -> None:
    tensor = torch.empty(256, 256, device="cuda")
    side = new_stream()
    # Freed pinned memory gets an event, and the allocator's query of that would order the streams.
    kept = [first(tensor)]
    if ordered:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        kept.append(second(tensor))
    conflict = not ordered and (first in WRITES or second in WRITES)
    assert fault_kinds() == (["unordered access"] if conflict else [])
    torch.cuda.synchronize()


@pytest.mark.parametrize("start, reported", [(1023, True), (1024, False)])
def test_only_overlapping_bytes_conflict(start: int, reported: bool) -> None:
    tensor = device_bytes(4096)
    side = new_stream()
    tensor[:1024].fill_(1)
    with torch.cuda.stream(side):
        tensor[start:].fill_(2)
    assert bool(fault_kinds()) == reported
    torch.cuda.synchronize()


def test_order_comes_from_the_program_and_not_from_luck() -> None:
    tensor = device_bytes(4096)
    side = new_stream()
    too_early = recorded_event()
    tensor.fill_(1)
    side.wait_event(too_early)
    with rehearsal.measure(), torch.cuda.stream(side):  # The first write has long ended.
        tensor.max()
    (fault,) = rehearsal.take_faults()
    assert "the read of aten::max after the write of aten::fill_" in fault.message
    torch.cuda.synchronize()


@pytest.mark.parametrize("through", ["a wait of the host", "a query", "a third stream"])
def test_order_is_transitive(through: str) -> None:
    tensor = device_bytes(4096)
    side, third = new_stream(), new_stream()
    tensor.fill_(1)
    written = recorded_event()
    if through == "a wait of the host":
        written.synchronize()
    elif through == "a query":
        while not written.query():  # type: ignore[no-untyped-call]
            pass
    else:
        third.wait_event(written)
        side.wait_stream(third)
    with torch.cuda.stream(side):
        tensor.fill_(2)
    assert fault_kinds() == []
    torch.cuda.synchronize()


@pytest.mark.parametrize("blocking", [False, True])
def test_only_a_blocking_stream_is_ordered_with_the_default_one(blocking: bool) -> None:
    tensor = device_bytes(4096)
    handle = ctypes.c_void_p()
    runtime.cudaStreamCreateWithFlags(ctypes.byref(handle), 0 if blocking else 1)
    tensor.fill_(1)
    with torch.cuda.stream(torch.cuda.get_stream_from_external(handle.value or 0, 0)):
        tensor.fill_(2)
    tensor.fill_(3)
    assert bool(fault_kinds()) != blocking
    torch.cuda.synchronize()


@pytest.mark.parametrize("recorded", [False, True])
def test_a_prefetcher_needs_record_stream(recorded: bool) -> None:
    host = pinned_bytes(4 * MIB)
    side = new_stream()
    torch.cuda.empty_cache()
    with torch.cuda.stream(side):
        batch = host.cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    if recorded:
        batch.record_stream(torch.cuda.current_stream())
    batch.max()
    del batch
    with torch.cuda.stream(side):
        host.cuda(non_blocking=True)
    assert fault_kinds() == ([] if recorded else ["unordered access"])
    torch.cuda.synchronize()


def test_ops_of_other_threads_are_seen() -> None:
    tensor = device_bytes(4096)
    side = new_stream()
    with torch.cuda.stream(side):
        tensor.fill_(1)
    thread = threading.Thread(target=_write, args=(tensor,))
    thread.start()
    thread.join()
    assert fault_kinds() == ["unordered access"]
    torch.cuda.synchronize()


_WORK_ON_GPU_1 = """
    import ctypes, threading, rehearsal
    runtime = ctypes.CDLL("libcudart.so.13")
    runtime.cudaSetDevice(1)
    runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4096))
    def helper():
        {helper}
        runtime.cudaHostAlloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4096), 0)
    thread = threading.Thread(target=helper)
    thread.start()
    thread.join()
    print(rehearsal.contexts())
"""


def test_a_stray_context_fails_the_script() -> None:
    careless = run_alone(_WORK_ON_GPU_1.format(helper="pass"))
    assert careless.stdout == "{0: 'cudaHostAlloc', 1: 'cudaSetDevice'}\n"
    assert "stray context: GPU 0" in careless.stderr
    assert careless.returncode == 3

    careful = run_alone(_WORK_ON_GPU_1.format(helper="runtime.cudaSetDevice(1)"))
    assert (careful.stdout, careful.stderr, careful.returncode) == ("{1: 'cudaSetDevice'}\n", "", 0)


def test_the_driver_makes_no_context_unasked() -> None:
    results = []
    thread = threading.Thread(target=lambda: results.append(driver.cuStreamSynchronize(None)))
    thread.start()
    thread.join()
    assert results == [201]  # CUDA_ERROR_INVALID_CONTEXT

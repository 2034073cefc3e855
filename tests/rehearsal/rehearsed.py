"""Ways for tests to provoke the stand-in."""

import ctypes
import os
import subprocess
import sys
import textwrap

import torch

import rehearsal

MIB = 1 << 20
GIB = 1 << 30
# Of cudaMemcpyKind.
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED = 1, 2, 3, 4

runtime = ctypes.CDLL("libcudart.so.13")
driver = ctypes.CDLL("libcuda.so.1")


def device_bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cuda")


def pinned_bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, pin_memory=True)


def new_stream() -> torch.cuda.Stream:
    """One that is ordered after everything so far, and so after the last users of cached blocks."""
    torch.cuda.synchronize()
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


def recorded_event() -> torch.cuda.Event:
    """A timed event, at the end of the current stream."""
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()  # type: ignore[no-untyped-call]
    return event


def raw_copy(to: int, source: int, count: int, kind: int) -> int:
    """cudaMemcpyAsync on the default stream. Returns its error, having cleared it."""
    addresses = ctypes.c_void_p(to), ctypes.c_void_p(source)
    runtime.cudaMemcpyAsync(*addresses, ctypes.c_size_t(count), kind, None)
    return int(runtime.cudaGetLastError())


def fault_kinds() -> list[str]:
    return [fault.kind for fault in rehearsal.take_faults()]


def run_alone(script: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs a script in a new process, for what lasts as long as one: contexts and settings."""
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )

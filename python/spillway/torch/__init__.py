"""Spillway for PyTorch."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "spillway.torch needs PyTorch, which is not installed: pip install torch", name="torch"
    )

from spillway.torch._allocator import Allocator, AllocatorStats, install_allocator
from spillway.torch._capture import capture
from spillway.torch._offload._step import Offloaded, OffloadStats, offload

__all__ = [
    "Allocator",
    "AllocatorStats",
    "capture",
    "OffloadStats",
    "Offloaded",
    "install_allocator",
    "offload",
]

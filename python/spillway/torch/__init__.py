"""Spillway for PyTorch."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "spillway.torch needs PyTorch, which is not installed: pip install torch", name="torch"
    )

from spillway._stats import OffloadStats, Unmanaged
from spillway.torch._allocator import Allocator, AllocatorStats, install_allocator
from spillway.torch._capture import capture
from spillway.torch._offload._limit import Limit, limit
from spillway.torch._offload._step import Offloaded, offload

__all__ = [
    "Allocator",
    "AllocatorStats",
    "Limit",
    "OffloadStats",
    "Offloaded",
    "Unmanaged",
    "capture",
    "install_allocator",
    "limit",
    "offload",
]

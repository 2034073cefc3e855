"""Spillway for PyTorch."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "spillway.torch needs PyTorch, which is not installed: pip install torch", name="torch"
    )

from spillway.torch._allocator import Allocator, AllocatorStats, install_allocator
from spillway.torch._capture import capture
from spillway.torch._offload._stats import OffloadStats
from spillway.torch._offload._step import Offloaded, offload

__all__ = [
    "Allocator",
    "AllocatorStats",
    "OffloadStats",
    "Offloaded",
    "capture",
    "install_allocator",
    "offload",
]

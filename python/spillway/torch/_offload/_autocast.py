"""Keeps autocast on for the ops that a kernel calls, as it is in a plain run.

PyTorch turns autocast off before it calls a dispatch mode.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch._ops import OpOverload

from spillway.torch._offload._shim import shim

# Each device's bit in shim/autocast_watch.h, and its dispatch key.
_DEVICES = {
    "cpu": (1, torch._C.DispatchKey.AutocastCPU),
    "cuda": (2, torch._C.DispatchKey.AutocastCUDA),
}
_UNSEEN = 4


def autocast_devices(op: OpOverload) -> list[str]:
    """Those for which autocast is on within the op that the mode has been called for."""
    seen = shim().autocast_as_called()
    if seen != _UNSEEN:
        return [device for device, (bit, _) in _DEVICES.items() if seen & bit]
    # PyTorch may call a custom op without its observers. It is then the outermost op.
    with torch._C._RestorePythonTLSSnapshot():  # type: ignore[attr-defined]
        enabled = [device for device in _DEVICES if torch.is_autocast_enabled(device)]
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    return [device for device in enabled if not has_rule(op._name, _DEVICES[device][1])]


@contextlib.contextmanager
def autocasting(devices: list[str]) -> Iterator[None]:
    """Without its cache, whose tensors are no operands of the op and would outlive it."""
    cached = torch.is_autocast_cache_enabled()
    try:
        torch.set_autocast_cache_enabled(False)
        for device in devices:
            torch.set_autocast_enabled(device, True)
        yield
    finally:
        for device in devices:
            torch.set_autocast_enabled(device, False)
        torch.set_autocast_cache_enabled(cached)

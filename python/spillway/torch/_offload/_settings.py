"""PyTorch's settings that change what a kernel writes. A step may change them as it goes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

_C: Any = torch._C
_SWITCHES = (
    "mkldnn_enabled",
    "cudnn_enabled",
    "cudnn_deterministic",
    "cudnn_benchmark",
)
_PRECISIONS = (("cuda", "matmul"), ("cuda", "conv"), ("mkldnn", "matmul"), ("mkldnn", "conv"))
_AUTOCAST: list[tuple[Callable[..., Any], Callable[..., Any]]] = [
    (torch.is_autocast_enabled, torch.set_autocast_enabled),
    (torch.get_autocast_dtype, torch.set_autocast_dtype),
]

# Each one's getter and setter.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.is_grad_enabled, _C._set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled),
    *(
        (functools.partial(get, device), functools.partial(put, device))
        for get, put in _AUTOCAST
        for device in ("cpu", "cuda")
    ),
    *((getattr(_C, f"_get_{name}"), getattr(_C, f"_set_{name}")) for name in _SWITCHES),
    *(
        (
            functools.partial(_C._get_fp32_precision_getter, *kernels),
            functools.partial(_C._set_fp32_precision_setter, *kernels),
        )
        for kernels in _PRECISIONS
    ),
]


def current_settings() -> list[Any]:
    return [get() for get, _ in _SETTINGS]


@contextlib.contextmanager
def settings_as(recorded: Sequence[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for (get, put), wanted in zip(_SETTINGS, recorded, strict=True):
            if (present := get()) != wanted:
                put(wanted)
                stack.callback(put, present)
        yield

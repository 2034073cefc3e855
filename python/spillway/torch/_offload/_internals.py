"""Python's share of PyTorch's private interface. pytorch/internals.h has the rest."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from spillway._errors import UnavailableError

# The releases for which both are known to be right.
_OLDEST, _NEWEST = (2, 10), (2, 16)


def check_version(version: str) -> None:
    if not _OLDEST <= tuple(map(int, version.split(".")[:2])) <= _NEWEST:
        oldest, newest = (".".join(map(str, each)) for each in (_OLDEST, _NEWEST))
        raise UnavailableError(
            f"spillway.torch.offload works with PyTorch {oldest} to {newest}, and this is "
            f"{version}: install one of those, or a release of Spillway that knows this one"
        )


def installed_at_ns() -> int:
    """Tells builds of one version apart."""
    return Path(torch._C.__file__).stat().st_mtime_ns


def address_of(tensor: torch.Tensor) -> int:
    """That of its TensorImpl. The caller keeps the tensor alive."""
    return tensor._cdata


def is_profiling() -> bool:
    return torch._C._autograd._profiler_enabled()


def may_have_compiled_code() -> bool:
    return "torch._dynamo" in sys.modules


def wrap_sharing_of_cuda_storages(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wraps the method by which a storage is sent to another process."""
    storage: Any = torch.UntypedStorage
    storage._share_cuda_ = wrap(storage._share_cuda_)

"""Runs a kernel that reaches memory through addresses as one op, with its operands in place."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from spillway.torch._offload._internals import address_of, leaves_of, straight_to_device
from spillway.torch._offload._library import OutOfBudgetError, library
from spillway.torch._offload._viewers import Viewer, storage_of

_R = TypeVar("_R")
_Tensors = list[torch.Tensor]
Number = int | float | bool
# It takes what it reads, what it updates, what it overwrites, and its other arguments.
CompiledKernel = Callable[[_Tensors, _Tensors, _Tensors, list[Number]], object]


@dataclasses.dataclass
class _Launch:
    body: Callable[[], Any]
    result: Any = None


class _ThreadState(threading.local):
    launch: _Launch | None = None
    in_kernel = False


_thread = _ThreadState()
_compiled_kernels: dict[int, CompiledKernel] = {}
_kernel_numbers = itertools.count()
# By a kernel's name and a budget, the bytes of the operands that last did not fit.
_too_large: dict[str, dict[int, int]] = {}


def is_launching() -> bool:
    """Whether this thread is inside such a kernel."""
    return _thread.in_kernel


def launch(name: str, body: Callable[[], _R], operands: Sequence[torch.Tensor]) -> _R:
    """For a kernel that may write any of its operands, and whose results join the budget."""
    if not operands:
        return body()
    outer = _thread.launch
    this = _thread.launch = _Launch(body)
    try:
        _run_in_or_outside(name, operands, lambda: _ops().kernel(list(operands)))
    finally:
        _thread.launch = outer
    result: _R = this.result
    return result


def repeatable(name: str, kernel: CompiledKernel) -> CompiledKernel:
    """For a kernel that uses nothing but its arguments, and always gives the same bytes."""
    number = next(_kernel_numbers)
    _compiled_kernels[number] = kernel
    op = _ops().compiled_kernel

    def run(reads: _Tensors, updates: _Tensors, results: _Tensors, numbers: list[Number]) -> None:
        _run_in_or_outside(
            name, reads + updates + results, lambda: op(reads, updates, results, numbers, number)
        )

    return run


def _run_in_or_outside(name: str, operands: Sequence[torch.Tensor], op: Callable[[], None]) -> None:
    """A fused kernel may use more at once than any op of the plain program does."""
    # A try that fails is not recorded, and so would take every step off its plan.
    if name not in _too_large or not _has_failed_with(name, _managed_among(operands)):
        try:
            op()
            return
        except OutOfBudgetError as lack:
            # That is said only before the kernel has begun, since its workspace may overflow.
            if not lack._op.startswith("spillway."):
                raise
    managed = _managed_among(operands)
    budget, size = _budget_and_bytes_of(managed)
    _too_large.setdefault(name, {})[budget] = size
    with contextlib.ExitStack() as undo:
        for storage in managed:
            undo.callback(library().take_in, address_of(storage))
            undo.callback(Viewer(storage, f"the kernel {name} does not fit the budget").end)
        op()


def _managed_among(operands: Sequence[torch.Tensor]) -> list[torch.UntypedStorage]:
    storages = {storage_of(each): each for each in operands}
    return [each.untyped_storage() for key, each in storages.items() if library().budget_bytes(key)]


def _budget_and_bytes_of(managed: list[torch.UntypedStorage]) -> tuple[int, int]:
    budget = library().budget_bytes(address_of(managed[0])) if managed else 0
    return budget, sum(each.nbytes() for each in managed)


def _has_failed_with(name: str, managed: list[torch.UntypedStorage]) -> bool:
    budget, size = _budget_and_bytes_of(managed)
    return size > budget or size == _too_large[name].get(budget)


def _as_kernel(body: Callable[..., _R], *args: object) -> _R:
    outer = _thread.in_kernel
    try:
        _thread.in_kernel = True
        return body(*args)
    finally:
        _thread.in_kernel = outer


def _run_launch(_: _Tensors) -> _Tensors:
    this = _thread.launch
    assert this is not None
    this.result = _as_kernel(this.body)
    return [each for each in leaves_of(this.result) if isinstance(each, torch.Tensor)]


def _run_compiled(*args: Any) -> None:
    _as_kernel(_compiled_kernels[args[-1]], *args[:-1])


class _Ops:
    """pytorch/traits/traits.cc knows these. Autograd, modes and subclasses never see them."""

    def __init__(self) -> None:
        self._library: Any = torch.library.Library("spillway", "FRAGMENT")  # type: ignore[no-untyped-call]
        self.kernel = self._define("kernel(Tensor(a!)[] operands) -> Tensor[]", _run_launch)
        self.compiled_kernel = self._define(
            "compiled_kernel(Tensor[] reads, Tensor(a!)[] updates, Tensor(b!)[] results, "
            "Scalar[] numbers, int kernel) -> ()",
            _run_compiled,
        )

    def _define(self, schema: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        name = self._library.define(schema)
        self._library.impl(name, kernel, "CPU")
        return straight_to_device(getattr(torch.ops.spillway, name).default)


_ops = functools.cache(_Ops)


def install() -> None:
    _ops()

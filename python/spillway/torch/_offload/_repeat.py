"""Runs an op again, at new addresses, so that it writes the bytes that it wrote the first time."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from ctypes import _Pointer, c_void_p
from typing import Any, NamedTuple, cast

import torch
from torch._ops import OpOverload

from spillway._errors import Error
from spillway.torch._offload._settings import current_settings, settings_as
from spillway.torch._offload._shim import UNMANAGED, shim
from spillway.torch._traits import Traits, tensors_in


class _Operand(NamedTuple):
    """A tensor without its storage, since holding that would keep the tensor from being dropped."""

    source: int | torch.UntypedStorage  # A place among the op's reads, or a copy of a small one.
    storage_bytes: int
    device: torch.device
    dtype: torch.dtype
    geometry: tuple[Any, ...]
    requires_grad: bool
    conjugated: bool
    negated: bool

    @staticmethod
    def of(tensor: torch.Tensor, place: int) -> _Operand:
        storage = tensor.untyped_storage()
        return _Operand(
            copy.copy(storage) if place == UNMANAGED else place,
            storage.nbytes(),
            tensor.device,
            tensor.dtype,
            (tensor.storage_offset(), tensor.size(), tensor.stride()),
            tensor.requires_grad,
            tensor.is_conj(),
            tensor.is_neg(),
        )

    def rebuild(self, reads: _Pointer[c_void_p]) -> torch.Tensor:
        storage = self.source
        if isinstance(storage, int):
            storage = _storage_at(reads[storage], self.device, self.storage_bytes)
        tensor = torch.empty(0, dtype=self.dtype, device=self.device).set_(storage, *self.geometry)
        torch._C._set_conj(tensor, self.conjugated)
        torch._C._set_neg(tensor, self.negated)
        # Some kernels choose their method by whether a gradient will be wanted.
        return tensor.requires_grad_(self.requires_grad)


class Repeat:
    """Make it just before the op's first run, and call `note_results` after."""

    def __init__(
        self,
        op: OpOverload,
        traits: Traits,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        places: Mapping[int, int],
        device: torch.device,
    ) -> None:
        """`places` has the place of each tensor that the op reads, by the tensor's `id`."""
        self._op, self._device = op, device

        def describe(name: str, value: Any) -> Any:
            if name in traits.running_statistics:
                return None
            if isinstance(value, list | tuple):
                return [describe(name, item) for item in value]
            if not isinstance(value, torch.Tensor):
                return value
            if name in traits.unread:
                return _Shape(value.size(), value.stride(), value.dtype, value.device)
            return _Operand.of(value, places[id(value)])

        names = (argument.name for argument in op._schema.arguments)
        self._args = [describe(name, value) for name, value in zip(names, args, strict=False)]
        self._kwargs = {name: describe(name, value) for name, value in kwargs.items()}
        self._settings = current_settings()
        self._generator = _generator_of(args, kwargs, device) if traits.random else None
        self._generator_state = self._generator.get_state() if self._generator else None
        self._results: list[tuple[int, int, int]] = []

    def note_results(
        self, results: Sequence[torch.Tensor], places: Sequence[int], updated: int
    ) -> None:
        """The op's writes are the tensors that it updated, and then those that it allocated."""
        self._results = [
            (position, updated + place, results[position].untyped_storage().nbytes())
            for position, place in enumerate(places)
            if place != UNMANAGED
        ]

    def run(self, reads: _Pointer[c_void_p], writes: _Pointer[c_void_p]) -> None:
        def rebuild(value: Any) -> Any:
            if isinstance(value, _Operand | _Shape):
                return value.rebuild(reads)
            return [rebuild(item) for item in value] if isinstance(value, list) else value

        with torch._C.DisableTorchFunction():  # type: ignore[no-untyped-call]
            args = rebuild(self._args)
            kwargs = {name: rebuild(value) for name, value in self._kwargs.items()}
            with settings_as(self._settings), self._replayed_generator():
                shim().pause(False)
                try:
                    results = list(tensors_in(self._op(*args, **kwargs)))
                finally:
                    shim().pause(True)
            self._deliver(results, writes)

    def _deliver(self, results: list[torch.Tensor], writes: _Pointer[c_void_p]) -> None:
        """A kernel that allocated in another order has its results in the wrong places."""
        misplaced = []
        for position, place, size in self._results:
            storage = results[position].untyped_storage()
            if storage.nbytes() != size:
                raise Error(f"{self._op} gave a result of another size when it was recomputed")
            if storage.data_ptr() != writes[place]:
                # It may lie where another belongs, so all are copied before any is written.
                misplaced.append(
                    (_storage_at(writes[place], self._device, size), copy.copy(storage))
                )
        for target, saved in misplaced:
            target.copy_(saved)

    @contextlib.contextmanager
    def _replayed_generator(self) -> Iterator[None]:
        if self._generator is None or self._generator_state is None:
            yield
            return
        present = self._generator.get_state()
        self._generator.set_state(self._generator_state)
        try:
            yield
        finally:
            self._generator.set_state(present)


class _Shape(NamedTuple):
    """An operand whose bytes the op never looks at."""

    size: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def rebuild(self, reads: _Pointer[c_void_p]) -> torch.Tensor:
        del reads
        reach = 1 + sum(
            (size - 1) * step for size, step in zip(self.size, self.stride, strict=True)
        )
        nowhere = _storage_at(_NEVER_READ, self.device, max(reach, 0) * self.dtype.itemsize)
        empty = torch.empty(0, dtype=self.dtype, device=self.device)
        return empty.set_(nowhere, 0, self.size, self.stride)


_NEVER_READ = 4096


def _storage_at(address: int, device: torch.device, size: int) -> torch.UntypedStorage:
    storage = torch._C._construct_storage_from_data_pointer(address, device, size)
    return cast(torch.UntypedStorage, storage)


def _generator_of(
    args: Sequence[Any], kwargs: Mapping[str, Any], device: torch.device
) -> torch.Generator:
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.Generator):
            return value
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.default_generator

"""Follows arrays, DLPack views and slices of storages, so that no storage is taken over under one.

Views that are made before the first step count too, so this watches from the moment it is imported.
Still earlier ones are told by the references that they keep.
"""

import collections
import contextlib
import gc
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.utils.dlpack
from torch.utils.weak import WeakIdKeyDictionary

from spillway.torch._offload import _viewers
from spillway.torch._offload._internals import Method, base_of, owners_in_cpp, wrap
from spillway.torch._offload._library import library
from spillway.torch._offload._viewers import Lifetime, Memory, Viewer, storage_of

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_VIEWED = "an array, a DLPack view or a slice of its storage sees its memory"
_SUSPECTED = "something outside PyTorch has referred to it since before Spillway was imported"


class _EarlyViews:
    """The views that exist, or may, from before the library could be told of them."""

    def __init__(self) -> None:
        # From what lasts as long as a view, to a function that gives what it views.
        self.exported: Any = WeakIdKeyDictionary()
        objects = gc.get_objects()
        for part, whole in _sliced_storages(objects):
            self.exported[part] = weakref.ref(whole)
        # An array takes its storage's resizability, without which no step takes the storage over.
        self._once_resizable: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.declared = False
        self._lock = threading.Lock()
        # Each with its count of owners, and its viewer once there is a library.
        self._suspects: list[tuple[weakref.ref[torch.Tensor], int, Viewer | None]] = [
            (weakref.ref(each), owners_in_cpp(each), None) for each in _kept_by_strangers(objects)
        ]

    def declare(self) -> None:
        """Before any storage is taken over, and again whenever a suspect may have been cleared."""
        if self.declared and not self._suspects:
            return
        with self._lock:
            first = not self.declared
            self.declared = True
            if first:
                for owner, viewed in list(self.exported.items()):
                    if (memory := viewed()) is not None:
                        Viewer(memory, _VIEWED).end_with(owner)
                for storage in self._once_resizable:
                    library().make_resizable_once_unbarred(storage_of(storage))
            changed = any(
                (tensor := known()) is None or owners_in_cpp(tensor) < owners
                for known, owners, _ in self._suspects
            )
            if self._suspects and (first or changed):
                self._review()

    def note_if_resizable(self, storage: torch.UntypedStorage) -> None:
        if storage.resizable():
            with self._lock:
                self._once_resizable.add(storage)

    def clear(self, tensors: list[torch.Tensor]) -> None:
        """The user has handed these over."""
        storages = set(map(storage_of, tensors))
        with self._lock:
            for known, _, viewer in self._suspects:
                if viewer and (tensor := known()) is not None and storage_of(tensor) in storages:
                    viewer.end()

    def _review(self) -> None:
        still = {id(each) for each in _kept_by_strangers(gc.get_objects())}
        suspects, self._suspects = self._suspects, []
        for known, owners, viewer in suspects:
            # An array's own tensor has no owner in C++, and goes with the array.
            if (tensor := known()) is not None and (id(tensor) in still or owners == 0):
                self._suspects.append(
                    (known, owners_in_cpp(tensor), viewer or Viewer(tensor, _SUSPECTED))
                )
            elif viewer is not None:
                viewer.end()
                Viewer.ended += 1


def _kept_by_strangers(objects: list[Any]) -> Iterator[torch.Tensor]:
    """Large tensors with references that neither Python's nor PyTorch's structures explain."""
    tensors = [each for each in objects if type(each) in _PLAIN]
    explained = collections.Counter(id(base_of(each)) for each in tensors)
    explained.update(id(each.grad) for each in tensors if each.is_leaf)
    for module in objects:
        if issubclass(type(module), torch.jit.RecursiveScriptModule):  # type: ignore[attr-defined]
            explained.update(map(id, [*module.parameters(False), *module.buffers(False)]))
    large = [each for each in tensors if each.is_leaf and _is_large(each)]
    for tensor in large:
        if owners_in_cpp(tensor) > explained[id(tensor)] and not _is_in_a_graph(tensor):
            yield tensor
    # An array makes its storage lose its resizability, but one from torch.load never had any. The
    # array has a tensor of its own, to which the collector knows of no reference.
    fixed = {
        id(each): each
        for each in large
        if not explained[id(each)] and not each.untyped_storage().resizable()
    }
    if fixed:
        for referent in gc.get_referents(*objects):
            fixed.pop(id(referent), None)
    yield from fixed.values()


def _sliced_storages(
    objects: list[Any],
) -> Iterator[tuple[torch.UntypedStorage, torch.UntypedStorage]]:
    """Each with the storage in whose memory it lies."""
    starts: list[tuple[int, torch.UntypedStorage]] = []
    for each in objects:
        if type(each) is torch.UntypedStorage and each.device.type != "meta":
            with contextlib.suppress(RuntimeError):  # Of tensor subclasses.
                starts.append((each.data_ptr(), each))
    # A slice cannot be resized.
    starts.sort(key=lambda each: (each[0], -each[1].nbytes(), not each[1].resizable()))
    end, whole = 0, None
    for start, storage in starts:
        if whole is not None and start < end:
            yield storage, whole
        elif start != 0:
            end, whole = start + storage.nbytes(), storage


def _is_large(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        return False
    with contextlib.suppress(NotImplementedError):  # Of functorch's wrappers.
        return tensor.untyped_storage().nbytes() >= _viewers.SMALLEST_MANAGED_BYTES
    return False


def _is_in_a_graph(leaf: torch.Tensor) -> bool:
    """Autograd and DistributedDataParallel then refer to it, any number of times."""
    if not leaf.requires_grad:
        return False
    before = owners_in_cpp(leaf)
    with torch.inference_mode(False):
        accumulator = torch.autograd.graph.get_gradient_edge(leaf)
    return owners_in_cpp(leaf) == before and accumulator is not None


def _exporting(method: Method) -> Method:
    """The consumer is given a tensor of its own, whose end shows when it has let go."""

    def export(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            return method(tensor, *args, **kwargs)
        view = tensor.detach().requires_grad_(tensor.requires_grad)
        _watch(view, tensor)
        return method(view, *args, **kwargs)

    return export


def _making_a_view(method: Method) -> Method:
    """For a method that returns an array or a slice of its memory, or else one byte of it."""

    def make(memory: Memory, *args: Any, **kwargs: Any) -> Any:
        # It stands for the view until there is one.
        meanwhile = Lifetime()
        _watch(meanwhile, memory)
        made = method(memory, *args, **kwargs)
        if not isinstance(made, int):
            _watch(made, memory)
        return made

    return make


def _watch(owner: object, memory: Memory) -> None:
    if not early_views.declared:
        # A slice of a mapped checkpoint may be taken over, and must then let go of the whole.
        is_tensor = isinstance(memory, torch.Tensor)
        early_views.exported[owner] = (lambda: memory) if is_tensor else weakref.ref(memory)
        if isinstance(memory, torch.Tensor) and type(memory) in _PLAIN and _is_large(memory):
            early_views.note_if_resizable(memory.untyped_storage())
    # Another thread may have declared them in between.
    if early_views.declared:
        Viewer(memory, _VIEWED).end_with(owner)


def _watch_exports() -> None:
    wrap(torch.Tensor, "numpy", _making_a_view)
    wrap(torch.Tensor, "__dlpack__", _exporting)
    wrap(torch.UntypedStorage, "__getitem__", _making_a_view)
    home = vars(torch.utils.dlpack)
    builtin = home["to_dlpack"]
    wrap(torch.utils.dlpack, "to_dlpack", _exporting)
    # Programs import it by name.
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if names.get("to_dlpack") is builtin:
            names["to_dlpack"] = home["to_dlpack"]


early_views = _EarlyViews()
_watch_exports()

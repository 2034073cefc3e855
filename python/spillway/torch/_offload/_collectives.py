"""Keeps the buffers of a collective where they are until it has ended.

A pin ends at a point that depends only on the step's ops, never on timing, so that plans hold.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from spillway.torch._offload._session import Session
from spillway.torch._offload._shim import PIN, UNPIN, WRITTEN

# The share of the budget that earlier collectives may pin when another starts.
_MOST_PINNED = 1 / 8


@dataclasses.dataclass(eq=False)
class _Pending:
    buffers: dict[int, torch.Tensor]  # By the address of the storage's own object.
    size: int
    work: Any = None

    def wait(self) -> None:
        # Unlike the work, its future is complete while its callbacks run, and they may be what
        # calls. Its failure is for the step to meet, when it waits.
        if self.work is not None:
            with contextlib.suppress(RuntimeError):
                self.work.get_future().wait()


class Collectives:
    """Waits happen without the session's lock, which a collective's callback may need."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pending: list[_Pending] = []

    def run(self, name: bytes, tensors: Sequence[torch.Tensor], launch: Callable[[], Any]) -> Any:
        """Starts a collective, which is taken to write all its buffers."""
        session = self._session
        self.finish_using(tensors)
        while session.pinned_bytes > _MOST_PINNED * session.options.budget:
            self._finish(self._pending[:1])
        buffers = {_key(tensor): tensor for tensor in tensors}
        size = sum(tensor.untyped_storage().nbytes() for tensor in buffers.values())
        pending = _Pending(buffers, size)
        with session.op_lock:
            with session.opened(
                name, list(buffers.values()), bytes([WRITTEN | PIN] * len(buffers))
            ):
                result = launch()
            work = result[-1] if isinstance(result, tuple) else result
            if isinstance(work, torch.ScriptObject):
                pending.work = torch.distributed.Work.unbox(work)
            self._pending.append(pending)
            session.pinned_bytes += size
        return result

    def finish_using(self, tensors: Sequence[torch.Tensor]) -> None:
        """Before an op uses these."""
        if self._pending:
            keys = {_key(tensor) for tensor in tensors}
            self._finish([each for each in self._pending if not keys.isdisjoint(each.buffers)])

    def finish_all(self) -> None:
        self._finish(list(self._pending))

    def _finish(self, some: list[_Pending]) -> None:
        for pending in some:
            pending.wait()
            with self._session.op_lock:
                if pending not in self._pending:
                    continue
                buffers = list(pending.buffers.values())
                with self._session.opened(
                    b"wait", buffers, bytes([WRITTEN | UNPIN] * len(buffers))
                ):
                    self._pending.remove(pending)
                    self._session.pinned_bytes -= pending.size


def _key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)

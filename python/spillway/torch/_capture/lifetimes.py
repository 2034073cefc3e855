"""Decides how long a graph keeps each tensor, and keeps it in place."""

import bisect
import itertools
from dataclasses import dataclass

from spillway.torch._capture.trace import Call, Phase

_ALIGNMENT = 256


@dataclass(eq=False)
class Tensor:
    name: str
    size: int
    kind: str = "ACTIVATION"
    held_until: int | None = None
    outlives_step: bool = False

    @property
    def is_persistent(self) -> bool:
        return self.kind in ("PARAMETER", "OPTIMIZER_STATE", "BUFFER")


@dataclass(eq=False)
class Op:
    name: str
    reads: list[Tensor]
    writes: list[Tensor]
    call: Call | None = None
    time_us: float = 0
    flops: int = 0
    repeatable: bool = False


def uses(ops: list[Op]) -> dict[Tensor, tuple[int, int]]:
    """The first and the last op that touch each tensor."""
    spans: dict[Tensor, tuple[int, int]] = {}
    for position, op in enumerate(ops):
        for tensor in op.reads + op.writes:
            spans[tensor] = spans.get(tensor, (position,))[0], position
    return spans


def keep_holds_that_matter(ops: list[Op], leftovers: list[Tensor]) -> list[Op]:
    """Clears `held_until` where it would only get in the way. Returns the graph's ops.

    Python releases nearly every tensor a few ops after its last use, when a variable goes out of
    scope. A held tensor cannot be recomputed, so keeping all those holds would rule out most
    recomputation. A hold stays if it spans the peak, which therefore equals PyTorch's, or if the
    program means to keep the tensor: past either end of a backward pass, or past the step.

    No op of the step touches `leftovers`. Each that matters gets an op that stands for its arrival.
    """
    spans = uses(ops) | dict.fromkeys(leftovers, (0, -1))
    backward = [
        bool(op.call and op.call.scope.phase in (Phase.BACKWARD, Phase.REPLAY)) for op in ops
    ]
    turns = [at for at in range(1, len(ops)) if backward[at] != backward[at - 1]]
    landmarks = sorted([_peak_op(spans, len(ops)), *turns])
    for tensor, (_, last_use) in spans.items():
        if tensor.held_until is None:
            continue
        spanned = bisect.bisect(landmarks, tensor.held_until) - bisect.bisect(landmarks, last_use)
        matters = spanned > 0 or (tensor.outlives_step and tensor.held_until > last_use)
        if not matters or tensor.is_persistent or tensor.kind == "OUTPUT":
            tensor.held_until = None

    arrivals = [Op("left_over", [], [each]) for each in leftovers if each.held_until is not None]
    for tensor in spans:
        if tensor.held_until is not None:
            tensor.held_until += len(arrivals)
    return arrivals + ops


def _peak_op(spans: dict[Tensor, tuple[int, int]], op_count: int) -> int:
    changes = [0] * (op_count + 1)
    for tensor, (first, last) in spans.items():
        if not tensor.is_persistent:
            room = -(-tensor.size // _ALIGNMENT) * _ALIGNMENT
            changes[first] += room
            changes[max(last, tensor.held_until or 0) + 1] -= room
    live = list(itertools.accumulate(changes[:-1]))
    return live.index(max(live))


def pins(ops: list[Op]) -> list[tuple[Tensor, Op, Op]]:
    """Keeps the operands of each collective in place for as long as it may be running.

    Waiting is no op, but it must precede the first use of a result, or the reuse of what was sent.
    """
    found = []
    for start, op in enumerate(ops):
        if op.call is None or not op.call.collective:
            continue
        end = _first_op_after_wait(ops, start) if op.call.asynchronous else start
        for tensor in dict.fromkeys(op.reads + op.writes):
            released = len(ops) if tensor.held_until is None else tensor.held_until
            found.append((tensor, op, ops[min(end, released)]))
    return found


def _first_op_after_wait(ops: list[Op], start: int) -> int:
    sent, received = set(ops[start].reads), set(ops[start].writes)
    for position in range(start + 1, len(ops)):
        op = ops[position]
        if not (received.isdisjoint(op.reads + op.writes) and sent.isdisjoint(op.writes)):
            return position
    return len(ops) - 1

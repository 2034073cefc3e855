"""Decides how long a graph keeps each tensor, and keeps it in place."""

from dataclasses import dataclass

from spillway.torch._capture.trace import Call


@dataclass(eq=False)
class Tensor:
    name: str
    size: int
    kind: str = "ACTIVATION"
    held_until: int | None = None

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


def with_holds(ops: list[Op], leftovers: list[Tensor]) -> list[Op]:
    """Leaves `held_until` on the tensors that only a hold keeps. Returns the graph's ops.

    No op of the step touches `leftovers`. Each that is still there when the first op runs gets an
    op that stands for its arrival.
    """
    last_uses = {tensor: last for tensor, (_, last) in uses(ops).items()}
    last_uses |= dict.fromkeys(leftovers, -1)
    for tensor, last_use in last_uses.items():
        kept_anyway = tensor.is_persistent or tensor.kind == "OUTPUT"
        if kept_anyway or (tensor.held_until is not None and tensor.held_until <= last_use):
            tensor.held_until = None

    arrivals = [Op("left_over", [], [each]) for each in leftovers if each.held_until is not None]
    for tensor in last_uses:
        if tensor.held_until is not None:
            tensor.held_until += len(arrivals)
    return arrivals + ops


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

"""Turns the trace of a step into the tensors and ops of a graph."""

from collections import Counter, defaultdict, deque
from typing import Any

from spillway.torch._capture import lifetimes
from spillway.torch._capture.lifetimes import Op, Tensor
from spillway.torch._capture.trace import Call, Phase, Piece, Place, Storage, Trace, refuse


def place_of(trace: Trace) -> Place:
    """The device whose memory the graph describes. Tensors elsewhere are the host's."""
    pieces = (piece for call in trace.calls for piece in call.pieces)
    storages = {storage for piece in pieces for storage in piece.reads + piece.writes}
    places = {storage.place for storage in storages}
    if not places:
        refuse("a step that runs no op on a tensor")
    weights = {storage.place for storage in storages if storage.kind == "PARAMETER"}
    if weights and not any(place.modelled for place in weights):
        # A real model may use meta tensors on the side, to work out a shape.
        places = {place for place in places if not place.modelled}
    devices = {place for place in places if place.device.type != "cpu"}
    devices = devices or {place for place in places if place.modelled} or places
    if len(devices) > 1:
        names = " and ".join(sorted(str(place.device) for place in devices))
        refuse(f"a step on several devices: {names}")
    return devices.pop()


class GraphBuilder:
    def __init__(self, trace: Trace, place: Place, module_names: dict[int, str]) -> None:
        self._trace = trace
        self._place = place
        self._module_names = module_names
        # In the order of first use. Of storages that share a tensor, the last one describes it.
        self._tensors: dict[Storage, Tensor] = {}
        self._ops: list[Op] = []
        self._op_counts = [0]  # At [n], how many ops the first n calls became.

    def build(self) -> dict[str, Any]:
        """The `tensors`, `ops` and `pins` of the graph's JSON."""
        for position, call in enumerate(self._trace.calls):
            self._restore_accumulation(call, position)
            self._add_call(call)
            self._op_counts.append(len(self._ops))
        for storage, tensor in self._tensors.items():
            tensor.name = self._name(storage) or tensor.name
            tensor.kind = self._kind(storage)
            tensor.held_until = self._last_op_of(storage)
        self._join_replaced_state()
        pins = lifetimes.pins(self._ops)
        return _to_json(lifetimes.with_holds(self._ops, self._leftovers()), pins)

    def _restore_accumulation(self, call: Call, position: int) -> None:
        """Undoes our own effect: under a dispatch mode, autograd never sums gradients in place."""
        old = call.accumulator
        if old is not None and old in self._tensors and old.released_after == position + 1:
            self._tensors[call.pieces[0].writes[0]] = self._tensors[old]

    def _add_call(self, call: Call) -> None:
        last_of_kernel = None
        for piece in call.pieces:
            reads, writes = self._on_device(piece.reads), self._on_device(piece.writes)
            if not reads and not writes:
                continue
            name = self._op_name(call, piece)
            for position, tensor in enumerate(writes):
                tensor.name = tensor.name or (f"{name}:{position}" if position else name)
            # A plan knows nothing of the host's tensors, which may have changed by then.
            hidden = any(each.place != self._place for each in piece.reads + piece.writes)
            repeatable = call.repeatable and bool(writes) and not hidden and piece.name is None
            self._ops.append(Op(name, reads, writes, call, piece.time_us, piece.flops, repeatable))
            if piece.name is None:
                last_of_kernel = self._ops[-1]
        if call.workspace_bytes and last_of_kernel:
            workspace = Tensor(f"{last_of_kernel.name}:workspace", call.workspace_bytes)
            last_of_kernel.writes.append(workspace)

    def _on_device(self, storages: list[Storage]) -> list[Tensor]:
        return [
            self._tensors.setdefault(storage, Tensor("", storage.size))
            for storage in storages
            if storage.place == self._place
        ]

    def _op_name(self, call: Call, piece: Piece) -> str:
        owner = self._module_names.get(id(call.scope.module))
        if call.scope.phase is Phase.OPTIMIZER:
            owner = next(filter(None, map(self._name, piece.writes + piece.reads)), None)
        return "/".join(filter(None, [call.scope.phase.value, owner, piece.name or call.name]))

    def _name(self, storage: Storage) -> str | None:
        """The name that the user knows it by, if there is one."""
        if storage.name is None and storage.gradient_of is not None:
            return f"{storage.gradient_of.name or 'parameter'}.grad"
        return storage.name

    def _kind(self, storage: Storage) -> str:
        survives = storage.released_after is None
        if storage.kind is not None:
            return storage.kind
        if not self._trace.is_new(storage):
            # No op made it. If the run before did not have it, it comes anew with each step.
            earlier = storage.first_run < self._trace.run
            return "BUFFER" if earlier or (survives and self._trace.run == 0) else "INPUT"
        if survives and storage.gradient_of is None:
            return "OUTPUT"
        backward = storage.maker is not None and storage.maker.scope.phase is Phase.BACKWARD
        return "GRADIENT" if backward else "ACTIVATION"

    def _last_op_of(self, storage: Storage) -> int:
        calls = storage.released_after
        return self._op_counts[-1 if calls is None else calls] - 1

    def _join_replaced_state(self) -> None:
        """State that a step replaces, as in `mean = 0.9 * mean + x`, is one persistent tensor.

        An old value is paired with a new one that an op of the same name has made.
        """
        uses = lifetimes.uses(self._ops)
        replaced: defaultdict[object, deque[Tensor]] = defaultdict(deque)
        joined: dict[Tensor, Tensor] = {}
        for storage in self._trace.storages:  # The older ones come first.
            tensor = self._tensors.get(storage)
            if tensor is None or storage.maker is None:
                continue
            olds = replaced[storage.maker.name, id(storage.maker.scope.module)]
            if not self._trace.is_new(storage):
                if storage.released_after is not None and tensor.kind != "INPUT":
                    olds.append(tensor)
            elif storage.released_after is None and olds and uses[olds[0]][1] <= uses[tensor][0]:
                old = joined[tensor] = olds.popleft()
                old.name, old.size = tensor.name, max(old.size, tensor.size)
                old.kind = tensor.kind if tensor.is_persistent else old.kind
        for op in self._ops:
            op.reads = [joined.get(tensor, tensor) for tensor in op.reads]
            op.writes = [joined.get(tensor, tensor) for tensor in op.writes]

    def _leftovers(self) -> list[Tensor]:
        """What the run before made and this one only releases, such as the old gradients."""
        return [
            Tensor(
                f"previous {self._name(storage) or storage.maker.name}",
                storage.size,
                "GRADIENT" if storage.gradient_of else "ACTIVATION",
                held_until=self._last_op_of(storage),
            )
            for storage in self._trace.storages
            if storage.place == self._place
            and storage.maker is not None
            and storage.released_after is not None
            and storage not in self._tensors
        ]


def _to_json(ops: list[Op], pins: list[tuple[Tensor, Op, Op]]) -> dict[str, Any]:
    tensors = {tensor: index for index, tensor in enumerate(lifetimes.uses(ops))}
    positions = {op: index for index, op in enumerate(ops)}
    names: Counter[str] = Counter()

    def tensor_json(tensor: Tensor) -> dict[str, Any]:
        # Names are unique, so that `explain --tensor` can find each.
        name = tensor.name or tensor.kind.lower()
        names[name] += 1
        name = name if names[name] == 1 else f"{name}#{names[name]}"
        entry = {"name": name, "bytes": tensor.size, "kind": tensor.kind}
        if tensor.held_until is not None:
            # The runtime that offloads a step computes a dropped value again if it is asked for.
            entry |= {"held_until": tensor.held_until, "restorable_hold": True}
        return entry

    def op_json(op: Op) -> dict[str, Any]:
        return {
            "name": op.name,
            "reads": [tensors[tensor] for tensor in op.reads],
            "writes": [tensors[tensor] for tensor in op.writes],
            "time_us": op.time_us,
            "flops": op.flops,
            "recomputable": op.repeatable and not any(each.is_persistent for each in op.writes),
        }

    return {
        "tensors": [tensor_json(tensor) for tensor in tensors],
        "ops": [op_json(op) for op in ops],
        "pins": [
            {"tensor": tensors[tensor], "first_op": positions[first], "last_op": positions[last]}
            for tensor, first, last in pins
        ],
    }

"""The dispatch mode that runs each op of a step through a session."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from spillway._errors import BudgetError, UnsupportedError
from spillway.torch._offload import _shim
from spillway.torch._offload._autocast import autocast_devices, autocasting
from spillway.torch._offload._bypasses import leave_to_pytorch
from spillway.torch._offload._collectives import Collectives
from spillway.torch._offload._lists import join_results, split_call, takes_lists
from spillway.torch._offload._repeat import Repeat
from spillway.torch._offload._session import Session
from spillway.torch._traits import Traits, tensors_in, traits_of

# An op over lists of tensors is split into ops that each take about this share of the budget.
_LIST_OP_SHARE = 1 / 32


@dataclasses.dataclass(frozen=True)
class _Facts:
    """What is looked up for every call of an op."""

    traits: Traits
    name: bytes
    takes_lists: bool
    # It can make or resize a tensor.
    makes_tensors: bool
    has_out: bool


@functools.cache
def _facts_of(op: OpOverload) -> _Facts:
    if not isinstance(op, OpOverload):
        raise UnsupportedError(f"the higher-order operator {op} cannot be offloaded")
    traits, schema = traits_of(op), op._schema
    if traits.collective and op.namespace != "c10d":
        raise UnsupportedError(f"the functional collective {op} cannot be offloaded")
    has_out = any(argument.is_out for argument in schema.arguments)
    makes = any(
        "Tensor" in str(each.type) and not (each.alias_info and each.alias_info.is_write)
        for each in schema.returns
    )
    resizes = has_out or op._opname.startswith("resize")
    return _Facts(traits, str(op).encode(), takes_lists(op), makes or resizes, has_out)


class StepMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.collectives = Collectives(session)
        self._on_cuda = session.options.device.type == "cuda"
        self._warm_threads: set[int] = set()
        self.stream = torch.cuda.current_stream(session.options.device) if self._on_cuda else None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled during a step, and guarding against it would slow every op."""
        return False

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type[torch.Tensor]],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        session = self.session
        if not session.running:  # A callback can outlive the step whose mode it has captured.
            return func(*args, **kwargs)
        facts = _facts_of(func)
        for subclass in types:
            if subclass.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                raise UnsupportedError(
                    f"the tensor subclass {subclass.__name__} cannot be offloaded"
                )
        traits = facts.traits
        if not traits.touches_data:
            if args and isinstance(args[0], torch.nn.Parameter):
                self._notice(args[0])
            return func(*args, **kwargs)
        if self._on_cuda and threading.get_ident() not in self._warm_threads:
            self._warm_up()
        if traits.collective:
            return self._communicate(func, facts, args, kwargs)
        if facts.takes_lists:
            pieces = split_call(func, args, kwargs, int(_LIST_OP_SHARE * session.options.budget))
            return join_results([self._run(func, facts, *piece) for piece in pieces])
        if devices := autocast_devices(func):
            with autocasting(devices):
                return self._run(func, facts, args, kwargs)
        return self._run(func, facts, args, kwargs)

    def _warm_up(self) -> None:
        """Has cuBLAS take this thread's lasting workspaces, which must not be in the arena."""
        self._warm_threads.add(threading.get_ident())
        matrix = torch.ones(8, 8, device=self.session.options.device)
        torch.addmm(matrix[0], matrix.mm(matrix), matrix)

    def _notice(self, parameter: torch.Tensor) -> None:
        if id(parameter) not in self.session.parameters:
            self.session.notice_parameter(parameter)

    def _communicate(
        self, op: OpOverload, facts: _Facts, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        tensors = [tensor for _, tensor in facts.traits.tensors(args, kwargs)]
        if not op._opname.startswith(("send", "recv")):
            return self.collectives.run(facts.name, tensors, lambda: op(*args, **kwargs))
        # Waiting for these early could deadlock, and gloo lets each be waited for only once.
        for tensor in tensors:
            leave_to_pytorch(tensor)
        return op(*args, **kwargs)

    def _run(
        self, op: OpOverload, facts: _Facts, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        traits = facts.traits.for_call(args, kwargs)
        operands, operand_flags = self._operands(op, traits, args, kwargs)
        self.collectives.finish_using(operands)
        flags = _shim.ALLOCATES
        if facts.makes_tensors:
            flags |= _shim.ALWAYS_RECORDED
        if traits.repeatable(self.session.options.device.type) and not facts.has_out:
            flags |= _shim.REPEATABLE
        # An op that is refused memory can start again only if it has changed nothing.
        if op.namespace == "aten" and not traits.written and not traits.random:
            flags |= _shim.RETRYABLE
        if self._on_cuda and torch.backends.cudnn.benchmark:
            flags |= _shim.PROBES
        call = op, facts.name, traits, args, kwargs, operands, operand_flags, flags
        try:
            return self._attempt(*call)
        except BudgetError:
            pass  # Its operands, or the buffers of collectives, may only be in the way.
        self.collectives.finish_all()
        with self.session.op_lock:
            self.session.make_room()
            try:
                return self._attempt(*call)
            except BudgetError as error:
                raise BudgetError(f"{op} does not fit: {error}") from None

    def _operands(
        self, op: OpOverload, traits: Traits, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[torch.Tensor], bytes]:
        operands, flags = [], []
        for name, tensor in traits.tensors(args, kwargs):
            _check_layout(op, tensor)
            if isinstance(tensor, torch.nn.Parameter):
                self._notice(tensor)
            if name in traits.running_statistics:
                # Were they among the op's writes, recomputing it would have to update them again.
                if Session.running_with(tensor):
                    leave_to_pytorch(tensor)
            elif name not in traits.unread:
                operands.append(tensor)
                flags.append(_shim.WRITTEN if name in traits.written else 0)
        return operands, bytes(flags)

    def _attempt(
        self,
        op: OpOverload,
        name: bytes,
        traits: Traits,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        operands: list[torch.Tensor],
        operand_flags: bytes,
        flags: int,
    ) -> Any:
        session = self.session
        results: list[torch.Tensor] = []
        uses_onednn = torch._C._get_mkldnn_enabled()
        with session.op_lock:
            try:
                opened, places = session.begin_op(name, operands, operand_flags, flags)
                repeat = None
                if opened.may_repeat:
                    by_id = dict(zip(map(id, operands), places, strict=True))
                    _shim.shim().pause(True)
                    repeat = Repeat(op, traits, args, kwargs, by_id, session.options.device)
                    _shim.shim().pause(False)
                result = op(*args, **kwargs)
                results += tensors_in(result)
                _check_layouts(op, results)
                if opened.index >= 0:
                    places = session.end_op(results)
            except BaseException:
                # So that the op has kept nothing, and can be cancelled.
                result = None
                results.clear()
                # A matrix product takes a refusal of memory for a fault, and turns oneDNN off.
                torch._C._set_mkldnn_enabled(uses_onednn)
                session.fail_op()
                raise
            if repeat is not None:
                repeat.note_results(results, places, opened.written)
                session.remember(opened.index, repeat)
        return result


def _check_layouts(op: OpOverload, tensors: Sequence[torch.Tensor]) -> None:
    for tensor in tensors:
        _check_layout(op, tensor)


def _check_layout(op: OpOverload, tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        hint = (
            "; nn.TransformerEncoder makes none with enable_nested_tensor=False" * tensor.is_nested
        )
        raise UnsupportedError(f"{op} uses a {layout} tensor, which cannot be offloaded{hint}")

"""Splits a foreach or fused op, which may use a whole model's state, into ops that fit a budget.

Such an op treats each position of its lists by itself, so the results are the same.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

_PREFIXES = ("_foreach_", "_amp_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")


def takes_lists(op: OpOverload) -> bool:
    returns = op._schema.returns
    return op.namespace == "aten" and op._opname.startswith(_PREFIXES) and len(returns) <= 1


def split_call(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], most_bytes: int
) -> Iterator[tuple[Sequence[Any], Mapping[str, Any]]]:
    """The arguments of each piece. A position that is larger than `most_bytes` is a piece alone."""
    names = [argument.name for argument in op._schema.arguments][: len(args)]
    values = dict(zip(names, args, strict=True)) | dict(kwargs)
    count = len(args[0])
    # A tensor of scalars has one for each position too. An empty list is an option left out.
    sliced = {
        name: value
        for name, value in values.items()
        if (isinstance(value, list | tuple) and value) or name == "scalars"
    }
    if count == 0 or any(len(value) != count for value in sliced.values()):
        yield args, kwargs  # For PyTorch to refuse.
        return
    lists = [v for v in sliced.values() if isinstance(v, list) and isinstance(v[0], torch.Tensor)]
    sizes = [sum(tensor.nbytes for tensor in position) for position in zip(*lists, strict=True)]
    for piece in _pieces(sizes, most_bytes):
        own = values | {name: value[piece] for name, value in sliced.items()}
        yield [own[name] for name in names], {name: own[name] for name in kwargs}


def _pieces(sizes: Sequence[int], most_bytes: int) -> Iterator[slice]:
    start = total = 0
    for position, size in enumerate(sizes):
        if position > start and total + size > most_bytes:
            yield slice(start, position)
            start, total = position, 0
        total += size
    yield slice(start, len(sizes))


def join_results(results: Sequence[Sequence[torch.Tensor] | None]) -> list[torch.Tensor] | None:
    """Those that update in place return nothing."""
    return None if results[0] is None else [each for piece in results for each in piece or ()]

"""How much an op computes and moves, which follows from its operands' shapes alone."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

# They read no more of their first operand than they return.
_GATHERS = frozenset({"embedding", "gather", "index", "index_select", "take", "_embedding_bag"})
_ALLOCATIONS = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})


def moved_bytes(name: str, read: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> int:
    """The traffic of reading and writing each operand once."""
    if name in _ALLOCATIONS:
        return 0
    stored = sum(map(_distinct_bytes, written))
    loaded = [_distinct_bytes(tensor) for tensor in read]
    if name in _GATHERS:
        loaded[0] = min(loaded[0], stored)
    return sum(loaded) + stored


def matrix_flops(name: str, arguments: dict[str, Any], results: Sequence[torch.Tensor]) -> int:
    """Two operations for each multiply-add of a product, convolution or attention, or else 0."""
    if name.startswith("_scaled_dot_product_"):
        return 2 * _attention(arguments, backward=name.endswith("backward"))
    count = _MULTIPLY_ADDS.get(name)
    return 2 * count(arguments, results) if count else 0


def _distinct_bytes(tensor: torch.Tensor) -> int:
    """A broadcast element counts once."""
    sizes = (size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step)
    return min(math.prod(sizes), tensor.numel()) * tensor.element_size()


def _product(left: str, right: str, arguments: dict[str, Any], _: object) -> int:
    columns = arguments[right].shape[-1] if arguments[right].dim() > 1 else 1
    return int(arguments[left].numel() * columns)


def _convolution_pass(arguments: dict[str, Any], output: torch.Tensor) -> int:
    # A weight's shape already has the channels of one group only.
    positions = arguments["input"] if arguments["transposed"] else output
    return int(positions.numel() * math.prod(arguments["weight"].shape[1:]))


def _convolution(arguments: dict[str, Any], results: Sequence[torch.Tensor]) -> int:
    return _convolution_pass(arguments, results[0])


def _convolution_backward(arguments: dict[str, Any], _: object) -> int:
    passes: int = sum(arguments["output_mask"][:2])  # For the input and for the weight.
    return passes * _convolution_pass(arguments, arguments["grad_output"])


def _attention(arguments: dict[str, Any], backward: bool) -> int:
    # Counting by the query's heads is right however few the key has.
    query, key, value = arguments["query"], arguments["key"], arguments["value"]
    rows, columns = query.shape[-2], key.shape[-2]
    scores = rows * columns
    if arguments.get("is_causal"):
        side = min(rows, columns)
        scores = side * (side + 1) // 2 + (rows - side) * columns
    # Backward computes the scores again, and then two gradients for each product.
    with_keys, with_values = (3, 2) if backward else (1, 1)
    width = with_keys * query.shape[-1] + with_values * value.shape[-1]
    return int(math.prod(query.shape[:-2]) * scores * width)


_MULTIPLY_ADDS: dict[str, Callable[[dict[str, Any], Sequence[torch.Tensor]], int]] = {
    **dict.fromkeys(
        ["mm", "bmm", "_int_mm", "_scaled_mm", "_grouped_mm"], partial(_product, "self", "mat2")
    ),
    **dict.fromkeys(["addmm", "_addmm_activation"], partial(_product, "mat1", "mat2")),
    **dict.fromkeys(["baddbmm", "addbmm"], partial(_product, "batch1", "batch2")),
    "mv": partial(_product, "self", "vec"),
    "addmv": partial(_product, "mat", "vec"),
    "convolution": _convolution,
    "_convolution": _convolution,
    "convolution_backward": _convolution_backward,
}

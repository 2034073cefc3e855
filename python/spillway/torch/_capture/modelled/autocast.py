"""CUDA's autocast for meta and fake tensors, which PyTorch's own passes over."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from spillway.torch._capture.trace import is_modelled
from spillway.torch._traits import tensors_in

# PyTorch says which ops are cast, but not to what. Those in none of these sets get float32.
_TO_LOWER_PRECISION = frozenset(
    [
        "_convolution",
        "convolution",
        "conv1d",
        "conv2d",
        "conv3d",
        "conv_tbc",
        "conv_transpose1d",
        "conv_transpose2d",
        "conv_transpose3d",
        "cudnn_convolution",
        "cudnn_convolution_transpose",
        "prelu",
        "addmm",
        "addmv",
        "addr",
        "addbmm",
        "baddbmm",
        "bmm",
        "mm",
        "mv",
        "matmul",
        "einsum",
        "linear",
        "linalg_vecdot",
        "linalg_multi_dot",
        "chain_matmul",
        "lstm_cell",
        "gru_cell",
        "rnn_tanh_cell",
        "rnn_relu_cell",
        "_thnn_fused_lstm_cell",
        "_thnn_fused_gru_cell",
        "scaled_dot_product_attention",
        "_scaled_dot_product_flash_attention",
    ]
)
_TO_WIDEST_OPERAND = frozenset(
    [
        "addcdiv",
        "addcmul",
        "atan2",
        "bilinear",
        "cross",
        "dot",
        "vdot",
        "grid_sampler",
        "index_put",
        "scatter_add",
        "tensordot",
    ]
)
# They get float32 as their `dtype` argument, which saves a copy of the operand.
_TO_FLOAT_RESULT = frozenset(
    [
        "softmax",
        "log_softmax",
        "sum",
        "prod",
        "cumsum",
        "cumprod",
        "linalg_vector_norm",
        "linalg_matrix_norm",
    ]
)


def cast_ops() -> Iterator[OpOverload]:
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten":
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def lower_precision() -> torch.dtype | None:
    """The type that autocast is set to. A step tried out on a laptop may name either device."""
    for device_type in ("cuda", "cpu"):
        if torch.is_autocast_enabled(device_type):
            return torch.get_autocast_dtype(device_type)
    return None


class Autocast:
    def __init__(self) -> None:
        # By the weight's `id`. A reference to the weight keeps that unique.
        self.cache: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def cast(
        self, op: OpOverload, lower: torch.dtype, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        if op._opname in _TO_FLOAT_RESULT:
            position = [argument.name for argument in op._schema.arguments].index("dtype")
            if _is_eligible(args[0]) and len(args) <= position and not kwargs.get("dtype"):
                kwargs = {**kwargs, "dtype": torch.float32}
            return args, kwargs
        dtype = lower if op._opname in _TO_LOWER_PRECISION else torch.float32
        if op._opname in _TO_WIDEST_OPERAND and all(
            each.dtype == lower for each in tensors_in(args) if _is_eligible(each)
        ):
            dtype = lower
        return tree_map_only(torch.Tensor, lambda each: self._to(each, dtype), args), kwargs

    def _to(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if not _is_eligible(tensor) or tensor.dtype == dtype:
            return tensor
        is_weight = tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
        if not (is_weight and tensor.dtype == torch.float32 and torch.is_autocast_cache_enabled()):
            return tensor.to(dtype)
        if id(tensor) not in self.cache:
            with torch.enable_grad():  # The cast may be used again with gradients on.
                self.cache[id(tensor)] = tensor, tensor.to(dtype)
        return self.cache[id(tensor)][1]


def _is_eligible(tensor: torch.Tensor) -> bool:
    return is_modelled(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64

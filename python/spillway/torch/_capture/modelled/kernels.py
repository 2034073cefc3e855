"""The fused kernels that PyTorch picks on CUDA, where on the meta device it would run many ops.

Each function takes its op's arguments, and returns None if CUDA would not fuse them either.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn.functional import pad

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)


def _dropout(input: Tensor, p: float, train: bool) -> Tensor | None:
    return torch.native_dropout(input, p, train)[0] if train and 0 < p < 1 else None


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    operands = (query, key, value)
    if any(
        each.dim() != 4 or each.stride(-1) != 1 or each.dtype != query.dtype or not each.numel()
        for each in operands
    ) or not (len(query) == len(key) == len(value) and key.shape[1] == value.shape[1]):
        return None
    width = query.shape[-1]
    grouped = query.shape[1] != key.shape[1]
    if (
        torch._C._get_flash_sdp_enabled()
        and query.dtype in _HALVES
        and attn_mask is None
        and width == value.shape[-1] <= 256
        and (enable_gqa or not grouped)
        and not (is_causal and query.shape[2] != key.shape[2])
    ):
        padded = [pad(each, (0, -width % 8)) if width % 8 else each for each in operands]
        flash = aten._scaled_dot_product_flash_attention
        output: Tensor = flash(*padded, dropout_p, is_causal, scale=scale)[0]
        return output[..., :width] if width % 8 else output
    if (
        torch._C._get_mem_efficient_sdp_enabled()
        and query.dtype in (*_HALVES, torch.float32)
        and not grouped
        and all(each.shape[-1] * each.element_size() % 16 == 0 for each in operands)
    ):
        bias = None if attn_mask is None else _attention_bias(attn_mask, query, key)
        training = torch.is_grad_enabled() and any(each.requires_grad for each in operands)
        efficient = aten._scaled_dot_product_efficient_attention
        output = efficient(*operands, bias, training, dropout_p, is_causal, scale=scale)[0]
        return output
    return None


def _attention_bias(mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """The efficient kernel adds its mask, and wants the rows aligned."""
    if mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), query.new_full((), -math.inf))
    if (columns := mask.shape[-1]) % 8:
        mask = pad(mask, (0, -columns % 8))[..., :columns]
    return mask.expand(*query.shape[:3], key.shape[2])


class _RmsNorm(torch.autograd.Function):
    """Off CUDA, it is autograd that breaks this op up. Below autograd it stays whole."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, shape: list[int], weight: Tensor | None, eps: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            output, scales = aten._fused_rms_norm(input, shape, weight, eps)
        ctx.shape = shape
        ctx.save_for_backward(input, scales, weight)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        input, scales, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad[0], ctx.needs_input_grad[2]
        found = aten._fused_rms_norm_backward(gradient, input, ctx.shape, scales, weight, wanted)
        return found[0], None, found[1], None


def _rms_norm(
    input: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor | None:
    if weight is not None and weight.dtype != input.dtype:
        return None
    output: Tensor = _RmsNorm.apply(input, shape, weight, eps)  # type: ignore[no-untyped-call]
    return output


FUSED: dict[OpOverload, Callable[..., Tensor | None]] = {
    aten.dropout.default: _dropout,
    aten.rms_norm.default: _rms_norm,
    aten.scaled_dot_product_attention.default: _attention,
}

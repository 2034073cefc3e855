"""What a PyTorch op does to memory: from its schema and tags, and from tables where those lie.

    traits = traits_of(op).for_call(args, kwargs)
    for name, tensor in traits.tensors(args, kwargs):
        if name in traits.written: ...

A wrong answer can corrupt a tensor, so an op in doubt touches data and cannot be repeated.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload


def names(text: str) -> frozenset[str]:
    """A table of names, written with spaces between them."""
    return frozenset(text.split())


# Names in these tables have no namespace, overload or trailing underscore.

# They ask about a tensor's metadata.
_QUERIES = names("""
    size stride numel dim storage_offset is_contiguous is_strides_like_format
    is_non_overlapping_and_dense sym_size sym_stride sym_numel sym_storage_offset sym_is_contiguous
    is_same_size _has_same_storage_numel _has_compatible_shallow_copy_type is_complex is_conj is_neg
    is_floating_point is_signed is_inference is_leaf _is_zerotensor result_type _fused_sdp_choice
    _assert_tensor_metadata device layout dtype""")
# Always views, although their schemas declare no alias.
_UNDECLARED_VIEWS = names("_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk")
# Composite ops arrive whole under inference_mode. These never copy; `reshape` or `to` may.
_COMPOSITE_VIEWS = names("""
    adjoint broadcast_to chunk conj diagonal dsplit hsplit imag linalg_diagonal mH mT matrix_H
    moveaxis movedim narrow numpy_T real select split squeeze swapaxes swapdims tensor_split
    transpose unbind unflatten vsplit""")
# Tagged as changes of metadata, but they can grow or replace a storage.
_REALLOCATING = names("resize resize_as set")

# Each updates `running_mean` and `running_var`, and few say so.
_NORMALIZATIONS = names("""
    batch_norm native_batch_norm cudnn_batch_norm miopen_batch_norm instance_norm
    _batch_norm_impl_index _native_batch_norm_legit _batch_norm_with_update batch_norm_update_stats
    batch_norm_gather_stats batch_norm_gather_stats_with_counts""")
_RUNNING_STATISTICS = names("running_mean running_var")
_UNDECLARED_WRITES = {
    "_cudnn_rnn": names("dropout_state"),
    "miopen_rnn": names("dropout_state"),
    "_cudnn_rnn_flatten_weight": names("weight_arr"),
    # The libraries use what the forward pass saved as scratch space.
    "_cudnn_rnn_backward": names("reserve dropout_state"),
    "miopen_rnn_backward": names("reserve dropout_state"),
    "mkldnn_rnn_layer_backward": names("workspace"),
    # Declared only by recent releases.
    "rrelu_with_noise": names("noise"),
}
_COLLECTIVE_NAMESPACES = names(
    "c10d c10d_functional _c10d_functional _c10d_functional_autograd _dtensor symm_mem"
)

_SHAPED_LIKE_SELF = re.compile(r"new_\w+|\w+_like")
_SHAPE_ARGUMENTS = {
    "_new_zeros_with_same_feature_meta": names("self other"),
    "resize_as": names("the_template"),
    **dict.fromkeys(["expand_as", "view_as", "reshape_as", "type_as"], names("other")),
}

# They have effects or state beyond their operands, or race on repeated indexes on any device.
_NEVER_REPEATABLE = _REALLOCATING | names("""
    record_stream _pin_memory _cudnn_init_dropout_state _cudnn_rnn _cudnn_rnn_flatten_weight
    miopen_rnn _cudnn_rnn_backward miopen_rnn_backward mkldnn_rnn_layer_backward
    index_put _index_put_impl _unsafe_index_put _unsafe_masked_index_put_accumulate index_copy put
    max_unpool2d max_unpool3d""")
# Off the CPU, they accumulate with atomics or break ties by a race. So do many backward kernels.
_RACY_ON_ACCELERATORS = names("""
    scatter scatter_add scatter_reduce index_add index_reduce histc bincount cumsum cumprod
    logcumsumexp multinomial median nanmedian kthvalue mode nll_loss2d_forward _ctc_loss
    _cudnn_ctc_loss embedding_renorm cudnn_convolution_transpose miopen_convolution_transpose""")


@dataclasses.dataclass(frozen=True)
class Traits:
    """The effects of one overload of an op. Sets hold the names of its arguments.

    Narrow them with `for_call` before trusting `running_statistics` or `repeatable`.
    """

    touches_data: bool
    """Whether it may read, write or allocate bytes."""
    written: frozenset[str]
    """Arguments whose bytes it may change. It may read them too, or change only a part."""
    running_statistics: frozenset[str]
    """Those of `written` on which its results do not depend. A repeat can pass None for them."""
    unread: frozenset[str]
    """Arguments of which it uses only the shape, type and device."""
    random: bool
    """Whether it may draw from a generator."""
    collective: bool
    """Whether it talks to other ranks, and so may use its operands after it has returned."""

    _repeatable_on_cpu: bool
    _repeatable_elsewhere: bool
    # Position and name of each argument that can hold tensors.
    _tensor_arguments: tuple[tuple[int, str], ...]
    # Position and name of a flag, the value of it that changes the traits, and the changed traits.
    _variant: tuple[int, str, bool, Traits] | None = None

    def for_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Traits:
        """The traits of one call. In evaluation, a normalisation only reads its statistics."""
        if self._variant is None:
            return self
        position, name, value, variant = self._variant
        flag = args[position] if position < len(args) else kwargs[name]
        return variant if bool(flag) == value else self

    def repeatable(self, device_type: str) -> bool:
        """Whether the same inputs and generator state give the same bytes, and nothing else.

        That holds for `empty`, whose bytes mean nothing, and for most updates in place, given the
        old value.
        """
        return self._repeatable_on_cpu if device_type == "cpu" else self._repeatable_elsewhere

    def tensors(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """Yields each tensor of a call with its argument's name, looking inside lists."""
        positional = len(args)
        for position, name in self._tensor_arguments:
            value = args[position] if position < positional else kwargs.get(name)
            if isinstance(value, torch.Tensor):
                yield name, value
            elif value is not None:
                for tensor in tensors_in(value):
                    yield name, tensor


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """Yields the tensors of an op's argument or result: a tensor, or nested lists and tuples."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


@functools.cache
def traits_of(op: OpOverload) -> Traits:
    """The traits of `op`. One from outside PyTorch is taken at its schema's word."""
    arguments = op._schema.arguments
    tensor_arguments = tuple(
        (position, argument.name)
        for position, argument in enumerate(arguments)
        if "Tensor" in str(argument.type)
    )
    tensors = frozenset(name for _, name in tensor_arguments)
    name = _table_name(op)
    touches_data = _touches_data(op, len(tensors))
    written = _written(op, tensors) if touches_data else frozenset()
    repeatable = touches_data and _is_repeatable(op, written)
    racy = name in _RACY_ON_ACCELERATORS or (
        "backward" in name and torch.Tag.pointwise not in op.tags
    )
    unread = names("self") if _SHAPED_LIKE_SELF.fullmatch(name) else _SHAPE_ARGUMENTS.get(name)
    traits = Traits(
        touches_data=touches_data,
        written=written,
        running_statistics=written & _RUNNING_STATISTICS if name in _NORMALIZATIONS else names(""),
        unread=(unread or frozenset()) if touches_data else tensors,
        random=torch.Tag.nondeterministic_seeded in op.tags,
        collective=op.namespace in _COLLECTIVE_NAMESPACES,
        _repeatable_on_cpu=repeatable,
        _repeatable_elsewhere=repeatable and not racy,
        _tensor_arguments=tensor_arguments,
    )
    for position, argument in enumerate(arguments):
        if traits.running_statistics and argument.name in ("training", "use_input_stats"):
            evaluating = dataclasses.replace(
                traits, written=written - _RUNNING_STATISTICS, running_statistics=frozenset()
            )
            return dataclasses.replace(
                traits, _variant=(position, argument.name, False, evaluating)
            )
        if argument.name == "transposed":  # It runs a convolution's backward kernel.
            backward = dataclasses.replace(traits, _repeatable_elsewhere=False)
            return dataclasses.replace(traits, _variant=(position, argument.name, True, backward))
    return traits


@functools.cache
def is_composite(op: OpOverload) -> bool:
    """Whether `op` is written in terms of other ops, which then stay hidden inside it."""
    name: str = op._name
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    return (
        torch._C._dispatch_has_kernel(name)
        and has_kernel(torch._C.DispatchKey.CompositeImplicitAutograd)
        and not has_kernel(torch._C.DispatchKey.CPU)
        and name != "aten::_fused_rms_norm"  # Its own kernel is missing from builds without CUDA.
    )


def _table_name(op: OpOverload) -> str:
    """The name under which the tables list `op`. No table speaks for another library's op."""
    name: str = op._opname
    return name.removesuffix("_") if op.namespace in ("aten", "prim") else ""


def _touches_data(op: OpOverload, tensor_arguments: int) -> bool:
    name = _table_name(op)
    if op.namespace == "profiler" or name in _QUERIES:
        return False
    # A view that takes a second tensor may read its bounds from it.
    if op.namespace != "aten" or tensor_arguments != 1 or name in _REALLOCATING:
        return True
    if name in _UNDECLARED_VIEWS or torch.Tag.inplace_view in op.tags:
        return False
    aliases = [argument.alias_info for argument in op._schema.arguments if argument.alias_info]
    is_view = bool(aliases) and not any(alias.is_write for alias in aliases)
    return not is_view or (is_composite(op) and name not in _COMPOSITE_VIEWS)


def _written(op: OpOverload, tensors: frozenset[str]) -> frozenset[str]:
    arguments = op._schema.arguments
    if op.namespace == "c10d":
        # The results come first. A back end may also reduce in the inputs' memory.
        if op._opname == "send":
            return frozenset()
        return tensors if "reduce" in op._opname else tensors & {arguments[0].name}
    name = _table_name(op)
    declared = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}
    hidden = _RUNNING_STATISTICS if name in _NORMALIZATIONS else _UNDECLARED_WRITES.get(name, ())
    return tensors & declared.union(hidden)


def _is_repeatable(op: OpOverload, written: frozenset[str]) -> bool:
    # Fused attention also returns integers, but those follow from the shapes.
    makes_tensors = any("Tensor" in str(result.type) for result in op._schema.returns)
    return (
        op.namespace == "aten"
        and (makes_tensors or bool(written))
        and not is_composite(op)
        and torch.Tag.nondeterministic_bitwise not in op.tags
        and _table_name(op) not in _NEVER_REPEATABLE
    )

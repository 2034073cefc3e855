"""The keywords that several functions take, and the C structs that they become."""

import ctypes
from collections.abc import Iterable, Mapping
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, Literal, TypedDict, TypeVar

from spillway._calls import Progress
from spillway._errors import InvalidArgumentError
from spillway._native import declare, strings

_Struct = TypeVar("_Struct", bound=ctypes.Structure)

# In the order of `spillway_strategy`.
_STRATEGIES = ("search", "span")


class OnnxOptions(TypedDict, total=False):
    shapes: Mapping[str, str]
    trips: Mapping[str, int]
    copy_views: bool


class PlanOptions(OnnxOptions, total=False):
    strategy: Literal["search", "span"]
    recompute: bool
    effort: float
    always_offload: Iterable[str | int]
    never_offload: Iterable[str | int]
    use_disk: bool


class OnnxStruct(ctypes.Structure):
    """A `spillway_onnx_options`."""

    _fields_ = (
        ("size", c_size_t),
        ("hardware", c_void_p),
        ("dims", POINTER(c_char_p)),
        ("dim_count", c_size_t),
        ("shapes", POINTER(c_char_p)),
        ("shape_count", c_size_t),
        ("trips", POINTER(c_char_p)),
        ("trip_count", c_size_t),
        ("copy_views", c_bool),
    )


class PlanStruct(ctypes.Structure):
    """A `spillway_plan_options`."""

    _fields_ = (
        ("size", c_size_t),
        ("budget_bytes", c_int64),
        ("host_budget_bytes", c_int64),
        ("hardware", c_void_p),
        ("effort", c_double),
        ("always_offload", POINTER(c_char_p)),
        ("always_offload_count", c_size_t),
        ("never_offload", POINTER(c_char_p)),
        ("never_offload_count", c_size_t),
        ("progress", Progress),
        ("progress_context", c_void_p),
        ("strategy", c_int32),
        ("recompute", c_bool),
        ("use_disk", c_bool),
        ("drains_between_steps", c_int32),
    )


def defaults(kind: str, struct: type[_Struct]) -> _Struct:
    """Options as the library's `_init` function for that kind leaves them."""
    options = struct()
    init = declare(f"spillway_{kind}_options_init", None, POINTER(struct), c_size_t)
    init(options, ctypes.sizeof(options))
    return options


def listed(items: object) -> list[Any]:
    """One item stands for a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def items_of(items: object) -> list[Any]:
    """As `listed`, without repeats. Text among them may itself be a list with commas."""
    found: list[object] = []
    for item in listed(items):
        found += filter(None, map(str.strip, item.split(","))) if isinstance(item, str) else [item]
    return list(dict.fromkeys(found))


def given(options: Mapping[str, Any], known: type[object]) -> dict[str, Any]:
    """The options that are not None. `known` is their TypedDict."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {name: value for name, value in options.items() if value is not None}


def by_name(values: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise TypeError(f"expected a dict from names to values, not {values!r}")
    return dict(values or {})


def onnx_struct(dims: Mapping[str, int] | None, options: Mapping[str, Any]) -> OnnxStruct:
    def entries(values: Mapping[str, object] | None) -> tuple[object, int]:
        # A shape may be a sequence of sizes.
        texts = {name: ",".join(map(str, listed(it))) for name, it in by_name(values).items()}
        return strings([f"{name}={text}" for name, text in texts.items()])

    struct = defaults("onnx", OnnxStruct)
    struct.dims, struct.dim_count = entries(dims)
    struct.shapes, struct.shape_count = entries(options.get("shapes"))
    struct.trips, struct.trip_count = entries(options.get("trips"))
    struct.copy_views = options.get("copy_views", False)
    return struct


def plan_struct(options: Mapping[str, Any]) -> PlanStruct:
    """Without the budgets and the hardware."""

    def tensors(keyword: str) -> tuple[object, int]:
        # Some exporters name tensors by number, so an index has to be marked as one.
        chosen = listed(options.get(keyword, ()))
        return strings([each if isinstance(each, str) else f"#{each}" for each in chosen])

    struct = defaults("plan", PlanStruct)
    for keyword in options.keys() & {"effort", "recompute", "use_disk"}:
        setattr(struct, keyword, options[keyword])
    if (strategy := str(options.get("strategy", "search")).lower()) not in _STRATEGIES:
        raise InvalidArgumentError(f"strategy: {strategy!r} is neither search nor span")
    struct.strategy = _STRATEGIES.index(strategy)
    struct.always_offload, struct.always_offload_count = tensors("always_offload")
    struct.never_offload, struct.never_offload_count = tensors("never_offload")
    return struct

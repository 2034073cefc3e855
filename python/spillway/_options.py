"""The keywords that several functions take. Each means what the command's flag of its name does."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, TypeVar

_Item = TypeVar("_Item")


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


def listed(items: _Item | Iterable[_Item]) -> list[Any]:
    """One item stands for a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def joined(items: object) -> str | None:
    return None if items is None else ",".join(map(str, listed(items)))


def assignments(values: Mapping[str, object] | None) -> list[str]:
    return [f"{name}={joined(value)}" for name, value in (values or {}).items()]


def request_fields(options: Mapping[str, Any], known: type[object]) -> dict[str, Any]:
    """The options as the fields of a request. `known` is their TypedDict."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    fields = dict(options)
    fields["no_recompute"] = not fields.pop("recompute", True)
    for name in ("shapes", "trips"):
        fields[name] = assignments(fields.get(name))
    for name in ("always_offload", "never_offload"):
        # Some exporters name tensors by number, so an index has to be marked as one.
        tensors = listed(fields.get(name, ()))
        fields[name] = [tensor if isinstance(tensor, str) else f"#{tensor}" for tensor in tensors]
    return fields

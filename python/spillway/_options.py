"""The keywords that several functions take. Each means what the command's flag of its name does."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

# A flag, perhaps with NAME=VALUE. The library has dropped the dashes of one that starts a message.
_FLAG = re.compile(
    r"(?:(?<= )--|^(?=[a-z-]+:))"
    r"(dim|shape|link|trips|copy-views|budget|host-budget|max-slowdown|(?:always|never)-offload)"
    r"(?=[ ,:]|$)(?: '?([^' ]+)=([^' ]+)'?)?"
)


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


def listed(items: object) -> list[Any]:
    """One item stands for a list of one."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def joined(items: object) -> str | None:
    return None if items is None else ",".join(map(str, listed(items)))


def assignments(values: Mapping[str, object] | None) -> list[str]:
    if not isinstance(values, Mapping | None):
        raise TypeError(f"expected a dict from names to values, not {values!r}")
    return [f"{name}={joined(value)}" for name, value in (values or {}).items()]


def request_fields(options: Mapping[str, Any], known: type[object]) -> dict[str, Any]:
    """The options as the fields of a request. `known` is their TypedDict."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    fields = {name: value for name, value in options.items() if value is not None}
    fields["no_recompute"] = not fields.pop("recompute", True)
    for name in ("shapes", "trips"):
        fields[name] = assignments(fields.get(name))
    for name in ("always_offload", "never_offload"):
        # Some exporters name tensors by number, so an index has to be marked as one.
        tensors = listed(fields.get(name, ()))
        fields[name] = [tensor if isinstance(tensor, str) else f"#{tensor}" for tensor in tensors]
    return fields


def in_keywords(message: str) -> str:
    """A message of the library's, with keywords where it names the command's flags."""

    def keyword(match: re.Match[str]) -> str:
        flag, name, value = match.groups()
        word = f"{flag}s" if flag in ("dim", "shape", "link") else flag.replace("-", "_")
        return f"{word}={{{name!r}: {value if value == 'N' else repr(value)}}}" if name else word

    return _FLAG.sub(keyword, message).replace("} dims={", ", ")

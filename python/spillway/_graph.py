"""One step of a model: its tensors, and its ops in order."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spillway._analysis import Answer, Result, StrPath, ask, readable, write
from spillway._errors import InvalidArgumentError
from spillway._hardware import HardwareLike, as_typed
from spillway._options import OnnxOptions, assignments, request_fields

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class LiveTensor:
    """A tensor that is live at the peak. `tensor` is its index in the graph."""

    tensor: int
    bytes: int
    kind: str
    name: str


@dataclass(frozen=True, init=False)
class Graph(Result):
    """A step, with what `spillway inspect` says about it. `spillway.load` reads one."""

    name: str
    description: str = field(repr=False)
    fingerprint: str = field(repr=False)
    op_count: int
    tensor_count: int
    compute_us: float
    peak_bytes: int
    peak_op: int = field(repr=False)
    least_budget_bytes: int
    least_budget_op: int = field(repr=False)
    peak_by_kind: Mapping[str, int] = field(repr=False, hash=False)
    peak_tensors: tuple[LiveTensor, ...] = field(repr=False)

    def __init__(self, answer: Answer) -> None:
        if not isinstance(answer, Answer):
            raise TypeError("a Graph comes from spillway.load, Graph.from_json or a capture")
        said = answer.json()
        said |= {
            "name": said["graph"],
            "op_count": said["ops"],
            "tensor_count": said["tensors"],
            "peak_by_kind": {row["kind"]: row["bytes"] for row in said["peak_by_kind"]},
            "peak_tensors": tuple(LiveTensor(**row) for row in said["peak_tensors"]),
        }
        super().__init__(answer, said)

    @staticmethod
    def from_json(text: str | bytes) -> Graph:
        """The graph that a .json file with these contents would hold."""
        with tempfile.TemporaryDirectory(prefix="spillway-") as folder:
            path = Path(folder, "graph.json")
            path.write_bytes(text.encode() if isinstance(text, str) else text)
            try:
                return load(path)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(str(error).removeprefix(f"{path}: ")) from None

    def save(self, path: StrPath) -> None:
        """The extension picks the encoding: .json, .txtpb or .pb, and then perhaps .gz."""
        write("graph", self._answer, path)


def source_fields(graph: Graph | StrPath) -> dict[str, Any]:
    """The fields by which a request names a graph, or the file to read it from."""
    return {"subject": graph._answer} if isinstance(graph, Graph) else {"path": readable(graph)}


def load(
    path: StrPath,
    *,
    dims: Mapping[str, int] | None = None,
    hardware: HardwareLike | None = None,
    **options: Unpack[OnnxOptions],
) -> Graph:
    """Reads a graph file, or an ONNX model whose op times are modelled for `hardware`."""
    fields = request_fields(options, OnnxOptions)
    fields |= {"dims": assignments(dims), "hardware": as_typed(hardware)}
    return Graph(ask("graph", path=readable(path), **fields))

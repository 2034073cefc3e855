"""Plans one step under a budget."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spillway._analysis import Answer, Result, StrPath, ask, readable, write
from spillway._graph import Graph, source_fields
from spillway._hardware import HardwareLike, as_typed
from spillway._options import PlanOptions, assignments, request_fields
from spillway._sizes import Size, rounded

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, init=False)
class Plan(Result):
    """A verified plan, with what the simulator predicts for each step of it."""

    hardware: str
    budget_bytes: int
    peak_bytes: int
    events: int
    step_us: float
    compute_us: float
    recompute_us: float
    recomputed_ops: int
    move_us: float
    stall_us: float
    swap_only_bound_us: float
    bound_us: float
    bound_allows_recomputation: bool
    gap: float
    limit: str
    h2d_bytes: int
    d2h_bytes: int
    disk_read_bytes: int
    disk_write_bytes: int
    moved_bytes: int
    arena_bytes: int
    host_bytes: int
    disk_bytes: int

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer, answer.json())

    @property
    def slowdown(self) -> float:
        """The step over its compute time, minus one: 0.1 is 10% slower."""
        return self.step_us / self.compute_us - 1 if self.compute_us else 0.0

    @staticmethod
    def load(path: StrPath, graph: Graph, *, hardware: HardwareLike | None = None) -> Plan:
        """Reads a plan, checks it against its graph and times it, as `spillway verify` does."""
        if not isinstance(graph, Graph):
            raise TypeError(f"a plan is for a Graph, not a {type(graph).__name__}")
        return Plan(ask("verify", graph._answer, path=readable(path), hardware=as_typed(hardware)))

    def save(self, path: StrPath) -> None:
        """The extension picks the encoding: .json, .txtpb or .pb, and then perhaps .gz."""
        write("plan", self._answer, path)

    def save_trace(self, path: StrPath) -> None:
        """Writes the predicted times of one step as a Chrome trace, which Perfetto opens."""
        write("trace", self._answer, path)


def plan(
    graph: Graph | StrPath,
    budget: Size,
    *,
    hardware: HardwareLike | None = None,
    host_budget: Size | None = None,
    dims: Mapping[str, int] | None = None,
    **options: Unpack[PlanOptions],
) -> Plan:
    """Plans a step in `budget`: a size, a percentage of the peak, or "card".

    Raises BudgetError if no plan fits.
    """
    fields = request_fields(options, PlanOptions) | source_fields(graph)
    fields |= {"dims": assignments(dims), "hardware": as_typed(hardware)}
    return Plan(ask("plan", budget=rounded(budget), host_budget=rounded(host_budget), **fields))

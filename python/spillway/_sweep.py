"""Asks what each budget, machine and batch size costs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from spillway._analysis import Answer, Result, StrPath, ask, fill, readable, write
from spillway._graph import Graph, source_fields
from spillway._hardware import HardwareLike, as_typed
from spillway._options import PlanOptions, assignments, joined, listed, request_fields
from spillway._plan import Plan
from spillway._sizes import Size, rounded

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, init=False)
class SweepRow:
    """One budget on one machine. Without a plan, `error` says why and the times are None."""

    hardware: str
    dimension: str
    dimension_value: int | None
    host_budget_bytes: int | None
    budget_bytes: int
    peak_bytes: int | None
    step_us: float | None
    slowdown: float | None
    bound_us: float | None
    span_step_us: float | None
    error: str

    def __init__(self, sweep: Answer, index: int, fields: Mapping[str, Any]) -> None:
        fill(self, fields)
        vars(self)["_place"] = sweep, index

    @functools.cached_property
    def plan(self) -> Plan:
        """The plan, with its traffic and the rest. Raises BudgetError if there is none."""
        sweep, index = vars(self)["_place"]
        return Plan(ask("row", sweep, row=index))


def _point(row: Mapping[str, Any]) -> tuple[object, ...]:
    return row["hardware"], row["dimension_value"], row["host_budget_bytes"], row["budget_bytes"]


@dataclass(frozen=True, init=False)
class Sweep(Result):
    """A curve of rows, by rising budget, for each machine and each value of a dimension."""

    rows: tuple[SweepRow, ...]
    # Of each curve that meets `max_slowdown`, the row with the least budget that does.
    least_budgets: tuple[SweepRow, ...]

    def __init__(self, answer: Answer) -> None:
        said = answer.json()
        rows = tuple(SweepRow(answer, index, row) for index, row in enumerate(said["rows"]))
        row_at = dict(zip(map(_point, said["rows"]), rows, strict=True))
        least = tuple(row_at[at] for at in map(_point, said["least_budgets"]) if at in row_at)
        super().__init__(answer, {"rows": rows, "least_budgets": least})

    def to_csv(self) -> str:
        """The rows, with every column that `spillway sweep --csv` prints."""
        return self._answer.csv()


@dataclass(frozen=True, init=False)
class Largest(Result):
    """The row with the largest `dimension_value` that fits in each sense, or None."""

    without_offloading: SweepRow | None
    within_the_slowdown: SweepRow | None
    at_all: SweepRow | None

    def __init__(self, answer: Answer) -> None:
        found: dict[str, SweepRow | None] = {"within_the_slowdown": None}
        for index, row in enumerate(answer.json()["rows"]):
            sense = row["fits"].replace(" ", "_")
            found[sense] = SweepRow(answer, index, row) if row["planned"] else None
        super().__init__(answer, found)


def _joined_sizes(sizes: Size | Iterable[Size] | None) -> str | None:
    return None if sizes is None else joined(map(rounded, listed(sizes)))


def sweep(
    graph: Graph | StrPath,
    budgets: Size | Iterable[Size] | None = None,
    *,
    hardware: HardwareLike | Iterable[HardwareLike] | None = None,
    links: str | Iterable[str] | None = None,
    host_budgets: Size | Iterable[Size] | None = None,
    dims: Mapping[str, int | Iterable[int]] | None = None,
    max_slowdown: str | None = None,
    points: int | None = None,
    jobs: int | None = None,
    **options: Unpack[PlanOptions],
) -> Sweep:
    """Plans every combination. A budget may be a range of `points`, such as "20%..80%".

    The default range is from the least budget to the peak. With `max_slowdown`, such as "10%" or
    "1.1x", it searches for the least budget within that, and raises BudgetError if there is none.
    """
    fields = request_fields(options, PlanOptions) | source_fields(graph)
    fields |= {
        "budget": _joined_sizes(budgets),
        "hardware": None if hardware is None else joined(map(as_typed, listed(hardware))),
        "links": joined(links),
        "host_budget": _joined_sizes(host_budgets),
        "dims": assignments(dims),
    }
    return Sweep(ask("sweep", max_slowdown=max_slowdown, points=points, jobs=jobs, **fields))


def largest(
    model: StrPath,
    dimension: str,
    budget: Size,
    *,
    hardware: HardwareLike | None = None,
    host_budget: Size | None = None,
    dims: Mapping[str, int] | None = None,
    max_slowdown: str | None = None,
    **options: Unpack[PlanOptions],
) -> Largest:
    """Finds how large a dimension of an ONNX model, such as its batch, can be in `budget`."""
    fields = request_fields(options, PlanOptions) | {"path": readable(model), "largest": dimension}
    fields |= {"dims": assignments(dims), "hardware": as_typed(hardware)}
    fields |= {"budget": rounded(budget), "host_budget": rounded(host_budget)}
    return Largest(ask("sweep", max_slowdown=max_slowdown, **fields))


def report(result: Plan | Sweep, path: StrPath) -> None:
    """Writes one HTML page of pictures, which works offline."""
    if not isinstance(result, Plan | Sweep):
        raise TypeError(f"a report shows a Plan or a Sweep, not a {type(result).__name__}")
    write("plan_page" if isinstance(result, Plan) else "sweep_page", result._answer, path)

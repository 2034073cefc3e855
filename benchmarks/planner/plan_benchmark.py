#!/usr/bin/env python3
"""Plan the workloads with each strategy, and print the predicted steps as Markdown tables.

Usage: plan_benchmark.py SPILLWAY DATA_FOLDER {swap,recompute,jobs,disk}

`swap` compares the search with the span strategy and the bounds, on every case. `recompute`
compares swapping, recomputing and both, on the training cases over PCIe 5. `jobs` plans the
steps that are far too large for their cards, and `disk` the G10 graphs under G10's own limits.
"""

from __future__ import annotations

import argparse
import gzip
import json
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Json = dict[str, Any]
ALIGNMENT = 256
IMPOSSIBLE_BUDGET = 3


@dataclass
class Cases:
    spillway: Path
    folder: Path
    kind: str = "workloads"

    def all(self) -> list[Json]:
        cases: list[Json] = json.loads((self.folder / self.kind / "cases.json").read_bytes())
        return cases

    def graph_file(self, case: Json) -> Path:
        return self.folder / self.kind / f"{case['graph']}.json.gz"

    def plan(self, case: Json, *flags: str) -> Json:
        """The plan's summary with the whole process's `seconds`, or nothing if there is no plan."""
        hardware = self.folder / "hardware" / f"{case['hardware']}.json"
        command = [str(self.spillway), "plan", str(self.graph_file(case)), "--json", *flags]
        command += ["--budget", str(case["budget_bytes"]), "--hardware", str(hardware)]
        start = time.monotonic()
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if done.returncode == IMPOSSIBLE_BUDGET:
            return {}
        done.check_returncode()
        summary: Json = json.loads(done.stdout)
        return summary | {"seconds": time.monotonic() - start}

    def input_bytes(self, case: Json) -> int:
        tensors = json.loads(gzip.decompress(self.graph_file(case).read_bytes()))["tensors"]
        sizes = [int(tensor.get("bytes", 0)) for tensor in tensors if tensor.get("kind") == "INPUT"]
        return sum(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)


def print_row(*cells: str | float | None) -> None:
    texts = ["no plan" if c is None else c if isinstance(c, str) else f"{c:.3f}" for c in cells]
    print("| " + " | ".join(texts) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*("---" for _ in names))


def label(case: Json) -> str:
    return f"{case['graph']} {case['hardware']} {case['budget']}"


def compare_swapping(cases: Cases) -> None:
    print_header(
        "case",
        "step / reference bound",
        "step / own bound",
        "span / reference bound",
        "compute / step",
        "planning, s",
    )
    rows = []
    for case in cases.all():
        found = cases.plan(case, "--no-recompute")
        span = cases.plan(case, "--strategy", "span")
        step = found["step_us"]
        row = [step / case["bound_us"], step / found["bound_us"]]
        row += [span["step_us"] / case["bound_us"], found["compute_us"] / step, found["seconds"]]
        rows.append(row)
        print_row(label(case), *row[:-1], f"{row[-1]:.2f}")
    columns = list(zip(*rows, strict=True))
    print_row("**geometric mean**", *map(geometric_mean, columns[:-1]), "")
    print_row("**worst**", *map(max, columns[:3]), min(columns[3]), f"{max(columns[4]):.2f}")


def compare_recomputing(cases: Cases) -> None:
    print_header(
        "case", "swap-only bound", "swap only", "recompute only", "both", "bound", "planning, s"
    )
    by_budget: dict[str, list[list[float | None]]] = defaultdict(list)
    for case in cases.all():
        if "train h100-pcie5" not in label(case):
            continue
        both = cases.plan(case)
        swapping = cases.plan(case, "--no-recompute")
        # With host slots for the inputs alone, nothing else can be swapped.
        recomputing = cases.plan(case, "--host-budget", str(cases.input_bytes(case)))
        steps = [both["swap_only_bound_us"], swapping["step_us"], recomputing.get("step_us")]
        steps += [both["step_us"], both["bound_us"]]
        row = [step and step / both["compute_us"] for step in steps]
        by_budget[case["budget"]].append(row)
        print_row(label(case), *row, f"{both['seconds']:.2f}")
    for budget, rows in by_budget.items():
        means: list[str | float] = []
        for column in zip(*rows, strict=True):
            planned = [ratio for ratio in column if ratio]
            mean = geometric_mean(planned)
            means.append(mean if all(column) else f"{mean:.3f} ({len(planned)} of {len(column)})")
        print_row(f"**geometric mean at {budget}**", *means, "")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def plan_jobs(workloads: Cases) -> None:
    cases = Cases(workloads.spillway, workloads.folder, "jobs")
    print_header("job", "step / compute", "bound / compute", "gap", "planning, CPU s")
    ratios = []
    for case in cases.all():
        before = cpu_seconds()
        found = cases.plan(case)
        seconds = f"{cpu_seconds() - before:.1f}"
        step, bound = (found[time] / found["compute_us"] for time in ("step_us", "bound_us"))
        ratios.append(step)
        print_row(label(case), step, bound, f"{found['gap']:.1%}", seconds)
    print_row("**geometric mean**", geometric_mean(ratios), "", "", "")


def plan_with_disk(cases: Cases) -> None:
    print_header("case", "compute / step", "gap", "written to the disk, GiB")
    flags = ["--no-recompute", "--host-budget", "128GiB", "--swap-dir", tempfile.gettempdir()]
    for case in cases.all():
        if case["graph"].startswith("g10-"):
            found = cases.plan(case | {"hardware": "a100-pcie3-ssd"}, *flags)
            speed = found["compute_us"] / found["step_us"]
            written = f"{found['disk_write_bytes'] / 2**30:.0f}"
            print_row(case["graph"], speed, f"{found['gap']:.1%}", written)


def main() -> None:
    tables = {
        "swap": compare_swapping,
        "recompute": compare_recomputing,
        "jobs": plan_jobs,
        "disk": plan_with_disk,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spillway", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("table", choices=tables)
    args = parser.parse_args()
    tables[args.table](Cases(args.spillway.resolve(), args.folder))


if __name__ == "__main__":
    main()

"""Times how long a report takes to open, and to redraw after a zoom, in headless Chromium.

./bazelw build //:spillway && python3 benchmarks/report/open_time.py

The graphs are made here: layers with a forward pass, a backward pass and an update, planned at half
their peak. Opening is from the start of navigation until all pictures are painted, in a running
browser that has no GPU. The baseline is the page of a graph with three ops. CPU is the time
that the page's main thread runs while opening, which a busy machine changes least.
"""

import importlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RUNS = 5
MIB = 2**20


def training_graph(layers: int) -> Any:
    rng = random.Random(layers)
    tensors: list[Any] = []

    def tensor(name: str, size: int, kind: str) -> int:
        tensors.append({"name": name, "bytes": size, "kind": kind})
        return len(tensors) - 1

    def op(name: str, reads: list[int], writes: list[int], most_us: float) -> Any:
        time_us = rng.uniform(most_us / 10, most_us)
        return {"name": name, "reads": reads, "writes": writes, "time_us": time_us}

    value, gradient = tensor("input", MIB, "INPUT"), tensor("input.grad", MIB, "GRADIENT")
    forward, backward, updates = [], [], []
    for layer in range(layers):
        name = f"model.layers.{layer}"
        size, weight_size = rng.randint(1, 32) * MIB, rng.randint(1, 4) * MIB
        weight = tensor(f"{name}.weight", weight_size, "PARAMETER")
        state = tensor(f"{name}.weight.momentum", weight_size, "OPTIMIZER_STATE")
        change = tensor(f"{name}.weight.grad", weight_size, "GRADIENT")
        output = tensor(f"{name}.output", size, "ACTIVATION")
        last = layer == layers - 1
        incoming = output if last else tensor(f"{name}.output.grad", size, "GRADIENT")
        forward.append(op(f"{name}.forward", [value, weight], [output], 300))
        backward.append(op(f"{name}.backward", [incoming, value, weight], [gradient, change], 600))
        updates.append(op(f"{name}.update", [change, weight, state], [weight, state], 20))
        value, gradient = output, incoming
    ops = forward + backward[::-1] + updates
    return {"name": f"{layers} layers", "tensors": tensors, "ops": ops}


def write_page(folder: Path, layers: int) -> Path:
    graph, page = folder / "graph.json", folder / f"{layers}.html"
    graph.write_text(json.dumps(training_graph(layers)))
    budget = "50%" if layers > 1 else "100%"
    plan = ["plan", str(graph), f"--budget={budget}", "--effort=0", f"--report={page}"]
    subprocess.run([ROOT / "bazel-bin/spillway", *plan], check=True, stdout=subprocess.DEVNULL)
    return page


def time_page(browser: Any, page: Path) -> tuple[float, float, float]:
    browser.call("Performance.enable", timeDomain="threadTicks")
    opened = browser.open(page)
    metrics = {
        one["name"]: one["value"] for one in browser.call("Performance.getMetrics")["metrics"]
    }
    browser.call("Performance.disable")
    if (
        browser.problems
        or browser.evaluate("document.querySelectorAll('[data-drawn]').length") != 4
    ):
        sys.exit(f"{page.name} was not drawn: {browser.problems}")
    before = browser.evaluate("document.querySelector('#zoom-in').click(), performance.now()")
    return opened, 1000 * metrics["TaskDuration"], browser.settle() - before


def main() -> None:
    sys.path.append(str(ROOT / "tests/report"))
    with tempfile.TemporaryDirectory() as folder:
        pages = {3 * layers: write_page(Path(folder), layers) for layers in (1, 500, 5000)}
        browser = importlib.import_module("chromium").Chromium()
        try:
            print("| ops | page | opens in, median | slowest | over the baseline | CPU | zoom |")
            print("| ---: | ---: | ---: | ---: | ---: | ---: | ---: |")
            baseline = 0.0
            for ops, page in pages.items():
                opens, cpu, zooms = zip(
                    *(time_page(browser, page) for _ in range(RUNS)), strict=True
                )
                median = statistics.median(opens)
                baseline = baseline or median
                print(
                    f"| {ops:,} | {page.stat().st_size / 1e6:.2f} MB | {median:.0f} ms "
                    f"| {max(opens):.0f} ms | {median / baseline:.1f}x "
                    f"| {statistics.median(cpu):.0f} ms | {statistics.median(zooms):.0f} ms |"
                )
        finally:
            browser.close()


if __name__ == "__main__":
    main()

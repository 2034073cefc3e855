"""Measures what a step costs while the program keeps every result of the earlier ones.

    tools/python benchmarks/torch/kept_results.py [--results 1000000]

Each result takes 4 KiB, the least that is managed, and ends up in the swap file.
"""

import argparse
import itertools
import time
from pathlib import Path

import torch

import spillway.torch

TIMED_STEPS = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=1_000_000, help="the most that are kept")
    most = parser.parse_args().results
    torch.set_num_threads(1)
    model = torch.nn.Linear(256, 256).requires_grad_(False)
    step = spillway.torch.offload(model, "1MiB")
    inputs = torch.randn(4, 256)
    kept: list[torch.Tensor] = []

    def keep(count: int) -> None:
        kept.extend(step(inputs + index) for index in range(len(kept), count))

    print("| results kept | CPU time of a step, us | over the first row | mappings |")
    print("| --- " * 4 + "|")
    costs = []
    for count in itertools.takewhile(most.__ge__, (10**power for power in itertools.count(3))):
        keep(count - TIMED_STEPS)
        start = time.process_time()
        keep(count)
        costs.append((time.process_time() - start) / TIMED_STEPS)
        mappings = len(Path("/proc/self/maps").read_text().splitlines())
        print(
            f"| {count:,} | {costs[-1] * 1e6:.0f} | {costs[-1] / costs[0]:.2f} | {mappings} |",
            flush=True,
        )
    for index in range(0, len(kept), 97):
        if not torch.equal(kept[index], model(inputs + index)):
            raise SystemExit(f"result {index} has changed")


if __name__ == "__main__":
    main()

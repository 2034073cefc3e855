"""Measures the host's time for a planned step, over that for the plain step.

    tools/python benchmarks/torch/host_time.py
    SPILLWAY_REHEARSAL_OBSERVE=0 tools/rehearse benchmarks/torch/host_time.py --device cuda

On the CPU the model is so narrow that its kernels take next to nothing, and nothing is swapped. On
the stand-in for CUDA kernels do nothing, and the model runs at half its peak.

Offloading hooks into all ops of its process, so the plain step has a process of its own. The two
take turns. A step's time is its process's CPU time, over all threads.
"""

import argparse
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
import workloads

import spillway.torch

WARM_UP_STEPS = 6
TURNS = 15
STEPS_IN_TURN = 4
ROOMY = 256 * 2**20


@functools.cache
def step_of(device: str, budget: int | None) -> tuple[Callable[..., object], workloads.Workload]:
    torch.set_num_threads(1)
    workload = workloads.on_gpu("gpt2") if device == "cuda" else workloads.narrow_llama()
    if budget is None:
        return workload.step, workload
    hardware = "h100" if device == "cuda" else None
    return spillway.torch.offload(workload.step, budget, hardware=hardware), workload


def run(device: str, budget: int | None, steps: int) -> list[float]:
    step, workload = step_of(device, budget)
    seconds = []
    for _ in range(steps):
        start = time.process_time()
        step(*workload.batch)
        seconds.append(time.process_time() - start)
        if device == "cuda":
            torch.cuda.synchronize()
    return seconds


def stats_of(device: str, budget: int) -> spillway.torch.OffloadStats:
    step, _ = step_of(device, budget)
    assert isinstance(step, spillway.torch.Offloaded)
    return step.stats()


def peak_bytes() -> int:
    return torch.cuda.max_memory_allocated()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    worker = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with worker() as plain, worker() as planned:
        plain.submit(run, device, None, WARM_UP_STEPS).result()
        budget = plain.submit(peak_bytes).result() // 2 if device == "cuda" else ROOMY
        planned.submit(run, device, budget, WARM_UP_STEPS).result()
        before = planned.submit(stats_of, device, budget).result()
        plain_seconds, planned_seconds = [], []
        for _ in range(TURNS):
            plain_seconds += plain.submit(run, device, None, STEPS_IN_TURN).result()
            planned_seconds += planned.submit(run, device, budget, STEPS_IN_TURN).result()
        after = planned.submit(stats_of, device, budget).result()
    steps = TURNS * STEPS_IN_TURN
    if after.planned_steps - before.planned_steps != steps:
        raise SystemExit(f"not all steps followed a plan: {after.last_fallback}")
    baseline, ours = map(statistics.median, (plain_seconds, planned_seconds))
    print(f"PyTorch {torch.__version__}, the median of {steps} steps\n")
    print("| plain, ms | planned, ms | ratio | MiB swapped in | ops recomputed |")
    print("| --- " * 5 + "|")
    print(
        f"| {baseline * 1e3:.1f} | {ours * 1e3:.1f} | {ours / baseline:.2f} "
        f"| {(after.swapped_in_bytes - before.swapped_in_bytes) / steps / 2**20:.0f} "
        f"| {(after.recomputed_ops - before.recomputed_ops) / steps:.0f} |"
    )


if __name__ == "__main__":
    main()

"""Trains on a GPU with each allocator behind PyTorch: its own, cudaMallocAsync and Spillway's pool.

    python benchmarks/torch/allocators.py [--models gpt2 llama resnet50]

Nothing is offloaded. An allocator is chosen for the life of a process, so each has one.
"""

import argparse
import dataclasses
import gc
import os
import statistics
import subprocess
import sys
import time

import torch
from workloads import WORKLOADS, on_gpu

import spillway.torch

GIB = 2**30
WARM_UP_STEPS = 3
TIMED_STEPS = 9
# With PyTorch's setting for each.
ALLOCATORS = {"native": "", "cudaMallocAsync": "backend:cudaMallocAsync", "spillway": ""}


@dataclasses.dataclass(frozen=True)
class Outcome:
    description: str
    step_seconds: float
    host_seconds: float
    taken_bytes: int


def measure(model: str) -> Outcome:
    gc.collect()
    torch.cuda.empty_cache()
    free_before, _ = torch.cuda.mem_get_info()
    workload = on_gpu(model)
    seconds, host_seconds = [], []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        workload.step(*workload.batch)
        host_seconds.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return Outcome(
        workload.description,
        statistics.median(seconds[WARM_UP_STEPS:]),
        statistics.median(host_seconds[WARM_UP_STEPS:]),
        free_before - torch.cuda.mem_get_info()[0],
    )


def print_rows(allocator: str, models: list[str]) -> None:
    if allocator == "spillway":
        spillway.torch.install_allocator()
    for outcome in map(measure, models):
        print(
            f"| {outcome.description} | {allocator} | {outcome.step_seconds * 1e3:.1f} "
            f"| {outcome.host_seconds * 1e3:.1f} | {outcome.taken_bytes / GIB:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--allocator", choices=list(ALLOCATORS), help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.allocator:
        print_rows(flags.allocator, flags.models)
        return
    print("| model | allocator | step, ms | host, ms | taken from the driver, GiB |")
    print("| --- " * 5 + "|", flush=True)
    for allocator, setting in ALLOCATORS.items():
        subprocess.run(
            [sys.executable, *sys.argv, "--allocator", allocator],
            env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting},
            check=True,
        )


if __name__ == "__main__":
    main()

"""Trains real models on a GPU at half their peak, beside PyTorch's own ways of saving memory.

    python benchmarks/torch/train_cuda.py [--models gpt2 llama resnet50]

The ways run one after another, so the card holds only one at a time. Spillway also runs at the peak
of each of its peers. Algorithms are deterministic, so that bits can be compared.
"""

import argparse
import dataclasses
import functools
import gc
import os
import statistics
import time
from collections.abc import Callable

import torch
from workloads import WORKLOADS, on_gpu

import spillway.torch

GIB = 2**30
# The first step makes the optimizer's state, the second is recorded, and the third is planned.
WARM_UP_STEPS = 4
PEERS = "checkpoint", "save_on_cpu"


@dataclasses.dataclass(frozen=True)
class Outcome:
    description: str
    memory: int
    step_seconds: float
    host_seconds: float
    warm_up_seconds: float
    checksums: list[float]
    stats: spillway.torch.OffloadStats | None


def checksum(tensor: torch.Tensor) -> int:
    """Of its bytes, each weighted by its position."""
    raw = tensor.detach().reshape(-1).view(torch.uint8)
    return int((raw * torch.arange(1, len(raw) + 1, device=raw.device)).sum())


def measure(model: str, steps: int, peer: str | None = None, budget: int | None = None) -> Outcome:
    gc.collect()
    torch.cuda.empty_cache()
    workload = on_gpu(model)
    step: Callable[..., torch.Tensor] = workload.step
    if peer == "checkpoint":
        workload.enable_checkpointing()
    elif peer == "save_on_cpu":
        workload.around_forward = functools.partial(torch.autograd.graph.save_on_cpu, True)
    if budget is not None:
        step = spillway.torch.offload(step, budget)
    losses, seconds, host_seconds = [], [], []
    for index in range(WARM_UP_STEPS + steps):
        if index == 1:  # By now the weights have moved into the budget.
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        loss = step(*workload.batch)
        host_seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return Outcome(
        workload.description,
        torch.cuda.max_memory_allocated() + (budget or 0),
        statistics.median(seconds[WARM_UP_STEPS:]),
        statistics.median(host_seconds[WARM_UP_STEPS:]),
        sum(seconds[:WARM_UP_STEPS]),
        [*losses, *map(checksum, workload.model.state_dict().values())],
        step.stats() if isinstance(step, spillway.torch.Offloaded) else None,
    )


def print_row(way: str, outcome: Outcome, plain: Outcome) -> None:
    predicted = pinned = planned = ""
    if stats := outcome.stats:
        predicted = f"{getattr(stats, 'predicted_step_us', 0) / 1e3:.0f}"
        pinned = f"{stats.host_bytes / GIB:.1f}"
        planned = f"{stats.planned_steps} of {stats.planned_steps + stats.on_demand_steps}"
    print(
        f"| {outcome.description} | {way} | {outcome.memory / GIB:.2f} "
        f"| {outcome.step_seconds * 1e3:.0f} | {outcome.step_seconds / plain.step_seconds:.2f} "
        f"| {predicted} | {outcome.host_seconds * 1e3:.0f} | {outcome.warm_up_seconds:.1f} "
        f"| {pinned} | {planned} | {'yes' if outcome.checksums == plain.checksums else 'no'} |",
        flush=True,
    )


def compare(model: str, share: float, peers: list[str], steps: int) -> bool:
    """Returns whether Spillway gave the plain run's bits each time."""
    plain = measure(model, steps)
    print_row("plain", plain, plain)
    offloaded = [measure(model, steps, budget=int(share * plain.memory))]
    print_row(f"Spillway at {share:.0%}", offloaded[0], plain)
    for peer in peers:
        outcome = measure(model, steps, peer)
        print_row(peer, outcome, plain)
        # What lies outside the budget, such as the batch, counts against Spillway too.
        outside = offloaded[0].memory - int(share * plain.memory)
        try:
            offloaded.append(measure(model, steps, budget=outcome.memory - outside))
            print_row("Spillway at that peak", offloaded[-1], plain)
        except spillway.BudgetError as error:
            print(f"| {plain.description} | Spillway at that peak: {error} |")
    return all(each.checksums == plain.checksums for each in offloaded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--share", type=float, default=0.5, help="of the peak, as the budget")
    parser.add_argument("--steps", type=int, default=7, help="that are timed")
    flags = parser.parse_args()
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}\n")
    print(
        "| model | way | memory, GiB | step, ms | over plain | predicted, ms | host, ms "
        "| warm-up, s | pinned, GiB | planned steps | same bits |\n" + "| --- " * 11 + "|"
    )
    same = [compare(model, flags.share, flags.peers, flags.steps) for model in flags.models]
    if not all(same):
        raise SystemExit("an offloaded run changed bits")


if __name__ == "__main__":
    main()

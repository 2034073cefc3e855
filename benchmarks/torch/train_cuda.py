"""Trains real models on a GPU at half their peak, beside PyTorch's own ways of saving memory.

    python benchmarks/torch/train_cuda.py [--models gpt2 llama resnet50]
    tools/rehearse benchmarks/torch/train_cuda.py --rehearsed

The ways run one after another, so the card holds only one at a time. Spillway also runs at the peak
of each of its peers. On a GPU algorithms are deterministic, so that bits can be compared.
"""

import argparse
import dataclasses
import functools
import gc
import importlib
import os
import statistics
import time
from collections.abc import Callable

import torch
from workloads import WORKLOADS, on_gpu

import spillway.torch

GIB = 2**30
# The first step makes the optimizer's state, the second is recorded, and the third is planned.
# That one times the ops again, after which the fourth may get another plan.
WARM_UP_STEPS = 5
PEERS = "checkpoint", "save_on_cpu"


@dataclasses.dataclass(frozen=True)
class Outcome:
    description: str
    memory: int
    step_seconds: float
    warm_up_seconds: float
    checksums: list[float]
    stats: spillway.torch.OffloadStats | None


def checksum(tensor: torch.Tensor) -> int:
    """Of its bytes, each weighted by its position."""
    raw = tensor.detach().reshape(-1).view(torch.uint8)
    return int((raw * torch.arange(1, len(raw) + 1, device=raw.device)).sum())


@dataclasses.dataclass(frozen=True)
class Bench:
    steps: int
    share: float
    peers: list[str]
    # A rehearsal has its own clock, and no values.
    rehearsed: bool

    def measure(self, model: str, peer: str | None = None, budget: int | None = None) -> Outcome:
        gc.collect()
        torch.cuda.empty_cache()
        now = importlib.import_module("rehearsal").now if self.rehearsed else time.perf_counter
        workload = on_gpu(model)
        step: Callable[..., torch.Tensor] = workload.step
        if peer == "checkpoint":
            workload.enable_checkpointing()
        elif peer == "save_on_cpu":
            workload.around_forward = functools.partial(torch.autograd.graph.save_on_cpu, True)
        if budget is not None:
            step = spillway.torch.offload(step, budget)
        losses, seconds = [], []
        for index in range(WARM_UP_STEPS + self.steps):
            if index == 1:  # By now the weights have moved into the budget.
                torch.cuda.reset_peak_memory_stats()
            start = now()
            losses.append(step(*workload.batch).item())
            seconds.append(now() - start)
        memory = torch.cuda.max_memory_allocated() + (budget or 0)
        weights = workload.model.state_dict().values()
        return Outcome(
            workload.description,
            memory,
            statistics.median(seconds[WARM_UP_STEPS:]),
            sum(seconds[:WARM_UP_STEPS]),
            [] if self.rehearsed else [*losses, *map(checksum, weights)],
            step.stats() if isinstance(step, spillway.torch.Offloaded) else None,
        )

    def compare(self, model: str) -> bool:
        """Returns whether Spillway gave the plain run's bits each time."""
        plain = self.measure(model)
        print_row("plain", plain, plain)
        budget = int(self.share * plain.memory)
        offloaded = [self.measure(model, budget=budget)]
        print_row(f"Spillway at {self.share:.0%}", offloaded[0], plain)
        # What lies outside the budget, such as the batch, counts against Spillway too.
        outside = offloaded[0].memory - budget
        for peer in self.peers:
            outcome = self.measure(model, peer)
            print_row(peer, outcome, plain)
            try:
                offloaded.append(self.measure(model, budget=outcome.memory - outside))
                print_row("Spillway at that peak", offloaded[-1], plain)
            except spillway.BudgetError as error:
                print(f"| {plain.description} | Spillway at that peak: {error} |")
        return all(each.checksums == plain.checksums for each in offloaded)


def print_row(way: str, outcome: Outcome, plain: Outcome) -> None:
    predicted = pinned = planned = same = ""
    if stats := outcome.stats:
        if predicted_us := stats.predicted_step_us:
            ratio = outcome.step_seconds * 1e6 / predicted_us
            predicted = f"{predicted_us / 1e3:.0f} ({ratio:.2f})"
        pinned = f"{stats.host_bytes / GIB:.1f}"
        planned = f"{stats.planned_steps} of {stats.planned_steps + stats.on_demand_steps}"
    if plain.checksums:
        same = "yes" if outcome.checksums == plain.checksums else "no"
    print(
        f"| {outcome.description} | {way} | {outcome.memory / GIB:.2f} "
        f"| {outcome.step_seconds * 1e3:.0f} | {outcome.step_seconds / plain.step_seconds:.2f} "
        f"| {predicted} | {outcome.warm_up_seconds:.1f} | {pinned} | {planned} | {same} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--share", type=float, default=0.5, help="of the peak, as the budget")
    parser.add_argument("--steps", type=int, default=7, help="that are timed")
    parser.add_argument("--rehearsed", action="store_true", help="under tools/rehearse")
    flags = parser.parse_args()
    bench = Bench(flags.steps, flags.share, flags.peers, flags.rehearsed)
    if not flags.rehearsed:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}\n")
    print(
        "| model | way | memory, GiB | step, ms | over plain | predicted, ms (step over it) "
        "| warm-up, s | pinned, GiB | planned steps | same bits |\n" + "| --- " * 10 + "|"
    )
    same = [bench.compare(model) for model in flags.models]
    if not all(same):
        raise SystemExit("an offloaded run changed bits")


if __name__ == "__main__":
    main()

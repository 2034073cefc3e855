"""Trains real models on the CPU at half their peak memory, beside checkpointing.

    tools/python benchmarks/torch/train.py [--models resnet50 gpt2]

Each way runs in a process of its own, and the processes take their steps in turn. Memory is the
peak resident set above the idle interpreter.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torchvision
from torch.utils.checkpoint import checkpoint
from transformers import GPT2Config, GPT2LMHeadModel

import spillway.torch

MIB = 2**20
# The first step makes the optimizer's state, the second is recorded, and the third is planned.
WARM_UP_STEPS = 3
# A plain CPU step faults its pages in anew each time. This baseline is spared that, as an arena is.
KEEPING = "plain, keeping freed memory"
DEFAULT_BATCH = {"resnet50": 16, "gpt2": 4}


@dataclasses.dataclass(frozen=True)
class Setup:
    model: str
    batch: int
    swap_dir: str | None
    way: str = "plain"
    budget: int | None = None


@dataclasses.dataclass(frozen=True)
class Outcome:
    memory: int
    digest: str
    stats: spillway.torch.OffloadStats | None


class Trainer:
    """Lives in a worker process."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._idle = setup, status_bytes("VmRSS")
        if setup.way == KEEPING:
            keep_freed_memory()
        torch.manual_seed(0)
        self._losses: list[float] = []
        self._model, self._optimizer = build(setup)
        self._step: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = self._train
        if setup.budget is not None:
            self._step = spillway.torch.offload(self._train, setup.budget, swap_dir=setup.swap_dir)

    def _train(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self._optimizer.zero_grad()
        if self._setup.model == "gpt2":
            loss: torch.Tensor = self._model(inputs, labels=labels).loss
        else:
            loss = torch.nn.functional.cross_entropy(self._model(inputs), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()
        return loss.detach()

    def step(self) -> float:
        """Returns its seconds."""
        count = self._setup.batch
        if self._setup.model == "gpt2":
            inputs = labels = torch.randint(GPT2Config().vocab_size, (count, 256))
        else:
            inputs, labels = torch.randn(count, 3, 224, 224), torch.randint(1000, (count,))
        start = time.perf_counter()
        self._losses.append(self._step(inputs, labels).item())
        return time.perf_counter() - start

    def live_peak(self) -> int:
        """The most bytes that tensors take in two steps, by PyTorch's own count."""
        weights = {p.data_ptr(): p.nbytes for p in self._model.state_dict().values()}
        with torch.autograd.profiler.profile(profile_memory=True) as profile:  # type: ignore[no-untyped-call]
            self.step(), self.step()
        events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
        changes = [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]
        return int(sum(weights.values()) + max(itertools.accumulate(changes)))

    def finish(self) -> Outcome:
        memory = status_bytes("VmHWM") - self._idle
        digest = hashlib.sha256(repr(self._losses).encode())
        for tensor in self._model.state_dict().values():
            digest.update(tensor.clone().numpy().tobytes())
        step = self._step
        stats = step.stats() if isinstance(step, spillway.torch.Offloaded) else None
        return Outcome(memory, digest.hexdigest(), stats)


def build(setup: Setup) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    if setup.model == "gpt2":
        gpt2 = GPT2LMHeadModel(GPT2Config(use_cache=False))
        if setup.way == "checkpoint":
            gpt2.gradient_checkpointing_enable()
        return gpt2, torch.optim.AdamW(gpt2.parameters(), lr=1e-4)
    resnet = torchvision.models.resnet50()
    for block in resnet.modules():
        if setup.way == "checkpoint" and isinstance(block, torchvision.models.resnet.Bottleneck):
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    return resnet, torch.optim.SGD(resnet.parameters(), lr=0.01, momentum=0.9)


def keep_freed_memory() -> None:
    m_trim_threshold, m_mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(m_trim_threshold, -1)
    ctypes.CDLL(None).mallopt(m_mmap_max, 0)


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


@functools.cache
def trainer(setup: Setup) -> Trainer:
    return Trainer(setup)


def step(setup: Setup) -> float:
    return trainer(setup).step()


def live_peak(setup: Setup) -> int:
    return trainer(setup).live_peak()


def finish(setup: Setup) -> Outcome:
    return trainer(setup).finish()


def build_link() -> None:
    """So that no worker's memory includes what compiling it takes."""
    spillway.torch.offload(lambda: None, "1MiB", device="cpu")()


def worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def race(setups: list[Setup], steps: int) -> Iterator[tuple[Setup, float, Outcome]]:
    """Gives each setup's median step."""
    with contextlib.ExitStack() as stack:
        workers = {setup: stack.enter_context(worker()) for setup in setups}
        seconds: dict[Setup, list[float]] = {setup: [] for setup in setups}
        for _ in range(WARM_UP_STEPS + steps):
            for setup in setups:
                seconds[setup].append(workers[setup].submit(step, setup).result())
        for setup in setups:
            median = statistics.median(seconds[setup][WARM_UP_STEPS:])
            yield setup, median, workers[setup].submit(finish, setup).result()


def report(plain: Setup, share: float, steps: int) -> None:
    with worker() as measuring:
        peak = measuring.submit(live_peak, plain).result()
    setups = [plain, dataclasses.replace(plain, way="Spillway", budget=int(share * peak))]
    setups += [dataclasses.replace(plain, way=way) for way in ("checkpoint", KEEPING)]
    rows = list(race(setups, steps))
    _, plain_seconds, reference = rows[0]
    for setup, seconds, outcome in rows:
        budget = swapped = planned = ""
        if setup.budget is not None and outcome.stats is not None:
            budget = f"{setup.budget / MIB:.0f} ({outcome.memory / setup.budget:.3f})"
            swapped = f"{outcome.stats.swapped_out_bytes / MIB / (WARM_UP_STEPS + steps):.0f}"
            planned = f"{outcome.stats.planned_steps} of {WARM_UP_STEPS + steps}"
        print(
            f"| {setup.model}, batch {setup.batch}, {peak / MIB:.0f} MiB live | {setup.way} "
            f"| {outcome.memory / MIB:.0f} | {budget} | {seconds:.3f} "
            f"| {seconds / plain_seconds:.2f} | {swapped} | {planned} "
            f"| {'yes' if outcome.digest == reference.digest else 'no'} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = list(DEFAULT_BATCH)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--share", type=float, default=0.5, help="of the live peak, as the budget")
    parser.add_argument("--steps", type=int, default=5, help="that are timed")
    parser.add_argument("--swap-dir")
    flags = parser.parse_args()
    build_link()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print(
        "| model | way | memory, MiB | budget (memory over it) | step, s | over plain "
        "| MiB stored a step | planned steps | same bits |\n" + "| --- " * 9 + "|"
    )
    for model in flags.models:
        batch = flags.batch or DEFAULT_BATCH[model]
        report(Setup(model, batch, flags.swap_dir), flags.share, flags.steps)


if __name__ == "__main__":
    main()

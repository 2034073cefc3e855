"""Compares captured peaks with PyTorch's profiler, and measures the Llama-2-70B example.

tools/python benchmarks/capture/capture_benchmark.py [--no-llama]
"""

import argparse
import gc
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torchvision
import transformers

import spillway.torch

Step = Callable[[], object]
LLAMA_EXAMPLE = Path(__file__).resolve().parents[2] / "examples/torch/llama_70b.py"
MIB = 1 << 20


def training_step(optimizer: torch.optim.Optimizer, loss: Callable[[], torch.Tensor]) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    return step


def resnet50(batch: int, side: int) -> Step:
    model = torchvision.models.resnet50()
    images, labels = torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return training_step(
        optimizer, lambda: torch.nn.functional.cross_entropy(model(images), labels)
    )


def gpt2(batch: int, sequence: int, **sizes: int) -> Step:
    config = transformers.GPT2Config(**sizes)
    model = transformers.GPT2LMHeadModel(config)
    tokens = torch.randint(config.vocab_size, (batch, sequence))
    optimizer = torch.optim.AdamW(model.parameters())
    return training_step(optimizer, lambda: model(tokens, labels=tokens).loss)


def profiled_peak_bytes(make_step: Callable[[], Step]) -> int:
    """The most live bytes during the second step, run plainly. The model counts too."""
    gc.collect()  # Or the release of an earlier model would be subtracted.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:  # type: ignore[no-untyped-call]
        step = make_step()
        step()
        with torch.profiler.record_function("second step"):
            step()
        del step
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    start = next(event.start_ns() for event in events if event.name() == "second step")
    changes = [event for event in events if event.name() == "[memory]"]
    levels = zip(changes, itertools.accumulate(event.nbytes() for event in changes), strict=True)
    return int(max(level for event, level in levels if event.start_ns() >= start))


def compare_peaks() -> None:
    cases = {
        "ResNet-50, 2 x 224 x 224, SGD": partial(resnet50, 2, 224),
        "ResNet-50, 16 x 224 x 224, SGD": partial(resnet50, 16, 224),
        "GPT-2, 1 x 64 tokens, AdamW": partial(gpt2, 1, 64),
        "GPT-2, 2 x 512 tokens, AdamW": partial(gpt2, 2, 512),
    }
    print("| step on the CPU | ops | profiler's peak | captured peak | difference |")
    print("| --- | --- | --- | --- | --- |")
    for name, make_step in cases.items():
        profiled = profiled_peak_bytes(make_step)
        graph = spillway.torch.capture(make_step())
        print(
            f"| {name} | {graph.op_count} | {profiled / MIB:.1f} MiB "
            f"| {graph.peak_bytes / MIB:.1f} MiB | {graph.peak_bytes / profiled - 1:+.2%} |",
            flush=True,
        )


def measure_llama() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, LLAMA_EXAMPLE], cwd=folder, check=True)
        seconds = time.perf_counter() - start
    resident_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print("| example | time | peak resident memory |")
    print("| --- | --- | --- |")
    print(f"| `{LLAMA_EXAMPLE.name}` | {seconds:.0f} s | {resident_mib:.0f} MiB |\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-llama", action="store_true", help="only compare the peaks")
    # A child's peak starts from its parent's, so the example runs while this process is small.
    if not parser.parse_args().no_llama:
        measure_llama()
    compare_peaks()


if __name__ == "__main__":
    main()

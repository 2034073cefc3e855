"""Rehearses two of the programs in examples/programs on CUDA, plainly and under `spillway exec`.

    tools/rehearse benchmarks/torch/programs_cuda.py

Trainer gets a quarter of its peak. The diffusers pipeline gets the peak that it has with its own
group offloading, on streams. Times are those of the rehearsed clock, and include the first steps.
"""

import json
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parents[2] / "examples/programs"
GIB = 1 << 30


def run_on_rehearsed_clock(script: str) -> None:
    import torch

    import rehearsal

    time.perf_counter = rehearsal.now
    sys.path.insert(0, str(PROGRAMS))
    runpy.run_path(str(PROGRAMS / script), run_name="__main__")
    print(f"peak {torch.cuda.max_memory_allocated()}")


def measure(way: str, program: list[str], budget: int | None = None) -> int:
    """Prints a row, and returns its memory."""
    with tempfile.NamedTemporaryFile("r") as file:
        before = ["-m", "spillway", "exec", f"--budget={budget}", f"--stats={file.name}"]
        command = [sys.executable, *(before if budget else ()), __file__, *program]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0 or not (found := re.search(r"(\S+) s\npeak (\d+)", done.stdout)):
            sys.exit(done.stderr)
        planned = ""
        if budget:
            stats = json.load(file)
            steps = stats["planned_steps"] + stats["on_demand_steps"]
            planned = f"{stats['planned_steps']} of {steps}"
    memory = int(found[2]) + (budget or 0)
    print(f"| {program[0]} | {way} | {memory / GIB:.2f} | {found[1]} | {planned} |", flush=True)
    return memory


def main() -> None:
    import checkpoints

    print("| program | way | memory, GiB | time, s | planned steps |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save_bert(Path(folder), 768, 12)
        program = ["with_trainer.py", f"--model={folder}", "--batch=64", "--length=512"]
        measure("Spillway", program, measure("plain", program) // 4)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save_unet(Path(folder), (320, 640, 1280, 1280), 64)
        program = ["with_diffusers.py", f"--model={folder}", "--batch=8"]
        measure("plain", program)
        peer = measure("group offloading", [*program, "--group-offload"])
        # What PyTorch keeps for cuBLAS lies outside the budget.
        measure("Spillway", program, peer - (64 << 20))


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.argv = sys.argv[1:]
        run_on_rehearsed_clock(sys.argv[0])
    else:
        main()

"""Runs the programs in examples/programs on the CPU, plainly and under `spillway exec`.

    tools/python benchmarks/torch/programs.py [NAME...]

Training gets a quarter of the plain run's peak, or the least budget if that is more. Inference gets
a fifth of its weights, and is also run with its library's own offloading. Memory is counted above
that of the interpreter once it has done the program's imports, and is sampled every 4 ms.
"""

import argparse
import dataclasses
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import checkpoints

import spillway

PROGRAMS = Path(__file__).resolve().parents[2] / "examples/programs"
MIB = 1 << 20

TRAINING = {
    "inline loop": ["inline_loop.py"],
    "accelerate": ["with_accelerate.py"],
    "Lightning": ["with_lightning.py"],
    "Trainer": ["with_trainer.py"],
    "Trainer with LoRA": ["with_trainer.py", "--lora"],
}
# The script, what saves its model, and the flag for the peer.
INFERENCE: dict[str, tuple[str, Callable[[Path], None], str]] = {
    "generate": ("generate.py", lambda to: checkpoints.save_llama(to, 1024, 16), "--disk-offload"),
    "diffusers": (
        "with_diffusers.py",
        lambda to: checkpoints.save_unet(to, (128, 256, 512, 512), 32),
        "--group-offload",
    ),
}


@dataclasses.dataclass
class Run:
    output: str
    anonymous_bytes: int = 0
    resident_bytes: int = 0

    @property
    def digest(self) -> str:
        return self._result()[1]

    @property
    def seconds(self) -> float:
        return float(self._result()[2])

    def _result(self) -> re.Match[str]:
        if (found := re.search(r"digest (\w+) after (\S+) s", self.output)) is None:
            sys.exit(self.output)
        return found


def run(program: Sequence[str], before: Sequence[str] = ()) -> Run:
    command = [sys.executable, *before, str(PROGRAMS / program[0]), *program[1:]]
    result = Run("")
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            sizes = {name: int(kib) << 10 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}
            result.anonymous_bytes = max(result.anonymous_bytes, sizes.get("RssAnon", 0))
            result.resident_bytes = max(result.resident_bytes, sizes.get("VmHWM", 0))
            time.sleep(0.004)
        output.seek(0)
        result.output = output.read()
    return result


def run_within(program: Sequence[str], budget: int) -> tuple[Run, dict[str, int]]:
    """Raises the budget for as long as an op says that it needs more."""
    with tempfile.NamedTemporaryFile("r") as stats:
        while True:
            flags = ["--budget", str(budget), "--stats", stats.name]
            result = run(program, ["-m", "spillway", "exec", *flags])
            if (need := re.search(r"a budget of at least (\S+ \w+)", result.output)) is None:
                return result, json.load(stats)
            budget = (spillway.parse_size(need[1]) // MIB + 1) * MIB


def row(name: str, program: Sequence[str], budget: int | None) -> tuple[str, Run, Run]:
    idle, plain = run([program[0], "--help"]), run(program)
    peak = plain.anonymous_bytes - idle.anonymous_bytes
    limited, stats = run_within(program, budget or peak // 4 // MIB * MIB)
    steps = stats["planned_steps"] + stats["on_demand_steps"]
    cells = [
        name,
        "same" if limited.digest == plain.digest else "DIFFERENT",
        f"{peak / MIB:.0f}",
        f"{stats['budget_bytes'] / MIB:.0f}",
        f"{(limited.anonymous_bytes - idle.anonymous_bytes) / MIB:.0f}",
        f"{(1.1 * stats['budget_bytes']) / MIB + 96:.0f}",
        f"{stats['planned_steps']} of {steps}",
        f"{plain.seconds:.1f}",
        f"{limited.seconds:.1f}",
        f"{limited.seconds / plain.seconds:.2f}",
    ]
    return f"| {' | '.join(cells)} |", idle, limited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=[[], *TRAINING, *INFERENCE])
    names = parser.parse_args().names or [*TRAINING, *INFERENCE]
    print(
        "| program | bits | plain peak, MiB | budget | peak | allowed | planned steps "
        "| plain, s | limited, s | ratio |\n| --- | --- |" + " --: |" * 8
    )
    for name in names:
        if name in TRAINING:
            print(row(name, TRAINING[name], None)[0], flush=True)
            continue
        script, save, peer_flag = INFERENCE[name]
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder))
            weights = sum(file.stat().st_size for file in Path(folder).rglob("*.safetensors"))
            program = [script, "--model", folder]
            text, idle, limited = row(name, program, weights // 5 // MIB * MIB)
            peer = run([*program, peer_flag])
        print(text)
        for label, each in ("Spillway", limited), (peer_flag, peer):
            resident = (each.resident_bytes - idle.resident_bytes) / MIB
            anonymous = (each.anonymous_bytes - idle.anonymous_bytes) / MIB
            print(
                f"  {label}: {each.seconds:.1f} s, in {resident:.0f} MiB resident, "
                f"of which {anonymous:.0f} anonymous",
                flush=True,
            )


if __name__ == "__main__":
    main()

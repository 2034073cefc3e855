"""Ordinary programs run on CUDA under `spillway exec`. A fault makes their exit status 3."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch

import spillway.torch

ROOT = Path(__file__).resolve().parents[2]
GIB = 1 << 30


def run_under_exec(folder: Path, *arguments: str) -> Any:
    command = [sys.executable, "-m", "spillway", "exec", "--stats=stats.json", *arguments]
    one_gpu = os.environ | {"SPILLWAY_REHEARSAL_GPUS": "1"}
    done = subprocess.run(
        command, cwd=folder, env=one_gpu, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "stats.json").read_text())


@pytest.mark.parametrize(
    ("saving", "program", "budget"),
    [
        ("save_bert(here, 256, 4)", "with_trainer.py", "128MiB"),
        ("save_unet(here, (64, 128, 128), 32)", "with_diffusers.py", "16MiB"),
    ],
)
def test_its_steps_follow_plans(tmp_path: Path, saving: str, program: str, budget: str) -> None:
    code = f"import checkpoints; here = checkpoints.Path({str(tmp_path)!r}); checkpoints.{saving}"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "benchmarks/torch", check=True)
    script = str(ROOT / "examples/programs" / program)
    stats = run_under_exec(tmp_path, f"--budget={budget}", script, "--model=.")
    assert stats["planned_steps"] >= 0.75 * (stats["planned_steps"] + stats["on_demand_steps"])
    assert stats["swapped_in_bytes"] > 0
    assert stats["peak_unmanaged_bytes"] == stats["disk_bytes"] == 0


def test_by_default_it_takes_what_the_card_has_free(tmp_path: Path) -> None:
    (tmp_path / "program.py").write_text(
        "import torch\n"
        "assert not torch.cuda.is_initialized()\n"
        "layer = torch.nn.Linear(1024, 1024).cuda()\n"
        "for _ in range(5): layer(torch.ones(64, 1024, device='cuda')).sum().backward()\n"
    )
    stats = run_under_exec(tmp_path, "program.py")
    assert 72 * GIB < stats["budget_bytes"] < 78 * GIB
    assert stats["peak_device_bytes"] > 8 << 20
    assert (stats["fitting_steps"], stats["swapped_out_bytes"]) == (5, 0)


def test_data_parallel_is_refused_by_name() -> None:
    with spillway.torch.limit("64MiB", quiet=True):
        model = torch.nn.DataParallel(torch.nn.Linear(64, 64).cuda())
        with pytest.raises(spillway.UnsupportedError, match="torchrun"):
            model(torch.ones(4, 64))

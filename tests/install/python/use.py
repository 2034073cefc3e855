"""Uses an installed package as a user would, in a folder that has tiny.json and model.onnx.

    python use.py FOLDER... [--torch before|after]

No file may be loaded from the folders.
"""

import argparse
import importlib
import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path


def use_torch() -> None:
    torch = importlib.import_module("torch")
    assert torch.ones(3).sum().item() == 3
    import spillway.torch

    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
    graph = spillway.torch.capture(lambda: model(torch.ones(8, 64)).sum().backward())
    assert spillway.plan(graph, "70%").h2d_bytes > 0


def use_spillway() -> None:
    import spillway

    assert Path(spillway.__file__).is_relative_to(sys.prefix)
    assert spillway.__version__ == importlib.metadata.version("spillway")
    assert (spillway._native.INCLUDE_PATH / "spillway/spillway.h").is_file()
    plan = spillway.plan(spillway.load("tiny.json"), "50%")
    assert plan.arena_bytes <= plan.peak_bytes / 2 and plan.d2h_bytes > 0
    command = Path(sys.prefix, "bin/spillway")
    said = subprocess.check_output([command, "plan", "tiny.json", "--budget=50%", "--json"])
    assert json.loads(said)["step_us"] == plan.step_us
    sweep = spillway.sweep("model.onnx", dims={"batch": [1, 2], "sequence": 8}, points=2)
    spillway.report(sweep, "sweep.html")
    assert "batch=2" in Path("sweep.html").read_text()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--torch", choices=["before", "after"])
    options = parser.parse_args()
    if options.torch == "before":
        use_torch()
    use_spillway()
    if options.torch == "after":
        use_torch()
        use_spillway()
    try:
        importlib.import_module("spillway.torch")
    except ModuleNotFoundError as error:
        assert not options.torch and "needs PyTorch" in str(error), error
    else:
        assert options.torch
    loaded = Path("/proc/self/maps").read_text()
    assert not [folder for folder in options.folders if f" {folder}/" in loaded]


if __name__ == "__main__":
    main()

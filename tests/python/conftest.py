import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail instead of skipping")


def pytest_sessionstart(session):
    if session.config.getoption("require_gpu") and not torch.cuda.is_available():
        pytest.exit("PyTorch finds no GPU", returncode=1)


@pytest.fixture(scope="session")
def tiny_path():
    return ROOT / "examples/graphs/tiny.json"


@pytest.fixture(scope="session")
def resnet_path():
    return ROOT / "examples/graphs/resnet50-train.json.gz"


@pytest.fixture(scope="session")
def onnx_path():
    """One layer, with the dimensions `batch` and `sequence`."""
    return ROOT / "fuzz/seeds/onnx/BindsDimensionsAndKeepsNames.onnx"


@pytest.fixture(scope="session")
def command():
    """Runs the `spillway` command, and returns what it prints: parsed, if that is JSON."""

    def run(*arguments):
        words = [sys.executable, "-m", "spillway", *map(str, arguments)]
        output = subprocess.check_output(words, text=True)
        return json.loads(output) if "--json" in arguments else output

    return run

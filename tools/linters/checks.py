"""What the linters share: running a tool, and where the tools and their results are."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(sys.executable).parent
CACHE = Path(os.environ["SPILLWAY_CACHE"]) / "lint-results"


@dataclass
class Check:
    tool: str | Path
    arguments: list[str]

    def run(self, quietly: bool = False) -> bool:
        done = subprocess.run(
            [TOOLS / self.tool, *self.arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode != 0 and not quietly:
            print(f"{self.tool} failed:\n{done.stdout}", flush=True)
        return done.returncode == 0


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def torch_environment() -> str:
    """It is large, so it is installed only when needed."""
    script = "source bazel/conda.sh && conda_environment bazel/environments/torch.txt"
    return output_of("bash", "-c", script).strip()

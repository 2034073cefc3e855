"""Plans a model's step in less device memory than it wants.

    graph = spillway.load("resnet50-train.json.gz")
    plan = spillway.plan(graph, "50%")
    print(plan.step_us, plan.bound_us)
    spillway.report(spillway.sweep(graph), "sweep.html")

`spillway.torch` has what needs PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

from spillway._errors import (
    BudgetError,
    Error,
    InvalidArgumentError,
    UnavailableError,
    UnsupportedError,
)
from spillway._graph import Graph, LiveTensor, load
from spillway._hardware import Hardware
from spillway._native import VERSION as __version__
from spillway._plan import Plan, plan
from spillway._report import report
from spillway._sizes import parse_size
from spillway._sweep import Largest, Sweep, SweepRow, largest, sweep

__all__ = [
    "BudgetError",
    "Error",
    "Graph",
    "Hardware",
    "InvalidArgumentError",
    "Largest",
    "LiveTensor",
    "Plan",
    "Sweep",
    "SweepRow",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "largest",
    "load",
    "parse_size",
    "plan",
    "report",
    "sweep",
]

if TYPE_CHECKING:
    from spillway import torch as torch
else:

    def __getattr__(name):
        """Imports `spillway.torch`, and with it PyTorch, on first use."""
        if name == "torch":
            return importlib.import_module("spillway.torch")
        raise AttributeError(f"module 'spillway' has no attribute {name!r}")

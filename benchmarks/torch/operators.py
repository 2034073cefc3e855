"""Lists the operators whose bits change under offloading, from PyTorch's own database of them.

    tools/python benchmarks/torch/operators.py [NAME...]

Each sample runs forward and backward, on demand and then on a plan, with the arena emptied in
between, over a link so slow that results are recomputed. It needs `pip install expecttest`.
"""

import collections
import functools
import itertools
import sys
import warnings
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import spillway.torch
from spillway.torch._offload import _step

SAMPLES = 3
BUDGET = 4 * 2**20
# Each with whether autocast is on.
PRECISIONS = (torch.float32, False), (torch.complex64, False), (torch.float32, True)


def run(operator: Any, sample: Any, autocast: bool) -> list[bytes]:
    torch.manual_seed(0)
    given = sample.input, sample.args, sample.kwargs
    leaves = [t for t in tree_leaves(given) if isinstance(t, torch.Tensor) and t.requires_grad]
    first, args, kwargs = tree_map_only(torch.Tensor, torch.clone, given)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        returned = operator.op(first, *args, **kwargs)
    results = [each for each in tree_leaves(returned) if torch.is_tensor(each)]
    torch.empty(BUDGET, dtype=torch.uint8)
    if tracked := [each for each in results if each.requires_grad]:
        seeds = [torch.randn_like(each) for each in tracked]
        results += torch.autograd.grad(tracked, leaves, seeds, allow_unused=True)
    return [repr(each.tolist()).encode() for each in results if each is not None]


def verdict(step: Any, *case: Any) -> str:
    try:
        expected = run(*case)
        if any(run(*case) != expected for _ in range(2)):
            return "not deterministic without offloading"
    except Exception:
        return "fails without offloading"
    try:
        same = all(step(*case) == expected for _ in range(3))
    except spillway.UnsupportedError:
        return "refused"
    except Exception as error:
        return f"fails with {str(error)[:80]!r}"
    return "same" if same else "differs"


def main() -> None:
    warnings.simplefilter("ignore")
    _step.SMALLEST_MANAGED_BYTES = 1  # The samples are tiny.
    offload = functools.partial(
        spillway.torch.offload, budget=BUDGET, host_budget="1GiB", hardware="h100-pcie5@1MB/s"
    )
    keeper = offload(lambda: None)
    keeper()
    names: dict[str, set[str]] = collections.defaultdict(set)
    counts: collections.Counter[str] = collections.Counter()
    operators: list[Any] = list(op_db)
    for operator, (dtype, autocast) in itertools.product(operators, PRECISIONS):
        wanted = operator.name in sys.argv or len(sys.argv) == 1
        if not wanted or "empty" in operator.name or not operator.supports_dtype(dtype, "cpu"):
            continue
        differentiable = operator.supports_autograd
        differentiable &= dtype in operator.supported_backward_dtypes("cpu")
        samples = list(operator.sample_inputs("cpu", dtype, requires_grad=differentiable))
        for sample in samples[:: max(1, len(samples) // SAMPLES)][-SAMPLES:]:
            said = verdict(offload(run), operator, sample, autocast)
            names[said].add(operator.name)
            counts[said] += 1
    print(f"PyTorch {torch.__version__}; {keeper.stats().recomputed_ops} ops were recomputed\n")
    print("| verdict | samples | operators |\n| --- | --- | --- |")
    for said, count in counts.most_common():
        listed = len(names[said]) if said == "same" else ", ".join(sorted(names[said]))
        print(f"| {said} | {count} | {listed} |")


if __name__ == "__main__":
    main()

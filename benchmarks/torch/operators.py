"""Lists the operators whose bits change under offloading, from PyTorch's own database of them.

    tools/python benchmarks/torch/operators.py [NAME...]

Samples run with a backward pass, with forward-mode AD and under inference_mode. Each runs on demand
and then on a plan, with the arena emptied halfway, over a link so slow that results are recomputed.
It needs `pip install expecttest`.
"""

import collections
import dataclasses
import functools
import itertools
import sys
import warnings
from typing import Any, Literal

import torch
from torch.autograd import forward_ad
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import spillway.torch
from spillway.torch._offload import _viewers

SAMPLES = 3
BUDGET = 4 * 2**20


@dataclasses.dataclass(frozen=True)
class Way:
    dtype: torch.dtype = torch.float32
    autocast: bool = False
    derivative: Literal["backward", "forward", "none"] = "backward"

    def differentiates(self, operator: Any) -> bool:
        if self.derivative == "forward":
            return bool(operator.supports_forward_ad)
        backward = self.dtype in operator.supported_backward_dtypes("cpu")
        return self.derivative == "backward" and operator.supports_autograd and backward


WAYS = (
    Way(),
    Way(torch.complex64),
    Way(autocast=True),
    Way(derivative="forward"),
    Way(derivative="none"),
)


def with_tangent(tensor: torch.Tensor) -> torch.Tensor:
    primal = tensor.detach().clone()
    if not tensor.requires_grad:
        return primal
    return forward_ad.make_dual(primal, torch.randn_like(primal))  # type: ignore[no-untyped-call, no-any-return]


def run(operator: Any, sample: Any, way: Way) -> list[bytes]:
    torch.manual_seed(0)
    given = sample.input, sample.args, sample.kwargs
    leaves = [t for t in tree_leaves(given) if isinstance(t, torch.Tensor) and t.requires_grad]
    copy = with_tangent if way.derivative == "forward" else torch.clone
    with (
        torch.inference_mode(way.derivative == "none"),
        forward_ad.dual_level(),
        torch.autocast("cpu", torch.bfloat16, enabled=way.autocast),
    ):
        first, args, kwargs = tree_map_only(torch.Tensor, copy, given)
        returned = operator.op(first, *args, **kwargs)
        results = [each for each in tree_leaves(returned) if torch.is_tensor(each)]
        if way.derivative == "forward":
            results += [forward_ad.unpack_dual(each).tangent for each in results]  # type: ignore[no-untyped-call]
    torch.empty(BUDGET, dtype=torch.uint8)
    if way.derivative == "backward" and (tracked := [t for t in results if t.requires_grad]):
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
    _viewers.SMALLEST_MANAGED_BYTES = 1  # The samples are tiny.
    offload = functools.partial(
        spillway.torch.offload, budget=BUDGET, host_budget="1GiB", hardware="h100-pcie5@1MB/s"
    )
    keeper = offload(lambda: None)
    keeper()
    names: dict[str, set[str]] = collections.defaultdict(set)
    counts: collections.Counter[str] = collections.Counter()
    operators: list[Any] = list(op_db)
    for operator, way in itertools.product(operators, WAYS):
        wanted = operator.name in sys.argv or len(sys.argv) == 1
        if not wanted or "empty" in operator.name or not operator.supports_dtype(way.dtype, "cpu"):
            continue
        differentiable = way.differentiates(operator)
        if way.derivative == "forward" and not differentiable:
            continue
        samples = list(operator.sample_inputs("cpu", way.dtype, requires_grad=differentiable))
        for sample in samples[:: max(1, len(samples) // SAMPLES)][-SAMPLES:]:
            said = verdict(offload(run), operator, sample, way)
            names[said].add(operator.name)
            counts[said] += 1
    recomputed = keeper.stats().recomputed_ops
    if recomputed == 0 and len(sys.argv) == 1:
        raise SystemExit("no op was recomputed, so the plans were not put to the test")
    print(f"PyTorch {torch.__version__}; {recomputed} ops were recomputed\n")
    print("| verdict | samples | operators |\n| --- | --- | --- |")
    for said, count in counts.most_common():
        listed = len(names[said]) if said == "same" else ", ".join(sorted(names[said]))
        print(f"| {said} | {count} | {listed} |")


if __name__ == "__main__":
    main()

"""PyTorch's own ops, with kernels that torch.library has put in the place of theirs."""

import contextlib

import pytest
import torch
from twins import RECOMPUTING, assert_same

from spillway import UnsupportedError
from spillway.torch import offload

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*[Oo]verrid")


@contextlib.contextmanager
def overriding(name, kernel):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, kernel, "CPU")
        yield


def check_steps(body, budget, **options):
    step = offload(body, budget, device="cpu", **options)
    for _ in range(5):
        assert_same(body(), step())
    return step.stats()


def noise(rows):
    return torch.randn(rows, 256, generator=torch.Generator().manual_seed(0))


def test_a_kernel_that_mixes_rows_is_not_sliced():
    def body():
        return (noise(450) * 2).tanh().sum()

    assert check_steps(body, "1.5MiB").deferred_ops > 0
    with overriding("tanh", lambda x: x / max(x.max(), -x.min())):
        check_steps(body, "1.25MiB")


def test_a_kernel_runs_once_for_each_call():
    calls = []

    def body():
        calls.clear()
        kept = [noise(64)]
        for _ in range(30):
            kept.append(kept[-1].sinh())
        kept[0][:1, :1].sinh()
        return [each.sum() for each in reversed(kept)], len(calls)

    with overriding("sinh", lambda x: calls.append(None) or x * 0.5 + len(calls)):
        assert check_steps(body, "512KiB", **RECOMPUTING).planned_steps > 0


def test_a_repeat_refuses_a_kernel_that_came_after_the_first_run():
    def body():
        first = noise(64)
        kept = [(first * factor).sinh() for factor in range(30)]
        with overriding("sinh", torch.neg):
            return [each.sum() for each in kept]

    with pytest.raises(UnsupportedError, match=r"aten\.sinh.* another kernel"):
        check_steps(body, "512KiB", **RECOMPUTING)

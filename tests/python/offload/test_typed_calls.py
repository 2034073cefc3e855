"""The ops that reach Spillway without boxing, whose operands it only borrows."""

import contextlib
import weakref

import pytest
import torch
from twins import assert_same

from spillway.torch import offload

# One for each signature.
CALLS = {
    "unary": lambda a, _b: a.exp(),
    "binary": lambda a, b: a @ b,
    "with a number": lambda a, _b: a.pow(3),
    "with a complex number": lambda a, _b: a.pow(2j),
    "scaled": lambda a, b: a.add(b, alpha=0.3),
    "addmm": lambda a, b: a.addmm(a, b, beta=2, alpha=0.5),
    "unary in place": lambda a, _b: a.relu_(),
    "binary in place": lambda a, b: a.mul_(b),
    "fill": lambda a, _b: a.fill_(7),
    "copy": lambda a, b: a.copy_(b),
    "lerp": lambda a, b: a.lerp_(b, 0.1),
    "addcmul": lambda a, b: a.addcmul_(b, b, value=-2),
    "item": lambda a, _b: a[3, 5].item(),
}


def operands(columns=64):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(64, 64, generator=generator), torch.randn(64, columns, generator=generator)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("boxed", [False, True], ids=["from C++", "through a mode"])
def test_a_call_gives_the_same_bytes_and_keeps_no_operand(call, boxed):
    class Passing(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
            return op(*args, **(kwargs or {}))

    def body():
        a, b = operands()
        with Passing() if boxed else contextlib.nullcontext():
            result = call(a, b)
        alive = [weakref.ref(a), weakref.ref(b)]
        values = [result is a, a.clone(), b.clone(), torch.as_tensor(result).clone()]
        del a, b, result
        return values, [each() is None for each in alive]

    step = offload(body, "1MiB", device="cpu")
    for _ in range(3):
        values, freed = step()
        assert_same(body()[0], values)
        assert freed == [True, True]
    assert step.stats().planned_steps > 0


def test_a_call_that_fails_leaves_its_operands_as_they_were():
    def body():
        a, b = operands(columns=48)
        for failing in a.add, a.mul_:
            with pytest.raises(RuntimeError, match="must match"):
                failing(b)
        del failing
        return a, b, a._use_count(), b._use_count()

    assert_same(body(), offload(body, "1MiB", device="cpu")())


def test_numbers_keep_their_kind_and_all_their_bits():
    def body():
        large = torch.full((1024,), 2**64 - 1, dtype=torch.uint64)
        flags, waves = torch.ones(8192, dtype=torch.bool), torch.full((1024,), 1 - 2j)
        return repr([each[7].item() for each in (large, flags, waves)])

    assert offload(body, "1MiB", device="cpu")() == body()

"""A recomputation changes nothing that the program can see, even when it fails."""

import contextlib
import functools

import pytest
import torch
from twins import RECOMPUTING, Twins, assert_same, mlp, vectors

import spillway
from spillway.torch import offload


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_recomputation_that_fails_spares_the_model_and_is_not_tried_again():
    def train(twin, inputs, _):
        overrides.close()
        twin.optimizer.zero_grad()
        twin.held = [inputs @ twin.model[0].weight]
        for _ in range(40):
            twin.held.append(torch.special.i0e(twin.held[0].detach()))
        if armed:
            # No repeat runs a kernel that has come since the op's first run.
            library = overrides.enter_context(torch.library._scoped_library("aten", "IMPL"))
            library.impl("special_i0e", torch.tanh, "CPU")
        loss = sum(twin.held.pop().square().mean() for _ in range(len(twin.held)))
        loss.backward()
        twin.optimizer.step()

    armed = False
    with contextlib.ExitStack() as overrides:
        twins = Twins(lambda: mlp(1), "1.5MiB", train, **RECOMPUTING)
        before = twins.run(vectors, steps=3).planned_steps
        armed = True
        with pytest.raises(spillway.Error, match="another kernel"):
            twins.step(*vectors(0))
        assert_same(twins.plain.model.state_dict(), twins.offloaded.model.state_dict())
        with pytest.raises(spillway.Error, match="has no value"):
            [each.sum() for each in twins.offloaded.held]
        assert twins.run(vectors, steps=4).planned_steps > before


def test_denormal_numbers_are_flushed_as_they_were_at_first():
    def step():
        tiny = torch.full((4096,), 1e-30)
        torch.set_flush_denormal(True)
        flushed = [tiny * 1e-10 for _ in range(24)]
        torch.set_flush_denormal(False)
        return [each.count_nonzero().item() for each in flushed]

    offloaded = offload(step, "128KiB", **RECOMPUTING)
    assert [offloaded() for _ in range(3)] == [step()] * 3
    assert offloaded.stats().recomputed_ops > 0


def test_quantized_values_are_swapped():
    def step():
        values = torch.linspace(-1, 1, 16384)
        kept = [torch.quantize_per_tensor(values * k, 0.1, 0, torch.qint8) for k in range(32)]
        return sum(each.dequantize() for each in kept)

    offloaded = offload(step, "384KiB", **RECOMPUTING)
    for _ in range(3):
        assert_same(step(), offloaded())


def test_a_foreach_optimizer_advances_versions():
    def stale(twin, inputs, _):
        result = twin.model(inputs)
        result.square().mean().backward(retain_graph=True)
        twin.optimizer.step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.mean().backward()
        twin.optimizer.zero_grad()
        return [each._version for each in twin.model.parameters()]

    Twins(mlp, "1.5MiB", stale, functools.partial(torch.optim.AdamW, foreach=True)).run(vectors)


def test_a_foreach_op_may_start_with_a_number():
    def step():
        return torch._foreach_pow(2.0, [torch.full((4096,), float(k)) for k in range(8)])

    assert_same(step(), offload(step, "1MiB")())

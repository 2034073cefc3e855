"""The same comparisons on a GPU, where there is one. They are in the bundle too."""

import copy
import functools

import pytest
import torch
from torch import nn
from twins import Twins, assert_same, convnet, images, mlp, vectors

import spillway.torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(autouse=True)
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def on_gpu(batch):
    return lambda index: [each.cuda() for each in batch(index)]


def test_swapping_to_pinned_memory_with_evaluation_in_between():
    twins = Twins(lambda: mlp(32).cuda(), "8MiB")
    assert twins.run(on_gpu(vectors)).planned_steps == 3
    twins.both(lambda twin: copy.deepcopy(twin.model)(on_gpu(vectors)(0)[0]).detach())
    twins.both(lambda twin: [p.data.mul_(0.5) for p in twin.model.parameters()])
    twins.run(on_gpu(vectors), steps=2)


def test_recomputation_with_dropout_and_batch_norm():
    def large_images(index):
        return [each.repeat(32, *[1] * (each.dim() - 1)).cuda() for each in images(index)]

    twins = Twins(lambda: convnet().cuda(), "80MiB", hardware="h100-pcie5@1MB/s")
    assert twins.run(large_images).recomputed_ops > 0


def test_mixed_precision_with_a_fused_optimizer():
    def step(twin, inputs, labels):
        twin.optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(twin.model(inputs), labels)
        loss.backward()
        twin.optimizer.step()
        return loss.detach()

    fused = functools.partial(torch.optim.AdamW, fused=True)
    assert Twins(lambda: mlp(32).cuda(), "8MiB", step, fused).run(on_gpu(vectors)).planned_steps > 0


def test_a_model_is_loaded_onto_the_disk(tmp_path):
    model = mlp(64)
    inputs = on_gpu(vectors)(0)[0]
    expected = copy.deepcopy(model).cuda()(inputs).detach()
    step = spillway.torch.offload(
        torch.no_grad()(model), "4MiB", device="cuda", host_budget="4MiB", swap_dir=tmp_path
    )
    weights = copy.deepcopy(model.state_dict())
    with step.managing():
        model.cuda()
    for _ in range(3):
        assert_same(expected, step(inputs))
    assert step.stats().disk_bytes > 0
    with step.managing():
        assert_same(weights, {name: each.cpu() for name, each in model.state_dict().items()})


def test_another_stream_is_refused():
    def step():
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.ones(4096, device="cuda")

    with pytest.raises(spillway.UnsupportedError, match="another CUDA stream"):
        spillway.torch.offload(step, "4MiB", device="cuda")()

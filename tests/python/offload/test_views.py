"""Memory that something else can see is never freed or left behind."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.dlpack import to_dlpack
from twins import Twins, assert_same, mlp, train, vectors

from spillway import UnsupportedError
from spillway.torch import offload

pytestmark = pytest.mark.filterwarnings("ignore:.*outside its budget")

VIEWS = {
    "numpy": lambda weight: weight.detach().numpy(),
    "a slice of an array": lambda weight: np.asarray(weight.detach())[:],
    "dlpack": lambda weight: np.from_dlpack(weight.detach()),
    "capsule": lambda weight: torch.from_dlpack(to_dlpack(weight)),
    "a slice of a storage": lambda weight: torch.empty(0).set_(
        weight.untyped_storage()[:], 0, weight.shape
    ),
}


@pytest.mark.parametrize("steps_before", [0, 3])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_follows_its_weight_which_comes_back_once_it_has_gone(view, steps_before):
    twins = Twins(mlp, "1.5MiB")
    for _ in range(steps_before):
        twins.run(vectors, steps=1)
    viewed = VIEWS[view](twins.offloaded.model[0].weight)
    outside = twins.run(vectors, steps=3).unmanaged_bytes
    assert_same(twins.plain.model[0].weight, torch.tensor(viewed.tolist()))
    del viewed
    assert twins.run(vectors, steps=2).unmanaged_bytes == outside - 256 * 256 * 4


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_a_mapped_array_follows_the_weight_that_was_made_of_it(mode, tmp_path):
    twins = Twins(mlp, "1.5MiB")
    weight = twins.offloaded.model[0].weight
    np.save(tmp_path / "weight.npy", weight.detach().clone().numpy())
    array = np.load(tmp_path / "weight.npy", mmap_mode=mode)
    weight.data = torch.from_numpy(array)
    twins.run(vectors, steps=3)
    assert_same(twins.plain.model[0].weight, torch.tensor(array.tolist()))


def test_views_from_before_the_import_are_found(tmp_path):
    script = f"""
import numpy as np, torch
from torch.utils.dlpack import to_dlpack
def network():
    return torch.nn.Sequential(*[torch.nn.Linear(256, 256, bias=False) for _ in range(7)])
model = network()
torch.save(model[2].weight.detach(), "{tmp_path}/weight.pt")
model[2].weight.data = torch.load("{tmp_path}/weight.pt")
views = [
    np.from_dlpack(model[0].weight.detach()),
    torch.from_dlpack(to_dlpack(model[1].weight)),
    model[2].weight.detach().numpy(),
    torch.empty(0).set_(model[3].weight.untyped_storage()[:], 0, (256, 256)),
]
state, graph = model.state_dict(), model[4:](torch.ones(256))

import spillway.torch
views.append(torch.from_dlpack(to_dlpack(model[4].weight.detach())))
views.append(model[5].weight.detach().numpy())
model[6].weight.detach().numpy()
@torch.no_grad()
def double():
    for weight in model.parameters():
        weight.mul_(2)
step = spillway.torch.offload(double, "2MiB")
step()
assert all(view.tolist() == layer.weight.tolist() for view, layer in zip(views, model))
print(step.stats().unmanaged_bytes >> 18)
views.clear()
step()
print(step.stats().unmanaged_bytes >> 18)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["6", "0"], done.stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight[0].apply_(lambda each: each / 2),
        lambda weight: weight.share_memory_().mul_(2),
        lambda weight: weight.untyped_storage().fill_(0),
        lambda weight: weight.untyped_storage().copy_(torch.ones(256, 256).untyped_storage()),
        lambda weight: weight.mul_(weight.untyped_storage()[5] / 256),
        lambda weight: weight.mul_(weight.untyped_storage().data_ptr() != 0),
    ],
    ids=["apply", "share", "fill", "copy", "index", "address"],
)
def test_a_step_may_reach_a_weights_memory_without_an_op(change):
    def changing(twin, *batch):
        loss = train(twin, *batch)
        change(twin.model[0].weight.detach())
        return loss

    Twins(mlp, "1.5MiB", changing).run(vectors, steps=4)


def test_a_profiler_may_start_within_a_step(capfd):
    def profiled(twin, *batch):
        with torch.profiler.profile(record_shapes=True) as profile:
            loss = train(twin, *batch)
        return loss, "aten::addmm" in {each.name for each in profile.events()}

    Twins(mlp, "1.5MiB", profiled).run(vectors, steps=3)
    assert "Exception in RecordFunction" not in capfd.readouterr().err


@pytest.mark.parametrize("option", ["record_shapes", "with_stack", "profile_memory"])
def test_a_profiler_may_run_around_steps(option, capfd):
    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=1)
    with torch.profiler.profile(**{option: True}):
        twins.run(vectors, steps=2)
    assert "Exception in RecordFunction" not in capfd.readouterr().err


def test_a_constant_pointer_is_refused_while_a_profiler_times_ops():
    step = offload(lambda: torch._C._data_address(torch.ones(2048)), "1MiB", device="cpu")
    with torch.profiler.profile(), pytest.raises(UnsupportedError, match="without a PyTorch op"):
        step()


def test_a_lazy_clone_is_a_copy_of_its_own_within_a_step_and_between_steps():
    def clone_and_change(twin):
        part = twin.model[0].weight.detach()[3:, ::2].t()
        clone = torch._lazy_clone(part)
        twin.clones = [*getattr(twin, "clones", []), clone, torch._lazy_clone(clone).add_(1)]
        return twin.clones, clone.stride(), clone.storage_offset()

    def cloning(twin, *batch):
        (gradient,) = torch.autograd.grad(
            torch._lazy_clone(twin.model[0].weight).square().sum(), twin.model[0].weight
        )
        return clone_and_change(twin), gradient, train(twin, *batch)

    twins = Twins(mlp, "1.5MiB", cloning)
    for _ in range(2):
        twins.run(vectors, steps=2)
        twins.both(clone_and_change)


def test_kept_results_take_no_mapping_each():
    def mappings():
        return Path("/proc/self/maps").read_text().count("(deleted)")

    model, inputs = torch.nn.Linear(32, 32).requires_grad_(False), torch.randn(2000, 32, 32)
    step, before = offload(model, "64KiB"), mappings()
    kept = [step(each) for each in inputs]
    assert mappings() - before < 30
    assert_same([model(each) for each in inputs], kept)

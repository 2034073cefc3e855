"""Whatever reaches a tensor, between steps or inside one, finds its value."""

import copy
import gc
import io
import threading
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from twins import RECOMPUTING, Twins, assert_same, convnet, images, mlp, train, vectors

import spillway.torch


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


READERS = {
    "save": lambda model: saved_and_loaded(model.state_dict()),
    "deepcopy": lambda model: copy.deepcopy(model).state_dict(),
    "tolist": lambda model: [p.tolist()[0] for p in model.parameters()],
    "numpy": lambda model: [p.detach().numpy().tobytes() for p in model.parameters()],
    "dlpack": lambda model: torch.from_dlpack(model[0].weight.detach()),
    "capsule": lambda model: torch.from_dlpack(torch.to_dlpack(model[0].weight.detach())),
    "print": lambda model: [str(p) for p in model.parameters()],
    "evaluate": lambda model: model(torch.ones(64, 256)).detach(),
}


@pytest.mark.filterwarnings("error:.*outside its budget")
@pytest.mark.parametrize("host_budget", [None, "1GiB"], ids=["disk", "host"])
def test_reading_between_steps(host_budget):
    twins = Twins(mlp, "1.5MiB", host_budget=host_budget)
    twins.run(vectors, steps=2)
    for read in READERS.values():
        twins.run(vectors, steps=1)
        twins.both(lambda twin, read=read: read(twin.model))
    twins.run(vectors, steps=1)


@pytest.mark.filterwarnings("ignore:.*outside its budget")
@pytest.mark.parametrize("reader", READERS)
def test_reading_inside_a_step(reader):
    def reading(twin, *batch):
        return train(twin, *batch), READERS[reader](twin.model)

    Twins(lambda: mlp(4), "1.5MiB", reading).run(vectors, steps=3)


@pytest.mark.parametrize("host_budget", [None, "1GiB"], ids=["disk", "host"])
@pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])
def test_writing_between_steps(host_budget, training):
    def infer(twin, inputs, _):
        with torch.no_grad():
            return twin.model(inputs)

    def change(twin):
        for parameter in twin.model.parameters():
            parameter.data.mul_(0.5)

    def load(twin):
        twin.model.load_state_dict(mlp().state_dict())
        twin.optimizer.load_state_dict(saved_and_loaded(twin.optimizer.state_dict()))

    def replace(twin):
        twin.model[0].weight.data = torch.randn(256, 256)

    twins = Twins(mlp, "1.5MiB", train if training else infer, host_budget=host_budget)
    for write in change, load, replace:
        twins.run(vectors, steps=3)
        twins.both(write)
    assert twins.run(vectors, steps=3).unmanaged_bytes <= 64 * 256 * 4  # The batch.


def test_an_array_goes_on_sharing_its_tensor_which_comes_back_afterwards():
    twins = Twins(mlp, "1.5MiB")
    batch_bytes = twins.run(vectors, steps=2).unmanaged_bytes
    weight = twins.offloaded.model[0].weight
    array = weight.detach().numpy()
    assert twins.run(vectors, steps=2).unmanaged_bytes == batch_bytes + weight.nbytes
    assert array.tolist() == twins.plain.model[0].weight.tolist()
    del array
    assert twins.run(vectors, steps=2).unmanaged_bytes == batch_bytes


def test_memory_that_numpy_owns_stays_shared_unless_it_is_handed_over():
    array = np.ones((512, 512), np.float32)
    weight = nn.Parameter(torch.from_numpy(array), requires_grad=False)
    step = spillway.torch.offload(lambda: weight.mul_(2).sum(), "3MiB")
    with pytest.warns(UserWarning, match="1.0 MiB outside its budget"):
        step()
    assert (array == 2).all()
    step.manage(weight)
    assert step() == 4 * array.size
    assert step.stats().unmanaged_bytes == 0


def test_what_a_hook_or_a_list_holds_keeps_its_value():
    def keeping(twin, *batch):
        kept = vars(twin).setdefault("kept", [])
        hook = twin.model[4].register_forward_hook(lambda *io: kept.append(io[2].detach()))
        train(twin, *batch)
        hook.remove()
        return kept

    twins = Twins(convnet, "2MiB", keeping, **RECOMPUTING)
    assert twins.run(images, steps=6).planned_steps == 4


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("where", ["forward", "backward", "kernel"])
def test_an_exception_leaves_the_model_usable(where, failure):
    def fail(*_):
        if where == "kernel":
            torch.ones(64, 64)[torch.full((4096,), 64)]
        raise failure

    def attempt(twin):
        kept = []
        hooks = [twin.model[2].register_forward_hook(lambda *io: kept.append(io[2]))]
        if where == "backward":
            hooks.append(twin.model[8].weight.register_hook(fail))
        else:
            hooks.append(twin.model[14].register_forward_hook(fail))
        with pytest.raises((failure, IndexError)):
            twin.step(*images(0))
        for hook in hooks:
            hook.remove()
        return kept

    twins = Twins(convnet, "2MiB", **RECOMPUTING)
    twins.run(images, steps=3)
    twins.both(attempt)
    assert twins.run(images, steps=2).planned_steps == 3


def test_training_and_evaluation_share_their_weights():
    twins = Twins(convnet, "2MiB")
    for twin in twins.plain, twins.offloaded:
        twin.evaluate = torch.no_grad()(lambda inputs, model=twin.model: model.eval()(inputs))
    twins.offloaded.evaluate = spillway.torch.offload(twins.offloaded.evaluate, "2MiB")
    for _ in range(4):
        twins.both(lambda twin: twin.model.train().training)
        twins.run(images, steps=1)
        twins.both(lambda twin: twin.evaluate(images(0)[0]))
    assert twins.step.stats().planned_steps >= 4


def test_steps_with_other_budgets_take_the_weights_over():
    twins = Twins(mlp, "1.5MiB")
    twin = twins.offloaded
    other = spillway.torch.offload(lambda *batch: train(twin, *batch), "2MiB")
    for index in range(5):
        twin.step = other if index % 2 else twins.step
        twins.both(lambda each: each.step(*vectors(0)))


def test_a_model_larger_than_the_budget_is_built_and_loaded_within_it(tmp_path):
    torch.manual_seed(1)
    reference = mlp(16)
    torch.save(reference.state_dict(), tmp_path / "weights.pt")
    step = spillway.torch.offload(torch.no_grad()(lambda inputs: model(inputs)), "1MiB")
    with step.managing():
        model = mlp(16)
        model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True))
    assert step.stats().disk_bytes >= 3 * 2**20
    inputs = torch.randn(64, 256)
    for _ in range(3):
        assert_same(reference(inputs).detach(), step(inputs))
    assert step.stats().planned_steps == 2


def test_weights_that_are_mapped_from_a_file_enter_the_budget(tmp_path):
    torch.save(mlp().state_dict(), tmp_path / "weights.pt")

    def mapped():
        model = mlp()
        model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
        return model

    assert Twins(mapped, "1.5MiB").run(vectors, steps=1).unmanaged_bytes == 64 * 256 * 4


def test_a_method_can_be_offloaded():
    class Doubler:
        def double(self, values):
            return self, values * 2

        double = spillway.torch.offload(double, "1MiB")

    doubler = Doubler()
    assert_same((doubler, torch.full((4096,), 2.0)), doubler.double(torch.ones(4096)))


def test_parameters_that_the_step_hides_are_found_as_they_are_used():
    model = mlp(16)
    hidden = weakref.ref(model)
    inputs = torch.randn(64, 256)
    expected = model(inputs).detach()
    step = spillway.torch.offload(torch.no_grad()(lambda: hidden()(inputs)), "1MiB")
    for _ in range(4):
        assert_same(expected, step())
    assert step.stats().unmanaged_bytes == inputs.nbytes
    assert step.stats().planned_steps == 2


def test_closing_gives_the_tensors_back():
    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=3)
    twins.step.close()
    assert twins.step.stats().disk_bytes == 0
    twins.both(lambda twin: train(twin, *vectors(0)))
    twins.run(vectors, steps=1)


def test_tensors_outlive_their_step_and_take_the_swap_file_with_them(tmp_path):
    def swap_files():
        links = [path for path in tmp_path.joinpath("/proc/self/fd").iterdir() if path.is_symlink()]
        return [link for link in links if str(link.resolve()).startswith(str(tmp_path))]

    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=3)
    del twins.step, twins.offloaded.step
    gc.collect()
    twins.both(lambda twin: train(twin, *vectors(0)))
    assert len(swap_files()) == 1
    del twins
    gc.collect()
    assert swap_files() == []


def test_a_thread_that_loads_data_meanwhile_is_left_alone():
    stop = threading.Event()
    wrong = []

    def load():
        while not stop.wait(0.001):
            if torch.full((8192,), 3.0).sum() != 3 * 8192:
                wrong.append(True)

    thread = threading.Thread(target=load)
    thread.start()
    try:
        assert Twins(mlp, "1.5MiB").run(vectors, steps=3).planned_steps == 1
    finally:
        stop.set()
        thread.join()
    assert not wrong


@pytest.mark.skipif(not hasattr(torch.jit, "freeze"), reason="this PyTorch cannot freeze a module")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_frozen_script_module_is_a_step():
    model, inputs = torch.jit.freeze(torch.jit.script(mlp(2).eval())), torch.randn(16, 256)
    assert_same(model(inputs), spillway.torch.offload(model, "4MiB")(inputs))


def test_compiled_code_may_call_a_step():
    model, inputs = mlp().requires_grad_(False), torch.randn(16, 256)
    expected, step = model(inputs * 2) + 1, spillway.torch.offload(model, "1MiB")
    compiled = torch.compile(lambda values: step(values * 2) + 1, backend="eager")
    assert_same([expected] * 4, [compiled(inputs) for _ in range(4)])
    assert step.stats().planned_steps > 0


def test_a_step_that_lists_its_values_gets_a_plan():
    def listing(twin, *batch):
        return train(twin, *batch), twin.model[0].weight[0].tolist()

    assert Twins(mlp, "1.5MiB", listing).run(vectors, steps=5).planned_steps == 3

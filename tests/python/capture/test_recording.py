"""What a graph says about a step on real tensors."""

import copy
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import spillway


def network():
    return nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(True), nn.Linear(64, 4))


def training(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@pytest.fixture
def trained(capture):
    model = network()
    return capture(training(model, torch.optim.AdamW(model.parameters())), torch.randn(32, 16))


def test_kinds_and_names(trained):
    expected = {
        "input0": ("INPUT", 32 * 16 * 4),
        "0.weight": ("PARAMETER", 16 * 64 * 4),
        "0.weight.grad": ("GRADIENT", 16 * 64 * 4),
        "0.weight.exp_avg": ("OPTIMIZER_STATE", 16 * 64 * 4),
        "1.running_mean": ("BUFFER", 64 * 4),
        "0/addmm": ("ACTIVATION", 32 * 64 * 4),
        "output": ("OUTPUT", 4),
    }
    found = {name: (trained.tensor(name).kind, trained.tensor(name).bytes) for name in expected}
    assert found == expected
    names = {op.name for op in trained.ops}
    assert {"backward/3/mm", "backward/2/threshold_backward", "optimizer/3.bias/addcdiv_"} <= names
    assert "zeros_like" not in trained.kernels  # The optimizer made its state in the run before.
    assert trained.graph.measured_on == "cpu"


def test_updates_in_place_and_running_statistics(trained):
    relu, norm = trained.op("relu_"), trained.op("native_batch_norm")
    assert relu.reads == relu.writes == norm.writes[:1]
    assert relu.recomputable and norm.recomputable
    statistics = [trained.tensor("1.running_mean"), trained.tensor("1.running_var")]
    update = trained.op("1/update_running_stats")
    assert update.writes == statistics and not update.recomputable
    assert not any(each in statistics for each in norm.reads + norm.writes)
    assert not trained.op("optimizer/0.weight/addcdiv_").recomputable


@pytest.mark.parametrize("warmup", [0, None, 2])
def test_the_model_is_trained_as_by_plain_steps(capture, warmup):
    models = [network()]
    models.append(copy.deepcopy(models[0]))
    captured, plain = (training(each, torch.optim.AdamW(each.parameters())) for each in models)
    x = torch.randn(32, 16)
    assert capture(captured, x, warmup=warmup).tensor("0.bias.exp_avg").kind == "OPTIMIZER_STATE"
    for _ in range(2 if warmup is None else warmup + 1):
        plain(x)
    torch.testing.assert_close(*(each.state_dict() for each in models), rtol=0, atol=0)


def test_views_share_a_tensor_and_reused_addresses_do_not(capture):
    def step(batch):
        for _ in range(5):
            y = batch["x"].t()[1:].exp()
            y[0].zero_()
            torch.zeros_like(y).fill_(2)

    graph = capture(step, batch={"x": torch.ones(8, 8)})
    assert [each.bytes for each in graph.tensors] == [256] + [224] * 10
    assert graph.tensor("batch.x").kind == "INPUT"
    _, partly, like, wholly = graph.ops[:4]
    assert partly.reads == partly.writes
    assert like.reads == wholly.reads == []


def test_tied_weights_are_one_tensor(capture):
    model = nn.Sequential(nn.Embedding(32, 8), nn.Linear(8, 32, bias=False))
    model[1].weight = model[0].weight
    graph = capture(model, torch.arange(4))
    assert [each.name for each in graph.tensors if each.kind == "PARAMETER"] == ["0.weight"]


def test_what_carries_over_is_persistent(capture):
    model, state, history = nn.Linear(8, 8), {"mean": torch.zeros(4, 8)}, []

    def step():
        y = model(torch.tensor([[1.0] * 8] * 4))
        y.sum().backward()
        state["mean"] = torch.lerp(state["mean"], y.detach(), 0.1)
        history.append(y.detach().amax())

    graph = capture(step)
    assert graph.tensor("weight.grad").kind == "BUFFER"
    lerp = graph.op("lerp")
    assert lerp.writes[0] is lerp.reads[0] and lerp.writes[0].kind == "BUFFER"
    assert graph.op("amax").writes[0].kind == "OUTPUT"
    assert graph.op("addmm").reads[1].kind == "INPUT"


def test_every_late_release_is_a_restorable_hold(capture):
    weight = nn.Parameter(torch.ones(64))

    def step():
        kept = torch.full((64,), 1.0)
        brief = torch.arange(64.0)
        loss = (weight + brief + kept).sum()
        del brief
        (loss.expand(4096) * 2).sum().backward()
        weight.grad = None

    graph = capture(step)
    assert graph.tensor("full").held_until == len(graph.ops) - 1
    assert graph.tensor("arange").held_until == graph.kernels.index("sum")
    assert graph.tensor("add").held_until is None
    assert all(each.restorable_hold == (each.held_until is not None) for each in graph.tensors)


def test_gradients_released_after_the_forward_pass_count_toward_the_peak(capture):
    model = nn.Linear(256, 256, bias=False)

    def step(x, late):
        if not late:
            model.zero_grad()
        loss = model(x).sum() + torch.ones(1 << 20).sum()
        model.zero_grad()
        loss.backward()

    early, late = (capture(step, torch.ones(1, 256), late).graph for late in (False, True))
    assert late.peak_bytes - early.peak_bytes == 256 * 256 * 4


def test_gradients_are_summed_in_place_as_without_a_mode(capture):
    def step(x):
        y = x.exp()
        (y.sin() * y.cos()).sum().backward()
        x.grad = None

    total = capture(step, torch.ones(64, requires_grad=True)).op("backward/add")
    assert total.writes == total.reads[:1]


@pytest.mark.parametrize("option", ["foreach", "fused"])
def test_list_optimizers_are_split_by_tensor(capture, option):
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(12)))
    optimizer = torch.optim.AdamW(model.parameters(), **{option: True})
    graph = capture(training(model, optimizer), torch.ones(2, 64))
    assert graph.kernels.count({"foreach": "_foreach_sqrt", "fused": "_fused_adamw_"}[option]) == 12
    assert graph.graph.least_budget_bytes < 5 * 64 * 64 * 4
    assert spillway.plan(graph.graph, "25%", effort=0).d2h_bytes > 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(capture, reentrant):
    model = network()

    def step(x):
        checkpoint(model, x, use_reentrant=reentrant).sum().backward()

    names = {op.name for op in capture(step, torch.ones(4, 16, requires_grad=True)).ops}
    assert {"0/addmm", "checkpoint/0/addmm", "backward/0/mm"} <= names


def test_inference_mode_and_compiled_code_give_the_eager_ops(capture):
    model, x = network().eval(), torch.ones(4, 16)
    expected = capture(torch.no_grad()(lambda x: model(x)), x)
    assert expected.tensor("1.running_var") in expected.op("native_batch_norm").reads
    assert capture(torch.inference_mode()(lambda x: model(x)), x).kernels == expected.kernels
    compiled = torch.compile(lambda x: model(x), fullgraph=True)
    assert capture(torch.no_grad()(compiled), x).kernels == expected.kernels


def test_tensors_that_get_their_storage_from_elsewhere(capture):
    model = nn.Linear(4, 4)

    def step(x):
        shape = torch.empty(2, 4, device="meta").exp().shape
        return model(copy.deepcopy(x) + torch.from_numpy(x.numpy().copy()).view(shape))

    graph = capture(step, torch.ones(2, 4))
    assert graph.graph.measured_on == "cpu"
    assert [each.bytes for each in graph.op("add").reads] == [32, 32]


def test_several_models_are_told_apart(capture):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    graph = capture(lambda x: second(first(x)), torch.ones(2, 4))
    assert [op.name for op in graph.ops] == ["Linear/addmm", "Linear2/addmm"]


@torch.library.custom_op("capture_test::slow", mutates_args=())
def slow(x: torch.Tensor) -> torch.Tensor:
    time.sleep(0.01)
    scratch = torch.zeros(1000)
    return x + scratch[0]


def test_time_and_workspace_are_measured(capture):
    (op,) = capture(slow, torch.ones(4)).ops
    assert op.time_us >= 10_000
    assert [each.bytes for each in op.writes] == [16, 4000]
    assert not op.recomputable
    with torch.profiler.profile():
        assert "Workspace is missing" in capture(slow, torch.ones(4)).graph.description


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("one_rank")
def test_a_collective_pins_its_operands_until_they_are_used(capture):
    def step(x, async_op):
        y = x.exp()
        work = dist.all_reduce(y, async_op=async_op)
        x.sin()
        if work:
            work.wait()
        return y.cos()

    for async_op, length in ((True, 2), (False, 0)):
        # Gloo's thread may still hold the warm-up's buffer, which then comes first in the graph.
        captured = capture(step, torch.ones(4), async_op)
        (pin,) = captured.pins
        assert captured.tensors[pin["tensor"]] is captured.op("exp").writes[0]
        assert pin["first_op"] == captured.kernels.index("exp") + 1
        assert pin["last_op"] == pin["first_op"] + length


@pytest.mark.usefixtures("one_rank")
def test_the_pins_of_collectives_may_overlap(capture):
    def step(x):
        y = x.exp()
        dist.all_reduce(y, async_op=True).wait()
        dist.all_reduce(y)

    captured = capture(step, torch.ones(4))
    start = captured.kernels.index("exp")
    spans = [(pin["first_op"] - start, pin["last_op"] - start) for pin in captured.pins]
    assert spans == [(1, 2), (2, 2)]


@pytest.mark.usefixtures("one_rank")
def test_a_collective_on_state_that_the_step_has_replaced(capture):
    state = {"mean": torch.zeros(4)}

    def step(x):
        state["mean"] = torch.lerp(state["mean"], x, 0.1)
        dist.all_reduce(state["mean"])

    graph = capture(step, torch.ones(4))
    assert graph.tensors[0].kind == "BUFFER"
    assert graph.pins == [{"tensor": 0, "first_op": 1, "last_op": 1}]


@pytest.mark.usefixtures("one_rank")
def test_distributed_data_parallel(capture):
    model = nn.parallel.DistributedDataParallel(network())
    graph = capture(training(model, torch.optim.SGD(model.parameters())), torch.randn(32, 16))
    assert graph.op("allreduce_").writes[0].kind == "BUFFER"
    assert any(pin["last_op"] > pin["first_op"] for pin in graph.pins)
    assert spillway.plan(graph.graph, graph.graph.least_budget_bytes, effort=0).h2d_bytes > 0

"""Real architectures: against PyTorch's profiler, on the meta device, and through the planner."""

import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers

import spillway.torch

ROOT = Path(__file__).resolve().parents[3]
benchmark = runpy.run_path(str(ROOT / "benchmarks/capture/capture_benchmark.py"))
# Sized so that activations are a large part of the peak.
MODELS = {
    "resnet50": partial(benchmark["resnet50"], 4, 160),
    "gpt2": partial(benchmark["gpt2"], 2, 256, n_layer=3, n_embd=128, n_head=4, vocab_size=2000),
}


@pytest.fixture(scope="module", params=MODELS)
def captured(request):
    make_step = MODELS[request.param]
    return make_step, spillway.torch.capture(make_step())


def test_the_peak_is_within_3_percent_of_the_profilers(captured):
    make_step, graph = captured
    assert graph.peak_bytes == pytest.approx(benchmark["profiled_peak_bytes"](make_step), rel=0.03)


def test_the_graph_plans_with_recomputation(captured):
    # Over so slow a link, any op is cheaper than a copy.
    plan = spillway.plan(captured[1], "60%", hardware="h100@1MB/s", effort=0.05)
    assert plan.recomputed_ops > 0


def test_meta_tensors_give_the_same_state(captured):
    make_step, real = captured
    with torch.device("meta"):
        step = make_step()
    modelled = spillway.torch.capture(step)

    def state(graph):
        kinds = ("PARAMETER", "OPTIMIZER_STATE", "BUFFER")
        tensors = (each for each in graph.peak_tensors if each.kind in kinds)
        # On CUDA, the optimizer's step counters stay on the host.
        return {(each.name, each.bytes) for each in tensors if not each.name.endswith(".step")}

    assert state(modelled) == state(real) != set()


def test_meta_tensors_give_the_same_graph_where_cuda_runs_the_same_ops(capture):
    def describe(device):
        with torch.device(device):
            model = torch.nn.Sequential(
                torch.nn.Conv2d(3, 8, 3), torch.nn.GELU(), torch.nn.Flatten()
            )
            x = torch.ones(2, 3, 16, 16)
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, foreach=True)
        graph = capture(benchmark["training_step"](optimizer, lambda: model(x).square().mean()))
        tensors = [each for each in graph.tensors if "workspace" not in each.name]
        ops = [(op.name, op.flops, [each.name for each in op.reads]) for op in graph.ops]
        return ops, [(each.name, each.kind, each.bytes) for each in tensors]

    assert describe("meta") == describe("cpu")


def test_the_llama_example_with_two_layers(tmp_path, monkeypatch):
    full_size = transformers.LlamaForCausalLM.__init__

    def with_two_layers(model, config):
        config.num_hidden_layers = 2
        full_size(model, config)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "__init__", with_two_layers)
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/torch/llama_70b.py"))
    weights = sum(each.nbytes for each in example["model"].parameters())
    assert example["graph"].peak_by_kind["PARAMETER"] == weights
    assert example["graph"].peak_by_kind["OPTIMIZER_STATE"] == pytest.approx(2 * weights)
    assert "guessed" not in example["graph"].description
    assert "LlamaForCausalLM" in (tmp_path / "llama-70b.html").read_text()

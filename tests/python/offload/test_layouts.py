"""Sparse and nested tensors are left to PyTorch, and counted. What is around them is managed."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from twins import Twins, assert_same, mlp, vectors

from spillway.torch import limit, offload

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(in beta state|in prototype stage)"),
    pytest.mark.filterwarnings("ignore:.*outside (the|its) budget"),
]

BUDGET = 2 << 20


def dense(tensor):
    if tensor.is_nested:
        return [each.clone() for each in tensor.unbind()]
    return tensor.to_dense()


def sparse_embedding(kind=nn.Embedding, shape=(128,)):
    table, layers = kind(512, 256, sparse=True), mlp()
    optimizers = torch.optim.SparseAdam(table.parameters()), torch.optim.AdamW(layers.parameters())

    def step():
        for optimizer in optimizers:
            optimizer.zero_grad()
        # The second gradient is added to the first.
        for _ in range(2):
            layers(table(torch.randperm(512)[:128].view(shape))).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
        return [table.weight.detach().clone(), dense(table.weight.grad)]

    return step


def graph_network(layout):
    layers = mlp()
    optimizer = torch.optim.AdamW(layers.parameters())
    edges = (torch.rand(128, 128) > 0.8).float().to_sparse(layout=layout)

    def step():
        optimizer.zero_grad()
        hidden = torch.randn(128, 256)
        for layer in layers[::2]:
            hidden = torch.sparse.mm(edges, layer(hidden)).tanh()
        hidden.square().mean().backward()
        optimizer.step()
        return layers[0].weight.detach().clone()

    return step


def learnt_edges():
    """PyTorch makes a compressed tensor around these values without an op."""
    layers = mlp()
    starts, columns = torch.arange(0, 2049, 16), torch.arange(2048) % 16 * 8

    def step():
        hidden = layers(torch.randn(128, 256)).detach()
        values = hidden[:8].flatten().exp()
        edges = torch.sparse_csr_tensor(starts, columns, values, (128, 128))
        return [edges @ layers(hidden).detach(), dense(edges.t().to_sparse_coo() * 2)]

    return step


def padded_encoder():
    """With so many sequences, the sizes of a nested tensor are large enough to be managed."""
    layer = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
    encoder, head = nn.TransformerEncoder(layer, 2).eval(), mlp()

    @torch.no_grad()
    def step():
        padding = torch.arange(4) >= torch.arange(512).unsqueeze(1) % 4 + 1
        encoded = encoder(torch.randn(512, 4, 64), src_key_padding_mask=padding)
        return head(encoded.flatten(1))

    return step


def nested_layers():
    layers = mlp()

    def step():
        layers.zero_grad()
        rows = [torch.randn(1 + index % 2, 256) for index in range(512)]
        hidden = layers[0](torch.nested.as_nested_tensor(rows)).relu()
        heads = hidden.reshape(512, -1, 2, 128).transpose(1, 2)
        scores = (heads @ heads.transpose(2, 3)).to_padded_tensor(0)
        layers(scores.reshape(-1, 256)).sum().backward()
        return [scores.detach(), layers[0].weight.grad.clone()]

    return step


def jagged_layers():
    layers = mlp()
    optimizer = torch.optim.AdamW(layers.parameters())

    def step():
        optimizer.zero_grad()
        rows = [torch.randn(count, 256) for count in (7, 30, 19)]
        hidden = layers(torch.nested.nested_tensor(rows, layout=torch.jagged))
        hidden.values().square().mean().backward()
        optimizer.step()
        return [dense(hidden.detach()), layers[0].weight.detach().clone()]

    return step


PROGRAMS = {
    "sparse embedding": (sparse_embedding, "sparse"),
    "sparse bags": (lambda: sparse_embedding(nn.EmbeddingBag, (64, 2)), "sparse"),
    "COO": (lambda: graph_network(torch.sparse_coo), "sparse"),
    "CSR": (lambda: graph_network(torch.sparse_csr), "sparse"),
    "CSR of managed values": (learnt_edges, "sparse"),
    "padded encoder": (padded_encoder, "nested"),
    "nested": (nested_layers, "nested"),
    "jagged": (jagged_layers, None),
}


def two_steps_of_each():
    torch.manual_seed(0)
    steps = [make_step() for make_step, _ in PROGRAMS.values()]
    return [step() for step in steps * 2]


@pytest.mark.parametrize("whole_program", [False, True], ids=["offload", "limit"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_same_bits_within_the_budget(name, whole_program):
    make_step, kind = PROGRAMS[name]

    def run(wrap):
        torch.manual_seed(0)
        step = wrap(make_step())
        return step, [step() for _ in range(6)]

    _, expected = run(lambda step: step)
    if whole_program:
        with limit(BUDGET, device="cpu", quiet=True) as managed:
            _, actual = run(lambda step: step)
    else:
        managed, actual = run(lambda step: offload(step, BUDGET))
    stats = managed.stats()
    assert_same(expected, actual)
    assert stats.peak_device_bytes <= BUDGET
    assert stats.swapped_in_bytes > 0 and stats.planned_steps > 0
    if kind is None:
        assert stats.peak_unmanaged_bytes == 0
    else:
        assert f"{kind} tensors are left to PyTorch" in {
            each.reason for each in stats.largest_unmanaged
        }


def test_under_exec(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        f"import sys, torch; sys.path.append({str(Path(__file__).parent)!r}); import test_layouts\n"
        "torch.save(test_layouts.two_steps_of_each(), sys.argv[1])\n"
    )
    command = [sys.executable, "-m", "spillway", "exec", "--device=cpu", f"--budget={BUDGET}"]
    subprocess.run([*command, program, tmp_path / "results.pt"], check=True, timeout=600)
    assert_same(two_steps_of_each(), torch.load(tmp_path / "results.pt"))


def test_a_sparse_tensor_may_be_larger_than_the_budget_and_is_counted():
    matrix = torch.ones(1024, 512).to_sparse()
    step = offload(lambda: matrix * 2, "1MiB")
    assert_same(dense(matrix * 2), dense(doubled := step()))
    stats = step.stats()
    assert stats.unmanaged_bytes == 2 * (doubled.values().nbytes + doubled.indices().nbytes)
    assert stats.largest_unmanaged[0].name == "the indices of a Float sparse tensor of [1024, 512]"


def test_a_sparse_tensor_made_between_steps_keeps_its_managed_values():
    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=3)
    for twin in twins.plain, twins.offloaded:
        values = twin.model[0].weight.detach().view(-1)
        places = torch.arange(len(values)).unsqueeze(0)
        twin.shared = torch.sparse_coo_tensor(places, values, values.shape)
    for _ in range(2):
        twins.run(vectors, steps=2)
        twins.both(lambda twin: dense(twin.shared * 2))


def test_the_scales_of_kept_quantized_tensors_take_no_room_in_the_budget():
    def quantize(scale):
        scales, zeros = torch.full((1024,), scale), torch.zeros(1024, dtype=torch.int32)
        return torch.quantize_per_channel(torch.ones(1024, 8), scales, zeros, 0, torch.qint8)

    step = offload(quantize, "256KiB", device="cpu")
    scales = [1 / (index + 1) for index in range(60)]
    kept = [step(scale) for scale in scales]
    for scale, result in zip(scales, kept, strict=True):
        assert_same(quantize(scale).dequantize(), result.dequantize())

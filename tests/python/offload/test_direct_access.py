"""PyTorch's own functions that reach tensors' bytes without an op."""

import contextlib
import copy
import io

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from twins import Twins, mlp, vectors

pytestmark = pytest.mark.filterwarnings("ignore")


def packed_recurrence(layer, steps, rows):
    inputs = torch.randn(steps, rows, 4, requires_grad=True)
    packed = pack_padded_sequence(inputs, torch.full((rows,), steps))
    padded, lengths = pad_packed_sequence(layer(4, 4)(packed)[0])
    return padded, lengths, torch.autograd.grad(padded.sum(), inputs)


def connectionist_loss(dtype):
    ones = torch.ones(1200, dtype=dtype)
    scores = torch.randn(2, 1200, 4).log_softmax(2)
    return torch.nn.functional.ctc_loss(scores, ones[:, None].long(), ones * 2, ones)


def quantized_by_channel():
    scales, zeros = torch.rand(2000).double() + 0.1, torch.zeros(2000, dtype=torch.long)
    return torch.quantize_per_channel(torch.randn(2000, 4), scales, zeros, 0, torch.qint8)


def saved_as_script(model):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    return torch.jit.load(io.BytesIO(file.getvalue())).state_dict()


FUNCTIONS = {
    "long packed sequences": lambda _: packed_recurrence(torch.nn.GRU, 520, 1),
    "many packed sequences": lambda _: packed_recurrence(torch.nn.LSTM, 2, 600),
    "ctc": lambda _: connectionist_loss(torch.long),
    "ctc with int32": lambda _: connectionist_loss(torch.int32),
    "split": lambda model: model[0].weight.flatten().tensor_split(torch.arange(600))[-2:],
    "generator state": lambda _: torch.set_rng_state(torch.get_rng_state().clone()),
    "copied generator": lambda _: torch.rand(4, generator=copy.deepcopy(torch.Generator())),
    "sobol": lambda _: torch.quasirandom.SobolEngine(32, scramble=True).draw(64),
    "quantized": lambda _: quantized_by_channel().dequantize(),
}
if hasattr(torch.jit, "save"):
    FUNCTIONS["script"] = saved_as_script


@pytest.mark.parametrize("profiled", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_gives_the_plain_bytes_within_a_step(name, profiled):
    def step(twin, inputs, _):
        return twin.model(inputs), FUNCTIONS[name](twin.model)

    with torch.profiler.profile() if profiled else contextlib.nullcontext():
        Twins(mlp, "1.5MiB", step).run(vectors, steps=2)

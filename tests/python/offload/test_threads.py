"""Other threads use a step's tensors, and its generator, at any moment."""

import contextlib
import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from twins import RECOMPUTING, assert_same, mlp, vectors

from spillway.torch import offload


@contextlib.contextmanager
def meanwhile(action):
    """Repeats the action on another thread, at least once, and passes on what it raises."""
    stop = threading.Event()

    def repeat():
        action()
        while not stop.wait(0.0002):
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


@pytest.mark.parametrize(
    "draw",
    [lambda: torch.rand(16), lambda: torch.manual_seed(7)],
    ids=["draws", "seeds"],
)
@pytest.mark.parametrize(
    "dropout",
    [torch.nn.functional.dropout, lambda values, p: torch.native_dropout(values, p, True)[0]],
    ids=["with a generator", "without"],
)
def test_a_thread_that_uses_the_generator_changes_no_recomputed_mask(draw, dropout):
    weight = torch.nn.Parameter(torch.ones(64, 1024))

    def loss_and_gradient():
        weight.grad = None
        loss = sum(dropout(weight, 0.5).sum().double() for _ in range(48))
        loss.backward()
        return loss.item(), weight.grad.double().sum().item()

    step = offload(loss_and_gradient, 6 * weight.nbytes, **RECOMPUTING)
    with meanwhile(draw):
        for _ in range(12):
            loss, gradient = step()
            assert loss == gradient
    assert step.stats().recomputed_ops > 0


def test_a_recomputation_takes_no_number_from_another_thread_and_gives_none_twice():
    weight, drawn = torch.nn.Parameter(torch.ones(64, 1024)), []

    def train():
        weight.grad = None
        sum(torch.native_dropout(weight, 0.5, True)[0].sum() for _ in range(48)).backward()

    step = offload(train, 6 * weight.nbytes, **RECOMPUTING)
    with meanwhile(lambda: drawn.append(torch.randint(2**62, ()).item())):
        for _ in range(12):
            step()
    assert step.stats().recomputed_ops > 0
    assert len(set(drawn)) == len(drawn)


def through_file(state, **options):
    torch.save(state, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()))


READERS = {
    "op": lambda state: {name: each + 0 for name, each in state.items()},
    "save": through_file,
    "legacy save": lambda state: through_file(state, _use_new_zipfile_serialization=False),
    "pickle": lambda state: pickle.loads(pickle.dumps(state)),
    "deepcopy": copy.deepcopy,
    "tolist": lambda state: {name: torch.tensor(each.tolist()) for name, each in state.items()},
    "numpy": lambda state: {name: torch.tensor(each.numpy()) for name, each in state.items()},
}


@pytest.mark.filterwarnings("ignore:.*outside its budget")
@pytest.mark.parametrize("reader", READERS)
def test_a_thread_reads_the_weights_from_before_the_first_step(reader):
    model, inputs = mlp(6).requires_grad_(False), vectors(0)[0]
    state = model.state_dict()
    weights, result = copy.deepcopy(state), model(inputs)
    step = offload(model, "1MiB")
    with meanwhile(lambda: assert_same(dict(weights), dict(READERS[reader](state)))):
        for _ in range(30):
            assert_same(result, step(inputs))
    for _ in range(3):
        step(inputs)
    assert step.stats().unmanaged_bytes == inputs.nbytes


@pytest.mark.filterwarnings("ignore:.*outside its budget")
def test_an_address_holds_for_as_long_as_the_thread_that_asked_for_it():
    model, inputs = mlp(6).requires_grad_(False), vectors(0)[0]
    step, weight = offload(model, "1MiB"), model[0].weight
    step(inputs)
    with ThreadPoolExecutor(1) as pool:
        address = pool.submit(weight.data_ptr).result()
        step(inputs)
        assert weight.data_ptr() == address
        assert step.stats().unmanaged_bytes == inputs.nbytes + weight.nbytes
    step(inputs)
    assert step.stats().unmanaged_bytes == inputs.nbytes


def test_requests_overlap_from_the_first_and_use_their_own_results():
    model, inputs = mlp(8).requires_grad_(False), torch.randn(120, 32, 256)
    expected = [model(each).softmax(-1) for each in inputs]
    step = offload(model, "1MiB")
    with ThreadPoolExecutor(3) as pool:
        assert_same(expected, list(pool.map(lambda each: step(each.clone()).softmax(-1), inputs)))
    assert step.stats().peak_device_bytes <= 2**20


def test_no_write_of_another_thread_is_lost_while_a_tensor_is_taken_over():
    for _ in range(10):
        counter, writes = torch.nn.Parameter(torch.zeros(2**18), requires_grad=False), []
        step = offload(lambda counter=counter: counter.sum(), "4MiB")
        with meanwhile(lambda counter=counter, writes=writes: writes.append(counter.add_(1))):
            step()
        assert_same(torch.full_like(counter, len(writes)), counter)

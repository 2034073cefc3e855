"""Signals and forks."""

import os
import signal

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from twins import RECOMPUTING, Twins, convnet, images, mlp, vectors


@pytest.mark.parametrize("parameter", [-1, 10, 2])
def test_an_interrupt_amid_recomputations_arrives_and_changes_no_value(parameter):
    def keeping(twin, inputs, labels):
        twin.optimizer.zero_grad()
        twin.loss = torch.nn.functional.cross_entropy(twin.model(inputs), labels)
        twin.loss.backward()

    def interrupt(twin):
        weight = list(twin.model.parameters())[parameter]
        hook = weight.register_hook(lambda _: signal.raise_signal(signal.SIGINT))
        with hook, pytest.raises(KeyboardInterrupt):
            twin.step(*images(0))
        return twin.loss.detach()

    twins = Twins(convnet, "2MiB", keeping, **RECOMPUTING)
    assert twins.run(images, steps=3).recomputed_ops > 0
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        twins.both(interrupt)
    finally:
        signal.signal(signal.SIGINT, handler)
    twins.run(images, steps=1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_that_are_forked_inside_the_budget_run_outside_it():
    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=1)
    data = torch.randn(128, 256)

    def collate(rows):
        crowd = [torch.ones(2**17) for _ in range(8)]
        return torch.stack([row for (row,) in rows]) * crowd[0][0]

    def evaluate(model):
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
        with torch.no_grad():
            batches = DataLoader(TensorDataset(data), 64, collate_fn=collate, **options)
            return torch.cat([model(batch) for batch in batches])

    with twins.step.managing():
        actual = evaluate(twins.offloaded.model)
    assert torch.equal(actual, evaluate(twins.plain.model))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_cannot_change_its_parents_tensors():
    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=3)
    child = os.fork()
    if child == 0:
        refused = 0
        try:
            torch.set_num_threads(1)
            for parameter in twins.offloaded.model.parameters():
                try:
                    parameter.data.zero_()
                except RuntimeError as error:
                    refused += "clone it before forking" in str(error)
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) > 0
    twins.run(vectors, steps=1)

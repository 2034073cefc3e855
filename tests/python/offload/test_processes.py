"""Signals and forks."""

import _thread
import contextlib
import copy
import functools
import importlib
import itertools
import operator
import os
import signal
import sys

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from twins import RECOMPUTING, Twins, assert_same, convnet, images, mlp, train, vectors

from spillway.torch import offload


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
@pytest.mark.parametrize("in_step", [False, True], ids=["between steps", "in a step"])
def test_a_forked_child_has_the_tensors_as_they_were_and_to_itself(in_step):
    def fork():
        if (child := os.fork()) != 0:
            return child
        status = 1
        try:
            torch.set_num_threads(1)
            os.read(parent_has_trained, 1)
            assert_same(at_fork, twins.offloaded.model.state_dict())
            for parameter in twins.offloaded.model.parameters():
                parameter.data.zero_()
            status = 0
        finally:
            os._exit(status)

    twins = Twins(mlp, "1.5MiB")
    twins.run(vectors, steps=3)
    at_fork = copy.deepcopy(twins.plain.model.state_dict())
    parent_has_trained, tell_child = os.pipe()
    with twins.step.managing() if in_step else contextlib.nullcontext():
        child = fork()
    twins.both(lambda twin: [each.data.mul_(0.5) for each in twin.model.parameters()])
    twins.run(vectors, steps=3)
    os.write(tell_child, b".")
    assert os.waitpid(child, 0)[1] == 0
    twins.run(vectors, steps=1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_read_earlier_results_while_steps_reuse_the_swap_file():
    model = torch.nn.Linear(256, 256).requires_grad_(False)
    embed = offload(model, "2MiB")
    inputs = torch.randn(24, 256, 256)
    features = [embed(each) for each in inputs]
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    batches = iter(DataLoader(features, batch_size=2, prefetch_factor=1, **options))
    features.clear()
    features.extend(embed(-each) for each in inputs)
    assert_same(torch.stack([model(each) for each in inputs]), torch.cat(list(batches)))


@pytest.mark.parametrize("events", [("call",), ("return", "c_return")])
def test_an_interrupt_at_any_moment_leaves_the_next_step_its_plan(events):
    model, inputs = mlp(2).requires_grad_(False), vectors(0)[0]
    expected, step = model(inputs), offload(model, "1MiB")
    importlib.import_module("torch._dynamo")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for moment in itertools.count():
            seen = itertools.count()

            def interrupt(frame, event, _, seen=seen, moment=moment):
                if event in events and next(seen) == moment:
                    signal.raise_signal(signal.SIGINT)

            for _ in range(2):
                step(inputs)
            kept = None
            try:
                sys.setprofile(interrupt)
                step(inputs)
                sys.setprofile(None)
            except KeyboardInterrupt as error:
                kept = error  # As an interactive session does, with all its frames.
            sys.setprofile(None)
            planned = step.stats().planned_steps
            assert_same(expected, step(inputs))
            assert step.stats().planned_steps == planned + 1
            assert torch._dynamo.eval_frame._stance.stance == "default"
            if kept is None and next(seen) <= moment:
                break
    finally:
        signal.signal(signal.SIGINT, handler)
    assert moment > 20


def test_an_interrupt_ends_the_planning_of_a_step():
    def step(twin, *batch):
        if interrupts and twin is twins.offloaded:
            # Both are C functions, so the handler gets no turn before the first op has planned.
            list(map(operator.call, [interrupts.pop(), functools.partial(torch.ones, 4096)]))
        torch.ones(4096)
        return train(twin, *batch)

    interrupts = []
    twins = Twins(mlp, "1.5MiB", step)
    twins.run(vectors, steps=2)
    plans = twins.step.stats().plans_made
    interrupts.append(_thread.interrupt_main)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            twins.step(*vectors(0))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert twins.step.stats().plans_made == plans
    assert twins.run(vectors, steps=1).plans_made == plans + 1

"""What a step's ops cost in Python, and the graph and the prediction that come of them."""

import json
import sys

import pytest
import torch
from twins import Twins, convnet, images, mlp, vectors

import spillway.torch


def python_calls_in(action):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
    return events.count("call")


def test_no_python_runs_for_an_op():
    def calls_with(ops):
        def chain():
            values = torch.ones(4096)
            for _ in range(ops):
                values = values.sin()

        step = spillway.torch.offload(chain, "1MiB")
        for _ in range(3):
            step()
        assert step.stats().planned_steps > 0
        return python_calls_in(step)

    assert calls_with(1000) < calls_with(10) + 100


def ops_on_large_tensors(graph, path):
    """Without what no op reads, such as workspace, which the two measure in their own ways."""
    graph.save(path)
    saved = json.loads(path.read_text())
    sizes = [int(tensor.get("bytes", 0)) for tensor in saved["tensors"]]
    read = {index for op in saved["ops"] for index in op.get("reads", [])}
    large = {index for index in read if sizes[index] >= 4096}
    numbers = {}

    def described(operands):
        known = [
            (numbers.setdefault(each, len(numbers)), each) for each in operands if each in large
        ]
        return [(number, sizes[each]) for number, each in known]

    ops = [
        (described(op.get("reads", [])), described(op.get("writes", [])), op.get("recomputable"))
        for op in saved["ops"]
    ]
    return [op for op in ops if op[0] or op[1]]


@pytest.mark.parametrize(("model", "batch"), [(mlp, vectors), (convnet, images)])
def test_capture_and_offload_record_the_same_graph(model, batch, tmp_path):
    twins, inputs = Twins(model, "64MiB"), batch(0)
    twins.step.manage(*inputs)
    for _ in range(2):
        twins.step(*inputs)
    captured = spillway.torch.capture(twins.plain.step, *inputs)
    expected = ops_on_large_tensors(captured, tmp_path / "captured.json")
    assert len(expected) > 80
    assert ops_on_large_tensors(twins.step.graph(), tmp_path / "offloaded.json") == expected


def test_the_prediction_is_that_of_the_plan_that_was_followed():
    twins = Twins(mlp, "1.5MiB")
    assert twins.run(vectors, steps=2).predicted_step_us == 0
    assert twins.run(vectors, steps=1).predicted_step_us >= twins.step.graph().compute_us > 0

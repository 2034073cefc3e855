"""Weights that lie in a mapped checkpoint are read from there."""

import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from twins import assert_same, mlp

import spillway
from spillway.torch import offload

WEIGHT_BYTES = 16 * 256 * 256 * 4


def load(path):
    with torch.device("meta"):
        model = mlp(16)
    is_pickle = path.suffix == ".pt"
    state = torch.load(path, mmap=True) if is_pickle else safetensors.torch.load_file(path)
    model.load_state_dict(state, assign=True)
    return model


def save(path, padding=0):
    """The padding moves the tensors to other offsets, and so to other alignments."""
    if path.suffix == ".pt":
        torch.save(mlp(16).state_dict(), path)
    else:
        safetensors.torch.save_file(mlp(16).state_dict(), path, {"padding": " " * padding})
    return path


def resident_bytes_of(path):
    total, inside = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if "-" in line.split()[0]:
            inside = str(path) in line
        elif inside and line.startswith("Rss:"):
            total += int(line.split()[1]) << 10
    return total


@pytest.mark.parametrize(
    ("name", "padding"), [("a.pt", 0), ("a.safetensors", 0), ("a.safetensors", 8)]
)
@torch.no_grad()
def test_they_are_neither_copied_nor_kept_resident(tmp_path, name, padding):
    path = save(tmp_path / name, padding)
    model = load(path)
    # One row takes kernels whose rounding depends on alignment.
    inputs = [torch.randn(rows, 256) for rows in (1, 1, 1, 2, 2, 1)]
    expected = [model(each) for each in inputs]
    step = offload(model, "1MiB")
    assert_same(expected, [step(each) for each in inputs])
    stats = step.stats()
    assert stats.planned_steps > 0
    assert stats.checkpoint_bytes >= WEIGHT_BYTES
    assert stats.swapped_out_bytes == stats.disk_bytes == 0
    assert resident_bytes_of(path) < WEIGHT_BYTES / 2
    # Between steps, and once they are given back.
    assert_same(expected[0], model(inputs[0]))
    step.close()
    assert_same(expected[0], model(inputs[0]))


@pytest.mark.parametrize("padding", [0, 8])
def test_training_changes_them_but_never_the_file(tmp_path, padding):
    path = save(tmp_path / "a.safetensors", padding)
    contents, inputs = path.read_bytes(), torch.randn(1, 256)

    def trained(wrap):
        model = load(path)
        model[0].weight.data[3] += 1  # Its pages then differ from the file's.
        optimizer = torch.optim.SGD(model[4:].parameters(), lr=1)

        def step():
            model(inputs).sum().backward()
            optimizer.step()
            model.zero_grad()

        step = wrap(step)
        for _ in range(4):
            step()
            model[2].weight.data[5] += 1
        return model.state_dict()

    assert_same(trained(lambda step: step), trained(lambda step: offload(step, "2MiB")))
    assert path.read_bytes() == contents


@torch.no_grad()
def test_the_file_may_be_replaced_but_not_changed(tmp_path):
    inputs = torch.randn(4, 256)
    for name, changes in ("replaced", False), ("changed", True):
        path = save(tmp_path / f"{name}.safetensors")
        step = offload(load(path), "1MiB")
        expected = step(inputs).clone()
        if changes:
            with path.open("r+b") as file:
                file.seek(WEIGHT_BYTES // 2)
                file.write(b"other")
            os.utime(path, (0, 0))
            with pytest.raises(spillway.Error, match=r"changed\.safetensors. has changed"):
                step(inputs)
        else:
            save(tmp_path / "new.safetensors").replace(path)
            assert_same(expected, step(inputs))

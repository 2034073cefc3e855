"""Checks the traits against what the ops really do."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from spillway.torch._traits import tensors_in, traits_of

aten = torch.ops.aten


def contents(tensor):
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).clone()


class Audit(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.changed = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        traits = traits_of(op).for_call(args, kwargs)
        operands = list(traits.tensors(args, kwargs))
        before = [contents(tensor) for _, tensor in operands]
        result = op(*args, **kwargs)
        writable = {id(each.untyped_storage()) for name, each in operands if name in traits.written}
        for (name, tensor), old in zip(operands, before, strict=True):
            if not torch.equal(old, contents(tensor)):
                assert id(tensor.untyped_storage()) in writable, (op, name)
                self.changed.add(name)
        if not traits.touches_data:
            storages = {id(tensor.untyped_storage()) for _, tensor in operands}
            assert all(id(each.untyped_storage()) in storages for each in tensors_in(result)), op
        return result


@pytest.mark.parametrize("inference", [False, True])
def test_no_op_changes_or_makes_bytes_undeclared(inference):
    model = torch.nn.Sequential(
        torch.nn.Conv1d(4, 4, 1),
        torch.nn.BatchNorm1d(4),
        torch.nn.RReLU(),
        torch.nn.InstanceNorm1d(4, track_running_stats=True),
        torch.nn.Dropout(inplace=True),
        torch.nn.LSTM(6, 3),
    )
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with torch.inference_mode(inference), Audit() as audit:
        loss = model(torch.randn(2, 4, 6))[0].transpose(0, 2).reshape(-1).square().sum()
        if not inference:
            loss.backward()
            optimizer.step()
    assert {"running_mean", "running_var", "self"} <= audit.changed


def test_only_ops_that_never_copy_leave_data_alone():
    for op in (aten.view.default, aten._unsafe_view.default, aten.t_.default, aten.size.default):
        assert not traits_of(op).touches_data
    for op in (aten.reshape.default, aten.to.dtype, aten.resize_.default, aten.narrow.Tensor):
        assert traits_of(op).touches_data


def test_running_statistics_are_an_input_in_evaluation():
    traits = traits_of(aten.native_batch_norm.default)
    assert traits.for_call([None] * 5 + [True], {}).running_statistics == traits.written != set()
    evaluating = traits.for_call([None] * 5 + [False], {})
    assert evaluating.running_statistics == evaluating.written == set()


def test_repeatability_depends_on_the_device():
    assert traits_of(aten.index_add.default).repeatable("cpu")
    assert not traits_of(aten.index_add.default).repeatable("cuda")
    assert traits_of(aten.native_dropout.default).repeatable("cuda")
    for op in (aten._local_scalar_dense, aten._cudnn_rnn, torch.ops.c10d.allreduce_):
        assert not traits_of(op.default).repeatable("cpu")

"""Each script compares its ranks with the plain run, over gloo on the loopback interface."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef

import spillway.torch


def assert_ranks_agree(count, script, *arguments, launcher=()):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    ranks = subprocess.run(
        [*torchrun, *loopback, *launcher, Path(__file__).with_name(script), *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert ranks.returncode == 0, ranks.stderr
    assert ranks.stdout.count("agrees") == count


def test_two_gloo_ranks_agree_with_the_plain_run():
    assert_ranks_agree(2, "ranks.py")


def test_fsdp2_dtensor_and_checkpoints_agree_with_the_plain_run(tmp_path):
    assert_ranks_agree(2, "sharded_ranks.py", "all", tmp_path)
    launcher = ["-m", "spillway", "exec", "--budget=2MiB", f"--stats={tmp_path}/stats.json"]
    assert_ranks_agree(2, "sharded_ranks.py", "exec", tmp_path, launcher=launcher)
    for name in "stats.json", "stats.rank1.json":
        assert json.loads((tmp_path / name).read_text())["planned_steps"] >= 4


def test_three_data_parallel_ranks_need_no_room_for_their_first_bucket():
    assert_ranks_agree(3, "bucket_ranks.py")


def test_a_collective_between_steps_keeps_no_tensor_alive(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    values = spillway.torch.offload(torch.neg, "1MiB")(torch.ones(4096))
    storage = StorageWeakRef(values.untyped_storage())
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_reduce(values, async_op=True).wait()
    finally:
        # This ends gloo's threads, which have the work for a moment longer.
        dist.destroy_process_group()
    del values
    assert storage.expired()


def test_the_first_fsdp_is_refused_by_name():
    model = type("FullyShardedDataParallel", (torch.nn.Linear,), {})(4, 4)
    with pytest.raises(spillway.UnsupportedError, match=r"FSDP1.*fully_shard"):
        spillway.torch.offload(model, "1MiB")(torch.ones(4))


def test_symmetric_memory_is_refused_by_name():
    with torch.library._scoped_library("symm_mem", "FRAGMENT") as ops:
        ops.define("share(Tensor values) -> ()")
        ops.impl("share", lambda _: None, "CPU")
        step = spillway.torch.offload(torch.ops.symm_mem.share, "1MiB", device="cpu")
        with pytest.raises(spillway.UnsupportedError, match="symmetric memory"):
            step(torch.ones(4))

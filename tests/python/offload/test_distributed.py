import os
import subprocess
import sys
from pathlib import Path


def test_two_gloo_ranks_agree_with_the_plain_run():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    ranks = subprocess.run(
        [*torchrun, *loopback, str(Path(__file__).with_name("ranks.py"))],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert ranks.returncode == 0, ranks.stderr
    assert ranks.stdout.count("agrees, and refuses: FSDP") == 2

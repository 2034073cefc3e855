"""What offloading must do on CUDA, and a CPU cannot show. Any reported fault fails its test."""

import contextlib
import io
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
from rehearsed import MIB, new_stream, run_alone
from torch import nn
from torch.multiprocessing.reductions import reduce_tensor

import rehearsal
import spillway.torch

WIDTH = 1024
# Enough for each of two variants to be recorded, planned, timed again, and then follow the other.
WARM_UP_STEPS = 12


@contextlib.contextmanager
def offloaded(step: Callable[..., Any], budget: int) -> Iterator[Any]:
    managed = spillway.torch.offload(step, budget, device="cuda", hardware="h100")
    try:
        yield managed
    finally:
        managed.close()


def network() -> nn.Module:
    """64 MiB of weights."""
    layers = [(nn.Linear(WIDTH, WIDTH, device="cuda"), nn.Tanh()) for _ in range(16)]
    return nn.Sequential(*[part for layer in layers for part in layer])


def batch() -> torch.Tensor:
    return torch.empty(WIDTH, WIDTH, device="cuda")


def assert_steady(step: Any, run: Callable[[int], object]) -> None:
    for index in range(WARM_UP_STEPS):
        run(index)
    planned = step.stats().planned_steps
    with rehearsal.measure() as steady:
        for index in range(4):
            run(index)
    assert step.stats().planned_steps == planned + 4, step.stats().last_fallback
    counted = steady.counters
    assert counted.h2d_bytes > 0
    assert (counted.device_allocations, counted.device_frees) == (0, 0)
    assert (counted.pinnings, counted.unpinnings) == (0, 0)
    assert counted.host_waits == 0


@pytest.mark.parametrize("zero_first", [True, False])
def test_a_steady_training_step_asks_nothing_of_the_driver(zero_first: bool) -> None:
    model, inputs = network(), batch()
    optimizer = torch.optim.AdamW(model.parameters())

    def train() -> torch.Tensor:
        if zero_first:
            optimizer.zero_grad()
        loss: torch.Tensor = model(inputs).square().mean()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        if not zero_first:
            optimizer.zero_grad()
        return loss.detach()

    with offloaded(train, 128 * MIB) as step:
        assert_steady(step, lambda _: step())


def test_a_side_stream_waits_for_a_small_gradient_that_was_deferred() -> None:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    side = new_stream()

    def train(inputs: torch.Tensor) -> None:
        scale = torch.ones((), device="cuda", requires_grad=True)
        (model(inputs * scale).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        side.wait_stream(torch.cuda.current_stream())
        next(model.parameters()).argmax()
        with torch.cuda.stream(side):
            torch.neg(scale.grad)  # type: ignore[arg-type]
        torch.cuda.current_stream().wait_stream(side)

    with offloaded(train, 64 * MIB) as step:
        for _ in range(4):
            step(batch())
        assert step.stats().deferred_ops > 100


def test_logits_that_fit_only_once_are_sliced() -> None:
    head = nn.Linear(64, 16 * WIDTH, bias=False, device="cuda")
    labels = torch.zeros(WIDTH, dtype=torch.long, device="cuda")

    def train(inputs: torch.Tensor) -> None:
        head.zero_grad()
        nn.functional.cross_entropy(head(inputs), labels).backward()  # type: ignore[no-untyped-call]

    inputs = torch.empty(WIDTH, 64, device="cuda")
    with offloaded(train, 96 * MIB) as step:
        assert_steady(step, lambda _: step(inputs))
        assert step.stats().sliced_ops > 0


def test_a_limit_that_the_card_cannot_give_does_not_stay_in_force() -> None:
    batch()
    with pytest.raises(spillway.BudgetError, match="could not allocate"):
        spillway.torch.limit("1000GiB")
    with spillway.torch.limit(64 * MIB, quiet=True) as limit:
        assert limit.stats().budget_bytes == 64 * MIB


def test_a_limit_that_began_before_cuda_gives_its_budget_back() -> None:
    ended = run_alone("""
        import gc, torch, spillway.torch
        with spillway.torch.limit("60GiB", quiet=True):
            torch.ones(4096, device="cuda")
        gc.collect()
        assert torch.cuda.mem_get_info()[0] > 60 << 30
    """)
    assert ended.returncode == 0, ended.stderr


def test_steady_accumulation_asks_nothing_of_the_driver() -> None:
    model, inputs = network(), batch()
    optimizer = torch.optim.AdamW(model.parameters())

    def train(update: bool) -> None:
        model(inputs).square().mean().backward()
        if update:
            optimizer.step()
            optimizer.zero_grad()

    with offloaded(train, 128 * MIB) as step:
        assert_steady(step, lambda index: step(index % 2 == 1))


def test_steady_inference_asks_nothing_of_the_driver() -> None:
    model, inputs = network().requires_grad_(False), batch()
    with offloaded(lambda: model(inputs).sum(), 40 * MIB) as step:
        assert_steady(step, lambda _: step())


def test_a_prefetcher_on_a_side_stream_does_not_overwrite_its_batch() -> None:
    model = network().requires_grad_(False)
    host = torch.empty(WIDTH, WIDTH, pin_memory=True)
    side = new_stream()

    def infer(inputs: torch.Tensor) -> Any:
        inputs.record_stream(torch.cuda.current_stream())
        return model(inputs).sum()

    def prefetch() -> torch.Tensor:
        with torch.cuda.stream(side):
            return host.cuda(non_blocking=True)

    with offloaded(infer, 40 * MIB) as step:
        upcoming = prefetch()
        for _ in range(WARM_UP_STEPS):
            torch.cuda.current_stream().wait_stream(side)
            current, address = upcoming, upcoming.data_ptr()
            step(current)
            upcoming = prefetch()
            assert upcoming.data_ptr() != address
        assert step.stats().planned_steps > 0


def test_the_stream_may_change_between_steps() -> None:
    model, inputs = network(), batch()
    optimizer = torch.optim.SGD(model.parameters())
    streams = [torch.cuda.current_stream(), new_stream()]

    def train() -> None:
        model(inputs).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    with offloaded(train, 48 * MIB) as step:
        for index in range(WARM_UP_STEPS):
            stream, previous = streams[index % 2], streams[1 - index % 2]
            stream.wait_stream(previous)
            with torch.cuda.stream(stream):
                step()
        streams[0].wait_stream(streams[1])
        assert step.stats().planned_steps > 0


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda weight: weight.cpu(), id="cpu"),
        pytest.param(lambda weight: weight.clone(), id="clone"),
        pytest.param(lambda weight: weight.copy_(torch.ones(weight.shape)), id="load"),
        pytest.param(lambda weight: weight.mul_(2), id="update"),
        pytest.param(lambda weight: torch.save(weight, io.BytesIO()), id="save"),
    ],
)
def test_weights_can_be_used_between_steps(use: Callable[[torch.Tensor], object]) -> None:
    model, inputs = network().requires_grad_(False), batch()
    with offloaded(lambda: model(inputs).sum(), 40 * MIB) as step:
        for _ in range(4):
            step()
        assert step.stats().planned_steps > 0
        for weight in model.parameters():
            use(weight)
        step()
    assert rehearsal.take_faults() == []


@pytest.mark.filterwarnings("ignore:.*outside its budget")
def test_an_address_from_the_array_interface_outlasts_the_next_step() -> None:
    model, inputs = network().requires_grad_(False), batch()

    def addresses() -> list[int]:
        first_weights = list(model.parameters())[:4]
        return [weight.__cuda_array_interface__["data"][0] for weight in first_weights]

    with offloaded(lambda: model(inputs).sum(), 40 * MIB) as step:
        step()
        given = addresses()
        step()
        assert addresses() == given
        assert {rehearsal.place_of(address) for address in given} == {"device"}


def test_a_weight_that_is_shared_with_a_process_stays_on_the_device() -> None:
    model, inputs = network().requires_grad_(False), batch()
    with offloaded(lambda: model(inputs).sum(), 40 * MIB) as step:
        for _ in range(3):
            step()
        weight = next(w for w in model.parameters() if rehearsal.place_of(w.data_ptr()) == "pinned")
        reduce_tensor(weight.detach())  # type: ignore[no-untyped-call]
        address = weight.data_ptr()
        step()
        assert (weight.data_ptr(), rehearsal.place_of(address)) == (address, "device")


def test_tensors_on_the_disk_can_be_used_between_steps(tmp_path: Path) -> None:
    # Copies of this size move their bytes.
    values = [torch.randn(256, 256) for _ in range(16)]
    weights = [nn.Parameter(each.cuda(), requires_grad=False) for each in values]
    step = spillway.torch.offload(
        lambda: [each.sum() for each in weights], "1MiB", host_budget=0, swap_dir=tmp_path
    )
    for _ in range(3):
        step()
    assert step.stats().disk_bytes >= 3 * MIB
    assert all(
        torch.equal(weight.cpu(), value) for weight, value in zip(weights, values, strict=True)
    )
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value.neg_())
    step()
    torch.save(weights, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert all(map(torch.equal, saved, values))
    step.close()
    assert all(
        torch.equal(weight.cpu(), value) for weight, value in zip(weights, values, strict=True)
    )


def test_a_plan_is_made_again_if_the_first_call_was_slow() -> None:
    model, inputs = network().requires_grad_(False), batch()
    loaded = threading.Event()

    @torch.library.custom_op("rehearsal::load_lazily", mutates_args=())
    def load_lazily(tensor: torch.Tensor) -> torch.Tensor:
        if not loaded.is_set():
            time.sleep(0.5)
            loaded.set()
        return tensor.clone()

    with offloaded(lambda: model(load_lazily(inputs)).sum(), 40 * MIB) as step:
        step()
        assert step.graph().compute_us > 500_000
        for _ in range(3):
            step()
        assert step.graph().compute_us < 500_000


def test_a_recurrent_layer_runs_under_autocast() -> None:
    layer, inputs = nn.LSTM(64, 64).cuda(), torch.empty(8, 32, 64, device="cuda")

    def train() -> None:
        with torch.autocast("cuda"):
            loss = layer(inputs)[0].sum()
        loss.backward()
        layer.zero_grad()

    with offloaded(train, 64 * MIB) as step, rehearsal.measure() as steps:
        for _ in range(3):
            step()
    assert steps.calls["cudnnRNNBackwardWeights_v8"] == 3


def test_other_threads_can_ask_the_allocator_while_an_op_is_open() -> None:
    own = batch()
    questions: list[Callable[[], object]] = [
        torch.cuda.memory_allocated,
        torch.cuda.reset_peak_memory_stats,
        torch.cuda.memory_snapshot,
        torch.cuda.get_allocator_backend,
        torch.cuda.get_per_process_memory_fraction,
        torch.accelerator.memory_allocated,
        own.untyped_storage()._share_cuda_,
    ]
    errors: list[Exception | None] = []

    def ask() -> None:
        for question in questions:
            try:
                question()
                errors.append(None)
            except Exception as error:
                errors.append(error)

    @torch.library.custom_op("rehearsal::ask_meanwhile", mutates_args=())
    def ask_meanwhile(tensor: torch.Tensor) -> torch.Tensor:
        thread = threading.Thread(target=ask)
        thread.start()
        thread.join()
        return tensor.clone()

    with offloaded(ask_meanwhile, 40 * MIB) as step:
        step(batch())
    assert errors == [None] * len(questions)


_PRELUDE = """
    import faulthandler, torch, rehearsal, spillway.torch
    from torch import nn
    def network(): return nn.Sequential(*[nn.Linear(256, 256) for _ in range(32)]).cuda()
    def offload(step, budget, **more):
        return spillway.torch.offload(step, budget, device="cuda", hardware="h100", **more)
"""


def printed_by(script: str, **variables: str) -> str:
    done = run_alone(_PRELUDE + script, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_swap_file_makes_no_context_on_another_gpu(tmp_path: Path) -> None:
    script = f"""
    torch.cuda.set_device(1)
    step = offload(network().requires_grad_(False), "2MiB", host_budget=0, swap_dir="{tmp_path}")
    for _ in range(3): step(torch.empty(64, 256, device="cuda"))
    print(list(rehearsal.contexts()), rehearsal.counters().d2h_bytes > 0)
    """
    assert printed_by(script) == "[1] True"


def test_an_offloaded_call_inside_a_checkpoint_does_not_deadlock() -> None:
    script = """
    from torch.utils.checkpoint import checkpoint
    model = network()
    inner = offload(model, "8MiB")
    step = offload(lambda x: checkpoint(inner, x, use_reentrant=False).sum().backward(), "8MiB")
    inner(torch.empty(64, 256, device="cuda"))
    faulthandler.dump_traceback_later(30, exit=True)
    step(torch.empty(64, 256, device="cuda", requires_grad=True))
    print(all(weight.grad is not None for weight in model.parameters()))
    """
    assert printed_by(script) == "True"


@pytest.mark.parametrize(
    "hook, allocator", [(False, "native"), (True, "native"), (False, "cudaMallocAsync")]
)
def test_data_parallel_steps_are_planned(hook: bool, allocator: str) -> None:
    script = f"""
    import torch.distributed as dist
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=1)
    if {hook}: model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.AdamW(model.parameters())
    def train(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    step = offload(train, "20MiB")
    for _ in range({WARM_UP_STEPS}): step(torch.empty(64, 256, device="cuda"))
    planned = step.stats().planned_steps
    for _ in range(10): step(torch.empty(64, 256, device="cuda"))
    print(step.stats().planned_steps - planned)
    dist.destroy_process_group()
    """
    assert printed_by(script, PYTORCH_CUDA_ALLOC_CONF=f"backend:{allocator}") == "10"


def test_the_installed_allocator_lets_cudnn_benchmark() -> None:
    script = """
    spillway.torch.install_allocator()
    torch.backends.cudnn.benchmark = True
    nn.Conv2d(3, 8, 3).cuda()(torch.empty(4, 3, 32, 32, device="cuda")).sum().backward()
    print(rehearsal.calls()["cuMemAlloc_v2"] > 0, rehearsal.calls()["cudnnBackendExecute"] > 0)
    """
    assert printed_by(script) == "True True"


def test_cheap_results_are_recomputed_over_a_slow_link() -> None:
    first = torch.ones(1024, 1024, device="cuda")

    def body(inputs: torch.Tensor) -> list[torch.Tensor]:
        doubled = torch.ones_like(inputs) * 2
        kept = [doubled * factor for factor in range(16)]
        return [each.sum() for each in kept]

    step = spillway.torch.offload(body, "32MiB", device="cuda", hardware="h100-pcie5@1MB/s")
    for _ in range(4):
        step(first)
    assert step.stats().recomputed_ops > 0


@pytest.mark.parametrize(("budget_mib", "defers"), [(384, False), (320, True)])
def test_the_gpu_waits_for_the_optimizer_only_if_that_writes_most_of_the_budget(
    budget_mib: int, defers: bool
) -> None:
    model = network()
    # It counts as writing the gradients too, so 256 MiB in all.
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def train(inputs: torch.Tensor) -> None:
        model(inputs).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    with offloaded(train, budget_mib * MIB) as step:
        for _ in range(5):
            step(torch.empty(4 * WIDTH, WIDTH, device="cuda"))
        assert step.stats().swapped_out_bytes > 0
        assert (step.stats().deferred_ops > 0) == defers

"""Seeded random PyTorch programs, each run plainly and then offloaded, with all they see compared.

    tools/python tests/python/offload/random_programs.py FIRST_SEED COUNT

A program repeats a list of actions for some steps, so that it gets plans, and does others in
between. Some sizes and some operands vary from step to step. A third of the programs run under a
limit instead, which has to find their steps.

Both runs meet the same exceptions. The offloaded one also meets Ctrl-C inside Spillway's own code
and a disk that refuses writes, and then tries the action again. So each action is pure, or a single
op.
"""

import collections
import contextlib
import copy
import dataclasses
import io
import random
import resource
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from twins import bytes_of

import spillway
from spillway.torch import limit, offload

WIDTH = 32
# Each tensor has a multiple of this many bytes, up to four.
UNIT = WIDTH * WIDTH * 4
SLOTS = 16


class RaisedError(Exception):
    pass


class Run:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.weights = [torch.nn.Parameter(torch.randn(WIDTH, WIDTH) / 6) for _ in range(4)]
        self.state = [torch.randn(WIDTH * (1 + index % 3), WIDTH) for index in range(4)]
        self.frozen = torch.nn.Parameter(torch.randn(2 * WIDTH, WIDTH), requires_grad=False)
        self.frozen_bytes = self.frozen.tolist()
        self.slots, self.kept, self.views, self.seen = {}, [], {}, []
        self.steps = 0

    def get(self, key):
        return self.slots.get(key % SLOTS, self.state[key % len(self.state)])

    def see(self, *tensors):
        self.seen.append([bytes(bytes_of(each).clone().numpy()) for each in tensors])


def compute(run, out, first, second):
    left, right, weight = run.get(first), run.get(second), run.weights[second % 4].detach()
    functions = [
        lambda: left.tanh(),
        lambda: (left @ weight).sin(),
        lambda: left * right[:1].cos(),
        lambda: torch.cat([left[:WIDTH], right[:WIDTH]]),
        lambda: left.softmax(-1) + run.frozen[:1],
        lambda: left.sort(0).values,
        lambda: torch.nn.functional.dropout(left, 0.3),
        lambda: torch.native_dropout(left, 0.3, True)[0],
        lambda: torch.randn_like(left),
        lambda: left.double().cumsum(0).float().clamp(-9, 9),
        lambda: torch.nn.functional.layer_norm(left, [WIDTH]),
        lambda: left[(left[:, 0] > 0).long().argsort(stable=True)],
        lambda: left + right[: 3 + run.steps * second % (2 * WIDTH)].sin().sum(0),
        lambda: torch.cat([left[:WIDTH], right[: 9 * run.steps]]),
        lambda: left - run.state[(second + run.steps) % 4][:1],
    ]
    run.slots[out % SLOTS] = functions[(out // SLOTS) % len(functions)]()


def view(run, out, first, second):
    base = run.get(first)
    run.slots[out % SLOTS] = [base[:WIDTH], base[-WIDTH:].T, base.detach()][second % 3]


def update(run, out, first, second):
    target, other = run.get(out), run.get(first)[:1].clone()
    writes = [
        lambda: target.mul_(0.5),
        lambda: target.add_(other),
        lambda: target[3:7].fill_(second % 7),
        lambda: target.copy_(other),
        lambda: target.uniform_(),
        lambda: torch.add(other.expand_as(target), 1, out=target),
        lambda: run.weights[out % 4].detach().add_(other, alpha=0.01),
    ]
    writes[second % len(writes)]()


def differentiate(run, out, first, second):
    hidden = run.get(first).clone()
    for weight in run.weights[second % 3 :]:
        hidden = torch.nn.functional.dropout((hidden @ weight).tanh(), 0.1)
    (run.slots[out % SLOTS],) = torch.autograd.grad(hidden.square().mean(), run.weights[2])


def drop(run, out, first, second):
    run.slots.pop(out % SLOTS, None)


def keep(run, out, first, second):
    run.kept.append(run.get(first))


def look(run, out, first, second):
    tensor = run.get(first) if out % 2 or not run.kept else run.kept[second % len(run.kept)]
    file = io.BytesIO()
    readers = [
        lambda: tensor,
        lambda: torch.tensor(tensor.tolist()),
        lambda: copy.deepcopy(tensor),
        lambda: (torch.save(tensor, file), torch.load(io.BytesIO(file.getvalue())))[1],
    ]
    run.see(readers[second % len(readers)]())


def look_at_slots(run, out, first, second):
    run.see(*run.slots.values())


def export(run, out, first, second):
    tensor = run.get(first)
    exporters = [
        lambda: tensor.numpy(),
        lambda: np.asarray(torch.from_dlpack(tensor)),
        lambda: torch.from_dlpack(torch.to_dlpack(tensor)).numpy(),
        lambda: None,
    ]
    run.views[out % 2] = exporters[second % len(exporters)]()


def use_export(run, out, first, second):
    if (array := run.views.get(out % 2)) is not None:
        array[first % WIDTH] = second % 5
        run.seen.append(array.tobytes())


def fail_in_op(run, out, first, second):
    try:
        run.get(out).copy_(torch.ones(3, 3))
    except RuntimeError as error:
        if isinstance(error, spillway.Error):
            raise
        run.seen.append("refused")


ACTIONS = {
    compute: 16,
    view: 2,
    update: 5,
    differentiate: 2,
    drop: 4,
    keep: 0.5,
    look: 1,
    export: 0.4,
    use_export: 0.4,
    fail_in_op: 0.2,
}


@dataclasses.dataclass
class Action:
    function: object
    numbers: tuple
    on_thread: bool

    @staticmethod
    def list_of(count, chance, threads):
        functions = chance.choices(list(ACTIONS), list(ACTIONS.values()), k=count)
        return [
            Action(each, tuple(chance.choices(range(10**4), k=3)), chance.random() < threads)
            for each in functions
        ]


@dataclasses.dataclass
class Step:
    before: list
    body: list
    raises_at: int | None
    # The rest is for the offloaded run.
    full_disk: range
    interrupt_at: int | None


class Program:
    def __init__(self, seed):
        chance = random.Random(seed)
        self.seed = seed
        threads = chance.choice([0, 0, 0, 0.1])
        usual = Action.list_of(chance.randint(8, 36), chance, threads)
        self.steps = [self._step(chance, usual, threads) for _ in range(chance.randint(5, 9))]
        self.limited, self.varies = seed % 3 == 2, chance.random() < 0.5
        self.watched = chance.random() < 0.1
        self.options = {
            "budget": chance.randint(14, 26) * UNIT,
            "host_budget": chance.choice([0, 0, 8 * UNIT, 2**30]),
            "hardware": chance.choice(["h100", "h100-pcie5@1MB/s"]),
        }

    @staticmethod
    def _step(chance, usual, threads):
        def sometimes(share, value):
            return value if chance.random() < share else None

        body, place = list(usual), chance.randrange(len(usual))
        if chance.random() < 0.1:
            body[place:place] = Action.list_of(2, chance, threads)
        before = Action.list_of(chance.choice([0, 0, 1, 3]), chance, threads)
        full_disk = sometimes(0.15, range(place, place + chance.randint(1, 8))) or range(0)
        interrupt_at = sometimes(0.08, chance.randrange(150))
        return Step(before, body, sometimes(0.1, place), full_disk, interrupt_at)


@contextlib.contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * UNIT, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def interrupt_spillway_at(moment):
    """A hook that raises is removed, so this strikes once."""

    def count(frame, event, _):
        nonlocal moment
        name = frame.f_code.co_name
        # Python prints what a finalizer raises, and goes on.
        if "/spillway/torch/" in frame.f_code.co_filename and name != "end":
            moment -= 1
            if moment < 0:
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(count)


class Calling(torch.nn.Module):
    def __init__(self, weights, body):
        super().__init__()
        self.weights, self.forward = torch.nn.ParameterList(weights), body


class Executor:
    def __init__(self, program, offloaded, met):
        self.program, self.offloaded, self.met = program, offloaded, met
        self.run = Run(program.seed)
        self.started = False

    def execute(self):
        if not self.offloaded:
            return self.run_steps(self.body)
        if self.program.limited:
            with limit(**self.program.options, device="cpu", quiet=True) as budget:
                module = Calling(self.run.weights, self.body)
                # It has no gradients to apply, but ends the step.
                update = torch.optim.SGD(self.run.weights).step if self.program.seed % 5 else int
                seen = self.run_steps(lambda: (module(), update()))
        else:
            budget = offload(self.body, **self.program.options)
            seen = self.run_steps(budget)
        stats = budget.stats()
        assert stats.peak_device_bytes <= self.program.options["budget"]
        self.met.update(planned=stats.planned_steps, recomputed=stats.recomputed_ops)
        self.met["planned under a limit"] += stats.planned_steps * self.program.limited
        return seen

    def run_steps(self, step):
        with ThreadPoolExecutor(2) as self.pool, self.watcher():
            for described in self.program.steps:
                self.step = described
                for action in described.before:
                    self.act(action, disk_is_full=False)
                self.call(step)
                self.act(Action(look_at_slots, (0, 0, 0), False), disk_is_full=False)
                self.run.steps += self.program.varies
                if self.program.seed % 4:
                    self.run.slots.clear()
        run = self.run
        run.see(*run.weights, *run.state, *run.kept, torch.get_rng_state())
        return run.seen

    @contextlib.contextmanager
    def watcher(self):
        def watch():
            while not stop.wait(0.0005):
                with contextlib.suppress(spillway.Error):  # The disk may be full.
                    assert self.run.frozen.tolist() == self.run.frozen_bytes

        stop = threading.Event()
        watching = self.pool.submit(watch if self.program.watched else int)
        try:
            yield
        finally:
            stop.set()
        watching.result()

    def call(self, step):
        self.started = False
        if self.offloaded and self.step.interrupt_at is not None:
            interrupt_spillway_at(self.step.interrupt_at)
        for _ in range(3):
            try:
                step()
                sys.setprofile(None)
            except RaisedError:
                sys.setprofile(None)
            except (KeyboardInterrupt, spillway.Error) as error:
                sys.setprofile(None)
                self.note(error)
            if self.started:
                return
        raise AssertionError("the step never starts")

    def body(self):
        self.started = True
        for place, action in enumerate(self.step.body):
            if place == self.step.raises_at:
                raise RaisedError
            self.act(action, self.offloaded and place in self.step.full_disk)

    def act(self, action, disk_is_full):
        generator = torch.get_rng_state()
        for attempt in range(4):
            try:
                with full_disk() if disk_is_full and attempt == 0 else contextlib.nullcontext():
                    if action.on_thread:
                        self.pool.submit(action.function, self.run, *action.numbers).result()
                    else:
                        action.function(self.run, *action.numbers)
                return
            except (KeyboardInterrupt, spillway.Error) as error:
                self.note(error)
                torch.set_rng_state(generator)
        raise AssertionError(f"{action} keeps failing")

    def note(self, error):
        interrupted = isinstance(error, KeyboardInterrupt)
        if not interrupted and "File too large" not in str(error):
            raise AssertionError("no fault explains this") from error
        self.met["interrupts" if interrupted else "disk faults"] += 1


def compare(seeds):
    """Returns counts of what the offloaded runs have met."""
    met = collections.Counter()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*outside its budget")
            for seed in seeds:
                try:
                    plain, offloaded = (
                        Executor(Program(seed), each, met).execute() for each in (False, True)
                    )
                    assert plain == offloaded, "the runs differ"
                except Exception as error:
                    raise AssertionError(f"program {seed} failed") from error
                met["programs"] += 1
    finally:
        signal.signal(signal.SIGINT, handler)
    return met


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    torch.set_num_threads(1)
    print(dict(compare(range(first, first + count))))

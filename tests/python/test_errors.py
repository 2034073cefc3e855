"""Bad input raises one clear line, and Ctrl-C stops the work."""

import re
import signal
import subprocess
import sys

import pytest

import spillway


@pytest.fixture
def graph(tiny_path):
    return spillway.load(tiny_path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda graph: spillway.plan(graph, "lots"), "^budget: 'lots' is not a size"),
        (lambda graph: spillway.plan(graph, 0.5), "add a unit or %"),
        (lambda graph: spillway.plan(graph, -1), "budget"),
        (lambda graph: spillway.plan(graph, 2**70), "budget"),
        (lambda graph: spillway.plan(graph, None), "budget"),
        (lambda graph: spillway.plan(graph, "1GiB\0x"), "null character"),
        (lambda graph: spillway.plan(graph, "50%", effort=float("nan")), "effort"),
        (lambda graph: spillway.plan(graph, "50%", hardware="abacus"), "'abacus'"),
        (lambda graph: spillway.plan(graph, "50%", never_offload=["nobody"]), "'nobody'"),
        (lambda graph: spillway.plan(graph, "50%", dims={"batch": 1}), "sizes are fixed"),
        (lambda graph: spillway.sweep(graph, points=2**32 + 5), "points"),
        (lambda graph: spillway.sweep(graph, jobs=-1), "jobs"),
        (lambda graph: spillway.sweep(graph, []), "budget"),
        (lambda graph: spillway.sweep(graph, max_slowdown=0.1), "such as 10%"),
        (lambda graph: graph.save("graph.docx"), "graph.docx"),
        (lambda graph: spillway.Graph.from_json('{"ops": 3'), "^[^/]+$"),
        (lambda graph: spillway.parse_size("50%"), "50%"),
    ],
)
def test_bad_arguments(graph, call, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        call(graph)
    assert isinstance(caught.value, spillway.InvalidArgumentError)
    assert "\n" not in str(caught.value)


def test_messages_name_keywords_and_not_flags(graph, onnx_path, tiny_path):
    dims = {"batch": 1, "sequence": 2}
    for call, cause in [
        (lambda: spillway.load(onnx_path), "supply dims={'batch': N, 'sequence': N}"),
        (
            lambda: spillway.load(onnx_path, dims=dims, shapes={"q": "1"}),
            f"shapes: {onnx_path}: 'q' is",
        ),
        (lambda: spillway.load(tiny_path, dims=dims), f"dims: {tiny_path}: a graph's sizes"),
        (lambda: spillway.plan(graph, "50%", host_budget="--dim"), "host_budget: '--dim' is"),
        (lambda: spillway.sweep(graph, host_budgets=["card"]), "host_budgets: 'card' is"),
        (lambda: spillway.sweep(graph, links="pcie9"), "links: the link 'pcie9'"),
        (lambda: spillway.sweep(graph, points=2**64 + 5), "points: 18446744073709551621 is"),
        (lambda: spillway.largest(onnx_path, "bach", "1GiB"), "dimension: the model has no"),
    ]:
        with pytest.raises(spillway.InvalidArgumentError, match=re.escape(cause)):
            call()


def test_wrong_types(graph, tiny_path, tmp_path):
    with pytest.raises(TypeError, match="dict"):
        spillway.load(tiny_path, dims=["batch=1"])
    with pytest.raises(TypeError, match=r"spillway\.load"):
        spillway.Graph(tiny_path)
    with pytest.raises(TypeError, match="'efort'"):
        spillway.plan(graph, "50%", efort=2)
    with pytest.raises(TypeError, match="not a Graph"):
        spillway.report(graph, tmp_path / "graph.html")
    with pytest.raises(TypeError, match="not a Sweep"):
        spillway.Plan.load(tmp_path, spillway.sweep(graph, "50%"))


def test_missing_files(graph, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        spillway.load(tmp_path / "absent.json")
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        spillway.Hardware(tmp_path / "absent.json")
    with pytest.raises(FileNotFoundError, match="absent"):
        graph.save(tmp_path / "absent" / "graph.json")


def test_impossible_budget(graph):
    with pytest.raises(spillway.BudgetError, match=r"20\.00 MiB"):
        spillway.plan(graph, graph.least_budget_bytes - 1)
    with pytest.raises(spillway.BudgetError, match="no budget is within"):
        spillway.sweep(graph, max_slowdown="0%", links="1MB/s")


def test_plan_for_another_graph(graph, resnet_path, tmp_path):
    spillway.plan(graph, "50%").save(tmp_path / "plan.pb")
    with pytest.raises(spillway.InvalidArgumentError, match=r"plan\.pb"):
        spillway.Plan.load(tmp_path / "plan.pb", spillway.load(resnet_path))


def test_command_keeps_its_exit_code(command, tiny_path):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        command("plan", tiny_path, "--budget=1")
    assert caught.value.returncode == 3


def test_command_has_the_packages_version(command):
    assert command("--version") == f"spillway {spillway.__version__}\n"


def test_import_leaves_torch_alone():
    check = "import spillway, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", check]) == 0


def test_works_while_python_exits(tiny_path, tmp_path):
    script = "import atexit, sys, spillway\n"
    script += "atexit.register(lambda: spillway.plan(sys.argv[1], '50%').save(sys.argv[2]))"
    subprocess.run([sys.executable, "-c", script, tiny_path, tmp_path / "plan.pb"], check=True)
    assert spillway.Plan.load(tmp_path / "plan.pb", spillway.load(tiny_path)).d2h_bytes > 0


# Processor time tells that the work has begun, and that it has ended, however busy the machine is.
# The thread that watches it also shows that the GIL is free.
INTERRUPTED = """
import sys, threading, time
import spillway

def announce():
    while time.process_time() < start + 0.3:
        time.sleep(0.01)
    print("working", flush=True)

graph = spillway.load(sys.argv[1])
start = time.process_time()
threading.Thread(target=announce).start()
try:
    spillway.{call}
except KeyboardInterrupt:
    start = time.process_time()
    for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
        thread.join()
    print(time.process_time() - start)
    spillway.plan(graph, "50%", effort=0)
"""


@pytest.mark.parametrize(
    "call", ["plan(graph, '30%', effort=1000)", "sweep(graph, effort=1000, points=1000, jobs=2)"]
)
def test_ctrl_c(resnet_path, call):
    script = INTERRUPTED.format(call=call)
    with subprocess.Popen(
        [sys.executable, "-c", script, resnet_path],
        stdout=subprocess.PIPE,
        # A shell's background jobs start with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            assert child.stdout.readline() == b"working\n"
            child.send_signal(signal.SIGINT)
            seconds_of_work_after = float(child.communicate(timeout=120)[0])
        finally:
            child.kill()
    assert child.returncode == 0
    assert seconds_of_work_after < 5  # Left alone, it takes many minutes.


def test_ctrl_c_that_another_thread_receives(resnet_path):
    script = """
import signal, sys, threading, time
import spillway

def interrupt():
    while time.process_time() < start + 0.3:
        time.sleep(0.01)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
graph, start = spillway.load(sys.argv[1]), time.process_time()
threading.Thread(target=interrupt).start()
try:
    spillway.plan(graph, "30%", effort=1000)
except KeyboardInterrupt:
    print(time.process_time() - start)
"""
    seconds_of_work = subprocess.check_output(
        [sys.executable, "-c", script, resnet_path], timeout=120
    )
    assert float(seconds_of_work) < 5  # Left alone, it takes many minutes.

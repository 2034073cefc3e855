"""The package gives what the command gives, in figures and in files."""

import copy
import dataclasses
import gc
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import spillway


def assert_matches(result, said):
    fields = dataclasses.asdict(result)
    assert fields == {name: said[name] for name in fields}


def test_graph(command, resnet_path):
    graph, said = spillway.load(resnet_path), command("inspect", resnet_path, "--json")
    assert (graph.op_count, graph.tensor_count) == (said["ops"], said["tensors"])
    assert graph.least_budget_bytes == said["least_budget_bytes"]
    assert graph.peak_bytes == said["peak_bytes"]
    assert graph.peak_by_kind == {row["kind"]: row["bytes"] for row in said["peak_by_kind"]}
    assert [dataclasses.asdict(tensor) for tensor in graph.peak_tensors] == said["peak_tensors"]
    assert f"{graph}\n" == command("inspect", resnet_path)


@pytest.mark.parametrize("name", ["a.json", "a.pb", "größe 模型.txtpb.gz", "\udcff.json"])
def test_graph_survives_saving(tiny_path, tmp_path, name):
    graph = spillway.load(tiny_path)
    graph.save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert spillway.load(str(tmp_path / name)) == graph


def test_graph_from_json(tiny_path):
    graph = spillway.load(tiny_path)
    assert spillway.Graph.from_json(tiny_path.read_text()) == graph
    assert spillway.Graph.from_json(b"\xef\xbb\xbf" + tiny_path.read_bytes()) == graph


def test_onnx(command, onnx_path):
    dims = {"batch": 8, "sequence": 512}
    flags = ["--dim=batch=8", "--dim=sequence=512", "--hardware=l4", "--json"]
    graph = spillway.load(onnx_path, dims=dims, hardware="l4")
    said = command("inspect", onnx_path, *flags)
    assert (graph.fingerprint, graph.compute_us) == (said["fingerprint"], said["compute_us"])
    plan = spillway.plan(onnx_path, "card", dims=dims, hardware="l4")
    assert_matches(plan, command("plan", onnx_path, "--budget=card", *flags))


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"hardware": spillway.Hardware("l4@12GB/s")}, ["--hardware=l4@12GB/s"]),
        ({"strategy": "span"}, ["--strategy=span"]),
        ({"recompute": False}, ["--no-recompute"]),
        ({"always_offload": [0, 1]}, ["--always-offload=0,1"]),
        ({"never_offload": "#0"}, ["--never-offload=0"]),
        ({"host_budget": 0, "use_disk": True}, ["--host-budget=0", "--swap-dir=."]),
    ],
)
def test_plan(command, resnet_path, tmp_path, options, flags):
    plan = spillway.plan(spillway.load(resnet_path), "70%", effort=0, **options)
    plan.save(tmp_path / "ours.pb")
    flags = ["--budget=70%", "--effort=0", "-o", tmp_path / "theirs.pb", *flags]
    assert_matches(plan, command("plan", resnet_path, *flags, "--json"))
    assert (tmp_path / "ours.pb").read_bytes() == (tmp_path / "theirs.pb").read_bytes()


def test_plan_report_and_trace(command, tiny_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = spillway.plan(tiny_path, "50%")
    spillway.report(plan, "ours.html")
    plan.save_trace("ours.json")
    command("plan", tiny_path, "--budget=50%", "--report=theirs.html", "--trace=theirs.json")
    for suffix in ("html", "json"):
        ours, theirs = (tmp_path / f"{name}.{suffix}" for name in ("ours", "theirs"))
        assert ours.read_bytes() == theirs.read_bytes()


def test_loaded_plan(command, tiny_path, tmp_path):
    graph, path = spillway.load(tiny_path), tmp_path / "plan.json"
    made = spillway.plan(graph, "50%")
    made.save(path)
    assert spillway.Plan.load(path, graph).step_us == made.step_us
    slower = spillway.Plan.load(path, graph, hardware="l4")
    assert slower.slowdown > made.slowdown > 0
    assert_matches(slower, command("verify", tiny_path, path, "--hardware=l4", "--json"))
    spillway.report(slower, tmp_path / "plan.html")
    assert "l4-pcie4" in (tmp_path / "plan.html").read_text()


def test_sweep(command, tiny_path, tmp_path):
    sweep = spillway.sweep(
        spillway.load(tiny_path),
        [1024, "50%..100%"],
        hardware=["l4", spillway.Hardware()],
        links=["pcie3", "40GB/s"],
        host_budgets=["1GiB", "unlimited"],
        points=3,
    )
    flags = ["sweep", tiny_path, "--budget=1024,50%..100%", "--hardware=l4,h100-pcie5"]
    flags += ["--link=pcie3,40GB/s", "--host-budget=1GiB,unlimited", "--points=3"]
    said = command(*flags, "--json", "--report", tmp_path / "theirs.html")
    assert len(sweep.rows) == 32
    for row, expected in zip(sweep.rows, said["rows"], strict=True):
        assert_matches(row, expected)
        if row.budget_bytes == 1024:
            with pytest.raises(spillway.BudgetError):
                _ = row.plan
        else:
            assert (row.plan.step_us, row.plan.h2d_bytes) == (row.step_us, expected["h2d_bytes"])
    assert sweep.to_csv() == command(*flags, "--csv")
    spillway.report(sweep, tmp_path / "ours.html")
    assert (tmp_path / "ours.html").read_bytes() == (tmp_path / "theirs.html").read_bytes()


def test_least_budget_for_a_slowdown(command, tiny_path, tmp_path):
    sweep = spillway.sweep(tiny_path, max_slowdown="30%")
    (least,) = sweep.least_budgets
    assert least == next(row for row in sweep.rows if row.slowdown <= 0.3) != sweep.rows[0]
    least.plan.save(tmp_path / "ours.pb")
    command("sweep", tiny_path, "--max-slowdown=30%", "-o", tmp_path / "theirs.pb")
    assert (tmp_path / "ours.pb").read_bytes() == (tmp_path / "theirs.pb").read_bytes()


def test_sweep_over_a_dimension(onnx_path):
    rows = spillway.sweep(onnx_path, "1GiB", dims={"batch": range(1, 4), "sequence": 64}).rows
    assert [(row.dimension, row.dimension_value) for row in rows] == [
        ("batch", batch) for batch in (1, 2, 3)
    ]
    last = spillway.load(onnx_path, dims={"batch": 3, "sequence": 64})
    assert rows[-1].peak_bytes == last.peak_bytes


def test_largest(command, onnx_path):
    found = spillway.largest(onnx_path, "batch", "1MiB", dims={"sequence": 64})
    flags = ["--largest=batch", "--budget=1MiB", "--dim=sequence=64", "--json"]
    resident, at_all = command("sweep", onnx_path, *flags)["rows"]
    assert_matches(found.without_offloading, resident)
    assert_matches(found.at_all, at_all)
    assert found.at_all.plan.step_us == at_all["step_us"]
    assert found.within_the_slowdown is None
    assert spillway.largest(onnx_path, "batch", 1024, dims={"sequence": 64}).at_all is None


def test_hardware_file(tiny_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rates = {"h2d_bytes_per_s": 1e9, "d2h_bytes_per_s": 2e9, "move_bytes_per_s": 3e9}
    (tmp_path / "slow.json").write_text(json.dumps({"name": "slow", **rates}))
    hardware = spillway.Hardware("slow.json")
    assert hardware.name == "slow"
    assert {name: getattr(hardware, name) for name in rates} == rates
    assert hardware.memory_bytes_per_s == 3.35e12
    linked = spillway.Hardware("slow.json@12GB/s")
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(linked)) == linked
    (tmp_path / "slow.json").unlink()
    assert spillway.plan(tiny_path, "50%", hardware=hardware).hardware == "slow"


def test_lists_may_be_text_or_sequences(tiny_path, onnx_path):
    for hardware in ("l4, t4,", ["l4,t4"], ("l4", "t4", "l4")):
        rows = spillway.sweep(tiny_path, "50%", hardware=hardware, effort=0).rows
        assert [row.hardware for row in rows] == ["l4-pcie4", "t4-pcie3"]
    for batch in ("1, 2", ["1", "2"], (1, 2)):
        rows = spillway.sweep(onnx_path, "1GiB", dims={"batch": batch, "sequence": [64]}).rows
        assert [row.dimension_value for row in rows] == [1, 2]
    by_dims = spillway.load(onnx_path, dims={"batch": [2], "sequence": 64})
    name = next(tensor.name for tensor in by_dims.peak_tensors if tensor.kind == "INPUT")
    assert spillway.load(onnx_path, shapes={name: (2, 64, 64)}).peak_bytes == by_dims.peak_bytes
    assert [row.budget_bytes for row in spillway.sweep(tiny_path, [512, 768]).rows] == [512, 768]


@pytest.mark.parametrize("size", [8_000_000_000, 8e9, "8GB", " 8 gb ", "50%"])
def test_sizes(size):
    assert spillway.parse_size(size, 16 * 10**9) == 8 * 10**9


def test_results_outlive_their_sources_and_serve_many_threads(tiny_path):
    row = copy.deepcopy(spillway.sweep(spillway.load(tiny_path), "50%").rows[0])
    graph = copy.copy(spillway.load(tiny_path))
    gc.collect()
    assert row.plan.budget_bytes == graph.peak_bytes // 2
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(spillway.plan, [graph] * 8, ["50%"] * 8))) == 1


def test_the_manual_runs(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(pytestconfig.rootpath / "examples")
    manual = (pytestconfig.rootpath / "docs/python.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    assert {"plan.pb", "plan.html", "sweep.html"} < {path.name for path in tmp_path.iterdir()}


def test_computed_sizes_are_rounded_down(tiny_path):
    size = 30_000_000.75
    assert spillway.parse_size(size) == 30_000_000
    assert spillway.plan(tiny_path, size, host_budget=1e9 + 0.5).budget_bytes == 30_000_000
    assert spillway.sweep(tiny_path, [size]).rows[0].budget_bytes == 30_000_000


def test_none_is_an_option_left_out(tiny_path):
    plan = spillway.plan(tiny_path, "50%", recompute=None, never_offload=None)
    assert plan.bound_allows_recomputation
    assert plan == spillway.plan(tiny_path, "50%")

"""Runs clang-tidy on the sources that have changed since it passed them.

Nearly all of its time goes into third-party headers, so the sources of a target are checked as one
file. They are pasted together, not included, since some checks look at the main file alone.
"""

import functools
import hashlib
import itertools
import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from checks import CACHE, ROOT, Check, output_of, torch_environment

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """Sources that are compiled alike."""

    name: str
    flags: tuple[str, ...]


@dataclass
class TidyCheck:
    # Each source has a file that exists once it has passed as it is now.
    stamps: dict[str, Path]
    compiler_flags: list[str]

    def run(self) -> bool:
        # Alone, a source gets findings at its own lines, and no clash with its neighbours' names.
        together = len(self.stamps) > 1 and self._passes_together()
        passed = [source for source in self.stamps if together or self._check(source).run()]
        for source in passed:
            self.stamps[source].touch()
        return len(passed) == len(self.stamps)

    def _check(self, source: str) -> Check:
        flags = ["--quiet", "--config-file=.clang-tidy"]
        return Check("clang-tidy", [*flags, source, "--", *self.compiler_flags])

    def _passes_together(self) -> bool:
        with tempfile.NamedTemporaryFile("w", suffix=".cc") as joined:
            included: set[str] = set()
            for source in self.stamps:
                lines = (ROOT / source).read_text().splitlines(keepends=True)
                joined.writelines(line for line in lines if line not in included)
                included.update(line for line in lines if line.startswith("#include"))
            joined.flush()
            return self._check(joined.name).run(quietly=True)


def bazel(*arguments: str) -> str:
    return output_of(ROOT / "bazelw", *arguments)


@functools.cache
def direct_includes(name: str) -> list[str]:
    """The project's files that a file includes. A generated header stands for its schema."""
    names = (path.replace(".pb.h", ".proto") for path in INCLUDE.findall((ROOT / name).read_text()))
    places = (str(folder / path) for path in names for folder in (Path(), Path(name).parent))
    return [path for path in places if (ROOT / path).is_file()]


def content_key(source: str, flags: tuple[str, ...]) -> str:
    closure = [source]
    for name in closure:
        closure.extend(path for path in direct_includes(name) if path not in closure)
    digest = hashlib.sha256(repr((closure, flags)).encode())
    settings = [".clang-tidy", "bazel/environments/lint.txt", "bazel/environments/libraries.txt"]
    for name in closure + settings:
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


def bazel_units() -> dict[str, Unit]:
    """With the flags of Bazel's build, as far as they change what a source means."""
    query = "mnemonic(CppCompile, //...)"
    graph = json.loads(bazel("aquery", "--output=jsonproto", "--noinclude_artifacts", query))
    labels = {target["id"]: target["label"] for target in graph["targets"]}
    units = {}
    for action in graph["actions"]:
        words = action["arguments"]
        flags = [word for word in words if re.match("-std=|-D[A-Z]|-fno-access-control", word)]
        for word, value in itertools.pairwise(words):
            if word == "-isystem" and value.startswith("external/"):
                flags += [word, value]
        units[words[words.index("-c") + 1]] = Unit(labels[action["targetId"]], tuple(flags))
    return units


def pytorch_units(sources: list[str]) -> dict[str, Unit]:
    """As users compile them. With a toolkit, that includes the CUDA part."""
    own = [name for name in sources if Path(name).parent == Path("pytorch")]
    if not own:
        return {}
    flags = ["-std=c++20", "-DNDEBUG", "-fno-access-control"]
    flags += ["-isystem", f"{torch_environment()}/include"]
    flags += ["-isystem", f"{torch_environment()}/include/torch/csrc/api/include"]
    if nvcc := shutil.which("nvcc"):
        flags += ["-isystem", str(Path(nvcc).resolve().parents[1] / "include")]
        flags += ["-DSPILLWAY_CUDA", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    else:
        own = [name for name in own if not name.startswith("pytorch/cuda_")]
    return dict.fromkeys(own, Unit("pytorch", tuple(flags)))


def rehearsal_units(sources: list[str]) -> dict[str, Unit]:
    """The stand-in for CUDA is compiled against the wheels that a rehearsal installs."""
    if not (own := [name for name in sources if name.startswith("rehearsal/")]):
        return {}
    script = """source bazel/conda.sh && source rehearsal/environment.sh &&
        "$(rehearsal_environment)/bin/python" rehearsal/build.py --flags \\
            "$(conda_environment bazel/environments/libraries.txt)" """
    flags = tuple(output_of("bash", "-c", script).splitlines())
    return {name: Unit(str(Path(name).parent), flags) for name in own}


def tidy_checks(files: list[str]) -> Iterator[TidyCheck]:
    sources = [name for name in files if name.endswith((".cc", ".c"))]
    if not sources:
        return
    if headers := bazel("query", r'filter("\.h$", kind("generated file", //...:*))').split():
        bazel("build", *headers)
    # The links by which users include <spillway/spillway.h>.
    bazel("build", "--output_groups=compilation_prerequisites_INTERNAL_", "//c")
    info = dict(line.split(": ", 1) for line in bazel("info").splitlines())
    paths = ["-iquote", ".", "-isystem", info["bazel-bin"]]
    paths += ["-isystem", info["bazel-bin"] + "/c/_virtual_includes/c"]

    units = bazel_units() | pytorch_units(sources) | rehearsal_units(sources)
    pending: dict[Unit, dict[str, Path]] = defaultdict(dict)
    for source in sources:
        if (unit := units.get(source)) is None:
            print(f"lint: {source} is in no target of this build, so clang-tidy skips it")
        elif not (stamp := CACHE / content_key(source, unit.flags)).exists():
            pending[unit][source] = stamp
    # The longest start first.
    for unit, stamps in sorted(pending.items(), key=lambda item: -len(item[1])):
        located = [re.sub("^(?=external/)", info["output_base"] + "/", flag) for flag in unit.flags]
        yield TidyCheck(stamps, [*paths, *located])

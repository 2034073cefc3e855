"""Runs clang-format, clang-tidy, buildifier, shellcheck, ruff, mypy, Biome and tsc.

Warnings are errors.
Headers are linted as part of the sources that include them. A source that clang-tidy has passed
is skipped until it, a header of its own, its flags or the checks change.
"""

import argparse
import functools
import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(sys.executable).parent
WEB_TOOLS = Path(os.environ["SPILLWAY_WEB_TOOLS"])
CACHE = Path(os.environ["SPILLWAY_CACHE"]) / "lint-results"
SHIM = "python/spillway/torch/_offload/shim/shim.cc"
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)


@dataclass
class Check:
    tool: str | Path
    arguments: list[str]
    # A file that exists once this exact check has passed.
    stamp: Path | None = None

    def run(self) -> bool:
        if self.stamp and self.stamp.exists():
            return True
        done = subprocess.run(
            [TOOLS / self.tool, *self.arguments],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode != 0:
            print(f"{self.tool} failed:\n{done.stdout}", flush=True)
        elif self.stamp:
            self.stamp.touch()
        return done.returncode == 0


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def bazel(*arguments: str) -> str:
    return output_of(ROOT / "bazelw", *arguments)


def torch_environment() -> str:
    """Where mypy finds PyTorch's types. It is large, so it is installed only when needed."""
    script = "source bazel/conda.sh && conda_environment bazel/environments/torch.txt"
    return output_of("bash", "-c", script).strip()


def project_files(paths: list[Path]) -> list[str]:
    for path in paths:
        if not path.exists():
            sys.exit(f"lint: {path} does not exist")
    listing = output_of(
        "git", "ls-files", "-z", "-co", "--exclude-standard", "--", *(p.resolve() for p in paths)
    )
    return sorted({name for name in listing.split("\0") if (ROOT / name).is_file()})


def is_shell(name: str) -> bool:
    with (ROOT / name).open("rb") as file:
        return name.endswith(".sh") or file.readline() == b"#!/usr/bin/env bash\n"


def quick_checks(files: list[str], fix: bool) -> Iterator[Check]:
    def ending(*suffixes: str) -> list[str]:
        return [name for name in files if name.endswith(suffixes)]

    if names := ending(".cc", ".h", ".c", ".cu", ".cuh", ".proto"):
        yield Check("clang-format", [*(["-i"] if fix else ["--dry-run", "-Werror"]), *names])
    if names := ending("BUILD", ".bazel", ".bzl", "WORKSPACE"):
        # The rule sets that the native-* warnings recommend would have to be downloaded.
        native = ["cc-binary", "cc-library", "cc-test", "cc-info", "cc-common", "sh-test"]
        warnings = "--warnings=" + ",".join(f"-native-{rule}" for rule in [*native, "sh-binary"])
        if fix:
            yield Check("buildifier", ["--mode=fix", "--lint=fix", warnings, *names])
        yield Check("buildifier", ["--mode=check", "--lint=warn", warnings, *names])
    if names := [name for name in files if is_shell(name)]:
        yield Check("shellcheck", ["--external-sources", *names])
    if names := ending(".py"):
        yield Check("ruff", ["check", "--no-cache", *(["--fix"] if fix else []), *names])
        yield Check("ruff", ["format", "--no-cache", *([] if fix else ["--diff"]), *names])
    if names := [name for name in ending(".py") if not name.startswith("tests/python/")]:
        python = f"--python-executable={torch_environment()}/bin/python"
        yield Check("mypy", ["--strict", python, f"--cache-dir={CACHE / 'mypy'}", *names])
    if names := ending(".js", ".css", ".html"):
        flags = ["--error-on-warnings", *(["--write"] if fix else [])]
        yield Check(WEB_TOOLS / "bin/biome", ["check", *flags, *names])
    for folder in sorted({Path(name).parent for name in ending(".js")}):
        tsc = WEB_TOOLS / "lib/node_modules/typescript/bin/tsc"
        yield Check(WEB_TOOLS / "bin/node", [str(tsc), "--project", f"{folder}/jsconfig.json"])


@functools.cache
def direct_includes(name: str) -> list[str]:
    """The project's files that a file includes. A generated header stands for its schema."""
    names = (path.replace(".pb.h", ".proto") for path in INCLUDE.findall((ROOT / name).read_text()))
    places = (str(folder / path) for path in names for folder in (Path(), Path(name).parent))
    return [path for path in places if (ROOT / path).is_file()]


def content_key(source: str, flags: list[str]) -> str:
    closure = [source]
    for name in closure:
        closure.extend(path for path in direct_includes(name) if path not in closure)
    digest = hashlib.sha256(repr((closure, flags)).encode())
    settings = [".clang-tidy", "bazel/environments/lint.txt", "bazel/environments/libraries.txt"]
    for name in closure + settings:
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


def compile_flags() -> dict[str, list[str]]:
    """Each source's flags in Bazel's build, as far as they change what the source means."""
    query = "mnemonic(CppCompile, //...)"
    actions = json.loads(bazel("aquery", "--output=jsonproto", "--noinclude_artifacts", query))
    flags_of = {}
    for action in actions["actions"]:
        words = action["arguments"]
        flags = [word for word in words if re.match("-std=|-D[A-Z]", word)]
        for word, value in itertools.pairwise(words):
            if word == "-isystem" and value.startswith("external/"):
                flags += [word, value]
        flags_of[words[words.index("-c") + 1]] = flags
    return flags_of


def shim_flags() -> list[str]:
    """PyTorch's shim is compiled by its users. With a toolkit, this also parses its CUDA part."""
    flags = ["-std=c++20", "-fno-access-control", "-isystem", f"{torch_environment()}/include"]
    if nvcc := shutil.which("nvcc"):
        flags += ["-isystem", str(Path(nvcc).resolve().parents[1] / "include")]
        flags += ["-DSPILLWAY_CUDA", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    return flags


def rehearsal_flags(sources: list[str]) -> dict[str, list[str]]:
    """The stand-in for CUDA is compiled against the wheels that a rehearsal installs."""
    if not (own := [name for name in sources if name.startswith("rehearsal/")]):
        return {}
    script = """source bazel/conda.sh && source rehearsal/environment.sh &&
        "$(rehearsal_environment)/bin/python" rehearsal/build.py --flags \\
            "$(conda_environment bazel/environments/libraries.txt)" """
    return dict.fromkeys(own, output_of("bash", "-c", script).splitlines())


def tidy_checks(files: list[str]) -> Iterator[Check]:
    sources = [name for name in files if name.endswith((".cc", ".c"))]
    if not sources:
        return
    if headers := bazel("query", r'filter("\.h$", kind("generated file", //...:*))').split():
        bazel("build", *headers)
    # The links by which users include <spillway/spillway.h>.
    bazel("build", "--output_groups=compilation_prerequisites_INTERNAL_", "//c")
    info = dict(line.split(": ", 1) for line in bazel("info").splitlines())
    flags_of = compile_flags() | {SHIM: shim_flags()}
    flags_of |= rehearsal_flags(sources)
    for source in sources:
        if source not in flags_of:
            print(f"lint: {source} is in no target of this build, so clang-tidy skips it")
            continue
        flags = flags_of[source]
        located = [re.sub("^(?=external/)", info["output_base"] + "/", flag) for flag in flags]
        paths = ["-iquote", ".", "-isystem", info["bazel-bin"]]
        paths += ["-isystem", info["bazel-bin"] + "/c/_virtual_includes/c"]
        stamp = CACHE / content_key(source, flags)
        yield Check("clang-tidy", ["--quiet", source, "--", *paths, *located], stamp)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    parser.add_argument("--fix", action="store_true", help="reformat the files first")
    parser.add_argument("--no-tidy", action="store_true", help="leave out clang-tidy, the slow one")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    files = project_files(options.paths)
    results = [check.run() for check in quick_checks(files, options.fix)]
    if not options.no_tidy:
        with ThreadPoolExecutor(options.jobs) as pool:
            results += pool.map(Check.run, tidy_checks(files))
    print(f"lint: {results.count(False)} of {len(results)} checks failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

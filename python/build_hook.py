"""Builds the library and the command with Bazel, for Hatchling to put in the wheel."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A manylinux tag also promises a C++ library. For GLIBCXX_3.4.N, the least glibc 2.N from which
# every mainstream distribution has it.
GLIBC_FOR_GLIBCXX = {29: 34, 30: 35, 31: 39, 32: 39, 33: 39}


def check_tools() -> None:
    if sys.platform != "linux":
        sys.exit("Spillway builds only on Linux")
    for choices in (["g++"], ["micromamba", "mamba", "conda"]):
        if not any(map(shutil.which, choices)):
            sys.exit(f"Building Spillway needs {' or '.join(choices)} on the PATH")


def stage(root: Path, prefix: Path) -> None:
    # pip isolates a build through PYTHONPATH, which would hide conda's own packages from it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    flags = shlex.split(environment.get("SPILLWAY_BAZEL_FLAGS", ""))
    was_built = (root / "bazel-out").is_symlink()
    status = subprocess.call([root / "tools/stage", prefix, *flags], env=environment)
    # pip deletes its copy of the sources, which would orphan a server and its outputs.
    if not was_built:
        subprocess.call([root / "bazelw", "clean", "--expunge"], cwd=root, env=environment)
    if status != 0:
        sys.exit("Spillway's Bazel build failed; the cause is above")


def platform_tag(prefix: Path) -> str:
    """The oldest manylinux that has every symbol version which the binaries ask for."""
    binaries = [prefix / "bin/spillway", *(prefix / "lib").rglob("*.so")]
    versions = subprocess.check_output(["readelf", "--version-info", *binaries], text=True)
    glibc = max(map(int, re.findall(r"\bGLIBC_2\.(\d+)", versions)))
    glibcxx = max(map(int, re.findall(r"\bGLIBCXX_3\.4\.(\d+)", versions)))
    implied = GLIBC_FOR_GLIBCXX.get(max(glibcxx, min(GLIBC_FOR_GLIBCXX)))
    # With a compiler that is newer than its system, only this machine is known to do.
    if implied is None or implied > int(platform.libc_ver()[1].split(".")[1]):
        return f"linux_{platform.machine()}"
    return f"manylinux_2_{max(glibc, implied)}_{platform.machine()}"


class BazelHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        check_tools()
        root = Path(self.root)
        if version == "editable":
            stage(root, root / "python/spillway/_prefix")
            return
        # It is removed with the hook, after the wheel is written.
        self.scratch = tempfile.TemporaryDirectory()
        prefix = Path(self.scratch.name)
        stage(root, prefix)
        build_data["force_include"][str(prefix)] = "spillway/_prefix"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(prefix)}"

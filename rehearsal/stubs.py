"""Finds what PyTorch's wheel imports from NVIDIA's libraries, and writes what is left to define."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

_NVIDIA_LIBRARY = re.compile(r"lib(cu|nccl|nv)[\w.]*")
_NVIDIA_SYMBOL = re.compile(r"(__cuda|cu|nccl|nv)\w*")
# What is not modelled here must fail, since callers read results that a stub would leave unset.
_RUNTIME_OR_DRIVER = re.compile(r"(__)?cuda[A-Z]\w*|cu(?!File)[A-Z]\w*")
_COMPUTING_LIBRARY = re.compile(r"(cublas|cudnn|cufft|curand|cusolver|cusparse)\w*")


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _symbols(files: Iterable[Path], *flags: str) -> set[str]:
    listing = _output_of("nm", "--no-sort", "--format=just-symbols", *flags, *files)
    return {line.partition("@")[0] for line in listing.splitlines()}


def needed_libraries(wheel_libraries: list[Path]) -> dict[str, set[str]]:
    """The file name of each of NVIDIA's libraries, with the symbol versions that it must have."""
    needed: dict[str, set[str]] = {}
    for library in wheel_libraries:
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", _output_of("readelf", "-Wd", library)):
            needed.setdefault(name, set())
        requirements = _output_of("readelf", "-WV", library).partition("Version needs")[2]
        for section in requirements.split("File: ")[1:]:
            needed[section.split()[0]].update(re.findall(r"Name: (\S+)", section))
    return {name: versions for name, versions in needed.items() if _NVIDIA_LIBRARY.fullmatch(name)}


def source_of_stubs(wheel_libraries: list[Path], own_objects: list[Path]) -> str:
    """C++ for each function that the wheel imports, and that neither it nor the stand-in has."""
    missing = (
        _symbols(wheel_libraries, "--dynamic", "--undefined-only")
        - _symbols(wheel_libraries, "--dynamic", "--defined-only")
        - _symbols(own_objects, "--defined-only")
    )
    lines = ['#include "rehearsal/libraries/generated.h"', "using namespace spillway::rehearsal;"]
    for name in sorted(filter(_NVIDIA_SYMBOL.fullmatch, missing)):
        if _RUNTIME_OR_DRIVER.fullmatch(name):
            behaviour = "Refuse"
        else:
            behaviour = "Compute" if _COMPUTING_LIBRARY.fullmatch(name) else "Succeed"
        lines.append(f'extern "C" int {name}() {{ return {behaviour}("{name}"); }}')
    return "\n".join(lines) + "\n"

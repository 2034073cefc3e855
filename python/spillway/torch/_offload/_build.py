"""Compiles the shim for the PyTorch that is installed, once, and keeps it in the user's cache."""

import hashlib
import importlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

from spillway._errors import UnavailableError
from spillway._native import INCLUDE_PATH

_SOURCES = Path(__file__).parent / "shim"


def can_build_for_cuda() -> bool:
    return torch.cuda.is_available() and _extensions().CUDA_HOME is not None


def _extensions() -> Any:
    """It is slow to import, and seldom needed."""
    return importlib.import_module("torch.utils.cpp_extension")


def shim_library(cuda: bool) -> Path:
    """The compiled shim."""
    digest = hashlib.sha256(f"{torch.__version__} {torch.__file__} {cuda}".encode())
    digest.update(str(Path(torch._C.__file__).stat().st_mtime_ns).encode())
    for source in sorted([*_SOURCES.iterdir(), *INCLUDE_PATH.glob("spillway/*.h")]):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spillway"
    library = cache / f"torch-shim-{digest.hexdigest()[:16]}.so"
    if library.exists():
        return library
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Ranks that start together each build their own, and the last to finish wins.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            built = Path(folder, library.name)
            subprocess.run(compile_command(built, cuda), check=True, capture_output=True, text=True)
            built.replace(library)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UnavailableError(
            f"spillway.torch.offload needs a C++20 compiler ($CXX or c++) and a writable {cache} "
            f"to build its link to PyTorch {torch.__version__}: {getattr(error, 'stderr', error)}"
        ) from None
    return library


def compile_command(output: Path, cuda: bool) -> list[str]:
    """It sets no search path: every library that it needs is loaded before it is."""
    includes = [*_extensions().include_paths("cuda" if cuda else "cpu"), INCLUDE_PATH]
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *["-std=c++20", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-access-control"],
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in includes),
        str(_SOURCES / "shim.cc"),
        f"-o{output}",
        f"-L{Path(torch.__file__).parent / 'lib'}",
        *["-lc10", "-ltorch_cpu"],
        *(["-DSPILLWAY_CUDA", "-lc10_cuda", "-ltorch_cuda"] if cuda else []),
        f"-L{INCLUDE_PATH.parent / 'lib'}",
        "-lspillway",
    ]

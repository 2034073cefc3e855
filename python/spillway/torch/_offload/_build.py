"""Compiles pytorch/ for the PyTorch that is installed, once, and keeps it in the user's cache."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from spillway._errors import UnavailableError
from spillway._native import INCLUDE_PATH, LIBRARY_PATH, PYTORCH_PATH
from spillway.torch._offload._internals import check_version, installed_at_ns

_TORCH = Path(torch.__file__).parent


def cuda_includes() -> list[Path]:
    """The folders of CUDA's headers. None if PyTorch sees no GPU, or they cannot be found."""
    # Unlike is_available, this leaves the program free to set $CUDA_VISIBLE_DEVICES.
    if torch.version.cuda is None or torch.cuda.device_count() == 0:
        return []
    candidates = list(_cuda_candidates(torch.version.cuda.split(".")[0]))
    # The runtime's wheel lacks the compiler's headers, which its own include.
    found = [
        next((folder for folder in candidates if (folder / header).exists()), None)
        for header in ("cuda_runtime_api.h", "crt/host_defines.h")
    ]
    return [] if None in found else [folder for folder in dict.fromkeys(found) if folder]


def _cuda_candidates(major: str) -> Iterator[Path]:
    """PyTorch's own dependencies come before a toolkit, which may be of another release."""
    wheels = {
        "nvidia": [f"cu{major}/include", "cuda_runtime/include", "cuda_nvcc/include"],
        "triton": ["backends/nvidia/include"],
    }
    for package, folders in wheels.items():
        spec = importlib.util.find_spec(package)
        for root in (spec and spec.submodule_search_locations) or ():
            yield from (Path(root, folder) for folder in folders)
    yield from Path(sys.prefix).glob("targets/*/include")  # As conda installs them.
    if home := os.environ.get("CUDA_HOME"):
        yield Path(home, "include")
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parents[1] / "include"
    yield Path("/usr/local/cuda/include")


def built_library() -> Path:
    check_version(torch.__version__)
    cuda = cuda_includes()
    digest = hashlib.sha256(
        f"{torch.__version__} {_TORCH} {installed_at_ns()} {bool(cuda)} {_compiler()}".encode()
    )
    sources = [*PYTORCH_PATH.rglob("*.cc"), *PYTORCH_PATH.rglob("*.h"), *INCLUDE_PATH.rglob("*.h")]
    for source in sorted(sources):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spillway"
    library = cache / f"pytorch-{digest.hexdigest()[:16]}.so"
    try:
        if not library.exists():
            _build(library, cuda)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UnavailableError(
            f"spillway.torch.offload needs a C++20 compiler ($CXX or c++) and a writable {cache} "
            f"to build its link to PyTorch {torch.__version__}: {getattr(error, 'stderr', error)}"
        ) from None
    return library


def _build(library: Path, cuda: list[Path]) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    sources = [
        source
        for source in sorted(PYTORCH_PATH.rglob("*.cc"))
        if cuda or not source.name.startswith("cuda_")
    ]
    # As one translation unit, since nearly all the time goes into PyTorch's headers.
    includes = "".join(f'#include "{each.relative_to(PYTORCH_PATH.parent)}"\n' for each in sources)
    with library.with_suffix(".lock").open("w") as lock:
        # Of ranks that start together, one builds.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            # Given the unit as its input, the compiler would look in the working directory first.
            unit, built = Path(folder, "unit.cc"), Path(folder, library.name)
            unit.write_text(includes)
            command = _compile_command(unit, built, cuda)
            subprocess.run(command, check=True, capture_output=True, text=True)
            built.replace(library)


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def _compile_command(unit: Path, output: Path, cuda: list[Path]) -> list[str]:
    """It sets no search path: every library that it needs is loaded before it is."""
    extensions = importlib.import_module("torch.utils.cpp_extension")  # It is slow to import.
    includes = [*cuda, *extensions.include_paths("cpu"), INCLUDE_PATH]
    return [
        *_compiler(),
        *["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"],
        *["-fno-plt", "-fno-access-control"],
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-iquote{PYTORCH_PATH.parent}",
        *(f"-isystem{folder}" for folder in includes),
        *[str(unit), f"-o{output}"],
        *[f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu"],
        *(["-DSPILLWAY_CUDA", "-lc10_cuda"] if cuda else []),
        *[f"-L{LIBRARY_PATH.parent}", "-lspillway"],
    ]

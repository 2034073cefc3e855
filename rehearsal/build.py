"""Builds the stand-in libraries for the PyTorch of this Python, and prints their folder.

Every function is in librehearsal.so, so that the runtime and the driver share one state. The files
with NVIDIA's names are empty and only load it. Bazel does not build these, since they are compiled
against a wheel that only rehearsals install.
"""

import argparse
import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import stubs

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PACKAGES = Path(sysconfig.get_path("platlib"))
TORCH_LIBRARIES = PACKAGES / "torch/lib"
COMPILER = shlex.split(os.environ.get("CXX") or "c++")


def compile_flags(abseil_prefix: Path) -> list[str]:
    """The card presets' header includes Abseil's, although nothing here links it."""
    includes = [PACKAGES / "nvidia/cu13/include", PACKAGES / "torch/include"]
    includes.append(abseil_prefix / "include")
    return ["-std=c++20", "-DNDEBUG", *(f"-isystem{folder}" for folder in includes)]


def digest_of(files: list[Path], *more: object) -> str:
    digest = hashlib.sha256(repr((COMPILER, PACKAGES, more)).encode())
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def headers() -> list[Path]:
    shared = ["base/bytes.h", "proto/hardware.h", "proto/presets.h"]
    return [*HERE.glob("*/*.h"), *(ROOT / name for name in shared)]


def compile_cached(source: Path, flags: list[str], cache: Path) -> Path:
    warnings = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]
    flags = [*flags, *warnings, "-O1", "-fPIC", "-fno-semantic-interposition"]
    compiled = cache / f"{source.stem}-{digest_of([source, *headers()], flags)}.o"
    if not compiled.exists():
        partial = compiled.with_suffix(".partial")
        subprocess.run([*COMPILER, *flags, f"-I{ROOT}", "-c", source, "-o", partial], check=True)
        partial.rename(compiled)
    return compiled


def link(library: Path, *inputs: str | Path) -> None:
    flags = ["-shared", f"-Wl,-soname,{library.name}", "-Wl,-rpath,$ORIGIN", "-Wl,--no-as-needed"]
    subprocess.run([*COMPILER, *flags, *inputs, "-o", library], check=True)


def build(folder: Path, flags: list[str], cache: Path) -> None:
    observer = sorted(HERE.glob("observer/*.cc"))
    stand_in = sorted({*HERE.glob("*/*.cc")} - {*observer})
    # The observer's sources take the longest, so they start first.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(lambda cc: compile_cached(cc, flags, cache), observer + stand_in))
    observer_objects, own_objects = objects[: len(observer)], objects[len(observer) :]

    wheel = sorted(TORCH_LIBRARIES.glob("*.so"))
    generated = folder / "stubs.cc"
    generated.write_text(stubs.source_of_stubs(wheel, own_objects))
    state = folder / "librehearsal.so"
    exports = f"-Wl,--version-script={HERE / 'exports.lds'}"
    link(state, *own_objects, compile_cached(generated, flags, cache), exports, "-Wl,-z,defs")

    for name, versions in stubs.needed_libraries(wheel).items():
        script = folder / f"{name}.lds"
        script.write_text("".join(f"{version} {{}};\n" for version in versions) or "{ local: *; };")
        link(folder / name, state, f"-Wl,--version-script={script}")

    torch = [f"-L{TORCH_LIBRARIES}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    link(folder / "librehearsal_observer.so", *observer_objects, state, *torch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("abseil_prefix", type=Path, help="the environment of the C++ libraries")
    parser.add_argument("--flags", action="store_true", help="only print the compiler's flags")
    options = parser.parse_args()
    flags = compile_flags(options.abseil_prefix)
    if options.flags:
        print("\n".join(flags))
        return

    cache = Path(sys.prefix) / "stand-ins"
    cache.mkdir(exist_ok=True)
    inputs = [*HERE.glob("*/*.cc"), *headers()]
    inputs += [HERE / name for name in ("build.py", "stubs.py", "exports.lds")]
    folder = cache / digest_of(inputs, flags)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print("spillway: building the stand-in for CUDA", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                partial = Path(scratch, "libraries")
                partial.mkdir()
                try:
                    build(partial, flags, cache)
                except subprocess.CalledProcessError as error:
                    sys.exit(f"rehearse: {error.cmd[0]} failed while building the stand-in")
                partial.rename(folder)
    print(folder)


if __name__ == "__main__":
    main()

"""Runs clang-format, clang-tidy, buildifier, shellcheck, ruff, mypy, Biome and tsc.

Warnings are errors.
Headers are linted as part of the sources that include them. A source that clang-tidy has passed
is skipped until it, a header of its own, its flags or the checks change.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks import CACHE, ROOT, Check, output_of, torch_environment
from clang_tidy import TidyCheck, tidy_checks

WEB_TOOLS = Path(os.environ["SPILLWAY_WEB_TOOLS"])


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
            results += pool.map(TidyCheck.run, tidy_checks(files))
    print(f"lint: {results.count(False)} of {len(results)} checks failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Runs the examples in the manual, and compares what they print with what the pages show.

A page's examples run in order, in one folder:

- A `console` block has commands that start with `$ `, each followed by its output.
- A `python` block is followed by a `text` block with its output.
- A `c` block that starts with `// NAME` is saved under that name.

After a change that is meant to alter the output, this writes it into the pages:

    SPILLWAY_REFRESH_GUIDES=1 tools/pytest tests/python/test_guides.py
"""

import contextlib
import gc
import io
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import spillway

ROOT = Path(__file__).resolve().parents[2]
# It has the layout of the unpacked archive.
PREFIX = Path(spillway.__file__).parent / "_prefix"
PAGES = [ROOT / "README.md", ROOT / "docs/packing.md", *sorted(ROOT.glob("docs/guides/*.md"))]
BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<body>.*?)^```$", re.DOTALL | re.MULTILINE)


class Reader:
    """Types in the blocks of one page, as someone who follows it would."""

    def __init__(self) -> None:
        self.examples_run = 0
        self._python_names: dict[str, object] = {}
        self._python_output: str | None = None

    def follow(self, page: str) -> str:
        """Returns the page with the output that its examples really give."""
        page = BLOCK.sub(self._follow_block, page)
        assert self._python_output is None, "the last Python example shows no output"
        self._python_names.clear()
        return page

    def _follow_block(self, block: re.Match[str]) -> str:
        language, body = block["language"], block["body"]
        if language == "console":
            body = "".join(map(self._run_command, re.findall(r"^\$ (.*)", body, re.MULTILINE)))
        elif language == "python":
            assert self._python_output is None, "a Python example shows no output"
            self._python_output = self._run_python(body)
        elif language == "text" and self._python_output is not None:
            body, self._python_output = self._python_output, None
        elif language == "c" and (name := re.match(r"// (\S+\.c)\n", body)):
            Path(name[1]).write_text(body)
        return f"```{language}\n{body}```"

    def _run_command(self, command: str) -> str:
        self.examples_run += 1
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), command
        return f"$ {command}\n{done.stdout}"

    def _run_python(self, source: str) -> str:
        self.examples_run += 1
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(source, self._python_names)
        return output.getvalue()


def without_measured_times(page: str) -> str:
    return re.sub(r"^(measured step) .*", r"\1", page, flags=re.MULTILINE)


@pytest.fixture
def reader(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Reader]:
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    # The package's own command has `exec`.
    (tmp_path / "bin").mkdir()
    for name, words in ("python", ""), ("spillway", "-m spillway"):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {words} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("SPILLWAY", str(PREFIX))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield Reader()
    gc.collect()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_examples_print_what_the_page_shows(path: Path, reader: Reader) -> None:
    shown = path.read_text()
    real = reader.follow(shown)
    assert reader.examples_run > 0
    if os.environ.get("SPILLWAY_REFRESH_GUIDES"):
        path.write_text(real)
        pytest.skip("the page was refreshed, not checked")
    assert without_measured_times(shown) == without_measured_times(real)

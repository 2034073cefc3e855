"""Compiling the link to PyTorch at first use."""

import pytest

from spillway import UnavailableError
from spillway.torch._offload._build import built_library


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_folder_named_pytorch_in_the_working_directory_is_not_compiled(tmp_path, monkeypatch):
    (tmp_path / "pytorch").mkdir()
    (tmp_path / "pytorch/api.cc").write_text("#error the user's own file\n")
    monkeypatch.chdir(tmp_path)
    # In place of a library, this writes the names of the sources, and is much quicker.
    monkeypatch.setenv("CXX", "c++ -MM")
    assert "/_prefix/pytorch/api.cc" in built_library().read_text()


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(UnavailableError, match=r"needs a C\+\+20 compiler.*no-such-compiler"):
        built_library()

import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Otherwise the collection after each test walks all the libraries that have been imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def fresh_sessions(tmp_path, monkeypatch):
    """Steps share a session only if their swap folders are the same."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    gc.collect()

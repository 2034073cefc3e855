"""These tests run on the stand-in for CUDA: tools/rehearse -m pytest tests/rehearsal."""

import os
from collections.abc import Iterator

import pytest

import rehearsal

# The stand-in reads its settings at the first CUDA call, which comes after this.
os.environ.update(SPILLWAY_REHEARSAL_CARD="h100", SPILLWAY_REHEARSAL_GPUS="2")


@pytest.fixture(autouse=True)
def no_untaken_faults() -> Iterator[None]:
    yield
    assert rehearsal.take_faults() == []

"""Random programs see the same bytes offloaded, whatever goes wrong around their steps."""

import pytest
import random_programs
import random_training


# 4274 needs all of its budget for one op, in a step that looks ahead. AddressSanitizer gets only
# the first of these.
@pytest.mark.parametrize("seeds", [[*range(50), 4274], range(50, 150)], ids=["first", "further"])
def test_random_programs(seeds):
    met = random_programs.compare(seeds)
    assert min(met[each] for each in ("planned", "recomputed", "interrupts", "disk faults")) > 5


def test_random_training():
    met = random_training.compare(range(15))
    assert min(met[each] for each in ("planned", "deferred", "sliced", "recomputed")) > 5

"""Random programs see the same bytes offloaded, whatever goes wrong around their steps."""

from random_programs import compare


def test_random_programs():
    met = compare(range(150))
    assert min(met[each] for each in ("planned", "recomputed", "interrupts", "disk faults")) > 10

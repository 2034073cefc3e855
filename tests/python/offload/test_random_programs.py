"""Random programs see the same bytes offloaded, whatever goes wrong around their steps."""

from random_programs import compare


def test_random_programs():
    # The last needs all of its budget for one op, in a step that looks ahead.
    met = compare([*range(150), 4274])
    assert min(met[each] for each in ("planned", "recomputed", "interrupts", "disk faults")) > 10

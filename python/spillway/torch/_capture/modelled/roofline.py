"""Op times from a card's peak rates. ONNX models are timed by the same rule."""

from spillway._hardware import Hardware
from spillway.torch._capture.trace import Call


def model_time(call: Call, hardware: Hardware) -> None:
    """Each piece takes as long as the slower of its arithmetic and its traffic."""
    share_of_peak = 1 if call.itemsize <= 2 else 1 / 2 if call.itemsize <= 4 else 1 / 16
    for piece in call.pieces:
        seconds = max(
            piece.flops / (hardware.flops_per_s * share_of_peak),
            piece.moved_bytes / hardware.memory_bytes_per_s,
        )
        # Half of a copy's traffic crosses the link.
        if any(not each.device.modelled for each in piece.writes):
            seconds = piece.moved_bytes / 2 / hardware.d2h_bytes_per_s
        elif call.name in ("_to_copy", "copy_") and any(
            not each.device.modelled for each in piece.reads
        ):
            seconds = piece.moved_bytes / 2 / hardware.h2d_bytes_per_s
        piece.time_us = 1e6 * seconds

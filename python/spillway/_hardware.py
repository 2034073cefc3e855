"""The speeds by which a step is timed."""

import ctypes
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeAlias

from spillway._analysis import StrPath, fill, readable
from spillway._native import checked, declare, encode


@dataclass(frozen=True, init=False)
class Hardware:
    """A preset such as "l4", or a hardware file. Either may take another link: "l4@12GB/s".

    The default is an H100 on PCIe 5. The command `spillway presets` lists the others.
    """

    name: str
    h2d_bytes_per_s: float
    d2h_bytes_per_s: float
    move_bytes_per_s: float
    copy_latency_us: float
    disk_read_bytes_per_s: float
    disk_write_bytes_per_s: float
    disk_latency_us: float
    flops_per_s: float
    memory_bytes_per_s: float

    def __init__(self, source: "HardwareLike | None" = None) -> None:
        text = as_typed(source)
        handle, info = ctypes.c_void_p(), _Info()
        if text is not None:
            _load(encode(text), handle)
        try:
            _get_info(handle, info, ctypes.sizeof(info))
            fill(
                self, {name: getattr(info, name) for name in _SPEEDS} | {"name": info.name.decode()}
            )
        finally:
            _destroy(handle)
        if text and Path(text).is_file():
            text = str(Path(text).absolute())
        vars(self)["_source"] = text or self.name


HardwareLike: TypeAlias = Hardware | StrPath

_SPEEDS = [field.name for field in fields(Hardware)[1:]]


class _Info(ctypes.Structure):
    """A `spillway_hardware_info`, whose members are in the order of Hardware's."""

    _fields_ = (("name", ctypes.c_char_p), *((name, ctypes.c_double) for name in _SPEEDS))


_load = checked("spillway_hardware_load", ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
_get_info = checked(
    "spillway_hardware_get_info", ctypes.c_void_p, ctypes.POINTER(_Info), ctypes.c_size_t
)
_destroy = declare("spillway_hardware_destroy", None, ctypes.c_void_p)


def as_typed(hardware: HardwareLike | None) -> str | None:
    """What the command's --hardware would be given."""
    if isinstance(hardware, Hardware):
        return str(vars(hardware)["_source"])
    return os.fspath(readable(hardware)) if isinstance(hardware, os.PathLike) else hardware

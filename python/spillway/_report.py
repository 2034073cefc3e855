"""Pages of pictures."""

from ctypes import c_char_p, c_void_p

from spillway._calls import Progress, interruptibly
from spillway._files import StrPath, save, writable
from spillway._native import checked
from spillway._plan import Plan
from spillway._sweep import Sweep

_save_for_plan = checked("spillway_plan_save_report", c_void_p, c_char_p, Progress, c_void_p)
_save_for_sweep = checked("spillway_sweep_save_report", c_void_p, c_char_p)


def report(result: Plan | Sweep, path: StrPath) -> None:
    """Writes one HTML page of pictures, which works offline."""
    if isinstance(result, Sweep):
        save(_save_for_sweep, result._handle, path)
    elif isinstance(result, Plan):
        target = writable(path)
        interruptibly(lambda progress: _save_for_plan(result._handle, target, progress, None))
    else:
        raise TypeError(f"a report shows a Plan or a Sweep, not a {type(result).__name__}")

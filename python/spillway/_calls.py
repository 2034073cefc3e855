"""Calls into the library that may take long, and that Ctrl-C must be able to interrupt."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

# A `spillway_progress`.
Progress = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_double)


def interruptibly(call: Callable[[Any], None]) -> None:
    """Gives `call` a Progress that says to stop once the caller has been interrupted.

    Python handles signals only between calls into C, so the main thread has another make the call.
    That may outlast this function, so `call` must itself refer to all that the library uses.
    """
    # Once the main thread has ended, as it has in an exit handler, no executor accepts work.
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        call(Progress())
        return
    stop = threading.Event()
    worker = ThreadPoolExecutor(1, "spillway")
    try:
        work = worker.submit(call, Progress(lambda _context, _done: not stop.is_set()))
        # A signal that another thread receives would not end a wait that has no limit.
        while not wait([work], timeout=0.1).done:
            pass
        work.result()
    finally:
        stop.set()
        worker.shutdown(wait=False)

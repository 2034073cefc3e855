"""Runs repeats when the runtime calls for them, and shields them from signals.

A repeat that stopped halfway would leave bytes that are neither the old value nor the new, and an
exception that is raised as a ctypes callback starts is printed and then lost.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from ctypes import _Pointer, c_bool, c_void_p
from types import FrameType
from typing import Any

from spillway._errors import Error
from spillway.torch._offload._repeat import Repeat

_Handler = Callable[[int, FrameType | None], Any]
_SIGNALS = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGALRM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGCHLD,  # A DataLoader raises when a worker dies.
)


class Repeater:
    """It does not refer to its session, which can so die promptly."""

    def __init__(self) -> None:
        self.repeats: dict[int, Repeat] = {}
        self._failure: BaseException | None = None
        self._calling_thread: int | None = None
        self._deferred: list[Callable[[], Any]] = []

    def repeat(
        self, op: int, reads: _Pointer[c_void_p], writes: _Pointer[c_void_p], done: _Pointer[c_bool]
    ) -> None:
        try:
            self.repeats[op].run(reads, writes)
            done[0] = True
        except BaseException as failure:  # Nothing may unwind through C++.
            self._failure = failure.with_traceback(None)

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        """Makes a call inside which the runtime may ask for repeats."""
        try:
            self._calling_thread = threading.get_ident()
            function(*arguments)
        except Error:
            failure, self._failure = self._failure, None
            if failure is None:
                raise
            raise failure from None
        finally:
            self._calling_thread = None
            while self._deferred and threading.current_thread() is threading.main_thread():
                self._deferred.pop(0)()

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Python's handlers then wait until `call` is over. Only the main thread runs any."""
        replaced: dict[int, tuple[_Handler, _Handler]] = {}
        try:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    if callable(handler := signal.getsignal(number)):
                        replaced[number] = handler, functools.partial(self._handle, handler)
                        signal.signal(number, replaced[number][1])
            yield
        finally:
            for each, (original, ours) in replaced.items():
                if signal.getsignal(each) is ours:
                    signal.signal(each, original)

    def _handle(self, handler: _Handler, number: int, frame: FrameType | None) -> None:
        if self._calling_thread == threading.get_ident():
            self._deferred.append(functools.partial(handler, number, None))
        else:
            handler(number, frame)

"""Keeps torch.compile off while any step runs: compiled code allocates and computes without ops."""

import threading

import torch

from spillway.torch._offload._internals import (
    compiler_stance,
    may_have_compiled_code,
    restore_compiler_stance,
)


class _Eagerness:
    """The compiler has one stance for the whole process, and steps may overlap."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._callers: set[int] = set()
        self._before: object = None

    def begin(self, caller: int) -> None:
        """May be repeated."""
        if caller in self._callers or not may_have_compiled_code():
            return
        with self._lock:
            if not self._callers:
                self._before = compiler_stance()
            self._callers.add(caller)
            torch.compiler.set_stance("force_eager")

    def end(self, caller: int) -> None:
        """May be repeated, and need not follow a `begin`."""
        with self._lock:
            if self._callers == {caller}:
                restore_compiler_stance(self._before)
            self._callers.discard(caller)


eagerness = _Eagerness()

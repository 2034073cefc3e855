"""Measures the time and the workspace of ops on real tensors."""

import bisect
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._autograd import (
    DeviceType,
    _disable_profiler,
    _enable_profiler,
    _prepare_profiler,
    _profiler_enabled,
    _record_function_with_args_enter,
    _record_function_with_args_exit,
)
from torch._C._profiler import RecordScope

from spillway.torch._capture.trace import Call

_MARK = "spillway::call"


class Meter:
    """Workspace is the most that an op has had allocated, beyond what it leaves allocated."""

    def __init__(self) -> None:
        # Only the profiler reports the CPU's allocations, and only one can run.
        self.sees_cpu_workspace = not _profiler_enabled()
        self._elapsed_us: dict[Call, Callable[[], float]] = {}
        self._marked: list[Call] = []

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        """Workspace on the CPU is known once this has ended."""
        if not self.sees_cpu_workspace:
            yield
            return
        # It records allocations and our marks. Recording ops too would slow them down.
        profile = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)  # type: ignore[no-untyped-call]
        settings = profile.config(), profile.kineto_activities  # type: ignore[no-untyped-call]
        _prepare_profiler(*settings)
        _enable_profiler(*settings, {RecordScope.USER_SCOPE})  # type: ignore[call-arg]
        try:
            yield
        finally:
            result = _disable_profiler()
        self._find_cpu_workspace(result.events())

    def run(self, call: Call, device: torch.device, kernel: Callable[[], Any]) -> Any:
        if device.type == "cuda":
            return self._run_on_cuda(call, device, kernel)
        self._marked.append(call)
        mark = _record_function_with_args_enter(_MARK)
        try:
            start = time.perf_counter()
            result = kernel()
            elapsed_us = 1e6 * (time.perf_counter() - start)
        finally:
            _record_function_with_args_exit(mark)
        self._elapsed_us[call] = lambda: elapsed_us
        return result

    def share_out_time(self, call: Call) -> None:
        """Divides a call's time among its pieces, by their traffic."""
        elapsed_us = self._elapsed_us[call]() if call in self._elapsed_us else 0
        total = sum(piece.moved_bytes for piece in call.pieces)
        for piece in call.pieces:
            piece.time_us = elapsed_us * (
                piece.moved_bytes / total if total else 1 / len(call.pieces)
            )

    def _run_on_cuda(self, call: Call, device: torch.device, kernel: Callable[[], Any]) -> Any:
        stream = torch.cuda.current_stream(device)
        start, end = (torch.Event(device, enable_timing=True) for _ in range(2))
        torch.cuda.reset_peak_memory_stats(device)
        start.record(stream)
        result = kernel()
        end.record(stream)
        statistics = torch.cuda.memory_stats_as_nested_dict(device)["requested_bytes"]["all"]
        call.workspace_bytes = statistics["peak"] - statistics["current"]

        def elapsed_us() -> float:
            end.synchronize()
            return 1e3 * start.elapsed_time(end)

        self._elapsed_us[call] = elapsed_us
        return result

    def _find_cpu_workspace(self, events: list[Any]) -> None:
        events = sorted(events, key=lambda event: event.start_ns())
        marks = [event for event in events if event.name() == _MARK]
        if len(marks) != len(self._marked):  # The step has run a profiler of its own.
            self.sees_cpu_workspace = False
            return
        changes = [
            (event.start_ns(), event.nbytes())
            for event in events
            if event.name() == "[memory]" and event.device_type() == DeviceType.CPU
        ]
        for call, mark in zip(self._marked, marks, strict=True):
            first = bisect.bisect_left(changes, (mark.start_ns(),))
            last = bisect.bisect_left(changes, (mark.end_ns() + 1,))
            levels = list(
                itertools.accumulate((size for _, size in changes[first:last]), initial=0)
            )
            call.workspace_bytes = max(levels) - max(levels[-1], 0)

"""Drives headless Chromium through its DevTools pipe, to open local files as a reader would."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

PATIENCE_S = 300
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    # The sandbox cannot start as root, which CI often is. Only the project's own pages are opened.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-first-run",
    "--hide-scrollbars",
]
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
CTRL = 2
SHIFT = 8

Point = tuple[float, float]


class Chromium:
    """One tab. `problems` and `requests` gather what has happened since the last `open`."""

    def __init__(self, width: int = 1280, height: int = 1400, scale: float = 1) -> None:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        if program is None:
            raise FileNotFoundError("chromium is not on PATH")
        self.problems: list[str] = []
        self.requests: list[str] = []
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        self._process = subprocess.Popen(
            [*shell, program, *FLAGS, f"--user-data-dir={self._profile.name}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._unread = b""
        self._calls = 0
        self._loaded = False
        self._session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(width, height, scale)

    def close(self) -> None:
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._profile.cleanup()

    def call(self, method: str, **params: Any) -> Any:
        assert self._process.stdin
        self._calls += 1
        command = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != self._calls:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def _receive(self) -> Any:
        assert self._process.stdout
        pipe = self._process.stdout.fileno()
        while b"\0" not in self._unread:
            ready = select.select([pipe], [], [], PATIENCE_S)[0]
            if not ready or not (chunk := os.read(pipe, 1 << 20)):
                raise RuntimeError("Chromium has stopped answering")
            self._unread += chunk
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        match message.get("method"):
            case "Page.loadEventFired":
                self._loaded = True
            case "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
            case "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded":
                self.problems.append(json.dumps(message["params"]))
        return message

    def evaluate(self, expression: str) -> Any:
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['exceptionDetails']}; {self.problems}")
        return answer["result"].get("value")

    def settle(self) -> float:
        """Waits until the page has painted, and returns the milliseconds since it was opened."""
        return float(self.evaluate(f"{TWO_FRAMES}.then(() => performance.now())"))

    def resize(self, width: int, height: int, scale: float = 1) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", mobile=False, **size)

    def open(self, page: Path) -> float:
        self.problems, self.requests, self._loaded = [], [], False
        self.call("Page.navigate", url=page.resolve().as_uri())
        while not self._loaded:
            self._receive()
        return self.settle()

    def of(self, selector: str, member: str) -> Any:
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).{member}")

    def point_in(self, selector: str, across: float = 0.5, down: float = 0.5) -> Point:
        self.of(selector, "scrollIntoView({block: 'nearest'})")
        box = self.of(selector, "getBoundingClientRect().toJSON()")
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def mouse(self, action: str, at: Point, **params: Any) -> None:
        self.call("Input.dispatchMouseEvent", type=f"mouse{action}", x=at[0], y=at[1], **params)
        self.settle()

    def drag(self, start: Point, end: Point, clicks: int = 1, modifiers: int = 0) -> None:
        held = {"button": "left", "clickCount": clicks, "modifiers": modifiers}
        self.mouse("Pressed", start, **held)
        self.mouse("Moved", end, **held)
        self.mouse("Released", end, **held)

    def click(self, selector: str, clicks: int = 1) -> None:
        at = self.point_in(selector)
        self.drag(at, at, clicks)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

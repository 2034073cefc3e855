"""Opens real reports in headless Chromium, and uses them with the mouse and the keyboard.

./bazelw build //:spillway && python3 tests/report/page_test.py
"""

import json
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from chromium import CTRL, SHIFT, Chromium

ROOT = Path(__file__).resolve().parents[2]
RESNET = ROOT / "examples/graphs/resnet50-train.json.gz"
TINY = ROOT / "examples/graphs/tiny.json"
STEP_PLOTS = ["#memory", "#queues", "#arena"]
MARKUP = (
    "</script><script>window.ran=1</script><!--<script><img src=x onerror='window.ran=1'>"
    '&amp;"\\ \u2028é"@DATA@"/* SCRIPT */'
)

# The share of a picture's pixels that have one of the style sheet's colours.
SHARE_OF_COLOR = """((picture, color) => {
  const canvas = document.querySelector(`${picture} canvas`);
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const hex = getComputedStyle(canvas).getPropertyValue(`--${color}`);
  const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    count += data[at + 3] > 128 && wanted.every((part, i) => Math.abs(data[at + i] - part) < 8);
  }
  return (4 * count) / data.length;
})"""


class PageTest(unittest.TestCase):
    browser: Chromium
    folder: Path
    summary: Any

    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        cls.summary = cls.spillway("resnet", "plan", RESNET, "--budget=50%", "--effort=0")
        cls.browser = Chromium()
        cls.addClassCleanup(cls.browser.close)

    @classmethod
    def spillway(cls, page: str, *arguments: str | Path) -> Any:
        command = [ROOT / "bazel-bin/spillway", *arguments, "--json", f"--report={page}.html"]
        done = subprocess.run(command, cwd=cls.folder, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    def open(self, page: str) -> None:
        self.browser.open(self.folder / f"{page}.html")

    def open_graph(self, graph: Any, budget: str) -> None:
        (self.folder / "graph.json").write_text(json.dumps(graph))
        self.spillway("graph", "plan", "graph.json", f"--budget={budget}")
        self.open("graph")

    def tearDown(self) -> None:
        # This file's own reading of pixels draws a hint about speed.
        problems = [text for text in self.browser.problems if "willReadFrequently" not in text]
        self.assertEqual(problems, [])
        self.assertEqual(self.browser.requests, [self.browser.evaluate("location.href")])

    def text(self, selector: str) -> str:
        return str(self.browser.of(selector, "textContent"))

    def share(self, picture: str, color: str) -> float:
        return float(self.browser.evaluate(f"{SHARE_OF_COLOR}('{picture}', '{color}')"))

    def pixels(self, *pictures: str, layer: str = "first") -> list[int]:
        canvases = [f"{picture} canvas:{layer}-child" for picture in pictures]
        return [hash(self.browser.of(canvas, "toDataURL()")) for canvas in canvases]

    def hover(self, selector: str, across: float = 0.5, down: float = 0.5) -> str:
        self.browser.mouse("Moved", self.browser.point_in(selector, across, down))
        return "" if self.browser.of("#tooltip", "hidden") else self.text("#tooltip")

    def drag(self, picture: str, start: float, end: float, modifiers: int = 0) -> None:
        ends = [self.browser.point_in(f"{picture} .plot", across) for across in (start, end)]
        self.browser.drag(ends[0], ends[1], modifiers=modifiers)

    def shown_us(self) -> list[float]:
        """The length and the start of the visible time."""
        units = {"µs": 1, "ms": 1e3, "s": 1e6}
        times = re.findall(r"([\d.]+) (\w+)", self.text("#shown"))
        return [float(number) * units[unit] for number, unit in times]

    def assert_all_differ(self, before: list[int], after: list[int]) -> None:
        self.assertEqual(
            [old == new for old, new in zip(before, after, strict=True)].count(True), 0
        )

    def test_draws_all_five_pictures(self) -> None:
        self.open("resnet")
        self.assertGreater(self.share("#slowdown", "accent"), 0.002)
        self.assertGreater(self.share("#slowdown", "gradient"), 0.001)
        self.assertGreater(self.share("#memory", "activation"), 0.1)
        self.assertGreater(self.share("#queues", "op"), 0.02)
        self.assertGreater(self.share("#queues", "activation"), 0.02)
        self.assertGreater(self.share("#arena", "activation"), 0.1)
        self.assertEqual(self.browser.of("#peak tbody", "rows.length"), 100)

    def test_figures_are_the_commands_and_say_predicted(self) -> None:
        self.open("resnet")
        self.assertIn(
            f"Predicted step{self.summary['step_us'] / 1e3:.1f} ms", self.text("#figures")
        )
        self.assertIn(f"{self.summary['peak_bytes'] / 2**30:.2f} GiB", self.text("#peak h2"))

    def test_stalls_take_their_share_of_the_compute_lane(self) -> None:
        flags = ["--budget=50%", "--effort=0", "--no-recompute"]
        summary = self.spillway("stalled", "plan", RESNET, *flags)
        self.open("stalled")
        stalled, busy = self.share("#queues", "stall"), self.share("#queues", "op")
        expected = summary["stall_us"] / summary["step_us"]
        self.assertGreater(expected, 0.2)
        self.assertAlmostEqual(stalled / (stalled + busy), expected, delta=0.05)
        self.browser.click("#stalls tbody tr")
        self.assertLess(self.shown_us()[0], summary["step_us"])
        cause = self.text("#stalls td:last-child")
        found = (self.hover("#queues .plot", across / 20, 0.2) for across in range(2, 20))
        self.assertTrue(any(cause in tooltip for tooltip in found))

    def test_hover_gives_details(self) -> None:
        self.open("resnet")
        self.assertRegex(self.hover("#slowdown .plot"), "of the peak.*lower bound.*span strategy")
        self.assertRegex(self.hover("#memory .plot"), r"activation[\d.]+ GiB.*of the budget")
        self.assertIn("predicted", self.hover("#queues .plot", 0.3, 0.2))
        self.assertRegex(self.hover("#arena .plot", 0.4, 0.6), r"tensor \d+offset")
        self.assertIn("share of the peak", self.hover("#peak tbody tr"))
        self.assertEqual(self.hover("h1"), "")

    def test_time_axes_zoom_together(self) -> None:
        self.open("resnet")
        whole = self.shown_us()
        for picture in STEP_PLOTS:
            before = self.pixels(*STEP_PLOTS)
            self.drag(picture, 0.4, 0.5)
            self.assertAlmostEqual(self.shown_us()[0] / whole[0], 0.11, delta=0.02)
            self.assert_all_differ(before, self.pixels(*STEP_PLOTS))
            self.browser.click(f"{picture} .plot", clicks=2)
            self.assertEqual(self.shown_us(), whole)

    def test_wheel_buttons_keys_and_panning(self) -> None:
        self.open("resnet")
        whole = self.shown_us()
        middle = self.browser.point_in("#arena .plot")
        self.browser.mouse("Wheel", middle, deltaX=0, deltaY=-100, modifiers=CTRL)
        self.browser.settle()
        length, start = self.shown_us()
        self.assertLess(length, 0.7 * whole[0])
        self.drag("#memory", 0.5, 0.4, modifiers=SHIFT)
        self.assertEqual(self.shown_us()[0], length)
        self.assertGreater(self.shown_us()[1], start)
        self.browser.call("Input.dispatchKeyEvent", type="keyDown", key="0")
        self.assertEqual(self.shown_us(), whole)
        self.browser.click("#zoom-in")
        self.assertAlmostEqual(self.shown_us()[0] / whole[0], 0.5, delta=0.01)
        self.browser.click("#zoom-reset")
        self.assertEqual(self.shown_us(), whole)

    def test_the_slowdown_zooms_alone(self) -> None:
        self.open("resnet")
        before, shown = self.pixels("#slowdown"), self.shown_us()
        self.drag("#slowdown", 0.3, 0.6)
        self.assert_all_differ(before, self.pixels("#slowdown"))
        self.assertEqual(self.shown_us(), shown)

    def test_a_chosen_tensor_is_marked_in_the_arena(self) -> None:
        self.open("resnet")
        before = self.pixels("#arena", layer="last")
        self.browser.click("#peak tbody tr")
        self.assert_all_differ(before, self.pixels("#arena", layer="last"))

    def test_a_sweep_has_a_curve_for_each_machine(self) -> None:
        self.spillway("sweep", "sweep", TINY, "--hardware=h100-pcie5,a100-pcie3")
        self.open("sweep")
        self.assertGreater(self.share("#arena", "activation"), 0.02)
        self.assertIn("a100-pcie3", self.text("#slowdown .curves"))
        before = self.pixels("#slowdown")
        self.browser.click("#slowdown .curves button:last-child")
        self.assert_all_differ(before, self.pixels("#slowdown"))

    def test_names_stay_text(self) -> None:
        graph = json.loads(TINY.read_text())
        for named in [graph, *graph["tensors"], *graph["ops"]]:
            named["name"] = MARKUP
        self.open_graph({**graph, "description": MARKUP}, "70%")
        for selector in ["h1", "#description", "#peak td"]:
            self.assertEqual(self.text(selector), MARKUP)
        self.assertIn(MARKUP, self.hover("#memory .plot"))
        self.assertIn(MARKUP, self.hover("#peak tbody tr"))
        self.assertIn("<img", self.hover("#queues .plot", 0.5, 0.2))
        counts = "[document.images.length, document.scripts.length, window.ran ?? 0]"
        self.assertEqual(self.browser.evaluate(counts), [0, 2, 0])

    def test_a_step_of_no_time_and_no_bytes(self) -> None:
        self.open_graph({"tensors": [{"bytes": 0}], "ops": [{"writes": [0]}]}, "100%")
        for picture in ["#slowdown", *STEP_PLOTS]:
            self.assertNotRegex(self.hover(f"{picture} .plot"), "NaN|undefined|Infinity")
        self.assertNotRegex(self.text("main"), "NaN|undefined|Infinity")


if __name__ == "__main__":
    unittest.main()

"""Prints `N passed, N failed, N skipped` for a run of .ci/run, and fails if anything did.

The argument is a folder with each stage's exit code in STAGE.status and, for the stages that run
tests, Bazel's build events in STAGE.events or pytest's report in STAGE.xml. Each test case counts
once for each build that ran it. Any other stage counts as one.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_cases(report: Path) -> Counter[str]:
    return Counter(map(outcome, ElementTree.parse(report).iter("testcase")))


def count_tests(events: Path) -> Counter[str]:
    total: Counter[str] = Counter()
    for line in events.read_text().splitlines():
        result = json.loads(line).get("testResult")
        if result is None:
            continue
        counts: Counter[str] = Counter()
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.xml":
                counts += count_cases(Path(unquote(urlparse(output["uri"]).path)))
        # A sanitizer can fail a binary after all of its cases have passed.
        if result["status"] != "PASSED":
            counts["failed"] = max(counts["failed"], 1)
        total += counts
    return total


def count_stage(status: Path) -> Counter[str]:
    events, report = status.with_suffix(".events"), status.with_suffix(".xml")
    counts = count_tests(events) if events.exists() else Counter()
    if report.exists():
        counts += count_cases(report)
    if int(status.read_text()) != 0:
        counts["failed"] = max(counts["failed"], 1)
    elif not events.exists() and not report.exists():
        counts["passed"] = 1
    return counts


def main() -> int:
    total = sum(map(count_stage, Path(sys.argv[1]).glob("*.status")), Counter[str]())
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] or not total["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())

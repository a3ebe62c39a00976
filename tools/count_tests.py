"""Adds up the test cases of a Bazel run and a pytest run, and prints one line of totals."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcomes(report: Path) -> Iterator[str]:
    """Of each case in a JUnit report. A missing report counts as one failure."""
    if not report.exists():
        yield "failed"
        return
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            yield "failed"
        else:
            yield "skipped" if "skipped" in tags else "passed"


def bazel_outcomes(events_file: Path) -> Iterator[str]:
    for line in events_file.read_text().splitlines():
        event = json.loads(line)
        if "targetCompleted" in event["id"] and not event.get("completed", {}).get("success"):
            yield "failed"
        for output in event.get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                yield from outcomes(Path(unquote(urlparse(output["uri"]).path)))


def main() -> int:
    counts = Counter(bazel_outcomes(Path(sys.argv[1]))) + Counter(outcomes(Path(sys.argv[2])))
    print(", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "skipped")))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())

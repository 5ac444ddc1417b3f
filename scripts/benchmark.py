"""Time detection-eval against baseline evaluators, and check that the results agree.

    pip install ".[benchmark]"
    python scripts/benchmark.py [SUITE ...] [--data DIR] [--rounds N] [--peer-python PYTHON]

Each module of benchmarks/ that defines `run_suite(harness)` is a suite. The output is Markdown.
"""

import argparse
import os
import platform
import sys
import tempfile
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.harness import Harness  # noqa: E402

SUITE_DIRECTORY = ROOT / "benchmarks"
TABLE_HEADER = "| Workload | Ours | Baselines | Baseline / ours |\n|---|---:|---|---:|"
SUITES = sorted(
    path.stem
    for path in SUITE_DIRECTORY.glob("*.py")
    if "\ndef run_suite(" in path.read_text("utf-8")
)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="directory of real datasets; see docs/performance.md",
    )
    parser.add_argument(
        "--rounds", type=int, default=5, help="report the minimum of this many runs"
    )
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="only workloads whose title matches"
    )
    parser.add_argument(
        "--peer-python",
        default="python3.14",
        metavar="PYTHON",
        help="the interpreter for ultrafast-pycocotools (default: %(default)s)",
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for suite in options.suites or SUITES:
        print(f"\n## {suite}\n\n{TABLE_HEADER}")
        with tempfile.TemporaryDirectory() as directory:
            harness = Harness(
                Path(directory), options.data, options.rounds, options.only, options.peer_python
            )
            import_module(f"benchmarks.{suite}").run_suite(harness)


if __name__ == "__main__":
    main()

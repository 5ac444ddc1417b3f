"""Measure the power and the false discovery rate of `find_weak_slices` by simulation.

    python scripts/simulate_slice_search.py [--trials 200] [--scenario TEXT]

Each trial samples a dataset with three attributes and a detector. The exit status is 1 if a
scenario without a weakness reports anything in more than 7% of the trials, or if the first
scenario ranks its planted pair first in fewer than 90%.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # The repository root.

from tests.support.weak_slices import SCENARIOS, measure_map_drop, simulate_searches

MIN_POWER, MAX_FALSE_DISCOVERY_RATE = 0.9, 0.07
HEADER = """\
| Weakness | mAP drop | Planted slice first | Any other slice reported |
|---|---:|---:|---:|"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--scenario", default="", help="run the scenarios that contain this text")
    arguments = parser.parse_args()
    print(HEADER)
    has_failed = False
    for index, (name, scenario) in enumerate(SCENARIOS.items()):
        if arguments.scenario in name:
            power, error_rate = simulate_searches(scenario, arguments.trials, seed=index)
            fields = f"{measure_map_drop(scenario):.2f} | {power:.1%}" if scenario.planted else "|"
            print(f"| {name} | {fields} | {error_rate:.1%} |", flush=True)
            has_failed |= index == 0 and power < MIN_POWER
            has_failed |= not scenario.planted and error_rate > MAX_FALSE_DISCOVERY_RATE
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())

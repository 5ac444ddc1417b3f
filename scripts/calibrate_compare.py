"""Check by simulation that `compare` and `interval` are calibrated.

    python scripts/calibrate_compare.py [--trials 500] [--scenarios N]

Each trial samples new images and four detectors: two with 85% recall, one with 65% and one with
55%. The exit status is 1 unless, in each scenario, the type I error rate on the equal detectors is
at most 7%, the power against 55% recall is at least 90%, and the coverage of `interval` is at
least 93%.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # The repository root.

import detection_eval as de
from tests.support.synthetic_detectors import create_detections, create_ground_truth

IMAGE_COUNT = 100
SCENARIOS = [("voc2007", 4), ("voc2012", 20), ("coco", 80)]
MAX_TYPE_I_ERROR, MIN_POWER, MIN_COVERAGE = 0.07, 0.9, 0.93
HEADER = """\
| Protocol | Classes | Type I error | Power, 65% recall | Power, 55% recall | `interval` coverage |
|---|---:|---:|---:|---:|---:|"""


def simulate_trials(protocol: str, class_count: int, trials: int) -> np.ndarray:
    """Estimate the type I error rate, the power against each weaker detector, and the coverage."""
    rng = np.random.default_rng(0)
    population = create_ground_truth(rng, 50_000, class_count)
    true_map = de.evaluate(population, create_detections(rng, population), protocol).map
    outcomes = []
    for trial in range(trials):
        ground_truth = create_ground_truth(rng, IMAGE_COUNT, class_count)
        a, b, *weaker = (
            create_detections(rng, ground_truth, recall=recall)
            for recall in (0.85, 0.85, 0.65, 0.55)
        )
        low, high = de.interval(ground_truth, a, protocol, seed=trial).interval
        outcomes.append(
            (
                de.compare(ground_truth, a, b, protocol, seed=trial).better is not None,
                *(
                    de.compare(ground_truth, a, weak, protocol, seed=trial).better == "a"
                    for weak in weaker
                ),
                low <= true_map <= high,
            )
        )
    return np.mean(outcomes, axis=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--scenarios", type=int, help="run only the first N")
    options = parser.parse_args()
    print(HEADER)
    passed = True
    for protocol, class_count in SCENARIOS[: options.scenarios]:
        rates = simulate_trials(protocol, class_count, options.trials)
        print(f"| {protocol} | {class_count} |", *(f"{rate:.1%} |" for rate in rates), flush=True)
        error, _, power, coverage = rates
        passed &= bool(
            error <= MAX_TYPE_I_ERROR and power >= MIN_POWER and coverage >= MIN_COVERAGE
        )
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

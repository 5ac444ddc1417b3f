"""AP of single curves, against the oracle and worked examples."""

import numpy as np
import pytest

import detection_eval as de
from tests.support import oracle


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(
    "scheme", ["approximated", "11-point", "all-point", "101-point", "40-point", (0.1, 0.35)]
)
def test_average_precision_matches_oracle(scheme, seed):
    rng = np.random.default_rng(seed)
    precision = rng.random(seed).round(1).tolist()
    recall = np.sort(rng.random(seed).round(1)).tolist()
    expected = oracle.compute_average_precision(precision, recall, scheme)
    ap = de.average_precision(precision=precision, recall=recall, scheme=scheme)
    assert ap == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("object_count", "true_positive_count", "fields", "expected"),
    [
        (10, 3, {"scheme": "11-point"}, 3 / 11),
        (10, 3, {"scheme": "11-point", "grid": "divided"}, 4 / 11),
        (10, 6, {"scheme": "11-point"}, 6 / 11),
        (20, 7, {"scheme": "101-point"}, 35 / 101),
        (20, 7, {"scheme": "101-point", "grid": "divided"}, 36 / 101),
        (10, 5, {"scheme": "trapezoid"}, 0.495),
        (10, 5, {"scheme": "trapezoid-ramp"}, 0.75),
    ],
)
def test_recall_on_grid_point_follows_scheme_and_grid(
    object_count, true_positive_count, fields, expected
):
    ground_truth = de.GroundTruth.from_arrays(
        range(object_count), [0] * object_count, [[0, 0, 9, 9]] * object_count
    )
    detections = de.Detections.from_arrays(
        range(true_positive_count),
        [0] * true_positive_count,
        [[0, 0, 9, 9]] * true_positive_count,
        [1] * true_positive_count,
    )
    assert de.evaluate(ground_truth, detections, "voc2012", **fields).map == pytest.approx(expected)


@pytest.mark.parametrize(
    ("precision", "recall", "expected_message"),
    [
        ([1, 0.5], [1, 0.5], "recall decreases at index 1"),
        ([1], [0.5, 1], "shape"),
        ([100], [1], r"precision\[0\] is 100"),
        ([1], [np.nan], r"recall\[0\] is nan"),
    ],
)
def test_average_precision_rejects_invalid_curve(precision, recall, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.average_precision(precision=precision, recall=recall)

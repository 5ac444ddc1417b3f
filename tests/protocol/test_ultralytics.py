"""The `ultralytics` preset: worked cases, and stored results of the package itself.

tests/fixtures/ultralytics/generate.py regenerates those results.
"""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import detection_eval as de

FIXTURES = Path(__file__).parents[1] / "fixtures/ultralytics"
CASES = list(map(json.loads, (FIXTURES / "scenes.jsonl").read_text().splitlines()))


def evaluate_boxes(objects, detections, **options):
    ground_truth = de.GroundTruth.from_arrays(["a"] * len(objects), ["x"] * len(objects), objects)
    count = len(detections)
    table = de.Detections.from_arrays(["a"] * count, ["x"] * count, detections, -np.arange(count))
    return de.evaluate(ground_truth, table, "ultralytics", **options)


@pytest.mark.parametrize(
    ("match_count", "expected", "expected_with_ramp"),
    [(10, 0.995, 0.995), (5, 0.495, 0.75), (1, 0.095, 0.55)],
)
def test_trapezoid_ap_of_full_precision_up_to_a_recall(match_count, expected, expected_with_ramp):
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(10)]
    assert evaluate_boxes(boxes, boxes[:match_count]).map == pytest.approx(expected)
    assert evaluate_boxes(boxes, boxes[:match_count], scheme="trapezoid-ramp").map == pytest.approx(
        expected_with_ramp
    )


def test_detection_matches_the_best_unmatched_object():
    objects, detections = [[0, 0, 100, 10], [0, 0, 48, 10]], [[0, 0, 100, 10], [0, 0, 80, 10]]
    assert evaluate_boxes(objects, detections).per_class["x"].tp == 2
    assert evaluate_boxes(objects, detections, matcher="best").per_class["x"].tp == 1


def test_detection_limit_is_300_per_image():
    false_positives = [[50, 50, 60, 60]] * 299
    assert evaluate_boxes([[0, 0, 9, 9]], [*false_positives, [0, 0, 9, 9]]).per_class["x"].tp == 1
    assert (
        evaluate_boxes([[0, 0, 9, 9]], [*false_positives, false_positives[0], [0, 0, 9, 9]])
        .per_class["x"]
        .tp
        == 0
    )


def compute_case_ap(case, **options):
    objects, rows = np.array(case["objects"]), np.array(case["detections"])
    ground_truth = de.GroundTruth.from_arrays(*objects[:, :2].T.astype(int), objects[:, 2:])
    scores = np.linspace(0.9, 0.1, len(rows))
    detections = de.Detections.from_arrays(*rows[:, :2].T.astype(int), rows[:, 2:], scores)
    return de.evaluate(ground_truth, detections, "ultralytics", **options).ap_by_threshold.T


@pytest.mark.parametrize("case", CASES)
def test_ap_equals_the_package_on_ious_at_the_thresholds(case):
    assert compute_case_ap(case) == pytest.approx(np.array(case["ap"]), abs=1e-12)


def test_stored_cases_require_single_precision():
    assert not all(
        np.allclose(compute_case_ap(case, single_precision=False), case["ap"]) for case in CASES
    )


def evaluate_run(task, output, **options):
    directory = FIXTURES / task
    result = de.evaluate(directory / "data/data.yaml", directory / output, "ultralytics", **options)
    return result, json.loads((directory / "metrics.json").read_text())


@pytest.mark.parametrize(
    ("task", "output"),
    [
        *product(("detect", "pose"), ("run", "run/predictions.json", "run/labels")),
        ("segment", "run/predictions.json"),
    ],
)
def test_box_ap_equals_the_validator(task, output):
    result, expected = evaluate_run(task, output, geometry="box" if task == "segment" else None)
    assert result.ap_by_threshold == pytest.approx(np.transpose(expected["box_ap"]), abs=1e-12)
    assert result.map == pytest.approx(expected["metrics/mAP50-95(B)"], abs=1e-12)


@pytest.mark.parametrize("output", ["run", "run/predictions.json", "run/labels"])
def test_mask_map_50_equals_the_validator(output):
    """Higher thresholds differ, because the validator downsamples the labeled masks."""
    result, expected = evaluate_run("segment", output, geometry="mask")
    assert result.ap_by_threshold[0].mean() == pytest.approx(expected["metrics/mAP50(M)"])


@pytest.mark.parametrize(
    "output",
    [
        "run",
        "run/predictions.json",
        "run/labels",
        "run/predictions_txt",
        "run/predictions_merged_txt",
    ],
)
def test_rotated_box_map_50_equals_the_validator(output):
    result, expected = evaluate_run("obb", output)
    assert result.protocol.geometry == "polygon"
    assert result.ap_by_threshold[0].mean() == pytest.approx(expected["metrics/mAP50(B)"])


@pytest.mark.parametrize("output", ["run/predictions.json", "run/labels"])
def test_pose_map_equals_the_validator(output):
    result, expected = evaluate_run("pose", output, geometry="keypoints", sigmas=1 / 3)
    assert result.map == pytest.approx(expected["metrics/mAP50-95(P)"], abs=1e-12)


def test_clipped_boxes_score_higher_than_the_validator_reports():
    result, expected = evaluate_run("clipped", "run/labels")
    assert result.map > expected["metrics/mAP50-95(B)"] + 0.05

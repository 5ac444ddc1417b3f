"""A `Result` gives the same analysis as its sources, or is rejected."""

import numpy as np
import pytest

import detection_eval as de

BOXES = [[10, 10, 50, 50], [60, 60, 90, 90]]


def create_ground_truth(labels=("cat", "dog"), **columns):
    return de.GroundTruth.from_arrays(["a", "a"], labels, BOXES, **columns)


def create_detections(labels=("cat", "dog"), **columns):
    return de.Detections.from_arrays(["a", "a"], labels, BOXES, [0.9, 0.8], **columns)


def test_class_agnostic_result_cannot_be_evaluated_per_class():
    sources = create_ground_truth(), create_detections(["dog", "cat"])
    assert de.explain(*sources, "coco", class_agnostic=True, to="coco").gap == -1
    result = de.evaluate(*sources, class_agnostic=True)
    for analysis, options in (
        (de.explain, {"to": "coco"}),
        (de.explain, {"target": 0}),
        (de.thresholds, {"protocol": "coco"}),
    ):
        with pytest.raises(de.InputError, match="class-agnostic"):
            analysis(result, **options)


def test_keypoint_result_with_ignored_objects_cannot_be_evaluated_as_boxes():
    points = np.stack([np.full((17, 3), 20), np.zeros((17, 3))])
    people = ["person"] * 2
    sources = (
        create_ground_truth(people, keypoints=points),
        create_detections(people, keypoints=points).take([0]),
    )
    assert de.thresholds(*sources, geometry="box").overall.recall == 0.5
    with pytest.raises(de.InputError, match="without keypoints"):
        de.thresholds(de.evaluate(*sources), geometry="box")


@pytest.mark.parametrize(
    "other",
    [
        create_ground_truth(["dog", "cat"]),
        create_ground_truth(difficult=[1, 0]),
        create_ground_truth(crowd=[1, 0]),
    ],
)
def test_compare_rejects_different_ground_truth(other):
    with pytest.raises(de.InputError, match="different ground truth"):
        de.compare(
            de.evaluate(create_ground_truth(), create_detections()),
            de.evaluate(other, create_detections()),
        )


def test_compare_accepts_reordered_ground_truth():
    results = (
        de.evaluate(each, create_detections())
        for each in (create_ground_truth(), create_ground_truth().take([1, 0]))
    )
    assert de.compare(*results).difference == 0

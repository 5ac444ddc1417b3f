"""Keypoints against pycocotools."""

import numpy as np
import pytest

import detection_eval as de
from tests.support.references import compute_pycocotools_metrics, run_pycocotools
from tests.support.shapes import (
    approx_metrics,
    create_keypoint_dataset,
    create_polygon,
    encode_rings,
)


def assert_matches_pycocotools(result, dataset, results, **params):
    stats = run_pycocotools(dataset, results, "keypoints", **params).stats
    names = ["map", "map_50", "map_75", "map_medium", "map_large"]
    names += ["mar_20", "mar_medium", "mar_large"]
    expected = [None if value == -1 else value for value in stats[[0, 1, 2, 3, 4, 5, 8, 9]]]
    assert [result.metrics[name] for name in names] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_keypoint_metrics_match_pycocotools(seed):
    dataset, results = create_keypoint_dataset(
        seed, boxes=seed % 2, ties=seed % 3 > 0, detections=60
    )
    result = de.evaluate(dataset, results, "coco", geometry="keypoints")
    assert_matches_pycocotools(result, dataset, results)
    assert result.protocol.title == "coco"


def test_detection_area_comes_from_mask_without_bbox():
    dataset, results = create_keypoint_dataset(3, boxes=True, detections=60)
    for record in results:
        record["segmentation"] = encode_rings(
            [create_polygon(np.random.default_rng(0), record.pop("bbox"))]
        )
    assert_matches_pycocotools(de.evaluate(dataset, results), dataset, results)


def test_zero_num_keypoints_ignores_object():
    dataset, results = create_keypoint_dataset(5)
    for record in dataset["annotations"][::3]:
        record["num_keypoints"] = 0
    assert_matches_pycocotools(de.evaluate(dataset, results), dataset, results)


@pytest.mark.parametrize("sigmas", [[0.03, 0.1, 0.05, 0.2], [0.07]])
def test_custom_sigmas_and_low_thresholds_match_pycocotools(sigmas):
    dataset, results = create_keypoint_dataset(2, points=4)
    iou = [0.01, 0.5, 0.75]
    result = de.evaluate(dataset, results, sigmas=",".join(map(str, sigmas)), iou=iou)
    assert_matches_pycocotools(
        result, dataset, results, kpt_oks_sigmas=np.resize(sigmas, 4), iouThrs=np.array(iou)
    )


def test_explicit_max_detections_overrides_keypoint_default():
    inputs = create_keypoint_dataset(1)
    assert de.evaluate(*inputs).protocol.max_detections == (20,)
    assert de.evaluate(*inputs, max_detections=7).protocol.max_detections == (7,)


def test_oks_without_declared_area_uses_scaled_box_area():
    ground_truth = de.GroundTruth.from_arrays(
        ["a"], ["x"], keypoints=[[[0, 0, 2], [0, 0, 0], [100, 100, 1]]]
    )
    detections = de.Detections.from_arrays(
        ["a"], ["x"], scores=[1], keypoints=[[[10, 0], [5, 5], [100, 100]]]
    )
    overlap = de.evaluate(ground_truth, detections, sigmas=0.1).outcomes().overlap
    assert overlap == pytest.approx([(np.exp(-100 / (0.2**2 * 0.53 * 100**2 * 2)) + 1) / 2])


def test_evaluate_rejects_inconsistent_point_counts():
    dataset, results = create_keypoint_dataset(1, points=4)
    with pytest.raises(de.InputError, match="4 keypoints in a row, but 17 sigmas are COCO's"):
        de.evaluate(dataset, results)
    with pytest.raises(de.InputError, match=r"has 17 keypoints in a row, and .* has 4"):
        de.evaluate(dataset, create_keypoint_dataset(1)[1])
    results[2]["keypoints"].pop()
    with pytest.raises(de.InputError, match=r"results\[2\]: keypoints has 11 numbers"):
        de.evaluate(dataset, results)


def test_objects_without_keypoints_count_in_box_evaluation():
    dataset, results = create_keypoint_dataset(5, boxes=True)
    ground_truth = de.read_ground_truth(dataset, geometry="keypoints")
    assert ground_truth.shapes.has_no_points.any()
    assert de.evaluate(ground_truth, results).metrics == approx_metrics(
        compute_pycocotools_metrics(dataset, results)
    )


def test_empty_keypoint_results_give_zero_map():
    assert de.evaluate(create_keypoint_dataset(1)[0], [], geometry="keypoints").map == 0

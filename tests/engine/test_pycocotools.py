"""The `coco` preset against pycocotools."""

import numpy as np
import pytest

import detection_eval as de
from tests.support.references import (
    compute_pycocotools_metrics,
    create_coco_objects,
    run_pycocotools,
)
from tests.support.shapes import approx_metrics
from tests.support.synthetic import create_dataset


def approx_valid_mean(values):
    return approx_metrics(values[values > -1].mean()) if (values > -1).any() else None


@pytest.mark.parametrize("seed", range(60))
def test_summary_metrics_match_pycocotools(seed):
    dataset, results = create_dataset(seed, ties=seed % 5 > 0).to_coco()
    assert de.evaluate(dataset, results).metrics == approx_metrics(
        compute_pycocotools_metrics(dataset, results)
    )


@pytest.mark.parametrize("seed", range(6))
def test_detections_above_max_detections_match_pycocotools(seed):
    synthetic = create_dataset(seed, images=4, classes=1, objects=40, detections=400)
    assert (
        max(np.unique([row["image"] for row in synthetic.detections], return_counts=True)[1]) > 100
    )
    assert de.evaluate(*synthetic.to_coco()).metrics == approx_metrics(
        compute_pycocotools_metrics(*synthetic.to_coco())
    )


@pytest.mark.parametrize("seed", range(15))
def test_class_agnostic_matches_pycocotools(seed):
    dataset, results = create_dataset(seed).to_coco()
    expected = compute_pycocotools_metrics(dataset, results, useCats=0)
    assert de.evaluate(dataset, results, class_agnostic=True).metrics == approx_metrics(expected)


@pytest.mark.parametrize("seed", range(15))
def test_custom_iou_max_detections_and_size_ranges_match_pycocotools(seed):
    synthetic = create_dataset(seed, detections=30)
    ranges = {"tiny": [0, 700], "rest": [700, 1e10]}
    reference = run_pycocotools(
        *synthetic.to_coco(),
        iouThrs=np.array([0.1, 0.5, 1.0]),
        maxDets=[2, 3, 7],
        areaRng=[[0, 1e10], *ranges.values()],
        areaRngLbl=["all", *ranges],
    )
    precision, recall = reference.eval["precision"], reference.eval["recall"]
    result = de.evaluate(
        *synthetic.to_coco(), iou=[0.1, 0.5, 1], max_detections=[2, 3, 7], size_ranges=ranges
    )
    assert result.map == approx_valid_mean(precision[..., 0, 2])
    assert result.metrics["map_tiny"] == approx_valid_mean(precision[..., 1, 2])
    assert result.metrics["mar_rest"] == approx_valid_mean(recall[..., 2, 2])
    assert result.metrics["mar_3"] == approx_valid_mean(recall[..., 0, 1])
    assert result.metrics["mar_100"] is None
    for label, name in enumerate(synthetic.names().values()):
        assert result.ap[name] == approx_valid_mean(precision[:, :, label, 0, 2])
        assert result.ar[name] == approx_valid_mean(recall[:, label, 0, 2])


@pytest.mark.parametrize("seed", range(5))
def test_string_image_ids_sort_lexicographically(seed):
    dataset, results = create_dataset(seed).to_coco()
    for record in (*dataset["annotations"], *results):
        record["image_id"] = str(record["image_id"])
    for image in dataset["images"]:
        image["id"] = str(image["id"])
    assert de.evaluate(dataset, results).metrics == approx_metrics(
        compute_pycocotools_metrics(dataset, results)
    )


@pytest.mark.parametrize("seed", range(5))
def test_inverted_and_empty_detections_match_pycocotools(seed):
    dataset, results = create_dataset(seed).to_coco()
    for record, signs in zip(results, [(-1, 1), (1, -1), (-1, -1), (0, 1), (0, 0)], strict=False):
        record["bbox"][2:] = np.multiply(record["bbox"][2:], signs).tolist()
    result = de.evaluate(dataset, results)
    assert result.metrics == approx_metrics(compute_pycocotools_metrics(dataset, results))
    assert "inverted" in result.warnings[0]


def test_evaluate_accepts_pycocotools_objects():
    dataset, results = create_dataset(3).to_coco()
    assert de.evaluate(*create_coco_objects(dataset, results)).metrics == approx_metrics(
        compute_pycocotools_metrics(dataset, results)
    )

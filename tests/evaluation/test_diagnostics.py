"""Low mAP is attributed to misread input only where a hypothesis fits."""

from dataclasses import replace

import numpy as np
import pytest

import detection_eval as de
from detection_eval.data.alignment import align_tables
from detection_eval.evaluation.diagnostics import diagnose_low_ap
from detection_eval.geometry.boxes import convert_boxes
from tests.support.synthetic_detectors import (
    create_detection_columns,
    create_detections,
    create_ground_truth,
)


def apply_letterbox(boxes, sizes):
    max_sizes = sizes.max(axis=1, keepdims=True)
    return (boxes + (max_sizes - sizes) / 2) * 416 / max_sizes


TRANSFORMS = {
    "look like xywh": lambda boxes, sizes: convert_boxes(boxes, "xyxy", "xywh"),
    "look like cxcywh": lambda boxes, sizes: convert_boxes(boxes, "xyxy", "cxcywh"),
    "x and y swapped": lambda boxes, sizes: boxes[:, [1, 0, 3, 2]],
    "xmin xmax ymin ymax": lambda boxes, sizes: boxes[:, [0, 2, 1, 3]],
    "scaled by about 0.": lambda boxes, sizes: boxes / 2,
    "stretched to a square": lambda boxes, sizes: boxes / sizes * 100,
    "resized to a longer side": lambda boxes, sizes: boxes * 224 / sizes.max(axis=1)[:, None],
    "letterboxed": apply_letterbox,
}


def diagnose_columns(ground_truth, columns):
    return diagnose_low_ap(*align_tables(ground_truth, de.Detections.from_arrays(**columns)), 0.0)


@pytest.fixture
def dataset():
    rng = np.random.default_rng(0)
    ground_truth = create_ground_truth(rng)
    return ground_truth, create_detection_columns(rng, ground_truth)


@pytest.mark.parametrize("expected_message", TRANSFORMS)
def test_diagnose_identifies_box_transform(dataset, expected_message):
    ground_truth, columns = dataset
    sizes = np.tile(ground_truth.images.sizes[columns["images"]], 2)
    (warning,) = diagnose_columns(
        ground_truth, columns | {"boxes": TRANSFORMS[expected_message](columns["boxes"], sizes)}
    )
    assert expected_message in warning


@pytest.mark.parametrize(
    ("numbers", "expected_message"),
    [([1, 2, 3, 4], "1 too high"), ([-1, 0, 1, 2], "1 too low"), ([1, 0, 3, 2], "mixed up")],
)
def test_diagnose_identifies_wrong_class_indices(dataset, numbers, expected_message):
    ground_truth, columns = dataset
    (warning,) = diagnose_columns(
        ground_truth, columns | {"labels": np.array(numbers)[columns["labels"]]}
    )
    assert expected_message in warning


def test_diagnose_rejects_assumed_box_format_that_does_not_fit(dataset):
    ground_truth, columns = dataset
    ground_truth, detections = align_tables(ground_truth, de.Detections.from_arrays(**columns))

    def convert_to_xywh(table):
        boxes = convert_boxes(table.boxes, "xyxy", "xywh")
        return replace(table, coordinates=boxes, box_format_assumed=True)

    with pytest.raises(de.InputError, match=r"box_format='xywh' \(--box-format xywh"):
        diagnose_low_ap(ground_truth, convert_to_xywh(detections), 0.0)
    with pytest.raises(de.InputError, match="--gt-box-format xywh"):
        diagnose_low_ap(convert_to_xywh(ground_truth), detections, 0.0)
    assert diagnose_low_ap(ground_truth, convert_to_xywh(detections), 0.9) == []


@pytest.mark.parametrize(
    "quality", [{"recall": 0}, {"recall": 0.1}, {"jitter": 0.35}, {"mislabel": 1}, {"clutter": 30}]
)
def test_diagnose_returns_no_warnings_for_low_accuracy_detector(quality):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        ground_truth = create_ground_truth(
            rng, images=(4, 15, 150)[seed % 3], classes=(3, 20)[seed % 2]
        )
        assert (
            diagnose_low_ap(
                *align_tables(ground_truth, create_detections(rng, ground_truth, **quality)), 0.0
            )
            == []
        )


def test_diagnose_names_the_table_with_the_wrong_box_format(dataset):
    ground_truth, columns = dataset
    (warning,) = diagnose_columns(ground_truth, columns | {"box_format": "xywh"})
    assert warning.startswith("detections: the boxes look like xyxy, not xywh")
    (warning,) = diagnose_columns(replace(ground_truth, box_format="xywh"), columns)
    assert warning.startswith("ground truth: the boxes look like xyxy, not xywh")

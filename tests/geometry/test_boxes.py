"""Box IoU and shape areas from plain arrays, against pycocotools and worked examples."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from detection_eval.geometry import GEOMETRIES, Keypoints, Masks, Polygons
from detection_eval.geometry.boxes import compute_box_iou, convert_boxes


def test_box_iou_matches_pycocotools():
    first, second = np.random.default_rng(0).uniform(1, 30, (2, 200, 4))
    expected = coco_mask.iou(first, second, [0] * 200).diagonal()
    iou = compute_box_iou(*(convert_boxes(boxes, "xywh", "xyxy") for boxes in (first, second)))
    np.testing.assert_allclose(iou, expected, atol=1e-12)


def test_box_iou_of_empty_boxes_is_zero():
    assert compute_box_iou(np.ones((1, 4)), np.ones((1, 4))).tolist() == [0]


@pytest.mark.parametrize(
    ("geometry", "shapes", "expected"),
    [
        ("box", None, 80),
        ("polygon", Polygons.from_corners(np.array([[0.0, 0, 10, 0, 10, 8]] * 2), str), 40),
        ("mask", Masks.from_bitmaps(np.ones((2, 3, 4), bool), str), 12),
        ("keypoints", Keypoints(np.ones((2, 5, 3))), 0.53 * 80),
    ],
)
def test_compute_areas_measures_only_missing_areas(geometry, shapes, expected):
    boxes, declared_areas = np.array([[0.0, 0, 10, 8]] * 2), np.array([7, np.nan])
    areas = GEOMETRIES[geometry](boxes, "xyxy", shapes, declared_areas).compute_areas(np.arange(2))
    assert areas == pytest.approx([7, expected])

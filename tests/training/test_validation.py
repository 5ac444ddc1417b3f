"""Invalid options and shapes are rejected at construction or in `update`, not in `compute`."""

import numpy as np
import pytest

import detection_eval as de
from tests.conftest import SHAPES

ENTRY = {"boxes": [[2, 2, 8, 8]], "labels": ["cat"], "scores": [0.9], "image_id": 7}
MASK, POINTS = np.ones((1, 10, 10), bool), np.linspace(2, 8, 51).reshape(1, 17, 3)


@pytest.mark.parametrize(
    ("geometry", "key", "valid", "invalid", "message"),
    [
        ("mask", "masks", MASK, MASK[..., :5], "width 5"),
        ("mask", "masks", MASK, 3, "'masks' is 3"),
        ("keypoints", "keypoints", POINTS, POINTS[:, :5], "5 keypoints"),
    ],
)
def test_mismatched_shapes_raise_without_changing_state(geometry, key, valid, invalid, message):
    evaluator, entry = de.Evaluator(geometry=geometry), ENTRY | {key: valid}
    evaluator.update([entry], [entry])
    with pytest.raises(de.InputError, match=message):
        evaluator.update([entry | {key: invalid}], [entry])
    assert evaluator.compute().map == pytest.approx(1)


def test_repeated_id_with_different_masks_raises():
    evaluator = de.Evaluator(geometry="mask")
    entries = [ENTRY | {"masks": masks} for masks in (MASK, MASK & (np.arange(10) < 5))]
    with pytest.raises(de.InputError, match="different targets"):
        evaluator.update(entries, entries)


def test_normalized_boxes_with_inclusive_pixels_raise():
    with pytest.raises(de.InputError, match="inclusive_pixels=False"):
        de.Evaluator("voc2007", box_format="rel-xyxy")


def test_disjoint_class_names_score_zero():
    evaluator = de.Evaluator()
    evaluator.update([ENTRY | {"labels": ["dog"]}], [ENTRY])
    assert evaluator.compute().ap == {"cat": 0, "dog": None}


@pytest.mark.parametrize(
    "options",
    [
        {"split": "val"},
        {"format": "coco"},
        {"columns": "score=confidence"},
        {"gt_format": "coco"},
        {"gt_columns": "image=path"},
        {"images": "."},
        {"format": "coco", "truth": SHAPES},
        {"process_group": object(), "sync": False},
    ],
)
def test_option_without_effect_raises(options):
    with pytest.raises(de.InputError, match=f"^{next(iter(options))} has no effect"):
        de.Evaluator("coco", **options)


def test_names_with_string_labels_raises():
    with pytest.raises(de.InputError, match="names and gt_names have no effect"):
        de.Evaluator(names=["dog"]).update([ENTRY], [ENTRY])

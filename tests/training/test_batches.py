"""Invalid batches are rejected atomically, and an untrained model's output is accepted."""

import numpy as np
import pytest

import detection_eval as de

BOXES = [[10, 10, 50, 50], [60, 60, 90, 90]]
PRED = {"boxes": BOXES, "scores": [0.9, 0.8], "labels": [1, 2]}
TARGET = {"boxes": BOXES, "labels": [1, 2], "image_id": 7}
OTHER = TARGET | {"image_id": 8}


def evaluate_image(pred, target=TARGET, **options):
    evaluator = de.Evaluator("coco", **options)
    evaluator.update([pred], [target])
    return evaluator.compute()


@pytest.mark.parametrize(
    ("pred", "target", "message"),
    [
        ({"scores": None}, {}, "preds of image 7: 'scores' is missing"),
        ({"scores": [0.9]}, {}, r"preds of image 7: 'scores' has shape \(1,\)"),
        ({"scores": [[0.9], [0.8]]}, {}, r"preds of image 7: 'scores' has shape \(2, 1\)"),
        ({"scores": [0.9, np.nan]}, {}, "preds of image 7, box 1, 'scores': score is NaN"),
        ({"scores": np.float32([np.inf, 1])}, {}, "box 0, 'scores': score is inf"),
        ({"scores": ["high", "low"]}, {}, "preds of image 7: 'scores' is not a regular array"),
        ({"boxes": [[1, 1, 9, np.inf]] * 2}, {}, "image 7, box 0, 'boxes': the box's ymax is inf"),
        ({"boxes": [[1, 1, 9, 9, 1]] * 2}, {}, r"image 7: 'boxes' has shape \(2, 5\)"),
        ({"boxes": [[1, 1, 9, 9], [1]]}, {}, "image 7: 'boxes' is not a regular array"),
        ({"labels": [1, 1.5]}, {}, "image 7: 'labels', row 1: 1.5 is not an integer"),
        ({"labels": [1, [2, 2]]}, {}, "image 7: 'labels' is ragged"),
        ({"labels": [1, 3]}, {}, "preds of image 7, box 1: 'labels' contains 3, but names covers"),
        ({"image_id": 9}, {}, r"preds\[1\] has 'image_id' 9, but targets\[1\] has 7"),
        ({}, {"labels": 1}, r"targets of image 7: 'labels' has shape \(\)"),
        ({}, {"boxes": [BOXES[0], [60, 60, 30, 30]]}, "image 7, box 1, 'boxes': .* is inverted"),
        ({}, {"iscrowd": [0, 2]}, "targets of image 7: 'iscrowd', row 1: 2 is neither 0 nor 1"),
        ({}, {"area": [1, -4]}, "targets of image 7, box 1, 'area': area is -4"),
        ({}, {"image_id": [7, 7]}, r"image 1 of the batch: 'image_id' is \[7, 7\]"),
        ({}, {"image_id": 7.5}, "'image_id' is 7.5"),
        ({}, {"image_id": None}, "image 8 has an 'image_id', but others have none"),
        ({}, {"image_id": 1, "labels": [2, 2]}, "image 1 occurs twice with different targets"),
        ({}, {"image_id": "8", "iscrowd": [0, 1]}, "image '8' occurs twice with different targets"),
    ],
)
def test_update_rejects_invalid_batch_without_changing_state(pred, target, message):
    evaluator = de.Evaluator("coco", names=["background", "cat", "dog"])
    evaluator.update([PRED], [TARGET | {"image_id": 1}])
    before = evaluator.compute().to_dict()
    with pytest.raises(de.InputError, match=message):
        evaluator.update([PRED, PRED | pred], [OTHER, TARGET | target])
    assert evaluator.compute().to_dict() == before
    evaluator.update([PRED], [OTHER | {"labels": [2, 2]}])  # Its id is still unused.


@pytest.mark.parametrize(
    ("preds", "targets", "message"),
    [
        ([PRED], [TARGET, OTHER], "preds has 1 image and targets has 2"),
        (PRED, TARGET, "expected a list with a dict for each image"),
        ([PRED], None, "update requires targets"),
        ([TARGET | {"image_id": None}], [PRED], r"preds\[0\]: 'scores' is missing"),
    ],
)
def test_update_rejects_malformed_batch(preds, targets, message):
    with pytest.raises(de.InputError, match=message):
        de.Evaluator().update(preds, targets)


def test_merge_rejects_conflicting_targets():
    first, second = de.Evaluator(), de.Evaluator()
    first.update([PRED], [TARGET])
    second.update([PRED, PRED], [OTHER, TARGET | {"labels": [2, 1]}])
    with pytest.raises(de.InputError, match="image 7 occurs twice"):
        first.merge(second)
    assert first.compute().images == 1


@pytest.mark.parametrize("image_id", ["7", [7], np.int32(7), np.array([7]), np.array(7.0)])
def test_repeated_image_is_deduplicated_regardless_of_order_and_dtype(image_id):
    evaluator = de.Evaluator()
    reordered = {"boxes": np.float32(BOXES[::-1]), "labels": [2.0, 1.0], "iscrowd": [0, 0]}
    evaluator.update([PRED], [TARGET])
    evaluator.update([PRED], [reordered | {"image_id": image_id}])
    result = evaluator.compute()
    assert (result.images, result.detections, result.map) == (1, 2, 1)


def test_optional_keys_may_be_on_some_images_only():
    evaluator = de.Evaluator()
    evaluator.update([PRED, PRED], [TARGET, OTHER | {"iscrowd": [1, 0], "area": [1600, 1e5]}])
    result = evaluator.compute()
    assert [row.objects for row in result.per_class.values()] == [1, 2]
    assert result.metrics["map_large"] == 1


def test_normalized_boxes_require_box_format():
    pred, target = (entry | {"boxes": np.divide(BOXES, 100)} for entry in (PRED, TARGET))
    with pytest.raises(de.InputError, match=r"preds of image 7.*look normalized"):
        evaluate_image(pred)
    with pytest.raises(de.InputError, match=r"targets of image 7.*look normalized"):
        evaluate_image(PRED, target)
    assert evaluate_image(pred, target, box_format="rel-xyxy").map == 1


def test_integer_labels_against_class_names_raise():
    with pytest.raises(de.InputError, match="class 1 is a number"):
        evaluate_image(PRED, TARGET | {"labels": ["cat", "dog"]})


@pytest.mark.parametrize(
    ("pred", "expected_warnings"),
    [
        ({"boxes": [], "scores": [], "labels": []}, ["There are no detections in 1 of 1 image"]),
        ({"labels": [0, 0]}, ["Detected classes with no object"]),
        ({"boxes": [[50, 50, 10, 10]] * 2}, ["preds of image 7, box 0: the box is inverted"]),
        ({"boxes": [[0.1, -0.2, -0.1, 0.3]] * 2}, ["preds of image 7, box 0: the box is inverted"]),
        ({"boxes": [[0, 0, 0, 0]] * 2, "scores": [-3, -3]}, []),
    ],
)
def test_untrained_model_scores_zero(pred, expected_warnings):
    result = evaluate_image(PRED | pred)
    assert result.map == 0
    for warning, expected_start in zip(result.warnings, expected_warnings, strict=True):
        assert warning.startswith(expected_start)

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes

import detection_eval as de
from tests.support.synthetic import create_dataset
from tests.training.epochs import (
    create_evaluator,
    create_samples,
    evaluate_directly,
    summarize_result,
)

ROTATED = torch.tensor([[50, 60, 60, 10, 30], [150, 90, 20, 70, -110]], dtype=torch.float64)
ENTRY = {"labels": [1, 2], "scores": [0.9, 0.8]}


def create_boxes(values, source_format, box_format):
    values = box_convert(values, source_format, box_format)
    return BoundingBoxes(values, format=box_format, canvas_size=(400, 400))


def test_box_format_may_differ_per_image():
    dataset, rng = create_dataset(0, images=12), np.random.default_rng(0)
    samples = create_samples(dataset, torch.tensor)
    for entry in (entry for sample in samples for entry in sample):
        box_format = str(rng.choice(["xyxy", "xywh", "cxcywh"]))
        entry["boxes"] = create_boxes(entry["boxes"].reshape(-1, 4).float(), "xywh", box_format)
    result = create_evaluator(samples, box_format=None, names=dataset.names()).compute()
    assert (
        summarize_result(result)["classes"]
        == summarize_result(evaluate_directly(dataset))["classes"]
    )


def test_conflict_with_box_format_raises_and_its_hint_works():
    boxes = torch.tensor([[10.0, 10, 20, 20], [40, 40, 60, 50]])
    pred, target = ENTRY | {"boxes": boxes}, ENTRY | {"boxes": create_boxes(boxes, "xywh", "xyxy")}
    with pytest.raises(de.InputError, match=r"targets\[0\].*XYXY.*gt_box_format='xyxy'"):
        de.Evaluator(box_format="xywh").update([pred], [target])
    evaluator = de.Evaluator(box_format="xywh", gt_box_format="xyxy")
    evaluator.update([pred], [target])
    assert evaluator.compute().map == 1


@pytest.mark.parametrize("key", ["boxes", "rotated_boxes"])
@pytest.mark.parametrize("box_format", ["xywhr", "cxcywhr", "xyxyxyxy"])
def test_rotated_formats_agree_with_torchvision_corners(box_format, key):
    corners = box_convert(ROTATED, "cxcywhr", "xyxyxyxy")
    target = ENTRY | {key: create_boxes(ROTATED, "cxcywhr", box_format)}
    evaluator = de.Evaluator(geometry="polygon", iou=0.999)
    evaluator.update([ENTRY | {"polygons": corners}], [target])
    assert evaluator.compute().map == 1


def test_rotated_boxes_are_reduced_to_bounds_only_on_request():
    points = box_convert(ROTATED, "cxcywhr", "xyxyxyxy").reshape(-1, 4, 2)
    pred = ENTRY | {"boxes": torch.hstack([points.amin(1), points.amax(1)])}
    target = ENTRY | {"boxes": create_boxes(ROTATED, "cxcywhr", "xywhr")}
    with pytest.raises(de.InputError, match="Set geometry='polygon'"):
        de.Evaluator("coco").update([pred], [target])
    evaluator = de.Evaluator("coco", geometry="box", iou=0.999)
    evaluator.update([pred], [target])
    assert evaluator.compute().map == 1

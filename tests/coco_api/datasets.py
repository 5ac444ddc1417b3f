"""Seeded COCO datasets with many ties, and helpers that compare with pycocotools."""

import contextlib
import copy
import io
import json

import numpy as np
from pycocotools import coco, cocoeval, mask

from detection_eval import coco_api

REFERENCE = coco.COCO, cocoeval.COCOeval
REPLACEMENT = coco_api.COCO, coco_api.COCOeval
IOU_TYPES = ("bbox", "segm", "keypoints")
IMAGE_IDS, CATEGORY_IDS = [30, 4, 17, 9, 100, 2], [5, 0, 2, 8]
WIDTH, HEIGHT = 220, 200


def create_polygon(box):
    x, y, width, height = box
    return [[x, y, x + width, y, x + width, y + height, x + width / 2, y + height]]


def encode_polygon(box):
    rle = mask.merge(mask.frPyObjects(create_polygon(box), HEIGHT, WIDTH))
    return rle | {"counts": rle["counts"].decode()}


def create_dataset(seed, iou_type="bbox"):
    """Return a dataset and results. Boxes lie on a coarse grid, and scores repeat."""
    rng = np.random.default_rng(seed)
    annotations, results = [], []
    for index in range(30):
        box = [
            *(rng.integers(0, 3, 2) * 8).tolist(),
            *rng.choice([16, 32, 40, 96, 120], 2).tolist(),
        ]
        points = np.column_stack([box[:2] + rng.random((17, 2)) * box[2:], rng.integers(0, 3, 17)])
        points[:, 2] *= rng.random() > 0.15
        keys = {
            "image_id": int(rng.choice(IMAGE_IDS[:4])),
            "category_id": int(rng.choice(CATEGORY_IDS[:3])),
        }
        is_crowd = rng.random() < 0.15
        annotation = keys | {
            "id": 500 - index,
            "bbox": box,
            "area": box[2] * box[3] * float(rng.choice([1, 1, 0.6])),
            "iscrowd": int(is_crowd),
            "ignore": int(rng.random() < 0.2),
            "segmentation": encode_polygon(box) if is_crowd else create_polygon(box),
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int(np.count_nonzero(points[:, 2])),
        }
        annotations.append(annotation)
        for _ in range(rng.integers(0, 5)):
            shifted = (box + rng.integers(-1, 2, 4) * 4).tolist()
            noise = rng.normal(0, rng.choice([0.5, 3]), points.shape)
            shapes = {
                "bbox": {"bbox": shifted},
                "segm": {"segmentation": encode_polygon(shifted)},
                "keypoints": {"keypoints": (points + noise).ravel().tolist()},
            }
            result = keys | shapes[iou_type] | {"score": int(rng.integers(0, 8)) / 8}
            if seed % 2:  # `bbox` then determines the area of a mask or pose.
                result["bbox"] = shifted
            if rng.random() < 0.2:
                result["image_id"] = int(rng.choice(IMAGE_IDS[:5]))
                result["category_id"] = int(rng.choice([*CATEGORY_IDS, 77]))
            results.append(result)
    dataset = {
        "images": [{"id": i, "width": WIDTH, "height": HEIGHT} for i in IMAGE_IDS],
        "annotations": annotations,
        "categories": [{"id": i, "name": f"class{i}"} for i in CATEGORY_IDS],
    }
    return dataset, [results[index] for index in rng.permutation(len(results))]


def write_json(path, content):
    path.write_text(json.dumps(content))
    return str(path)


def load_dataset(coco_type, dataset):
    """Load a path, or index a copy of a dict."""
    if isinstance(dataset, str):
        return coco_type(dataset)
    ground_truth = coco_type()
    ground_truth.dataset = copy.deepcopy(dataset)
    ground_truth.createIndex()
    return ground_truth


def create_evaluation(classes, dataset, results, iou_type="bbox", **params):
    ground_truth = load_dataset(classes[0], dataset)
    evaluation = classes[1](ground_truth, ground_truth.loadRes(copy.deepcopy(results)), iou_type)
    vars(evaluation.params).update(copy.deepcopy(params))
    return evaluation


def run_steps(evaluation, steps=("evaluate", "accumulate", "summarize")):
    """Run the steps, and keep the lines without durations in `printed_lines`."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for step in steps:
            getattr(evaluation, step)()
    evaluation.printed_lines = [line.partition("(t=")[0] for line in output.getvalue().splitlines()]
    return evaluation


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def assert_same_metrics(actual, expected):
    for key in ("precision", "recall", "scores", "counts"):
        assert_close(actual.eval[key], expected.eval[key])
    assert_close(actual.stats, expected.stats)
    assert actual.printed_lines == expected.printed_lines


def assert_same_entries(actual, expected):
    assert list(actual.ious) == list(expected.ious)
    for key, matrix in expected.ious.items():
        assert_close(actual.ious[key], matrix)
    for entry, expected_entry in zip(actual.evalImgs, expected.evalImgs, strict=True):
        assert list(entry or ()) == list(expected_entry or ())
        for key, value in (expected_entry or {}).items():
            assert np.array_equal(entry[key], value), key

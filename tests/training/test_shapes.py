"""Masks, polygons and keypoints in `Evaluator`."""

import pickle

import numpy as np
import pytest

import detection_eval as de
from tests.support.shapes import (
    GEOMETRIES,
    approx_metrics,
    create_shape_dataset,
    decode_rle,
    encode_rings,
)


def create_entry(records, image, geometry):
    image_records = [record for record in records if record["image_id"] == image]
    entry = {"image_id": image, "labels": [record["category_id"] for record in image_records]}
    for key, name in (("score", "scores"), ("area", "area"), ("iscrowd", "iscrowd")):
        if key in records[0]:
            entry[name] = [record[key] for record in image_records]
    if "area" in entry:
        entry["boxes"] = [record["bbox"] for record in image_records]
    if geometry == "keypoints":
        return entry | {
            "keypoints": np.reshape([r["keypoints"] for r in image_records], (-1, 17, 3))
        }
    values = [record["segmentation"] for record in image_records]
    if geometry == "polygon":
        return entry | {"polygons": values}
    values = [encode_rings(value) if isinstance(value, list) else value for value in values]
    return entry | {"masks": [decode_rle(v) for v in values] if "scores" in entry else values}


@pytest.mark.parametrize("has_ground_truth", [False, True])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_evaluator_equals_evaluate_for_each_geometry(geometry, has_ground_truth):
    dataset, results = create_shape_dataset(geometry)
    options = {
        "truth": dataset if has_ground_truth else None,
        "box_format": "xywh",
        "geometry": geometry,
    }
    first, second = de.Evaluator("coco", **options), de.Evaluator("coco", **options)
    images = [image["id"] for image in dataset["images"]]
    for evaluator, batch in ((first, images[:2]), (first, images[2:3]), (second, images[2:])):
        sources = (results, dataset["annotations"])
        evaluator.update(
            *([create_entry(source, image, geometry) for image in batch] for source in sources)
        )
    result = first.merge(pickle.loads(pickle.dumps(second))).compute()
    assert result.map == approx_metrics(de.evaluate(dataset, results, geometry=geometry).map)
    if geometry != "polygon":
        assert result.metrics == approx_metrics(de.evaluate(dataset, results).metrics)


def test_evaluator_scores_rotated_boxes():
    evaluator = de.Evaluator("dota")
    assert evaluator.compute().map is None
    target = {"rotated_boxes": [[50, 50, 60, 10, 0.7]], "labels": [1]}
    pred = {"rotated_boxes": [[50, 50, 60, 10, -0.7], [50, 50, 10, 60, 0.7 + np.pi / 2]]}
    evaluator.update([pred | {"labels": [1, 1], "scores": [0.9, 0.8]}], [target])
    assert evaluator.compute().map == 0.5
    with pytest.raises(
        de.InputError, match=r"preds\[0\]: 'rotated_boxes' or 'polygons' is missing"
    ):
        evaluator.update([{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [1]}], [target])

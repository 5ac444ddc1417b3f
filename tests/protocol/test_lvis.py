"""The `lvis` preset against the LVIS API."""

import json
import random

import numpy as np
import pytest
from lvis import LVIS, LVISEval, LVISResults

import detection_eval as de
from tests.support.shapes import create_mask_dataset
from tests.support.synthetic import create_dataset

LVIS_METRIC_NAMES = {
    "map": "AP",
    "map_50": "AP50",
    "map_75": "AP75",
    **{f"map_{name}": f"AP{name[0]}" for name in ("small", "medium", "large")},
    **{f"map_{name}": f"AP{name[0]}" for name in ("rare", "common", "frequent")},
    "mar_300": "AR@300",
    **{f"mar_{name}": f"AR{name[0]}@300" for name in ("small", "medium", "large")},
}


def add_federated_labels(dataset, seed):
    rng = random.Random(seed)
    for category in dataset["categories"]:
        category["frequency"] = rng.choice("rcf")
    for image in dataset["images"]:
        present = {a["category_id"] for a in dataset["annotations"] if a["image_id"] == image["id"]}
        absent = {category["id"] for category in dataset["categories"]} - present
        image["neg_category_ids"] = [c for c in sorted(absent) if rng.random() < 0.5]
        image["not_exhaustive_category_ids"] = [c for c in sorted(present) if rng.random() < 0.3]
    for annotation in dataset["annotations"]:
        annotation["ignore"] = int(rng.random() < 0.1)
        annotation["area"] *= rng.random() > 0.1
    rng.shuffle(dataset["categories"])
    return dataset


@pytest.fixture
def assert_equals_lvis(write, monkeypatch):
    monkeypatch.setattr(np, "float", float, raising=False)

    def compare_metrics(dataset, results, geometry):
        directory = write({"gt.json": json.dumps(dataset), "results.json": json.dumps(results)})
        paths = str(directory / "gt.json"), str(directory / "results.json")
        ground_truth = LVIS(paths[0])
        reference = LVISEval(ground_truth, LVISResults(ground_truth, paths[1]), geometry)
        reference.run()
        result = de.evaluate(*paths, geometry=geometry)
        assert result.protocol.title == "lvis"
        expected = [
            None if (v := reference.results[key]) == -1 else v for key in LVIS_METRIC_NAMES.values()
        ]
        assert [result.metrics[name] for name in LVIS_METRIC_NAMES] == pytest.approx(
            expected, abs=1e-12
        )

    return compare_metrics


@pytest.mark.parametrize("seed", range(16))
def test_box_metrics_equal_the_lvis_api(seed, assert_equals_lvis):
    detection_count = 900 if seed < 4 else 30  # Above the detection limit of 300.
    dataset, results = create_dataset(
        seed, classes=6, detections=detection_count, ties=seed % 3 > 0
    ).to_coco()
    for record in results[::9]:
        record["bbox"][2] = 0
    assert_equals_lvis(add_federated_labels(dataset, seed), results, "bbox")


@pytest.mark.parametrize("seed", range(8))
def test_mask_metrics_equal_the_lvis_api(seed, assert_equals_lvis):
    dataset, results = create_mask_dataset(seed, boxes=seed % 2, classes=5, detections=30)
    assert_equals_lvis(add_federated_labels(dataset, seed), results, "segm")


def test_undeclared_negative_class_is_rejected():
    dataset = add_federated_labels(create_dataset(0).to_coco()[0], 0)
    dataset["images"][1]["neg_category_ids"] = [99]
    with pytest.raises(de.InputError, match="neg_category_ids 99 is not declared"):
        de.read_ground_truth(dataset)


def test_non_federated_ground_truth_warns():
    assert "overestimates mAP" in de.evaluate(*create_dataset(0).to_coco(), "lvis").warnings[0]

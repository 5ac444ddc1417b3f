"""Each third-party evaluator's protocol against the mAP that the original code computed."""

import json

import pytest

import detection_eval as de
from detection_eval.analysis.protocol_search import EVALUATOR_PROTOCOLS
from tests.conftest import ROOT

FIXTURE_PATH = ROOT / "tests/fixtures/conventions/scenes.jsonl"
DATASETS = [json.loads(line) for line in FIXTURE_PATH.read_text().splitlines()]
PROTOCOLS = EVALUATOR_PROTOCOLS | {
    "darknet-11-point": EVALUATOR_PROTOCOLS["darknet"].replace(scheme="11-point")
}
FLOAT32_TOLERANCE = 1e-6  # mmdet stores AP as float32.


def split_columns(rows):
    return [[row[index] for row in rows] for index in (0, 1, slice(2, 6), 6)]


def compute_map(dataset, protocol):
    names = [f"class{index}" for index in range(dataset["class_count"])]
    *columns, difficult = split_columns(dataset["objects"])
    ground_truth = de.GroundTruth.from_arrays(
        *columns, difficult=difficult, names=names, image_ids=list(range(dataset["image_count"]))
    )
    detections = de.Detections.from_arrays(*split_columns(dataset["detections"]), names=names)
    return de.evaluate(ground_truth, detections, protocol).map


@pytest.mark.parametrize("dataset", DATASETS, ids=lambda dataset: dataset["name"])
def test_map_equals_reference(dataset):
    actual = {name: compute_map(dataset, PROTOCOLS[name]) for name in dataset["map"]}
    assert actual == pytest.approx(dataset["map"], abs=FLOAT32_TOLERANCE)

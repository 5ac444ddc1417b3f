import numpy as np
import pytest

import detection_eval as de
from tests.support.synthetic import create_dataset

from .epochs import create_evaluator, create_samples, evaluate_directly, summarize_result


def pad_entry(entry, fill_values, before, after):
    def pad_column(key, values):
        values = values.reshape(-1, 4) if key == "boxes" else values
        values = values.astype(float if key in ("boxes", "scores", "area") else int)
        widths = [(before, after), (0, 0)][: values.ndim]
        return np.pad(values, widths, constant_values=fill_values.get(key, -1))

    return entry | {key: pad_column(key, entry[key]) for key in entry.keys() - {"image_id"}}


@pytest.mark.parametrize("label_type", [int, float])
@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize(
    "fill_values", [{}, {"boxes": 0, "scores": 0}, {"boxes": -2.5}, {"labels": 0, "scores": 0}]
)
def test_padding_rows_are_removed_from_preds_and_targets(fill_values, before, label_type):
    dataset = create_dataset(0, images=9)
    samples = [
        [pad_entry(entry, fill_values, before, 20 - len(entry["labels"])) for entry in sample]
        for sample in create_samples(dataset)
    ]
    for entry in (entry for sample in samples for entry in sample):
        entry["labels"] = entry["labels"].astype(label_type)
    assert summarize_result(
        create_evaluator(samples, names=dataset.names()).compute()
    ) == summarize_result(evaluate_directly(dataset))


def test_class_minus_one_with_a_box_is_scored():
    boxes, labels = [[0, 0, 9, 9], [20, 20, 40, 40], [-1] * 4], [-1, 1, -1]
    evaluator = de.Evaluator()
    pred = {"boxes": boxes[:1] * 2, "labels": [-1, -1], "scores": [0.9, -1]}
    evaluator.update([pred], [{"boxes": boxes, "labels": labels}])
    result = evaluator.compute()
    assert (result.ap, result.detections) == ({"-1": 1, "1": 0}, 1)


def test_scored_detection_at_minus_one_is_a_false_positive():
    evaluator, box = de.Evaluator(), [0, 0, 9, 9]
    pred = {"boxes": [[-1] * 4, box], "labels": [1, 1], "scores": [0.9, 0.8]}
    evaluator.update([pred], [{"boxes": [box], "labels": [1]}])
    assert evaluator.compute().map == 0.5


@pytest.mark.parametrize(
    ("geometry", "shapes"),
    [
        ("polygon", {"rotated_boxes": [[50, 50, 20, 10, 0.3], [-1] * 5]}),
        ("mask", {"masks": np.array([np.ones((8, 8)), np.zeros((8, 8))], bool)}),
        ("mask", {"masks": np.ones((1, 8, 8), bool), "boxes": [[0, 0, 8, 8], [-1] * 4]}),
    ],
)
def test_padding_is_removed_from_shapes(geometry, shapes):
    evaluator = de.Evaluator(geometry=geometry)
    entry = {"labels": [1, -1], "scores": [0.9, -1]} | shapes
    evaluator.update([entry], [entry])
    assert evaluator.compute().ap == {"1": 1}

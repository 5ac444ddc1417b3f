import csv

import numpy as np
import pyarrow.feather
import pyarrow.parquet
import pytest

import detection_eval as de
from tests.support.synthetic import create_dataset

from .protocols import COCO, parametrize_protocols

TIDE_PROTOCOL = COCO.replace(
    iou=0.5, grid="divided", iou_ties="first", cap_per="image", empty_classes="zero-if-detected"
)
TIDE_NAMES = {
    "Cls": "class", "Loc": "localisation", "Both": "both", "Dupe": "duplicate",
    "Bkg": "background", "Miss": "missed",
    "FalsePos": "false_positives", "FalseNeg": "false_negatives",
}  # fmt: skip


def create_error_examples(cat="cat"):
    def create_box(left, width=100):
        return [left, 0, width, 100]

    ground_truth = de.GroundTruth.from_arrays(
        ["a"] * 4,
        [cat, cat, "dog", "dog"],
        [*map(create_box, (0, 200, 400, 600))],
        box_format="xywh",
    )
    boxes = [create_box(*each) for each in ((900,), (0,), (0, 80), (200, 30), (400,), (600, 20))]
    scores = [0.95, 0.9, 0.8, 0.7, 0.6, 0.5]
    return ground_truth, de.Detections.from_arrays(
        ["a"] * 6, [cat] * 6, boxes, scores, box_format="xywh"
    )


def test_errors_match_worked_example():
    analysis = de.errors(*create_error_examples(), "voc2012", inclusive_pixels=False, score=0.55)
    table = analysis.to_arrow().to_pydict()
    assert table["error"] == [
        *("background", None, "duplicate", "localisation", "class", "both"),
        *(None, "localisation", "class", "missed"),
    ]
    assert table["outcome"] == ["FP", "TP", "FP", "FP", "FP", "FP", "TP", "FN", "FN", "FN"]
    assert table["partner"] == [None, 6, 6, 7, 8, 9, 1, 3, 4, None]
    assert table["iou"] == [None, 1, 0.8, 0.3, 1, 0.2, 1, 0.3, 1, None]
    # Cat's AP is 1/2 * 1/2. It doubles without the background box, or if the fourth box is a TP.
    costs = {name: cost for name, (_, cost) in analysis.types.items()}
    assert (analysis.map, costs["background"], costs["localisation"]) == (0.125, 0.125, 0.125)
    assert (costs["class"], costs["duplicate"]) == (0.25, 0)
    assert analysis.per_class["dog"]["class"] == (0, 0.5)
    assert analysis.confusion.matrix.tolist() == [[1, 0, 1], [1, 0, 1], [3, 0, 0]]
    assert analysis.worst_images[0][:4] == ("a", 1, 4, 3)
    assert analysis.to_dict()["worst_images"] == [{"image": "a", "tp": 1, "fp": 4, "fn": 3}]


@pytest.mark.parametrize("seed", range(12))
def test_errors_agree_with_tidecv(seed):
    tidecv = pytest.importorskip("tidecv")
    dataset = create_dataset(seed, images=15, ties=False, difficult=0, crowd=0.1 * (seed % 2))
    ground_truth, predictions = tidecv.Data("ground_truth"), tidecv.Data("detections")
    for image in dataset.images:
        ground_truth.add_image(image, str(image))
    for row in dataset.objects:
        add = ground_truth.add_ignore_region if row["crowd"] else ground_truth.add_ground_truth
        add(row["image"], row["label"], row["box"])
    for row in dataset.detections:
        predictions.add_detection(row["image"], row["label"], row["score"], row["box"])
    tide = tidecv.TIDE()
    run = tide.evaluate(ground_truth, predictions)
    costs = tide.get_main_errors()["detections"] | tide.get_special_errors()["detections"]

    analysis = de.errors(dataset.to_ground_truth(), dataset.to_detections(), TIDE_PROTOCOL)
    assert analysis.map == pytest.approx(run.ap / 100)
    if seed % 2 == 0:  # tidecv also counts and fixes the detections that a crowd ignores.
        for error_type, count in run.count_errors().items():
            assert analysis.types[TIDE_NAMES[error_type.short_name]].errors == count
    for name in costs if seed % 2 == 0 else ("Both", "Dupe", "Bkg", "FalsePos", "FalseNeg"):
        assert analysis.types[TIDE_NAMES[name]].cost == pytest.approx(costs[name] / 100, abs=1e-12)


@parametrize_protocols
@pytest.mark.parametrize("seed", range(3))
def test_counts_agree_with_scoring_the_filtered_detections(protocol, seed):
    dataset = create_dataset(seed)
    ground_truth, detections = dataset.to_ground_truth(), dataset.to_detections()
    analysis = de.errors(ground_truth, detections, protocol, score=0.5, top=99)
    expected = de.evaluate(
        ground_truth, detections.take(detections.score >= 0.5), protocol
    ).per_class
    objects, tp, fp, fn = np.array([row[:4] for row in expected.values()]).T
    matrix = analysis.confusion.matrix
    assert matrix.diagonal().tolist() == [*tp, 0]
    assert matrix[:-1].sum(axis=1).tolist() == objects.tolist()
    assert matrix[:, :-1].sum(axis=0).tolist() == (tp + fp).tolist()
    assert sum(image.fp + image.fn for image in analysis.worst_images) == sum(fp + fn)
    false_positive_counts = [analysis.types[name].errors for name in list(TIDE_NAMES.values())[:5]]
    assert sum(false_positive_counts) == sum(row.fp for row in analysis.result.per_class.values())


def test_cost_equals_gain_from_removing_detections():
    dataset = create_dataset(5, images=20)
    ground_truth, detections = dataset.to_ground_truth(), dataset.to_detections()
    options = {"protocol": "voc2012", "ties": "grouped"}
    analysis = de.errors(ground_truth, detections, **options)
    errors = np.array(analysis.to_arrow()["error"].to_pylist()[: len(detections)])
    for name in ("background", "both", "duplicate"):
        gain = (
            de.evaluate(ground_truth, detections.take(errors != name), **options).map - analysis.map
        )
        assert gain > 0
        assert analysis.types[name].cost == pytest.approx(gain)


def test_save_writes_each_format_and_escapes_csv(tmp_path):
    analysis = de.errors(*create_error_examples("=cat"))
    for name in ("t.csv", "t.parquet", "t.arrow"):
        analysis.save(tmp_path / name)
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet") == analysis.to_arrow()
    assert pyarrow.feather.read_table(tmp_path / "t.arrow")["class"][0].as_py() == "=cat"
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [row["class"] for row in rows] == ["'=cat"] * 8 + ["dog"] * 2


def test_background_iou_defaults_to_lower_iou_threshold():
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[0, 0, 100, 100]])
    detections = de.Detections.from_arrays(["a"] * 2, ["cat"] * 2, [[0, 0, 100, 7]] * 2, [0.9, 0.8])
    assert de.errors(ground_truth, detections, iou=0.05).types["duplicate"].errors == 1


def test_confusion_json_is_sparse_for_many_classes():
    names, box = [f"class{index:05}" for index in range(20_000)], [0, 0, 9, 9]
    ground_truth = de.GroundTruth.from_arrays(names, names, [box] * len(names))
    detections = de.Detections.from_arrays(names[:2], [names[0]] * 2, [box] * 2, [0.9, 0.9])
    confusion = de.errors(ground_truth, detections, score=0.5).to_dict()["confusion"]
    assert (confusion["labels"], confusion["matrix"]) == ([*names, "background"], None)
    expected = [(0, 0), (1, 0), *((index, len(names)) for index in range(2, len(names)))]
    assert confusion["entries"] == [{"true": t, "predicted": p, "count": 1} for t, p in expected]

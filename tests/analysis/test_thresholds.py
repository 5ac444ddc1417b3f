import json

import pytest
import yaml

import detection_eval as de
from tests.conftest import SHAPES
from tests.support.synthetic import create_dataset

from .protocols import parametrize_protocols

CAREFUL = SHAPES / "results" / "careful"


def create_ranked_example():
    """Four objects. By descending score: TP, TP, a TP tied with an FP, FP, TP."""
    boxes = [[100 * k, 0, 100 * k + 50, 50] for k in range(6)]
    ground_truth = de.GroundTruth.from_arrays(["a"] * 4, ["cat"] * 4, boxes[:4])
    detection_boxes = [boxes[k] for k in (0, 1, 2, 4, 5, 3)]
    scores = [0.9, 0.8, 0.7, 0.7, 0.6, 0.5]
    return ground_truth, de.Detections.from_arrays(["a"] * 6, ["cat"] * 6, detection_boxes, scores)


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({}, (0.5, 4 / 6, 1, 0.8, 4, 2, 0)),
        ({"min_precision": 0.9}, (0.8, 1, 0.5, 2 / 3, 2, 0, 2)),
        ({"min_precision": 0.75}, (0.7, 0.75, 0.75, 0.75, 3, 1, 1)),
        ({"min_recall": 0.25}, (0.8, 1, 0.5, 2 / 3, 2, 0, 2)),
        ({"min_recall": 0.6}, (0.7, 0.75, 0.75, 0.75, 3, 1, 1)),
        ({"score": 0.65}, (0.65, 0.75, 0.75, 0.75, 3, 1, 1)),
        ({"score": 0.95}, (0.95, None, 0, 0, 0, 0, 4)),
    ],
)
def test_thresholds_match_worked_examples(goal, expected):
    analysis = de.thresholds(*create_ranked_example(), **goal)
    assert analysis.overall == analysis.per_class["cat"] == pytest.approx(expected)


def test_unreachable_goal_is_reported():
    analysis = de.thresholds(*create_ranked_example(), min_precision=0.9, min_recall=0.75)
    assert (analysis.overall, analysis.unreachable) == (None, ["cat"])
    assert "unreachable" in repr(analysis)
    assert "'cat'" in analysis.warnings[0]


@parametrize_protocols
@pytest.mark.parametrize("seed", range(3))
def test_threshold_maximizes_f1(protocol, seed):
    dataset = create_dataset(seed)
    ground_truth, detections = dataset.to_ground_truth(), dataset.to_detections()
    analysis = de.thresholds(ground_truth, detections, protocol)
    filtered = {
        score: de.evaluate(
            ground_truth, detections.take(detections.score >= score), protocol
        ).per_class
        for score in set(detections.score.tolist())
    }
    for name, point in analysis.per_class.items():
        assert (point.f1 if point else 0) == max(
            per_class[name].f1 or 0 for per_class in filtered.values()
        )
        if point:
            expected = filtered[point.threshold][name]
            assert point[1:] == (expected.precision, expected.recall, expected.f1, *expected[1:4])
    for score, classes in filtered.items():
        totals = tuple(sum(row[k] for row in classes.values()) for k in (1, 2, 3))
        assert analysis.overall_curve.at(score=score)[4:] == totals


def test_printed_threshold_selects_same_detections():
    boxes = [[10, 10, 60, 60], [100, 100, 150, 150]]
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], boxes[:1])
    detections = de.Detections.from_arrays(["a"] * 2, ["cat"] * 2, boxes, [0.4567891, 0.456779])
    assert de.thresholds(ground_truth, detections).to_tables()[0].format_rows()[0][2] == "0.45678"


@pytest.mark.parametrize(("name", "read"), [("t.yaml", yaml.safe_load), ("t.json", json.loads)])
def test_saved_thresholds_reproduce_reported_metrics(tmp_path, name, read):
    analysis = de.thresholds(de.evaluate(SHAPES, CAREFUL), min_precision=0.9)
    analysis.save(tmp_path / name)
    saved = read((tmp_path / name).read_text())
    assert saved["version"] == 1
    for label, threshold in saved["classes"].items():
        expected = de.evaluate(SHAPES, CAREFUL, min_score=threshold).per_class[label]
        assert expected.recall == analysis.per_class[label].recall
        assert expected.precision >= 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_recall": 90}, r"min_recall \(--min-recall\) is 90; expected a ratio"),
        ({"score": "high"}, r"score \(--score\) is 'high'"),
        ({"score": 0.5, "min_recall": 0.5}, "either"),
    ],
)
def test_invalid_goal_raises(options, message):
    with pytest.raises(de.InputError, match=message):
        de.thresholds(*create_ranked_example(), **options)


def test_result_is_reevaluated_with_overrides():
    dataset = create_dataset(1)
    result = de.evaluate(dataset.to_ground_truth(), dataset.to_detections(), "voc2007")
    direct = de.thresholds(dataset.to_ground_truth(), dataset.to_detections(), "voc2007", iou=0.8)
    assert de.thresholds(result, iou=0.8).to_dict() == direct.to_dict()
    with pytest.raises(de.InputError, match="ground truth and detections"):
        de.thresholds(dataset.to_ground_truth())

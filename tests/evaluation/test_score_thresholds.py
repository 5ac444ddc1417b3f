"""The options `score` and `thresholds`, and the table at the best-F1 threshold."""

import json
from dataclasses import replace

import pytest
import yaml

import detection_eval as de
from detection_eval import plots
from tests.conftest import SHAPES
from tests.reporting.pages import SPECIAL_NAMES, create_special_name_tables, get_element_text

EAGER = SHAPES / "results/eager"
FIRST, SECOND, BACKGROUND = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]
# Each class has two objects. Its detections are a TP at 0.9, an FP at 0.6 and a TP at 0.3.
NAMES = ["cat", "dog", "no"]
TABLES = (
    de.GroundTruth.from_arrays(["a"] * 6, sorted(NAMES * 2), [FIRST, SECOND] * 3),
    de.Detections.from_arrays(
        ["a"] * 9, sorted(NAMES * 3), [FIRST, BACKGROUND, SECOND] * 3, [0.9, 0.6, 0.3] * 3
    ),
)
CONTENT = {"version": 1, "iou": 0.5, "overall": 0.5, "classes": {"cat": 0.9, "dog": 0.3, "no": 0.6}}


def get_counts(per_class):
    return {name: (row.tp, row.fp, row.fn) for name, row in per_class.items()}


@pytest.fixture
def save_thresholds(write):
    return lambda **changes: write({"t.yaml": yaml.safe_dump(CONTENT | changes)}) / "t.yaml"


@pytest.mark.parametrize(
    ("score", "expected"), [(0, (2, 1, 0)), (0.6, (1, 1, 1)), (0.61, (1, 0, 1)), (1, (0, 0, 2))]
)
def test_score_is_inclusive_and_keeps_ap(score, expected):
    result, plain = de.evaluate(*TABLES, score=score), de.evaluate(*TABLES)
    assert get_counts(result.per_class) == dict.fromkeys(NAMES, expected)
    assert (result.ap, result.ar, result.metrics) == (plain.ap, plain.ar, plain.metrics)
    assert result.to_dict()["score_thresholds"] == dict.fromkeys(NAMES, score)


def test_file_sets_each_class_threshold(save_thresholds):
    path, expected = save_thresholds(), {"cat": (1, 0, 1), "dog": (2, 1, 0), "no": (1, 1, 1)}
    result = de.evaluate(*TABLES, thresholds=path)
    assert (get_counts(result.per_class), result.warnings) == (expected, ())
    assert result.to_tables()[0].total[:5] == ("all", 6, 4, 2, 2)
    analysis = de.thresholds(*TABLES, thresholds=path)
    assert (get_counts(analysis.per_class), analysis.overall.tp) == (expected, 3)
    errors = de.errors(*TABLES, thresholds=path)
    assert errors.confusion.matrix.tolist() == [
        [1, 0, 0, 1],
        [0, 2, 0, 0],
        [0, 0, 1, 1],
        [0, 1, 1, 0],
    ]
    assert (errors.worst_images[0][1:4], errors.score) == ((4, 2, 2), None)


@pytest.mark.parametrize("protocol", ["voc2007", "coco"])
def test_counts_equal_those_of_filtered_detections(protocol):
    ground_truth = de.read_ground_truth(SHAPES, split="test")
    detections = de.read_detections(EAGER, ground_truth)
    expected = de.evaluate(ground_truth, detections.take(detections.score >= 0.6), protocol)
    result = de.evaluate(ground_truth, detections, protocol, score=0.6)
    assert get_counts(result.per_class) == get_counts(expected.per_class)


@pytest.mark.parametrize("name", ["saved.yaml", "saved.json"])
def test_saved_file_round_trips_any_class_name(tmp_path, name):
    names = [*SPECIAL_NAMES, "\N{CAT}", "null", "007", "1e3"]
    images, boxes = ["a"] * len(names), [FIRST] * len(names)
    scores = [10.0**-index for index in range(len(names))]
    tables = (
        de.GroundTruth.from_arrays(images, names, boxes),
        de.Detections.from_arrays(images, names, boxes, scores),
    )
    (selected := de.thresholds(*tables)).save(tmp_path / name)
    for source in (tmp_path / name, selected):
        result = de.evaluate(*tables, thresholds=source)
        assert sorted(result.to_dict()["score_thresholds"].values()) == sorted(scores)
        assert result.warnings == ()


def test_null_keeps_nothing_and_omitted_class_uses_overall(save_thresholds):
    path = save_thresholds(classes={"cat": None, "dog": 0.3, "bird": 0.1})
    result = de.evaluate(*TABLES, thresholds=path)
    assert get_counts(result.per_class) == {"cat": (0, 0, 2), "dog": (2, 1, 0), "no": (1, 1, 1)}
    omitted, unreachable = result.warnings
    assert "omit 1 class" in omitted
    assert "'cat'" in unreachable
    assert (
        json.loads(json.dumps(result.to_dict(), allow_nan=False))["score_thresholds"]["cat"] is None
    )


def test_another_iou_warns(save_thresholds):
    (warning,) = de.evaluate(*TABLES, iou=0.75, thresholds=save_thresholds()).warnings
    assert "selected at IoU 0.5 and the counts are at IoU 0.75" in warning


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"version": 2}, "upgrade detection-eval"),
        ({"overal": 0.5}, "unknown key 'overal'"),
        ({"classes": [0.5]}, "classes must map"),
        ({"classes": {"cat": "high"}}, "class 'cat' is 'high'"),
        ({"classes": {"cat": float("nan")}}, "expected a finite number"),
        ({"classes": {"bird": 0.5}}, "none of its classes"),
        ({"classes": {"cat": 0.5}, "overall": None}, "no threshold for 'dog', 'no'"),
    ],
)
def test_invalid_file_is_rejected(save_thresholds, changes, expected_message):
    with pytest.raises(de.InputError, match=rf"t\.yaml: .*{expected_message}"):
        de.evaluate(*TABLES, thresholds=save_thresholds(**changes))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"score": 0.5, "thresholds": {"cat": 0.5}}, "not both"),
        ({"score": float("inf")}, "finite number"),
        ({"thresholds": 0.5}, "set score"),
        ({"thresholds": "missing.yaml"}, "missing.yaml"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.evaluate(*TABLES, **options)


def test_applied_file_is_not_replaced(tmp_path):
    de.thresholds(*TABLES).save(path := tmp_path / "saved.yaml")
    with pytest.raises(de.InputError, match="would overwrite the input"):
        de.thresholds(*TABLES, thresholds=path).save(path)


def test_default_table_has_rates_at_best_f1():
    # F1 is 2/3 at 0.9, 1/2 at 0.6 and 4/5 at 0.3.
    table = de.evaluate(*TABLES, "voc2012").to_tables()[1]
    assert "score 0.3 " in table.title[0]
    assert table.total[-3:] == pytest.approx((2 / 3, 1, 0.8))


def test_best_f1_equals_the_thresholds_analysis():
    result = de.evaluate(SHAPES, EAGER, "coco")
    assert result.to_tables()[1].total[-3:] == de.thresholds(result).overall[1:4]


def test_result_without_boxes_omits_rates_at_best_f1():
    result = de.evaluate(SHAPES, EAGER, "coco")
    remote = replace(result, match_data=None)
    assert [column.name for column in remote.to_tables()[1].columns] == [
        "class",
        "AP",
        "AP50",
        "AP75",
    ]
    assert remote.to_csv() == result.to_csv()
    assert remote.to_dict()["ground_truth_checksum"] is None


def test_report_shows_counts_at_thresholds_without_absolute_path(save_thresholds):
    path = save_thresholds()
    html = de.report(*TABLES, thresholds=path).html
    assert "cat0.92101" in get_element_text(html, "thresholds")
    assert "--thresholds t.yaml" in get_element_text(html, "command")
    assert str(path.parent) not in html


def test_report_escapes_class_names_in_threshold_table():
    thresholds = dict.fromkeys(SPECIAL_NAMES, 0.5)
    html = de.report(*create_special_name_tables(), thresholds=thresholds).html
    assert "{{ 7*7 }}<!--" in get_element_text(html, "thresholds")


def test_confusion_plot_names_class_thresholds(save_thresholds):
    axes = plots.confusion(de.errors(*TABLES, thresholds=save_thresholds()))
    assert axes.get_title("left") == "Confusion at each class's score threshold, IoU 0.5"


@pytest.mark.parametrize("command", ["evaluate", "thresholds", "errors", "report", "plot"])
def test_every_command_applies_the_file(cli, save_thresholds, tmp_path, command):
    options = {
        "report": ["--gallery", "0", "-o", tmp_path / "report.html"],
        "plot": ["--kind", "score,confusion", "--dpi", "20", "-o", tmp_path / "plots"],
    }
    path = save_thresholds(classes={"circle": None, "square": 0.5, "triangle": 0.5})
    run = cli(command, SHAPES, EAGER, "--thresholds", path, *options.get(command, []))
    assert run.status == 0, run.err
    assert "No detection is kept in 1 class" in run.err


def test_config_resolves_the_file_against_its_directory(save_thresholds, write):
    save_thresholds(classes={"circle": 0.25})
    analyses = {"errors": {"thresholds": "t.yaml"}}
    config = {"ground_truth": str(SHAPES), "detections": str(EAGER), "analyses": analyses}
    run = de.run(write({"run.yaml": yaml.safe_dump(config)}) / "run.yaml")
    assert run.analyses[0].result.score_thresholds.values.tolist() == [0.25, 0.5, 0.5]

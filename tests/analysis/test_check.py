import json
import subprocess
import sys

import numpy as np
import pytest

import detection_eval as de
from tests.conftest import ROOT, SHAPES
from tests.support.synthetic_detectors import create_detection_columns, create_ground_truth

BOX, OTHER = [10, 10, 60, 60], [70, 70, 90, 90]


def count_findings(check):
    return {finding.kind: finding.occurrences for finding in check.findings}


def test_check_reports_invalid_boxes():
    boxes = [
        BOX,
        BOX,
        [10, 10, 60, 61],
        BOX,
        [5, 5, 5, 20],
        [80, 0, 130, 20],
        [1, 1, 101, 101],
        BOX,
    ]
    labels = ["cat", "cat", "cat", "dog", "cat", "cat", "cat", "cat"]
    ground_truth = de.GroundTruth.from_arrays(
        [*"aaaaaaab"], labels, boxes, image_sizes={"a": (100, 100)}
    )
    check = de.check(ground_truth)
    assert count_findings(check) == {
        "duplicate-objects": 2, "empty-objects": 1, "outside-objects": 1, "conflicting-objects": 1,
    }  # fmt: skip
    assert "a: cat [80, 0, 130, 20]" in repr(check)
    assert not check.passed


@pytest.mark.parametrize(
    ("other", "kind"),
    [
        ("Traffic light", "similar-names"),
        ("traffic_lights", "similar-names"),
        ("trafic light", "misspelt-names"),
        ("traffic lihgt", "misspelt-names"),
        ("traffic light 2", None),
        ("traffic sign", None),
    ],
)
def test_check_reports_similar_class_names(other, kind):
    ground_truth = de.GroundTruth.from_arrays(
        range(12), ["traffic light"] * 11 + [other], [BOX] * 12
    )
    assert count_findings(de.check(ground_truth)) == ({kind: 1} if kind else {})


def test_check_reports_missing_images_and_labels(write):
    row = "cat 10 10 60 60"
    root = write({"labels/a.txt": row, "labels/b.txt": row, "pics/a.JPG": "", "pics/c.png": ""})
    missing, unlabeled = de.check(root / "labels", images=root / "pics").findings
    assert (missing.kind, missing.examples) == ("missing-images", ("b",))
    assert (unlabeled.kind, unlabeled.examples) == ("missing-labels", ("c.png",))


def test_check_reports_invalid_detections():
    ground_truth = de.GroundTruth.from_arrays([*"abc"], ["cat", "cat", "dog"], [BOX] * 3)
    boxes = [BOX, OTHER, BOX, BOX, [-50, 0, -20, 9]]
    detections = de.Detections.from_arrays(
        [*"aaaaa"], ["cat"] * 4 + ["emu"], boxes, [0.9] * 3 + [0.8] * 2
    )
    assert count_findings(de.check(ground_truth, detections)) == {
        "duplicate-detections": 1, "undetected-images": 2, "outside-detections": 1,
        "unlabelled-classes": 1, "undetected-classes": 1,
    }  # fmt: skip


def test_check_detects_two_swapped_classes_despite_high_map():
    rng = np.random.default_rng(0)
    ground_truth = create_ground_truth(rng, images=300, classes=8)
    columns = create_detection_columns(rng, ground_truth)
    assert de.check(ground_truth, de.Detections.from_arrays(**columns)).passed
    columns["labels"] = np.array([0, 1, 3, 2, 4, 5, 6, 7])[columns["labels"]]
    (problem, *_) = de.check(ground_truth, de.Detections.from_arrays(**columns)).findings
    assert problem.kind == "wrong-classes"
    assert "'2' is predicted for '3'" in problem.message


def test_wrong_box_format_fails_check_and_evaluate(cli, write):
    # As corners these boxes are valid, only too small.
    files = {f"gt/{k}.txt": f"cat {50 + k} 50 {120 + k} 120" for k in range(8)}
    root = write(files | {f"pred/{k}.txt": f"cat 0.9 {50 + k} 50 70 70" for k in range(8)})
    paths = (root / "gt", root / "pred")
    checked, scored = cli("check", *paths, "--json"), cli("evaluate", *paths)
    assert (checked.status, scored.status) == (1, 2)
    assert json.loads(checked.out)["findings"][0]["kind"] == "wrong-layout"
    assert "--box-format xywh" in scored.err
    assert cli("check", *paths, "--box-format", "xywh").status == 0


@pytest.mark.parametrize(
    "command", ["thresholds", "errors", "interval", "compare", "explain", "check"]
)
@pytest.mark.parametrize("style", [[], ["--json"], ["--csv"], ["--markdown"]])
def test_commands_accept_empty_detections(cli, write, command, style):
    empty = write({"none.json": "[]"}) / "none.json"
    arguments = {"compare": [empty], "explain": ["--to", "coco"]}.get(command, [])
    run = cli(command, SHAPES, empty, *arguments, *style)
    assert run.status == (command == "check"), run.err
    assert run.out.strip()


def test_cli_import_does_not_load_analysis():
    probe = "import sys, detection_eval.cli; sys.exit('detection_eval.analysis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe], cwd=ROOT).returncode == 0


def test_check_reports_truncated_results():
    ground_truth = de.GroundTruth.from_arrays(range(100), ["cat"] * 100, [BOX] * 100)
    detections = de.Detections.from_arrays(range(100), ["cat"] * 100, [BOX] * 100, [0.9] * 100)
    assert de.check(ground_truth, detections.take(np.arange(100) % 4 != 0)).passed
    (problem,) = de.check(ground_truth, detections.take(np.arange(75))).findings
    assert problem.level == "problem"
    assert "seems to have skipped" in problem.message


def test_ignored_crowd_is_not_a_duplicate():
    ground_truth = de.GroundTruth.from_arrays(
        ["a"] * 2, ["cat"] * 2, [[5, 5, 50, 50]] * 2, crowd=[1, 0]
    )
    assert de.check(ground_truth).passed
    assert not de.check(ground_truth, crowd="count").passed

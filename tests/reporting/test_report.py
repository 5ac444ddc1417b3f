"""The report's numbers, size and command. Its script is tested in browser/."""

import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import detection_eval as de
from tests.conftest import ROOT, SHAPES

from .pages import (
    CAREFUL,
    EAGER,
    create_special_name_tables,
    decode_thumbnails,
    get_element_text,
    parse_data,
)

BOX, FAR = [10, 10, 60, 60], [200, 200, 260, 260]


def get_operating_point(data, slider_index):
    return [row for row in data["operatingPoints"] if row[0] <= slider_index][-1][1:]


def create_tables(fp_count, scale=1.0, shift=0.0, images=30):
    """Create one TP and `fp_count` low-score FPs per image."""
    rng, ids = np.random.default_rng(0), np.arange(images)
    ground_truth = de.GroundTruth.from_arrays(ids, ids % 3, [BOX] * images, difficult=ids % 7 == 0)
    scores = np.append(rng.uniform(0.4, 1, images), rng.uniform(0, 0.45, images * fp_count))
    corners = rng.uniform(100, 400, (images * fp_count, 2))
    return ground_truth, de.Detections.from_arrays(
        np.tile(ids, fp_count + 1),
        np.append(ids % 3, rng.integers(0, 3, images * fp_count)),
        np.vstack([[BOX] * images, np.hstack([corners, corners + 50])]),
        scores.round(2) * scale + shift,
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (100, 0), (12, -7), (1e-4, 0), (0, 3)])
def test_slider_values_equal_thresholds_analysis(scale, shift):
    result = de.evaluate(*create_tables(3, scale, shift), "voc2012")
    (detector,) = parse_data(de.report(result).html)["detectors"]
    scores = result.evidence.detections.score
    assert (
        detector["sliderScores"][0] <= scores.min() <= scores.max() <= detector["sliderScores"][-1]
    )
    assert 30 < len(detector["sliderScores"]) < 110
    for slider_index, score in enumerate(detector["sliderScores"]):
        expected = de.thresholds(result, score=score)
        points = [expected.overall, *expected.per_class.values()]
        for row, point in zip([detector["overall"], *detector["classes"]], points, strict=True):
            rates = [None if rate is None else round(rate, 3) for rate in point[1:4]]
            assert get_operating_point(row, slider_index) == [*point[4:], *rates]
    assert get_operating_point(detector["overall"], detector["initialSliderIndex"])[:3] == [
        *de.thresholds(result).overall[4:]
    ]


def test_image_counts_sum_to_total_when_overlays_are_omitted():
    data = parse_data(de.report(*create_tables(50), "voc2012").html)
    (detector,), results = data["detectors"], [image["results"][0] for image in data["images"]]
    assert all(result["minCompleteIndex"] > 0 for result in results)
    for slider_index in range(len(detector["sliderScores"])):
        counts = np.array([get_operating_point(result, slider_index) for result in results])
        assert (
            counts.sum(axis=0).tolist()
            == get_operating_point(detector["overall"], slider_index)[:3]
        )
        for result, (tp, fp, _) in zip(results, counts, strict=True):
            visible_count = sum(
                row[0] >= 0 and slider_index < row[2] for row in result["detectionOutcomes"]
            )
            assert (visible_count == tp + fp) == (slider_index >= result["minCompleteIndex"])


def test_report_size_is_independent_of_detection_count():
    small, large = (
        len(de.report(*create_tables(n), "voc2012", score=0.5).html) for n in (400, 8000)
    )
    assert large < 1.03 * small


def test_small_gallery_covers_each_class_and_error_type():
    image_ids = [f"busy{k}" for k in range(20) for _ in range(3)]
    ground_truth = de.GroundTruth.from_arrays(
        [*image_ids, "rare", "twice"], ["cat"] * 60 + ["owl", "cat"], [BOX] * 62
    )
    detections = de.Detections.from_arrays(["twice"] * 2, ["cat"] * 2, [BOX] * 2, [0.9, 0.9])
    names = set(decode_thumbnails(de.report(ground_truth, detections, gallery=5).html))
    assert len(names) == 5
    assert {"busy0", "rare", "twice"} < names


@pytest.mark.parametrize("protocol", ["voc2007", "coco"])
@pytest.mark.parametrize(("object_count", "detection_count"), [(0, 0), (0, 1), (1, 0)])
def test_report_accepts_empty_inputs(protocol, object_count, detection_count):
    ground_truth, detections = create_special_name_tables()
    inputs = ground_truth.take(range(object_count)), [detections.take(range(detection_count))] * 2
    data = parse_data(de.report(*inputs, protocol).html)
    counts = get_operating_point(data["detectors"][1]["overall"], 0)[:3]
    assert counts == [0, detection_count, object_count]


def test_report_data_is_equal_for_results_and_paths():
    results = [de.evaluate(SHAPES, path) for path in (CAREFUL, EAGER)]
    data = parse_data(de.report(results).html)
    assert data == parse_data(de.report(SHAPES, [CAREFUL, EAGER]).html)
    assert [item["name"] for item in data["detectors"]] == ["careful", "eager"]
    assert all(image["thumbnail"] for image in data["images"])
    with pytest.raises(de.InputError, match="Result"):
        de.report(SHAPES, results[0])


def test_report_accepts_evaluator_result():
    evaluator = de.Evaluator("coco")
    detections = {"boxes": np.array([BOX, FAR]), "labels": np.array([1, 1]), "scores": [0.8, 0.9]}
    evaluator.update([detections], [{"boxes": np.array([BOX]), "labels": np.array([1])}])
    data = parse_data(de.report(evaluator.compute()).html)
    assert data["detectors"][0]["overall"]["ap"] == 0.5
    assert get_operating_point(data["images"][0]["results"][0], 0) == [1, 1, 0]


def test_detector_names_use_distinguishing_path_component(tmp_path):
    paths = [shutil.copytree(CAREFUL, tmp_path / run / "labels") for run in ("exp1", "exp2")]
    detector = parse_data(de.report(SHAPES, paths, gallery=0).html)
    assert [item["name"] for item in detector["detectors"]] == ["exp1", "exp2"]


def test_equivalent_command_reproduces_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    changes = {"iou": "0.4,0.6", "size_ranges": "tiny=0:400", "max_detections": None}
    page = de.report(SHAPES, EAGER, "coco", score=0.35, gallery=3, title="My set", **changes)
    _, *arguments = shlex.split(get_element_text(page.html, "command"))
    assert cli(*arguments, "-o", tmp_path / "reproduced.html").status == 0
    reproduced = (tmp_path / "reproduced.html").read_text("utf-8")
    for part in ("data", "summary", "errors"):
        assert get_element_text(reproduced, part) == get_element_text(page.html, part)


def test_report_contains_no_absolute_path(write):
    root = write(
        {"gt/a.txt": "cat 1 1 30 30\n", "detections/comp4_det_test_cat.txt": "a 0.9 30 30 9 9\n"}
    )
    page = de.report(root / "gt", root / "detections", images=root / "gt")
    assert str(root) in page.warnings[0]
    assert "detections/comp4_det_test_cat.txt, line 1" in get_element_text(page.html, "warnings")
    assert str(root.parent) not in page.html


def test_report_command_output_contains_no_absolute_path(cli, write):
    root = write({"bob's data/pets/a.txt": "cat 1 1 30 30\n", "runs/a.txt": "cat .9 1 1 30 30\n"})
    inputs, path = (root / "bob's data/pets", root / "runs"), root / "private/page.html"
    assert cli("report", *inputs, f"--images={inputs[0]}", f"-o{path}").status == 0
    html = path.read_text("utf-8")
    assert (
        get_element_text(html, "command")
        == "detection-eval report pets runs --images=pets -opage.html"
    )
    assert not any(name in html for name in (root.name, "bob", "private"))


@pytest.mark.parametrize(
    "path", ["/srv/secret dir/a.jpg", r"C:\Users\secret\a.jpg", r"\\host\secret\a.jpg"]
)
def test_absolute_image_name_is_shortened_everywhere(path):
    ground_truth = de.GroundTruth.from_arrays([path], ["/m/01g317"], [BOX])
    warning = f"Image {path!r} and /srv/secret/b.txt, line 1: class '/m/01g317', 3/4."
    ground_truth = replace(ground_truth, warnings=(warning,))
    detectors = [de.Detections.from_arrays([path], ["/m/01g317"], [b], [0.9]) for b in (BOX, FAR)]
    html = de.report(ground_truth, detectors, title="/srv/secret/set").html
    assert "secret" not in html
    assert "Image 'a.jpg' and b.txt, line 1: class '/m/01g317', 3/4." in get_element_text(
        html, "warnings"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-o", "report.pdf"], "must end in .html"), (["--gallery", "-1"], "gallery")],
)
def test_report_command_rejects_invalid_options(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    run = cli("report", SHAPES, EAGER, *arguments)
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert message in run.err


def test_matplotlib_and_jinja_are_imported_lazily():
    script = (
        "import sys, detection_eval.cli\n"
        "assert not {'matplotlib', 'jinja2'} & set(sys.modules)\n"
        "import detection_eval.reporting\n"
        "assert 'matplotlib' not in sys.modules\n"
        "import detection_eval.plots\n"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_slider_includes_score_beyond_float_integer_precision():
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 60, 60]])
    detections = de.Detections.from_arrays(["a"], ["cat"], [[10, 10, 60, 60]], [1e17])
    assert (
        1e17 in parse_data(de.report(ground_truth, detections).html)["detectors"][0]["sliderScores"]
    )

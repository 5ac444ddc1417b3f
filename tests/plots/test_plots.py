"""Plot contents, read from the matplotlib artists."""

import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import detection_eval as de
from detection_eval import plots
from detection_eval.plots.style import truncate_name
from tests.conftest import SHAPES
from tests.reporting.pages import (
    CAREFUL,
    EAGER,
    SPECIAL_NAMES,
    create_special_name_tables,
    encode_image,
)

BOX, FAR = [10, 10, 60, 60], [200, 200, 260, 260]


@pytest.fixture(scope="module")
def results():
    return {path.name: de.evaluate(SHAPES, path) for path in (CAREFUL, EAGER)}


def get_texts(ax):
    return [text.get_text() for text in ax.figure.findobj(Text)]


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def compute_step_area(line):
    recall, precision = line.get_data()
    return np.diff(recall) @ precision[1:]


def test_schemes_matches_worked_curve():
    # TP, FP, FP, TP, TP on four objects: precision is 1, 2/4 and 3/5 at the true positives.
    ground_truth = de.GroundTruth.from_arrays(list("abcd"), ["cat"] * 4, [BOX] * 4)
    boxes = [BOX, FAR, FAR, BOX, BOX]
    detections = de.Detections.from_arrays(list("aaabc"), ["cat"] * 5, boxes, [5, 4, 3, 2, 1])
    ax = plots.schemes(de.evaluate(ground_truth, detections, "voc2012"))
    raw, markers, envelope = ax.lines
    assert compute_step_area(raw) == pytest.approx((1 + 0.5 + 0.6) / 4)
    assert compute_step_area(envelope) == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert markers.get_ydata().tolist() == [1] * 3 + [0.6] * 5 + [0] * 3
    assert "11 points: 11-point AP 0.545" in get_texts(ax)


@pytest.mark.parametrize("ties", ["input", "grouped"])
def test_schemes_areas_equal_reported_ap(ties):
    result = de.evaluate(SHAPES, EAGER, ties=ties)
    for name in result.classes:
        raw, markers, envelope = plots.schemes(result, name=name).lines
        areas = [compute_step_area(raw), markers.get_ydata().mean(), compute_step_area(envelope)]
        assert areas == pytest.approx(list(result.per_class[name].schemes.values()))


def test_pr_curves_draws_line_per_class_or_detector(results):
    assert len(plots.pr_curves(results["eager"]).lines) == 3 + 1
    ax = plots.pr_curves(results)
    for line, (name, result) in zip(ax.lines, results.items(), strict=True):
        assert line.get_ydata().mean() == pytest.approx(result.map, abs=0.005)
        assert f"{name}  mAP {result.map:.3f}" in get_texts(ax)
    line = plots.pr_curves(results, classes="square").lines[1]
    assert line.get_xdata()[-1] == results["eager"].per_class["square"].recall


def test_score_curves_marks_selected_threshold(results):
    thresholds = de.thresholds(results["eager"], min_precision=0.9)
    point, ax = thresholds.per_class["circle"], plots.score_curves(thresholds, name="circle")
    markers = [tuple(line.get_xydata()[0]) for line in ax.lines if line.get_marker() == "o"]
    assert markers == [
        (point.threshold, rate) for rate in (point.f1, point.precision, point.recall)
    ]


def test_charts_show_analysis_values(results):
    result, errors = results["eager"], de.errors(results["eager"])
    ax = plots.ap_by_class(result)
    assert (
        dict(zip(get_row_labels(ax), (bar.get_width() for bar in ax.patches), strict=True))
        == result.ap
    )
    widths = [bar.get_width() for bar in plots.error_costs(errors).patches]
    assert widths == [cost for _, cost in errors.types.values()]
    matrix = np.zeros((4, 4), int)
    for text in plots.confusion(errors).texts:
        matrix[text.get_position()[::-1]] = int(text.get_text())
    assert matrix.tolist() == errors.confusion.matrix.tolist()
    (line,) = plots.ap_by_iou(result).lines
    assert line.get_ydata()[5] == pytest.approx(de.evaluate(SHAPES, EAGER, iou=0.75).map)


def test_explanation_and_comparison_show_analysis_values(results):
    last = plots.explanation(de.explain(results["eager"], to="coco")).patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(de.evaluate(SHAPES, EAGER, "coco").map)
    comparison = de.compare(*results.values())
    ax = plots.comparison(comparison)
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == list(comparison.interval)
    assert f"eager minus careful: mAP {comparison.difference:+.4f}" in get_texts(ax)


def test_plots_condense_many_classes_and_preserve_counts():
    ids = np.arange(1200)
    ground_truth = de.GroundTruth.from_arrays(ids, ids, [BOX] * 1200)
    detections = de.Detections.from_arrays(ids, ids - ids % 3 // 2, [BOX] * 1200, [0.5] * 1200)
    result = de.evaluate(ground_truth, detections, "voc2012")
    for draw in (plots.pr_curves, plots.ap_by_class, plots.confusion):
        ax = draw(result)
        assert len(get_row_labels(ax)) < 30
        assert ax.figure.get_size_inches().max() < 12
    assert sum(int(text.get_text()) for text in ax.texts) == 1200


@pytest.mark.filterwarnings("ignore:Glyph")  # A machine may have no Chinese font.
@pytest.mark.parametrize("draw", [plots.pr_curves, plots.ap_by_class, plots.confusion])
def test_plots_render_names_literally_and_preserve_rcparams(draw):
    rc_params, ax = dict(matplotlib.rcParams.copy()), Figure().add_subplot()
    assert draw(de.evaluate(*create_special_name_tables()), ax) is ax
    ax.figure.savefig(io.BytesIO(), format="svg")  # As mathtext, $x^$ would fail here.
    for name in (truncate_name(SPECIAL_NAMES[0]), *SPECIAL_NAMES[1:]):
        assert any(text.startswith(name) for text in get_texts(ax))
    assert dict(matplotlib.rcParams.copy()) == rc_params


def test_plot_command_writes_all_applicable_plots(cli, tmp_path):
    run = cli("plot", SHAPES, EAGER, "-o", tmp_path, "--to", "voc2007", "--dpi", 30)
    assert [Path(line).stem for line in run.out.splitlines()] == [
        *("ap", "iou", "pr", "schemes", "score", "confusion", "errors", "explain")
    ]
    assert {path.read_bytes()[:4] for path in tmp_path.iterdir()} == {b"\x89PNG"}


@pytest.mark.parametrize(("name", "signature"), [("a.pdf", b"%PDF"), ("a.SVG", b"<?xm")])
@pytest.mark.parametrize("kind", ["pr", "compare"])
def test_save_writes_single_plot_to_output_file(results, tmp_path, kind, name, signature):
    assert plots.save(results, output=tmp_path / name, kinds=kind) == [tmp_path / name]
    assert (tmp_path / name).read_bytes().startswith(signature)


def test_save_sanitizes_and_deduplicates_file_names(tmp_path):
    names = ["../a/b", ".._a_b", "Cat", "cat"]
    ground_truth = de.GroundTruth.from_arrays(names, names, [BOX] * 4)
    detections = de.Detections.from_arrays(names, names, [BOX] * 4, [0.5] * 4)
    paths = plots.save(
        ground_truth, detections, output=tmp_path, kinds="score", classes=names, dpi=20
    )
    assert sorted(paths) == sorted(tmp_path.iterdir())
    assert len({path.name.lower() for path in paths}) == 4


def test_save_overwrites_plot_but_not_image(write):
    root = write({"a.txt": "cat 1 1 30 30\n", "a.png": encode_image()})
    detections = de.Detections.from_arrays(["a"], ["cat"], [BOX], [0.5])
    for _ in range(2):
        plots.save(root, detections, output=root, kinds="ap", dpi=20)
    with pytest.raises(de.InputError, match="would overwrite"):
        plots.save(root, detections, output=root / "a.png", kinds="ap", dpi=20)
    assert (root / "a.png").read_bytes() == encode_image()


def test_save_accepts_empty_detections(tmp_path):
    ground_truth, detections = (table.take([1]) for table in create_special_name_tables())
    assert len(plots.save(ground_truth, detections.take([]), output=tmp_path, dpi=20)) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kind", "roc"], "unknown plot 'roc'"),
        (["--kind", "compare"], "needs two detectors"),
        (["--kind", "explain"], "--to"),
        (["--to", "cocoa"], "cocoa"),
        (["--class", "owl"], "no class 'owl'"),
        (["--kind", "ap", "--to", "coco"], "to (--to) applies only"),
        (["--kind", "errors", "--class", "circle"], "classes (--class) applies only"),
        (["--kind", "pr", "--score", "0"], "score (--score) applies only"),
        (["--file-type", "gif"], "png, svg, pdf"),
        (["-o", "all.png"], "7 plots need a directory"),
    ],
)
def test_plot_command_rejects_invalid_options_before_writing(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    run = cli("plot", SHAPES, EAGER, *arguments)
    assert (run.status, list(tmp_path.iterdir())) == (2, [])
    assert message in run.err


def test_plot_command_rejects_unsupported_image_suffix(cli, tmp_path):
    run = cli("plot", SHAPES, EAGER, "--kind", "pr", "-o", tmp_path / "pr.jpg")
    assert (run.status, list(tmp_path.iterdir())) == (2, [])


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_schemes_draws_each_requested_scheme():
    # TP, FP, FP, TP, TP, FP on four objects: the envelope is 1 up to recall 0.25, then 0.6 to 0.75.
    ground_truth = de.GroundTruth.from_arrays(list("abcd"), ["cat"] * 4, [BOX] * 4)
    boxes = [BOX, FAR, FAR, BOX, BOX, FAR]
    detections = de.Detections.from_arrays(list("aaabcd"), ["cat"] * 6, boxes, [6, 5, 4, 3, 2, 1])
    result = de.evaluate(ground_truth, detections, "voc2012")
    ax = plots.schemes(result, schemes=["5-point", [0.2, 0.9], "trapezoid", "trapezoid-ramp"])
    assert ax.lines[0].get_ydata().tolist() == [1, 1, 0.6, 0.6, 0]
    assert ax.lines[1].get_xydata().tolist() == [[0.2, 1], [0.9, 0]]
    assert get_legend_labels(ax) == [
        "5 points: 5-point AP 0.640",
        "2 points: recall 0.2 0.9, AP 0.500",
        "linear segments: trapezoid AP 0.545",  # 0.24 + 0.008 + 0.49 * 0.6 + 0.003
        "linear segments: trapezoid-ramp AP 0.610",  # Adds 0.0025 + 0.25 * 0.5 / 2.
    ]


@pytest.mark.parametrize("options", [{}, {"ties": "grouped"}, {"grid": "divided", "iou": 0.7}])
@pytest.mark.parametrize("scheme", ["40-point", "101-point", "trapezoid", "trapezoid-ramp"])
def test_schemes_line_integrates_to_evaluated_ap(scheme, options):
    result = de.evaluate(SHAPES, EAGER, **options)
    for name, expected in de.evaluate(SHAPES, EAGER, scheme=scheme, **options).ap.items():
        ax = plots.schemes(result, name=name, schemes=scheme)
        recall, precision = ax.lines[0].get_data()
        ap = precision.mean() if scheme.endswith("point") else np.trapezoid(precision, recall)
        assert ap == pytest.approx(expected)
        assert get_legend_labels(ax)[0].endswith(f"{scheme} AP {expected:.3f}")


def test_save_passes_schemes_to_plot(results, tmp_path):
    options = {"output": tmp_path / "a.svg", "schemes": ["40-point"]}
    (path,) = plots.save(results["eager"], kinds="schemes", **options)
    assert "40-point AP" in path.read_text("utf-8")
    with pytest.raises(de.InputError, match="schemes applies only"):
        plots.save(results["eager"], kinds="ap", **options)


@pytest.mark.parametrize("draw", [plots.explanation, plots.comparison])
def test_analysis_plots_reject_evaluation_result(results, draw):
    with pytest.raises(de.InputError, match=r"must be returned by .* got Result"):
        draw(results["eager"])

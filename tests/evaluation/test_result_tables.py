"""LaTeX, percentages, DataFrames, and per-class AP50 and AP75."""

import math
import shutil
import subprocess

import pytest

import detection_eval as de
from detection_eval._utils.text_tables import omit_optional_columns, to_text
from tests.conftest import SHAPES

EAGER = SHAPES / "results/eager"
LATEX_NAMES = {
    "a&b_c#1": r"a\&b\_c\#1",
    "100% $5": r"100\% \$5",
    r"\input{x}": r"\textbackslash{}input\{x\}",
    "[a]": "{[}a{]}",
    "*a": "{*}a",
    "a--b": "a-{}-b",
    "^^M~": r"\textasciicircum{}\textasciicircum{}M\textasciitilde{}",
    '<"|>': r"\textless{}\texttt{\char34}\textbar{}\textgreater{}",
}


def evaluate_names(names, protocol="coco"):
    """Evaluate one object for each name, and a detection with an IoU of 0.62."""
    images, count = ["a"] * len(names), len(names)
    return de.evaluate(
        de.GroundTruth.from_arrays(images, names, [[0, 0, 100, 100]] * count),
        de.Detections.from_arrays(images, names, [[0, 0, 100, 62]] * count, [0.9] * count),
        protocol,
    )


def test_per_class_ap_at_one_iou():
    result = evaluate_names(["cat"])
    row = result.to_dict()["classes"]["cat"]
    assert (row["ap"], row["ap_50"], row["ap_75"]) == pytest.approx((0.3, 1, 0))
    assert result.to_csv().splitlines()[0].endswith(",AP,AR,AP50,AP75")
    assert "| cat | 0.3000 | 1.0000 | 0.0000 |" in result.to_markdown()
    row = evaluate_names(["cat"], "voc2012").per_class["cat"]
    assert (row.ap_50, row.ap_75) == (1, None)


def test_percent_scales_metrics_but_not_counts_or_thresholds():
    result = evaluate_names(["cat"])
    markdown = result.to_markdown(percent=True)
    assert "| cat | 1 | 1 | 0 | 0 | 100.0 | 100.0 | 100.0 | 30.00 |" in markdown
    assert "mAP 30.00% (coco" in markdown
    assert "| cat | 1 | 0.9 | 100.0 |" in de.thresholds(result).to_markdown(percent=True)


@pytest.mark.parametrize("arguments", [("evaluate", SHAPES, EAGER, "--json"), ("protocols",)])
def test_percent_without_effect_is_an_error(cli, arguments):
    run = cli(*arguments, "--percent")
    assert (run.status, "--percent" in run.err) == (2, True)


def test_percent_leaves_json_file_unscaled(cli, tmp_path):
    run = cli("evaluate", SHAPES, EAGER, "--percent", "-o", path := tmp_path / "scores.json")
    assert "%" in run.out
    assert path.read_text() == cli("evaluate", SHAPES, EAGER, "--json").out


def test_latex_escapes_names_and_remains_replaceable(cli, tmp_path):
    latex = evaluate_names(list(LATEX_NAMES)).to_latex()
    for expected in LATEX_NAMES.values():
        assert f"\n{expected} & 1 & 1 & 0 & 0 & " in latex
    (path := tmp_path / "table.tex").write_text(latex)
    assert cli("protocols", "-o", path).status == 0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    result = evaluate_names(list(LATEX_NAMES))
    results = result, de.errors(result), de.thresholds(result), de.explain(result, to="voc2007")
    body = "\n\n".join(item.to_latex(percent=True) for item in results)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}\n")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout


def test_dataframe_has_numeric_columns_and_no_total():
    frame = de.evaluate(
        de.GroundTruth.from_arrays(["a"], ["=cat"], [[0, 0, 10, 10]]),
        de.Detections.from_arrays(["a"] * 2, ["=cat", "dog"], [[0, 0, 10, 10]] * 2, [0.9, 0.8]),
    ).to_pandas()
    assert (frame["class"].tolist(), frame["FP"].tolist()) == (["=cat", "dog"], [0, 1])
    assert frame["AP75"].tolist() == pytest.approx([1, math.nan], nan_ok=True)


@pytest.mark.parametrize(("width", "is_omitted"), [(80, True), (110, False)])
def test_tables_fit_the_terminal(width, is_omitted):
    tables = evaluate_names(["baseball glove"]).to_tables()
    text = to_text([omit_optional_columns(table, width) for table in tables], width)
    assert max(map(len, text.splitlines())) <= width
    assert ("Widen the terminal" in text) == is_omitted


def test_checksum_depends_on_annotations_but_not_their_order():
    def compute_checksum(names, boxes):
        ground_truth = de.GroundTruth.from_arrays(["a", "a"], names, boxes)
        detections = de.Detections.from_arrays(["a"], ["cat"], [[0, 0, 10, 10]], [0.9])
        return de.evaluate(ground_truth, detections).to_dict()["ground_truth_checksum"]

    first, second = [0, 0, 10, 10], [20, 0, 30, 10]
    checksum = compute_checksum(["cat", "dog"], [first, second])
    assert checksum == compute_checksum(["dog", "cat"], [second, first])
    assert checksum != compute_checksum(["dog", "cat"], [first, second])

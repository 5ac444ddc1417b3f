"""A YAML run checks its output paths first, and its reports and plots hold no absolute path."""

import pytest

import detection_eval as de
from tests.conftest import SHAPES


@pytest.mark.parametrize(
    ("step", "name"),
    [
        ("report: out.html", "out.html"),
        ("plots: out", "out/ap.png"),
        ("analyses: {thresholds: {save: out.yaml}}", "out-b.yaml"),
        ("analyses: {errors: {save: out.csv}}", "out-b.csv"),
    ],
)
def test_user_file_is_rejected_before_inputs_are_read(write, step, name):
    config = f"ground_truth: bad.json\ndetections: {{a: bad.json, b: bad.json}}\n{step}\n"
    root = write({"run.yaml": config, "bad.json": "{", name: "user data"})
    with pytest.raises(de.InputError, match="would overwrite"):
        de.run(root / "run.yaml")
    assert (root / name).read_text() == "user data"


def test_report_and_plots_hold_no_absolute_path(write):
    paths = [SHAPES / "results" / name for name in ("careful", "eager")]
    detections = ", ".join(f"'{path}': '{path}'" for path in paths)
    root = write({
        "run.yaml": f"ground_truth: '{SHAPES}'\ndetections: {{{detections}}}\n"
        "report: {output: out.html, gallery: 2}\nplots: {output: out.svg, kinds: ap}\n"
    })  # fmt: skip
    de.run(root / "run.yaml")
    for name in ("out.html", "out.svg"):
        text = (root / name).read_text("utf-8")
        assert "careful" in text
        assert root.name not in text
        assert "shapes/results" not in text

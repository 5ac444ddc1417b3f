"""YAML runs."""

import pickle

import numpy as np
import pytest

import detection_eval as de
from tests.conftest import ROOT, SHAPES

BASE_CONFIG = f"ground_truth: '{SHAPES}'\ndetections: '{SHAPES}/results/eager'\n"
# One class, two objects; the detections are TP, FP, TP.
WORKED_FILES = {
    "gt/a.txt": "cat 0 0 9 9\ncat 20 0 29 9\n",
    "corners/a.txt": "cat .9 0 0 9 9\ncat .8 50 0 59 9\ncat .7 20 0 29 9\n",
    "sized/a.txt": "0 .9 0 0 9 9\n0 .8 50 0 9 9\n0 .7 20 0 9 9\n",
}


@pytest.mark.parametrize(
    "config", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name
)
def test_example_configs_run_from_any_directory(config, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for row in cli("run", config, "--json").json["results"]:
        for scheme, value in row["schemes"].items():
            protocol = de.Protocol(**row["protocol"]).replace(scheme=scheme)
            assert value == de.evaluate(SHAPES, SHAPES / "results" / row["detector"], protocol).map


def test_detector_options_and_schemes_give_worked_values(write):
    config = """
    Ground-Truth: gt
    detections:
      007: corners
      no: {path: sized, box-format: XYWH, names: [cat]}
    schemes: [approximated, 11-point, 101-point, [0.25, 0.75]]
    """
    run = de.run(write({**WORKED_FILES, "run.yaml": config}) / "run.yaml")
    expected = [1 / 2 + 1 / 3, (6 + 5 * 2 / 3) / 11, (51 + 50 * 2 / 3) / 101, (1 + 2 / 3) / 2]
    assert [(row.detector, row.protocol) for row in run.rows] == [
        ("007", "voc2012"),
        ("no", "voc2012"),
    ]
    for row in run.rows:
        assert [score.map for score in row.schemes.values()] == pytest.approx(expected)
    assert run["no", "voc2012"].map == pytest.approx(5 / 6)
    assert "own scheme" in repr(run)


def test_table_defines_and_plot_draws_every_scheme(write):
    config = """
    ground_truth: gt
    detections: corners
    schemes: [101-point, trapezoid, [0.25, 0.75]]
    plots: {output: out.svg, kinds: schemes}
    """
    root = write({**WORKED_FILES, "run.yaml": config})
    (table,) = de.run(root / "run.yaml").to_tables()
    names = ["101-point", "trapezoid", "recall 0.25 0.75", "own scheme"]
    assert [column.name for column in table.columns[2:]] == names
    assert [note.partition(": ")[0] for note in table.notes[:4]] == names
    assert "at 101 evenly spaced recall points" in table.notes[0]
    svg = (root / "out.svg").read_text("utf-8")
    assert [name in svg for name in ("101-point", "trapezoid", "11-point")] == [True, True, False]


def test_schemes_do_not_require_a_schemes_plot(write):
    config = BASE_CONFIG + "schemes: [101-point]\nplots: {output: out.svg, kinds: ap}"
    root = write({"run.yaml": config})
    assert de.run(root / "run.yaml").pictures == (root / "out.svg",)


def test_protocols_with_equal_matching_fields_share_matches(write):
    run = de.run(
        write({"run.yaml": BASE_CONFIG + "protocols: [voc2007, voc2012, coco]"}) / "run.yaml"
    )
    voc2007, voc2012, coco = (row.result.evidence for row in run.rows)
    assert voc2007.matches is voc2012.matches
    assert voc2007.matches is not coco.matches
    assert np.shares_memory(voc2007.detections.score, coco.detections.score)


@pytest.mark.parametrize(
    ("lines", "expected_fragments"),
    [
        ("protocol: voc2007", ["line 3", "Did you mean 'protocols'", "schemes"]),
        ("interpolation: 11-point", ["line 3", "Did you mean 'schemes'"]),
        ("protocols:\n  a:\n    iou_type: segm", ["line 5", "Did you mean 'geometry'"]),
        ("names: {0: cat}", ["line 3", "list of class names"]),
        ("split: [a, b]", ["line 3", "one value"]),
        ("protocols: voc2099", ["line 3", "voc2099", "voc2007, voc2012"]),
        ("protocols:\n  a:\n    base: coco\n    iou: 50", ["line 6", "iou", "between 0 and 1"]),
        ("protocols:\n  a:\n    ties: random", ["line 5", "input, image, grouped"]),
        ("protocols:\n  a:\n    iuo: 0.5", ["line 5", "iuo", "matcher"]),
        ("protocols: {base: coco, iou: 0.5}", ["line 3", "label"]),
        ("schemes:\n  - all-point\n  - eleven", ["line 5", "eleven", "11-point"]),
        ("analyses: [errors, confusion]", ["line 3", "thresholds, errors"]),
        ("analyses:\n  errors:\n    tops: 3", ["line 5", "background_iou"]),
        ("analyses:\n  errors:\n    top: many", ["line 5", "not a number"]),
        ("analyses:\n  thresholds: {min_recall: 90}", ["line 4", "min_recall", "[0, 1]"]),
        ("analyses: compare", ["line 3", "two or more"]),
        ("report: {title: Mine}", ["line 3", "output"]),
        ("plots: {output: p, kinds: pie}", ["line 3", "pie", "confusion"]),
        ("schemes: []", ["line 3", "empty"]),
        ("box_format: ltrb", ["line 3", "xywh"]),
        ("names: absent.txt", ["line 3", "absent.txt", "relative to the config"]),
        ("detections: again", ["line 3", "twice"]),
        ("split: !!python/object/apply:os.getcwd []", ["line 3", "tag"]),
        ("split: [a\nschemes: x", ["line 4", "not valid YAML"]),
        ("schemes: " + "[" * 5000, ["nesting"]),
        ("schemes: &a [*a]", ["nesting"]),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            ["limit"],
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_invalid_config_error_names_line_and_choices(lines, expected_fragments, write, cli):
    run = cli("run", write({"bad.yaml": BASE_CONFIG + lines}) / "bad.yaml")
    assert run.status == 2
    assert [text for text in ["bad.yaml", *expected_fragments] if text not in run.err] == []


def test_each_analysis_equals_its_command(write, cli):
    runs = {"a/b": SHAPES / "results/careful", "a:b": SHAPES / "results/eager"}
    config = f"""
    ground_truth: '{SHAPES}'
    detections: {{{", ".join(f"'{label}': '{path}'" for label, path in runs.items())}}}
    analyses:
      thresholds: {{min_recall: 0.5, save: out/thresholds.json}}
      errors: {{top: 2}}
      compare: {{seed: 3, resamples: 50}}
      interval:
      explain: {{target: 0.70}}
      check: {{}}
    """
    options = {
        "thresholds": ["--min-recall=0.5"],
        "errors": ["--top=2"],
        "compare": ["--seed=3", "--resamples=50"],
        "explain": ["--target=0.70"],
    }
    root = write({"run.yaml": config})
    analyses = cli("run", root / "run.yaml", "--json").json["analyses"]
    assert len(analyses) == 11
    for analysis in analyses:
        name, paths = analysis["analysis"], map(runs.get, analysis["detectors"])
        assert (
            analysis["result"] == cli(name, SHAPES, *paths, *options.get(name, []), "--json").json
        )
    assert sorted(path.name for path in (root / "out").iterdir()) == [
        "thresholds-1-a_b.json",
        "thresholds-2-a_b.json",
    ]
    run = de.run(root / "run.yaml")
    assert pickle.loads(pickle.dumps(run)).to_dict() == run.to_dict()
    assert "A is a/b, B is a:b" in cli("run", root / "run.yaml").out


def test_each_protocol_gets_a_report_and_plots(write):
    config = (
        BASE_CONFIG
        + "protocols: [voc2007, coco]\nreport: {output: r.html, title: R&D, gallery: 2}\n"
    )
    root = write({"run.yaml": config + "plots: {output: p, kinds: [ap], file_type: svg}"})
    written = {
        path.relative_to(root).as_posix(): path.read_text("utf-8")
        for path in de.run(root / "run.yaml").pictures
    }
    assert sorted(written) == ["p-coco/ap.svg", "p-voc2007/ap.svg", "r-coco.html", "r-voc2007.html"]
    assert "<title>R&amp;D</title>" in written["r-coco.html"]


def test_detections_select_split_in_config(write):
    row = "0 0.5 0.5 0.2 0.2"
    root = write({
        "data.yaml": "val: images/val\ntest: images/test\nnames: [cat]",
        "labels/val/a.txt": row,
        "labels/test/b.txt": row,
        "run/b.txt": f"{row} 0.9",
        "config.yaml": "ground_truth: data.yaml\ndetections: run",
    })  # fmt: skip
    result = de.run(root / "config.yaml")["run", "coco"]
    assert (result.split, result.map) == ("test", 1)

"""The regression gates: `evaluate --baseline`, `compare --fail-if-worse`, and both in a config."""

import json
from pathlib import Path

import pytest

import detection_eval as de
from tests.conftest import ROOT

RELEASED_RESULT = ROOT / "tests/fixtures/released_outputs/result.json"


def format_rows(counts, score=""):
    return "".join(
        f"{name} {score} {20 * index} {20 * row} {20 * index + 9} {20 * row + 9}\n"
        for row, (name, count) in enumerate(counts.items())
        for index in range(count)
    )


@pytest.fixture
def gate(cli, write, monkeypatch):
    """Each class has 10 objects and no false positive, so its AP is its detection count / 10."""
    counts = {"old": (8, 8), "worse": (7, 7), "traded": (5, 10), "better": (9, 8), "no_dog": (8, 0)}
    files = {
        f"{name}/a.txt": format_rows({"cat": cat, "dog": dog}, ".9")
        for name, (cat, dog) in counts.items()
    }
    monkeypatch.chdir(write(files | {"gt/a.txt": format_rows({"cat": 10, "dog": 10})}))
    assert cli("evaluate", "gt", "old", "-o", "scores.json").status == 0
    return lambda detector, *options: cli(
        "evaluate", "gt", detector, "--baseline", "scores.json", *options
    )


def update_baseline(**changes):
    path = Path("scores.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("detector", "options", "expected_status"),
    [
        ("old", "", 0),
        ("better", "", 0),
        ("worse", "", 1),
        ("worse", "--max-drop 0.1", 0),  # 0.8 - 0.7 > 0.1 in floats.
        ("worse", "--max-class-drop 0.1", 0),
        ("worse", "--max-drop 0.099999999", 1),
        ("worse", "--max-drop 0.05 --max-class-drop 0.2", 1),
        ("traded", "--max-drop 0.05", 0),
        ("traded", "--max-drop 0.05 --max-class-drop 0.29", 1),
        ("traded", "--max-drop 1 --max-class-drop 0.3", 0),
        ("no_dog", "--max-class-drop 0.79", 1),
        ("better", "--fail-under 0.9", 1),
    ],
)
def test_status_and_verdict_follow_limits(gate, detector, options, expected_status):
    run = gate(detector, *options.split())
    assert run.status == expected_status
    assert run.out.startswith("Failed: " if expected_status else "Passed: ")


def test_json_holds_changes_and_is_next_baseline(gate, cli):
    content = gate("traded", "--max-drop", "0.1", "--json", "-o", "next.json").json
    regression = content.pop("regression")
    assert content == cli("evaluate", "gt", "traded", "--json").json
    assert regression["map"]["change"] == pytest.approx(-0.05)
    changes = {name: row["change"] for name, row in regression["classes"].items()}
    assert changes == pytest.approx({"cat": -0.3, "dog": 0.2})
    assert cli("evaluate", "gt", "worse", "--baseline", "next.json").status == 1


@pytest.mark.parametrize("name", ["out.json", "out.md", "out.csv"])
def test_output_of_failed_gate_is_written_and_replaceable(gate, name):
    assert gate("worse", "-o", name).status == 1
    failed = Path(name).read_text()
    assert gate("better", "-o", name).status == 0
    assert Path(name).read_text() != failed


@pytest.mark.parametrize("detector", ["worse", "better"])
def test_output_never_replaces_baseline(gate, detector):
    expected = Path("scores.json").read_bytes()
    run = gate(detector, "-o", "./scores.json")
    assert (run.status, Path("scores.json").read_bytes()) == (2, expected)
    assert "would overwrite the input" in run.err


@pytest.mark.parametrize("option", ["--max-drop", "--max-class-drop"])
@pytest.mark.parametrize("limit", ["1%", "2", "1", "0.9", "-0.01", "nan", "inf", "", "none"])
def test_invalid_or_ineffective_limit_is_rejected(gate, option, limit):
    run = gate("worse", f"{option}={limit}")
    assert (run.status, run.out) == (2, "")
    assert option in run.err


def test_small_limit_is_accepted_on_baseline_of_zero(gate, cli, write):
    write({"untrained/a.txt": "cat .9 500 500 509 509\n"})
    cli("evaluate", "gt", "untrained", "-o", "scores.json")
    assert gate("old", "--max-drop", "0.01").status == 0


@pytest.mark.parametrize("option", ["--max-drop", "--max-class-drop"])
def test_limit_requires_baseline(gate, cli, option):
    run = cli("evaluate", "gt", "worse", option, "0")
    assert run.status == 2
    assert f"({option}) has no effect without baseline" in run.err


def test_empty_baseline_path_does_not_disable_gate(gate, cli):
    run = cli("evaluate", "gt", "worse", "--baseline", "")
    assert run.status == 2
    assert "(--baseline) is empty" in run.err


def test_verdict_names_undetected_class_and_shows_small_excess(gate):
    assert "No detections remain for 1 class: 'dog'" in gate("no_dog", "--markdown").out
    assert "No detections" not in gate("old", "--score", "0.95").out
    update_baseline(map=0.8000001)
    assert "dropped by 0.1000001," in gate("worse", "--max-drop", "0.1").out


@pytest.mark.parametrize(
    ("files", "options", "expected_message"),
    [
        ({}, "--iou 0.75", "iou is 0.75, but 0.5 in the baseline"),
        ({}, "--protocol coco", "the protocol is coco, but voc2012"),
        ({}, "--set duplicate_objects=drop", "duplicate_objects is drop, but count"),
        ({}, "--include-classes cat", "the selection is "),
        ({"gt/b.txt": ""}, "", "the image count is 2, but 1"),
        ({"gt/a.txt": format_rows({"cat": 10})}, "", "object count of 'dog' is 0, but 10"),
        ({"gt/a.txt": format_rows({"dog": 10, "cat": 10})}, "", "checksum differs"),
    ],
)
def test_other_data_or_protocol_is_not_comparable(gate, write, files, options, expected_message):
    write(files)
    run = gate("old", *options.split(), "-o", "out.json")
    assert (run.status, run.out) == (2, "")
    assert expected_message in run.err
    assert not Path("out.json").exists()


def test_equal_selection_is_comparable_in_any_order(gate, cli):
    cli("evaluate", "gt", "old", "--include-classes", "cat,dog", "-o", "scores.json")
    assert gate("worse", "--include-classes", "dog,cat").status == 1
    assert gate("worse").status == 2


def test_detection_on_unlisted_background_image_is_comparable(cli, write, monkeypatch):
    row = "0 .5 .5 .2 .2"
    files = {"labels/a.txt": row, "old/a.txt": f"{row} .8", "new/a.txt": f"{row} .8"}
    monkeypatch.chdir(write(files | {"new/b.txt": f"{row} .9"}))
    cli("evaluate", "labels", "old", "-o", "scores.json")
    run = cli("evaluate", "labels", "new", "--baseline", "scores.json")
    assert run.status == 1, run.err


@pytest.mark.parametrize(
    "changes",
    [
        {"map": None},
        {"map": float("nan")},
        {"map": 80.0},
        {"protocol": {}},
        {"protocol": {"future_field": 1}},
        {"classes": {}},
        {"classes": {name: {"objects": 10, "ap": None} for name in ("cat", "dog")}},
        {"results": []},
    ],
)
def test_invalid_scores_are_rejected(gate, changes):
    update_baseline(**changes)
    run = gate("better")
    assert run.status == 2
    assert "the baseline scores.json" in run.err


@pytest.mark.parametrize("content", [b"", b"[]", b"null", b'{"map": 0.5}', b"class,AP\n", b"\xff"])
def test_unrelated_file_is_rejected(gate, write, content):
    write({"scores.json": content})
    run = gate("better")
    assert run.status == 2
    assert "scores.json is not the JSON of" in run.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_baseline_may_be_redirected_by_powershell(gate, encoding):
    path = Path("scores.json")
    path.write_text(path.read_text(), encoding)
    assert [gate(detector).status for detector in ("old", "worse")] == [0, 1]


def test_json_of_first_release_is_baseline():
    def check_boxes(objects, box, **options):
        ground_truth = de.GroundTruth.from_arrays(
            ["a"] * objects, ["cat"] * objects, [[0, 0, 9, 9]] * objects
        )
        detections = de.Detections.from_arrays(["a"], ["cat"], [box], [0.9])
        result = de.evaluate(ground_truth, detections, "voc2012", **options)
        return de.check_regression(result, RELEASED_RESULT)

    assert check_boxes(1, [0, 0, 9, 9], duplicate_objects="drop")
    assert not check_boxes(1, [50, 50, 59, 59])
    with pytest.raises(de.InputError, match="object count of 'cat' is 2, but 1"):
        check_boxes(2, [0, 0, 9, 9])
    with pytest.raises(de.InputError, match="scheme is 11-point, but all-point"):
        check_boxes(1, [0, 0, 9, 9], scheme="11-point")
    with pytest.raises(de.InputError, match="the selection is "):
        check_boxes(1, [0, 0, 9, 9], where="objects_per_image=1")


def test_split_is_compared_without_checksum(gate):
    update_baseline(split="val")
    assert gate("old").status == 0
    update_baseline(ground_truth_checksum=None)
    assert "the split is none, but val" in gate("old").err


def test_function_accepts_result_dict_and_path(gate):
    old, traded = de.evaluate("gt", "old"), de.evaluate("gt", "traded")
    for baseline in (old, old.to_dict(), "scores.json", Path("scores.json")):
        regression = de.check_regression(traded, baseline, max_class_drop=0.1)
        assert (regression.passed, regression.failed_classes) == (False, ("cat",))
    with pytest.raises(de.InputError, match="expected the Result"):
        de.check_regression("gt", "scores.json")


def test_markdown_starts_with_verdict_and_escapes_class_names():
    name = "<b>|[a](b)*"
    ground_truth = de.GroundTruth.from_arrays(["a"], [name], [[0, 0, 9, 9]])
    old, new = (
        de.evaluate(ground_truth, de.Detections.from_arrays(["a"], [name], [box], [0.9]))
        for box in ([0, 0, 9, 9], [50, 50, 59, 59])
    )
    markdown = de.check_regression(new, old, max_class_drop=0.1).to_markdown()
    assert markdown.startswith("Failed: mAP dropped by 1.0000")
    assert markdown.count(r"\<b\>\|\[a\](b)\*") == 2


def write_config(text):
    Path("run.yaml").write_text(f"ground_truth: gt\n{text}\n")
    return "run.yaml"


@pytest.mark.parametrize(
    ("keys", "expected_status", "expected_text"),
    [
        ("baseline: scores.json\nmax_drop: 0.05", 0, "Passed: 2 of 2 checks."),
        ("baseline: scores.json\nmax-class-drop: 0.1", 1, "Failed: 1 of 2 checks (regression: tr"),
        ("baseline: scores.json\nprotocols: coco", 2, "line 3: 'old' under 'coco': the baseline"),
        ("baseline: scores.json\nmax_drop: 1%", 2, "line 4: max_drop (--max-drop) is '1%'"),
        ("baseline: scores.json\nmax_drop:", 2, "line 4: expected one value"),
        ("max_drop: 0.1", 2, "line 3: max_drop has no effect"),
        ("baseline:", 2, "line 3: expected one value"),
    ],
)
def test_config_gates_every_detector(gate, cli, keys, expected_status, expected_text):
    run = cli("run", write_config(f"detections: [old, traded]\n{keys}"), "--markdown")
    assert run.status == expected_status
    assert expected_text in (run.err if expected_status == 2 else run.out.partition("\n")[0])


def test_config_matches_results_of_run_by_label(gate, cli):
    protocols = "protocols: [voc2012, coco]\n"
    cli("run", write_config(protocols + "detections: {x: worse, y: better}"), "-o", "run.json")
    keys = protocols + "baseline: run.json\n"
    result = de.run(write_config(keys + "detections: {y: old, x: old}"))
    assert [item.result.passed for item in result.analyses] == [False, False, True, True]
    assert "would overwrite the input" in cli("run", "run.yaml", "-o", "run.json").err
    assert "has no detector 'z'" in cli("run", write_config(keys + "detections: {z: old}")).err
    assert "holds 4 results" in cli("evaluate", "gt", "old", "--baseline", "run.json").err


@pytest.mark.parametrize(
    ("a", "b", "expected_verdict"),
    [
        ("full", "half", "Failed: A is better"),
        ("half", "full", "Passed: B is better"),
        ("full", "full", "Passed: No clear difference"),
        ("full", "partial", "Failed: No verdict"),
        ("partial", "full", "Failed: No verdict"),
    ],
)
def test_fail_if_worse_gates_on_significance(cli, write, monkeypatch, a, b, expected_verdict):
    files = {}
    for index in range(60):
        files[f"gt/{index:02}.txt"] = format_rows({"cat": 2})
        files[f"full/{index:02}.txt"] = format_rows({"cat": 2}, ".9")
        files[f"half/{index:02}.txt"] = format_rows({"cat": 1}, ".9")
    files |= {f"partial/{index:02}.txt": format_rows({"cat": 2}, ".9") for index in range(15)}
    monkeypatch.chdir(write(files))
    expected_status = int(expected_verdict.startswith("Failed"))
    for _ in range(2):  # The second run replaces the file.
        run = cli("compare", "gt", a, b, "--fail-if-worse", "-o", "out.md")
        assert run.status == expected_status
    assert Path("out.md").read_text().startswith(expected_verdict)
    assert cli("compare", "gt", a, b).status == 0
    for value, status in (("true", expected_status), ("false", 0), ("maybe", 2), ("", 2)):
        keys = f"detections: {{a: {a}, b: {b}}}\nanalyses:\n  compare:\n    fail_if_worse: {value}"
        assert cli("run", write_config(keys)).status == status


@pytest.mark.parametrize(
    "name", ["@cat", "https://example.com/a_b", "www.example.com", ":cat:", "#1"]
)
def test_markdown_keeps_references_in_code_spans(name):
    ground_truth = de.GroundTruth.from_arrays(["a"], [name], [[0, 0, 9, 9]])
    result = de.evaluate(
        ground_truth, de.Detections.from_arrays(["a"], [name], [[0, 0, 9, 9]], [1])
    )
    assert f"| `{name}` |" in de.check_regression(result, result).to_markdown()


def test_gate_shows_counts_at_score():
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[0, 0, 9, 9]])
    detections = de.Detections.from_arrays(["a"], ["cat"], [[0, 0, 9, 9]], [0.3])
    result = de.evaluate(ground_truth, detections, score=0.5)
    # One object, no true or false positive, and one false negative.
    assert "| cat | 1 | 0 | 0 | 1 |" in de.check_regression(result, result).to_markdown()

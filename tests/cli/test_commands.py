"""The output and exit status of the commands `evaluate` and `protocols`."""

import csv
import io
import json
import subprocess
import sys

import pytest

import detection_eval as de
from detection_eval._utils.progress import track_progress
from detection_eval.cli import output
from tests.conftest import ROOT, SHAPES

# Three objects: the detections are TP, FP, TP, which leaves one FN.
FILES = {
    "gt/a.txt": "cat 0 0 9 9\ncat 20 0 29 9\ncat 40 0 49 9\n",
    "pred/a.txt": "cat .9 0 0 9 9\ncat .8 70 0 79 9\ncat .7 20 0 29 9\n",
}
ALL_POINT, ELEVEN_POINT = (1 + 2 / 3) / 3, (4 + 3 * 2 / 3) / 11


@pytest.fixture
def command(write):
    root = write(FILES)
    return "evaluate", root / "gt", root / "pred"


def test_json_holds_worked_values_and_complete_protocol(cli, command):
    result = cli(*command, "--json", "--protocol", "VOC2007", "--set", "ties=grouped").json
    assert result["map"] == result["ap"]["cat"] == pytest.approx(ELEVEN_POINT)
    assert result["schemes"]["all-point"] == pytest.approx(ALL_POINT)
    assert [result["classes"]["cat"][key] for key in ("objects", "tp", "fp", "fn")] == [3, 2, 1, 1]
    assert result["metrics"]["map_50"] == result["map"]
    assert result["metrics"]["mar_100"] is None
    assert de.Protocol(**result["protocol"]) == de.Protocol.preset("voc2007").replace(
        ties="grouped"
    )


def test_set_accepts_json_value_of_every_field(cli, command):
    fields = de.Protocol.preset("coco").to_dict()
    del fields["name"]
    options = [f"--set={k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in fields.items()]
    assert cli(*command, "--json", *options).json["protocol"] == {"name": "voc2012", **fields}


def test_table_names_protocol_and_shows_three_schemes(cli, command):
    run = cli(*command)
    assert (run.status, run.err) == (0, "")
    assert "Protocol voc2012: all-point interpolated AP" in run.out
    assert "cat 3 2 1 1 0.667 0.667 0.667 0.5556 0.5455 0.5556" in " ".join(run.out.split())
    assert "(modified)" in cli(*command, "--iou", "0.7").out


@pytest.mark.parametrize(("min_map", "status"), [("0.55", 0), ("0.56", 1), ("55", 2), ("nan", 2)])
def test_fail_under_sets_exit_status(cli, command, min_map, status):
    assert cli(*command, "--fail-under", min_map).status == status


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--protocol", "pascal"], "voc2007, voc2012"),
        (["--iou", "50"], "between 0 and 1"),
        (["--iou", "0"], "above 0"),
        (["--scheme", "simpson"], "all-point"),
        (["--set", "difficult"], "KEY=VALUE"),
        (["--set", "dificult=count"], "difficult"),
        (["--set", "difficult=maybe"], "ignore, ignore-once, count"),
        (["--iou", "0.5", "--set", "iou=0.7"], "twice"),
        (["--split", "val"], "--split"),
        (["--json", "--csv"], "one of"),
        (["-o", "out.xlsx"], ".csv"),
    ],
)
def test_invalid_option_exits_with_2_and_lists_choices(cli, command, options, expected_message):
    run = cli(*command, *options)
    assert (run.status, run.out) == (2, "")
    assert expected_message in run.err


def test_class_names_are_escaped_in_every_style(cli, write):
    names = ["=1+1", "[red]x", "<b>&", "猫", "\x1b[2J"]
    root = write({
        "gt/a.txt": "".join(f"{name} 0 0 9 9\n" for name in names),
        "pred/a.txt": "=1+1 .5 0 0 9 9\n",
    })  # fmt: skip
    arguments = "evaluate", root / "gt", root / "pred"
    first_column = [row[0] for row in csv.reader(io.StringIO(cli(*arguments, "--csv").out))]
    assert "'=1+1" in first_column
    table = cli(*arguments).out
    assert all(name in table for name in names[:-1])
    assert "\x1b" not in table
    assert r"\<b\>\&" in cli(*arguments, "--markdown").out
    assert "&lt;b&gt;&amp;" in de.evaluate(*arguments[1:])._repr_html_()


def test_output_files_never_replace_an_input(cli, command, tmp_path):
    assert cli(*command, "-o", tmp_path / "new" / "scores.csv").status == 0
    rows = list(csv.DictReader((tmp_path / "new" / "scores.csv").read_text().splitlines()))
    assert float(rows[0]["all-point"]) == pytest.approx(ALL_POINT, abs=1e-15)

    results = tmp_path / "results.json"
    results.write_text("[]")
    run = cli(*command[:2], results, "-o", tmp_path / "new" / ".." / "results.json")
    assert (run.status, results.read_text()) == (2, "[]")


def test_protocols_lists_every_preset_with_its_reference(cli):
    listing = cli("protocols", "--json").json
    assert {"voc2007", "voc2012", "coco", "lvis", "open-images", "dota", "ultralytics"} == set(
        listing
    )
    for name, entry in listing.items():
        assert de.Protocol(**entry["rules"]) == de.Protocol.preset(name)
        assert entry["reference"].split()[0] in cli("protocols", name).out
    assert cli("protocols", "kitti").status == 2


def test_progress_shows_on_a_terminal_only(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(output, "_DISPLAY_DELAY_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    for stream, is_shown in ((Terminal(), True), (io.StringIO(), False)):
        monkeypatch.setattr(sys, "stderr", stream)
        with output.show_progress():
            assert list(track_progress("abc", "Reading letters", 3)) == ["a", "b", "c"]
        assert ("Reading letters" in stream.getvalue()) == is_shown


def test_voc_evaluation_imports_no_heavy_library():
    script = (
        "import sys, detection_eval as de\n"
        "assert not {'pyarrow', 'lxml', 'msgspec', 'yaml', 'click'} & set(sys.modules)\n"
        "import detection_eval.cli\n"
        f"de.evaluate({str(SHAPES)!r}, {str(SHAPES / 'results/eager')!r})\n"
        "heavy = {'pandas', 'torch', 'matplotlib', 'shapely', 'pycocotools', 'dask'}\n"
        "print(heavy & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert run.stdout.strip() == "set()", run.stderr

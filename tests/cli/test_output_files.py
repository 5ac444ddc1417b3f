"""Output replaces only earlier output of its type, atomically, and fails with a clear status."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import detection_eval as de
from detection_eval.cli import evaluation as evaluation_commands
from tests.conftest import ROOT, SHAPES

CAREFUL, EAGER = SHAPES / "results/careful", SHAPES / "results/eager"
# Written by version 0.1.0 from two boxes. The report is truncated after its title.
RELEASED_OUTPUTS = Path(__file__).parents[1] / "fixtures" / "released_outputs"
COMMANDS = {
    "evaluate": ["evaluate", SHAPES, EAGER],
    "evaluate-coco": ["evaluate", SHAPES, EAGER, "--protocol", "coco"],
    "evaluate-percent": ["evaluate", SHAPES, EAGER, "--percent", "--score", "0.5"],
    "run-percent": ["run", ROOT / "configs/compare_interpolation.yaml", "--percent"],
    "slices": ["slices", SHAPES, EAGER, "--by", "size", "--resamples", "20"],
    "paired-slices": ["slices", SHAPES, CAREFUL, EAGER, "--by", "size", "--resamples", "20"],
    "thresholds": ["thresholds", SHAPES, EAGER],
    "errors": ["errors", SHAPES, EAGER],
    "interval": ["interval", SHAPES, EAGER, "--resamples", "20"],
    "compare": ["compare", SHAPES, CAREFUL, EAGER, "--resamples", "20"],
    "check": ["check", SHAPES],
    "explain": ["explain", SHAPES, EAGER, "--to", "voc2007"],
    "search": ["explain", SHAPES, EAGER, "--target", "0.7414"],
    "run": ["run", ROOT / "configs/compare_interpolation.yaml"],
    "check-selection": ["check", SHAPES, "--include-classes", "circle"],
    "evaluate-selection": ["evaluate", SHAPES, EAGER, "--class-map", "circle=a_b"],
    "protocols": ["protocols"],
    "protocol": ["protocols", "open-images"],
}
# The arguments before the output path, by the output's file name.
WRITERS = {
    "result.json": ["evaluate", "-o"],
    "result.csv": ["evaluate", "-o"],
    "result.md": ["evaluate", "-o"],
    "thresholds.json": ["thresholds", "--save"],
    "thresholds.yaml": ["thresholds", "--save"],
    "outcomes.csv": ["errors", "--save"],
    "outcomes.parquet": ["errors", "--save"],
    "outcomes.arrow": ["errors", "--save"],
    "report.html": ["report", "--gallery", "0", "-o"],
    "plot.png": ["plot", "--kind", "ap", "--dpi", "20", "-o"],
    "plot.svg": ["plot", "--kind", "ap", "-o"],
    "plot.pdf": ["plot", "--kind", "ap", "-o"],
}


def run_process(*arguments, **options):
    command = [sys.executable, "-m", "detection_eval", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("suffix", [".json", ".csv", ".md", ".tex"])
@pytest.mark.parametrize("command", COMMANDS)
def test_result_of_every_command_is_replaceable(cli, tmp_path, command, suffix):
    path = tmp_path / f"result{suffix}"
    assert cli(*COMMANDS[command], "-o", path).status == 0
    earlier = path.read_bytes()
    assert cli("protocols", "lvis", "-o", path).status == 0
    assert path.read_bytes() != earlier
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", WRITERS)
def test_released_and_current_output_is_replaceable(cli, write, name):
    released = (RELEASED_OUTPUTS / name).read_bytes()
    path = write({name: released}) / name
    for _ in range(2):
        run = cli(*WRITERS[name], path, SHAPES, EAGER)
        assert run.status == 0, run.err
    assert path.read_bytes() != released


@pytest.mark.parametrize("name", WRITERS)
def test_user_file_is_rejected_before_inputs_are_read(cli, write, name):
    path = write({name: "version: 1\ngoal: ship\n"}) / name
    run = cli(*WRITERS[name], path, "missing-labels", "missing-detections")
    assert (run.status, path.read_text()) == (2, "version: 1\ngoal: ship\n")
    assert "would overwrite" in run.err


@pytest.mark.parametrize(
    ("existing", "name"),
    [
        ("thresholds.json", "result.json"),
        ("result.json", "thresholds.json"),
        ("outcomes.csv", "result.csv"),
        ("result.csv", "outcomes.csv"),
    ],
)
def test_output_of_another_type_is_not_replaced(cli, write, existing, name):
    content = (RELEASED_OUTPUTS / existing).read_bytes()
    path = write({name: content}) / name
    assert cli(*WRITERS[name], path, SHAPES, EAGER).status == 2
    assert path.read_bytes() == content


def test_edited_and_similar_files_are_not_replaced(cli, write):
    result = json.loads((RELEASED_OUTPUTS / "result.json").read_text())
    latex = de.evaluate(SHAPES, EAGER).to_latex()
    contents = {
        "extended.json": json.dumps(result | {"notes": "baseline"}, indent=2) + "\n",
        "config.json": json.dumps({"protocol": {"name": "coco"}, "warnings": []}, indent=2) + "\n",
        "notes.md": (RELEASED_OUTPUTS / "result.md").read_text() + "\n## Discussion\n",
        "captioned.tex": f"{latex}\n\\caption{{Results}}\n",
        "bold.tex": latex.replace("circle", r"\textbf{circle}"),
        "plan.md": "Protocol for labeling: draw tight boxes.\n",
        "log.csv": "detector,protocol,notes\na,coco,best\n",
    }
    root = write(contents)
    for name, content in contents.items():
        assert cli("protocols", "-o", root / name).status == 2, name
        assert (root / name).read_text() == content


def test_empty_input_is_not_replaced(cli, write):
    path = write({"detections.csv": ""}) / "detections.csv"
    assert "overwrite the input" in cli("evaluate", SHAPES, path, "-o", path).err


def test_no_plot_is_written_if_one_path_is_rejected(cli, write):
    root = write({"errors.svg": "<svg/>"})
    assert cli("plot", SHAPES, EAGER, "-o", root, "--file-type", "svg").status == 2
    assert [path.name for path in root.iterdir()] == ["errors.svg"]


def test_parquet_files_of_another_program_are_not_replaced(write):
    root = write({"ground_truth/_images.parquet": "PAR1 PAR1"})
    with pytest.raises(de.InputError, match="would overwrite"):
        de.convert(SHAPES, output=root)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["evaluate", "-o", "file/result.json"], "not a writable directory"),
        (["evaluate", "-o", "s3://bucket/result.json"], "s3://bucket/result.json: URLs"),
        (["convert", "-o", "s3://bucket/stored"], "URLs"),
        (["plot", "-o", "file"], "not a writable directory"),
        (["thresholds", "-o", "a.json", "--save", "a.json"], "both"),
    ],
)
def test_unwritable_path_exits_with_2(cli, write, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(write({"file": "text"}))
    run = cli(*arguments, SHAPES, EAGER)
    assert (run.status, run.out, run.err.count("\n"), os.listdir()) == (2, "", 1, ["file"])
    assert expected_message in run.err


def test_url_reaches_the_library_unchanged(cli, monkeypatch):
    def reject_sources(*sources, **options):
        raise de.InputError(f"{sources} {options['images']}")

    monkeypatch.setattr(evaluation_commands, "evaluate", reject_sources)
    run = cli("evaluate", "s3://a/gt", "gs://a/pred", "--images", "s3://a/images")
    assert run.err == "Error: ('s3://a/gt', 'gs://a/pred') s3://a/images\n"


@pytest.mark.parametrize(
    ("exception", "expected_status"), [(KeyboardInterrupt, 130), (KeyError, 70), (EOFError, 70)]
)
def test_exception_never_exits_with_1(cli, monkeypatch, exception, expected_status):
    def raise_exception(*sources, **options):
        raise exception

    monkeypatch.setattr(evaluation_commands, "evaluate", raise_exception)
    run = cli("evaluate", SHAPES, EAGER)
    assert run.status == expected_status
    assert ("Traceback" in run.err) == (expected_status == 70)


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and POSIX signals")
class TestProcess:
    @pytest.mark.parametrize("arguments", [["protocols", "--csv"], ["--help"], ["plot", "--help"]])
    @pytest.mark.parametrize("failure", ["full", "broken-pipe", "closed"])
    def test_unwritable_stdout_exits_with_2(self, arguments, failure):
        read_descriptor, write_descriptor = os.pipe()
        os.close(read_descriptor)
        with open("/dev/full", "wb") as full_device, open(write_descriptor, "wb") as pipe:
            options = {
                "full": {"stdout": full_device},
                "broken-pipe": {"stdout": pipe},
                "closed": {"preexec_fn": lambda: os.close(1)},
            }
            process = run_process(*arguments, **options[failure])
        assert (process.returncode, process.stderr.count("\n")) == (2, 1), process.stderr
        assert process.stderr.startswith("Error: cannot write to stdout")

    @pytest.mark.parametrize("name", ["result.json", "outcomes.parquet", "plot.pdf"])
    def test_failed_write_keeps_the_earlier_output(self, write, name):
        import resource

        earlier = (RELEASED_OUTPUTS / name).read_bytes()
        path = write({name: earlier}) / name
        process = run_process(
            *WRITERS[name],
            *(path, SHAPES, EAGER),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
        assert process.returncode == 2, process.stderr
        assert process.stderr.splitlines()[-1].startswith(f"Error: cannot write {path}")
        assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], earlier)

    @pytest.mark.parametrize(
        ("entry_point", "signal_number"),
        [("cli", signal.SIGINT), ("cli", signal.SIGTERM), ("python", signal.SIGTERM)],
    )
    def test_signal_leaves_no_temporary_file(self, tmp_path, entry_point, signal_number):
        arguments = ["convert", str(SHAPES), "-o", str(tmp_path / "stored")]
        calls = {
            "cli": f"sys.argv[1:] = {arguments}; cli.main()",
            "python": f"de.convert({arguments[1]!r}, output={arguments[3]!r})",
        }
        script = (
            "import pathlib, signal, sys, detection_eval as de\n"
            "from detection_eval import cli\n"
            "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            f"pathlib.Path.mkdir = lambda *_, **__: signal.raise_signal({signal_number:d})\n"
        )
        process = subprocess.run([sys.executable, "-c", script + calls[entry_point]], cwd=ROOT)
        assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal_number, [])


@pytest.mark.parametrize("interrupted_call", [1, 2, 3, 4])
def test_interrupted_conversion_restores_earlier_output(write, monkeypatch, interrupted_call):
    directory = write({"gt/a.txt": "cat 0 0 9 9\n", "pred/a.txt": "cat .9 0 0 9 9\n"})
    sources, output = (directory / "gt", directory / "pred"), directory / "out"

    def read_output():
        return {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}

    de.convert(*sources, output=output)
    expected_files = read_output()
    write({"gt/a.txt": "dog 0 0 9 9\n", "pred/a.txt": "dog .9 0 0 9 9\n"})
    call_numbers, replace = itertools.count(1), Path.replace

    def replace_and_interrupt(source, destination):
        replace(source, destination)
        if next(call_numbers) == interrupted_call:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        de.convert(*sources, output=output)
    assert read_output() == expected_files

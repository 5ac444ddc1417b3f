"""The examples in the README and docs/ run, and print what the pages show.

A page's blocks run in order, in a temporary copy of the repository's example directories:

- `pycon` is a doctest, and `python` is executed in the same namespace;
- `console` runs each `$ detection-eval ...` line and compares its stdout, then stderr, with the
  lines below it. `...` matches anything, and a command shown without output need only succeed;
- a block whose fence ends in `title="name"` is written to that file;
- other blocks (`sh`, `text`, `python notest`) are not run.
"""

import doctest
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import detection_eval as de

from .conftest import ROOT, SHAPES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
CODE_BLOCK = re.compile(r"^```(\S[^\n]*)\n(.*?)^```$", re.M | re.S)


def check_console(block, cli):
    for example in re.split(r"^\$ ", block.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command, _, expected = example.partition("\n")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "detection-eval", "put other commands in a `sh` block"
        run = cli(*arguments)
        if expected.strip():
            output = run.out + run.err
            assert doctest.OutputChecker().check_output(expected, output, FLAGS), (
                f"{command}\n{output}"
            )
        else:
            assert run.status == 0, f"{command}\n{run.err}"


def run_blocks(page, cli):
    namespace = {"__name__": "example"}
    for fence, block in CODE_BLOCK.findall(page.read_text("utf-8")):
        if title := re.search(r'title="(.+)"', fence):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(block, "utf-8")
        elif fence == "console":
            check_console(block, cli)
        elif fence == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif fence == "pycon":
            test = doctest.DocTestParser().get_doctest(block, namespace, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            namespace = test.globs


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", page.read_text("utf-8")), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_documented_output(page, tmp_path, monkeypatch, cli):
    for directory in ("datasets", "configs"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)
    run_blocks(page, cli)


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_contributing_guide_adds_working_format(tmp_path, monkeypatch, cli):
    shutil.copytree(ROOT / "detection_eval", tmp_path / "detection_eval")
    monkeypatch.chdir(tmp_path)
    run_blocks(CONTRIBUTING, cli)
    registry = Path("detection_eval/formats/registry.py")
    registry.write_text(
        registry.read_text().replace(
            "\nFORMATS = (", "\nfrom . import jsonl\nFORMATS = (jsonl.FORMAT,"
        )
    )

    def run_copy(*arguments):
        command = [sys.executable, "-m", "detection_eval", *arguments, "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    sources = SHAPES, SHAPES / "results/careful"
    run_copy("convert", *sources, "--to", "jsonl", "-o", "converted")
    result = run_copy("evaluate", "converted/ground_truth.jsonl", "converted/detections.jsonl")
    assert result["map"] == pytest.approx(de.evaluate(*sources, "coco", difficult="count").map)

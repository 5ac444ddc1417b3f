import contextlib
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from detection_eval.cli import main

ROOT = Path(__file__).parents[1]
SHAPES = ROOT / "datasets" / "shapes"


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch):
    """Run `detection-eval` in this process. An uncaught exception fails the test."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["detection-eval", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as exit_info,
        ):
            main()
        return CommandResult(exit_info.value.code or 0, out.getvalue(), err.getvalue())

    return run_command


@pytest.fixture
def write(tmp_path):
    """Write {relative path: text or bytes} below a temporary directory, and return it."""

    def write_files(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write_files

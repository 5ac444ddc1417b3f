"""Manage the virtual environment of the README's commands, using only the standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV_DIRECTORY = ROOT / ".venv"
BIN_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN_DIRECTORY / "python")


def prepare_environment(*groups: str) -> None:
    """Install the project and dependency `groups` into .venv, once per pyproject.toml hash."""
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("detection-eval needs Python 3.15 or newer")
    arguments = ["--editable", str(ROOT), *(f"--group={group}" for group in groups)]
    digest = hashlib.sha256(repr(arguments).encode() + (ROOT / "pyproject.toml").read_bytes())
    if (marker_file := VENV_DIRECTORY / f"installed-{digest.hexdigest()[:16]}").exists():
        return
    print(f"Installing into {VENV_DIRECTORY} ...", file=sys.stderr, flush=True)
    if not (VENV_DIRECTORY / "pyvenv.cfg").exists():
        venv.create(VENV_DIRECTORY, with_pip=True)
    if status := run_command(PYTHON, "-m", "pip", "install", "--quiet", *arguments, cwd=ROOT):
        sys.exit(status)
    marker_file.touch()


def run_command(*command: str, cwd: Path | None = None) -> int:
    path = f"{BIN_DIRECTORY}{os.pathsep}{os.environ.get('PATH', '')}"
    return subprocess.run(
        command, cwd=cwd, env={**os.environ, "PATH": path}, check=False
    ).returncode

"""Run a baseline that has no build for this Python in a separate environment and process."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from . import baselines
from .harness import Timing

REQUIREMENT = "ultrafast-pycocotools>=0.1.14"


@cache
def create_environment(base_python: str, directory: Path) -> Path:
    """Install `REQUIREMENT` into a new virtual environment, and return its interpreter."""
    try:
        subprocess.run([base_python, "-m", "venv", directory], check=True)
    except OSError, subprocess.CalledProcessError:
        sys.exit(
            f"{base_python} cannot create a virtual environment for {REQUIREMENT}. "
            "Set --peer-python to a Python 3.14 interpreter."
        )
    python = directory / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    pip_options = "--quiet", "--disable-pip-version-check"
    subprocess.run([python, "-I", "-m", "pip", "install", *pip_options, REQUIREMENT], check=True)
    return python


def build_command(python: Path | str, name: str, mode: str, paths, **options) -> tuple:
    """Return the command that runs `baselines.py` in `mode`: "loaded", "files" or "command"."""
    return python, "-P", baselines.__file__, name, mode, *paths, json.dumps(options)


@contextmanager
def start_timed_process(command: tuple) -> Iterator[Callable[[], Timing]]:
    """Yield a job that makes the process evaluate once, and returns the time that it measured."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True) as process:

        def read_reply():
            for line in process.stdout:
                if line.startswith(baselines.REPLY_PREFIX):
                    return json.loads(line.removeprefix(baselines.REPLY_PREFIX))
            raise subprocess.CalledProcessError(process.wait(), command)

        def run_job() -> Timing:
            print(file=process.stdin, flush=True)
            return Timing(*read_reply())

        read_reply()  # Its start-up must not compete with another evaluator's timed run.
        yield run_job

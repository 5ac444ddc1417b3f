"""Time jobs in interleaved rounds, so that system noise affects all alike, and print table rows."""

import contextlib
import gc
import io
import re
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

type Job = Callable[[], Any]

# A job that takes longer than this is not repeated.
_REPEAT_TIMEOUT_SECONDS = 4
COMMAND = (sys.executable, "-m", "detection_eval")


class Timing(NamedTuple):
    """The return value of a job that measures its own duration, in another process."""

    seconds: float
    result: Any


@dataclass(frozen=True)
class Harness:
    """The command-line options and the temporary directory of one suite's run."""

    temporary_directory: Path
    data_directory: Path | None
    round_count: int
    title_pattern: str
    baseline_python: str

    def is_selected(self, title: str) -> bool:
        return re.search(self.title_pattern, title) is not None

    def prepare_dataset(self, name: str) -> Path | None:
        """Return a real dataset's extracted directory. If it is absent, print a row saying so."""
        if self.data_directory is None or not (directory := self.data_directory / name).is_dir():
            print(f"| {name} | not run: needs --data | | |")
            return None
        for archive in directory.glob("*.tar.gz"):
            if not (directory := self.temporary_directory / name).exists():
                with tarfile.open(archive) as tar:
                    tar.extractall(directory, filter="data")
        return directory

    def time_jobs(self, jobs: Mapping[str, Job]) -> tuple[dict[str, float], dict]:
        """Return each job's minimum duration in seconds, and its last result."""
        durations: dict[str, float] = {}
        results = {}
        for _ in range(self.round_count):
            for name, job in jobs.items():
                if durations.get(name, 0) < _REPEAT_TIMEOUT_SECONDS:
                    gc.collect()
                    with contextlib.redirect_stdout(io.StringIO()):
                        start = time.perf_counter()
                        result = job()
                        seconds = time.perf_counter() - start
                    if isinstance(result, Timing):
                        seconds, result = result
                    durations[name] = min(seconds, durations.get(name, np.inf))
                    results[name] = result
        return durations, results

    def run_benchmark(
        self,
        title: str,
        job: Job,
        baselines: Mapping[str, Job] = frozendict(),
        *,
        tolerance: float | None = 1e-12,
        compared_slice: slice | EllipsisType = ...,
    ) -> None:
        """Time `job` and `baselines`, and assert that `compared_slice` of their results agrees.

        Results are numbers, with None or NaN where undefined. A `tolerance` of None skips the
        comparison, for a baseline that does a different task.
        """
        if not self.is_selected(title):
            return
        durations, results = self.time_jobs({"ours": job, **baselines})
        for name in baselines if tolerance is not None else ():
            actual, expected = (
                np.array(results[key], float)[compared_slice] for key in ("ours", name)
            )
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol=tolerance, err_msg=f"{title}: {name}"
            )
        self.print_row(title, durations, "{:.3g} s")

    def print_row(self, title: str, measurements: Mapping[str, float], template: str) -> None:
        """Print the measurement "ours", the others, and the ratio of the best other to ours."""
        baselines = dict(measurements)
        ours = baselines.pop("ours")
        text = ", ".join(f"{name} {template.format(value)}" for name, value in baselines.items())
        ratio = f"{min(baselines.values()) / ours:.3g}x" if baselines else ""
        print(f"| {title} | {template.format(ours)} | {text} | {ratio} |", flush=True)


def run_command(*command: object) -> str:
    """Run `command`, and return its standard output."""
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


def measure_peak_megabytes(*command: object) -> float:
    """Measure the peak RSS of `command`, from a small parent since a child inherits the peak."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    units_per_megabyte = 1 << (20 if sys.platform == "darwin" else 10)
    return int(run_command(sys.executable, "-c", script, *command)) / units_per_megabyte

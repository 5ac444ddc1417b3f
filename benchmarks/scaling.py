"""Time and memory for 1M and 10M detections, in one process."""

import tempfile
from functools import partial

import detection_eval as de

from .harness import COMMAND, Harness, measure_peak_megabytes, run_command
from .workloads import create_workload

TITLE = "1M to 10M detections"


def run_suite(harness: Harness) -> None:
    if not harness.is_selected(TITLE):
        return
    loaded, commands = {}, {}
    for name, image_count in (("1M", 10_000), ("10M", 100_000)):
        tables = create_workload(image_count, 80, 7.3, 100, seed=3).create_tables()
        de.convert(*tables, output=(directory := tempfile.mkdtemp(dir=harness.temporary_directory)))
        loaded[name] = partial(de.evaluate, *tables)
        commands[name] = (*COMMAND, "evaluate", directory, directory)

    def print_row(title: str, measurements: dict, template: str) -> None:
        harness.print_row(
            f"{TITLE}: {title}", {"ours": measurements["1M"], "10M": measurements["10M"]}, template
        )

    print_row("loaded", harness.time_jobs(loaded)[0], "{:.3g} s")
    print_row(
        "whole command, Parquet",
        harness.time_jobs(
            {name: partial(run_command, *command) for name, command in commands.items()}
        )[0],
        "{:.3g} s",
    )
    print_row(
        "peak memory",
        {name: measure_peak_megabytes(*command) for name, command in commands.items()},
        "{:,.0f} MB",
    )

"""A scheduler and two workers of 2 GB each on loopback, against one process. Needs Linux.

The runs of 50M detections need 14 GB of memory for the single process, and 10 GB of disk.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from .harness import Harness, run_command
from .workloads import Boxes, Workload, create_workload

_PARTITION_ROWS = 1_000_000
_WORKLOADS = {
    "80 classes": lambda seed: create_workload(10_000, 80, 7.3, 100, seed=seed),
    "one crowded class": lambda seed: create_workload(
        4_000, 1, 120, 250, image_size=2400, max_box_size=220, seed=seed
    ),
}
_EVALUATE_SCRIPT = """
import json, sys, pathlib
import detection_eval as de
ground_truth, detections, cluster = [*sys.argv[1:], None][:3]
result = de.evaluate(ground_truth, detections, "coco", cluster=cluster)
print(json.dumps([result.to_dict(), pathlib.Path("/proc/self/status").read_text()]))
"""


def to_arrow(boxes: Boxes, first_id: int, value_column: str) -> pa.Table:
    box_columns = dict(zip(("xmin", "ymin", "width", "height"), boxes.box.T.copy(), strict=True))
    keys = {"image_id": boxes.image + first_id, "category_id": boxes.label}
    return pa.table(keys | box_columns | {value_column: boxes.value})


def write_partition(workload: Workload, directory: Path, number: int) -> None:
    first_id = number * 10**7
    empty_image_ids = np.setdiff1d(workload.image_ids, workload.objects.image) + first_id
    objects = [
        to_arrow(workload.objects, first_id, "iscrowd"),
        pa.table({"image_id": empty_image_ids}),
    ]
    tables = {
        "ground_truth": pa.concat_tables(objects, promote_options="default"),
        "detections": to_arrow(workload.detections, first_id, "score"),
    }
    for role, table in tables.items():
        (directory / role).mkdir(parents=True, exist_ok=True)
        pq.write_table(table, directory / role / f"part-{number}.parquet")


def shuffle_rows(directory: Path) -> None:
    """Shuffle rows across partitions, so that each partition has rows of most images."""
    paths = sorted(directory.iterdir())
    with ExitStack() as stack:
        schema = pq.read_schema(paths[0])
        writers = [
            stack.enter_context(pq.ParquetWriter(path.with_suffix(".tmp"), schema))
            for path in paths
        ]
        for seed, path in enumerate(paths):
            table = pq.read_table(path)
            row_groups = np.array_split(
                np.random.default_rng(seed).permutation(len(table)), len(paths)
            )
            for writer, rows in zip(writers, row_groups, strict=True):
                writer.write_table(table.take(rows))
            path.unlink()
    for path in paths:
        path.with_suffix(".tmp").rename(path)


@contextmanager
def start_cluster(temporary_directory: Path) -> Iterator[str]:
    """Start a scheduler and two workers through Dask's CLI, and yield the scheduler's address."""
    scheduler_file = temporary_directory / "scheduler.json"
    common_arguments = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    common_arguments += ["--scheduler-file", str(scheduler_file)]
    worker = [
        "worker",
        "--nthreads",
        "1",
        "--memory-limit",
        "2GB",
        "--local-directory",
        temporary_directory,
    ]
    with ExitStack() as stack:
        for role in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *role, *common_arguments]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        with Client(scheduler_file=str(scheduler_file)) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address
    scheduler_file.unlink(missing_ok=True)


def parse_peak_megabytes(status: str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def time_evaluation(*arguments: object) -> tuple[float, dict, float]:
    start = time.perf_counter()
    result, status = json.loads(run_command(sys.executable, "-c", _EVALUATE_SCRIPT, *arguments))
    return time.perf_counter() - start, result, parse_peak_megabytes(status)


def benchmark_cluster(harness: Harness, title: str, directory: Path) -> None:
    def read_status() -> str:
        return Path("/proc/self/status").read_text()

    paths = directory / "ground_truth", directory / "detections"
    with start_cluster(harness.temporary_directory) as address, Client(address) as client:
        initial_workers = set(client.nthreads())
        seconds, result, client_peak = time_evaluation(*paths, address)
        workers = client.run(read_status)
        scheduler_peak = parse_peak_megabytes(client.run_on_scheduler(read_status))
    assert set(workers) == initial_workers, f"{title}: a worker was restarted"
    local_seconds, expected, local_peak = time_evaluation(*paths)
    assert result == expected, f"{title}: the results differ"
    harness.print_row(
        f"{title}: whole run", {"ours": seconds, "one process": local_seconds}, "{:.3g} s"
    )
    peaks = {
        f"worker {n}": parse_peak_megabytes(text) for n, text in enumerate(workers.values(), 1)
    }
    for name, megabytes in (peaks | {"scheduler": scheduler_peak, "client": client_peak}).items():
        measurements = {"ours": megabytes, "one process": local_peak}
        harness.print_row(f"{title}: peak memory, {name}", measurements, "{:,.0f} MB")


def run_suite(harness: Harness) -> None:
    cases = [("80 classes", False), ("80 classes", True), ("one crowded class", False)]
    for millions in (5, 50):
        for workload_name, is_shuffled in cases:
            title = (
                f"{millions}M detections, {workload_name}{', rows shuffled' if is_shuffled else ''}"
            )
            if harness.is_selected(title):
                directory = harness.temporary_directory / "tables"
                for number in range(millions * 10**6 // _PARTITION_ROWS):
                    write_partition(_WORKLOADS[workload_name](number), directory, number)
                if is_shuffled:
                    shuffle_rows(directory / "detections")
                benchmark_cluster(harness, title, directory)
                shutil.rmtree(directory)

"""The twelve COCO metrics, against the Rust evaluators and pycocotools."""

import contextlib
import io
import json
import sys
from functools import partial
from pathlib import Path

import detection_eval as de

from . import workloads
from .baseline_process import build_command, create_environment, start_timed_process
from .baselines import evaluate_files, evaluate_loaded, load_files
from .harness import COMMAND, Harness, measure_peak_megabytes, run_command

# It has no build for Python 3.15, so it runs under `harness.baseline_python`.
ULTRAFAST = "ultrafast_pycocotools"
RUST_BASELINES = ("hotcoco", ULTRAFAST)


def build_baseline_command(harness: Harness, name: str, mode: str, paths, **options) -> tuple:
    python = sys.executable
    if name == ULTRAFAST:
        python = create_environment(
            harness.baseline_python, harness.temporary_directory / "baseline-environment"
        )
    return build_command(python, name, mode, paths, **options)


@contextlib.contextmanager
def create_baseline_jobs(harness: Harness, names, mode: str, paths, **options):
    """Yield a job for each baseline, which evaluates from "loaded" tables or from "files"."""
    with contextlib.ExitStack() as stack:
        jobs = {}
        for name in names:
            if name == ULTRAFAST:
                command = build_baseline_command(harness, name, mode, paths, **options)
                jobs[name] = stack.enter_context(start_timed_process(command))
            elif mode == "loaded":
                with contextlib.redirect_stdout(io.StringIO()):
                    jobs[name] = partial(
                        evaluate_loaded, name, *load_files(name, *paths), **options
                    )
            else:
                jobs[name] = partial(evaluate_files, name, *paths, **options)
        yield jobs


def compute_metrics(ground_truth, detections, **options):
    return list(de.evaluate(ground_truth, detections, "coco", **options).metrics.values())


def benchmark_files(
    harness: Harness, title: str, paths: tuple[Path, Path], baseline_names=RUST_BASELINES
) -> None:
    if harness.is_selected(loaded_title := f"{title}: loaded"):
        ground_truth = de.read_ground_truth(paths[0])
        job = partial(compute_metrics, ground_truth, de.read_detections(paths[1], ground_truth))
        with create_baseline_jobs(harness, RUST_BASELINES, "loaded", paths) as baselines:
            harness.run_benchmark(loaded_title, job, baselines)
        del ground_truth, job, baselines
    if harness.is_selected(files_title := f"{title}: files"):
        with create_baseline_jobs(harness, baseline_names, "files", paths) as baselines:
            harness.run_benchmark(files_title, partial(compute_metrics, *paths), baselines)


def benchmark_commands(harness: Harness, title: str, paths: tuple[Path, Path]) -> None:
    if not any(
        harness.is_selected(f"{title}: {part}") for part in ("whole command", "peak memory")
    ):
        return
    our_command = (*COMMAND, "evaluate", *paths, "--protocol", "coco", "--json")
    baselines = {
        name: build_baseline_command(harness, name, "command", paths) for name in RUST_BASELINES
    }
    harness.run_benchmark(
        f"{title}: whole command",
        lambda: list(json.loads(run_command(*our_command))["metrics"].values()),
        {
            name: lambda command=command: json.loads(run_command(*command).splitlines()[-1])
            for name, command in baselines.items()
        },
    )
    if harness.is_selected(title := f"{title}: peak memory"):
        peaks = {
            name: measure_peak_megabytes(*command)
            for name, command in {"ours": our_command, **baselines}.items()
        }
        harness.print_row(title, peaks, "{:,.0f} MB")


def benchmark_one_image(harness: Harness) -> None:
    workload = workloads.create_workload(1, 1, 20_000, 40_000, image_size=20_000, max_box_size=120)
    paths, limits = workload.write_coco(harness.temporary_directory), [1, 10, 40_000]
    with create_baseline_jobs(
        harness, RUST_BASELINES, "files", paths, max_detections=limits
    ) as baselines:
        harness.run_benchmark(
            "One image, 20,000 objects, no cap: files",
            partial(compute_metrics, *paths, max_detections=limits),
            baselines,
            # The baselines disagree on the first metric if max_detections lacks 100.
            compared_slice=slice(1, 6),
        )


def run_suite(harness: Harness) -> None:
    for title, factory, has_polygons in [
        (
            "5,000 images, 80 classes, 500k detections, outlines",
            workloads.create_coco_workload,
            True,
        ),
        (
            "3,000 crowded images, one class, 900k detections",
            workloads.create_crowded_workload,
            False,
        ),
        (
            "80,000 images, 365 classes, 2.4M detections",
            workloads.create_many_class_workload,
            False,
        ),
    ]:
        if any(
            harness.is_selected(f"{title}: {part}")
            for part in ("loaded", "files", "whole command", "peak memory", "reference, files")
        ):
            paths = factory().write_coco(harness.temporary_directory, has_polygons=has_polygons)
            benchmark_files(harness, title, paths)
            benchmark_commands(harness, title, paths)
            if (
                factory is not workloads.create_many_class_workload
            ):  # There pycocotools needs over 23 GB.
                reference = {"pycocotools": partial(evaluate_files, "pycocotools", *paths)}
                harness.run_benchmark(
                    f"{title}: reference, files", partial(compute_metrics, *paths), reference
                )
    if harness.is_selected(title := "500k detections in random order"):
        benchmark_files(
            harness,
            title,
            workloads.create_coco_workload().shuffle_rows().write_coco(harness.temporary_directory),
        )
    if harness.is_selected(title := "500k detections, pretty-printed"):
        benchmark_files(
            harness,
            title,
            workloads.create_coco_workload().write_coco(harness.temporary_directory, indent=2),
        )
    if harness.is_selected("One image, 20,000 objects, no cap: files"):
        benchmark_one_image(harness)
    if directory := harness.prepare_dataset("coco128-yolov5s"):
        paths = (
            directory / "instances_train2017.json",
            directory / "yolov5s_predictions_cocoids.json",
        )
        benchmark_files(
            harness,
            "COCO128, YOLOv5s (real, 22k detections)",
            paths,
            (*RUST_BASELINES, "pycocotools"),
        )

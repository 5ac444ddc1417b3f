"""Every function and command on inputs of unusual shape, relative to `evaluate`."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import detection_eval as de
from detection_eval import plots

from .harness import COMMAND, Harness, run_command
from .workloads import Workload, create_workload


def tie_scores(workload: Workload) -> Workload:
    scores = np.ones(len(workload.detections.value))
    return replace(workload, detections=replace(workload.detections, value=scores))


def lengthen_ids(workload: Workload) -> Workload:
    def format_ids(ids: np.ndarray) -> np.ndarray:
        unique_ids, indices = np.unique(ids, return_inverse=True)
        return np.array([f"{'fleet-camera-recording_' * 6}{i}" for i in unique_ids], object)[
            indices
        ]

    objects, detections = (
        replace(boxes, image=format_ids(boxes.image))
        for boxes in (workload.objects, workload.detections)
    )
    return replace(
        workload, image_ids=format_ids(workload.image_ids), objects=objects, detections=detections
    )


create_default_workload = partial(create_workload, 4_000, 30, 12, 125, seed=5)
SHAPES: dict[str, tuple[Callable[[], Workload], dict]] = {
    "small (5k)": (partial(create_workload, 100, 10, 5, 50, seed=5), {}),
    "usual (500k)": (create_default_workload, {}),
    "ten times (5M)": (partial(create_workload, 40_000, 30, 12, 125, seed=5), {}),
    "5,000 classes": (partial(create_workload, 4_000, 5_000, 12, 125, seed=5), {}),
    "one class": (partial(create_workload, 4_000, 1, 12, 125, seed=5), {}),
    "one huge image": (
        partial(
            create_workload, 1, 3, 50_000, 150_000, image_size=30_000, max_box_size=120, seed=5
        ),
        {"max_detections": ()},
    ),
    "all scores tied": (lambda: tie_scores(create_default_workload()), {}),
    "100,000 images": (partial(create_workload, 100_000, 30, 2, 5, seed=5), {}),
    "long string ids": (lambda: lengthen_ids(create_default_workload()), {}),
}


def create_hook_job(workload: Workload, overrides: dict) -> Callable[[], object]:
    def split_by_image(boxes, key: str) -> Iterator[dict]:
        offsets = np.flatnonzero(np.append(True, boxes.image[1:] != boxes.image[:-1]))
        rows = dict(
            zip(
                boxes.image[offsets].tolist(),
                map(slice, offsets, [*offsets[1:], None], strict=True),
                strict=True,
            )
        )
        for image in workload.image_ids.tolist():
            subset = boxes.take(rows.get(image, slice(0)))
            yield {
                "image_id": image,
                "boxes": subset.box,
                "labels": subset.label,
                key: subset.value,
            }

    preds, targets = (
        list(split_by_image(workload.detections, "scores")),
        list(split_by_image(workload.objects, "iscrowd")),
    )

    def run_epoch() -> object:
        evaluator = de.Evaluator("coco", box_format="xywh", **overrides)
        for start in range(0, len(preds), 16):
            evaluator.update(preds[start : start + 16], targets[start : start + 16])
        return evaluator.compute()

    return run_epoch


def create_function_jobs(
    workload: Workload, overrides: dict, temporary_directory: Path
) -> dict[str, Callable[[], object]]:
    ground_truth, detections = tables = workload.create_tables()
    weaker = detections.take(np.arange(len(detections)) % 10 > 0)
    return {
        "evaluate": partial(de.evaluate, *tables, **overrides),
        "from_arrays": workload.create_tables,
        "hook": create_hook_job(workload, overrides),
        "thresholds": partial(de.thresholds, *tables, **overrides),
        "errors": partial(de.errors, *tables, **overrides),
        "check": partial(de.check, *tables, **overrides),
        "interval": partial(de.interval, *tables, **overrides),
        "compare": partial(de.compare, ground_truth, detections, weaker, **overrides),
        "explain": partial(de.explain, *tables, to="voc2007", **overrides),
        "report": partial(de.report, *tables, **overrides),
        "plot": partial(plots.save, *tables, output=temporary_directory / "plots", **overrides),
    }


def create_command_jobs(
    workload: Workload, overrides: dict, temporary_directory: Path
) -> dict[str, Callable[[], object]]:
    def create_job(*arguments: object) -> Callable[[], object]:
        return partial(run_command, *COMMAND, *arguments)

    def convert(to: str) -> None:
        run_command(
            *COMMAND, "convert", *paths, "--to", to, "-o", tempfile.mkdtemp(dir=temporary_directory)
        )

    paths, options = (
        workload.write_coco(temporary_directory),
        [f"--set={key}=none" for key in overrides],
    )
    (temporary_directory / "run.yaml").write_text(
        "ground_truth: ground_truth.json\ndetections: results.json\n"
    )
    jobs = {
        name: create_job(name, *paths, *options) for name in ("evaluate", "thresholds", "errors")
    }
    jobs["run"] = create_job("run", temporary_directory / "run.yaml")
    jobs["report"] = create_job(
        "report", *paths, *options, "-o", temporary_directory / "report.html"
    )
    for to in ("parquet", "csv", "yolo"):
        directory = tempfile.mkdtemp(dir=temporary_directory)
        de.convert(*paths, output=directory, to=to)
        jobs[f"convert to {to}"] = partial(convert, to)
        jobs[f"evaluate {to}"] = create_job("evaluate", directory, directory, *options)
    return jobs


def run_suite(harness: Harness) -> None:
    """Print the duration of `evaluate`, and those of the other jobs as multiples of it."""
    for interface, create_jobs in {
        "functions": create_function_jobs,
        "commands": create_command_jobs,
    }.items():
        for shape, (factory, overrides) in SHAPES.items():
            if harness.is_selected(title := f"{shape}: {interface}"):
                durations = harness.time_jobs(
                    create_jobs(factory(), overrides, harness.temporary_directory)
                )[0]
                evaluate_seconds = durations.pop("evaluate")
                multiples = ", ".join(
                    f"{name} {seconds / evaluate_seconds:.1f}"
                    for name, seconds in durations.items()
                )
                print(f"| {title} | {evaluate_seconds:.3g} s | {multiples} | |", flush=True)

"""The `report` and `plot` commands, with the `evaluate` command as a baseline."""

import numpy as np
from PIL import Image

from . import workloads
from .harness import COMMAND, Harness, run_command


def write_images(directory, image_ids, image_size):
    """Write one noise image under every image's name. Noise is the worst case for compression."""
    directory.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).integers(
        0, 256, (image_size // 4, image_size // 4, 3), np.uint8
    )
    Image.fromarray(noise).resize((image_size, image_size)).save(
        first := directory / "noise.jpg", quality=90
    )
    for image in image_ids.tolist():
        if not (path := directory / f"{image:012}.jpg").exists():
            path.hardlink_to(first)


def benchmark_report(harness: Harness, title: str, *arguments) -> None:
    page = harness.temporary_directory / "report.html"
    harness.run_benchmark(
        title,
        lambda: run_command(*COMMAND, "report", *arguments, "-o", page),
        {"evaluate": lambda: run_command(*COMMAND, "evaluate", *arguments)},
        tolerance=None,
    )
    if harness.is_selected(title):
        harness.print_row(f"{title}: size", {"ours": page.stat().st_size / 1e6}, "{:.2f} MB")


def run_suite(harness: Harness) -> None:
    for title, factory in [
        ("5,000 images, 80 classes, 500k detections", workloads.create_coco_workload),
        ("3,000 crowded images, one class, 900k detections", workloads.create_crowded_workload),
        ("80,000 images, 365 classes, 2.4M detections", workloads.create_many_class_workload),
    ]:
        if harness.is_selected(f"{title}: report"):
            workload = factory()
            paths = workload.write_coco(harness.temporary_directory)
            benchmark_report(harness, f"{title}: report", *paths)
            if factory is workloads.create_coco_workload:
                write_images(
                    image_directory := harness.temporary_directory / "images",
                    workload.image_ids,
                    workload.image_size,
                )
                benchmark_report(
                    harness,
                    f"{title}: report with 72 thumbnails",
                    *paths,
                    "--images",
                    image_directory,
                )
                harness.run_benchmark(
                    f"{title}: seven plots",
                    lambda paths=paths: run_command(
                        *COMMAND, "plot", *paths, "-o", harness.temporary_directory / "plots"
                    ),
                )
    if directory := harness.prepare_dataset("voc2007-test-yolov3"):
        benchmark_report(
            harness, "VOC2007, YOLOv3 (real): report", directory / "VOC2007", directory / "results"
        )

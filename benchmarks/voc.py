"""VOC2007 test, against mmeval."""

import sys
from pathlib import Path

import numpy as np

import detection_eval as de

from .harness import COMMAND, Harness, run_command


def to_mmeval_arguments(
    ground_truth: de.GroundTruth, detections: de.Detections
) -> tuple[list, list]:
    detection_rows, object_rows = ([[] for _ in ground_truth.images.ids] for _ in range(2))
    for rows, table in ((detection_rows, detections), (object_rows, ground_truth)):
        for row, image in enumerate(table.image.tolist()):
            rows[image].append(row)
    boxes, scores, labels = detections.boxes, detections.score, detections.label
    predictions = [
        {"bboxes": boxes[rows], "scores": scores[rows], "labels": labels[rows]}
        for rows in detection_rows
    ]
    targets = []
    for rows in object_rows:
        regular, difficult = (
            [row for row in rows if ground_truth.difficult[row] == flag] for flag in (False, True)
        )
        targets.append(
            {
                "bboxes": ground_truth.boxes[regular],
                "labels": ground_truth.label[regular],
                "bboxes_ignore": ground_truth.boxes[difficult],
                "labels_ignore": ground_truth.label[difficult],
            }
        )
    return predictions, targets


def benchmark_voc(harness: Harness, title: str, root: Path, results: Path) -> None:
    from tests.support.mmeval_metrics import VOCMeanAP

    ground_truth = de.read_ground_truth(root)
    detections = de.read_detections(results, ground_truth)
    arguments = to_mmeval_arguments(ground_truth, detections)

    def run_mmeval() -> float:
        metric = VOCMeanAP(
            num_classes=len(ground_truth.classes),
            eval_mode="11points",
            use_legacy_coordinate=True,
            nproc=1,
        )
        return metric(*arguments)["mAP"]

    # mmeval uses 32-bit floats, and orders ties with an unstable sort.
    for mode, sources in (("loaded", (ground_truth, detections)), ("files", (root, results))):
        job = lambda sources=sources: de.evaluate(*sources, "voc2007").map  # noqa: E731
        harness.run_benchmark(
            f"{title}: {mode}", job, {"mmeval from arrays": run_mmeval}, tolerance=1e-5
        )


def write_larger_results(root: Path, results: Path, directory: Path, size: int) -> Path:
    """Write a real detector's results, padded to `size` rows with shifted, lower-score copies."""
    rng = np.random.default_rng(0)
    real = de.read_detections(results, de.read_ground_truth(root))
    extra = real.take(rng.integers(len(real), size=size - len(real)))
    shift = np.tile(rng.normal(0, 25, (len(extra), 2)), 2)
    images, labels = (
        np.concatenate([real.image, extra.image]),
        np.concatenate([real.label, extra.label]),
    )
    scores = np.concatenate([real.score, extra.score * rng.random(len(extra))])
    boxes = np.concatenate([real.boxes, extra.boxes + shift])
    directory.mkdir()
    for class_index, name in enumerate(real.classes.names):
        rows = labels == class_index
        lines = [
            f"{real.images.ids[image]} {score:.6f} {' '.join(f'{value:.6f}' for value in box)}\n"
            for image, score, box in zip(
                images[rows], scores[rows], boxes[rows].tolist(), strict=True
            )
        ]
        (directory / f"comp4_det_test_{name}.txt").write_text("".join(sorted(lines)))
    return directory


def run_suite(harness: Harness) -> None:
    if directory := harness.prepare_dataset("voc2007-test-yolov2"):
        root, results = directory / "VOC2007", directory / "results"
        larger = write_larger_results(
            root, results, harness.temporary_directory / "larger", 250_000
        )
        benchmark_voc(harness, "VOC2007, 250k detections (YOLOv2's, padded)", root, larger)
        benchmark_voc(harness, "VOC2007, YOLOv2 (real, 98k detections)", root, results)
    if directory := harness.prepare_dataset("voc2007-test-yolov3"):
        benchmark_voc(
            harness,
            "VOC2007, YOLOv3 (real, 88k detections)",
            directory / "VOC2007",
            directory / "results",
        )
    if directory := harness.prepare_dataset("cartucho-indoor-85"):
        harness.run_benchmark(
            "85 images (real): whole command",
            lambda: run_command(
                *COMMAND, "evaluate", directory / "ground-truth", directory / "detection-results"
            ),
            {"import numpy": lambda: run_command(sys.executable, "-c", "import numpy")},
            tolerance=None,
        )

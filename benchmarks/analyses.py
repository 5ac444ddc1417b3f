"""Each analysis against its budget of `evaluate` calls, and `errors` against tidecv."""

from dataclasses import replace
from functools import partial

import numpy as np

import detection_eval as de
from detection_eval.data.attributes import Attribute

from .harness import Harness
from .workloads import Workload, create_coco_workload

TIDE_PROTOCOL = de.Protocol.preset("coco").replace(
    iou=0.5, grid="divided", iou_ties="first", cap_per="image", empty_classes="zero-if-detected"
)
TIDE_NAMES = {
    "Cls": "class", "Loc": "localisation", "Both": "both", "Dupe": "duplicate",
    "Bkg": "background", "Miss": "missed",
}  # fmt: skip


def run_evaluations(count: int, *inputs) -> None:
    for _ in range(count):
        de.evaluate(*inputs)


def benchmark_analyses(
    harness: Harness, title: str, ground_truth: de.GroundTruth, a, b, protocol: str
) -> None:
    """Time each analysis. A ratio of 1x or more is within its budget."""
    target_protocol = "coco" if protocol != "coco" else "voc2007"
    jobs = {
        "thresholds": (10, partial(de.thresholds, ground_truth, a, protocol)),
        "errors": (10, partial(de.errors, ground_truth, a, protocol)),
        "check": (10, partial(de.check, ground_truth, a, protocol)),
        "compare": (100, partial(de.compare, ground_truth, a, b, protocol)),
        f"explain, to {target_protocol}": (
            100,
            partial(de.explain, ground_truth, a, protocol, to=target_protocol),
        ),
        "explain, a target": (100, partial(de.explain, ground_truth, a, protocol, target=0.6465)),
    }
    for name, (budget, job) in jobs.items():
        evaluations = partial(run_evaluations, budget, ground_truth, a, protocol)
        harness.run_benchmark(
            f"{title}: {name}", job, {f"{budget} evaluations": evaluations}, tolerance=None
        )


def benchmark_tidecv(harness: Harness, title: str, workload: Workload) -> None:
    if not harness.is_selected(title):
        return
    import tidecv

    # tidecv reorders equal scores after each fix, and fixes detections that match a crowd.
    # Without ties and crowds, every cost must agree.
    objects, detections = workload.objects, workload.detections
    workload = replace(
        workload,
        objects=replace(objects, value=np.zeros_like(objects.value)),
        detections=replace(
            detections, value=detections.value + np.arange(len(detections.value)) * 1e-12
        ),
    )
    tide_ground_truth, tide_detections = tidecv.Data("ground_truth"), tidecv.Data("detections")
    for image in workload.image_ids.tolist():
        tide_ground_truth.add_image(image, str(image))
    for image, label, box, _ in workload.objects.iterate_records():
        tide_ground_truth.add_ground_truth(image, label, box)
    for image, label, box, score in workload.detections.iterate_records():
        tide_detections.add_detection(image, label, score, box)
    tables = workload.create_tables()

    def run_errors() -> list[float]:
        errors = de.errors(*tables, TIDE_PROTOCOL)
        return [errors.map, *(errors.types[name].cost for name in TIDE_NAMES.values())]

    def run_tidecv() -> list[float]:
        tide = tidecv.TIDE()
        ap, costs = (
            tide.evaluate(tide_ground_truth, tide_detections).ap,
            tide.get_all_errors()["main"]["detections"],
        )
        return [ap / 100, *(costs[name] / 100 for name in TIDE_NAMES)]

    harness.run_benchmark(title, run_errors, {"tidecv": run_tidecv})


def benchmark_slices(harness: Harness, title: str, workload: Workload) -> None:
    """Time 100 image slices against their budget of evaluations, with and without intervals."""
    ground_truth, detections = workload.create_tables()
    rng = np.random.default_rng(0)
    cameras = Attribute.from_values(rng.integers(100, size=len(ground_truth.images)))
    images = replace(ground_truth.images, attributes=frozendict(camera=cameras))
    inputs = replace(ground_truth, images=images), detections, "coco"
    for name, intervals, budget in (("without intervals", False, 3), ("with intervals", True, 30)):
        harness.run_benchmark(
            f"{title}, {name}",
            partial(de.evaluate_slices, *inputs, by="camera", bins=0, intervals=intervals),
            {f"{budget} evaluations": partial(run_evaluations, budget, *inputs)},
            tolerance=None,
        )


def run_suite(harness: Harness) -> None:
    directories = [harness.prepare_dataset(f"voc2007-test-yolov{version}") for version in (2, 3)]
    if all(directories):
        ground_truth = de.read_ground_truth(directories[0] / "VOC2007")
        a, b = (
            de.read_detections(directory / "results", ground_truth) for directory in directories
        )
        benchmark_analyses(harness, "VOC2007, YOLOv2 (real), loaded", ground_truth, a, b, "voc2007")
    title, workload = "COCO-size (500k detections), loaded", create_coco_workload()
    benchmark_tidecv(harness, f"{title}: errors", workload)
    benchmark_slices(harness, f"{title}: 100 image slices", workload)

"""One validation epoch in batches of 16: all updates, then the twelve COCO metrics."""

import gc
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import detection_eval as de

from .harness import Harness
from .workloads import Boxes, Workload, create_coco_workload, create_workload

BATCH_SIZE = 16
METRICS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)


def split_by_image(workload: Workload, boxes: Boxes) -> list[Boxes]:
    ends = np.searchsorted(boxes.image, workload.image_ids, "right")
    return [boxes.take(rows) for rows in np.split(np.arange(len(boxes.image)), ends[:-1])]


def split_into_batches(*columns: list) -> list[tuple]:
    offsets = range(0, len(columns[0]), BATCH_SIZE)
    return [tuple(column[start : start + BATCH_SIZE] for column in columns) for start in offsets]


def create_dict_batches(workload: Workload, convert: Callable) -> list[tuple]:
    preds = [
        {
            "boxes": convert(boxes.box),
            "scores": convert(boxes.value),
            "labels": convert(boxes.label),
        }
        for boxes in split_by_image(workload, workload.detections)
    ]
    targets = [
        {
            "image_id": convert(np.array([image])),
            "boxes": convert(boxes.box),
            "labels": convert(boxes.label),
            "iscrowd": convert(boxes.value.astype(int)),
        }
        for image, boxes in zip(
            workload.image_ids, split_by_image(workload, workload.objects), strict=True
        )
    ]
    return split_into_batches(preds, targets)


def create_hotcoco_job(workload: Workload) -> Callable[[], list]:
    """Prepare hotcoco's input outside the timed job, in its fastest form: one array per batch."""
    from hotcoco import StreamingEval

    dataset, _ = workload.to_coco()
    objects = {image: [] for image in workload.image_ids.tolist()}
    for annotation in dataset["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    rows = [
        np.column_stack([boxes.image, boxes.box, boxes.value, boxes.label])
        for boxes in split_by_image(workload, workload.detections)
    ]
    batches = [
        (
            images,
            [annotation for annotations in batch_annotations for annotation in annotations],
            np.vstack(detections),
        )
        for images, batch_annotations, detections in split_into_batches(
            dataset["images"], list(objects.values()), rows
        )
    ]

    def run_epoch() -> list:
        stream = StreamingEval(dataset["categories"])
        for batch in batches:
            stream.update(*batch)
        evaluator = stream.finalize()
        evaluator.accumulate()
        evaluator.summarize()
        return list(evaluator.stats)

    return run_epoch


def run_metric(module_name: str, batches: list[tuple]) -> list:
    metric = import_module(module_name).MeanAveragePrecision(box_format="xywh")
    for batch in batches:
        metric.update(*batch)
    values = metric.compute()
    return [float(values[name]) for name in METRICS]


def create_updated_evaluator(batches: list[tuple]) -> de.Evaluator:
    evaluator = de.Evaluator("coco", box_format="xywh")
    for batch in batches:
        evaluator.update(*batch)
    return evaluator


def run_evaluator(batches: list[tuple]) -> list:
    metrics = create_updated_evaluator(batches).compute().metrics
    return [metrics[name] for name in METRICS]


def measure_state_bytes(batches: list[tuple]) -> int:
    tracemalloc.start()
    evaluator = create_updated_evaluator(batches)
    evaluator.compute()
    gc.collect()
    byte_count, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return byte_count


def run_suite(harness: Harness) -> None:
    import torch

    workloads = {
        "200 images, 20k detections": create_workload(200, 20, 7.3, 100),
        "5,000 images, 500k detections": create_coco_workload(),
    }
    for size, workload in workloads.items():
        arrays, tensors = (
            create_dict_batches(workload, convert) for convert in (np.asarray, torch.from_numpy)
        )
        hotcoco = {"hotcoco StreamingEval": create_hotcoco_job(workload)}
        harness.run_benchmark(f"{size}, arrays", partial(run_evaluator, arrays), hotcoco)
        harness.run_benchmark(f"{size}, tensors", partial(run_evaluator, tensors), hotcoco)
        title = f"{size}, MeanAveragePrecision"
        if find_spec("torchmetrics") and find_spec("torchvision"):
            ours = partial(run_metric, "detection_eval.training.torchmetrics", tensors)
            torchmetrics = {"torchmetrics": partial(run_metric, "torchmetrics.detection", tensors)}
            import_module("detection_eval.training.torchmetrics")  # Takes seconds; not timed.
            # Its recall grid is in 32-bit floats.
            harness.run_benchmark(title, ours, torchmetrics, tolerance=1e-3)
        else:
            print(f"| {title} | not run: needs torchmetrics and torchvision | | |")
        if harness.is_selected(title := f"{size}, state for each detection"):
            bytes_per_detection = measure_state_bytes(arrays) / len(workload.detections.image)
            harness.print_row(title, {"ours": bytes_per_detection}, "{:.0f} bytes")

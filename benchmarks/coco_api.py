"""`COCOeval` against `evaluate`, and torchvision's per-batch pattern against pycocotools."""

import copy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools import coco, cocoeval

import detection_eval as de
from detection_eval import coco_api

from .harness import Harness, Job, Timing
from .workloads import Workload, create_coco_workload

_BATCH_SIZE = 8


def measure_cpu_time(function: Callable, *arguments) -> Job:
    """Create a job that reports CPU time, which other processes affect less than wall time."""

    def run_job() -> Timing:
        start = time.process_time()
        result = function(*arguments)
        return Timing(time.process_time() - start, result)

    return run_job


def run_evaluate(ground_truth_path: Path, results_path: Path) -> list[float]:
    return list(de.evaluate(ground_truth_path, results_path).metrics.values())


def run_script(ground_truth_path: Path, results_path: Path) -> np.ndarray:
    ground_truth = coco_api.COCO(ground_truth_path)
    evaluation = coco_api.COCOeval(ground_truth, ground_truth.loadRes(results_path), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def run_batches(
    coco_type: type, evaluator_type: type, path: Path, workload: Workload
) -> np.ndarray:
    """Evaluate each batch, then merge `evalImgs`. Creating the result dicts is included."""
    ground_truth = copy.deepcopy(coco_type(path))
    evaluation, parts = evaluator_type(ground_truth, iouType="bbox"), []
    params, detections = evaluation.params, workload.detections
    for start in range(0, len(workload.image_ids), _BATCH_SIZE):
        image_ids = workload.image_ids[start : start + _BATCH_SIZE]
        rows = slice(*np.searchsorted(detections.image, [image_ids[0], image_ids[-1] + 1]))
        results = [
            {"image_id": image, "category_id": label, "bbox": box, "score": score}
            for image, label, box, score in detections.take(rows).iterate_records()
        ]
        evaluation.cocoDt, params.imgIds = coco_type.loadRes(ground_truth, results), list(image_ids)
        evaluation.evaluate()
        parts.append(
            np.asarray(evaluation.evalImgs).reshape(-1, len(params.areaRng), len(image_ids))
        )
    evaluation.evalImgs = list(np.concatenate(parts, 2).flatten())
    params.imgIds = list(workload.image_ids)
    evaluation._paramsEval = copy.deepcopy(params)
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def run_suite(harness: Harness) -> None:
    workload = create_coco_workload()
    paths = workload.write_coco(harness.temporary_directory)
    harness.run_benchmark(
        "500k detections, COCOeval script, CPU time",
        measure_cpu_time(run_script, *paths),
        {"de.evaluate": measure_cpu_time(run_evaluate, *paths)},
    )
    create_job = partial(measure_cpu_time, run_batches)
    harness.run_benchmark(
        f"500k detections, COCOeval in batches of {_BATCH_SIZE}, CPU time",
        create_job(coco_api.COCO, coco_api.COCOeval, paths[0], workload),
        {"pycocotools": create_job(coco.COCO, cocoeval.COCOeval, paths[0], workload)},
    )

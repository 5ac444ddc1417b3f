"""Run pycocotools as the reference evaluator."""

import contextlib
import copy
import io

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

COCO_METRICS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)


def create_coco_objects(dataset, results):
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = COCO()
        ground_truth.dataset = copy.deepcopy(dataset)
        ground_truth.createIndex()
        return ground_truth, ground_truth.loadRes(copy.deepcopy(results))


def run_pycocotools(dataset, results, iou_type="bbox", **params):
    evaluator = COCOeval(*create_coco_objects(dataset, results), iou_type)
    vars(evaluator.params).update(params)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator


def compute_pycocotools_metrics(dataset, results, iou_type="bbox", **params):
    stats = run_pycocotools(dataset, results, iou_type, **params).stats
    return {
        name: None if value == -1 else value
        for name, value in zip(COCO_METRICS, stats, strict=True)
    }

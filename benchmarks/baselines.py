"""Run an evaluator that has pycocotools' API. As a script, this times one in its own process.

It imports only the standard library and the baseline, so it also runs under Python 3.14.
"""

import contextlib
import gc
import io
import json
import sys
import time
from importlib import import_module

# Distinguishes replies from what a compiled baseline writes to standard output.
REPLY_PREFIX = "reply: "


def import_baseline(name):
    if name == "pycocotools":
        coco, cocoeval = map(import_module, ("pycocotools.coco", "pycocotools.cocoeval"))
        return coco.COCO, cocoeval.COCOeval
    return import_module(name).COCO, import_module(name).COCOeval


def load_files(name, ground_truth_path, results_path):
    ground_truth = import_baseline(name)[0](str(ground_truth_path))
    return ground_truth, ground_truth.loadRes(str(results_path))


def evaluate_loaded(name, ground_truth, results, iou_type="bbox", max_detections=None):
    evaluator = import_baseline(name)[1](ground_truth, results, iou_type)
    if max_detections:
        evaluator.params.maxDets = max_detections
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [None if value == -1 else float(value) for value in evaluator.stats]


def evaluate_files(name, ground_truth_path, results_path, iou_type="bbox", max_detections=None):
    inputs = load_files(name, ground_truth_path, results_path)
    return evaluate_loaded(name, *inputs, iou_type, max_detections)


def serve_timings(name, mode, paths, options):
    """For each line of standard input, evaluate once and reply with `[seconds, metrics]`.

    `mode` is "loaded" or "files". A first, empty reply says that the process is ready.
    """
    import_baseline(name)
    evaluate = evaluate_loaded if mode == "loaded" else evaluate_files
    inputs = load_files(name, *paths) if mode == "loaded" else paths
    print(f"{REPLY_PREFIX}null", flush=True)
    for _ in sys.stdin:
        gc.collect()
        with contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            metrics = evaluate(name, *inputs, **options)
            seconds = time.perf_counter() - start
        print(REPLY_PREFIX + json.dumps([seconds, metrics]), flush=True)


if __name__ == "__main__":
    name, mode, *paths, options = sys.argv[1:]
    if mode == "command":
        print(json.dumps(evaluate_files(name, *paths, **json.loads(options))))
    else:
        serve_timings(name, mode, paths, json.loads(options))

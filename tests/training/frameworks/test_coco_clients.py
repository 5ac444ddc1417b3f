"""torchvision, torchmetrics and mmdet, unmodified, give pycocotools' numbers under the patch."""

import importlib
import json
import pickle
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import coco, cocoeval
from torchmetrics.detection import MeanAveragePrecision
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.ops import box_convert

from detection_eval.coco_api import COCO, patch_pycocotools
from tests.support.coco_clients import (
    assert_evaluators_equal,
    compare_with_pycocotools,
    record_evaluators,
    write_coco_files,
)
from tests.support.shapes import HEIGHT, WIDTH


@pytest.fixture
def paths(tmp_path):
    return write_coco_files(tmp_path)


def convert_to_tensors(dataset, image_id):
    records = dataset.imgToAnns[image_id]
    boxes = torch.tensor([record["bbox"] for record in records], dtype=torch.float32)
    masks = np.array([dataset.annToMask(record) for record in records], bool)
    return {
        "boxes": box_convert(boxes.reshape(-1, 4), "xywh", "xyxy"),
        "masks": torch.from_numpy(masks.reshape(-1, HEIGHT, WIDTH)),
        "labels": torch.tensor([record["category_id"] for record in records], dtype=torch.long),
        "iscrowd": torch.tensor([record["iscrowd"] for record in records], dtype=torch.long),
        "scores": torch.tensor([record.get("score", 1.0) for record in records]),
    }


def load_samples(paths):
    """Return the predictions and the target of each image, by image id."""
    ground_truth = coco.COCO(paths[0])
    datasets = ground_truth.loadRes(paths[1]), ground_truth
    return {
        image_id: [convert_to_tensors(dataset, image_id) for dataset in datasets]
        for image_id in ground_truth.imgs
    }


def test_coco_detection_loads_same_targets_after_pickling(paths, tmp_path):
    for image in json.loads(Path(paths[0]).read_text())["images"]:
        Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / image["file_name"])
    reference = CocoDetection(tmp_path, paths[0])
    with patch_pycocotools():
        serialized = pickle.dumps(CocoDetection(tmp_path, paths[0]))
    dataset = pickle.loads(serialized)  # As in a DataLoader worker, which has no patch

    assert isinstance(dataset.coco, COCO)
    assert [target for _, target in dataset] == [target for _, target in reference]
    targets, expected = (
        [target for _, target in wrap_dataset_for_transforms_v2(source, {"boxes", "masks"})]
        for source in (dataset, reference)
    )
    torch.testing.assert_close(targets, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"iou_type": ("bbox", "segm"), "extended_summary": True, "class_metrics": True},
        {"iou_type": "segm"},
        {"average": "micro", "class_metrics": True, "max_detection_thresholds": [2, 5, 100]},
        {"iou_thresholds": [0.75, 0.3, 0.5], "rec_thresholds": [0.0, 0.5, 1.0]},
    ],
)
def test_torchmetrics_matches_pycocotools(paths, options):
    samples = load_samples(paths)

    def compute_metrics():
        metric = MeanAveragePrecision(**options)
        for predictions, target in samples.values():
            metric.update([predictions], [target])
        return metric.compute()

    torch.testing.assert_close(*compare_with_pycocotools(compute_metrics), rtol=0, atol=1e-12)


@pytest.fixture(scope="module")
def coco_metric():
    """Import mmdet's metric module. mmcv has no wheel, and the metric calls none of its kernels."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        kernels = mock.MagicMock(__spec__=ModuleSpec("mmcv._ext", None))
        monkeypatch.setitem(sys.modules, "mmcv._ext", kernels)
        return importlib.import_module("mmdet.evaluation.metrics.coco_metric")


def run_coco_metric(coco_metric, samples, annotation_file):
    """Return `CocoMetric`'s output and evaluators, on the classes that pycocotools has now."""
    wrappers = importlib.reload(sys.modules["mmdet.datasets.api_wrappers.coco_api"])
    assert wrappers.COCOeval is cocoeval.COCOeval
    with (
        mock.patch.multiple(coco_metric, COCO=wrappers.COCO, COCOeval=wrappers.COCOeval),
        record_evaluators(coco_metric) as evaluators,
    ):
        metrics = ["bbox", "proposal", "segm"] if annotation_file else ["bbox", "proposal"]
        metric = coco_metric.CocoMetric(annotation_file, metrics, classwise=True)
        metric.dataset_meta = {"classes": ["class1", "class2", "class3"]}
        for image_id, (predictions, target) in samples.items():
            columns = (target[key].tolist() for key in ("boxes", "labels", "iscrowd"))
            sample = {
                "img_id": image_id,
                "ori_shape": (HEIGHT, WIDTH),
                "pred_instances": predictions
                | {"bboxes": predictions["boxes"], "labels": predictions["labels"] - 1},
                "instances": [
                    {"bbox": box, "bbox_label": label - 1, "ignore_flag": is_crowd}
                    for box, label, is_crowd in zip(*columns, strict=True)
                ],
            }
            metric.process({}, [sample])
        return metric.evaluate(len(samples)), evaluators


@pytest.mark.parametrize("has_annotation_file", [True, False])
def test_mmdet_coco_metric_matches_pycocotools(coco_metric, paths, has_annotation_file):
    arguments = coco_metric, load_samples(paths), paths[0] if has_annotation_file else None
    expected, references = run_coco_metric(*arguments)
    with patch_pycocotools():
        output, evaluators = run_coco_metric(*arguments)
    assert_evaluators_equal(evaluators, references)
    assert output == expected
    assert output["coco/bbox_mAP"] > 0

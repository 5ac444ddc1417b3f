"""The benchmarks' protocols, as overrides of `Protocol`'s defaults, with their references."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Preset(NamedTuple):
    fields: Mapping[str, Any]
    geometries: Mapping[str, Mapping[str, Any]]
    """The geometries that the benchmark defines, each with the fields that it changes."""
    reference: str
    """The evaluator that the preset was checked against."""
    differences: tuple[str, ...]
    """The known differences from the benchmark's evaluator."""
    raises_limit: bool = False
    """Whether its `max_detections` rises to the largest object count of an image."""


_AREA_RANGES = {
    "all": (0, 1e10),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, 1e10),
}
_COCO = {
    "iou": "0.5:0.95",
    "scheme": "101-point",
    "inclusive_pixels": False,
    "matcher": "free",
    "iou_ties": "last",
    "crowd": "region",
    "ignored_objects": "if-unmatched",
    "ties": "image",
    "max_detections": (1, 10, 100),
    "size_ranges": _AREA_RANGES,
}
_COCO_KEYPOINTS = {
    "max_detections": (20,),
    "size_ranges": {name: bounds for name, bounds in _AREA_RANGES.items() if name != "small"},
    "difficult": "ignore-once",  # People with no labeled keypoint.
}
_VOC_REFERENCE = "mmeval 0.2.1; the MATLAB devkit itself was not run"
_EMPTY_CLASSES = (
    "A class without objects is excluded from the mean. The devkit counts it as 0, as "
    "--set empty_classes=zero does."
)
_UNSTABLE_SORT = "Equal scores keep their input order. The reference uses an unstable sort."

PRESET_DEFINITIONS = {
    "voc2007": Preset({"scheme": "11-point"}, {"box": {}}, _VOC_REFERENCE, (_EMPTY_CLASSES,)),
    "voc2012": Preset({}, {"box": {}}, _VOC_REFERENCE, ()),
    "coco": Preset(
        _COCO,
        {"box": {}, "mask": {}, "keypoints": _COCO_KEYPOINTS},
        "pycocotools 2.0.11",
        (
            "An object with id 0 can be matched. pycocotools counts a false positive.",
            "Results without a segmentation are rejected as masks. pycocotools fills their boxes.",
        ),
    ),
    "lvis": Preset(
        _COCO
        | {
            "max_detections": (300,),
            "cap_per": "image",
            "federated": True,
            "crowd": "count",
            "difficult": "ignore-once",
            "empty_shapes": "drop",
        },
        {"box": {}, "mask": {}},
        "lvis 0.5.3",
        (),
    ),
    "open-images": Preset(
        {
            "inclusive_pixels": False,
            "crowd": "group",
            "ignored_objects": "if-unmatched",
            "max_detections": (10_000,),
            "federated": True,
            "empty_shapes": "drop-detections",
        },
        {"box": {}},
        "the TensorFlow Object Detection API's challenge evaluator",
        (
            _UNSTABLE_SORT,
            "Any score counts. The reference drops scores of -10 or less, and credits a group "
            "only for a score above 0.",
        ),
    ),
    "dota": Preset(
        {
            "scheme": "11-point",
            "geometry": "polygon",
            "inclusive_pixels": False,
            "strict_iou": True,
        },
        {"polygon": {}, "box": {"inclusive_pixels": True}},
        "dotadevkit 1.3.0, Task 1; no reference was run for Task 2 (boxes)",
        (
            "Difficult objects are ignored, as in v1.0. The v1.5 script counts them, as "
            "--set difficult=count does.",
            _EMPTY_CLASSES,
            _UNSTABLE_SORT,
            "An IoU of exactly 0.5 does not match. In the devkit, rounding decides it.",
        ),
    ),
    "ultralytics": Preset(
        {
            "iou": "0.5:0.95",
            "scheme": "trapezoid",
            "inclusive_pixels": False,
            "single_precision": True,
            "matcher": "free",
            "difficult": "count",
            "crowd": "count",
            "max_detections": (300,),
            "cap_per": "image",
            "duplicate_objects": "drop",
        },
        {"box": {}},
        "`yolo val` of ultralytics 8.4.190",
        (
            "For 8.4.255, which interpolates as COCO does, add --scheme 101-point.",
            "Ultralytics scores its boxes unclipped and saves them clipped to the image, so its "
            "own mAP differs where detections cross the border.",
            "Crowds and difficult objects count. Ultralytics' converters drop them.",
            "Boxes only: Ultralytics scores rotated boxes by ProbIoU, and masks at low resolution.",
            _UNSTABLE_SORT,
        ),
        raises_limit=True,
    ),
}

"""Protocols that together cover every field that affects an analysis."""

import pytest

from detection_eval import Protocol

VOC, COCO = Protocol.preset("voc2007"), Protocol.preset("coco")
PROTOCOLS = {
    "voc2007": VOC,
    "coco": COCO,
    "grouped": VOC.replace(ties="grouped", scheme="approximated", empty_classes="zero"),
    "limited": COCO.replace(max_detections=2, iou=(0.4, 0.6), min_score=0.2),
    "federated": VOC.replace(federated=True, crowd="group", scheme="all-point"),
    "class-agnostic": COCO.replace(
        class_agnostic=True, difficult="ignore-once", scheme="trapezoid-ramp"
    ),
}
parametrize_protocols = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)

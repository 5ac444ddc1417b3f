"""The lines that `COCOeval.summarize` prints, and their values."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval.engine.sampling import UNDEFINED

_TITLES = {"precision": "Average Precision  (AP)", "recall": "Average Recall     (AR)"}
# The detection limits at which COCO defines its headline metrics.
_STANDARD_LIMIT, _STANDARD_KEYPOINT_LIMIT = 100, 20


class _Metric(NamedTuple):
    key: str
    limit: int
    area_label: str = "all"
    threshold: float | None = None


def _list_metrics(params: Any) -> Iterator[_Metric]:
    limits = list(params.maxDets)
    if params.iouType == "keypoints":
        limit = _STANDARD_KEYPOINT_LIMIT if _STANDARD_KEYPOINT_LIMIT in limits else limits[-1]
        for key in _TITLES:
            yield from (_Metric(key, limit, threshold=value) for value in (None, 0.5, 0.75))
            yield from (_Metric(key, limit, label) for label in ("medium", "large"))
        return
    recall_limits = [*limits, limits[-1], limits[-1]][:3]
    limit, labels = recall_limits[-1], ("small", "medium", "large")
    yield _Metric("precision", _STANDARD_LIMIT if _STANDARD_LIMIT in limits else limit)
    yield from (_Metric("precision", limit, threshold=value) for value in (0.5, 0.75))
    yield from (_Metric("precision", limit, label) for label in labels)
    yield from (_Metric("recall", value) for value in recall_limits)
    yield from (_Metric("recall", limit, label) for label in labels)


def print_summary(arrays: Mapping[str, Any], params: Any) -> Floats:
    """Print one line per metric of `COCOeval.eval`, and return `stats`."""
    stats, thresholds = [], np.asarray(params.iouThrs)
    for key, limit, area_label, threshold in _list_metrics(params):
        areas = [index for index, label in enumerate(params.areaRngLbl) if label == area_label]
        limits = [index for index, value in enumerate(params.maxDets) if value == limit]
        values, iou = arrays[key], f"{thresholds[0]:0.2f}:{thresholds[-1]:0.2f}"
        if threshold is not None:
            values, iou = values[np.flatnonzero(thresholds == threshold)], f"{threshold:0.2f}"
        values = values[..., np.array(areas, int)[:, None], limits]
        defined = values[values > UNDEFINED]
        stats.append(defined.mean() if defined.size else UNDEFINED)
        print(
            f" {_TITLES[key]} @[ IoU={iou:<9} | area={area_label:>6} | maxDets={limit:>3} ] = "
            f"{stats[-1]:0.3f}"
        )
    return np.array(stats, np.float64)

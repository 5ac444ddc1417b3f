"""Compute the outputs of `MeanAveragePrecision` from a `BatchRecord`, as NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Array, Floats, Ints, divide_or_nan
from detection_eval.data.catalogs import Classes
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.engine.bitmasks import ALL_SIZES, list_range_names
from detection_eval.engine.overlap_matrices import compute_overlap_matrices
from detection_eval.engine.sampling import UNDEFINED, sample_matches
from detection_eval.evaluation.geometry_selection import convert_shapes
from detection_eval.evaluation.pipeline import match_and_score
from detection_eval.evaluation.result import Result, compute_nan_mean
from detection_eval.protocol.definition import Protocol, resolve_protocol

from .epoch import assemble_epoch
from .options import EvaluatorConfig
from .state import BatchRecord, ImageId

type Tables = tuple[GroundTruth, Detections]

_PYCOCOTOOLS_AP_LIMIT = 100  # Hard-coded in its first summary line, and only there.


@dataclass(frozen=True, kw_only=True)
class SummaryOptions:
    """The arguments of `MeanAveragePrecision` that `compute` reads."""

    iou_thresholds: Sequence[float]
    rec_thresholds: Sequence[float]
    max_detection_thresholds: Sequence[int]
    class_metrics: bool
    extended_summary: bool
    average: str
    backend: str

    def create_protocol(self, iou_type: str) -> Protocol:
        return resolve_protocol(
            "coco",
            geometry=iou_type,
            iou=self.iou_thresholds,
            scheme=self.rec_thresholds,
            max_detections=self.max_detection_thresholds,
        )


def build_tables(record: BatchRecord, config: EvaluatorConfig) -> Tables:
    """Return tables that share their images, each once, and their classes, in ascending order.

    Unlike `align_tables`, this takes every coordinate as a pixel, as torchmetrics does.
    """
    ground_truth, detections, _ = assemble_epoch([record], config)
    labels = sorted(map(int, {*ground_truth.classes.names, *detections.classes.names}))
    classes = Classes.from_ids(labels)

    def sort_classes[AnyTable: Table](table: AnyTable) -> AnyTable:
        codes = np.searchsorted(labels, list(map(int, table.classes.names)))
        return table.remap_classes(classes, codes)

    return sort_classes(ground_truth), sort_classes(detections)


def compute_summary(
    tables: Tables, iou_type: str, options: SummaryOptions, ids: Sequence[ImageId | None]
) -> dict[str, Any]:
    """Return the outputs for one IoU type. `ids` are those of the record, in order of arrival."""
    protocol = options.create_protocol(iou_type)
    if iou_type == "bbox":
        tables = replace(tables[0], shapes=None), replace(tables[1], shapes=None)
    tables = convert_shapes(*tables, protocol.geometry)
    is_micro = options.average == "micro"
    averaged_tables = (_merge_classes(tables[0]), _merge_classes(tables[1])) if is_micro else tables
    result = match_and_score(*averaged_tables, protocol)
    arrays = _select_metric_arrays(result, options)
    summary: dict[str, Any] = {key: _compute_mean(values) for key, values in arrays.items()}
    if not result.images:
        return summary
    if options.extended_summary:
        summary |= {"ious": _compute_ious(result, ids), **_sample_curves(result, options)}
    if options.class_metrics and is_micro:
        arrays = _select_metric_arrays(match_and_score(*tables, protocol), options)
    for key in ("map", f"mar_{options.max_detection_thresholds[-1]}"):
        means = arrays[key].mean(axis=0) if options.class_metrics else np.array(np.nan)
        summary[f"{key}_per_class"] = np.nan_to_num(means.astype(np.float32), nan=UNDEFINED)
    return summary


def _merge_classes[AnyTable: Table](table: AnyTable) -> AnyTable:
    """Keep the row order, which breaks ties. `class_agnostic` would sort the rows by class."""
    return table.remap_classes(Classes.from_ids([0]), np.zeros(len(table.classes), int))


def _find_threshold_indices(protocol: Protocol, options: SummaryOptions) -> Ints:
    """Locate each of `iou_thresholds` among the protocol's, which are sorted and distinct."""
    return np.searchsorted(protocol.iou, options.iou_thresholds)


def _select_metric_arrays(result: Result, options: SummaryOptions) -> dict[str, Floats]:
    """Return each metric's values, in shape (threshold_count, class_count)."""
    protocol, scores = result.protocol, result.scores
    indices, limits = _find_threshold_indices(protocol, options), protocol.max_detections
    ap = scores.ap[:, indices]
    recall = divide_or_nan(scores.true_positives[:, indices], scores.objects[:, None])
    capped = divide_or_nan(scores.capped_true_positives[:, indices], scores.objects[ALL_SIZES])
    ranges = list(enumerate(list_range_names(protocol)))[1:]
    arrays = {
        "map": ap[ALL_SIZES],
        "map_50": ap[ALL_SIZES][np.isclose(options.iou_thresholds, 0.5)],
        "map_75": ap[ALL_SIZES][np.isclose(options.iou_thresholds, 0.75)],
        **{f"map_{name}": ap[index] for index, name in ranges},
        **{f"mar_{limit}": values for limit, values in zip(limits, capped, strict=True)},
        **{f"mar_{name}": recall[index] for index, name in ranges},
    }
    if options.backend == "pycocotools" and _PYCOCOTOOLS_AP_LIMIT in limits[:-1]:
        limited = protocol.replace(max_detections=_PYCOCOTOOLS_AP_LIMIT)
        ground_truth, detections, _ = result.evidence
        arrays["map"] = match_and_score(ground_truth, detections, limited).ap_by_threshold[indices]
    return arrays


def _compute_mean(values: Floats) -> Array:
    mean = compute_nan_mean(values)
    return np.array(UNDEFINED if mean is None else mean, np.float32)


def _compute_ious(result: Result, ids: Sequence[ImageId | None]) -> dict[tuple[int, int], Any]:
    """Return a matrix, or an empty list, for each image's index of arrival and each label."""
    ground_truth, detections, _ = result.evidence
    matrices = compute_overlap_matrices(ground_truth, detections, result.protocol)
    indices = {str(image_id): index for index, image_id in enumerate(ground_truth.images.ids)}
    keys = indices if None in ids else dict.fromkeys(map(str, ids))
    labels = list(map(int, result.classes))
    return {
        (arrival_index, label): []
        if (matrix := matrices.get((image_index, class_index))) is None
        else matrix.astype(np.float32)
        for arrival_index, image_index in enumerate(map(indices.__getitem__, keys))
        for class_index, label in enumerate(labels)
    }


def _sample_curves(result: Result, options: SummaryOptions) -> dict[str, Floats]:
    """Return `precision`, `recall` and `scores`, with the thresholds and limits as requested."""
    protocol = result.protocol
    thresholds = _find_threshold_indices(protocol, options)
    limits = np.searchsorted(protocol.max_detections, options.max_detection_thresholds)
    curves = sample_matches(*result.evidence, protocol)._asdict()
    return {key: values[thresholds].take(limits, axis=-1) for key, values in curves.items()}

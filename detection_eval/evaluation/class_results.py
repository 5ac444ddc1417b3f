"""The per-class metrics of a `Result`, and the tables that show them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.text_tables import Column, TextTable
from detection_eval.engine.scores import REPORTED_SCHEMES
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import NO_LIMIT

_SHORT_SCHEME_NAMES = {"approximated": "approx.", "11-point": "11-pt", "all-point": "all-pt"}
_IOU_BY_KEY = {"ap_50": 0.5, "ap_75": 0.75}
_RATE_COLUMNS = (
    Column("precision", ".3f", "prec."),
    Column("recall", ".3f", "rec."),
    Column("F1", ".3f"),
)

type Rates = tuple[float | None, float | None, float | None]


class ClassResult(NamedTuple):
    """The metrics of one class. A value is None where it is undefined.

    Attributes
    ----------
    objects : int
        Number of ground-truth objects that are not ignored.
    tp, fp, fn : int
        True positives, false positives and false negatives at the lowest IoU threshold.
    precision, recall, f1 : float or None
        Computed from those counts, which cover every score unless `score` or `thresholds` is set.
    ap, ar : float or None
        Average precision and recall, each averaged over the IoU thresholds.
    schemes : dict of str to float or None
        AP under the interpolation schemes `approximated`, `11-point` and `all-point`.
    ap_50, ap_75 : float or None
        AP at IoU 0.5 and 0.75. None if the protocol lacks that threshold.
    """

    objects: int
    tp: int
    fp: int
    fn: int
    precision: float | None
    recall: float | None
    f1: float | None
    ap: float | None
    ar: float | None
    schemes: dict[str, float | None]
    ap_50: float | None
    ap_75: float | None


def compute_rates(object_count: int, tp: int, fp: int) -> Rates:
    """Compute precision, recall and F1. Each is None where it is undefined."""
    precision = tp / (tp + fp) if tp + fp else None
    if not object_count:
        return precision, None, None
    return precision, tp / object_count, 2 * tp / (tp + fp + object_count)


def create_class_result(counts: list[int], **averages: Any) -> ClassResult:
    """Create the metrics from the objects, true positives and false positives in `counts`."""
    objects, tp, fp = counts
    return ClassResult(objects, tp, fp, objects - tp, *compute_rates(objects, tp, fp), **averages)


def build_class_table(
    protocol: Protocol, classes: Mapping[str, ClassResult], total: ClassResult, scope: str
) -> TextTable:
    """Build the main table. `scope` describes the score thresholds of the counts, if any."""
    extra_keys = [] if protocol.scheme in REPORTED_SCHEMES else ["ap"]
    if len(protocol.iou) > 1:
        extra_keys += ["ar", *_list_iou_keys(protocol)]
    columns = [
        Column("class"),
        *(Column(name, ",d") for name in ("objects", "TP", "FP", "FN")),
        *_RATE_COLUMNS,
        *(
            Column(
                name,
                ".4f",
                _SHORT_SCHEME_NAMES[name],
                name == protocol.scheme,
                is_optional=name != protocol.scheme,
            )
            for name in REPORTED_SCHEMES
        ),
        *(_create_column(key)._replace(is_export_only=key in _IOU_BY_KEY) for key in extra_keys),
    ]

    def create_row(name: str, row: ClassResult) -> tuple[Any, ...]:
        values = row.objects, row.tp, row.fp, row.fn, row.precision, row.recall, row.f1
        return name, *values, *row.schemes.values(), *(getattr(row, key) for key in extra_keys)

    conditions = [f"at or above {scope}"] if scope else []
    if protocol.min_score is not None:
        conditions.append(f"with a score of {protocol.min_score:g} or more")
    if (limit := max(protocol.max_detections, default=NO_LIMIT)) < NO_LIMIT:
        conditions.append(f"among the top {limit} {protocol.describe_field('cap_per')}")
    counted = " ".join(["every detection", *conditions])
    notes = [f"TP, FP and FN count {counted}, at IoU {protocol.iou[0]:g}."]
    if scope:
        notes.append("AP does not depend on the score threshold.")
    if len(protocol.iou) == 1:
        notes.append("VOC2007 papers report 11-point AP; VOC2010 and later use all-point.")
    rows = [create_row(name, row) for name, row in classes.items()]
    return TextTable(columns, rows, total=create_row("all", total), notes=notes)


def build_summary_tables(
    protocol: Protocol,
    classes: Mapping[str, ClassResult],
    total: ClassResult,
    best_score: float | None,
) -> list[TextTable]:
    """Build the table of AP50, AP75 and the rates at `best_score`, unless it would have neither."""
    iou_keys = _list_iou_keys(protocol) if len(protocol.iou) > 1 else []
    keys = ["ap", *iou_keys]
    columns = [Column("class"), *map(_create_column, keys)]
    if best_score is not None:
        keys, columns = [*keys, "precision", "recall", "f1"], [*columns, *_RATE_COLUMNS]
        title = (
            f"Precision, recall and F1 at the best-F1 threshold, score {best_score} "
            f"(IoU {protocol.iou[0]:g}):"
        )
    elif iou_keys:
        title = "AP by IoU threshold:"
    else:
        return []
    *rows, total_row = (
        (name, *(getattr(row, key) for key in keys))
        for name, row in [*classes.items(), ("all", total)]
    )
    return [TextTable(columns, rows, total_row, [title])]


def _list_iou_keys(protocol: Protocol) -> list[str]:
    return [key for key, iou in _IOU_BY_KEY.items() if np.isclose(protocol.iou, iou).any()]


def _create_column(key: str) -> Column:
    return Column(key.upper().replace("_", ""), ".4f", is_primary=key == "ap")

"""The `Result` of an evaluation: its metrics, curves and tables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self
lazy import hashlib

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints, divide_or_nan, find_run_offsets
from detection_eval._utils.log_keys import create_log_keys
from detection_eval._utils.text_tables import Column, MetricText, TableDisplay, TextTable
from detection_eval.data.selection_record import NO_SELECTION, Selection
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.engine.bitmasks import BitLayout, list_range_names
from detection_eval.engine.matches import IGNORED, TRUE_POSITIVE, Matches, Outcomes
from detection_eval.engine.ranking import sort_detections
from detection_eval.engine.scores import Scores, fill_empty_classes
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import format_limit

from .class_results import (
    ClassResult,
    build_class_table,
    build_summary_tables,
    create_class_result,
)
from .threshold_sources import ClassThresholds, ThresholdSet
lazy from .score_curves import find_best_f1_threshold

_STANDARD_METRICS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)


class Evidence(NamedTuple):
    """The aligned tables behind a result, and their matches.

    Attributes
    ----------
    truth : GroundTruth
        The objects.
    detections : Detections
        The detections, with the same image and class indices as `truth`.
    matches : Matches
        The matched pairs at every IoU threshold. `Result.outcomes` decodes them.
    """

    truth: GroundTruth
    detections: Detections
    matches: Matches


class Curve(NamedTuple):
    """The precision-recall curve of one class, without interpolation.

    Attributes
    ----------
    precision, recall, score : ndarray of shape (point_count,)
        One point for each detection that is not ignored, in order of descending score. Under
        `ties="grouped"`, one point for each distinct score.
    """

    precision: Floats
    recall: Floats
    score: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(TableDisplay):
    """The immutable result of an evaluation. Metrics are in [0, 1], or None if undefined.

    Attributes
    ----------
    protocol : Protocol
        The protocol that was applied, with all overrides.
    classes : tuple of str
        Class names, in the order of every class axis.
    images, detections : int
        Number of images and of detections.
    split : str or None
        The dataset split, if the ground truth has splits.
    selection : Selection
        The images, classes and objects that were selected. False if all were evaluated.
    score_thresholds : ClassThresholds or None
        The thresholds of the counts in `per_class`, if `score` or `thresholds` was set.
    warnings : tuple of str
        Explanations of correct but surprising numbers.

    Examples
    --------
    >>> import detection_eval as de
    >>> boxes = [[0, 0, 10, 10], [20, 0, 30, 10]]
    >>> ground_truth = de.GroundTruth.from_arrays(["a", "a"], ["cat", "dog"], boxes)
    >>> detections = de.Detections.from_arrays(["a"], ["cat"], boxes[:1], [0.9])
    >>> result = de.evaluate(ground_truth, detections, "voc2012")
    >>> result.map, result.ap, result.per_class["dog"].fn
    (0.5, {'cat': 1.0, 'dog': 0.0}, 1)
    >>> result.curve("cat").recall.tolist()
    [1.0]
    >>> result.to_floats("val_")
    {'val_map': 0.5, 'val_map_50': 0.5}
    """

    protocol: Protocol
    classes: tuple[str, ...]
    scores: Scores
    images: int
    detections: int
    split: str | None
    class_groups: Mapping[str, tuple[str, ...]]
    warnings: tuple[str, ...]
    skipped_image_count: int
    """The images with objects on which the detector seems not to have run."""
    match_data: Evidence | None
    """None if no single process held all the boxes."""
    selection: Selection = NO_SELECTION
    score_thresholds: ClassThresholds | None = None
    threshold_counts: Ints | None = None
    """From a cluster: the true and false positives at `score_thresholds`, by class."""
    image_checksums: Mapping[str, tuple[int, float]] | None = None
    """From a cluster: the result of `GroundTruth.compute_checksums`."""

    @property
    def map(self) -> float | None:
        """Mean average precision (mAP) over classes and IoU thresholds."""
        return compute_nan_mean(self.ap_by_threshold)

    @property
    def ap(self) -> dict[str, float | None]:
        """Average precision (AP) by class name, averaged over the IoU thresholds."""
        return self._average_by_class(self.ap_by_threshold)

    @property
    def ar(self) -> dict[str, float | None]:
        """Average recall (AR) by class name, over the IoU thresholds."""
        return self._average_by_class(self._compute_recall(self.scores.true_positives[0]))

    @property
    def ap_by_threshold(self) -> Floats:
        """AP of shape (threshold_count, class_count); NaN for a class that mAP excludes."""
        return self._fill_empty_classes(self.scores.ap[0])

    @property
    def schemes(self) -> dict[str, float | None]:
        """The mAP under the interpolation schemes `approximated`, `11-point` and `all-point`."""
        return {
            name: compute_nan_mean(self._fill_empty_classes(ap))
            for name, ap in self.scores.schemes.items()
        }

    @property
    def ap_by_scheme(self) -> dict[str, dict[str, float | None]]:
        """AP by class name, for each of the three `schemes`."""
        return {
            name: self._average_by_class(self._fill_empty_classes(ap))
            for name, ap in self.scores.schemes.items()
        }

    @property
    def metrics(self) -> dict[str, float | None]:
        """COCO's twelve metrics under torchmetrics' names, plus any for other limits and ranges."""
        protocol, scores, ap = self.protocol, self.scores, self.ap_by_threshold
        arrays = {
            "map": ap,
            "map_50": ap[np.isclose(protocol.iou, 0.5)],
            "map_75": ap[np.isclose(protocol.iou, 0.75)],
        }
        for limit, counts in zip(
            protocol.max_detections, scores.capped_true_positives, strict=True
        ):
            arrays[f"mar_{format_limit(limit)}"] = self._compute_recall(counts)
        for index, name in enumerate(list_range_names(protocol)[1:], 1):
            arrays[f"map_{name}"] = self._fill_empty_classes(scores.ap[index], index)
            arrays[f"mar_{name}"] = self._compute_recall(scores.true_positives[index], index)
        for group, names in self.class_groups.items():
            members = set(names)
            arrays[f"map_{group}"] = ap[:, [name in members for name in self.classes]]
        means = {name: compute_nan_mean(values) for name, values in arrays.items()}
        return dict.fromkeys(_STANDARD_METRICS) | means

    @property
    def per_class(self) -> dict[str, ClassResult]:
        """Counts, precision, recall, F1, AP and AR by class name."""
        return self._create_class_results(self._count_outcomes(self.score_thresholds))

    @cached_property
    def ground_truth_checksum(self) -> str | None:
        """A digest of the evaluated annotations, in any order."""
        evidence = self.match_data
        by_image = self.image_checksums
        if evidence is not None:
            by_image = evidence.truth.compute_checksums(with_shapes=self.protocol.geometry != "box")
        if by_image is None:
            return None
        checksums = sorted(by_image.items())
        return hashlib.blake2b(ascii(checksums).encode(), digest_size=16).hexdigest()

    @property
    def evidence(self) -> Evidence:
        """The aligned tables and their matches. Raises `InputError` for a cluster's result."""
        if self.match_data is None:
            raise InputError(
                "a result from a cluster holds no boxes; evaluate without cluster (--cluster)"
            )
        return self.match_data

    @cached_property
    def ranked_rows(self) -> tuple[Ints, Ints]:
        """The detections' row indices by class and descending score, and the class offsets."""
        detections = self.evidence.detections
        rows = sort_detections(detections, self.protocol.ties)
        rows.flags.writeable = False
        return rows, np.searchsorted(detections.label.take(rows), np.arange(len(self.classes) + 1))

    def resolve_thresholds(self, thresholds: ThresholdSet) -> ClassThresholds:
        """Match `thresholds` to `classes`."""
        is_detected: Bools = self._count_outcomes(None)[:, 1:].any(axis=1)
        return thresholds.resolve(self.classes, is_detected, self.protocol.iou[0])

    def apply_thresholds(self, thresholds: ThresholdSet) -> Self:
        """Return the result with its counts at `thresholds`. AP and AR do not change."""
        resolved = self.resolve_thresholds(thresholds)
        warnings = (*self.warnings, *resolved.warnings)
        return replace(self, score_thresholds=resolved, warnings=warnings)

    def get_threshold_index(self, iou: float | None = None) -> int:
        """Return the index of `iou` in `protocol.iou`; by default that of the lowest threshold."""
        if iou is None:
            return 0
        if not (indices := np.flatnonzero(np.isclose(self.protocol.iou, iou))).size:
            thresholds = format_list((round(threshold, 6) for threshold in self.protocol.iou), 10)
            raise InputError(
                f"IoU {iou} is not among the thresholds ({thresholds}); evaluate with iou={iou}"
            )
        return int(indices[0])

    def get_class_index(self, name: str | int) -> int:
        """Return the index of a class in `classes`."""
        if str(name) not in self.classes:
            raise InputError(
                f"no class {format_value(name)}; the classes are {format_list(self.classes, 10)}"
            )
        return self.classes.index(str(name))

    def get_ranked_outcomes(
        self, class_index: int, iou: float | None = None
    ) -> tuple[Floats, Bools]:
        """Return the scores and true-positive flags of a class's evaluated detections, by rank."""
        ranked_rows, class_offsets = self.ranked_rows
        rows = ranked_rows[class_offsets[class_index] : class_offsets[class_index + 1]]
        outcome = self.outcomes(iou).outcome
        rows = rows[outcome.take(rows) != IGNORED]
        return self.evidence.detections.score.take(rows), outcome.take(rows) == TRUE_POSITIVE

    def outcomes(self, iou: float | None = None) -> Outcomes:
        """Return the outcome of each detection at one IoU threshold.

        Parameters
        ----------
        iou : float, optional
            One of `protocol.iou`. Default: the lowest.

        Returns
        -------
        Outcomes
            Read-only arrays, such as `outcome` and `overlap`, with one element for each row of
            `evidence.detections`.

        Raises
        ------
        InputError
            If `iou` is not a threshold of the protocol, or the result is from a cluster.
        """
        index = self.get_threshold_index(iou)
        if index not in self._outcomes_by_threshold:
            outcomes = self.evidence.matches.compute_outcomes(BitLayout(self.protocol), index)
            for column in outcomes:
                column.flags.writeable = False
            self._outcomes_by_threshold[index] = outcomes
        return self._outcomes_by_threshold[index]

    def curve(self, name: str | int, iou: float | None = None) -> Curve:
        """Compute the precision-recall curve of a class.

        Parameters
        ----------
        name : str or int
            One of `classes`.
        iou : float, optional
            One of `protocol.iou`. Default: the lowest.

        Returns
        -------
        Curve
            `precision`, `recall` and `score`, each of shape (point_count,).

        Raises
        ------
        InputError
            If the class or the threshold is unknown, or the result is from a cluster.
        """
        class_index = self.get_class_index(name)
        scores, is_true_positive = self.get_ranked_outcomes(class_index, iou)
        is_grouped = self.protocol.ties == "grouped"
        points = find_run_offsets(scores)[1:] - 1 if is_grouped else np.arange(len(scores))
        true_positives = np.cumsum(is_true_positive)[points]
        recall = divide_or_nan(true_positives, self.scores.objects[0, class_index])
        return Curve(true_positives / (points + 1), recall, scores[points])

    def to_floats(self, prefix: str = "", *, per_class: bool = False) -> dict[str, float]:
        """Return the defined `metrics` as a flat dict for a logger.

        Parameters
        ----------
        prefix : str, default ""
            Prepended to every key, as in "val_".
        per_class : bool, default False
            Whether to add each class's AP, as `ap/<class>`.

        Returns
        -------
        dict of str to float
            Characters that MLflow rejects in a key become underscores; keys stay distinct.
        """
        values = self.metrics | {f"ap/{name}": ap for name, ap in self.ap.items() if per_class}
        keys = create_log_keys(prefix + name for name in values)
        return {keys[prefix + name]: value for name, value in values.items() if value is not None}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable values.

        Returns
        -------
        dict
            What `evaluate --json` prints: `protocol`, `split`, `selection`,
            `ground_truth_checksum`,
            `images`, `detections`, `map`, `ap`, `schemes`, `metrics`, `score_thresholds`,
            `classes` and `warnings`.
        """
        thresholds = self.score_thresholds
        return {
            "protocol": self.protocol.to_dict(),
            "split": self.split,
            "selection": self.selection.to_dict() or None,
            "ground_truth_checksum": self.ground_truth_checksum,
            "images": self.images,
            "detections": self.detections,
            "map": self.map,
            "ap": self.ap,
            "schemes": self.schemes,
            "metrics": self.metrics,
            "score_thresholds": thresholds and thresholds.to_dict(self.classes),
            "classes": {name: row._asdict() for name, row in self.per_class.items()},
            "warnings": list(self.warnings),
        }

    def to_tables(self) -> list[TextTable]:
        """Return the class tables, and the summary metrics if the protocol has more than one."""
        protocol, thresholds = self.protocol, self.score_thresholds
        classes, total = self._create_table_rows(thresholds)
        scope = (
            f"{format_count(self.images, 'image')}, {format_count(total.objects, 'object')}, "
            f"{format_count(self.detections, 'detection')}."
        )
        title = [
            f"Protocol {protocol.title}: {protocol.describe()}.",
            *([f"Selection: {self.selection.describe()}."] if self.selection else []),
            f"Split {self.split}: {scope}" if self.split else scope,
        ]
        table = build_class_table(
            protocol, classes, total, thresholds.describe() if thresholds else ""
        )
        if (best_score := self._best_f1_score) is not None:
            classes, total = self._create_table_rows(
                self.resolve_thresholds(ThresholdSet(best_score))
            )
        tables = [
            replace(table, title=title),
            *build_summary_tables(protocol, classes, total, best_score),
        ]
        if len(protocol.iou) > 1 or protocol.size_ranges or protocol.max_detections:
            rows = [(name, value) for name, value in self.metrics.items() if value is not None]
            tables.append(TextTable([Column("metric"), Column("value", ".4f")], rows))
        value = t"undefined" if self.map is None else t"{self.map:.4f}"
        scheme = protocol.scheme if isinstance(protocol.scheme, str) else "given recall points"
        details = t" ({protocol.title}, {scheme}, {protocol.geometry})"
        summary = MetricText.from_template(t"mAP " + value + details)
        return [*tables[:-1], replace(tables[-1], notes=[*tables[-1].notes, summary])]

    @cached_property
    def _outcomes_by_threshold(self) -> dict[int, Outcomes]:
        return {}

    @cached_property
    def _best_f1_score(self) -> float | None:
        """The default threshold of the tables. None with explicit thresholds, or without boxes."""
        if self.match_data is None or self.score_thresholds is not None:
            return None
        scores, outcome = self.match_data.detections.score, self.outcomes().outcome
        return find_best_f1_threshold(scores, outcome, int(self.scores.objects[0].sum()))

    def _count_outcomes(self, thresholds: ClassThresholds | None) -> Ints:
        """Return the objects, true positives and false positives, shape (class_count, 3)."""
        scores = self.scores
        counts = [scores.true_positives[0, 0], scores.false_positives[0, 0]]
        if thresholds is not None:
            if self.threshold_counts is not None and thresholds is self.score_thresholds:
                counts = list(self.threshold_counts)
            else:
                detections, outcome = self.evidence.detections, self.outcomes().outcome
                counts = list(thresholds.count_outcomes(detections, outcome))
        return np.column_stack([scores.objects[0], *counts])

    def _create_class_results(self, counts: Ints) -> dict[str, ClassResult]:
        schemes = self.ap_by_scheme
        averages = {"ap": self.ap, "ar": self.ar}
        for key, iou in (("ap_50", 0.5), ("ap_75", 0.75)):
            ap = self.ap_by_threshold[np.isclose(self.protocol.iou, iou)]
            averages[key] = self._average_by_class(ap) if len(ap) else dict.fromkeys(self.classes)
        return {
            name: create_class_result(
                row,
                schemes={key: values[name] for key, values in schemes.items()},
                **{key: values[name] for key, values in averages.items()},
            )
            for name, row in zip(self.classes, counts.tolist(), strict=True)
        }

    def _create_table_rows(
        self, thresholds: ClassThresholds | None
    ) -> tuple[dict[str, ClassResult], ClassResult]:
        """Return the classes that have objects, detections or an AP, and the total of all."""
        counts, metrics = self._count_outcomes(thresholds), self.metrics
        rows = zip(
            self._create_class_results(counts).items(),
            self._count_outcomes(None).any(axis=1),
            strict=True,
        )
        total = create_class_result(
            counts.sum(axis=0).tolist(),
            ap=self.map,
            ar=compute_nan_mean(self._compute_recall(self.scores.true_positives[0])),
            schemes=self.schemes,
            ap_50=metrics["map_50"],
            ap_75=metrics["map_75"],
        )
        return {name: row for (name, row), is_used in rows if is_used or row.ap is not None}, total

    def _fill_empty_classes(self, values: Floats, range_index: int = 0) -> Floats:
        return fill_empty_classes(
            values,
            self.scores.objects[range_index],
            self.scores.false_positives[range_index],
            self.protocol.empty_classes,
        )

    def _compute_recall(self, true_positives: Ints, range_index: int = 0) -> Floats:
        recall = divide_or_nan(true_positives, self.scores.objects[range_index])
        return self._fill_empty_classes(recall, range_index)

    def _average_by_class(self, values: Floats) -> dict[str, float | None]:
        return dict(zip(self.classes, map(nan_to_none, values.mean(axis=0).tolist()), strict=True))


def nan_to_none(value: Any) -> float | None:
    """Convert a number to a float, or NaN to None."""
    return None if math.isnan(value) else float(value)


def compute_nan_mean(values: Floats) -> float | None:
    """Compute the mean of the values that are not NaN, or None if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None

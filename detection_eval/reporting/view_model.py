"""The report's view of one detector, built from the `thresholds` and `errors` analyses."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from detection_eval import analysis
from detection_eval._utils.arrays import Floats, find_run_offsets
from detection_eval._utils.text_tables import Column, TextTable, escape_control_characters
from detection_eval.analysis import Errors, Thresholds
from detection_eval.analysis.confusion_matrix import condense_confusion_matrix
from detection_eval.analysis.curves import simplify_curve
from detection_eval.analysis.tide import ERROR_TYPES
from detection_eval.evaluation.result import Result
from detection_eval.evaluation.score_curves import OperatingPoint, ScoreCurve
from detection_eval.evaluation.threshold_sources import ThresholdSet

# These limits bound the size of the page.
_CURVE_BIN_COUNT = 60
_MAX_CONFUSION_CLASSES = 12
_MAX_SLIDER_INTERVALS = 100
_MAX_TICK_INTERVALS = 6
# Scores within [0, 1] get that full range, unless they would span less of the slider than this.
_MIN_UNIT_RANGE_SPAN = 0.2
_CONSTANT_SCORE_TOLERANCE = 1e-9
_COUNT_COLUMN_COUNT = 7  # Objects, TP, FP, FN, precision, recall and F1.


@dataclass(frozen=True, eq=False)
class DetectorView:
    """One detector's analyses. `errors` uses per-class thresholds if set, else `initial_score`."""

    name: str
    result: Result
    thresholds: Thresholds
    errors: Errors
    slider_scores: Floats
    initial_score: float

    @classmethod
    def from_result(
        cls, name: str, result: Result, threshold_set: ThresholdSet | None, image_count: int
    ) -> Self:
        """Analyze `result`. The slider starts at the overall threshold, or the best F1's."""
        score = threshold_set.overall if threshold_set else None
        thresholds = analysis.thresholds(result)
        curve = thresholds.overall_curve
        best_score = thresholds.overall and curve.simplify(thresholds.overall.threshold)
        required_scores = [value for value in (score, best_score) if value is not None]
        slider_scores = _compute_slider_scores(curve.score, required_scores)
        initial_score = required_scores[0] if required_scores else slider_scores[0]
        errors = analysis.errors(
            result, thresholds=threshold_set or ThresholdSet(initial_score), top=image_count
        )
        return cls(name, result, thresholds, errors, slider_scores, initial_score)

    @property
    def threshold_table(self) -> TextTable:
        """The counts and rates of each class at its own threshold, and their micro average."""
        thresholds = self.errors.score_thresholds
        table = replace(self.result, score_thresholds=thresholds).to_tables()[0]
        scores = thresholds.to_dict(self.result.classes)
        rows = [(name, scores[name], *row[:_COUNT_COLUMN_COUNT]) for name, *row in table.rows]
        total = table.total and (table.total[0], None, *table.total[1 : _COUNT_COLUMN_COUNT + 1])
        columns = [
            Column("Class"),
            Column("Threshold", "g"),
            *table.columns[1 : _COUNT_COLUMN_COUNT + 1],
        ]
        return TextTable(columns, rows, total)

    @property
    def metrics(self) -> dict[str, float]:
        """The defined summary metrics that do not duplicate the mAP."""
        iou = self.result.protocol.iou
        duplicates = {"map", f"map_{iou[0] * 100:g}"} if len(iou) == 1 else {"map"}
        return {
            key: value for key, value in self.result.to_floats().items() if key not in duplicates
        }

    @property
    def error_costs(self) -> list[tuple[str, int, float | None]]:
        """The name, count and mAP cost of each error type."""
        return [(name, *self.errors.types[name]) for name in ERROR_TYPES]

    @property
    def confusion(self) -> tuple[list[str], list[list[int]], list[list[float]]]:
        """The confusion matrix's class names, counts and row-normalized values."""
        names, counts, ratios = condense_confusion_matrix(
            self.errors.confusion, _MAX_CONFUSION_CLASSES
        )
        return names, counts.tolist(), ratios.round(2).tolist()

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data that the page's script displays."""
        thresholds, ap = self.thresholds, self.result.ap
        class_indices = {name: index for index, name in enumerate(self.result.classes)}
        low, high = self.slider_scores[[0, -1]].tolist()
        ticks = _compute_round_numbers(low, high, _MAX_TICK_INTERVALS)
        return {
            "name": escape_control_characters(self.name),
            "sliderScores": self.slider_scores.tolist(),
            "ticks": [tick for tick in ticks if low <= tick <= high],
            "initialSliderIndex": int(np.searchsorted(self.slider_scores, self.initial_score)),
            "overall": self._build_row(
                None, self.result.map, thresholds.overall_curve, thresholds.overall
            ),
            "classes": [
                self._build_row(class_indices[name], ap[name], curve, thresholds.per_class[name])
                for name, curve in thresholds.curves.items()
            ],
        }

    def _build_row(
        self,
        class_index: int | None,
        ap: float | None,
        curve: ScoreCurve,
        best: OperatingPoint | None,
    ) -> dict[str, Any]:
        points = simplify_curve(curve.recall, curve.precision, _CURVE_BIN_COUNT)
        return {
            "classIndex": class_index,
            "objectCount": curve.objects,
            "ap": round_values([ap], 4)[0],
            "best": best and [curve.simplify(best.threshold), *round_values([best.f1], 3)],
            # Interleaved recall and precision, in thousandths.
            "curve": np.rint(np.column_stack(points) * 1000).astype(int).ravel().tolist(),
            "operatingPoints": compute_operating_points(curve, self.slider_scores),
        }


def compute_operating_points(
    curve: ScoreCurve, slider_scores: Floats, *, include_rates: bool = True
) -> list[list[Any]]:
    """Return rows of slider index, TP, FP, FN and, optionally, precision, recall and F1.

    The rows are run-length encoded: each applies up to the next row's slider index.
    """
    point_counts = np.searchsorted(-curve.score, -slider_scores, side="right")
    slider_indices = find_run_offsets(point_counts)[:-1]
    tp, detection_count = (
        np.append(0, counts).take(point_counts[slider_indices])
        for counts in (curve.tp, curve.detection_count)
    )
    count_columns = slider_indices, tp, detection_count - tp, curve.objects - tp
    columns: list[Any] = [column.tolist() for column in count_columns]
    if include_rates:
        sampled = ScoreCurve(slider_scores[slider_indices], tp, detection_count, curve.objects)
        columns += [
            round_values(rate, 3) for rate in (sampled.precision, sampled.recall, sampled.f1)
        ]
    return list(map(list, zip(*columns, strict=True)))


def round_values(values: Any, digits: int) -> list[float | None]:
    """Round as the text tables do, since JavaScript rounds ties differently. NaN becomes None."""
    numbers = np.array(values, float).tolist()
    return [None if math.isnan(number) else round(number, digits) for number in numbers]


def _compute_slider_scores(scores: Floats, required_scores: list[float]) -> Floats:
    """Return round thresholds that span `scores`, with `required_scores`, in ascending order."""
    low, high = (float(scores.min()), float(scores.max())) if len(scores) else (0.0, 0.0)
    is_constant = high - low < _CONSTANT_SCORE_TOLERANCE * max(abs(low), 1)
    if low >= 0 and high <= 1 and (is_constant or high - low > _MIN_UNIT_RANGE_SPAN):
        low, high = 0, 1
    elif is_constant:
        high = low + max(abs(low), 1)
    return np.union1d(_compute_round_numbers(low, high, _MAX_SLIDER_INTERVALS), required_scores)


def _compute_round_numbers(low: float, high: float, max_intervals: int) -> list[float]:
    """Return multiples of 1, 2 or 5 times a power of ten that enclose [`low`, `high`]."""
    exponent = math.floor(math.log10((high - low) / max_intervals))
    steps = (factor * 10.0**exponent for factor in (1, 2, 5, 10, 20))
    step = next(step for step in steps if (high - low) / step <= max_intervals)
    multiples = range(math.floor(low / step), math.ceil(high / step) + 1)
    return [round(multiple * step, -exponent) for multiple in multiples]

"""`errors`: TIDE error types and their cost in AP, the confusion matrix, and the outcome table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import csv, parquet

from detection_eval._utils.arrays import Array, Ints
from detection_eval._utils.files import PathLike
from detection_eval._utils.output_files import OutputType, check_output, write_atomically
from detection_eval._utils.text_tables import (
    Column,
    MetricText,
    TableDisplay,
    TextTable,
    escape_formula,
)
from detection_eval.engine.matches import FALSE_POSITIVE, IGNORED
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result, compute_nan_mean, nan_to_none
from detection_eval.evaluation.threshold_sources import (
    ClassThresholds,
    ThresholdSet,
    ThresholdSource,
    load_thresholds,
)
from detection_eval.exceptions import InputError
from detection_eval.geometry.boxes import BOX_FIELDS

from .confusion_matrix import ConfusionMatrix, compute_confusion_matrix
from .curves import count_outcomes_by_image, find_default_threshold, select_largest
from .inputs import (
    format_title,
    list_input_paths,
    resolve_result,
    validate_integer,
    validate_ratio,
)
from .tide import (
    ERROR_TYPES,
    MISSED,
    ErrorAssignments,
    classify_errors,
    compute_corrected_ap,
    find_nearby_objects,
)

_TOTALS = {"false_positives": "all false positives", "false_negatives": "all unmatched objects"}
# A matrix with more classes is too wide for a terminal, so its largest entries are listed instead.
_MAX_MATRIX_CLASS_COUNT = 8
_MAX_CONFUSION_ROWS = 10
_DEFAULT_BACKGROUND_IOU = 0.1  # TIDE's background threshold.

_OUTCOME_NAMES = ("ignored", "FP", "TP", "ignored", "FN", "TP")  # Of detections, then of objects.
_METADATA_KEY = "detection_eval.outcomes"
_SUFFIXES = (".csv", ".parquet", ".arrow")
_OUTCOMES_FILE = OutputType.from_signature(
    "an outcome table",
    r'"id","kind","image","class","score","xmin",.*,"partner_class","iou"\n'
    rf"|(?:PAR1|ARROW1)(?s:.*){_METADATA_KEY}",
)


class ErrorCost(NamedTuple):
    """The number and cost of the errors of one type.

    Attributes
    ----------
    errors : int
        The number of errors.
    cost : float or None
        The AP gained by fixing only these errors (TIDE's dAP). None if AP is undefined.
    """

    errors: int
    cost: float | None


class ImageErrors(NamedTuple):
    """One image's outcome counts.

    Attributes
    ----------
    image : str
        The image's name.
    tp, fp, fn : int
        The numbers of true positives, false positives and false negatives.
    image_index : int
        The image's index in `result.evidence.truth.images`.
    """

    image: str
    tp: int
    fp: int
    fn: int
    image_index: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Errors(TableDisplay):
    """A detector's errors at the protocol's lowest IoU threshold.

    Attributes
    ----------
    result : Result
        The underlying evaluation.
    map : float or None
        The mAP at that IoU threshold, which is the baseline of the costs.
    types : mapping of str to ErrorCost
        The keys are "class", "localisation", "both", "duplicate", "background", "missed",
        "false_positives" and "false_negatives". No score threshold applies.
    per_class : mapping of str to mapping of str to ErrorCost
        The same by class name. A false positive belongs to its predicted class.
    score : float or None
        The score threshold of `confusion` and `worst_images`. None if `thresholds` was set.
    score_thresholds : ClassThresholds
        That threshold for each class.
    confusion : ConfusionMatrix
        The counts by true and predicted class.
    worst_images : tuple of ImageErrors
        The images with the largest FP + FN.
    detections, objects : ErrorAssignments
        Arrays aligned with `result.evidence.detections` and with `result.evidence.truth`.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    result: Result
    map: float | None
    types: Mapping[str, ErrorCost]
    per_class: Mapping[str, Mapping[str, ErrorCost]]
    score: float | None
    score_thresholds: ClassThresholds
    confusion: ConfusionMatrix
    worst_images: tuple[ImageErrors, ...]
    detections: ErrorAssignments
    objects: ErrorAssignments
    warnings: tuple[str, ...]

    def to_arrow(self) -> pa.Table:
        """Return the outcome of every detection and object.

        Returns
        -------
        pyarrow.Table
            Detections, then objects, with the columns `id`, `kind`, `image`, `class`, `score`,
            `xmin`, `ymin`, `xmax`, `ymax`, `outcome`, `error`, `partner` (the `id` of the matched
            row), `partner_class` and `iou`.
        """
        return _build_outcome_table(self, str)

    def save(self, path: PathLike) -> None:
        """Write the table of `to_arrow` to a file.

        Parameters
        ----------
        path : path
            A .csv, .parquet or .arrow file.

        Raises
        ------
        InputError
            If the suffix is unsupported, or `path` is an input or holds other content.
        """
        check_outcomes_output(path)
        suffix = Path(path).suffix.lower()
        table = _build_outcome_table(self, escape_formula if suffix == ".csv" else str)
        inputs = list_input_paths(self.result)
        # Arrow's threads must not own a Python object, which could deadlock at shutdown. So the
        # file is an OSFile, and NumPy's buffers are compressed on this thread.
        with (
            write_atomically([path], _OUTCOMES_FILE, inputs) as (temporary_path,),
            pa.OSFile(str(temporary_path), "wb") as file,
        ):
            if suffix == ".arrow":
                options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
                with pa.ipc.new_file(file, table.schema, options=options) as writer:
                    writer.write_table(table)
            elif suffix == ".parquet":
                parquet.write_table(table, file)
            else:
                csv.write_csv(table, file)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""

        def convert_costs(types: Mapping[str, ErrorCost]) -> dict[str, Any]:
            return {name: {"count": count, "cost": cost} for name, (count, cost) in types.items()}

        return {
            "protocol": self.result.protocol.to_dict(),
            "selection": self.result.selection.to_dict() or None,
            "iou": self.result.protocol.iou[0],
            "map": self.map,
            "types": convert_costs(self.types),
            "classes": {name: convert_costs(types) for name, types in self.per_class.items()},
            "score": self.score,
            "score_thresholds": self.score_thresholds.to_dict(self.result.classes),
            "confusion": self.confusion.to_dict(),
            "worst_images": [
                {"image": image, "tp": tp, "fp": fp, "fn": fn}
                for image, tp, fp, fn, _ in self.worst_images
            ],
            "warnings": list(self.warnings),
        }

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""
        descriptions = ERROR_TYPES | _TOTALS
        baseline = t"undefined" if self.map is None else t"{self.map:.4f}"
        types = TextTable(
            [
                Column("error"),
                Column("count", ",d"),
                Column("cost", ".4f", is_primary=True),
                Column("meaning"),
            ],
            [
                (name.replace("_", " "), *cost, descriptions[name])
                for name, cost in self.types.items()
            ],
            title=[
                format_title(self.result),
                MetricText.from_template(
                    t"mAP " + baseline + t" at IoU {self.result.protocol.iou[0]:g}."
                ),
            ],
            notes=["A cost is the mAP gained by fixing that error alone, so costs do not add up."],
        )
        classes = TextTable(
            [Column("AP of"), *(Column(name, ".4f", name[:5]) for name in ERROR_TYPES)],
            [
                (name, *(costs[error_type].cost for error_type in ERROR_TYPES))
                for name, costs in self.per_class.items()
            ],
            title=["The AP that each error costs each class:"],
        )
        images = TextTable(
            [Column("image"), *(Column(name, ",d") for name in ("TP", "FP", "FN"))],
            [image[:4] for image in self.worst_images],
            title=[f"The images with most errors at {self.score_thresholds.describe()}:"],
        )
        tables = [types, classes, self._build_confusion_table()]
        return [*tables, images] if self.worst_images else tables

    def _build_confusion_table(self) -> TextTable:
        classes, true, predicted, counts = self.confusion
        names = (*classes, "background")
        present = np.union1d(true, [*predicted, len(classes)]).astype(int)
        if len(present) <= _MAX_MATRIX_CLASS_COUNT + 1:
            entries = dict(zip(zip(true, predicted, strict=True), counts.tolist(), strict=True))
            return TextTable(
                [Column("true \\ predicted"), *(Column(names[index], ",d") for index in present)],
                [
                    (names[row], *(entries.get((row, column), 0) for column in present))
                    for row in present
                ],
                title=[f"Confusion at {self.score_thresholds.describe()}:"],
            )
        indices = np.flatnonzero((true != predicted) & (np.maximum(true, predicted) < len(classes)))
        return TextTable(
            [Column("true"), Column("predicted"), Column("count", ",d")],
            [
                (names[true[index]], names[predicted[index]], int(counts[index]))
                for index in indices[select_largest(counts[indices], _MAX_CONFUSION_ROWS)]
            ],
            title=[f"The classes most often confused at {self.score_thresholds.describe()}:"],
            notes=["The JSON output contains every entry, including the background."],
        )


@document_options(EvaluateOptions)
def errors(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    score: float | None = None,
    thresholds: ThresholdSource | None = None,
    background_iou: float | None = None,
    top: int = 10,
    **options: Unpack[EvaluateOptions],
) -> Errors:
    """Classify a detector's errors as TIDE does, and compute the AP that each type costs.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or a `Result`, which also provides the detections.
    detections : path, Detections or loaded data, optional
        The detections as in `evaluate`. Omit them if `truth` is a `Result`.
    protocol : str or Protocol, optional
        Default: the protocol of the `Result`, or that of the ground truth's format.
    score : float, optional
        The score threshold of the confusion matrix and the worst images. Default: the threshold
        of the best overall F1.
    thresholds : path, Thresholds or dict of str to float, optional
        A score threshold for each class, in place of `score`: a file from `thresholds --save`,
        the result of `thresholds`, or a dict by class name.
    background_iou : float, optional
        A false positive with no IoU above this is a background error. Default: 0.1, or the
        protocol's lowest IoU threshold if that is lower.
    top : int, default 10
        The maximum length of `worst_images`.
    **options

    Returns
    -------
    Errors

    Raises
    ------
    InputError
        If an input or option is invalid, or `background_iou` exceeds the IoU threshold.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> de.errors(result).types["duplicate"].errors
    31
    """
    if background_iou is not None:
        background_iou = validate_ratio("background_iou", background_iou)
    top = validate_integer("top", top)
    threshold_set = load_thresholds(score, thresholds)
    result = resolve_result(truth, detections, protocol, options)
    iou = result.protocol.iou[0]
    if background_iou is None:
        background_iou = min(_DEFAULT_BACKGROUND_IOU, iou)
    if not 0 < background_iou <= iou:
        raise InputError(
            f"background_iou (--background-iou) is {background_iou:g}; expected a value above 0 "
            f"and at most the IoU threshold, {iou:g}"
        )
    resolved = result.resolve_thresholds(
        threshold_set or ThresholdSet(find_default_threshold(result))
    )
    min_scores = resolved.values.take(result.evidence.detections.label)
    pairs = find_nearby_objects(result, background_iou)
    assignments = classify_errors(result, pairs, background_iou)
    counts, corrected_ap = (
        _count_errors(result, *assignments),
        compute_corrected_ap(result, *assignments),
    )
    ap = result.ap_by_threshold[0]
    baseline = np.array(compute_nan_mean(ap), float)
    types, class_costs = {}, {}
    for name, corrected in corrected_ap.items():
        # A fix can reduce AP slightly on a recall grid, so costs are clipped at 0.
        cost = np.maximum(np.array(compute_nan_mean(corrected), float) - baseline, 0)
        types[name] = ErrorCost(int(counts[name].sum()), nan_to_none(cost))
        costs = map(nan_to_none, np.maximum(corrected - ap, 0).tolist())
        class_costs[name] = list(map(ErrorCost, counts[name].tolist(), costs, strict=True))
    row_counts = result.scores.objects[0] + counts["false_positives"]
    tp, fp, fn = count_outcomes_by_image(result, min_scores)
    images = result.evidence.truth.images
    return Errors(
        result=result,
        map=nan_to_none(baseline),
        types=frozendict(types),
        per_class=frozendict(
            (class_name, frozendict((name, class_costs[name][index]) for name in types))
            for index, class_name in enumerate(result.classes)
            if row_counts[index]
        ),
        score=resolved.score,
        score_thresholds=resolved,
        confusion=compute_confusion_matrix(result, pairs, *assignments, min_scores),
        worst_images=tuple(
            ImageErrors(
                images.get_name(index), int(tp[index]), int(fp[index]), int(fn[index]), index
            )
            for index in select_largest(fp + fn, top)
        ),
        detections=assignments[0],
        objects=assignments[1],
        warnings=tuple(dict.fromkeys([*result.warnings, *resolved.warnings])),
    )


def check_outcomes_output(path: PathLike) -> None:
    """Raise `InputError` unless `Errors.save` may write to `path`."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: save (--save) must end in {', '.join(_SUFFIXES)}")
    check_output(path, _OUTCOMES_FILE)


def _count_errors(
    result: Result, detection_errors: ErrorAssignments, object_errors: ErrorAssignments
) -> dict[str, Ints]:
    """Count the errors of each type by class."""
    ground_truth, detections, _ = result.evidence
    labels = {
        name: detections.label[detection_errors.error == error_type]
        for error_type, name in enumerate(ERROR_TYPES)
    }
    labels["missed"] = ground_truth.label[object_errors.error == MISSED]
    labels["false_positives"] = detections.label[detection_errors.outcome == FALSE_POSITIVE]
    labels["false_negatives"] = ground_truth.label[object_errors.outcome == FALSE_POSITIVE]
    return {name: np.bincount(labels[name], minlength=len(result.classes)) for name in labels}


def _build_outcome_table(analysis: Errors, escape: Callable[[str], str]) -> pa.Table:
    result, detection_errors, object_errors = analysis.result, analysis.detections, analysis.objects
    ground_truth, detections, _ = result.evidence

    def decode_names(indices: Ints, names: Iterable[str]) -> pa.Array:
        dictionary = pa.array(list(map(escape, names)), pa.large_string())
        return dictionary.take(pa.array(indices, mask=indices < 0))

    def join_floats(parts: Sequence[Array]) -> pa.Array:
        return pa.array(values := np.concatenate(parts, dtype=float), mask=np.isnan(values))

    label = np.concatenate([detections.label, ground_truth.label])
    image = np.concatenate([detections.image, ground_truth.image])
    is_object = np.repeat([0, 1], [len(detections), len(ground_truth)])
    partner = np.concatenate([detection_errors.partner, object_errors.partner], dtype=np.int64)
    partner[: len(detections)][detection_errors.partner >= 0] += len(detections)
    outcome = np.concatenate([detection_errors.outcome, object_errors.outcome]) - IGNORED
    error = np.concatenate([detection_errors.error, object_errors.error])
    corners = zip(BOX_FIELDS["xyxy"], detections.boxes.T, ground_truth.boxes.T, strict=True)
    columns = {
        "id": np.arange(len(label)),
        "kind": decode_names(is_object, ("detection", "object")),
        "image": decode_names(image, map(ground_truth.images.get_name, range(result.images))),
        "class": decode_names(label, result.classes),
        "score": join_floats([detections.score, np.full(len(ground_truth), np.nan)]),
        **{name: join_floats(parts) for name, *parts in corners},
        "outcome": decode_names(outcome + is_object * (len(_OUTCOME_NAMES) // 2), _OUTCOME_NAMES),
        "error": decode_names(error, ERROR_TYPES),
        "partner": pa.array(partner, mask=partner < 0),
        "partner_class": decode_names(np.append(label, [-1])[partner], result.classes),
        "iou": join_floats([detection_errors.overlap, object_errors.overlap]),
    }
    return pa.table(columns, metadata={_METADATA_KEY: "1"})

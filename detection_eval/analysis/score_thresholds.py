"""`thresholds`: select confidence score thresholds for deployment."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

lazy import yaml

from detection_eval._utils.files import PathLike
from detection_eval._utils.output_files import OutputType, check_output, write_text
from detection_eval._utils.text_tables import Column, TableDisplay, TextTable
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.evaluation.score_curves import OperatingPoint, ScoreCurve
from detection_eval.evaluation.threshold_sources import (
    THRESHOLDS_FILE_VERSION,
    ThresholdSource,
    load_thresholds,
)
from detection_eval.exceptions import InputError, format_list

from .curves import compute_class_curve, compute_overall_curve
from .inputs import format_title, list_input_paths, resolve_result, validate_ratio

_THRESHOLDS_FILE = OutputType.from_signature(
    "a thresholds file",
    r"(?s)\W*version\W+1\W+goal\W.{1,200}?\Wiou\W+[\d.e-]+\W+overall\W.{1,40}?\Wclasses\W",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Thresholds(TableDisplay):
    """Score thresholds, evaluated at the protocol's lowest IoU threshold.

    Attributes
    ----------
    result : Result
        The underlying evaluation.
    goal : str
        A description of the objective and its constraints.
    overall : OperatingPoint or None
        One threshold for all classes, by micro-averaged metrics. None if the goal is unreachable.
    per_class : mapping of str to OperatingPoint or None
        The threshold of each class that has objects or false positives.
    overall_curve : ScoreCurve
        The micro-averaged metrics at every score.
    curves : mapping of str to ScoreCurve
        The metrics at every score, for each class in `per_class`.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    result: Result
    goal: str
    overall: OperatingPoint | None
    per_class: Mapping[str, OperatingPoint | None]
    overall_curve: ScoreCurve
    curves: Mapping[str, ScoreCurve]
    warnings: tuple[str, ...]
    source_path: PathLike | None = None
    """The thresholds file that was applied, which `save` must not replace."""

    @property
    def unreachable(self) -> list[str]:
        """The classes with objects for which no threshold meets the goal."""
        return _list_unreachable(self.per_class, self.curves)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        return {
            "protocol": self.result.protocol.to_dict(),
            "selection": self.result.selection.to_dict() or None,
            "goal": self.goal,
            "iou": self.result.protocol.iou[0],
            "overall": self.overall and self.overall._asdict(),
            "classes": {name: point and point._asdict() for name, point in self.per_class.items()},
            "unreachable": self.unreachable,
            "warnings": list(self.warnings),
        }

    def to_file_content(self) -> dict[str, Any]:
        """Return the dict that `save` writes."""
        return {
            "version": THRESHOLDS_FILE_VERSION,
            "goal": self.goal,
            "iou": self.result.protocol.iou[0],
            "overall": self.overall and self.overall.threshold,
            "classes": {name: point and point.threshold for name, point in self.per_class.items()},
        }

    def save(self, path: PathLike) -> None:
        """Write the thresholds to a file.

        Parameters
        ----------
        path : path
            A .yaml, .yml or .json file.

        Raises
        ------
        InputError
            If the suffix is unsupported, or `path` is an input or holds other content.
        """
        check_thresholds_output(path)
        content = self.to_file_content()
        if Path(path).suffix.lower() == ".json":
            text = json.dumps(content, indent=2) + "\n"
        else:
            text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        write_text(path, text, _THRESHOLDS_FILE, [*list_input_paths(self.result), self.source_path])

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""

        def build_row(
            name: str, point: OperatingPoint | None, curve: ScoreCurve
        ) -> tuple[Any, ...]:
            if point is None:
                return name, curve.objects, "unreachable" if curve.objects else None, *[None] * 6
            return name, curve.objects, curve.simplify(point.threshold), *point[1:]

        columns = [
            Column("class"),
            Column("objects", ",d"),
            Column("threshold", ">", is_primary=True),
        ]
        columns += [Column(name, ".3f") for name in ("precision", "recall", "F1")]
        columns += [Column(name, ",d") for name in ("TP", "FP", "FN")]
        goal = f"Goal: {self.goal}, at IoU {self.result.protocol.iou[0]:g}."
        return [
            TextTable(
                columns,
                [
                    build_row(name, point, self.curves[name])
                    for name, point in self.per_class.items()
                ],
                total=build_row("all", self.overall, self.overall_curve),
                title=[format_title(self.result), goal],
                notes=[
                    "Keep scores at or above the threshold. The last row uses one for all classes."
                ],
            )
        ]


def check_thresholds_output(path: PathLike) -> None:
    """Raise `InputError` unless `Thresholds.save` may write to `path`."""
    if Path(path).suffix.lower() not in (".yaml", ".yml", ".json"):
        raise InputError(f"{path}: save (--save) must end in .yaml or .json")
    check_output(path, _THRESHOLDS_FILE)


@document_options(EvaluateOptions)
def thresholds(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    score: float | None = None,
    thresholds: ThresholdSource | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    **options: Unpack[EvaluateOptions],
) -> Thresholds:
    """Select a confidence score threshold for each class, and one for all classes.

    By default the thresholds maximize F1. They are evaluated at the lowest IoU threshold.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or a `Result`, which also provides the detections.
    detections : path, Detections or loaded data, optional
        The detections as in `evaluate`. Omit them if `truth` is a `Result`.
    protocol : str or Protocol, optional
        Default: the protocol of the `Result`, or that of the ground truth's format.
    score : float, optional
        Report the metrics at this threshold instead of optimizing.
    thresholds : path, Thresholds or dict of str to float, optional
        A score threshold for each class, in place of `score`: a file from `thresholds --save`,
        the result of `thresholds`, or a dict by class name.
    min_precision : float, optional
        Maximize recall, subject to at least this precision.
    min_recall : float, optional
        Maximize precision, subject to at least this recall. With both constraints, maximize F1.
    **options

    Returns
    -------
    Thresholds

    Raises
    ------
    InputError
        If an input or option is invalid, or `score` or `thresholds` is combined with a constraint.

    Examples
    --------
    >>> import detection_eval as de
    >>> ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 60, 60]])
    >>> boxes = [[10, 10, 60, 60], [70, 70, 90, 90]]
    >>> detections = de.Detections.from_arrays(["a", "a"], ["cat", "cat"], boxes, [0.8, 0.3])
    >>> de.thresholds(ground_truth, detections).overall.threshold
    0.8
    """
    constraints = {
        name: validate_ratio(name, value)
        for name, value in (("min_precision", min_precision), ("min_recall", min_recall))
        if value is not None
    }
    threshold_set = load_thresholds(score, thresholds)
    if threshold_set is not None and constraints:
        option = "thresholds (--thresholds)" if score is None else "score (--score)"
        raise InputError(
            f"set either {option}, or min_precision (--min-precision) and min_recall "
            "(--min-recall), not both"
        )
    result = resolve_result(truth, detections, protocol, options)
    goal, warnings = _describe_goal(constraints), list(result.warnings)
    fixed_scores: dict[str, float | None] = {}
    if threshold_set is not None:
        resolved = result.resolve_thresholds(threshold_set)
        fixed_scores = resolved.to_dict(result.classes)
        warnings = list(dict.fromkeys([*warnings, *resolved.warnings]))
        goal = (
            "the given thresholds"
            if resolved.score is None
            else f"a score of {resolved.score:g} or more"
        )

    def select_point(curve: ScoreCurve, fixed_score: float | None) -> OperatingPoint | None:
        if threshold_set is None:
            return curve.find_best(**constraints)
        return None if fixed_score is None else curve.at(fixed_score)

    row_counts = result.scores.objects[0] + result.scores.false_positives[0, 0]
    curves = {
        name: compute_class_curve(result, index)
        for index, name in enumerate(result.classes)
        if row_counts[index]
    }
    per_class = {
        name: select_point(curve, fixed_scores.get(name)) for name, curve in curves.items()
    }
    overall_curve = compute_overall_curve(result)
    overall = select_point(overall_curve, threshold_set.overall if threshold_set else None)
    if threshold_set is None and (unreachable := _list_unreachable(per_class, curves)):
        warnings.append(f"No threshold reaches the goal for {format_list(unreachable, 20)}.")
    if threshold_set is None and overall is None:
        warnings.append("No single threshold reaches the goal over all classes.")
    return Thresholds(
        result=result,
        goal=goal,
        overall=overall,
        per_class=frozendict(per_class),
        overall_curve=overall_curve,
        curves=frozendict(curves),
        warnings=tuple(warnings),
        source_path=thresholds if isinstance(thresholds, str | os.PathLike) else None,
    )


def _list_unreachable(
    points: Mapping[str, OperatingPoint | None], curves: Mapping[str, ScoreCurve]
) -> list[str]:
    return [name for name, point in points.items() if point is None and curves[name].objects]


def _describe_goal(constraints: Mapping[str, float]) -> str:
    objective = "F1"
    if len(constraints) == 1:
        objective = "recall" if "min_precision" in constraints else "precision"
    limits = [f"{key.removeprefix('min_')} {value:g} or more" for key, value in constraints.items()]
    return f"the best {objective}" + (f" with {' and '.join(limits)}" if limits else "")

"""Resolve the options `score` and `thresholds` to one confidence score threshold per class."""

import math
import os
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
lazy import json

import numpy as np

from detection_eval._utils import limits
from detection_eval._utils.arrays import Array, Bools, Floats, Ints
from detection_eval._utils.files import PathLike, read_text
from detection_eval.data.tables import Detections
from detection_eval.engine.matches import FALSE_POSITIVE, TRUE_POSITIVE
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.protocol.fields import parse_number, parse_optional_number
lazy from detection_eval._utils.yaml_loader import load_yaml

THRESHOLDS_FILE_VERSION = 1
_FILE_KEYS = ("version", "goal", "iou", "overall", "classes")
_OPTION = "thresholds (--thresholds)"


class SelectedThresholds(typing.Protocol):
    """The result of the `thresholds` analysis."""

    def to_file_content(self) -> dict[str, Any]: ...


type ThresholdSource = PathLike | Mapping[str, float | None] | SelectedThresholds | ThresholdSet


class ClassThresholds(NamedTuple):
    """The inclusive confidence score threshold of each class of a result.

    Attributes
    ----------
    values : ndarray of shape (class_count,)
        In the order of `Result.classes`. Infinite for a class that keeps no detection.
    score : float or None
        The threshold of all classes, or None if they were set per class.
    warnings : tuple of str
        Differences between the thresholds and the evaluation that they were applied to.
    """

    values: Floats
    score: float | None = None
    warnings: tuple[str, ...] = ()

    def select_detections(self, detections: Detections) -> Bools:
        """Return whether each detection reaches the threshold of its class."""
        return detections.score >= self.values.take(detections.label)

    def count_outcomes(self, detections: Detections, outcome: Array) -> Ints:
        """Count the true and false positives that reach the thresholds, shape (2, class_count)."""
        rows = np.flatnonzero(self.select_detections(detections))
        labels, outcome = detections.label.take(rows), outcome.take(rows)
        return np.array(
            [
                np.bincount(labels[outcome == value], minlength=len(self.values))
                for value in (TRUE_POSITIVE, FALSE_POSITIVE)
            ]
        )

    def describe(self) -> str:
        """Return a phrase that follows "at", such as "score 0.25"."""
        return "each class's score threshold" if self.score is None else f"score {self.score:g}"

    def to_dict(self, classes: Sequence[str]) -> dict[str, float | None]:
        """Return the threshold by class name, or None for a class that keeps no detection."""
        values = (None if math.isinf(value) else value for value in self.values.tolist())
        return dict(zip(classes, values, strict=True))


class ThresholdSet(NamedTuple):
    """Thresholds by class name, not yet matched to a result. None means unreachable."""

    overall: float | None
    classes: Mapping[str, float | None] | None = None
    """None for the option `score`, which applies `overall` to every class."""
    iou: float | None = None
    location: str = _OPTION

    def resolve(self, classes: Sequence[str], is_detected: Bools, iou: float) -> ClassThresholds:
        """Return the thresholds of `classes`. Only those of detected classes affect a count."""
        by_name = self.classes or {}
        values = np.array([by_name.get(name, self.overall) for name in classes], float)
        values[np.isnan(values)] = np.inf
        values.flags.writeable = False
        if self.classes is None:
            return ClassThresholds(values, self.overall)
        if by_name and by_name.keys().isdisjoint(classes):
            raise InputError(
                f"{self.location}: none of its classes ({format_list(by_name)}) is evaluated "
                f"({format_list(classes)}); use the same class names, or set score (--score)"
            )
        detected = [classes[index] for index in np.flatnonzero(is_detected).tolist()]
        warnings = []
        if missing := [name for name in detected if name not in by_name]:
            if self.overall is None:
                raise InputError(
                    f"{self.location}: no threshold for {format_list(missing)}, and no overall "
                    "threshold; add one for each class"
                )
            warnings.append(
                f"The thresholds omit {format_count(len(missing), 'class')}, counted at the "
                f"overall threshold {self.overall:g}: {format_list(missing)}."
            )
        if unreachable := [name for name in detected if name in by_name and by_name[name] is None]:
            warnings.append(
                f"No detection is kept in {format_count(len(unreachable), 'class')} with a null "
                f"(unreachable) threshold: {format_list(unreachable)}."
            )
        if self.iou is not None and not math.isclose(self.iou, iou):
            warnings.append(
                f"The thresholds were selected at IoU {self.iou:g} and the counts are at IoU "
                f"{iou:g}, where the goal may not hold. Set iou (--iou) to {self.iou:g} to compare."
            )
        return ClassThresholds(values, None, tuple(warnings))


def load_thresholds(score: object, thresholds: Any) -> ThresholdSet | None:
    """Validate the options `score` and `thresholds`. Return None if neither is set."""
    if score is not None and thresholds is not None:
        raise InputError(f"set either score (--score) or {_OPTION}, not both")
    if score is not None:
        return ThresholdSet(_parse_threshold(score, "score (--score)"))
    if thresholds is None or isinstance(thresholds, ThresholdSet):
        return thresholds
    if isinstance(thresholds, str | os.PathLike):
        return _parse_content(_read_content(thresholds), os.fspath(thresholds))
    if isinstance(thresholds, Mapping):
        return ThresholdSet(None, _parse_classes(thresholds, _OPTION))
    if hasattr(thresholds, "to_file_content"):
        return _parse_content(thresholds.to_file_content(), _OPTION)
    raise InputError(
        f"{_OPTION} is {format_value(thresholds)}; expected a path, the result of `thresholds` or "
        "a dict of class name to score. For one threshold, set score (--score)"
    )


def _read_content(path: PathLike) -> Any:
    if Path(path).suffix.lower() != ".json":
        return load_yaml(path).to_python()
    # YAML is not a superset of JSON: libyaml rejects the surrogate pairs that `json` writes.
    text = read_text(path, limits.MAX_YAML_BYTES)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None


def _parse_content(content: Any, location: str) -> ThresholdSet:
    if not isinstance(content, dict) or "version" not in content:
        raise InputError(
            f"{location}: not a thresholds file, since it has no version; write one with "
            "`thresholds --save`"
        )
    if str(content["version"]) != str(THRESHOLDS_FILE_VERSION):
        raise InputError(
            f"{location}: the thresholds file has version {format_value(content['version'])}, and "
            f"this release reads version {THRESHOLDS_FILE_VERSION}; upgrade detection-eval"
        )
    if unknown := [key for key in content if key not in _FILE_KEYS]:
        raise InputError(
            f"{location}: unknown key {format_list(unknown)}; expected {format_list(_FILE_KEYS)}"
        )
    overall, iou = (
        _parse_threshold(content.get(k), f"{location}: {k}") for k in ("overall", "iou")
    )
    return ThresholdSet(overall, _parse_classes(content.get("classes"), location), iou, location)


def _parse_classes(classes: Any, location: str) -> dict[str, float | None]:
    if not isinstance(classes, Mapping):
        raise InputError(f"{location}: classes must map each class name to a threshold or null")
    return {
        str(name): _parse_threshold(value, f"{location}: class {format_value(name)}")
        for name, value in classes.items()
    }


def _parse_threshold(value: Any, subject: str) -> float | None:
    try:
        return None if value is None else parse_optional_number(parse_number(value))
    except InputError:
        raise InputError(f"{subject} is {format_value(value)}; expected a finite number") from None

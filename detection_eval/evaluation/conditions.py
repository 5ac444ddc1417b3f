"""Parse the conditions of `where`, and apply them to images, objects and detections."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools
from detection_eval.data.attribute_columns import Attribute, format_attribute_value
from detection_eval.data.attributes import DERIVED_KEYS, resolve_attribute
from detection_eval.data.catalogs import fold_name, normalize_name
from detection_eval.data.selection import ignore_objects, keep_rows, select_shared_images
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.data.units import align_units
from detection_eval.exceptions import (
    InputError,
    describe_nearest_names,
    format_option,
    format_value,
)

_OPTION = format_option("where")
_CONDITION = re.compile(r"([^=<>]+?)\s*(==?|!=|<=?|>=?)\s*(\S.*)", re.DOTALL)
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_BOOLEAN_NUMBERS = {"false": "0", "true": "1"}


class Condition(NamedTuple):
    """A comparison with an attribute. Only `=` has several values, any of which satisfies it."""

    key: str
    operator: str
    values: tuple[str, ...]

    def format_terms(self) -> list[str]:
        return [f"{self.key}{self.operator}{value}" for value in self.values]

    def build_error(self, reason: str) -> InputError:
        return InputError(f"{_OPTION} {format_value(' or '.join(self.format_terms()))}: {reason}")


def parse_conditions(value: Any) -> tuple[Condition, ...]:
    """Parse a condition, a list of them, or a mapping from a key to one or more values."""
    if isinstance(value, Mapping):
        terms = [
            (str(key).strip(), "=", format_attribute_value(item))
            for key, items in value.items()
            for item in _to_list(items) or [None]
        ]
    else:
        terms = list(map(_parse_term, _to_list(value)))
    if not terms or not all(text for *_, text in terms):
        raise _build_syntax_error(value)
    alternatives = defaultdict[str, set[str]](set)
    conditions = set()
    for key, operator, text in terms:
        if operator == "=":
            alternatives[key].add(text)
        else:
            conditions.add(Condition(key, operator, (text,)))
    conditions.update(Condition(key, "=", tuple(sorted(alternatives[key]))) for key in alternatives)
    return tuple(sorted(conditions))


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _parse_term(text: object) -> tuple[str, str, str]:
    if not isinstance(text, str) or not (match := _CONDITION.fullmatch(normalize_name(text))):
        raise _build_syntax_error(text)
    return match[1], "=" if match[2] == "==" else match[2], match[3]


def _build_syntax_error(value: object) -> InputError:
    return InputError(
        f"{_OPTION} is {format_value(value)}; expected KEY=VALUE, or one of !=, <, <=, > and >= "
        "between them, such as light=night"
    )


def evaluate_condition(condition: Condition, attribute: Attribute, *, is_strict: bool) -> Bools:
    """Return the mask of the rows that satisfy `condition`. A missing value satisfies none."""
    is_match = np.zeros(len(attribute.values), bool)
    for text in condition.values if len(is_match) else ():
        if condition.operator in _COMPARISONS:
            if not attribute.is_numeric:
                value = format_value(attribute.find_non_number() or attribute.values[0])
                raise condition.build_error(
                    f"the attribute is not numeric, since it has the value {value}; correct that, "
                    "or use = or !="
                )
            number = _parse_number(condition, text)
            is_match = _COMPARISONS[condition.operator](attribute.values, number)
            continue
        is_equal = _find_equal_values(condition, attribute, text)
        # A number that no row has is a valid bound, whereas such a name is a misspelling.
        is_required = condition.operator == "=" or not attribute.is_numeric
        if is_strict and is_required and not is_equal.any():
            hint = describe_nearest_names(text, map(format_attribute_value, attribute.values))
            if "," in text:
                hint += ". For several values or keys, repeat the option, or pass a list"
            raise condition.build_error(f"nothing has the value {format_value(text)}. {hint}")
        is_match |= is_equal if condition.operator == "=" else ~is_equal
    mask: Bools = np.append(is_match, False).take(attribute.codes)
    return mask


def _find_equal_values(condition: Condition, attribute: Attribute, text: str) -> Bools:
    if attribute.is_numeric:
        is_equal: Bools = attribute.values == _parse_number(condition, text)
        return is_equal
    values = attribute.values.tolist()
    if _BOOLEAN_NUMBERS.keys() >= set(values):
        return np.array([text.lower() in (value, _BOOLEAN_NUMBERS[value]) for value in values])
    if text in values:
        return np.array([value == text for value in values])
    return np.array([fold_name(value) == fold_name(text) for value in values])


def _parse_number(condition: Condition, text: str) -> float:
    try:
        number = float(_BOOLEAN_NUMBERS.get(text.lower(), text))
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise condition.build_error(f"the attribute is numeric, and {format_value(text)} is not")
    return number


def apply_conditions(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    conditions: Sequence[Condition],
    *,
    is_strict: bool = True,
) -> tuple[GroundTruth, list[Detections]]:
    """Remove the other images and detections, and ignore the other objects.

    The tables must share their image catalog. Each condition sees all of their rows.
    """
    if not conditions:
        return ground_truth, list(detectors)
    image_mask = np.ones(len(ground_truth.images), bool)
    object_mask = np.ones(len(ground_truth), bool)
    selected = []
    for table in detectors or [_create_empty_detections(ground_truth)]:
        is_retained, is_counted = np.ones((2, len(table)), bool)
        for condition in conditions:
            is_derived = fold_name(condition.key) in DERIVED_KEYS
            tables = align_units(ground_truth, table) if is_derived else (ground_truth, table)
            _, image, objects, detected = resolve_attribute(condition.key, *tables)
            if image is not None:
                image_mask &= evaluate_condition(condition, image, is_strict=is_strict)
                continue
            if objects is not None:
                object_mask &= evaluate_condition(condition, objects, is_strict=is_strict)
            if detected is not None:
                # A detection may match an object from just outside its size, as in an area range.
                mask = is_counted if is_derived else is_retained
                mask &= evaluate_condition(condition, detected, is_strict=is_strict)
        if is_strict and len(table) and not is_retained.any():
            raise _build_empty_error(conditions, f"detection of {table.source}")
        selected.append(keep_rows(ignore_objects(table, is_counted), is_retained))
    if is_strict and not image_mask.any():
        raise _build_empty_error(conditions, "image")
    is_object_selected = object_mask & image_mask.take(ground_truth.image)
    if is_strict and not object_mask.all() and not is_object_selected.any():
        raise _build_empty_error(conditions, "object")
    ground_truth = ignore_objects(ground_truth, object_mask)
    return select_shared_images(ground_truth, selected[: len(detectors)], image_mask)


def _create_empty_detections(ground_truth: GroundTruth) -> Detections:
    return Detections(
        images=ground_truth.images,
        classes=ground_truth.classes,
        image=ground_truth.image[:0],
        label=ground_truth.label[:0],
        coordinates=np.zeros((0, 4)),
        score=np.zeros(0),
    )


def _build_empty_error(conditions: Sequence[Condition], noun: str) -> InputError:
    text = " and ".join(" or ".join(condition.format_terms()) for condition in conditions)
    return InputError(f"{_OPTION} {format_value(text, 200)} selects no {noun}; change or remove it")

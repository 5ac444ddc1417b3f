"""A factorized column of attribute values, and the set of keys that requests every attribute."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detection_eval._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_offsets,
    factorize,
    freeze_arrays,
)

MISSING = -1
"""The code of a row without a value."""
# Leading zeros mark an identifier, as do more digits than a float64 represents exactly.
_NUMBER = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|-?inf"
)
# Missing only among numbers or booleans. Among names, "NA" and "none" are values.
_MISSING_MARKERS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?"})
_BOOLEANS = frozenset({"false", "true"})
ALL_KEYS = frozenset({"*"})
"""Requests every attribute."""


@dataclass(frozen=True, eq=False)
class Attribute:
    """One attribute of images, objects or detections."""

    codes: Ints
    """Each row's index in `values`, or `MISSING`."""
    values: Array
    """Sorted and distinct: float64, or str objects. Booleans are "false" and "true"."""

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def is_boolean(self) -> bool:
        return not self.is_numeric and _BOOLEANS.issuperset(self.values)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.values.nbytes

    @classmethod
    def from_numbers(cls, numbers: Array) -> Attribute:
        """Factorize numbers. NaN is missing."""
        floats: Floats = np.asarray(numbers, np.float64)
        is_present = ~np.isnan(floats)
        codes = np.full(len(floats), MISSING, np.int32)
        values, codes[is_present] = np.unique(floats[is_present], return_inverse=True)
        return cls(codes, values)

    @classmethod
    def from_values(cls, values: Sequence[Any] | Array) -> Attribute:
        """Factorize one scalar per row. None, NaN and blank text are missing."""
        if isinstance(values, np.ndarray) and values.dtype == np.float64:
            return cls.from_numbers(values)
        if isinstance(values, np.ndarray) and values.dtype != object:
            distinct, codes = np.unique(values, return_inverse=True)
            return cls.from_factorized(list(distinct), codes)
        return cls.from_factorized(*factorize(list(values)))

    @classmethod
    def from_factorized(cls, distinct: Sequence[Any], codes: Ints) -> Attribute:
        """Create an attribute whose row `i` is `distinct[codes[i]]`, or missing for `MISSING`.

        It is numeric if every value is a number or the text of one.
        """
        texts = list(map(format_attribute_value, distinct))
        present = {text for text in texts if text and text.lower() not in _MISSING_MARKERS}
        if present and _are_numbers(present):
            numbers = [float(text) if text in present else math.nan for text in texts]
            return cls.from_numbers(np.array(numbers)).take(codes)
        if present and _BOOLEANS.issuperset(map(str.lower, present)):
            texts = [text.lower() if text in present else "" for text in texts]
        values = sorted(set(texts) - {""})
        codes_by_text = {text: code for code, text in enumerate(values)}
        new_codes = np.array([codes_by_text.get(text, MISSING) for text in texts], np.int32)
        return cls(new_codes, np.array(values, object)).take(codes)

    @staticmethod
    def join(parts: Sequence[Attribute]) -> Attribute:
        return concatenate_attributes(parts)

    def take(self, rows: Ints) -> Attribute:
        """Select rows by index, where `MISSING` gives a missing value. `values` is unchanged."""
        return Attribute(np.append(self.codes, np.int32(MISSING)).take(rows), self.values)

    def find_non_number(self) -> str | None:
        """Return a value that prevents the attribute from being numeric, for a message."""
        texts = (str(value) for value in self.values if not _NUMBER.fullmatch(str(value)))
        return next((text for text in texts if text.lower() not in _MISSING_MARKERS), None)

    def list_values(self) -> list[Any]:
        """Return `values` as Python objects, with integers and booleans as such."""
        values = self.values.tolist()
        if self.is_numeric:
            return [int(value) if value.is_integer() else value for value in values]
        return [value == "true" for value in values] if self.is_boolean else values

    def to_list(self) -> list[Any]:
        """Return each row's value as in `list_values`, or None where it is missing."""
        rows: list[Any] = np.array([*self.list_values(), None], object).take(self.codes).tolist()
        return rows


type Attributes = frozendict[str, Attribute]


def is_requested(key: str, keys: frozenset[str]) -> bool:
    return keys >= ALL_KEYS or is_named(key, keys)


def is_named(key: str, keys: frozenset[str]) -> bool:
    """Test whether `keys` lists `key` in any letter case, which makes its faults errors."""
    return key in keys or key.casefold() in map(str.casefold, keys)


def find_attribute(attributes: Mapping[str, Attribute], key: str) -> Attribute | None:
    """Return the attribute `key` or, failing that, the only one that differs in letter case."""
    matches = [value for name, value in attributes.items() if name.casefold() == key.casefold()]
    return attributes.get(key, matches[0] if len(matches) == 1 else None)


def _are_numbers(texts: set[str]) -> bool:
    """Test whether all `texts` are numbers, and not versions such as 1.1 and 1.10."""
    if not all(map(_NUMBER.fullmatch, texts)):
        return False
    fractions = [number for number in map(float, texts) if not number.is_integer()]
    return len(set(fractions)) == len(fractions)


def format_attribute_value(value: object) -> str:
    """Format a scalar as normalized text, which is empty for a missing value."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def take_attributes(attributes: Mapping[str, Attribute], rows: Ints) -> Attributes:
    return frozendict({key: attribute.take(rows) for key, attribute in attributes.items()})


def concatenate_attributes(parts: Sequence[Attribute]) -> Attribute:
    """Concatenate attributes, each of which has its own values."""
    offsets = compute_offsets(np.array([len(part.values) for part in parts]))
    shifted_codes = [
        np.where(part.codes == MISSING, MISSING, part.codes + offset)
        for part, offset in zip(parts, offsets, strict=False)
    ]
    codes: Ints = np.concatenate(shifted_codes)
    values: Array = np.concatenate([part.values for part in parts])
    if values.dtype.kind == "f":
        return Attribute.from_numbers(values).take(codes)
    return Attribute.from_factorized(values.tolist(), codes)


def group_by_image(attribute: Attribute, image: Ints, image_count: int) -> Attribute | None:
    """Return one value per image, or None if the rows of an image differ."""
    codes = np.full(image_count, MISSING, np.int32)
    codes[image] = attribute.codes
    is_constant = np.array_equal(codes.take(image), attribute.codes)
    return Attribute(codes, attribute.values) if is_constant else None

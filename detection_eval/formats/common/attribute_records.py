"""Convert between attribute columns and one dict of attributes per row."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from detection_eval.data.attribute_columns import Attribute, Attributes, is_requested

_SCALAR_TYPES = (str, int, float, type(None))


def build_attributes(columns: Mapping[str, Sequence[Any]]) -> Attributes:
    """Factorize the columns that hold only scalars and at least one value."""
    attributes = {
        key: Attribute.from_values(values)
        for key, values in columns.items()
        if all(issubclass(value_type, _SCALAR_TYPES) for value_type in set(map(type, values)))
    }
    return frozendict({key: value for key, value in attributes.items() if len(value.values)})


def parse_attribute_records(
    records: Sequence[Mapping[str, Any]], keys: frozenset[str]
) -> Attributes:
    """Build the columns of `keys` that any of `records` has."""
    names = dict.fromkeys(name for record in records for name in record)
    requested = [name for name in names if name and is_requested(name, keys)]
    return build_attributes({name: [record.get(name) for record in records] for name in requested})


def iterate_attribute_records(attributes: Attributes, row_count: int) -> Iterable[dict[str, Any]]:
    """Yield each row's attributes, without the missing ones."""
    if not attributes:
        return [{}] * row_count
    rows = zip(*(attribute.to_list() for attribute in attributes.values()), strict=True)
    return (
        # JSON has no infinity, and the text is read back as the number.
        {
            key: str(value) if value in (math.inf, -math.inf) else value
            for key, value in zip(attributes, row, strict=True)
            if value is not None
        }
        for row in rows
    )

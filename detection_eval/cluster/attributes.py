"""Select the rows of an attribute that determine its type, its level and a condition's errors."""

from collections.abc import Iterable

import numpy as np

from detection_eval._utils.arrays import Ints
from detection_eval.data.attribute_columns import MISSING, Attribute, Attributes, find_attribute
from detection_eval.evaluation.conditions import Condition, evaluate_condition
from detection_eval.formats.dataframe.keys import find_first_rows

# The smallest and the largest values are kept: among sorted text, a name follows the numbers.
_VALUE_COUNT_PER_END = 500


def select_attributes(attributes: Attributes, keys: Iterable[str]) -> Attributes:
    """Return those of `keys` that `attributes` has, spelled as in `keys`."""
    pairs = ((key, find_attribute(attributes, key)) for key in sorted(keys))
    return frozendict((key, attribute) for key, attribute in pairs if attribute is not None)


def find_value_rows(attribute: Attribute, conditions: Iterable[Condition] = ()) -> Ints:
    """Return a row of each value that `conditions` name, and of a bounded number of others."""
    rows = np.flatnonzero(attribute.codes != MISSING)
    first_rows = find_first_rows(attribute.codes.take(rows), rows)
    selected = [first_rows[:_VALUE_COUNT_PER_END], first_rows[-_VALUE_COUNT_PER_END:]]
    for condition in conditions:
        for text in condition.values if condition.operator in ("=", "!=") else ():
            term = Condition(condition.key, "=", (text,))
            is_equal = evaluate_condition(term, attribute, is_strict=False)
            selected.append(np.flatnonzero(is_equal)[:1])
    return np.concatenate(selected)


def find_level_rows(attribute: Attribute, image: Ints) -> Ints:
    """Return each image's first row, its first with another value, and its second row."""
    _, first_rows, groups = np.unique(image, return_index=True, return_inverse=True)
    first_codes = attribute.codes.take(first_rows)
    rows = np.flatnonzero(attribute.codes != first_codes.take(groups))
    later_rows = np.delete(np.arange(len(image)), first_rows)
    others = (find_first_rows(groups.take(each), each) for each in (rows, later_rows))
    return np.concatenate([first_rows, *others])

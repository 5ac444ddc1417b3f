"""Build a table's images and classes, each of which may be spread over several columns."""

import re
import shlex
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Ints, factorize
from detection_eval.data.attribute_columns import is_named
from detection_eval.data.catalogs import (
    Classes,
    Images,
    NumberedClasses,
    factorize_classes,
    is_integer,
    remove_image_suffix,
)
from detection_eval.exceptions import InputError, format_list, format_value
from detection_eval.formats.common import arrow
from detection_eval.formats.common.headers import get_attribute_key
from detection_eval.geometry.base import RowLocator

from .roles import ColumnRoles
from .values import is_null_text

# How pandas and np.savetxt write integers that have passed through floats.
_INTEGER_AS_FLOAT = re.compile(r"-?[0-9]{1,15}(?:[.,]0+)?|-?[0-9]\.[0-9]{18}e\+[01][0-9]")
# How spreadsheets write long integers, with a loss of digits.
_ROUNDED_NUMBER = re.compile(r"[0-9][.,][0-9]{1,9}E\+[1-9][0-9]")
_NO_OBJECT = re.compile(r"(?i)background|negative|empty|no.?(?:finding|object|detection)s?|-1")
# A heading or an angle, which a column named `dir` may hold instead of a directory.
_DIRECTION = re.compile(
    r"(?i)[nsew]{1,3}b?|(?:(?:north|south|east|west)[ _-]?){1,2}(?:bound)?|[lrud]|left|right"
    r"|up|down|straight|front|back|rear|(?:for|back)wards?|fwd|rev|(?:in|out)(?:bound)?|[-+]?[0-9.]+"
)
# One program wrote the whole column, so its first distinct values show whether it has suffixes.
_SUFFIX_SAMPLE_SIZE = 20


class FactorizedColumn(NamedTuple):
    """A column's distinct values, with "" for a missing one, and each row's index among them."""

    values: list[int | str]
    codes: Ints

    @property
    def is_numeric(self) -> bool:
        return all(is_integer(text) or is_null_text(text) for text in map(str, self.values))

    @property
    def has_file_names(self) -> bool:
        return any(remove_image_suffix(n) != n for n in map(str, self.values[:_SUFFIX_SAMPLE_SIZE]))

    def normalize_integers(self) -> FactorizedColumn:
        """Rewrite `7.0` as `7`, if the column contains only integers."""
        texts = [value for value in self.values if isinstance(value, str)]
        if not all(_INTEGER_AS_FLOAT.fullmatch(text) or is_null_text(text) for text in texts):
            return self
        numbers = {
            text: float(text.replace(",", "."))
            for text in texts
            if not is_integer(text) and not is_null_text(text)
        }
        if not numbers or not all(map(float.is_integer, numbers.values())):
            return self
        integers: dict[int | str, int | str] = {text: f"{n:.0f}" for text, n in numbers.items()}
        values, new_codes = factorize([integers.get(value, value) for value in self.values])
        return FactorizedColumn(values, new_codes.take(self.codes))

    def find_placeholder_rows(self) -> Ints:
        """Return the rows whose class is missing, or is a placeholder for "no object"."""
        texts = map(str, self.values)
        is_placeholder = np.array([bool(is_null_text(t) or _NO_OBJECT.fullmatch(t)) for t in texts])
        return np.flatnonzero(is_placeholder.take(self.codes) if is_placeholder.any() else ())

    def find_non_empty(self) -> Bools | None:
        """Return a mask of the rows that have a value, or None if all do."""
        return self.codes != self.values.index("") if "" in self.values else None

    def take(self, rows: Ints) -> FactorizedColumn:
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [value for value, keep in zip(self.values, is_used, strict=True) if keep]
        return FactorizedColumn(values, (np.cumsum(is_used, dtype=np.int32) - 1)[codes])

    def group_by_key(self, keys: Ints, key_count: int) -> tuple[list[int | str], Ints]:
        """Return the first value of each key, and the rows whose value differs from their key's."""
        first_codes = np.zeros(key_count, int)
        first_codes[keys[::-1]] = self.codes[::-1]
        return [self.values[code] for code in first_codes], np.flatnonzero(
            first_codes[keys] != self.codes
        )

    def prepend_directory(self, directory: FactorizedColumn) -> FactorizedColumn:
        """Return each row's `directory/name`."""
        pairs = self.codes.astype(np.int64) * len(directory.values) + directory.codes
        encoded = arrow.from_numpy(pairs).dictionary_encode()
        indices = (divmod(pair, len(directory.values)) for pair in encoded.dictionary.to_pylist())
        values, codes = factorize(
            [_join_path(str(directory.values[d]), str(self.values[n])) for n, d in indices]
        )
        return FactorizedColumn(values, codes.take(arrow.to_numpy(encoded.indices, np.int32)))


def _join_path(directory: str, name: str) -> int | str:
    """Join a path, unless `name` is empty or already includes `directory`."""
    directory = directory.replace("\\", "/").rstrip("/")
    is_included = f"/{directory.lstrip('/')}/" in "/" + name.replace("\\", "/")
    return name if is_included or not name or directory in ("", ".") else f"{directory}/{name}"


def build_table_classes(
    columns: dict[str, FactorizedColumn], selected_name: str, roles: ColumnRoles, locate: RowLocator
) -> tuple[Classes, Ints]:
    """Build the classes and labels from `selected_name`, and check the other class columns."""
    selected = columns[selected_name]
    classes, label = factorize_classes(list(map(str, selected.values)), selected.codes)
    class_column = FactorizedColumn(list(classes.names), label)
    for name, other in columns.items():
        if name != selected_name and other.find_non_empty() is None:
            _, conflicts = class_column.group_by_key(other.codes, len(other.values))
            if not conflicts.size and not other.is_numeric:
                _, conflicts = other.group_by_key(label, len(classes))
            if conflicts.size:
                location = locate(conflicts[0])
                raise _build_conflict_error(location, [selected_name, name], "class", roles)
        # Only COCO's column name implies that the numbers are ids and not indices.
        if roles.get_name(name) == "categoryid" and all(is_integer(str(n)) for n in other.values):
            ids, conflicts = other.group_by_key(label, len(classes))
            if not conflicts.size:
                classes = Classes(classes.names, tuple(map(int, ids)))
    is_numbered = roles.get_name(selected_name).endswith(("id", "idx", "index"))
    if is_numbered and roles.is_detections and classes.ids is None and classes.is_numeric:
        classes = NumberedClasses(classes.names)
    return classes, label


def build_table_images(
    columns: dict[str, FactorizedColumn], roles: ColumnRoles, locate: RowLocator
) -> tuple[Images, Ints]:
    """Build the images, and each row's index among them: -1 where the value is missing.

    `columns` contains the columns of `roles.get_key_columns("image")`.
    """
    key_columns = {name: columns[name] for name in roles.by_role["image"]}
    id_columns = [name for name in key_columns if roles.get_name(name).endswith("id")]
    primary_name, *other_names = sorted(
        key_columns, key=lambda name: (name not in id_columns, not key_columns[name].has_file_names)
    )
    directories = sorted(roles.by_role.get("directory", ()), key=roles.column_names.index)
    for directory_name in reversed(directories):
        directory = columns[directory_name]
        _check_not_direction(directory_name, directory, columns[primary_name], roles, locate)
        for name, column in key_columns.items():
            is_id = name in id_columns
            # An id that is unique across directories stays an id, if a file name accompanies it.
            if not is_id or len(key_columns) == 1 or _find_varying_rows(directory, column).size:
                key_columns[name] = column.prepend_directory(directory)
    _check_single_valued(columns, key_columns[primary_name], roles, locate)
    image = key_columns[primary_name].codes
    rows = np.arange(len(image))
    if (has_image := key_columns[primary_name].find_non_empty()) is not None:
        rows = np.flatnonzero(has_image)
        key_columns = {name: column.take(rows) for name, column in key_columns.items()}
        image = np.full(len(image), -1, np.int32)
        image[rows] = key_columns[primary_name].codes
    primary, files = key_columns[primary_name], None
    if rounded := next(filter(_ROUNDED_NUMBER.fullmatch, map(str, primary.values)), None):
        row = int(rows[(primary.codes == primary.values.index(rounded)).argmax()])
        raise InputError(
            f"{locate(row)}: image {format_value(rounded)} is a long number that a spreadsheet "
            "has rounded, which can merge images. Save the column as text from the original"
        )
    for name in reversed(other_names):
        names, conflicts = key_columns[name].group_by_key(primary.codes, len(primary.values))
        if conflicts.size:
            location = locate(rows[conflicts[0]])
            raise _build_conflict_error(location, [primary_name, name], "image", roles)
        if len(set(names)) == len(names) and not key_columns[name].is_numeric:
            files = tuple(map(str, names))
    is_file_name = roles.get_name(primary_name).endswith(("name", "file", "path"))
    if primary.has_file_names or is_file_name or (directories and files is None):
        images = Images.from_files(list(map(str, primary.values)))
    else:
        images = Images(tuple(primary.values), files)
    return replace(images, may_be_stems=not id_columns), image


def _find_varying_rows(column: FactorizedColumn, image: FactorizedColumn) -> Ints:
    """Return the rows whose value differs from the first non-empty value of their image."""
    is_filled = np.ones(len(image.codes), bool)
    for mask in (column.find_non_empty(), image.find_non_empty()):
        is_filled &= True if mask is None else mask
    rows = np.flatnonzero(is_filled)
    column, image = column.take(rows), image.take(rows)
    return rows[column.group_by_key(image.codes, len(image.values))[1]]


def _check_not_direction(
    name: str,
    column: FactorizedColumn,
    image: FactorizedColumn,
    roles: ColumnRoles,
    locate: RowLocator,
) -> None:
    """Reject a `dir` column that would split an image by values that may be directions."""
    if roles.get_name(name) != "dir" or "directory" in roles.explicit:
        return
    is_direction = np.array([bool(_DIRECTION.fullmatch(str(v))) for v in column.values], bool)
    rows = _find_varying_rows(column, image)
    if (rows := rows[is_direction[column.codes[rows]]]).size:
        raise InputError(
            f"{locate(rows[0])}: {format_value(column.values[column.codes[rows[0]]])} in the "
            f"column {format_value(name)} could be a directory or a direction. Set {roles.option} "
            f"to directory={name.strip()} for a directory, or to directory= for a direction"
        )


def _check_single_valued(
    columns: dict[str, FactorizedColumn],
    image: FactorizedColumn,
    roles: ColumnRoles,
    locate: RowLocator,
) -> None:
    """Reject an image under two sequences, or two detectors unless their column is requested."""
    for role in ("sequence", "detector"):
        for name in roles.by_role.get(role, ()):
            key = get_attribute_key(name)
            if role == "detector" and is_named(key, roles.attribute_keys):
                continue
            if not (rows := _find_varying_rows(column := columns[name], image)).size:
                continue
            code = image.codes[rows[0]]
            codes = dict.fromkeys(column.codes[image.codes == code].tolist())
            values = [value for index in codes if (value := column.values[index]) != ""]
            hint = (
                f"If these are different images, set {roles.option} to directory={name.strip()}"
                "; if not, to sequence="
                if role == "sequence"
                else f"Select one with where (--where {shlex.quote(f'{key}={values[0]}')}), or set "
                f"{roles.option} to detector= to score all rows as one detector's"
            )
            raise InputError(
                f"{locate(rows[0])}: image {format_value(image.values[code])} occurs with "
                f"{format_list(values[:2])} in the column {format_value(name)}. {hint}"
            )


def _build_conflict_error(
    location: str, column_names: list[str], role: str, roles: ColumnRoles
) -> InputError:
    return InputError(
        f"{location}: the columns {format_list(column_names)} do not name the same {role}. "
        f"{roles.format_selection_hint(role)}"
    )


def find_first_rows(codes: Ints, rows: Ints) -> Ints:
    """Return the first of `rows` that has each code, in ascending order of code."""
    first_rows: Ints = np.full(codes.max(initial=-1) + 1, -1)
    first_rows[codes[::-1]] = rows[::-1]
    return first_rows[first_rows >= 0]


def find_key_validation_rows(codes: Ints, box_rows: Ints) -> Ints:
    """Return the rows on which this module depends: each key's first row, and its first box.

    `codes` identifies each row's combination of the image columns, or of the class columns.
    """
    rows = find_first_rows(codes, np.arange(len(codes)))
    if len(box_rows) == len(codes):
        return rows
    return np.concatenate([rows, find_first_rows(codes.take(box_rows), box_rows)])

"""Copy a caller's lists and arrays into columns of a validated type and shape."""

import os
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detection_eval.exceptions import InputError, format_value

from .arrays import Array, Bools, Floats, Ints, factorize, find_run_offsets

_MAX_EXACT_INTEGER = 2**53  # float64 rounds larger integers.
_MAX_FLOAT = float(np.finfo(np.float64).max)


def to_array(name: str, values: ArrayLike, dtype: Any) -> Array:
    try:
        return np.array(values, dtype, order="C")
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        reason = (
            "is ragged, or cannot be read as an array"
            if dtype is None
            else "is not a regular array of numbers"
        )
        raise InputError(f"{name} {reason}: {error}") from None


def _check_shape(name: str, shape: tuple[int, ...], row_count: int | None) -> None:
    if len(shape) != 1 or row_count not in (None, *shape):
        expected = "one dimension" if row_count is None else f"({row_count},), one value per box"
        raise InputError(f"{name} has shape {shape}; expected {expected}")


def to_box_array(name: str, values: ArrayLike) -> Floats:
    column = to_array(name, values, np.float64)
    if column.size and (column.ndim != 2 or column.shape[1] != 4):
        raise InputError(f"{name} has shape {column.shape}; expected (boxes, 4)")
    return column.reshape(-1, 4)


def to_float_array(name: str, values: ArrayLike, row_count: int | None) -> Floats:
    column = to_array(name, values, np.float64)
    _check_shape(name, column.shape, row_count)
    return column


def to_flag_array(name: str, values: ArrayLike, row_count: int) -> Bools:
    column = to_float_array(name, values, row_count)
    if (invalid := np.flatnonzero((column != 0) & (column != 1))).size:
        raise InputError(f"{name}, row {invalid[0]}: {column[invalid[0]]:g} is neither 0 nor 1")
    return column.astype(bool)


def to_size_array(values: ArrayLike) -> Floats:
    """Convert to (width, height) rows. The 0 or -1 that tools write for unknown becomes NaN."""
    column = to_array("image sizes", values, np.float64).reshape(-1, 2)
    column[~(np.isfinite(column) & (column > 0)).all(axis=1)] = np.nan
    return column


def factorize_ids(
    name: str, values: Any, row_count: int | None = None
) -> tuple[list[int | str], Ints]:
    """Return the distinct ids in a column, and each row's index in them. Integers are sorted."""
    if isinstance(values, Iterator | KeysView | ValuesView):
        values = list(values)
    if isinstance(values, str | Set | Mapping):
        raise InputError(f"{name} is a {type(values).__name__}; expected a list or an array")
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        _check_shape(name, (len(values),), row_count)
        return _factorize_objects(name, values)
    column = to_array(name, values, None)
    _check_shape(name, column.shape, row_count)
    if column.dtype.kind not in "biuf":
        # In a list with any string, NumPy would convert the numbers and NaN to strings.
        objects = values if isinstance(values, list | tuple) else column.tolist()
        return _factorize_objects(name, objects)
    if column.dtype.kind == "f":
        is_integral: Bools = (np.abs(column) < _MAX_EXACT_INTEGER) & (column == np.round(column))
        if (invalid := np.flatnonzero(~is_integral)).size:
            raise InputError(f"{name}, row {invalid[0]}: {column[invalid[0]]:g} is not an integer")
        column = column.astype(np.int64)
    return factorize_integers(column)


def normalize_id(value: Any) -> int | str | None:
    """Convert `value` to an integer or a non-empty string, or return None."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bytes | os.PathLike):
        value = os.fsdecode(value)
    if isinstance(value, str):
        return value if value.strip() else None
    is_integral = (
        isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
    )
    return int(value) if is_integral or isinstance(value, int) else None


def _factorize_objects(name: str, values: Sequence[Any]) -> tuple[list[int | str], Ints]:
    try:
        distinct, codes = factorize(values)
    except TypeError:
        raise InputError(f"{name} is ragged; expected one integer or string for each box") from None
    ids: list[Any] = [v if type(v) is str and v.strip() else normalize_id(v) for v in distinct]
    if None in ids:
        raise InputError(
            f"{name}, row {(codes == ids.index(None)).argmax()}: "
            f"{format_value(distinct[ids.index(None)])} is neither an integer nor a non-empty "
            "string"
        )
    if ids == distinct and set(map(type, distinct)) == {str}:
        return ids, codes
    if str in map(type, ids):
        numbers = {str(value): value for value in ids if isinstance(value, int)}
        merged, new_codes = factorize([numbers.get(value, value) for value in ids])  # 7 is "7".
    else:
        merged, new_codes = factorize_integers(np.array(ids, object))
    return merged, new_codes.take(codes)


def factorize_integers(column: Array) -> tuple[list[int | str], Ints]:
    """Return `np.unique` and its inverse, with fast paths for dense values and for runs."""
    if column.dtype.kind == "i" and column.size:
        min_value, max_value = int(column.min()), int(column.max())
        if max_value - min_value <= len(column):
            shifted = np.subtract(column, min_value, dtype=np.int64)
            is_present = np.zeros(max_value - min_value + 1, bool)
            is_present[shifted] = True
            codes = np.cumsum(is_present, dtype=np.int32) - np.int32(1)
            return [*(np.flatnonzero(is_present) + min_value).tolist()], codes.take(shifted)
    run_offsets = find_run_offsets(column)
    values, inverse = np.unique(column.take(run_offsets[:-1]), return_inverse=True)
    return list(map(int, values.tolist())), inverse.astype(np.int32).repeat(np.diff(run_offsets))


def find_out_of_range_rows(values: Floats, limit: float = _MAX_FLOAT) -> Ints:
    """Find the rows of a 2-D array that hold NaN or a magnitude above `limit`."""
    if not values.size or -limit <= values.min() <= values.max() <= limit:
        return np.zeros(0, np.int64)
    is_valid: Bools = np.abs(values) <= limit
    return np.flatnonzero(~is_valid.all(axis=1))


def check_numbers(
    values: Floats,
    fields: Sequence[str],
    locate: Callable[[int], str],
    limit: float = _MAX_FLOAT,
) -> None:
    """Reject NaN, infinity and magnitudes above `limit`. `values` has one column per field."""
    if not (rows := find_out_of_range_rows(values, limit)).size:
        return
    row = int(rows[0])
    column = find_out_of_range_rows(values[row, :, None], limit)[0]
    value = values[row, column]
    reason = f"past the limit of {limit:g}" if np.isfinite(value) else "not a finite number"
    text = "NaN" if np.isnan(value) else f"{value:g}"
    raise InputError(
        f"{locate(row)}: {fields[column]} is {text}, {reason}; correct or remove the box"
    )

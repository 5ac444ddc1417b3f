"""Convert columns between NumPy and Arrow, and parse numbers and flags from text.

`pa.array` and `Array.to_numpy` import pandas if it is installed, which takes longer than a small
evaluation, so conversions use raw buffers. In each parser, `locate(index)` returns the file
location and field name of a value, for error messages.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from detection_eval._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from detection_eval.exceptions import InputError, format_value

NUMBER_PATTERN = (
    r"[-+−]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?(?i:nan|inf|infinity)"  # noqa: RUF001
)
_THOUSANDS = r"^[-+−]?[1-9][0-9]{0,2}"  # noqa: RUF001
_FLAGS = dict.fromkeys(("", "0", "0.0", "0,0", "false", "no", "unspecified"), False)
_FLAGS |= dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True)
is_number = re.compile(NUMBER_PATTERN).fullmatch


def to_numpy(column: pa.Array, dtype: Any) -> Array:
    """Return a read-only view of a numeric column without nulls."""
    if not len(column):
        return np.zeros(0, dtype)
    return np.frombuffer(
        column.buffers()[1], dtype, len(column), column.offset * np.dtype(dtype).itemsize
    )


def from_numpy(values: Array) -> pa.Array:
    """Wrap a one-dimensional array, without a copy if it is contiguous and not boolean."""
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_utf8_buffer(data: bytes, offsets: Ints) -> pa.Array:
    """Wrap the UTF-8 strings between consecutive `offsets` of `data`, without a copy."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def from_texts(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    return from_utf8_buffer(
        b"".join(encoded), compute_offsets(np.fromiter(map(len, encoded), int, len(encoded)))
    )


def to_bools(column: pa.Array) -> Bools:
    return to_numpy(column.cast(pa.uint8()), np.bool_).copy()


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Return a chunked column as one array."""
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def match_pattern(texts: pa.Array, pattern: str) -> Array:
    """Return a mask of the strings that contain a match of the regular expression."""
    return to_bools(pc.match_substring_regex(texts, pattern))


def factorize_texts(texts: pa.Array) -> tuple[list[str], Ints]:
    """Return the distinct strings in order of first appearance, and each string's index there."""
    encoded = texts.dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices, np.int32)


def may_contain(texts: pa.Array, character: str) -> bool:
    """Return False if no string contains an ASCII `character`, from one scan of the buffer."""
    data = texts.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord(character)).any())


def parse_numbers(texts: pa.Array, locate: Callable[[int], str]) -> Floats:
    """Parse strings as floats. Raise `InputError` for the first that is not a number."""
    with suppress(pa.ArrowInvalid):
        return to_numpy(texts.cast(pa.float64()), np.float64)
    texts = normalize_decimal_separator(texts, locate)
    with suppress(pa.ArrowInvalid):
        return to_numpy(texts.cast(pa.float64()), np.float64)
    if not (is_valid := match_pattern(texts, f"^(?:{NUMBER_PATTERN})$")).all():
        index = int(is_valid.argmin())
        problem = (
            f"{format_value(text)}, not a number" if (text := texts[index].as_py()) else "missing"
        )
        raise InputError(f"{locate(index)} is {problem}; correct or remove it")
    for pattern, replacement in (("−", "-"), ("^[+]", "")):  # noqa: RUF001
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return to_numpy(texts.cast(pa.float64()), np.float64)


def normalize_decimal_separator(
    texts: pa.Array, locate: Callable[[int], str], *, expect_commas: bool = False
) -> pa.Array:
    """Trim strings, and rewrite numbers with a decimal point and no thousands separator.

    The other values determine how `1,234` is read; if they do not, `InputError` is raised. With
    `expect_commas`, a value such as `12,345` is itself evidence of a decimal comma.
    """
    texts = pc.utf8_trim_whitespace(texts)
    if not may_contain(texts, ","):
        return texts
    has_comma = match_pattern(texts, r"^[-+−]?[0-9]*,[0-9]*(?:[eE][-+]?[0-9]+)?$")  # noqa: RUF001
    is_ambiguous = match_pattern(texts, f"{_THOUSANDS},[0-9]{{3}}$")
    has_decimal_comma = (has_comma & ~is_ambiguous).any() or (
        expect_commas and match_pattern(texts, r"^-?[0-9]{2,},[0-9]+$").any()
    )
    if may_contain(texts, ".") and (has_point := match_pattern(texts, r"^[^,]*\.[0-9]")).any():
        if has_comma.any():
            is_ambiguous |= has_point & match_pattern(texts, rf"{_THOUSANDS}\.[0-9]{{3}}$")
    elif has_decimal_comma:
        is_ambiguous[:] = False
    if is_ambiguous.any():
        index = int(is_ambiguous.argmax())
        raise InputError(
            f"{locate(index)} is {format_value(texts[index].as_py())}, whose separator could "
            "be for thousands or decimals. Write numbers with a decimal point and no thousands "
            "separator"
        )
    if may_contain(texts, "."):
        for group_separator, decimal_separator in (",.", ".,"):
            is_grouped = match_pattern(
                texts, f"{_THOUSANDS}(?:[{group_separator}][0-9]{{3}})+[{decimal_separator}][0-9]+$"
            )
            texts = _replace_where(texts, is_grouped, group_separator, "")
            has_comma |= is_grouped
    return _replace_where(texts, has_comma, ",", ".")


def _replace_where(texts: pa.Array, mask: Bools, old: str, new: str) -> pa.Array:
    if not mask.any():
        return texts
    return pc.if_else(from_numpy(mask), pc.replace_substring(texts, old, new), texts)


def parse_floats(texts: Sequence[str], locate: Callable[[int], str]) -> Floats:
    """Parse Python strings as floats. PyArrow is loaded only if `float` rejects one."""
    try:
        return np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return parse_numbers(from_texts(texts), locate)


def parse_flags(tokens: Sequence[str], codes: Ints, locate: Callable[[int], str]) -> Bools:
    """Return each row's flag, from the distinct `tokens` and each row's index among them."""
    flags = [_FLAGS.get(token.strip().lower()) for token in tokens]
    if None in flags:
        invalid_code = flags.index(None)
        location = locate(int((codes == invalid_code).argmax()))
        raise InputError(f"{location} is {format_value(tokens[invalid_code])}; expected 0 or 1")
    flag_by_code: Bools = np.array(flags, bool)
    return flag_by_code[codes]


def parse_size(text: str | None) -> float:
    """Parse an image's width or height. Return 0, for unknown, if it is not a number."""
    try:
        return float(text or "")
    except ValueError:
        return 0  # Only normalized coordinates need the size, and they are then rejected.

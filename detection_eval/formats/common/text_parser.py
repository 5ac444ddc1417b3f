"""Tokenize text annotation files, and infer whether a row's score is first or last.

Files are concatenated into chunks of about a megabyte, which Arrow tokenizes in parallel.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detection_eval._utils.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    find_run_offsets,
)
from detection_eval._utils.files import decode_text, read_bytes
from detection_eval._utils.progress import track_progress
from detection_eval._utils.threads import map_threads
from detection_eval.data.catalogs import concatenate_factorized
from detection_eval.exceptions import InputError, format_value
from detection_eval.geometry.boxes import compute_corners

from . import arrow
from .headers import is_header

_CHUNK_BYTES = 1 << 20
# A data row has at least a key and four coordinates.
_MIN_FIELD_COUNT = 5
# Titles and headers are searched row by row in Python, so only at the start of a file.
_MAX_HEADER_LINES = 10
# Unclipped detections extend past the image border by up to this ratio of its size.
_OVERSHOOT = 0.02
# The ratio of boxes that may extend further if the column order is correct.
_MAX_OUTSIDE_RATIO = 0.02
# A wrong column order puts over this many times as many boxes outside the image as the right one.
_MIN_OUTSIDE_FACTOR = 2
# Scores are probabilities or percentages.
_MAX_SCORE = 100
# Above this, a value is a pixel coordinate or a track id, not a normalized value that overshoots.
MAX_NORMALIZED_VALUE = 2
# A row structure is inferred from this many rows, so that the cost does not grow with the input.
SAMPLE_ROW_COUNT = 1000
# A line that ends in space-separated numbers. Its commas are decimal separators or part of a name.
_TRAILING_NUMBERS = rf"(?:\s+(?:{arrow.NUMBER_PATTERN})){{3}}(?:\s+[A-Za-z]+)?\s*$"


@dataclass(frozen=True)
class RowLocations:
    """The file and line of each row."""

    paths: Sequence[str]
    file: Ints
    line: Ints

    def __call__(self, row: int) -> str:
        return f"{self.paths[self.file[row]]}, line {self.line[row]}"

    def take(self, rows: Ints | Bools) -> RowLocations:
        return RowLocations(self.paths, self.file[rows], self.line[rows])

    @staticmethod
    def join(parts: Sequence[RowLocations]) -> RowLocations:
        file, line = zip(*((part.file, part.line) for part in parts), strict=True)
        return RowLocations(parts[0].paths, np.concatenate(file), np.concatenate(line))


@dataclass(frozen=True)
class TokenRows:
    """Tokenized lines. Row `i` is `tokens[first[i] : first[i] + width[i]]`."""

    tokens: pa.Array
    first: Ints
    width: Ints
    locations: RowLocations

    def __len__(self) -> int:
        return len(self.first)

    def take(self, rows: Ints | Bools) -> TokenRows:
        return TokenRows(self.tokens, self.first[rows], self.width[rows], self.locations.take(rows))

    def get_column(self, position: int) -> pa.Array:
        """Return each row's token at `position`, which counts from the end if negative."""
        token_indices = self.first + (position if position >= 0 else self.width + position)
        return self.tokens.take(arrow.from_numpy(token_indices))

    def get_row(self, row: int) -> list[str]:
        tokens: list[str] = self.tokens[
            self.first[row] : self.first[row] + self.width[row]
        ].to_pylist()
        return tokens

    def require(self, fields: Sequence[str]) -> None:
        """Raise `InputError` if a row has fewer tokens than `fields`."""
        if (short_rows := np.flatnonzero(self.width < len(fields))).size:
            tokens = self.get_row(int(short_rows[0]))
            hint = "Complete or remove the line"
            if "score" in fields and (self.width == len(fields) - 1).all():
                hint = "No row has a score. If this is the ground truth, pass it first"
            raise InputError(
                f"{self.locations(int(short_rows[0]))}: {format_value(' '.join(tokens))} has "
                f"{len(tokens)} of the {len(fields)} fields `{' '.join(fields)}`. {hint}"
            )

    def parse_numbers(self, position: int, fields: Sequence[str]) -> Floats:
        """Parse one number per field, starting at `position`. The shape is (rows, fields)."""
        first = self.first + (position if position >= 0 else self.width + position)
        tokens = self.tokens.take(
            arrow.from_numpy((first[:, None] + np.arange(len(fields))).ravel())
        )

        def describe(index: int) -> str:
            return f"{self.locations(index // len(fields))}: {fields[index % len(fields)]}"

        return arrow.parse_numbers(tokens, describe).reshape(-1, len(fields))

    def get_leading_text(self, trailing_count: int | Ints) -> pa.Array:
        """Join each row's tokens, except the last `trailing_count`, into a name with spaces."""
        counts = self.width - trailing_count
        if (counts == 1).all():
            return self.get_column(0)
        tokens = self.tokens.take(arrow.from_numpy(concatenate_ranges(self.first, counts)))
        names = pa.LargeListArray.from_arrays(arrow.from_numpy(compute_offsets(counts)), tokens)
        return pc.binary_join(names, arrow.from_utf8_buffer(b" ", np.arange(2))[0])


class _LineSpan(NamedTuple):
    """Consecutive complete lines of one file."""

    file: int
    first_line: int
    data: bytes


def map_rows[Parsed](
    paths: Sequence[str], parse: Callable[[TokenRows], Parsed], fields: Sequence[str] = ()
) -> list[Parsed]:
    """Call `parse` on each chunk of rows, at least once, and return the results in file order.

    Blank lines, comments, titles and headers are skipped. A header must agree with `fields`.
    """
    chunks = list(_read_chunks(paths))
    parsed = map_threads(lambda chunk: parse(_tokenize_chunk(chunk, paths, fields)), chunks)
    return list(track_progress(parsed, "Parsing text", len(chunks)))


def _read_chunks(paths: Sequence[str]) -> Iterator[list[_LineSpan]]:
    chunk: list[_LineSpan] = []
    size = 0
    for file, path in enumerate(track_progress(paths, "Reading text files", len(paths))):
        data = read_bytes(path)
        if not data.isascii() or b"\0" in data:
            # Arrow splits on ASCII whitespace only, so replace no-break spaces and the like.
            data = re.sub(r"[^\S\r\n]|\ufeff", " ", decode_text(data, path)).encode()
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        start, line = 0, 1
        while start < len(data):
            stop = data.find(b"\n", start + _CHUNK_BYTES) + 1 or len(data)
            lines = data[start:stop]
            chunk.append(_LineSpan(file, line, lines if lines.endswith(b"\n") else lines + b"\n"))
            if stop < len(data):
                line += lines.count(b"\n")
            size, start = size + len(lines), stop
            if size >= _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
    yield chunk


def _tokenize_chunk(
    chunk: list[_LineSpan], paths: Sequence[str], fields: Sequence[str]
) -> TokenRows:
    data = b"".join(span.data for span in chunk)
    line_offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
    lines = arrow.from_utf8_buffer(data, line_offsets)
    if any(separator in data for separator in (b",", b";", b"|", b'"')):
        lines = _replace_separators(lines)
    lines = pc.ascii_trim_whitespace(lines)
    token_lists = pc.ascii_split_whitespace(lines)
    first = arrow.to_numpy(token_lists.offsets, np.int32).astype(np.int64)

    span_offsets = compute_offsets(np.array([len(span.data) for span in chunk], int))
    line_counts = np.diff(np.searchsorted(line_offsets, span_offsets))
    file = np.repeat(np.array([span.file for span in chunk], np.int32), line_counts)
    first_lines = np.array([span.first_line for span in chunk], int)
    line = concatenate_ranges(first_lines, line_counts).astype(np.int32)
    rows = TokenRows(
        token_lists.values, first[:-1], np.diff(first), RowLocations(paths, file, line)
    )
    is_data = arrow.to_numpy(pc.binary_length(lines), np.int64) > 0
    if b"#" in data:
        is_row_with_hash = arrow.match_pattern(lines, rf"^#[^\s#].*{_TRAILING_NUMBERS}")
        is_data &= ~arrow.match_pattern(lines, "^#") | is_row_with_hash
    return _drop_headers(rows if is_data.all() else rows.take(is_data), fields)


def _replace_separators(lines: pa.Array) -> pa.Array:
    has_other_separator = pc.match_substring_regex(lines, rf"[;|]|{_TRAILING_NUMBERS}")
    has_comma_and_space = pc.match_substring_regex(lines, r"\d,\s+[-+.\d]")
    is_comma_separated = pc.or_(pc.invert(has_other_separator), has_comma_and_space)
    lines = pc.if_else(is_comma_separated, pc.replace_substring(lines, ",", " "), lines)
    # An empty field disappears here, but its row is then rejected for having too few fields.
    lines = pc.replace_substring_regex(lines, r'(^|[\s,;|])"([^"]*)"', r"\1\2")
    is_space_separated = pc.match_substring_regex(lines, rf"[^;|\s]{_TRAILING_NUMBERS}")
    return pc.if_else(is_space_separated, lines, pc.replace_substring_regex(lines, "[;|]", " "))


def _are_data_rows(rows: TokenRows) -> Bools:
    """Test for a numeric next-to-last token, which data rows have even if they end in a flag."""
    next_to_last = rows.tokens.take(arrow.from_numpy(rows.first + np.maximum(rows.width - 2, 0)))
    is_number = arrow.match_pattern(next_to_last, f"^(?:{arrow.NUMBER_PATTERN})$")
    return is_number & (rows.width >= _MIN_FIELD_COUNT)


def _is_title(tokens: list[str], keys: Collection[str]) -> bool:
    """Distinguish a title from a corrupt row. `keys` are the first tokens of the data rows."""
    is_number = [arrow.is_number(token) is not None for token in tokens]
    # A corrupt box repeats one token, as in `None None None None`.
    is_corrupt = len(tokens) >= _MIN_FIELD_COUNT and len(set(tokens[-4:])) == 1
    has_row_prefix = tokens[0] in keys or (any(is_number[1:2]) and "." in tokens[1])
    return not (has_row_prefix or is_corrupt or sum(is_number) >= 2)


def _drop_headers(rows: TokenRows, fields: Sequence[str]) -> TokenRows:
    """Drop the title and header lines that precede each file's first data row."""
    file_offsets = find_run_offsets(rows.locations.file)
    first_rows = rows.take(file_offsets[:-1])
    files_with_headers = np.flatnonzero(~_are_data_rows(first_rows))
    if not files_with_headers.size:
        return rows
    is_data = np.ones(len(rows), bool)
    keys = set(arrow.factorize_texts(rows.take(_are_data_rows(rows)).get_column(0))[0])
    starts, stops = file_offsets[files_with_headers], file_offsets[files_with_headers + 1]
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        for row in range(start, min(stop, start + _MAX_HEADER_LINES)):
            tokens = rows.get_row(row)
            if not is_header(tokens, fields, rows.locations(row)) and (
                row + 1 == stop or not _is_title(tokens, keys)
            ):
                break
            is_data[row] = False
    return rows.take(is_data)


@dataclass(frozen=True)
class KeyedRows:
    """Rows that consist of a key (a class or an image), numbers and an optional flag."""

    keys: list[str]
    key: Ints
    numbers: Floats
    flagged: Bools
    locations: RowLocations = field(repr=False)

    @staticmethod
    def join(parts: Sequence[KeyedRows]) -> KeyedRows:
        return KeyedRows(
            *concatenate_factorized([(part.keys, part.key) for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.flagged for part in parts]),
            RowLocations.join([part.locations for part in parts]),
        )


def read_keyed_rows(
    paths: Sequence[str], fields: Sequence[str], flag: str | None = None
) -> KeyedRows:
    """Read rows whose `fields` are a key and numbers, optionally followed by the token `flag`."""
    number_count = len(fields) - 1

    def parse(rows: TokenRows) -> KeyedRows:
        flagged = np.zeros(len(rows), bool)
        if flag and (rows.width > len(fields)).any():
            flagged = arrow.match_pattern(rows.get_column(-1), f"^(?i:{flag})$")
            rows = replace(rows, width=rows.width - flagged)
        rows.require(fields)
        numbers = rows.parse_numbers(-number_count, fields[1:])
        keys, codes = arrow.factorize_texts(rows.get_leading_text(number_count))
        return KeyedRows(keys, codes, numbers, flagged, rows.locations)

    return KeyedRows.join(map_rows(paths, parse, fields))


class ScorePosition(Enum):
    """The positions of the score that are consistent with rows of five numbers."""

    FIRST = auto()
    LAST = auto()
    EITHER = auto()
    NEITHER = auto()


def are_inside_image(coordinates: Floats, box_format: str) -> bool:
    """Test whether nearly all normalized boxes in `box_format` lie within the image."""
    return _count_outside(coordinates, box_format) <= _MAX_OUTSIDE_RATIO * len(coordinates)


def infer_score_position(numbers: Floats, box_format: str) -> ScorePosition:
    """Infer the score's position in normalized rows by counting the boxes outside the image."""
    outside_if_first = _count_outside(numbers[:, 1:], box_format)
    if _count_outside(numbers[:, :4], box_format) > _MIN_OUTSIDE_FACTOR * outside_if_first:
        return ScorePosition.FIRST
    if are_inside_image(numbers[:, :4], box_format):
        is_ambiguous = are_inside_image(numbers[:, 1:], box_format)
        return ScorePosition.EITHER if is_ambiguous else ScorePosition.LAST
    return ScorePosition.NEITHER


def check_score_is_first(
    numbers: Floats,
    locations: RowLocations,
    box_format: str,
    source: object,
    format_name: str,
    *,
    is_order_fixed: bool = False,
) -> None:
    """Reject rows whose score is probably last or, unless `is_order_fixed`, may be last."""
    if not len(numbers) or not np.isfinite(numbers).all():
        return  # Rejected later, by field and value.
    is_normalized = box_format.startswith("rel-")
    if is_normalized and np.median(numbers[:SAMPLE_ROW_COUNT, 1:4]) <= MAX_NORMALIZED_VALUE:
        position = infer_score_position(numbers, box_format)
    else:
        position = _locate_score_among_pixels(numbers, box_format)
    if position is ScorePosition.FIRST or (position is ScorePosition.EITHER and is_order_fixed):
        return
    if position is ScorePosition.EITHER:
        reason = "the rows are valid with the score first and with the score last"
    elif is_normalized:
        reason = (
            f"with the score first, many {box_format} boxes would be inverted or leave the "
            "image, so the score may be last"
        )
    else:
        reason = (
            f"the score would be up to {numbers[:, 0].max():g}, and the last column looks like "
            "the scores"
        )
    key = "image" if format_name == "devkit" else "class"
    score_last_hint = (
        "move the score before the box"
        if format_name == "devkit" or numbers[:, 4].max() > 1  # YOLO's scores are not percentages.
        else f"set format and box_format (--format yolo --box-format {box_format})"
    )
    raise InputError(
        f"{locations(0)}: {reason}. For `{key} box score`, {score_last_hint}. For `{key} score "
        f"box` in {source}, set format (--format {format_name})"
    )


def _locate_score_among_pixels(numbers: Floats, box_format: str) -> ScorePosition:
    first, last = numbers[:, 0], numbers[:, 4]
    if first.max() <= 1 or last.min() < 0 or last.max() > _MAX_SCORE:
        return ScorePosition.FIRST
    if last.max() <= 1 < numbers[:, 1:4].max():
        return ScorePosition.LAST
    left, top, right, bottom = compute_corners(numbers[:, :4], box_format)
    is_decimal = (numbers % 1 != 0).any(axis=0)
    is_only_first_decimal = is_decimal[0] and not is_decimal[1:].any()
    is_inverted = ((left > right) | (top > bottom)).any()
    return ScorePosition.FIRST if is_inverted or is_only_first_decimal else ScorePosition.EITHER


def _count_outside(coordinates: Floats, box_format: str) -> int:
    with np.errstate(all="ignore"):
        left, top, right, bottom = compute_corners(coordinates, box_format)
    outside = (np.minimum(left, top) < -_OVERSHOOT) | (np.maximum(right, bottom) > 1 + _OVERSHOOT)
    return int(np.count_nonzero(outside | (left > right) | (top > bottom)))

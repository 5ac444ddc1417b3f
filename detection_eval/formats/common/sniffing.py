"""Classify tables and text files from their first few kilobytes."""

import csv
import re
from collections.abc import Iterable
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from detection_eval._utils.files import read_head
from detection_eval.formats.base import HEAD_SIZE

from .headers import group_columns_by_role, is_open_images

UNSIGNED_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:e\+\d+)?", re.IGNORECASE)
_FOUR_NUMBERS = re.compile(r"(?:(?<!\S)[-+\N{MINUS SIGN}]?\.?\d[\d.]*(?:[eE][-+]?\d+)?(?: |$)){4}")
_MIN_HEADER_ROLES = 3  # A title or a data row may match one or two column names by chance.
# These bound the cost of detection.
_MAX_TITLE_LINES = 30
_MAX_SAMPLE_FILES = 16
_MAX_SAMPLE_ROWS = 20
_TEXT_HEAD_SIZE = 1 << 14


class Header(NamedTuple):
    lines_above: int
    separator: str
    column_names: list[str]


def find_table_header(text: str) -> Header | None:
    """Find the line that names a table's columns, which may follow titles and empty rows."""
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_MAX_TITLE_LINES)[:_MAX_TITLE_LINES]
    for index, line in enumerate(lines):
        for separator in ",;\t|":
            rows = csv.reader([line[:HEAD_SIZE]], delimiter=separator, skipinitialspace=True)
            column_names = next(rows, [])
            if len(group_columns_by_role(column_names)) >= _MIN_HEADER_ROLES:
                return Header(index, separator, column_names)
    return None


def is_image_labels(text: str) -> bool:
    """Test whether `text` starts an Open Images table of image-level labels, without boxes."""
    header = find_table_header(text)
    if header is None or not is_open_images(header.column_names):
        return False
    return group_columns_by_role(header.column_names).keys() == {"image", "class", "score"}


def is_kaggle(text: str) -> bool:
    """Test whether `text` starts a Kaggle submission, with a PredictionString column."""
    return re.match(r'\s*"?\w+"?\s*[,;\t]\s*"?(?i:prediction_?string)', text) is not None


def sample_rows(paths: Iterable[str]) -> list[list[str]]:
    """Return the tokens of the first numeric rows of the first few text files that have any."""
    files = filter(None, map(_sample_file, paths))
    return [row for rows in islice(files, _MAX_SAMPLE_FILES) for row in rows]


def _sample_file(path: str) -> list[list[str]]:
    text = read_head(path, _TEXT_HEAD_SIZE)
    lines = text.splitlines()
    if len(text) == _TEXT_HEAD_SIZE and len(lines) > 1:
        lines.pop()  # It may be truncated.
    rows = filter(_is_numeric_row, map(_tokenize, lines))
    return list(islice(rows, _MAX_SAMPLE_ROWS))


def _is_numeric_row(tokens: list[str]) -> bool:
    return sum(token.rstrip(")")[-1:].isdigit() for token in tokens) >= 4


def has_box_fields(tokens: list[str]) -> bool:
    """Test whether four consecutive `tokens` are numbers."""
    return _FOUR_NUMBERS.search(" ".join(tokens)) is not None


def contains_boxes(path: str | Path) -> bool:
    """Test whether a text file starts with rows of boxes, after any titles and comments."""
    rows = filter(None, map(_tokenize, read_head(path, _TEXT_HEAD_SIZE).splitlines()))
    is_box = list(dropwhile(lambda flag: not flag, map(has_box_fields, rows)))
    return 2 * sum(is_box) >= max(len(is_box), 1)


def _tokenize(line: str) -> list[str]:
    if re.match(r"\s*#(?![^\s#])", line):  # A comment, but `#1` may be a name.
        return []
    line = re.sub(r'[;|"]|,\s', " ", line)
    # If the row has a class and a box without splitting at commas, they are decimal separators.
    if len(tokens := line.split()) >= 5:
        return [token.replace(",", ".") for token in tokens]
    return line.replace(",", " ").split()

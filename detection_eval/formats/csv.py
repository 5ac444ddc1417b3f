"""Read CSV and TSV files as programs and spreadsheets save them, and write CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.csv as arrow_csv

from detection_eval._utils.arrays import Array
from detection_eval._utils.files import decode_text, read_bytes
from detection_eval.data.attribute_columns import Attributes
from detection_eval.data.catalogs import Images, get_stem
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.geometry.base import RowLocator
from detection_eval.geometry.boxes import BOX_FIELDS, get_coordinate_order
lazy from detection_eval._utils.text_tables import escape_formula

from .base import Capability, Columns, Confidence, Format, ReadOptions, Tables, Trait, Writer
from .common.headers import ATTRIBUTE_PREFIX, BOX_ROLES, NUMERIC_ROLES, get_attribute_key, get_role
from .common.sniffing import Header, find_table_header
lazy from .common import arrow
lazy from .common.writing import build_size_records, iterate_rows, list_image_names
lazy from .dataframe.reader import TableParser
lazy from .dataframe.roles import ColumnRoles, format_columns_option, is_row_id

_SEPARATORS = "\t;|,"  # The comma is last, since it may be a decimal separator.
_HEAD_SIZE = 1 << 16  # The header and any titles above it lie within this many bytes.
_TAIL_SIZE = 64  # Trailing whitespace is stripped from this many bytes, to avoid copying the file.
_BLOCK_SIZE = 1 << 22  # Arrow cannot parse a row that is longer than a block.
_MAX_FIELD_SIZE = 2**31 - 1  # The largest limit that the csv module accepts on every platform.
_COMMENT = re.compile(r'#(?:[\s#"]|$)')


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    parser = create_table_parser(source, options.columns, options.attribute_keys, detections=False)
    return replace(parser.build_ground_truth(options), has_row_numbers=False)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    parser = create_table_parser(source, options.columns, options.attribute_keys, detections=True)
    return replace(parser.build_detections(options), has_row_numbers=False)


def create_table_parser(
    path: Path,
    columns: Columns | None,
    attribute_keys: frozenset[str] = frozenset(),
    *,
    detections: bool,
) -> TableParser:
    """Read the columns that have a role or are among `attribute_keys`, as text."""
    data = read_utf8(path)
    option = format_columns_option(detections=detections)
    if isinstance(columns, tuple):
        header = _build_header(data, columns, path, option)
    else:
        header = _find_header(data, columns or {}, path, option)
    assignments = columns if isinstance(columns, dict) else None
    roles = ColumnRoles(
        header.column_names,
        assignments,
        str(path),
        detections=detections,
        attribute_keys=attribute_keys,
    )
    roles.check_keys()
    table, locate = parse_table(
        path, data, header, roles, has_header=not isinstance(columns, tuple)
    )
    return TableParser(table, roles, locate)


def read_utf8(path: Path) -> bytes:
    """Read a file that must be UTF-8, without a byte order mark."""
    data = read_bytes(path)
    return data if data.isascii() and b"\0" not in data else decode_text(data, path).encode()


def parse_table(
    path: Path, data: bytes, header: Header, roles: ColumnRoles, *, has_header: bool = True
) -> tuple[pa.Table, RowLocator]:
    """Parse `roles.used_columns` as text. Return them, and a function that locates a row."""
    start, header_line = 0, b""
    if has_header:
        line_matches = re.finditer(rb"([^\r\n]*)(?:\r\n|\r|\n|\Z)", data)
        header_match = next(islice(line_matches, header.lines_above, None))
        start, header_line = header_match.end(1), header_match[1].strip()
    lines = CsvLines(path, memoryview(data)[start:], header, roles)
    header_line = header_line or header.separator.join(header.column_names).encode()
    if (table := _parse_if_regular(data, start, header_line, header, roles.used_columns)) is None:
        try:
            table = _parse_columns(
                memoryview(lines.normalize_rows()), header, roles.used_columns, has_quotes=True
            )
        except pa.ArrowInvalid as error:
            raise InputError(f"{path}: not valid CSV: {format_value(str(error), 200)}") from None
    if data.find(b'"' if header.separator == "," else b",", start) >= 0:
        table = _normalize_decimal_separators(table, lines, roles)
    return table, lines.locate


def _decode_head(data: bytes) -> str:
    return data[:_HEAD_SIZE].decode(errors="replace")


def split_head(data: bytes) -> Iterator[Header]:
    """Yield each non-blank line at the start of `data`, split at each possible separator."""
    head = _decode_head(data)
    separators = _SEPARATORS if any(separator in head for separator in _SEPARATORS) else " "
    for line_number, line in enumerate(re.split(r"\r\n|\r|\n", head)):
        for separator in () if _is_blank(line) else separators:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield Header(line_number, separator, fields)


def _find_header(data: bytes, assignments: dict[str, str], path: Path, option: str) -> Header:
    """Return the first line with recognized column names, or else with every assigned name."""
    names = set(assignments.values()) - {""}
    candidates = (
        line
        for line in (split_head(data) if names else ())
        if len(line.column_names) > 1 and names <= {name.strip() for name in line.column_names}
    )
    if (header := find_table_header(_decode_head(data)) or next(candidates, None)) is None:
        qualifier = f" with the columns {format_list(sorted(names))}" if names else ""
        raise InputError(
            f"{path}: no header{qualifier}. Set {option} to the name of every column, such as "
            "image,class,xmin,ymin,xmax,ymax, or, if there is a header, to assignments such as "
            "image=NAME,xmin=NAME"
        )
    return header


def _build_header(data: bytes, names: tuple[str, ...], path: Path, option: str) -> Header:
    """Build a header from `names`, with the separator that gives a row that many fields."""
    header = find_table_header(_decode_head(data))
    if header is not None and header.column_names != list(names):
        raise InputError(
            f"{path}, line {header.lines_above + 1} is a header, but {option} lists the columns "
            "of a table without one. Omit it, or use assignments such as score=NAME"
        )
    lines = list(split_head(data))
    widest = max(lines, key=lambda line: len(line.column_names), default=Header(0, ",", []))
    # A row may end in empty fields, after a trailing separator.
    matching = (
        line
        for line in lines
        if len(line.column_names) >= len(names)
        and _is_blank("".join(line.column_names[len(names) :]))
    )
    if (row := next(matching, None if lines else widest)) is None:
        raise InputError(
            f"{path}, line {widest.lines_above + 1} has "
            f"{format_count(len(widest.column_names), 'field')}, but {option} lists {len(names)}. "
            "List every column, with _ for one to skip"
        )
    return Header(0, row.separator, [name or "_" for name in names])


def _parse_if_regular(
    data: bytes, start: int, header_line: bytes, header: Header, used_columns: list[str]
) -> pa.Table | None:
    """Parse with Arrow alone. Return None unless each line after `start` is one row or empty."""
    has_quotes = data.find(b'"', start) >= 0
    if (
        data.find(header_line, start) >= 0
        or (data.find(b"#", start) >= 0 and re.compile(rb"(?:^|[\r\n]) *#").search(data, start))
        or (has_quotes and data.find(f'{header.separator} "'.encode(), start) >= 0)
    ):
        return None
    try:
        table = _parse_columns(
            memoryview(data)[start:], header, used_columns, has_quotes=has_quotes
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes:  # An unclosed quote consumes the lines that follow.
        line_end = b"\n" if data.find(b"\n", start) >= 0 else b"\r"
        stop = len(data) - len(tail := data[-_TAIL_SIZE:]) + len(tail.rstrip())
        if len(table) < data.count(line_end, start, stop) + (start == 0):
            return None
    return table


def _parse_columns(
    body: memoryview, header: Header, column_names: list[str], *, has_quotes: bool
) -> pa.Table:
    """Parse the columns `column_names` as text."""
    names = list(map(str, range(len(header.column_names))))
    included = [f"{header.column_names.index(name)}" for name in column_names]
    # An Arrow thread may destroy the reader after read_csv returns. Releasing a Python buffer or
    # callback there needs the GIL, which deadlocks during interpreter shutdown. So pass neither.
    stream = pa.BufferOutputStream()
    stream.write(body if len(body) else b"\n")
    table = arrow_csv.read_csv(
        pa.BufferReader(stream.getvalue()),
        arrow_csv.ReadOptions(column_names=names, block_size=_BLOCK_SIZE),
        arrow_csv.ParseOptions(delimiter=header.separator, newlines_in_values=has_quotes),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(included, pa.large_string()),
            include_columns=included,
            check_utf8=False,
        ),
    )
    return table.rename_columns(column_names)


def _normalize_decimal_separators(table: pa.Table, lines: CsvLines, roles: ColumnRoles) -> pa.Table:
    """Normalize all numeric columns together, since one file has one decimal separator."""
    column_names, row_count = table.column_names, len(table)
    numeric = sorted(
        column_names.index(name) for role in NUMERIC_ROLES for name in roles.by_role.get(role, ())
    )
    chunks = [chunk for index in numeric for chunk in table.column(index).chunks]
    if not any(arrow.may_contain(chunk, ",") for chunk in chunks):
        return table
    texts = arrow.normalize_decimal_separator(
        pa.concat_arrays(chunks),
        lambda i: f"{lines.locate(i % row_count)}: {column_names[numeric[i // row_count]].strip()}",
        expect_commas=lines.header.separator == ";",
    )
    for rank, index in enumerate(numeric):
        table = table.set_column(
            index, column_names[index], texts.slice(rank * row_count, row_count)
        )
    return table


def _is_blank(line: str) -> bool:
    return not line.strip(' \t\r\n,;|"\x1a')


class CsvLines:
    """Parses a file line by line. This is slow, so only irregular files and errors use it.

    `body` starts at the header's line terminator, or at the first row if there is no header.
    """

    def __init__(self, path: Path, body: memoryview, header: Header, roles: ColumnRoles) -> None:
        self.path, self.body, self.header = path, body, header
        role_by_name = {
            name: role for role, column_names in roles.by_role.items() for name in column_names
        }
        self.column_roles = list(map(role_by_name.get, header.column_names))
        self.column_count = max(
            index for index, name in enumerate(header.column_names, 1) if name.strip()
        )
        """The number of columns, excluding the unnamed ones after trailing separators."""

    def locate(self, row: int) -> str:
        """Return the file and line number of a row."""
        return self._locate_line(next(islice(self._iterate_rows(), row, None))[0])

    def normalize_rows(self) -> bytes:
        """Return only the rows, as CSV, each with as many fields as the header."""
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.header.separator)
        writer.writerows(fields for _, fields in self._iterate_rows())
        return text.getvalue().encode()

    def _locate_line(self, line_number: int) -> str:
        return f"{self.path}, line {line_number}"

    def _iterate_lines(self) -> Iterator[tuple[int, str]]:
        text = io.StringIO(str(self.body, "utf-8"), newline="")
        return enumerate(text, self.header.lines_above + 1)

    def _iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and fields, without comments and repeated headers."""
        separator, column_names = self.header.separator, self.header.column_names
        lines = self._iterate_lines()
        for line_number, line in lines:
            line = line.removeprefix("\ufeff")
            if "#" in line and self._is_comment(line_number, line.lstrip(" ")):
                continue
            if '"' in line:
                fields = self._parse_quoted_record(
                    line_number, chain([line], (next_line for _, next_line in lines))
                )
            else:
                fields = line.rstrip("\r\n").split(separator)
            if len(fields) != len(column_names) and _is_blank(line):
                continue
            if (
                fields[0] != column_names[0]
                or [field.lstrip(" ") for field in fields] != column_names
            ):
                yield line_number, fields

    def _iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        separator, width = self.header.separator, len(self.header.column_names)
        for line_number, fields in self._iterate_records():
            if len(fields) != self.column_count and not self._is_aligned(fields):
                raise InputError(
                    f"{self._locate_line(line_number)}: {format_value(separator.join(fields))} "
                    f"has {len(fields)} fields; expected {self.column_count}. Complete or remove "
                    f"the line, and quote any field that contains {format_value(separator)}"
                )
            yield line_number, fields[:width] + [""] * (width - len(fields))

    def _is_aligned(self, fields: list[str]) -> bool:
        """Return whether a row of another length differs only by empty fields."""
        if len(fields) < self.column_count:
            is_image = self.column_roles[0] == "image" and (
                fields[1:] or get_stem(fields[0]) != fields[0]
            )
            return bool(is_image) and _is_blank("".join(fields[1:]))
        is_last_required = self.column_roles[self.column_count - 1] in (
            *BOX_ROLES,
            "score",
            "class",
            "image",
        )
        if is_last_required and _is_blank("".join(fields[self.column_count :])):
            return True
        return self._has_uniform_width and _is_blank(
            "".join(fields[len(self.header.column_names) :])
        )

    @cached_property
    def _has_uniform_width(self) -> bool:
        return (
            len(
                {
                    len(fields)
                    for _, fields in self._iterate_records()
                    if len(fields) >= self.column_count
                }
            )
            == 1
        )

    def _parse_quoted_record(self, line_number: int, lines: Iterator[str]) -> list[str]:
        separator, limit = self.header.separator, csv.field_size_limit(_MAX_FIELD_SIZE)
        try:
            fields = next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        finally:
            csv.field_size_limit(limit)
        for field in fields:
            if "\n" in field or "\r" in field:
                line_break_count = len(re.findall(r"[\r\n]\s*", field.strip()))
                if 0 < line_break_count * (self.column_count - 1) <= field.count(separator):
                    raise InputError(
                        f"{self._locate_line(line_number)}: a quoted field extends over the next "
                        "rows. Close or remove the quote"
                    )
        return fields

    def _is_comment(self, line_number: int, line: str) -> bool:
        """Return whether a line is a comment. Reject an ambiguous row, such as `#1.jpg,...`."""
        if not line.startswith("#"):
            return False
        first_field = line.partition(self.header.separator)[0].strip()
        if _COMMENT.match(first_field) or line.count(self.header.separator) < self.column_count - 1:
            return True
        if self._all_rows_start_with_hash:
            return False
        raise InputError(
            f"{self._locate_line(line_number)}: {format_value(first_field)} could start a comment "
            "or be a name. Put a space after the # to skip the line, or quote the name to keep it"
        )

    @cached_property
    def _all_rows_start_with_hash(self) -> bool:
        return all(
            line.lstrip(" ")[:1] == "#" or _is_blank(line) for _, line in self._iterate_lines()
        )


def write_csv(tables: Tables, paths: Sequence[Path]) -> list[str]:
    """Write one row per box, and one without a box for each image that has no objects."""
    for table, path in zip(tables, paths, strict=True):
        image_columns, value_columns = _build_image_columns(table), _build_value_columns(table)
        image_fields = list(zip(*image_columns.values(), strict=True))
        class_names = list(map(escape_formula, table.classes.names))
        # A row that starts with an unquoted # would be read as a comment.
        has_hash = any(fields[0].lstrip().startswith("#") for fields in image_fields)
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL if has_hash else csv.QUOTE_MINIMAL)
            writer.writerow([*image_columns, "class", *value_columns])
            rows = iterate_rows(table.image, table.label, *value_columns.values())
            writer.writerows(
                [*image_fields[image], class_names[label], *rest] for image, label, *rest in rows
            )
            if isinstance(table, GroundTruth):
                object_counts = np.bincount(table.image, minlength=len(table.images))
                empty_images = np.flatnonzero(object_counts == 0)
                padding = [""] * (len(value_columns) + 1)
                writer.writerows([*image_fields[image], *padding] for image in empty_images)
    if hidden_keys := [key for key in tables[0].attributes if key in tables[0].images.attributes]:
        return [
            f"The CSV files do not hold the objects' {format_list(hidden_keys)}, only the images'."
        ]
    return []


def _build_attribute_columns(attributes: Attributes) -> dict[str, Array]:
    """Format each value as text. A key that would be read as another column gets the prefix."""
    columns = {}
    for key, attribute in attributes.items():
        is_plain = not get_role(key) and escape_formula(key) == key == get_attribute_key(key)
        is_plain &= not is_row_id(key)
        values = (
            attribute.list_values()
            if attribute.is_numeric
            else map(escape_formula, attribute.values)
        )
        texts = np.array([*map(str, values), ""], object)
        columns[key if is_plain else ATTRIBUTE_PREFIX + key] = texts.take(attribute.codes)
    return columns


def _build_image_columns(table: Table) -> dict[str, list[str]]:
    """Build the columns that have one value per image."""
    images = table.images
    keys: dict[str, Sequence[object]] = {"image": list_image_names(images)}
    if images.files is not None and not images.is_named_by_file:
        keys = {"image_id": images.ids, "file_name": images.files}
    columns = {name: [escape_formula(str(key)) for key in column] for name, column in keys.items()}
    if isinstance(table, GroundTruth) and images.sizes is not None:
        sizes = build_size_records(table)
        for dimension in ("width", "height"):
            columns[f"image_{dimension}"] = [str(size.get(dimension, "")) for size in sizes]
    if isinstance(table, GroundTruth):
        attributes = _build_attribute_columns(images.attributes)
        columns |= {name: texts.tolist() for name, texts in attributes.items()}
    return columns


def _build_value_columns(table: Table) -> dict[str, Array]:
    """Build the columns that have one value per box."""
    columns: dict[str, Array] = {}
    if isinstance(table, GroundTruth) and table.classes.ids is not None:
        columns["category_id"] = np.array(table.classes.ids, object)[table.label]
    order = get_coordinate_order(table.box_format)
    fields = ("xmin", "ymin", "width", "height") if order == "xywh" else BOX_FIELDS[order]
    for field, values in zip(fields, table.coordinates.T, strict=True):
        columns[f"rel_{field}" if table.is_normalized else field] = values
    for name in ("score", "difficult", "crowd", "area"):
        if (column := getattr(table, name, None)) is not None:
            columns[name] = column.astype(int) if column.dtype == bool else column
    hidden_keys = table.images.attributes if isinstance(table, GroundTruth) else ()
    attributes = {key: value for key, value in table.attributes.items() if key not in hidden_keys}
    return columns | _build_attribute_columns(frozendict(attributes))


def _convert_images(images: Images) -> Images:
    """Return the catalog that reading the output of `write_csv` gives."""
    if images.files is not None and not images.is_named_by_file:
        return Images(images.ids)
    return Images.from_files(list_image_names(images))


FORMAT = Format(
    name="csv",
    suffixes=(".csv", ".tsv"),
    detect=lambda sample: Confidence.LOW,  # Any table that no other format claims.
    read_ground_truth=read_ground_truth,
    read_detections=read_detections,
    writer=Writer(
        title="CSV",
        write=write_csv,
        suffix=".csv",
        capabilities=Capability.ATTRIBUTES
        | Capability.DIFFICULT
        | Capability.CROWD
        | Capability.AREA
        | Capability.IMAGE_SIZES
        | Capability.ROW_ORDER,
        convert_images=_convert_images,
    ),
    traits=Trait.TABULAR,
)

"""Render a `TextTable` as text, Markdown, CSV or HTML, with user text escaped in each.

`tabulate` is not used: it takes about 50 ms to import, and it neither escapes Markdown or
spreadsheet formulas nor abbreviates headers for a narrow terminal.
"""

import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
lazy import csv
lazy import html
lazy import textwrap

_MIN_PARAGRAPH_WIDTH = 40
_CONTROL_CHARACTERS = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


class Column(NamedTuple):
    name: str
    format: str = ""
    """The format spec of a numeric column. Empty for a text column."""
    short_name: str = ""
    """The header in a narrow terminal."""
    is_primary: bool = False
    """Whether the column holds the primary metric, which is rendered in bold."""


@dataclass(frozen=True)
class TextTable:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    total: Sequence[Any] | None = None
    title: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def all_rows(self) -> list[Sequence[Any]]:
        return [*self.rows] if self.total is None else [*self.rows, self.total]

    def format_rows(self) -> list[list[str]]:
        return [
            [_format_entry(value, column) for value, column in zip(row, self.columns, strict=True)]
            for row in self.all_rows
        ]


class TableDisplay:
    """A mixin that renders `to_tables()` and `warnings` in a terminal and in a notebook."""

    warnings: tuple[str, ...]

    def to_tables(self) -> list[TextTable]:
        """Return the tables to display, the main one first."""
        raise NotImplementedError

    def to_markdown(self) -> str:
        """Render the tables as Markdown.

        Returns
        -------
        str
            The tables with their titles and notes. Numbers are rounded as in the terminal.
        """
        return to_markdown(self.to_tables())

    def to_csv(self) -> str:
        """Render the main table as CSV.

        Returns
        -------
        str
            A header and the rows, with numbers at full precision. Text that a spreadsheet would
            run as a formula is prefixed with an apostrophe.
        """
        return to_csv(self.to_tables()[0])

    def __repr__(self) -> str:
        warnings = (f"Warning: {escape_control_characters(text)}" for text in self.warnings)
        return "\n".join([to_text(self.to_tables()), *warnings])

    def _repr_html_(self) -> str:
        warnings = (f"Warning: {text}" for text in self.warnings)
        return to_html(self.to_tables()) + _format_html_paragraphs(warnings)


def escape_control_characters(text: str) -> str:
    """Escape the characters that a terminal would interpret."""
    return re.sub(
        _CONTROL_CHARACTERS, lambda match: match[0].encode("unicode_escape").decode(), text
    )


def _format_entry(value: Any, column: Column) -> str:
    if isinstance(value, str):
        return escape_control_characters(value)
    return "-" if value is None else format(value, column.format)


def to_text(tables: Sequence[TextTable], width: int = 110, *, bold: bool = False) -> str:
    """Render aligned columns. A small `width` shortens headers and gaps, but never a value."""
    blocks = []
    for table in tables:
        title, notes = (_wrap_paragraphs(text, width) for text in (table.title, table.notes))
        blocks += [title, _align_columns(table, width, bold), notes]
    return "\n\n".join(filter(None, blocks))


def _wrap_paragraphs(paragraphs: Sequence[str], width: int) -> str:
    wrapper = textwrap.TextWrapper(
        max(width, _MIN_PARAGRAPH_WIDTH), break_on_hyphens=False, break_long_words=False
    )
    return "\n".join(wrapper.fill(escape_control_characters(text)) for text in paragraphs)


def _align_columns(table: TextTable, max_width: int, bold: bool) -> str:
    if not (rows := table.format_rows()):
        return ""
    for gap, is_abbreviated in ((2, False), (2, True), (1, True)):
        names = ((is_abbreviated and column.short_name) or column.name for column in table.columns)
        header = list(map(escape_control_characters, names))
        widths = [max(map(_measure_width, entries)) for entries in zip(header, *rows, strict=True)]
        if (total_width := sum(widths) + gap * (len(widths) - 1)) <= max_width:
            break

    def format_line(row: Sequence[str]) -> str:
        entries = []
        for text, column, width in zip(row, table.columns, widths, strict=True):
            padding = " " * (width - _measure_width(text))
            text = f"\x1b[1m{text}\x1b[0m" if bold and column.is_primary else text
            entries.append(padding + text if column.format else text + padding)
        return (" " * gap).join(entries).rstrip()

    separator = "-" * min(total_width, max_width)
    lines = [format_line(header), separator, *map(format_line, rows)]
    if table.total is not None:
        lines.insert(-1, separator)
    return "\n".join(lines)


def _measure_width(text: str) -> int:
    """Count terminal columns: two for a wide East Asian character, none for a combining one."""
    if text.isascii():
        return len(text)
    return sum(
        (unicodedata.east_asian_width(c) in "WF") + (not unicodedata.combining(c)) for c in text
    )


def to_markdown(tables: Sequence[TextTable]) -> str:
    blocks: list[str] = []
    for table in tables:
        rows = [[_escape_markdown(column.name) for column in table.columns]]
        rows += [["---:" if column.format else "---" for column in table.columns]]
        rows += [list(map(_escape_markdown, row)) for row in table.format_rows()]
        body = ["\n".join(f"| {' | '.join(row)} |" for row in rows)] if table.all_rows else []
        blocks += [*map(_escape_markdown, table.title), *body, *map(_escape_markdown, table.notes)]
    return "\n\n".join(blocks)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&#]", r"\\\g<0>", escape_control_characters(text))


def to_csv(table: TextTable) -> str:
    output = io.StringIO()
    rows = [[column.name for column in table.columns], *table.all_rows]
    escaped = ([escape_formula(v) if isinstance(v, str) else v for v in row] for row in rows)
    csv.writer(output, lineterminator="\n").writerows(escaped)
    return output.getvalue()


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip(" '").startswith(_FORMULA_PREFIXES) else text


def to_html(tables: Sequence[TextTable]) -> str:
    parts = []
    for table in tables:
        head = _format_html_row([column.name for column in table.columns], table.columns, "th")
        body = "".join(_format_html_row(row, table.columns, "td") for row in table.format_rows())
        element = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if body else ""
        title, notes = map(_format_html_paragraphs, (table.title, table.notes))
        parts += [title, element, notes]
    return "".join(parts)


def _format_html_row(row: Sequence[str], columns: Sequence[Column], tag: str) -> str:
    elements = []
    for text, column in zip(row, columns, strict=True):
        alignment = "right" if column.format else "left"
        weight = ";font-weight:bold" if column.is_primary else ""
        elements.append(
            f'<{tag} style="text-align:{alignment}{weight}">{_escape_html(text)}</{tag}>'
        )
    return f"<tr>{''.join(elements)}</tr>"


def _format_html_paragraphs(paragraphs: Iterable[str]) -> str:
    return "".join(f"<p>{_escape_html(text)}</p>" for text in paragraphs)


def _escape_html(text: str) -> str:
    # Notebooks typeset the text between two dollar signs in one element as math.
    return html.escape(text).replace("$", "<span>$</span>")

"""Write results to stdout or a file, and warnings, errors and progress to stderr."""

import errno
import json
import os
import re
import sys
import time
import typing
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO
lazy import shutil

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from detection_eval._utils.output_files import OutputType, check_output, resolve_path, write_text
from detection_eval._utils.progress import progress_listener
from detection_eval._utils.text_tables import (
    LATEX_MARKER,
    TextTable,
    convert_to_percent,
    escape_control_characters,
    omit_optional_columns,
    to_csv,
    to_latex,
    to_markdown,
    to_text,
)
from detection_eval.exceptions import InputError

# Signatures of the files that `--output` writes, in any release. The files equal what `--json`,
# `--csv` and `--markdown` print, so they carry no marker.
# The header of each command's main table. `;` stands for the column separator.
_HEADERS = (
    "class;objects;TP;FP;FN;precision;recall;F1;approximated;11-point;all-point(;AP)?(;AR)?(;AP50)?(;AP75)?",
    "class;objects;baseline;AP;change;status",
    "class;objects;threshold;precision;recall;F1;TP;FP;FN",
    "slice;images;objects;classes;mAP(;low;high)?;shared mAP(;shared low;shared high)?(;p)?",
    "slice;images;objects;A;B;B - A(;low;high;better)?",
    "image;(AP|A;B)",
    "error;count;cost;meaning",
    "class;AP;low;high",
    "class;A;B;B - A;low;high;better",
    "finding;level;count",
    "field;delta",
    "mAP;changes;'?--set",
    r"detector;protocol(;class)?"
    r"(;(approximated|\w+-point|trapezoid(-ramp)?|recall [\d. e-]+|own scheme))+",
    r"protocol;geometries;scheme;iou;matcher;max\\?_detections",
    "field;value;meaning",
)
_HEADER = f"({'|'.join(_HEADERS)})"
_CSV_SIGNATURE = _HEADER.replace(";", ",") + r"\n"

_MARKDOWN_HEADER = _HEADER.replace(";", r" \| ")
_MARKDOWN_SIGNATURE = (
    # The renderer escapes all markup, so unescaped markup was added by a user.
    r"(?!(?s:.*?)(?<!\\)[#*`_\[<])"
    r"(Checked [\d,]+ images?, [\d,]+ objects?\b.*: .*\.\n"
    r"|((Protocol |m?AP on |Passed: |Failed: |Tables show ).*\n([^|\n].*\n|\n)*)?"
    rf"\| {_MARKDOWN_HEADER} \|\n\| ---)"
)

_JSON_PROTOCOL = r'\{\s+"name": ".*",\s+"iou": \[[^\]]*\],\s+"scheme": '
_JSON_SIGNATURE = (
    rf'\{{\n  "[\w-]+": \{{\n    "rules": {_JSON_PROTOCOL}'
    rf'|\{{\n  ("(protocol|from)": {_JSON_PROTOCOL}'
    r'|"passed": \w+,\n(  "selection": .*\n(    .*\n)*(  \},\n)?)?  "images": \d+,\n  "objects": '
    r'|"results": \[\n    \{\n      "detector": ".*",\n      "protocol_label": )'
    # `warnings` is the last key, unless a user added another.
    r'(?s:.*)\n  "warnings": \[((\n    .*)+\n  )?\]\n\}\n\Z'
)

# Only what the renderer writes, so that a file with a user's caption or emphasis is not replaced.
_LATEX_SIGNATURE = (
    rf"{re.escape(LATEX_MARKER)}\n(?:(?:% .*|\\(?:top|mid|bottom)rule|\\(?:begin|end)\{{tabular.*"
    r"|(?:[^\\\n]|\\[&%$#_{}]|\\text[a-z]+\{(?:\\char34)?\})* \\\\|)\n)*+\Z"
)

RESULT_FILE = OutputType.from_signature(
    "a result", "|".join([_JSON_SIGNATURE, _CSV_SIGNATURE, _MARKDOWN_SIGNATURE, _LATEX_SIGNATURE])
)
STYLES_BY_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex"}
# A job that is shorter than this shows no progress bar.
_DISPLAY_DELAY_SECONDS = 0.5


class Renderable(typing.Protocol):
    """The result of a command."""

    @property
    def warnings(self) -> tuple[str, ...]: ...

    def to_tables(self) -> list[TextTable]: ...

    def to_dict(self) -> dict[str, Any]: ...


class Output(NamedTuple):
    """The style of stdout, the file that `--output` names, and `--percent`."""

    style: str = "text"
    path: str | None = None
    percent: bool = False

    def check_path(self, inputs: Iterable[object], save_path: str | None = None) -> None:
        """Raise `InputError` unless the result may be written to `path`."""
        file_style = STYLES_BY_SUFFIX.get(Path(self.path).suffix.lower()) if self.path else "json"
        if self.percent and self.style == file_style == "json":
            raise InputError("--percent does not apply to JSON, whose metrics are in [0, 1]")
        if self.path is None:
            return
        if file_style is None:
            suffixes = ", ".join(STYLES_BY_SUFFIX)
            raise InputError(f"--output {self.path}: the name must end in {suffixes}")
        if save_path is not None and resolve_path(save_path) == resolve_path(self.path):
            raise InputError(f"--output and --save are both {self.path}; change one of them")
        check_output(self.path, RESULT_FILE, inputs)

    def write_result(self, result: Renderable) -> None:
        """Write `result` to `path` and stdout, and its warnings to stderr."""
        if self.path is not None:
            style = STYLES_BY_SUFFIX[Path(self.path).suffix.lower()]
            write_text(self.path, _render_result(result, style, self.percent), RESULT_FILE)
        write_stdout(_render_result(result, self.style, self.percent))
        write_warnings(result.warnings)


class Command(click.Command):
    """A command that reports a failure to print `--help` as it does any other write error."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _translate_write_errors(sys.stdout, "stdout"):
            return super().parse_args(ctx, args)


def format_message(level: str, message: str) -> str:
    """Format one line for stderr, with control characters escaped."""
    return f"{level}: {escape_control_characters(message)}\n"


def write_stdout(text: str) -> None:
    with _translate_write_errors(sys.stdout, "stdout"):
        click.echo(text, sys.stdout, nl=False, color=True)


def write_stderr(text: str) -> None:
    if sys.stderr is not None:  # With `2>&-` the user discards messages.
        with _translate_write_errors(sys.stderr, "stderr"):
            click.echo(text, sys.stderr, nl=False)


def write_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        write_stderr(format_message("Warning", warning))


@contextmanager
def _translate_write_errors(stream: TextIO | None, name: str) -> Iterator[None]:
    if stream is None or stream.closed:
        raise InputError(f"cannot write to {name}: {os.strerror(errno.EBADF)}")
    try:
        yield
    except OSError as error:
        # Discard the buffer, or the interpreter fails to flush it at exit and returns status 120.
        with suppress(OSError):
            stream.close()
        raise InputError(f"cannot write to {name}: {error.strerror or error}") from None


def _render_result(result: Renderable, style: str, percent: bool) -> str:
    if style == "json":
        return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"
    tables = convert_to_percent(result.to_tables()) if percent else result.to_tables()
    if style == "latex":
        return to_latex(tables)
    if style == "csv":
        return to_csv(tables[0])
    if style == "markdown":
        return to_markdown(tables) + "\n"
    if not sys.stdout.isatty():
        return to_text(tables) + "\n"
    width = shutil.get_terminal_size().columns
    tables = [omit_optional_columns(table, width) for table in tables]
    return to_text(tables, width, bold=not os.environ.get("NO_COLOR")) + "\n"


class _ProgressBar:
    def __init__(self) -> None:
        self.start_time = time.monotonic()
        self.display: Progress | None = None

    def __call__(self, description: str, completed: int, total: int) -> None:
        if completed >= total:
            self.stop_display()
        elif self.display is not None:
            self.display.update(
                self.display.task_ids[0], description=description, completed=completed, total=total
            )
        elif time.monotonic() - self.start_time > _DISPLAY_DELAY_SECONDS:
            self.display = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self.display.add_task(description, completed=completed, total=total)
            self.display.start()

    def stop_display(self) -> None:
        if self.display is not None:
            self.display.stop()
            self.display = None


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of long jobs, if stderr is a terminal."""
    bar = _ProgressBar()
    token = progress_listener.set(bar if sys.stderr is not None and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        progress_listener.reset(token)
        bar.stop_display()

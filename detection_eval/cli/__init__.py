"""The `detection-eval` command. Each subcommand is a thin layer over a Python function."""

import io
import sys
from contextlib import suppress
from typing import NoReturn
lazy import traceback

import click

from detection_eval._utils.output_files import exit_on_sigterm
from detection_eval._version import __version__
from detection_eval.exceptions import InputError

from . import analysis, evaluation, reporting, slices
from .output import Command, format_message, show_progress, write_stderr

# Status 1 is reserved for a failed `--fail-under` or `check`.
_USER_ERROR_STATUS = 2
_INTERNAL_ERROR_STATUS = 70  # EX_SOFTWARE in sysexits.h
_INTERRUPT_STATUS = 130  # 128 + SIGINT


class _Group(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order of registration."""
        return list(self.commands)


@click.group(
    cls=_Group,
    commands=[
        evaluation.evaluate_detections,
        evaluation.run_config,
        analysis.explain_map,
        analysis.select_thresholds,
        analysis.analyze_errors,
        analysis.compare_detectors,
        analysis.estimate_interval,
        slices.analyze_slices,
        analysis.check_inputs,
        reporting.write_report,
        reporting.write_plots,
        evaluation.convert_inputs,
        evaluation.list_protocols,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.version_option(__version__, message="%(prog)s %(version)s", help="Show the version.")
def app() -> None:
    """Evaluate object detections against ground truth."""


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with exit_on_sigterm(), show_progress():
            sys.exit(app.main(prog_name="detection-eval", standalone_mode=False) or 0)
    except InputError as error:
        _exit_with_error(format_message("Error", str(error)), _USER_ERROR_STATUS)
    except click.ClickException as error:
        error.show(message := io.StringIO())
        _exit_with_error(message.getvalue(), _USER_ERROR_STATUS)
    except (Exception, KeyboardInterrupt) as error:
        # Click wraps both KeyboardInterrupt and EOFError in Abort.
        cause = error.__cause__ if isinstance(error, click.Abort) else error
        if isinstance(cause, KeyboardInterrupt):
            sys.exit(_INTERRUPT_STATUS)
        _exit_with_error(traceback.format_exc(), _INTERNAL_ERROR_STATUS)


def _exit_with_error(message: str, status: int) -> NoReturn:
    with suppress(InputError):  # stderr may be unwritable too.
        write_stderr(message)
    sys.exit(status)

"""Arguments and option groups that the commands share."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import click

from detection_eval.evaluation.options import INPUT_OPTIONS
from detection_eval.exceptions import InputError, build_choice_error, format_value
from detection_eval.protocol.definition import PRESETS, PROTOCOL_FIELDS

from .output import STYLES_BY_SUFFIX, Output

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]

# Every parameter that is the path of an input. Paths stay strings, since `Path` corrupts a URL.
_INPUT_PATH_PARAMETERS = (
    *("ground_truth", "detections", "detections_b", "config", "thresholds"),
    *(key for key, option in INPUT_OPTIONS.items() if option.is_path),
)
# Click would keep only the last of a repeated option, and silently score other classes.
_JOINED_OPTIONS = ("include_classes", "exclude_classes", "class_map")


def combine_options(*decorators: Decorator) -> Decorator:
    """Combine decorators into one. `--help` lists their options in the given order."""

    def apply_decorators(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return apply_decorators


def parse_overrides(
    assignments: Iterable[str], initial: Mapping[str, str | None] | None = None
) -> dict[str, Any]:
    """Parse `KEY=VALUE` assignments of protocol fields, and merge them with `initial`."""
    overrides = {key: value for key, value in (initial or {}).items() if value}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(
                f"--set {format_value(assignment)}: expected KEY=VALUE, as in --set difficult=count"
            )
        if (key := key.strip().lower().replace("-", "_")) not in PROTOCOL_FIELDS:
            raise build_choice_error("protocol field", key, PROTOCOL_FIELDS)
        if overrides.setdefault(key, value) != value:
            raise InputError(
                f"{key} is set twice, to {format_value(overrides[key])} and "
                f"{format_value(value)}; remove one"
            )
    return overrides


def _pass_overrides(callback: Callback) -> Callback:
    """Replace the protocol options by one keyword for each overridden field."""

    @wraps(callback)
    def invoke_callback(iou: Iterable[str], assignments: Iterable[str], **options: Any) -> None:
        initial = {key: options.pop(key) for key in ("scheme", "geometry")}
        callback(**options, **parse_overrides(assignments, {"iou": ",".join(iou), **initial}))

    return invoke_callback


def _uses_attributes(options: Mapping[str, Any]) -> bool:
    is_whole_table_used = click.get_current_context().command.name in ("check", "convert")
    return is_whole_table_used or any(map(options.get, ("where", "by", "search")))


def _drop_unset_inputs(callback: Callback) -> Callback:
    """Pass only the input options that the user set."""

    @wraps(callback)
    def invoke_callback(**options: Any) -> None:
        unset = {key for key in INPUT_OPTIONS if options.get(key) in (None, False, ())}
        if "attributes" not in unset and not _uses_attributes(options):
            raise InputError(
                "attributes (--attributes) has no effect without where (--where), or by (--by) or "
                "search (--search) of `slices`; add one of those, or remove it"
            )
        options |= {key: ",".join(options[key]) for key in _JOINED_OPTIONS}
        callback(**{key: value for key, value in options.items() if key not in unset})

    return invoke_callback


def _pass_output(callback: Callback) -> Callback:
    """Replace the output options by `output`, which is validated before the command runs."""

    @wraps(callback)
    def invoke_callback(output_path: str | None, percent: bool, **options: Any) -> None:
        styles = [style for style in STYLES_BY_SUFFIX.values() if options.pop(style)]
        if len(styles) > 1:
            raise InputError("choose one of --json, --csv, --markdown and --latex")
        inputs = [options.get(name) for name in _INPUT_PATH_PARAMETERS]
        output = Output(styles[0] if styles else "text", output_path, percent)
        output.check_path(inputs, options.get("save"))
        callback(output=output, **options)

    return invoke_callback


_DETECTIONS_HELP = "Detections: a directory or a file."
ground_truth_argument = click.argument(
    "ground_truth", metavar="GT", help="Ground truth: a dataset, a directory or a file."
)
detections_argument = click.argument("detections", metavar="PRED", help=_DETECTIONS_HELP)
optional_detections_argument = click.argument(
    "detections", metavar="[PRED]", required=False, help=_DETECTIONS_HELP
)

protocol_options = combine_options(
    click.option(
        "--protocol",
        metavar="NAME",
        help=f"{', '.join(PRESETS)}. Default: the standard protocol of the ground truth format.",
    ),
    click.option(
        "--iou",
        metavar="T",
        multiple=True,
        help="IoU thresholds: 0.75, or 0.5,0.75, or 0.5:0.95 in steps of 0.05.",
    ),
    click.option(
        "--scheme",
        metavar="NAME",
        help="AP interpolation scheme: approximated, 11-point, all-point (every-point), "
        "101-point, any N-point, trapezoid, or recall points such as 0.25,0.5.",
    ),
    click.option(
        "--geometry",
        metavar="NAME",
        help=f"Geometry (IoU type): {', '.join(PROTOCOL_FIELDS['geometry'].metadata['choices'])}.",
    ),
    click.option(
        "--set",
        "assignments",
        metavar="KEY=VALUE",
        multiple=True,
        help=f"Override a protocol field; repeatable. Fields: {', '.join(PROTOCOL_FIELDS)}.",
    ),
    _pass_overrides,
)

input_options = combine_options(
    *(
        click.option(
            f"--{key.replace('_', '-')}",
            metavar=option.metavar or None,
            help=option.help,
            is_flag=option.is_flag,
            multiple=option.is_repeatable or key in _JOINED_OPTIONS,
        )
        for key, option in INPUT_OPTIONS.items()
    ),
    _drop_unset_inputs,
)

thresholds_option = click.option(
    "--thresholds",
    metavar="FILE",
    help="Per-class confidence thresholds from `thresholds --save`, in place of --score.",
)

output_options = combine_options(
    click.option("--json", is_flag=True, help="Print JSON, at full precision."),
    click.option("--csv", is_flag=True, help="Print the main table as CSV."),
    click.option("--markdown", is_flag=True, help="Print Markdown."),
    click.option("--latex", is_flag=True, help="Print LaTeX tables, which need booktabs."),
    click.option("--percent", is_flag=True, help="Show metrics as percentages, except in JSON."),
    click.option(
        "--output",
        "-o",
        "output_path",
        metavar="FILE",
        help="Also write the result to a .json, .csv, .md or .tex file.",
    ),
    _pass_output,
)

evaluation_options = combine_options(protocol_options, input_options, output_options)

"""The commands `report` and `plot`."""

import sys
from typing import Any

import click

from detection_eval._utils.plot_options import DEFAULT_GALLERY_SIZE, PLOT_FILE_TYPES, PLOT_KINDS
from detection_eval._utils.text_tables import escape_control_characters
from detection_eval.evaluation.threshold_sources import load_thresholds
lazy from detection_eval.analysis.inputs import name_sources, resolve_named_results
lazy from detection_eval.plots.export import plan_plots, save
lazy from detection_eval.reporting import report
lazy from detection_eval.reporting.provenance import format_command

from .options import ground_truth_argument, input_options, protocol_options, thresholds_option
from .output import Command, write_stdout, write_warnings

_detectors_argument = click.argument(
    "detections",
    metavar="PRED...",
    nargs=-1,
    required=True,
    help="Detections of each detector: a directory or a file.",
)
_score_option = click.option(
    "--score",
    type=float,
    metavar="S",
    help="Confidence threshold. Default: the threshold that maximizes F1.",
)


@click.command("report", cls=Command)
@ground_truth_argument
@_detectors_argument
@click.option("--output", "-o", metavar="FILE", default="report.html", help="Output HTML file.")
@click.option("--title", metavar="TEXT", help="Page title.")
@click.option(
    "--gallery",
    metavar="N",
    default=DEFAULT_GALLERY_SIZE,
    help="Number of images to include; 0 for none.",
)
@_score_option
@thresholds_option
@protocol_options
@input_options
def write_report(
    ground_truth: str, detections: tuple[str, ...], output: str, **options: Any
) -> None:
    """Write an HTML report with metrics, curves and example errors.

    \b
    Examples:
      detection-eval report VOC2007 results -o report.html
      detection-eval report instances_val2017.json old.json new.json --images val2017
    """
    command = format_command(sys.argv[1:])
    page = report(ground_truth, list(detections), output=output, command=command, **options)
    write_stdout(f"{escape_control_characters(output)}\n")
    write_warnings(page.warnings)


@click.command("plot", cls=Command)
@ground_truth_argument
@_detectors_argument
@click.option(
    "--output",
    "-o",
    metavar="DIR",
    default="plots",
    help="Output directory, or the output file of a single plot.",
)
@click.option(
    "--kind",
    "kinds",
    metavar="NAME",
    multiple=True,
    help=f"{', '.join(PLOT_KINDS)}; repeatable. Default: all that apply.",
)
@click.option("--file-type", metavar="TYPE", help=f"{', '.join(PLOT_FILE_TYPES)}. Default: png.")
@click.option(
    "--class",
    "classes",
    metavar="NAME",
    multiple=True,
    help="Plot the curves of this class; repeatable.",
)
@_score_option
@thresholds_option
@click.option("--to", metavar="NAME", help="Target protocol of the explain plot.")
@click.option("--dpi", metavar="N", default=200, help="Resolution of PNG files, in dots per inch.")
@protocol_options
@input_options
def write_plots(
    ground_truth: str,
    detections: tuple[str, ...],
    protocol: str | None,
    output: str,
    dpi: int,
    **options: Any,
) -> None:
    """Save plots as PNG, SVG or PDF.

    \b
    Examples:
      detection-eval plot VOC2007 results -o plots
      detection-eval plot VOC2007 old new --kind pr --class cat -o cat.pdf
      detection-eval plot VOC2007 results --kind explain --to coco --file-type svg
    """
    keys = ("kinds", "file_type", "classes", "score", "thresholds", "to")
    plot_options = {key: options.pop(key) for key in keys}
    plan_plots(output, list(name_sources(detections)), **plot_options)
    threshold_set = load_thresholds(plot_options["score"], plot_options["thresholds"])
    results = resolve_named_results(ground_truth, list(detections), protocol, options)
    paths = save(results, output=output, dpi=dpi, **plot_options)
    write_stdout("".join(f"{escape_control_characters(str(path))}\n" for path in paths))
    if threshold_set is not None:
        results = {name: result.apply_thresholds(threshold_set) for name, result in results.items()}
    write_warnings(dict.fromkeys(text for result in results.values() for text in result.warnings))

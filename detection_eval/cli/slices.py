"""The command `slices`."""

from collections.abc import Iterable
from typing import Any

import click

from detection_eval.exceptions import InputError, format_value
lazy from detection_eval.analysis import evaluate_slices, find_weak_slices
lazy from detection_eval.plots.export import check_plot_output, write_plot
lazy from detection_eval.plots.slices import plot_slices

from .analysis import resampling_options
from .options import detections_argument, evaluation_options, ground_truth_argument
from .output import Command, Output


@click.command("slices", cls=Command)
@ground_truth_argument
@detections_argument
@click.argument(
    "detections_b", metavar="[PRED_B]", required=False, help="Detections of a second detector."
)
@click.option(
    "--by",
    metavar="KEY[,KEY]",
    multiple=True,
    help="Attributes to slice by, such as size, pose or a column of --attributes.",
)
@click.option(
    "--search",
    metavar="KEY,KEY",
    multiple=True,
    help="Attributes in which to find the significantly weak values and pairs of values.",
)
@click.option(
    "--bins",
    type=int,
    metavar="N",
    help="Quantile bins of a numeric key, or 0 for none. Default: 4, above 10 distinct values.",
)
@click.option(
    "--edges", metavar="KEY=E,E", multiple=True, help="Bin edges of a numeric key; repeatable."
)
@click.option("--per-image", is_flag=True, help="Also list the AP of each image.")
@click.option("--intervals/--no-intervals", default=True, help="Compute confidence intervals.")
@click.option("--plot", metavar="FILE", help="Also plot the slices, as .png, .svg or .pdf.")
@resampling_options
@evaluation_options
def analyze_slices(
    ground_truth: str,
    detections: str,
    detections_b: str | None,
    plot: str | None,
    output: Output,
    **options: Any,
) -> None:
    """Evaluate each value of some attributes, or search for weak slices.

    \b
    Examples:
      detection-eval slices VOC2007 results --by pose,truncated
      detection-eval slices val.json old.json new.json --attributes weather.csv --by light
      detection-eval slices VOC2007 results --by area --edges area=1000,10000 --plot area.png
      detection-eval slices VOC2007 results --search pose,truncated,size
    """
    by, search = (",".join(options.pop(key)) for key in ("by", "search"))
    options["edges"] = _parse_edges(options["edges"])
    if plot is not None:
        if not by and not search:
            raise InputError("--plot draws slices; set --by or --search")
        check_plot_output(plot)
    if not search:
        result = evaluate_slices(
            ground_truth, detections, detections_b=detections_b, by=by, **options
        )
    elif by or detections_b or options.pop("per_image") or not options.pop("intervals"):
        raise InputError("--search cannot be used with --by, --per-image, --no-intervals or PRED_B")
    else:
        result = find_weak_slices(ground_truth, detections, search=search, **options)
    if plot is not None:
        write_plot(plot_slices(result), plot)
    output.write_result(result)


def _parse_edges(assignments: Iterable[str]) -> dict[str, str]:
    edges: dict[str, str] = {}
    for assignment in assignments:
        key, separator, values = assignment.rpartition("=")
        if not separator or edges.setdefault(key.strip(), values) != values:
            raise InputError(
                f"--edges {format_value(assignment)}: expected KEY=E,E once for each key, as in "
                "--edges area=1000,10000"
            )
    return edges

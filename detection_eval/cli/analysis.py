"""The commands `explain`, `thresholds`, `errors`, `compare`, `interval` and `check`."""

from typing import Any

import click

from detection_eval.exceptions import InputError
lazy from detection_eval.analysis import check, compare, errors, explain, interval, thresholds
lazy from detection_eval.analysis.error_analysis import check_outcomes_output
lazy from detection_eval.analysis.score_thresholds import check_thresholds_output

from .options import (
    combine_options,
    detections_argument,
    evaluation_options,
    ground_truth_argument,
    optional_detections_argument,
    parse_overrides,
    thresholds_option,
)
from .output import Command, Output

_top_option = click.option("--top", metavar="N", default=10, help="Number of images to list.")
resampling_options = combine_options(
    click.option("--confidence", metavar="P", default=0.95, help="Confidence level."),
    click.option(
        "--resamples",
        metavar="N",
        default=200,
        help="Number of subsamples, each a random half of the images.",
    ),
    click.option("--seed", metavar="N", default=0, help="Random seed for subsampling."),
)


@click.command("explain", cls=Command)
@ground_truth_argument
@detections_argument
@click.option(
    "--from",
    "source_protocol",
    metavar="NAME",
    help="Alias of --protocol, which here also accepts an evaluator such as darknet.",
)
@click.option("--to", metavar="NAME", help="Protocol or evaluator to compare with.")
@click.option(
    "--to-set", metavar="KEY=VALUE", multiple=True, help="As --set, for --to; repeatable."
)
@click.option("--target", metavar="MAP", help="mAP to reproduce, such as 0.6465 or 64.65%.")
@evaluation_options
def explain_map(
    ground_truth: str,
    detections: str,
    source_protocol: str | None,
    protocol: str | None,
    to_set: tuple[str, ...],
    output: Output,
    **options: Any,
) -> None:
    """Attribute a difference in mAP to protocol fields.

    With --target, search for the protocol fields that reproduce a published mAP.

    \b
    Examples:
      detection-eval explain VOC2007 results --from voc2007 --to coco
      detection-eval explain VOC2007 results --from voc2007 --to coco --to-set iou=0.5
      detection-eval explain VOC2007 results --from voc2007 --target 64.65
    """
    if source_protocol and protocol not in (None, source_protocol):
        raise InputError("--from is an alias of --protocol; remove one of them")
    protocol = source_protocol or protocol
    result = explain(ground_truth, detections, protocol, to_set=parse_overrides(to_set), **options)
    output.write_result(result)


@click.command("thresholds", cls=Command)
@ground_truth_argument
@detections_argument
@click.option("--score", type=float, metavar="S", help="Evaluate at this confidence threshold.")
@thresholds_option
@click.option(
    "--min-precision", type=float, metavar="P", help="Maximize recall at this minimum precision."
)
@click.option(
    "--min-recall", type=float, metavar="R", help="Maximize precision at this minimum recall."
)
@click.option("--save", metavar="FILE", help="Write only the thresholds, as .yaml or .json.")
@evaluation_options
def select_thresholds(
    ground_truth: str, detections: str, save: str | None, output: Output, **options: Any
) -> None:
    """Select confidence thresholds by F1, precision or recall.

    \b
    Examples:
      detection-eval thresholds VOC2007 results
      detection-eval thresholds VOC2007 results --min-precision 0.9 --save thresholds.yaml
      detection-eval thresholds VOC2007 results --score 0.25 --iou 0.75
    """
    if save is not None:
        check_thresholds_output(save)
    result = thresholds(ground_truth, detections, **options)
    if save is not None:
        result.save(save)
    output.write_result(result)


@click.command("errors", cls=Command)
@ground_truth_argument
@detections_argument
@click.option(
    "--score",
    type=float,
    metavar="S",
    help="Confidence threshold for the confusion matrix and the image list. "
    "Default: the threshold that maximizes F1.",
)
@thresholds_option
@click.option(
    "--background-iou",
    type=float,
    metavar="T",
    help="IoU below which a detection is a background error. Default: 0.1.",
)
@_top_option
@click.option(
    "--save",
    metavar="FILE",
    help="Write the outcome of every detection and object, as .csv, .parquet or .arrow.",
)
@evaluation_options
def analyze_errors(
    ground_truth: str, detections: str, save: str | None, output: Output, **options: Any
) -> None:
    """Classify errors by type, and compute their cost in mAP.

    Also shows the confusion matrix and the images with the most errors.

    \b
    Examples:
      detection-eval errors VOC2007 results
      detection-eval errors instances_val2017.json detections.json --iou 0.75 --score 0.25
      detection-eval errors VOC2007 results --save outcomes.parquet
    """
    if save is not None:
        check_outcomes_output(save)
    result = errors(ground_truth, detections, **options)
    if save is not None:
        result.save(save)
    output.write_result(result)


@click.command("compare", cls=Command)
@ground_truth_argument
@click.argument("detections", metavar="PRED_A", help="Detections of detector A.")
@click.argument("detections_b", metavar="PRED_B", help="Detections of detector B.")
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with status 1 if B is significantly worse than A, or there is no verdict.",
)
@_top_option
@resampling_options
@evaluation_options
def compare_detectors(
    ground_truth: str, detections: str, detections_b: str, output: Output, **options: Any
) -> None:
    """Test whether the mAP of two detectors differs significantly.

    \b
    Examples:
      detection-eval compare VOC2007 old_results new_results
      detection-eval compare instances_val2017.json a.json b.json --confidence 0.99 --json
      detection-eval compare VOC2007 old_results new_results --fail-if-worse --markdown
    """
    output.write_result(result := compare(ground_truth, detections, detections_b, **options))
    if result.fail_if_worse and not result.passed:
        raise click.exceptions.Exit(1)


@click.command("interval", cls=Command)
@ground_truth_argument
@detections_argument
@resampling_options
@evaluation_options
def estimate_interval(ground_truth: str, detections: str, output: Output, **options: Any) -> None:
    """Estimate a confidence interval for mAP by subsampling images.

    \b
    Example:
      detection-eval interval VOC2007 results --protocol voc2007
    """
    output.write_result(interval(ground_truth, detections, **options))


@click.command("check", cls=Command)
@ground_truth_argument
@optional_detections_argument
@evaluation_options
def check_inputs(ground_truth: str, detections: str | None, output: Output, **options: Any) -> None:
    """Validate ground truth and detections.

    Exits with status 1 if a finding has the level `problem`.

    \b
    Examples:
      detection-eval check VOC2007
      detection-eval check instances_val2017.json detections.json --images val2017
    """
    output.write_result(result := check(ground_truth, detections, **options))
    if not result.passed:
        raise click.exceptions.Exit(1)

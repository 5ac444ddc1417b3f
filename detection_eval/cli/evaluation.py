"""The commands `evaluate`, `run`, `convert` and `protocols`."""

from dataclasses import dataclass, replace
from typing import Any

import click

from detection_eval._utils.text_tables import Column, TextTable
from detection_eval.api import evaluate
from detection_eval.exceptions import InputError, format_option
from detection_eval.formats.registry import WRITERS
from detection_eval.protocol.definition import PRESETS, PROTOCOL_FIELDS, Protocol, resolve_protocol
from detection_eval.protocol.fields import format_field_value
from detection_eval.protocol.presets import PRESET_DEFINITIONS
lazy from detection_eval.analysis.baseline import describe_source
lazy from detection_eval.analysis.regression import compute_regression, parse_limits, read_baseline
lazy from detection_eval.conversion import convert
lazy from detection_eval.runs.config import read_config
lazy from detection_eval.runs.execution import execute_config

from .options import (
    detections_argument,
    evaluation_options,
    ground_truth_argument,
    input_options,
    optional_detections_argument,
    output_options,
    thresholds_option,
)
from .output import Command, Output, format_message, write_stderr


@click.command("evaluate", cls=Command)
@ground_truth_argument
@detections_argument
@click.option(
    "--score",
    type=float,
    metavar="S",
    help="Count TP, FP and FN at this confidence threshold. AP does not change.",
)
@thresholds_option
@evaluation_options
@click.option(
    "--fail-under",
    type=float,
    metavar="MAP",
    help="Exit with status 1 if mAP is below this value, from 0 to 1.",
)
@click.option(
    "--baseline",
    metavar="FILE",
    help="JSON of an earlier evaluation. Print the changes, and exit with status 1 on a "
    "regression, or 2 if its ground truth, selection or protocol differs.",
)
@click.option(
    "--max-drop",
    metavar="X",
    help="Allowed drop in mAP from --baseline; 0.01 is one point. Default: 0, unless "
    "--max-class-drop is set.",
)
@click.option("--max-class-drop", metavar="X", help="Allowed drop in the AP of any class.")
@click.option(
    "--cluster", metavar="ADDRESS", help="Evaluate Parquet on Dask: local, or a scheduler address."
)
def evaluate_detections(
    ground_truth: str,
    detections: str,
    output: Output,
    fail_under: float | None,
    baseline: str | None,
    max_drop: str | None,
    max_class_drop: str | None,
    **options: Any,
) -> None:
    """Compute mAP, and per-class AP under three interpolation schemes.

    \b
    Examples:
      detection-eval evaluate VOC2007 results --protocol voc2007
      detection-eval evaluate instances_val2017.json detections.json --json
      detection-eval evaluate labels predictions --box-format xywh --iou 0.5,0.75
      detection-eval evaluate VOC2007 results --set difficult=count --fail-under 0.7
      detection-eval evaluate VOC2007 results --baseline scores.json --max-drop 0.01
    """
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise InputError(f"--fail-under {fail_under:g}: expected a value from 0 to 1, such as 0.7")
    if baseline is None:
        if max_drop is not None or max_class_drop is not None:
            option = format_option("max_class_drop" if max_drop is None else "max_drop")
            raise InputError(f"{option} has no effect without {format_option('baseline')}")
        output.write_result(result := evaluate(ground_truth, detections, **options))
        passed = True
    else:
        # Replacing the baseline would let drops within the limit accumulate from run to run.
        output.check_path([baseline])
        limits, scores = parse_limits(max_drop, max_class_drop), read_baseline(baseline)
        result = evaluate(ground_truth, detections, **options)
        regression = compute_regression(result, scores, limits, describe_source(baseline))
        output.write_result(replace(regression, fail_under=fail_under))
        passed = regression.passed
    if fail_under is not None and (result.map is None or result.map < fail_under):
        value = "undefined" if result.map is None else f"{result.map:.6g}"
        write_stderr(format_message("Failed", f"mAP is {value}; --fail-under is {fail_under:g}"))
        passed = False
    if not passed:
        raise click.exceptions.Exit(1)


@click.command("run", cls=Command)
@click.argument(
    "config", metavar="CONFIG.yaml", help="Run config. Its paths are relative to its directory."
)
@output_options
def run_config(config: str, output: Output) -> None:
    """Run the evaluations and analyses of a YAML config.

    \b
    Examples:
      detection-eval run configs/compare_interpolation.yaml
      detection-eval run configs/iou_sweep.yaml -o sweep.csv
    """
    parsed_config = read_config(config)
    output.check_path(parsed_config.list_inputs())
    output.write_result(result := execute_config(parsed_config))
    if not result.passed:
        raise click.exceptions.Exit(1)


@click.command("convert", cls=Command)
@ground_truth_argument
@optional_detections_argument
@input_options
@click.option(
    "--output",
    "-o",
    metavar="DIR",
    required=True,
    help="Output directory for ground_truth and detections.",
)
@click.option(
    "--to",
    metavar="FORMAT",
    default="parquet",
    help=f"Output format: {', '.join(WRITERS)}.",
)
@click.option(
    "--geometry",
    metavar="NAME",
    help="Geometry to keep in addition to COCO boxes: polygon, mask, keypoints.",
)
@click.option("--json", is_flag=True, help="Print the summary as JSON.")
def convert_inputs(ground_truth: str, detections: str | None, json: bool, **options: Any) -> None:
    """Convert ground truth and detections to another format.

    Warns of any data that the output format cannot store.

    \b
    Examples:
      detection-eval convert VOC2007 results -o stored
      detection-eval convert data.yaml runs/detect/val/labels -o as_coco --to coco
      detection-eval convert annotations.xml -o as_yolo --to yolo
    """
    Output("json" if json else "text").write_result(convert(ground_truth, detections, **options))


@click.command("protocols", cls=Command)
@click.argument("name", metavar="[NAME]", required=False, help="Show every field of this preset.")
@output_options
def list_protocols(name: str | None, output: Output) -> None:
    """List the protocol presets and their reference implementations.

    \b
    Examples:
      detection-eval protocols
      detection-eval protocols lvis
      detection-eval protocols --json
    """
    presets = list(PRESETS.values()) if name is None else [Protocol.preset(name)]
    output.write_result(_PresetListing(presets))


@dataclass(frozen=True)
class _PresetListing:
    presets: list[Protocol]
    warnings: tuple[str, ...] = ()

    def to_tables(self) -> list[TextTable]:
        if len(self.presets) == 1:
            (preset,) = self.presets
            rows = [
                (field, _format_field(preset, field), preset.describe_field(field))
                for field in PROTOCOL_FIELDS
            ]
            columns = [Column("field"), Column("value"), Column("meaning")]
            title = [f"Protocol {preset.name}"]
            return [TextTable(columns, rows, title=title, notes=_create_notes(preset))]
        fields = ("scheme", "iou", "matcher", "max_detections")
        overview = TextTable(
            [Column(name) for name in ("protocol", "geometries", *fields)],
            [
                (
                    p.name,
                    ", ".join(PRESET_DEFINITIONS[p.name].geometries),
                    *(_format_field(p, f) for f in fields),
                )
                for p in self.presets
            ],
        )
        details = (
            TextTable([Column("")], [], notes=[f"{p.name}: {p.describe()}.", *_create_notes(p)])
            for p in self.presets
        )
        return [overview, *details]

    def to_dict(self) -> dict[str, Any]:
        return {
            preset.name: {
                "rules": preset.to_dict(),
                "geometries": list(PRESET_DEFINITIONS[preset.name].geometries),
                "reference": PRESET_DEFINITIONS[preset.name].reference,
                "differences": list(PRESET_DEFINITIONS[preset.name].differences),
            }
            for preset in self.presets
        }


def _create_notes(preset: Protocol) -> list[str]:
    definition = PRESET_DEFINITIONS[preset.name]
    notes = [f"Checked against {definition.reference}."]
    for geometry, changes in definition.geometries.items():
        if changes:
            variant = resolve_protocol(preset, geometry=geometry)
            notes.append(
                f"With --geometry {geometry}: {'; '.join(map(variant.describe_field, changes))}."
            )
    return notes + [f"- {difference}" for difference in definition.differences]


def _format_field(protocol: Protocol, field: str) -> str:
    if field == "size_ranges" and protocol.size_ranges:
        return ",".join(name for name, _, _ in protocol.size_ranges)
    return format_field_value(field, getattr(protocol, field))

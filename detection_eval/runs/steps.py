"""The analyses, reports and plots of a config. Each step calls the public function of its name."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from detection_eval._utils.output_files import sanitize_file_name
from detection_eval._utils.yaml_loader import Entry
from detection_eval.evaluation.threshold_sources import ThresholdSet
from detection_eval.protocol.fields import Scheme, parse_number
lazy from detection_eval.analysis import (
    check,
    compare,
    errors,
    evaluate_slices,
    explain,
    find_weak_slices,
    interval,
    thresholds,
)
lazy from detection_eval.analysis.error_analysis import check_outcomes_output
lazy from detection_eval.analysis.score_thresholds import check_thresholds_output
lazy from detection_eval.plots.export import (
    check_plot_output,
    has_threshold_plot,
    plan_plots,
    save,
    write_plot,
)
lazy from detection_eval.plots.slices import plot_slices
lazy from detection_eval.reporting.page import check_report_output, report
lazy from detection_eval.reporting.provenance import format_command

from .entries import locate_errors, parse_list, parse_mapping, parse_path, parse_scalar, parse_text
from .result import AnalysisResult, RunRow

ARTIFACTS = ("plots", "report")
_MAX_LABEL_LENGTH = 100


class Step(NamedTuple):
    """A call that a config requests."""

    name: str
    entry: Entry
    function: Callable[..., Any]
    options: Mapping[str, Any]
    output: Path | None


def parse_analyses(entry: Entry, detector_count: int) -> list[Step]:
    """Parse a list of analysis names, or a mapping from name to options."""
    functions: dict[str, Callable[..., Any]] = {
        function.__name__: function
        for function in (thresholds, errors, compare, interval, explain, check)
    }
    functions["slices"] = evaluate_slices
    if not isinstance(entry.value, dict):
        items = {parse_text(item): Entry(None, item.path, item.line) for item in parse_list(entry)}
        entry = Entry(items, entry.path, entry.line)
    entries = parse_mapping(entry, functions)
    if "compare" in entries and detector_count < 2:
        raise entries["compare"].build_error("compare needs two or more detectors in `detections`")
    if "slices" in entries and "search" in (entries["slices"].value or ()):
        functions["slices"] = find_weak_slices
    path_keys = {"thresholds": "save", "errors": "save", "slices": "plot"}
    return [
        _parse_step(name, options, functions[name], path_keys.get(name))
        for name, options in entries.items()
    ]


def parse_artifacts(entries: Mapping[str, Entry]) -> list[Step]:
    """Parse `plots` and `report`, each a path or a mapping with `output`."""
    steps = []
    for name in ARTIFACTS:
        if (entry := entries.get(name)) is None:
            continue
        if not isinstance(entry.value, dict):
            entry = Entry({"output": entry}, entry.path, entry.line)
        step = _parse_step(name, entry, save if name == "plots" else report, "output")
        if step.output is None:
            raise entry.build_error("the key output is missing")
        steps.append(step)
    return steps


def inherit_thresholds(step: Step, thresholds: ThresholdSet | None) -> Step:
    """Pass the config's thresholds to a step that counts at thresholds and sets none of its own.

    The analysis `thresholds` does not inherit them, since its purpose is to select new ones.
    """
    if thresholds is None or step.options.keys() & {"score", "thresholds"}:
        return step
    is_affected = step.name in ("errors", "report") or (
        step.name == "plots" and has_threshold_plot(step.options.get("kinds"))
    )
    return (
        step._replace(options={**step.options, "thresholds": thresholds}) if is_affected else step
    )


def _parse_step(
    name: str, entry: Entry, function: Callable[..., Any], path_key: str | None
) -> Step:
    """Parse a step whose keys are `path_key` and the keyword-only parameters of `function`."""
    parameters = inspect.signature(function).parameters
    keys = [key for key, value in parameters.items() if value.kind is value.KEYWORD_ONLY]
    keys = [key for key in keys if key != "detections_b"]  # The config's detectors provide it.
    if path_key is not None and path_key not in keys:
        keys.append(path_key)
    entries = {} if entry.value in (None, "true", {}) else parse_mapping(entry, keys)
    output = parse_path(entries.pop(path_key), must_exist=False) if path_key in entries else None
    options = {
        key: _parse_argument(key, value, parameters[key].annotation)
        for key, value in entries.items()
    }
    return Step(name, entry, function, options, output)


def _parse_argument(key: str, entry: Entry, annotation: object) -> Any:
    if key == "thresholds" and isinstance(entry.value, str):
        return parse_path(entry)
    if annotation not in (int, float, float | None):
        return entry.to_python()
    number = parse_scalar(entry, parse_number)
    return int(number) if annotation is int and number.is_integer() else number


def _plan_plots(step: Step, output: Path, detectors: Sequence[str]) -> list[str]:
    """Validate the options of a `plots` step, and return the kind of each plot."""
    options = {key: value for key, value in step.options.items() if key != "dpi"}
    return [plot.kind for plot in plan_plots(output, detectors, **options).values()]


def check_outputs(step: Step, detectors: Sequence[str], protocols: Sequence[str]) -> None:
    """Raise `InputError` unless every file of `step` may be written. No input is read."""
    if _is_paired(step, len(detectors)):
        detectors = detectors[1:]
    labels = product(protocols) if step.name in ARTIFACTS else product(detectors, protocols)
    for output in filter(None, _derive_output_paths(step.output, list(labels))):
        with locate_errors(step.entry):
            match step.name:
                case "plots":
                    _plan_plots(step, output, detectors)
                case "report":
                    check_report_output(output)
                case "thresholds":
                    check_thresholds_output(output)
                case "errors":
                    check_outcomes_output(output)
                case "slices":
                    check_plot_output(output)


def _is_paired(step: Step, detector_count: int) -> bool:
    if step.name == "slices":
        return detector_count > 1 and "search" not in step.options
    return step.name == "compare"


def run_analysis(step: Step, rows: Sequence[RunRow]) -> Iterator[AnalysisResult]:
    """Run an analysis on each row. A paired one takes the first detector as the baseline."""
    baselines = {row.protocol: row for row in reversed(rows)}
    if is_paired := _is_paired(step, len(rows) // len(baselines)):
        rows = [row for row in rows if row is not baselines[row.protocol]]
    outputs = _derive_output_paths(step.output, [(row.detector, row.protocol) for row in rows])
    for row, output in zip(rows, outputs, strict=True):
        operands = [baselines[row.protocol], row] if is_paired else [row]
        with locate_errors(step.entry):
            result = step.function(*(operand.result for operand in operands), **step.options)
            if output is not None and step.name == "slices":
                write_plot(plot_slices(result), output)
            elif output is not None:
                result.save(output)
        detectors = tuple(operand.detector for operand in operands)
        yield AnalysisResult(step.name, detectors, row.protocol, result)


def write_artifacts(
    step: Step,
    rows: Sequence[RunRow],
    config_path: Path,
    images: Path | None,
    schemes: Sequence[Scheme],
) -> Iterator[Path]:
    """Write a report or a directory of plots for each protocol, with all detectors in it.

    A `schemes` plot draws the config's `schemes`, unless the step lists its own.
    """
    protocols = list(dict.fromkeys(row.protocol for row in rows))
    outputs = _derive_output_paths(step.output, list(product(protocols)))
    for protocol, output in zip(protocols, filter(None, outputs), strict=True):
        results = {row.detector: row.result for row in rows if row.protocol == protocol}
        with locate_errors(step.entry):
            options = dict(step.options)
            if step.name == "plots":
                if schemes and "schemes" in _plan_plots(step, output, list(results)):
                    options.setdefault("schemes", schemes)
                yield from step.function(results, output=output, **options)
            else:
                options.setdefault("command", format_command(["run", str(config_path)]))
                step.function(results, output=output, images=images, **options)
                yield output


def _derive_output_paths(path: Path | None, labels: Sequence[tuple[str, ...]]) -> list[Path | None]:
    """Return a path for each tuple of labels, with the labels that vary appended to its stem."""
    if path is None or len(labels) == 1:
        return [path] * len(labels)
    varying = [column for column in zip(*labels, strict=True) if len(set(column)) > 1]
    rows = zip(*varying, strict=True)
    tags = [sanitize_file_name("-".join(row), _MAX_LABEL_LENGTH) for row in rows]
    if len({tag.casefold() for tag in tags}) < len(tags):
        tags = [f"{number}-{tag}" for number, tag in enumerate(tags, 1)]
    return [path.with_name(f"{path.stem}-{tag}{path.suffix}") for tag in tags]

"""The regression gate of a config: its keys, and the baseline of each detector and protocol."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from detection_eval._utils.yaml_loader import Entry
from detection_eval.exceptions import InputError, format_list, format_value
lazy from detection_eval.analysis.baseline import Baseline, describe_source, read_baselines
lazy from detection_eval.analysis.regression import (
    DropLimits,
    compute_regression,
    parse_limit,
    parse_limits,
)

from .entries import locate_errors, parse_path, parse_text
from .result import AnalysisResult, RunRow

# NamedTuple evaluates annotations but not aliases, so a config without a gate imports no analysis.
type _Baselines = Sequence[Baseline]
type _Limits = DropLimits

_LIMIT_KEYS = ("max_drop", "max_class_drop")
GATE_KEYS = ("baseline", *_LIMIT_KEYS)


class Gate(NamedTuple):
    """The `baseline` entry of a config, the results that its file holds, and the limits."""

    entry: Entry
    path: Path
    baselines: _Baselines
    limits: _Limits


def parse_gate(entries: Mapping[str, Entry]) -> Gate | None:
    """Parse the limits and read the baseline, if the config has one."""
    limits = {}
    for key in filter(entries.__contains__, _LIMIT_KEYS):
        text = parse_text(entries[key])
        with locate_errors(entries[key]):
            if "baseline" not in entries:
                raise InputError(f"{key} has no effect without the key baseline")
            limits[key] = parse_limit(key, text)
    if (entry := entries.get("baseline")) is None:
        return None
    path = parse_path(entry)
    with locate_errors(entry):
        return Gate(entry, path, read_baselines(path), parse_limits(*map(limits.get, _LIMIT_KEYS)))


def run_gate(gate: Gate, row: RunRow) -> AnalysisResult:
    """Compare one detector under one protocol with its baseline."""
    labels = f"{format_value(row.detector)} under {format_value(row.protocol)}: "
    with locate_errors(gate.entry, labels):
        baseline = _select_baseline(gate, row)
        result = compute_regression(row.result, baseline, gate.limits, describe_source(gate.path))
    return AnalysisResult("regression", (row.detector,), row.protocol, result)


def _select_baseline(gate: Gate, row: RunRow) -> Baseline:
    """Select by label, where the baseline has several detectors or several protocols."""
    candidates = gate.baselines
    for key, label in (("detector", row.detector), ("protocol_label", row.protocol)):
        labels = dict.fromkeys(getattr(each, key) for each in candidates)
        if len(labels) > 1:
            candidates = [each for each in candidates if getattr(each, key) == label]
        if not candidates:
            raise InputError(
                f"{describe_source(gate.path)} has no {key} {format_value(label)}; "
                f"it has {format_list(labels)}"
            )
    return candidates[0]

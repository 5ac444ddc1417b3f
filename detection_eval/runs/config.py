"""Read and validate a YAML config before any data is read. docs/configs.md lists the keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from detection_eval._utils.files import PathLike
from detection_eval._utils.yaml_loader import Entry, load_yaml
from detection_eval.evaluation.inputs import DetectorSource
from detection_eval.evaluation.options import DETECTOR_OPTIONS, INPUT_OPTIONS, Option
from detection_eval.evaluation.threshold_sources import ThresholdSet, load_thresholds
from detection_eval.protocol.definition import PROTOCOL_FIELDS, Protocol, resolve_protocol
from detection_eval.protocol.fields import Scheme, parse_boolean, parse_scheme

from .entries import (
    locate_errors,
    parse_labeled,
    parse_list,
    parse_mapping,
    parse_path,
    parse_scalar,
    parse_text,
    parse_value,
)
from .gate import GATE_KEYS, Gate, parse_gate
from .steps import ARTIFACTS, Step, inherit_thresholds, parse_analyses, parse_artifacts

_REQUIRED_KEYS = ("ground_truth", "detections")
_NON_CLUSTER_KEYS = ("analyses", *ARTIFACTS, "score", "thresholds")
_OPTIONAL_KEYS = (
    *("protocols", "schemes", "per_class", "cluster"),
    *(*_NON_CLUSTER_KEYS, *GATE_KEYS, *INPUT_OPTIONS),
)


class ProtocolSpec(NamedTuple):
    """A preset's name, or None for the ground truth's default, and overrides of its fields."""

    base: str | None
    overrides: Mapping[str, Any]


@dataclass(frozen=True)
class RunConfig:
    """A validated config. Detectors and protocols are keyed by label."""

    path: Path
    ground_truth: Path
    options: Mapping[str, Any]
    detectors: Mapping[str, DetectorSource]
    protocols: Mapping[str, ProtocolSpec]
    schemes: tuple[Scheme, ...]
    per_class: bool
    cluster: str | None
    analyses: list[Step]
    artifacts: list[Step]
    gate: Gate | None
    thresholds: ThresholdSet | None

    def list_inputs(self) -> list[object]:
        """List every source and option value, which include all paths that the run reads."""
        inputs = [self.path, self.ground_truth, *self.options.values()]
        for source, options in self.detectors.values():
            inputs += [source, *options.values()]
        return inputs if self.gate is None else [*inputs, self.gate.path]


def read_config(path: PathLike) -> RunConfig:
    """Read and validate the config at `path`."""
    entries = parse_mapping(load_yaml(path), _REQUIRED_KEYS + _OPTIONAL_KEYS, _REQUIRED_KEYS)
    for key in _NON_CLUSTER_KEYS:
        if key in entries and "cluster" in entries:
            raise entries[key].build_error(
                f"{key} needs the boxes, which a cluster does not return; remove {key} or cluster"
            )
    detectors = parse_labeled(entries["detections"], lambda item: parse_path(item).name, "path")
    protocols = {"": ProtocolSpec(None, {})}
    if "protocols" in entries:
        labeled = parse_labeled(entries["protocols"], parse_text, "base")
        protocols = {label: _parse_protocol(entry) for label, entry in labeled.items()}
    scheme_entries = parse_list(entries["schemes"]) if "schemes" in entries else []
    schemes = tuple(dict.fromkeys(parse_value(entry, parse_scheme) for entry in scheme_entries))
    options = _parse_input_options(entries)
    if options.get("skip_undetected_images") and "cluster" in entries and len(detectors) > 1:
        raise entries["skip_undetected_images"].build_error(
            "a cluster evaluates each detector separately, so each would be scored on other "
            "images; use include_images, or remove cluster"
        )
    thresholds = _parse_thresholds(entries)
    analyses = parse_analyses(entries["analyses"], len(detectors)) if "analyses" in entries else []
    uses_attributes = options.get("where") or any(
        step.name == "check" or step.options.keys() & {"by", "search"} for step in analyses
    )
    if "attributes" in entries and not uses_attributes:
        raise entries["attributes"].build_error(
            "attributes has no effect without where, or by or search in the analysis slices; add "
            "one of those, or remove it"
        )
    return RunConfig(
        path=Path(path),
        ground_truth=parse_path(entries["ground_truth"]),
        options=options,
        detectors={label: _parse_detector(entry) for label, entry in detectors.items()},
        protocols=protocols,
        schemes=schemes,
        per_class="per_class" in entries and parse_scalar(entries["per_class"], parse_boolean),
        cluster=parse_text(entries["cluster"]) if "cluster" in entries else None,
        analyses=[inherit_thresholds(step, thresholds) for step in analyses],
        artifacts=[inherit_thresholds(step, thresholds) for step in parse_artifacts(entries)],
        gate=parse_gate(entries),
        thresholds=thresholds,
    )


def _parse_thresholds(entries: Mapping[str, Entry]) -> ThresholdSet | None:
    if (entry := entries.get("thresholds") or entries.get("score")) is None:
        return None
    score = parse_text(entries["score"]) if "score" in entries else None
    source = None
    if "thresholds" in entries:
        source = entry.to_python() if isinstance(entry.value, dict) else parse_path(entry)
    with locate_errors(entry):
        return load_thresholds(score, source)


def _parse_input_options(entries: Mapping[str, Entry]) -> dict[str, Any]:
    return {
        key: _parse_input_option(entries[key], option)
        for key, option in INPUT_OPTIONS.items()
        if key in entries
    }


def _parse_input_option(entry: Entry, option: Option) -> object:
    if option.is_structured and isinstance(entry.value, list | dict):
        return parse_value(entry, option.parse)
    is_file = option.is_file(parse_text(entry))
    return parse_path(entry) if is_file else parse_scalar(entry, option.parse)


def _parse_detector(entry: Entry) -> DetectorSource:
    if not isinstance(entry.value, dict):
        return DetectorSource(parse_path(entry), {})
    entries = parse_mapping(entry, ("path", *DETECTOR_OPTIONS), ("path",))
    return DetectorSource(parse_path(entries["path"]), _parse_input_options(entries))


def _parse_protocol(entry: Entry) -> ProtocolSpec:
    is_mapping = isinstance(entry.value, dict)
    entries = parse_mapping(entry, ("base", *PROTOCOL_FIELDS)) if is_mapping else {"base": entry}
    base = parse_scalar(entries.pop("base"), Protocol.preset).name if "base" in entries else None
    overrides = {
        field: parse_value(value, PROTOCOL_FIELDS[field].metadata["parse"], f"{field}: ")
        for field, value in entries.items()
    }
    if base is not None:
        with locate_errors(entry):
            resolve_protocol(base, **overrides)  # Rejects incompatible fields.
    return ProtocolSpec(base, overrides)

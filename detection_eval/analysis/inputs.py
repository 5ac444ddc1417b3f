"""Resolve the arguments of the analyses, plots and report: sources, `Result`s and numbers."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from detection_eval.data.tables import Detections
from detection_eval.evaluation.inputs import Inputs, load_inputs, prepare_tables
from detection_eval.evaluation.options import SELECTION_OPTIONS, ProtocolOption
from detection_eval.evaluation.pipeline import evaluate_tables
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_option, format_value
from detection_eval.protocol.definition import Protocol
from detection_eval.protocol.fields import parse_optional_number


def resolve_inputs(
    truth: Any,
    detections: Any,
    protocol: ProtocolOption,
    options: Mapping[str, Any],
    *,
    attribute_keys: Collection[str] = (),
    allow_synonyms: bool = False,
) -> Inputs:
    """Return the tables of one detector, from two sources or from a `Result` in `truth`."""
    if isinstance(truth, Result) and detections is None:
        return _extract_inputs([truth], protocol, options, attribute_keys)
    _check_sources(truth, detections)
    return load_inputs(
        truth,
        [detections],
        protocol,
        options,
        attribute_keys=attribute_keys,
        allow_synonyms=allow_synonyms,
    )


def resolve_result(
    truth: Any,
    detections: Any = None,
    protocol: ProtocolOption = None,
    options: Mapping[str, Any] = frozendict(),
    *,
    attribute_keys: Collection[str] = (),
) -> Result:
    """Return the result of one detector, from two sources or from a `Result` in `truth`."""
    if isinstance(truth, Result) and detections is None:
        return align_results([truth], protocol, options, attribute_keys=attribute_keys)[0]
    return evaluate_sources(truth, [detections], protocol, options, attribute_keys=attribute_keys)[
        0
    ]


def resolve_named_results(
    truth: Any,
    detections: Any = None,
    protocol: ProtocolOption = None,
    options: Mapping[str, Any] = frozendict(),
    *,
    attribute_keys: Collection[str] = (),
) -> dict[str, Result]:
    """Return each detector's result by name. Without `detections`, `truth` holds `Result`s."""
    sources = name_sources(truth if detections is None else detections)
    if detections is None:
        results = align_results(
            list(sources.values()), protocol, options, attribute_keys=attribute_keys
        )
    else:
        results = evaluate_sources(
            truth, list(sources.values()), protocol, options, attribute_keys=attribute_keys
        )
    return dict(zip(sources, results, strict=True))


def evaluate_sources(
    truth: Any,
    detectors: Sequence[Any],
    protocol: ProtocolOption,
    options: Mapping[str, Any],
    *,
    attribute_keys: Collection[str] = (),
) -> list[Result]:
    """Evaluate each detector on the same images and classes."""
    _check_sources(truth, *detectors)
    inputs = load_inputs(truth, detectors, protocol, options, attribute_keys=attribute_keys)
    return _evaluate_inputs(inputs)


def align_results(
    results: Sequence[Any],
    protocol: ProtocolOption,
    options: Mapping[str, Any],
    *,
    attribute_keys: Collection[str] = (),
) -> list[Result]:
    """Return `results` with the same protocol, images and classes, evaluating again if required."""
    inputs = _extract_inputs(results, protocol, options, attribute_keys)
    is_aligned = all(options.get(key) is None for key in SELECTION_OPTIONS) and all(
        result.protocol == inputs.protocol
        and result.classes == results[0].classes
        and result.evidence.truth.images.ids == inputs.ground_truth.images.ids
        for result in results
    )
    return list(results) if is_aligned else _evaluate_inputs(inputs)


def check_rescorable(result: Result, protocol: Protocol) -> None:
    """Raise if preparing the tables of `result` discarded information that `protocol` needs."""
    original, difficult = result.protocol, result.evidence.truth.difficult
    if original.class_agnostic and not protocol.class_agnostic:
        reason = "is class-agnostic, so its classes cannot be evaluated separately"
    elif original.geometry == "keypoints" != protocol.geometry and np.any(difficult):
        reason = "ignores the objects without keypoints, which other geometries evaluate"
    else:
        return
    raise InputError(f"the Result {reason}; pass the ground truth and detections instead")


def require_map(result: Result) -> float:
    if result.map is None:
        raise InputError("the ground truth has no object to evaluate, so mAP is undefined")
    return result.map


def _build_source_error() -> InputError:
    return InputError("pass either ground truth and detections, or only a Result for each detector")


def _check_sources(*sources: Any) -> None:
    if any(source is None or isinstance(source, Result) for source in sources):
        raise _build_source_error()


def _extract_inputs(
    results: Sequence[Any],
    protocol: ProtocolOption,
    options: Mapping[str, Any],
    attribute_keys: Collection[str],
) -> Inputs:
    if not all(isinstance(result, Result) for result in results):
        raise _build_source_error()
    first, *others = results
    ground_truth = first.evidence.truth
    for other in others:
        if protocol is None and (fields := other.protocol.get_changes(first.protocol)):
            raise InputError(
                f"the results differ in {', '.join(fields)}; set protocol= to use one for all"
            )
        with_shapes = other.protocol.geometry == first.protocol.geometry != "box"
        checksums = other.evidence.truth.compute_checksums(with_shapes=with_shapes)
        if checksums != ground_truth.compute_checksums(with_shapes=with_shapes):
            raise InputError(
                "the results have different ground truth; evaluate all on the same, with the same "
                "selection"
            )
    detectors = [result.evidence.detections for result in results]
    inputs = load_inputs(
        ground_truth,
        detectors,
        protocol or first.protocol,
        options,
        attribute_keys=attribute_keys,
        allow_synonyms=True,
    )
    check_rescorable(first, inputs.protocol)
    return inputs


def _evaluate_inputs(inputs: Inputs) -> list[Result]:
    ground_truth, detectors, protocol = inputs
    if len(detectors) > 1:
        for detections in detectors:  # Each detector may add images and classes to the catalogs.
            ground_truth, _ = prepare_tables(ground_truth, detections, protocol)
    return [evaluate_tables(ground_truth, detections, protocol) for detections in detectors]


def name_sources(sources: Any) -> dict[str, Any]:
    """Name one detector, or a list or dict of them. Any other list or dict is loaded data."""
    items = list(sources.values()) if isinstance(sources, Mapping) else sources
    is_collection = (
        isinstance(items, list | tuple)
        and len(items) > 0
        and all(isinstance(item, str | os.PathLike | Detections | Result) for item in items)
    )
    if not is_collection:
        items = [sources]
    if is_collection and isinstance(sources, Mapping):
        names = list(map(str, sources))
        # Reports and plots show the names, and must not reveal an absolute path.
        if any(map(os.path.isabs, names)):
            names = _derive_names(names)
    else:
        names = _derive_names(items)
    return dict(zip(names, items, strict=True))


def _derive_names(sources: Sequence[Any]) -> list[str]:
    """Return the last path component that is unique, such as `exp2` in runs/exp2/labels."""
    tables = [each.evidence.detections if isinstance(each, Result) else each for each in sources]
    paths = [table.source if isinstance(table, Detections) else table for table in tables]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        reversed_parts = [PurePath(os.path.abspath(path)).parts[::-1] for path in paths]
        for components in zip(*reversed_parts, strict=False):
            if len(set(components)) == len(components):
                return list(components)
        tails = ["/".join(parts[1::-1]) for parts in reversed_parts]
        if len(set(tails)) == len(tails):
            return tails
    return [f"detector {number}" for number in range(1, len(sources) + 1)]


def list_input_paths(
    truth: Any, detections: Any = None, options: Mapping[str, Any] = frozendict()
) -> list[Any]:
    """List the inputs that an output file must not overwrite."""
    sources = [*name_sources(truth).values(), *name_sources(detections).values()]
    tables = [table for each in sources if isinstance(each, Result) for table in each.evidence[:2]]
    paths = [getattr(each, "source", each) for each in (*sources, *tables, *options.values())]
    return [*paths, *(table.images.directory for table in tables)]


def validate_number(name: str, value: Any) -> float:
    """Parse the option `name` as a finite number."""
    try:
        number = parse_optional_number(value)
    except InputError:
        number = None
    if number is None:
        raise InputError(
            f"{format_option(name)} is {format_value(value)}; expected a finite number"
        )
    return number


def validate_ratio(name: str, value: Any) -> float:
    if not 0 <= (number := validate_number(name, value)) <= 1:
        raise InputError(f"{format_option(name)} is {number:g}; expected a ratio in [0, 1]")
    return number


def validate_integer(name: str, value: Any, minimum: int = 0) -> int:
    if (number := validate_number(name, value)) < minimum or not number.is_integer():
        raise InputError(f"{format_option(name)} is {number:g}; expected an integer >= {minimum}")
    return int(number)


def format_title(result: Result) -> str:
    split = f" Split {result.split}." if result.split else ""
    selection = f" Selection: {result.selection.describe()}." if result.selection else ""
    return f"Protocol {result.protocol.title}: {result.protocol.describe()}.{split}{selection}"

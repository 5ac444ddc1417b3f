"""Read the stored scores of an earlier evaluation, and check that a result is comparable."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

from detection_eval._utils.files import PathLike, read_bytes
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import (
    InputError,
    format_count,
    format_list,
    format_option,
    format_value,
)
from detection_eval.protocol.definition import PROTOCOL_FIELDS, Protocol
from detection_eval.protocol.fields import format_field_value

type BaselineSource = PathLike | Result | Mapping[str, Any]
_Ratio = Annotated[float, msgspec.Meta(ge=0, le=1 + 1e-9)]  # A sum can round to just above 1.

# Release 0.1.0 did not store these. They change the object counts, which are compared instead.
_OPTIONAL_PROTOCOL_FIELDS = frozenset({"ignore_flag", "duplicate_objects"})
# Nor did it store a selection. The counts verify one, but these keys can change only detections.
_DETECTION_SELECTION_KEYS = ("class_map", "where")
_MAX_LISTED_CLASSES = 3


class _ClassScores(msgspec.Struct, frozen=True):
    objects: int
    ap: _Ratio | None


class Baseline(msgspec.Struct, frozen=True):
    """The keys of `Result.to_dict` that the gate reads, and the labels that `run` adds."""

    protocol: dict[str, Any]
    split: str | None
    images: int
    map: _Ratio | None
    metrics: dict[str, float | None]
    classes: dict[str, _ClassScores]
    ground_truth_checksum: str | None = None
    selection: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    detector: str = ""
    protocol_label: str = ""


def describe_source(source: BaselineSource) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return f"the baseline {source}" if is_path else "the baseline"


def read_baselines(source: BaselineSource) -> list[Baseline]:
    """Read the one result of `evaluate --json`, or all results of `run --json`."""
    if source == "":  # As from an unset shell variable.
        raise InputError(f"{format_option('baseline')} is empty; expected the path of a JSON file")
    content: object = source.to_dict() if isinstance(source, Result) else source
    try:
        if isinstance(source, str | os.PathLike):
            # `json` also decodes the UTF-16 that a redirection in Windows PowerShell writes.
            content = json.loads(read_bytes(source))
        results = content.get("results", [content]) if isinstance(content, Mapping) else [content]
        baselines: list[Baseline] = msgspec.convert(
            results, Annotated[list[Baseline], msgspec.Meta(min_length=1)]
        )
        return baselines
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{describe_source(source)} is not the JSON of `evaluate` or `run` ({error}); "
            "write one with `evaluate GT PRED -o scores.json`"
        ) from None


def check_comparable(result: Result, baseline: Baseline, description: str) -> None:
    """Raise `InputError` unless only the detections can differ between the two evaluations."""
    try:
        protocol = Protocol().replace(**baseline.protocol)
    except InputError as error:
        raise InputError(f"{description} has an invalid protocol: {error}") from None
    if missing := PROTOCOL_FIELDS.keys() - baseline.protocol.keys() - _OPTIONAL_PROTOCOL_FIELDS:
        raise InputError(f"{description} lacks the protocol fields {format_list(sorted(missing))}")

    differences = [
        _format_difference(
            f"the protocol field {field}",
            format_field_value(field, value),
            format_field_value(field, getattr(protocol, field)),
        )
        for field, value in result.protocol.get_changes(protocol).items()
        if field in baseline.protocol
    ]
    if differences and result.protocol.name != protocol.name:
        differences = [_format_difference("the protocol", result.protocol.title, protocol.title)]
    differences += _describe_data_differences(result, baseline)
    if differences:
        raise InputError(
            f"{description} is not comparable: {'; '.join(differences)}. Use the baseline's ground "
            "truth and options, or evaluate the earlier detector again with these"
        )


def _describe_data_differences(result: Result, baseline: Baseline) -> Iterator[str]:
    (current,) = read_baselines(result)
    selection = current.selection or {}
    if baseline.selection is msgspec.UNSET:
        selection = {key: selection.get(key) for key in _DETECTION_SELECTION_KEYS}
    selections = [_format_selection(each) for each in (selection, baseline.selection or {})]
    if selections[0] != selections[1]:
        yield _format_difference("the selection", *selections)

    checksums = {current.ground_truth_checksum, baseline.ground_truth_checksum}
    is_identical = len(checksums) == 1 and None not in checksums
    if not is_identical and current.split != baseline.split:
        yield _format_difference("the split", current.split or "none", baseline.split or "none")
    # Where the ground truth omits images without objects, each detector adds other images.
    is_count_fixed = result.match_data is None or result.match_data.truth.images.is_complete
    if is_count_fixed and current.images != baseline.images:
        yield _format_difference("the image count", f"{current.images:,}", f"{baseline.images:,}")

    counts, baseline_counts = (
        {name: scores.objects for name, scores in each.classes.items() if scores.objects}
        for each in (current, baseline)
    )
    changed = [
        name for name in baseline_counts | counts if counts.get(name) != baseline_counts.get(name)
    ]
    for name in changed[:_MAX_LISTED_CLASSES]:
        values = (f"{each.get(name, 0):,}" for each in (counts, baseline_counts))
        yield _format_difference(f"the object count of {format_value(name)}", *values)
    if (omitted_count := len(changed) - _MAX_LISTED_CLASSES) > 0:
        yield f"the object counts of {format_count(omitted_count, 'more class')} differ"
    if not changed and not is_identical and None not in checksums:
        yield "the ground truth checksum differs: it has other boxes, shapes, areas, flags or ids"


def _format_selection(selection: Mapping[str, Any]) -> str:
    options = {key: value for key, value in selection.items() if value}
    return json.dumps(options, sort_keys=True, ensure_ascii=False) if options else "none"


def _format_difference(subject: str, value: str, baseline_value: str) -> str:
    return f"{subject} is {value}, but {baseline_value} in the baseline"

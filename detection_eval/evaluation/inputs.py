"""Read the sources, select the geometry, resolve the protocol and align the tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.sorting import argsort_stable
from detection_eval.data.alignment import align_tables
from detection_eval.data.catalogs import Classes
from detection_eval.data.class_alignment import may_have_unknown_classes
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.exceptions import InputError
from detection_eval.formats.reading import (
    DelegatedSource,
    ReadResult,
    parse_read_options,
    read_detection_source,
    read_ground_truth_source,
    reject_unused_options,
)
from detection_eval.protocol.definition import PRESETS, Protocol, resolve_protocol

from .detection_limit import fit_to_ground_truth, has_default_limit
from .geometry_selection import (
    convert_shapes,
    load_shapes,
    select_geometry,
    warn_about_unused_shapes,
)
from .options import DETECTOR_OPTIONS, ProtocolOption, ReadingOptions, split_options
from .removal_check import check_removed_rows
from .selection_stage import (
    SelectionRequest,
    align_for_selection,
    apply_class_selection,
    apply_image_selection,
    parse_selection,
    plan_selection,
    select_rows,
)
from .split_selection import select_split
from .synonyms import check_synonyms, list_known_names

_SINGLE_CLASS = Classes(("object",))
_DETECTION_FIELDS = (*DETECTOR_OPTIONS, "images")
_UNVERIFIED_WARNING = (
    "The ground truth has no image-level labels, so federated evaluation counts a detection only "
    "where its class has an object, which overestimates mAP. Add the image-level labels, or count "
    "every detection with federated=False (--set federated=false)."
)


class DetectorSource(NamedTuple):
    """A detector's output, with input options that override the shared ones."""

    source: Any
    options: Mapping[str, Any]


class Inputs(NamedTuple):
    """The selected tables, which need not be aligned, and the protocol to evaluate them under."""

    ground_truth: GroundTruth
    detections: tuple[Detections, ...]
    protocol: Protocol


def load_inputs(
    ground_truth_source: object,
    detection_sources: Iterable[object],
    protocol: ProtocolOption,
    options: Mapping[str, Any],
    *,
    fit_limit: bool = True,
    expects_detections: bool = False,
    attribute_keys: Collection[str] = (),
    allow_synonyms: bool = False,
) -> Inputs:
    """Validate the options, read the sources, resolve the protocol and apply the selection.

    `options` holds input options and protocol overrides. `fit_limit` adapts `max_detections` to
    the ground truth; a caller that does not score these tables disables it, and with it the check
    for classes that the detector names differently, as `allow_synonyms` does. `expects_detections`
    and `attribute_keys` are those of `read_inputs`.
    """
    input_options, overrides = split_options(options)
    requested = resolve_protocol(protocol or "coco", **overrides)  # Fails before a long read.
    request = parse_selection(input_options)
    # A preset leaves the geometry to the data. A custom protocol fixes it, so that a result's
    # protocol reproduces the result, but its default of "box" is not a request to discard shapes.
    is_fixed = "geometry" in overrides or is_custom_protocol(protocol)
    is_requested = "geometry" in overrides or (is_fixed and requested.geometry != "box")

    ground_truth, tables = read_inputs(
        ground_truth_source,
        detection_sources,
        input_options,
        requested.geometry if is_requested else None,
        expects_detections=expects_detections,
        attribute_keys=attribute_keys,
    )

    base = resolve_protocol(protocol or ground_truth.default_protocol)
    if protocol is None and ground_truth.verified is None:
        base = base.replace(federated=False)
    geometry: str = requested.geometry
    if not is_fixed:
        tables = [load_shapes(table, base.geometry) for table in tables]
        geometry = select_geometry(ground_truth, tables, base.geometry)
    tables = [load_shapes(table, geometry) for table in tables]
    if geometry == "box" and not is_requested:
        tables = list(map(warn_about_unused_shapes, tables))

    resolved = resolve_protocol(base, **overrides | {"geometry": geometry})
    ground_truth, tables = check_removed_rows(ground_truth, tables, resolved)
    ground_truth, tables = _select_inputs(
        load_shapes(ground_truth, geometry),
        tables,
        request,
        class_agnostic=resolved.class_agnostic,
        allow_synonyms=allow_synonyms or not fit_limit,
        attribute_keys=attribute_keys,
    )
    if fit_limit:
        is_default = has_default_limit(protocol, overrides)
        resolved = fit_to_ground_truth(resolved, ground_truth, is_default=is_default)
    return Inputs(ground_truth, tuple(tables), resolved)


def _select_inputs(
    ground_truth: GroundTruth,
    detectors: list[Detections],
    request: SelectionRequest,
    *,
    class_agnostic: bool,
    allow_synonyms: bool,
    attribute_keys: Collection[str],
) -> tuple[GroundTruth, list[Detections]]:
    """Run the selection stage, and check for synonyms before it removes any class."""
    has_unknown_classes = (may_have_unknown_classes(ground_truth, table) for table in detectors)
    if allow_synonyms or class_agnostic or not any(has_unknown_classes):
        return select_rows(
            ground_truth,
            detectors,
            request,
            class_agnostic=class_agnostic,
            attribute_keys=attribute_keys,
        )
    aligned = align_for_selection(ground_truth, detectors, request, attribute_keys=attribute_keys)
    plan = plan_selection(*aligned, request)
    known_names = list_known_names(ground_truth.classes, plan.selection)
    check_synonyms(*aligned, known_names, plan.class_mask)
    if not request:
        return ground_truth, detectors
    # A class may lack detections, or be covered, only within the selection.
    selected = apply_image_selection(*aligned, plan, is_strict=True)
    check_synonyms(*selected, known_names, plan.class_mask)
    return apply_class_selection(*selected, plan)


def is_custom_protocol(protocol: object) -> bool:
    """Return whether `protocol` is a `Protocol` other than a preset."""
    return isinstance(protocol, Protocol) and protocol is not PRESETS.get(protocol.name)


def read_inputs(
    ground_truth_source: object,
    detection_sources: Iterable[object],
    options: Mapping[str, Any],
    geometry: str | None,
    *,
    expects_detections: bool = False,
    attribute_keys: Collection[str] = (),
) -> tuple[GroundTruth, list[Detections]]:
    """Read the split that the detectors select, and reject input options that have no effect.

    With `expects_detections`, the caller applies `names` and `box_format` to later detections.
    The readers load the attributes of `attribute_keys` and of `where`. Nothing is selected here.
    """
    keys = parse_selection({"where": options.get("where")}).attribute_keys.union(attribute_keys)
    detectors = [
        source if isinstance(source, DetectorSource) else DetectorSource(source, {})
        for source in detection_sources
    ]
    keywords = _get_ground_truth_keywords(options)
    values: dict[str, Any] = {field: options.get(keyword) for field, keyword in keywords.items()}
    ground_truth_options = parse_read_options(**values, geometry=geometry)
    detector_options = [
        parse_read_options(
            **{field: overrides.get(field, options.get(field)) for field in _DETECTION_FIELDS},
            split=None,
            geometry=geometry,
        )
        for _, overrides in detectors
    ]

    @cache
    def read_ground_truth(split: str | None) -> ReadResult[GroundTruth]:
        read_options = replace(ground_truth_options, split=split, attribute_keys=keys)
        return read_ground_truth_source(ground_truth_source, read_options)

    @cache
    def read_detectors(split: str | None) -> list[ReadResult[Detections]]:
        ground_truth = read_ground_truth(split).table
        return [
            read_detection_source(
                source, replace(read_options, ground_truth=ground_truth, attribute_keys=keys)
            )
            for (source, _), read_options in zip(detectors, detector_options, strict=True)
        ]

    split = options.get("split")
    if detectors and split is None:
        split = select_split(
            lambda name: read_ground_truth(name).table,
            lambda name: [table for table, _ in read_detectors(name)],
        )
    sources = (ground_truth_source, *(source for source, _ in detectors))
    is_delegated = any(isinstance(source, DelegatedSource) for source in sources)
    if is_delegated and read_ground_truth.cache_info().misses > 1:
        # A delegated reader retains the state of its last read.
        read_ground_truth.cache_clear()
        read_detectors.cache_clear()

    ground_truth, unused_options = read_ground_truth(split)
    results = read_detectors(split)
    reasons = _collect_unused_options(options, unused_options, detectors, results)
    exempt = ("names", "box_format") if expects_detections else ()
    reject_unused_options({key: reason for key, reason in reasons.items() if key not in exempt})
    return ground_truth, [table for table, _ in results]


def _get_ground_truth_keywords(options: Mapping[str, Any]) -> dict[str, str]:
    """Map each field of the ground truth's `ReadOptions` to the keyword that sets it."""
    keywords = {field: f"gt_{field}" for field in DETECTOR_OPTIONS}
    if options.get("gt_names") is None:
        keywords["names"] = "names"
    return keywords | {"split": "split", "images": "images"}


def _collect_unused_options(
    options: Mapping[str, Any],
    unused_by_ground_truth: Mapping[str, str],
    detectors: Sequence[DetectorSource],
    results: Sequence[ReadResult[Detections]],
) -> dict[str, str]:
    """Return the reason for each option that affects none of the sources that it applies to."""
    unused: dict[str, str] = {}
    # For each shared keyword: why it has no effect on each source, or None where it has one.
    reasons = defaultdict[str, list[str | None]](list)
    for field, keyword in _get_ground_truth_keywords(options).items():
        reasons[keyword].append(unused_by_ground_truth.get(field))
    for detector, result in zip(detectors, results, strict=True):
        for field in _DETECTION_FIELDS:
            reason = result.unused_options.get(field)
            if field not in detector.options:
                reasons[field].append(reason)
            elif reason:
                unused.setdefault(field, reason)
    default = "every detector overrides it" if detectors else "no detections are given"
    for keyword in ReadingOptions.__annotations__:
        if options.get(keyword) is not None and all(reasons[keyword]):
            unused.setdefault(keyword, ", and ".join(filter(None, reasons[keyword])) or default)
    return unused


def prepare_tables(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> tuple[GroundTruth, Detections]:
    """Align the tables and convert their shapes for matching under `protocol`. Idempotent."""
    ground_truth = load_shapes(ground_truth, protocol.geometry)
    detections = load_shapes(detections, protocol.geometry)
    if protocol.class_agnostic:
        ground_truth = merge_all_classes(ground_truth, protocol)
        detections = merge_all_classes(detections, protocol)
    ground_truth, detections = align_tables(ground_truth, detections)
    ground_truth, detections = convert_shapes(ground_truth, detections, protocol.geometry)
    if ground_truth.is_normalized:
        reject_inclusive_pixels(protocol, ground_truth.source)
    if protocol.federated and ground_truth.verified is None:
        ground_truth = ground_truth.add_warning(_UNVERIFIED_WARNING)
    # A result retains these tables, and must not retain the caller's source.
    return replace(ground_truth, reread=None), replace(detections, reread=None)


def reject_inclusive_pixels(
    protocol: Protocol,
    source: object,
    hint: str = "Set images (--images) to the image directory, or set inclusive_pixels=False "
    "(--set inclusive_pixels=false)",
) -> None:
    """Raise if `protocol` cannot evaluate the normalized boxes of `source`."""
    if protocol.inclusive_pixels:
        raise InputError(
            f"{source}: the boxes are normalized and the image sizes are unknown, but "
            f"{protocol.name} adds one pixel to each side. {hint}"
        )


def merge_all_classes[AnyTable: Table](table: AnyTable, protocol: Protocol) -> AnyTable:
    """Return the table with a single class. Under `ties="image"` its rows are reordered."""
    if protocol.ties == "image" and len(table.classes) > 1:
        # pycocotools orders an image's boxes by category id, which breaks ties.
        ranks = np.argsort(np.argsort(table.classes.ids or range(len(table.classes))))
        table = table.take(argsort_stable(ranks.take(table.label)))
    merged = table.remap_classes(_SINGLE_CLASS, np.zeros(len(table.classes), int))
    return replace(merged, class_groups=None) if isinstance(merged, GroundTruth) else merged

"""The selection stage: rename classes, then keep the requested images, objects and classes.

`align_for_selection` and `plan_selection` need only the catalogs and one detection per image, so
a cluster can run them on the client, and `apply_selection` on each bucket of images.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple
lazy import hashlib

import numpy as np

from detection_eval._utils.arrays import Bools
from detection_eval.data.attribute_columns import find_attribute
from detection_eval.data.catalogs import Images
from detection_eval.data.class_alignment import align_classes, list_class_names, rename_classes
from detection_eval.data.image_alignment import align_images
from detection_eval.data.selection import (
    find_other_class_images,
    select_classes,
    select_shared_images,
)
from detection_eval.data.selection_record import ImageList, Selection
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_option, format_value
from detection_eval.protocol.fields import parse_boolean
lazy from detection_eval.formats.attribute_table import attach_image_attributes

from .class_options import (
    ClassList,
    ClassMap,
    parse_class_list,
    read_class_map,
    resolve_class_list,
    resolve_class_map,
)
from .conditions import Condition, apply_conditions, evaluate_condition, parse_conditions
from .image_list import ListedImages, find_listed_images, read_image_list

_CHECKSUM_BYTES = 8

type Tables = tuple[GroundTruth, list[Detections]]


@dataclass(frozen=True)
class SelectionRequest:
    """The selection options, validated and with their files read. It is false if none is set."""

    include_images: ListedImages | None = None
    skip_undetected_images: bool = False
    include_classes: ClassList = ()
    exclude_classes: ClassList = ()
    class_map: ClassMap = ()
    where: tuple[Condition, ...] = ()
    attributes: Any = None
    """The table of image attributes, which is read once the images are known."""

    def __bool__(self) -> bool:
        return self.attributes is not None or any(vars(self).values())

    @property
    def attribute_keys(self) -> frozenset[str]:
        return frozenset(condition.key for condition in self.where)

    @property
    def uses_classes(self) -> bool:
        return bool(self.include_classes or self.exclude_classes or self.class_map)


class SelectionPlan(NamedTuple):
    """A request, resolved against the catalogs that `align_for_selection` returned."""

    image_mask: Bools
    class_mask: Bools
    conditions: tuple[Condition, ...]
    """The conditions that need the rows."""
    skip_undetected_images: bool
    selection: Selection
    """The record for the result, which includes any earlier selection of the ground truth."""


def parse_selection(options: Mapping[str, Any]) -> SelectionRequest:
    """Parse the selection options among `options`."""
    parsers: dict[str, Any] = {
        "include_images": read_image_list,
        "skip_undetected_images": _parse_flag,
        "include_classes": lambda value: parse_class_list("include_classes", value),
        "exclude_classes": lambda value: parse_class_list("exclude_classes", value),
        "class_map": read_class_map,
        "where": parse_conditions,
    }
    values = {
        key: parse(value)
        for key, parse in parsers.items()
        if (value := options.get(key)) is not None and not _is_empty_filter(key, value)
    }
    return SelectionRequest(**values, attributes=options.get("attributes"))


def _is_empty_filter(key: str, value: object) -> bool:
    """Test for an empty list, which is valid unless it is the list to include."""
    return (
        not key.startswith("include_")
        and isinstance(value, list | tuple | set | dict)
        and not value
    )


def _parse_flag(value: object) -> bool:
    try:
        return parse_boolean(value)
    except InputError:
        option = format_option("skip_undetected_images")
        raise InputError(f"{option} is {format_value(value)}; expected true or false") from None


def select_rows(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    request: SelectionRequest,
    *,
    is_strict: bool = True,
    class_agnostic: bool = False,
    attribute_keys: Collection[str] = (),
) -> Tables:
    """Run the entire stage on unaligned tables.

    Without `is_strict`, a name that matches nothing and an empty selection are no errors.
    """
    if not request:
        return ground_truth, list(detectors)
    tables = align_for_selection(
        ground_truth,
        detectors,
        request,
        is_strict=is_strict,
        class_agnostic=class_agnostic,
        attribute_keys=attribute_keys,
    )
    plan = plan_selection(*tables, request, is_strict=is_strict)
    return apply_selection(*tables, plan, is_strict=is_strict)


def align_for_selection(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    request: SelectionRequest,
    *,
    is_strict: bool = True,
    class_agnostic: bool = False,
    attribute_keys: Collection[str] = (),
) -> Tables:
    """Give the tables shared catalogs, with `class_map` and `attributes`. No row is removed."""
    tables = []
    for table in detectors:  # Each detector may append images and classes, so no code changes.
        ground_truth, aligned = align_images(ground_truth, table)
        tables.append(aligned)
    if request.attributes is not None:
        keys = request.attribute_keys.union(attribute_keys)
        ground_truth = attach_image_attributes(ground_truth, request.attributes, keys)
    tables = [replace(table, images=ground_truth.images) for table in tables]
    if class_agnostic and not request.uses_classes:
        return ground_truth, tables
    class_map: dict[str, str] = {}
    if request.class_map:
        names = list_class_names(ground_truth, tables)
        class_map = resolve_class_map(request.class_map, names, is_strict=is_strict)
    for index, table in enumerate(tables):
        ground_truth, tables[index] = align_classes(ground_truth, table, class_map)
    tables = [replace(table, classes=ground_truth.classes) for table in tables]
    if not class_map:
        return ground_truth, tables
    selection = ground_truth.selection.combine(Selection(class_map=(*class_map.items(),)))
    ground_truth = replace(rename_classes(ground_truth, class_map), selection=selection)
    tables = [rename_classes(table, class_map) for table in tables]
    return ground_truth, [replace(table, classes=ground_truth.classes) for table in tables]


def plan_selection(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    request: SelectionRequest,
    *,
    is_strict: bool = True,
) -> SelectionPlan:
    """Resolve `request` against the tables that `align_for_selection` returned."""
    images, names = ground_truth.images, ground_truth.classes.names
    image_mask, image_list = np.ones(len(images), bool), None
    if request.include_images:
        image_mask = find_listed_images(ground_truth, request.include_images, is_strict=is_strict)
        image_list = _identify_images(images, image_mask)
    if request.skip_undetected_images:
        if not detectors and is_strict:
            option = format_option("skip_undetected_images")
            raise InputError(f"{option} has no effect: no detections are given. Remove it")
        image_mask &= _find_detected_images(images, detectors)
    row_conditions = []
    for condition in request.where:
        if (attribute := find_attribute(images.attributes, condition.key)) is None:
            row_conditions.append(condition)
        else:
            image_mask &= evaluate_condition(condition, attribute, is_strict=is_strict)
    included, excluded = (
        resolve_class_list(
            keyword,
            getattr(request, keyword),
            names,
            dict(ground_truth.selection.class_map),
            is_strict=is_strict,
        )
        for keyword in ("include_classes", "exclude_classes")
    )
    selected_names = set(included or names) - set(excluded)
    selection = Selection(
        image_list,
        request.skip_undetected_images,
        included,
        excluded,
        where=tuple(term for condition in request.where for term in condition.format_terms()),
    )
    if is_strict and excluded and not selected_names:
        raise InputError(f"{format_option('exclude_classes')} leaves no class; exclude fewer")
    if is_strict and len(images) and not image_mask.any():
        raise _build_no_image_error(selection)
    return SelectionPlan(
        image_mask,
        np.array([name in selected_names for name in names], bool),
        tuple(row_conditions),
        request.skip_undetected_images,
        ground_truth.selection.combine(selection),
    )


def apply_selection(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    plan: SelectionPlan,
    *,
    is_strict: bool = False,
) -> Tables:
    """Apply `plan` to tables that have the catalogs it was made for."""
    tables = apply_image_selection(ground_truth, detectors, plan, is_strict=is_strict)
    return apply_class_selection(*tables, plan)


def apply_image_selection(
    ground_truth: GroundTruth,
    detectors: Sequence[Detections],
    plan: SelectionPlan,
    *,
    is_strict: bool,
) -> Tables:
    """Apply all of `plan` but its classes, since a detection of any class shows a covered image."""
    ground_truth = replace(ground_truth, selection=plan.selection)
    ground_truth, tables = select_shared_images(ground_truth, detectors, plan.image_mask)
    if not plan.conditions:
        return ground_truth, tables
    ground_truth, tables = apply_conditions(
        ground_truth, tables, plan.conditions, is_strict=is_strict
    )
    if not plan.skip_undetected_images:
        return ground_truth, tables
    is_detected = _find_detected_images(ground_truth.images, tables)
    if is_strict and not is_detected.any():
        raise _build_no_image_error(plan.selection)
    return select_shared_images(ground_truth, tables, is_detected)


def apply_class_selection(
    ground_truth: GroundTruth, detectors: Sequence[Detections], plan: SelectionPlan
) -> Tables:
    if plan.class_mask.all():
        return ground_truth, list(detectors)
    ground_truth = select_classes(ground_truth, plan.class_mask)
    tables = [select_classes(table, plan.class_mask) for table in detectors]
    return ground_truth, [replace(table, classes=ground_truth.classes) for table in tables]


def _find_detected_images(images: Images, detectors: Sequence[Detections]) -> Bools:
    """Return the mask of the images on which every detector has a detection."""
    mask = np.ones(len(images), bool)
    for table in detectors:
        is_detected = np.bincount(table.image, minlength=len(images)) > 0
        mask &= is_detected | find_other_class_images(table)
    return mask


def _identify_images(images: Images, mask: Bools) -> ImageList:
    text = "\n".join(sorted(map(str, compress(images.ids, mask))))
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=_CHECKSUM_BYTES)
    return ImageList(int(mask.sum()), digest.hexdigest())


def _build_no_image_error(selection: Selection) -> InputError:
    keywords = ("include_images", "skip_undetected_images", "where")
    options = " or ".join(format_option(key) for key in keywords if getattr(selection, key))
    return InputError(f"no image is left to score ({selection.describe()}); change {options}")

"""Resolve an attribute key to columns: stored in a table, read from its source, or derived."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Floats, divide_or_nan
from detection_eval.exceptions import InputError, build_choice_error, format_option, format_value
from detection_eval.geometry.boxes import compute_width_height

from .attribute_columns import (
    ALL_KEYS,
    MISSING,
    Attribute,
    concatenate_attributes,
    find_attribute,
    group_by_image,
    is_named,
    is_requested,
    take_attributes,
)
from .attribute_levels import build_ambiguous_level_error, infer_level
from .tables import Detections, GroundTruth, Table

__all__ = [
    "ALL_KEYS",
    "DERIVED_KEYS",
    "MISSING",
    "Attribute",
    "ResolvedAttribute",
    "load_attributes",
    "resolve_attribute",
]

# COCO's area ranges, and the bounds between them in square pixels.
_SIZE_NAMES = ("small", "medium", "large")
_SIZE_BOUNDS = (32**2, 96**2)
# Columns that have a role, and so another option.
_HINTS_BY_KEY = {
    "class": "Every table lists AP by class; select classes with "
    + format_option("include_classes"),
    "image": f"Select images with {format_option('include_images')}",
    "score": f"Count at a threshold with {format_option('score')}, or remove lower scores with "
    "min_score (--set min_score=S)",
}


class ResolvedAttribute(NamedTuple):
    """The columns of one key, which share their `values`."""

    level: Literal["image", "object"]
    image: Attribute | None
    """None at the object level."""
    objects: Attribute | None
    """None if only the detections have the key. At the image level, each row's image's value."""
    detections: Attribute | None
    """None if only the objects have the key."""


def resolve_attribute(
    key: str, ground_truth: GroundTruth, detections: Detections | None
) -> ResolvedAttribute:
    """Find or derive the attribute `key` of aligned tables. A stored key hides a derived one."""
    if detections is None:
        no_detections = Detections.from_arrays([], [], np.zeros((0, 4)))
        return resolve_attribute(key, ground_truth, no_detections)._replace(detections=None)
    if find_attribute(ground_truth.images.attributes, key) is None:
        ground_truth = load_attributes(ground_truth, frozenset({key}))
    if (image := find_attribute(ground_truth.images.attributes, key)) is not None:
        return _broadcast_image_attribute(image, ground_truth, detections)
    detections = load_attributes(detections, frozenset({key}))
    objects, detected = (find_attribute(t.attributes, key) for t in (ground_truth, detections))
    if objects is not None:
        if is_named(key, ground_truth.ambiguous_keys):
            raise build_ambiguous_level_error(ground_truth.source, key, "object")
        return _share_values(objects, detected)
    if key == "objects_per_image":
        counts = np.bincount(ground_truth.image, minlength=len(ground_truth.images))
        return _broadcast_image_attribute(Attribute.from_numbers(counts), ground_truth, detections)
    if derive := _DERIVED_ROW_ATTRIBUTES.get(key):
        return _share_values(derive(ground_truth), derive(detections))
    if detected is not None:
        return _resolve_detection_attribute(key, detected, ground_truth, detections)
    raise _build_unknown_key_error(key, ground_truth, detections)


def load_attributes[AnyTable: Table](table: AnyTable, keys: frozenset[str]) -> AnyTable:
    """Add those of `keys` that the table's source has, unless they have already been requested."""
    source = table.attribute_source
    if source is None or all(
        is_requested(key, source.keys) or key in table.attributes for key in keys
    ):
        return table
    keys |= source.keys  # A table of several detectors is valid only with their column requested.
    stored = source.read(keys)
    if not np.array_equal(stored.coordinates, source.coordinates):
        raise InputError(
            f"{table.source} has changed since it was read, so its attributes do not match the "
            "table. Read it again"
        )
    attributes, images = stored.attributes, table.images
    if source.rows is not None:
        attributes = take_attributes(attributes, source.rows)
    if isinstance(table, GroundTruth) and stored.images.attributes:
        codes_by_id = {image_id: code for code, image_id in enumerate(stored.images.ids)}
        codes = np.array([codes_by_id.get(image_id, MISSING) for image_id in images.ids], np.int32)
        image_attributes = take_attributes(stored.images.attributes, codes)
        images = replace(images, attributes=image_attributes | images.attributes)
    return replace(
        table,
        images=images,
        attributes=attributes | table.attributes,
        ambiguous_keys=stored.ambiguous_keys | table.ambiguous_keys,
        attribute_source=replace(source, keys=keys),
    )


def _broadcast_image_attribute(
    image: Attribute, ground_truth: GroundTruth, detections: Detections
) -> ResolvedAttribute:
    return ResolvedAttribute(
        "image", image, image.take(ground_truth.image), image.take(detections.image)
    )


def _share_values(objects: Attribute, detections: Attribute | None) -> ResolvedAttribute:
    if detections is None:
        return ResolvedAttribute("object", None, objects, None)
    merged = concatenate_attributes([objects, detections])
    object_codes, detection_codes = np.split(merged.codes, [len(objects)])
    return ResolvedAttribute(
        "object",
        None,
        Attribute(object_codes, merged.values),
        Attribute(detection_codes, merged.values),
    )


def _resolve_detection_attribute(
    key: str, attribute: Attribute, ground_truth: GroundTruth, detections: Detections
) -> ResolvedAttribute:
    """Resolve a key that only the detections have. One value per image describes the image."""
    image_count = len(ground_truth.images)
    level = infer_level(key, attribute, detections.image, image_count, len(detections))
    if level == "box" or len(attribute.values) < 2 or not detections.may_have_image_attributes:
        return ResolvedAttribute("object", None, None, attribute)
    if level == "ambiguous":
        raise build_ambiguous_level_error(detections.source, key, "detection")
    if (undetected := np.setdiff1d(ground_truth.image, detections.image)).size:
        # Omitting the images without detections would hide their false negatives.
        name = ground_truth.images.get_name(int(undetected[0]))
        raise InputError(
            f"{detections.source}: {format_value(key)} has one value per image, but image "
            f"{format_value(name)} has no detections and therefore no value. List every image's "
            f"value in a table, and pass it as {format_option('attributes')}"
        )
    image = group_by_image(attribute, detections.image, image_count)
    assert image is not None
    return _broadcast_image_attribute(image, ground_truth, detections)


def _build_unknown_key_error(
    key: str, ground_truth: GroundTruth, detections: Detections
) -> InputError:
    tables = load_attributes(ground_truth, ALL_KEYS), load_attributes(detections, ALL_KEYS)
    stored = {*tables[0].images.attributes, *tables[0].attributes, *tables[1].attributes}
    error = build_choice_error("attribute", key, dict.fromkeys((*sorted(stored), *DERIVED_KEYS)))
    if hint := _HINTS_BY_KEY.get(key.casefold()):
        return InputError(f"{format_value(key)} is not an attribute. {hint}")
    if str(error).endswith("?"):  # It suggests a key.
        return error
    hint = f"Add image attributes with {format_option('attributes')}"
    if ground_truth.attribute_source is None:
        hint += ", or pass attribute_keys to read_ground_truth if it read data in memory"
    return InputError(f"{error}. {hint}")


def _compute_pixel_sides(table: Table) -> tuple[Floats, Floats]:
    if table.is_normalized and len(table):
        raise InputError(
            f"{table.source}: size, area and aspect_ratio need pixels, but the boxes are "
            f"normalized and the image sizes are unknown. Set {format_option('images')} to the "
            "image directory"
        )
    width, height = compute_width_height(table.coordinates, table.box_format)
    return np.maximum(width, 0), np.maximum(height, 0)


def _compute_areas(table: Table) -> Floats:
    width, height = _compute_pixel_sides(table)
    areas: Floats = width * height
    return areas if table.area is None else np.where(np.isnan(table.area), areas, table.area)


def _derive_size(table: Table) -> Attribute:
    return Attribute.from_factorized(_SIZE_NAMES, np.digitize(_compute_areas(table), _SIZE_BOUNDS))


def _derive_area(table: Table) -> Attribute:
    return Attribute.from_numbers(_compute_areas(table))


def _derive_aspect_ratio(table: Table) -> Attribute:
    return Attribute.from_numbers(divide_or_nan(*_compute_pixel_sides(table)))


_DERIVED_ROW_ATTRIBUTES: dict[str, Callable[[Table], Attribute]] = {
    "size": _derive_size,
    "area": _derive_area,
    "aspect_ratio": _derive_aspect_ratio,
}
DERIVED_KEYS = (*_DERIVED_ROW_ATTRIBUTES, "objects_per_image")

"""Select a table's box columns and box format, and check them against the values."""

import re
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints
from detection_eval.exceptions import InputError, format_list
from detection_eval.formats.common.headers import BOX_ROLES, get_role
from detection_eval.geometry.boxes import compute_width_height, convert_boxes, get_coordinate_order

from .roles import ColumnRoles

# The roles of the columns, their default box format, and their other possible box formats.
# Corners come first, because additional width and height columns may be the image's.
_BOX_SCHEMAS = (
    (("xmin", "ymin", "xmax", "ymax"), "xyxy", ()),
    (("x0", "y0", "xmin", "ymin"), "xyxy", ()),  # x0, y0, x1, y1
    (("x0", "y0", "xmax", "ymax"), "xyxy", ()),
    (("x", "y", "xmax", "ymax"), "xyxy", ()),
    (("x0", "y0", "width", "height"), "xywh", ()),
    (("cx", "cy", "width", "height"), "cxcywh", ()),
    (("xmin", "ymin", "width", "height"), "xywh", ()),
    (("x", "y", "width", "height"), "xywh", ("cxcywh",)),
    (("box",), "xywh", ("xyxy", "cxcywh")),
)
_GEOMETRIC_NAME = re.compile(
    r"^[xy]|^.{0,3}[xywh]$|width|height|right|bottom|box|rect|coord|corner"
)
# The checks of sizes and areas read this many leading rows, so that a cluster needs no others.
_SAMPLE_ROW_COUNT = 1_000
_MIN_IMAGE_SIZE = 200  # Detection datasets rarely have smaller images.
_EDGE_TOLERANCE = 0.51  # Halving an integer size is off by up to half a pixel.
_MIN_MARGIN = -1  # Rounding can move a clipped box outside the image by up to a pixel.
_MIN_CLIPPED_SIZE = 8  # A smaller box is too often half its size from the edge by chance.
# Among corners, this many boxes without a negative margin and with three exact ones are unlikely.
_MIN_CENTER_ROWS, _MIN_CLIPPED_EDGES = 20, 3
# A mask covers part of its box, rarely less than a tenth. The upper bound allows for the extra
# pixel of inclusive coordinates on small boxes.
_MIN_FILL_RATIO, _MAX_FILL_RATIO = 0.1, 1.25
_PIXEL_TOLERANCE = 1.51  # Rounding to integers, plus the extra pixel of inclusive coordinates.
_NORMALIZED_TOLERANCE = 0.0101  # Rounding normalized coordinates to two decimal places.


class BoxCandidate(NamedTuple):
    """Columns that could contain the box, and their possible box formats, the default first."""

    roles: tuple[str, ...]
    column_names: list[str]
    box_formats: tuple[str, ...]

    def format_assignments(self) -> str:
        pairs = zip(self.roles, self.column_names, strict=True)
        return ",".join(f"{role}={name.strip()}" for role, name in pairs)


class BoxColumns(NamedTuple):
    """The selected box columns, and those of the image's width and height if there are any.

    With `is_size_ambiguous`, the `size_columns` may instead contain the size of the box.
    """

    selected: BoxCandidate
    competitors: list[BoxCandidate]
    box_format: str
    is_assumed: bool
    size_columns: tuple[str, str] | None
    is_size_ambiguous: bool

    @property
    def column_names(self) -> list[str]:
        return self.selected.column_names


def find_box_columns(roles: ColumnRoles, explicit_format: str | None) -> BoxColumns:
    """Select the box columns from the header. `explicit_format` is the `box_format` option."""
    source, option, by_role = roles.source, roles.box_format_option, roles.by_role
    explicit = roles.explicit & by_role.keys() & {*BOX_ROLES, "box"}
    candidates = _list_candidates(by_role, explicit)
    if not candidates or (not explicit and {"x3", "y3"} <= roles.names):
        raise InputError(
            f"{source}: no clear box among the columns {format_list(roles.column_names, 20)}. Set "
            f"{roles.option} to xmin=NAME,ymin=NAME,xmax=NAME,ymax=NAME, or likewise assign "
            "x, y, width, height, or cx, cy, width, height, or box"
        )
    selected = candidates[0]
    selected_names, box_format = selected.column_names, selected.box_formats[0]
    if explicit and (unresolved := [role for role in selected.roles if len(by_role[role]) > 1]):
        raise InputError(
            f"{source}: {roles.option} assigns only part of the box, and {unresolved[0]} could be "
            f"any of {format_list(by_role[unresolved[0]])}. Assign {', '.join(unresolved)} too"
        )
    if explicit_format and get_coordinate_order(explicit_format) not in selected.box_formats:
        raise InputError(
            f"{source}: the columns {format_list(selected_names)} contain {box_format}, but "
            f"{option} is {explicit_format}. Omit it, or assign other roles with {roles.option}"
        )
    if len(selected_names) == 1 and not explicit_format and "categoryid" not in roles.names:
        raise InputError(
            f"{source}: the column {format_list(selected_names)} has no known box format. "
            f"Set {option} to xyxy, xywh or cxcywh"
        )
    # TensorFlow's and Roboflow's tables have `width` and `height` columns for the image's size.
    width, height = (
        by_role.get(f"image {dimension}")
        or [
            name
            for name in roles.used_columns
            if name not in selected_names and roles.get_name(name) == dimension
        ]
        for dimension in ("width", "height")
    )
    is_normalized = all(roles.get_name(name).startswith("rel") for name in selected_names)
    return BoxColumns(
        selected,
        [candidate for candidate in candidates if _is_competitor(candidate, selected)],
        explicit_format or (f"rel-{box_format}" if is_normalized else box_format),
        is_assumed=len(selected.box_formats) > 1 and not explicit_format,
        size_columns=(width[0], height[0]) if width and height else None,
        is_size_ambiguous="image width" not in by_role,
    )


def _list_candidates(by_role: dict[str, list[str]], explicit: set[str]) -> list[BoxCandidate]:
    """List every set of box columns that includes the `explicit` roles, in order of preference."""
    candidates = []
    for box_roles, box_format, other_formats in _BOX_SCHEMAS:
        if explicit <= set(box_roles) <= by_role.keys():
            for rank in range(max(len(by_role[role]) for role in box_roles)):
                names = [by_role[role][: rank + 1][-1] for role in box_roles]
                candidates.append(BoxCandidate(box_roles, names, (box_format, *other_formats)))
    return candidates


def _is_competitor(candidate: BoxCandidate, selected: BoxCandidate) -> bool:
    """Return whether `candidate` shares at most the width and height with `selected`."""
    exclusive = candidate.column_names[:2] if "width" in candidate.roles else candidate.column_names
    return set(exclusive).isdisjoint(selected.column_names)


def check_width_height(
    box: BoxColumns, roles: ColumnRoles, coordinates: Floats, image: Ints, sizes: Floats | None
) -> None:
    """Reject box width and height columns whose values behave as the image's size.

    Such values are integers, exceed every box's position, and are constant within an image.
    """
    size_names = list(map(roles.get_name, box.column_names[2:]))
    if "width" in roles.explicit or size_names not in (["w", "h"], ["width", "height"]):
        return
    points, box_sizes = np.hsplit(coordinates[:_SAMPLE_ROW_COUNT], 2)
    image = image[:_SAMPLE_ROW_COUNT]
    _, first_rows, image_indices = np.unique(image, return_index=True, return_inverse=True)
    is_constant: Bools = box_sizes == box_sizes[first_rows[image_indices]].round()
    if not len(box_sizes) or not (is_constant & (points < box_sizes)).all():
        return
    if sizes is not None:
        is_image_size = box.is_size_ambiguous and bool((sizes[image] < box_sizes).all())
    else:
        # Without other columns that could contain the box, these must.
        others = [
            roles.get_name(name) for name in roles.column_names if name not in box.column_names
        ]
        unknown = [name for name in others if not get_role(name)]
        other_roles = set(map(get_role, others))
        are_large = box_sizes.max(axis=1).min() >= _MIN_IMAGE_SIZE
        # Two unrecognized columns could be the other half of the box.
        is_image_size = bool(
            not other_roles.isdisjoint(("box", "xmax", "ymax"))
            or sum(bool(_GEOMETRIC_NAME.search(name)) for name in unknown) >= 2
            or (are_large and len([*filter(None, unknown)]) >= 2)
        )
    if is_image_size:
        raise InputError(
            f"{roles.source}: the columns {format_list(box.column_names[2:])} look like the "
            f"size of the image, not of the box. Assign the box's columns with {roles.option}, "
            "as in width=NAME,height=NAME or xmax=NAME,ymax=NAME"
        )


def _compute_margins(coordinates: Floats) -> tuple[Floats, Bools]:
    """Return, for cxcywh boxes, the distances to the left and top edges and which are zero."""
    box_sizes = coordinates[:, 2:]
    with np.errstate(all="ignore"):
        margin = coordinates[:, :2] - box_sizes / 2
    return margin, (np.abs(margin) <= _EDGE_TOLERANCE) & (box_sizes > _MIN_CLIPPED_SIZE)


def find_box_validation_rows(coordinates: Floats) -> Ints:
    """Return the rows on which the whole-table checks in this module depend."""
    # `check_width_height`, `count_implausible_areas`, and the row count of `check_origin`.
    leading_rows = np.arange(min(len(coordinates), max(_SAMPLE_ROW_COUNT, _MIN_CENTER_ROWS)))
    if not len(coordinates):
        return leading_rows
    margin, is_clipped = _compute_margins(coordinates)  # Shape (rows, 2), for `check_origin`.
    flat_indices = np.append(np.flatnonzero(is_clipped)[:_MIN_CLIPPED_EDGES], margin.argmin())
    return np.concatenate([leading_rows, flat_indices // 2])


def check_origin(coordinates: Floats, roles: ColumnRoles) -> None:
    """Reject `x, y` that are assumed to be corners but behave as centers, as Roboflow's do.

    The center of a box that is clipped to the image is half its size from the edge, never less.
    """
    margin, is_clipped = _compute_margins(coordinates)
    if (
        len(margin) >= _MIN_CENTER_ROWS
        and margin.min() >= _MIN_MARGIN
        and is_clipped.sum() >= _MIN_CLIPPED_EDGES
    ):
        raise InputError(
            f"{roles.source}: x and y look like the centers of the boxes, not their corners. "
            f"Set {roles.box_format_option} to cxcywh or xywh"
        )


def count_implausible_areas(area: Floats, coordinates: Floats, box_format: str) -> tuple[int, int]:
    """Count the sampled areas that do not fit their box, and the sampled areas in total."""
    area = area[:_SAMPLE_ROW_COUNT]
    width, height = compute_width_height(coordinates[:_SAMPLE_ROW_COUNT], box_format)
    if box_format.startswith("rel-"):
        is_plausible = area > 1  # A normalized area is at most 1.
    else:
        with np.errstate(all="ignore"):
            ratio = area / (width * height)
        is_plausible = (ratio >= _MIN_FILL_RATIO) & (ratio <= _MAX_FILL_RATIO)
    is_present = ~np.isnan(area)
    return int((is_present & ~is_plausible).sum()), int(is_present.sum())


def find_score_conflicts(scores: Floats, other_scores: Floats) -> Bools:
    """Return a mask of the rows in which both columns contain a number, and these differ."""
    return np.isfinite(other_scores) & ~np.isclose(scores, other_scores, rtol=1e-6, atol=0)


def find_box_conflicts(
    boxes: Floats, box_format: str, other_boxes: Floats, other_formats: tuple[str, ...]
) -> Bools:
    """Return a mask of the rows in which `other_boxes` differs in each of `other_formats`."""
    conflicts: Bools = np.isfinite(boxes).all(axis=1) & np.isfinite(other_boxes).all(axis=1)
    with np.errstate(all="ignore"):
        for other_format in other_formats:
            conflicts &= ~_are_equivalent(
                convert_boxes(boxes, box_format, other_format), other_boxes
            )
    return conflicts


def find_position_conflicts(
    boxes: Floats, box_format: str, points: Floats, point_formats: tuple[str, ...]
) -> Bools:
    """Return a mask of the rows whose point is not the box's position in any `point_formats`."""
    conflicts: Bools = np.ones(len(boxes), bool)
    for point_format in point_formats:
        converted = convert_boxes(boxes, box_format, point_format)
        moved = np.column_stack([points, converted[:, 2:]])
        conflicts &= find_box_conflicts(converted, point_format, moved, (point_format,))
    return conflicts


def _are_equivalent(first: Floats, second: Floats) -> Bools:
    """Return a mask of the boxes that are equal, or equal after normalizing by an image size."""
    first_is_normalized, second_is_normalized = (
        (np.abs(boxes) <= 1 + _NORMALIZED_TOLERANCE).all(axis=1, keepdims=True)
        for boxes in (first, second)
    )
    # Dividing each axis by its sum cancels the unknown image size.
    first_scale, second_scale = (np.tile(b[:, :2] + b[:, 2:], 2) for b in (first, second))
    scale = np.where(first_is_normalized == second_is_normalized, 1, second_scale / first_scale)
    tolerance = np.where(
        second_is_normalized,
        _NORMALIZED_TOLERANCE,
        np.maximum(_PIXEL_TOLERANCE, first_is_normalized * scale * _NORMALIZED_TOLERANCE),
    )
    are_equal: Bools = (np.abs(first * scale - second) <= tolerance).all(axis=1)
    return are_equal

"""Build and validate the columns that ground truth and detections share, on plain arrays."""

from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detection_eval._utils import limits
from detection_eval._utils.arrays import Floats, Ints
from detection_eval._utils.validation import (
    check_numbers,
    factorize_ids,
    find_out_of_range_rows,
    normalize_id,
    to_array,
    to_box_array,
    to_size_array,
)
from detection_eval.exceptions import InputError, format_list, format_value
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.boxes import (
    BOX_FIELDS,
    check_box_format,
    compute_width_height,
    convert_boxes,
    get_coordinate_order,
)

from .catalogs import Classes, Images, factorize_classes, is_integer


def build_common_columns(
    images: ArrayLike,
    labels: ArrayLike,
    boxes: ArrayLike | None,
    box_format: str,
    image_ids: ArrayLike | None = None,
    image_sizes: Mapping[Any, tuple[float, float]] | None = None,
    shapes: Shapes | None = None,
) -> dict[str, Any]:
    """Build the fields of `Table`. Without `boxes`, each box is its shape's bounding box."""
    box_format = check_box_format(box_format)
    if boxes is not None:
        coordinates = to_box_array("boxes", boxes)
    elif shapes is not None:
        coordinates = convert_boxes(shapes.boxes, "xyxy", get_coordinate_order(box_format))
    else:
        raise InputError("give boxes, or one of polygons, rotated_boxes, masks and keypoints")
    if shapes is not None and len(shapes) != len(coordinates):
        raise InputError(
            f"got {len(shapes):,} shapes for {len(coordinates):,} boxes; give one each"
        )
    ids, image = factorize_ids("images", images, len(coordinates))
    if image_ids is not None:
        existing = set(map(str, ids))
        ordered_ids = sorted(image_ids, key=str) if isinstance(image_ids, Set) else image_ids
        ids += [i for i in factorize_ids("image_ids", ordered_ids)[0] if str(i) not in existing]
    classes, label = _build_classes(*factorize_ids("labels", labels, len(coordinates)))
    sizes = None if image_sizes is None else _build_sizes(image_sizes, ids)
    return {
        "images": Images(tuple(ids), sizes=sizes),
        "classes": classes,
        "image": image,
        "label": label,
        "coordinates": coordinates,
        "box_format": box_format,
        "shapes": shapes,
    }


def _build_classes(values: list[int | str], label: Ints) -> tuple[Classes, Ints]:
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) == len(values):
        return Classes.from_ids(numbers), label
    if numbers and (names := [value for value in values if not is_integer(str(value))]):
        raise InputError(
            f"labels mixes numbers ({format_list(numbers, 3)}) with names "
            f"({format_list(names, 3)}); use only numbers or only names"
        )
    return factorize_classes(list(map(str, values)), label)


def _build_sizes(image_sizes: Any, ids: list[int | str]) -> Floats:
    if not hasattr(image_sizes, "items"):
        raise InputError(
            f"image_sizes is a {type(image_sizes).__name__}; expected a dict from each image's "
            "id to its (width, height)"
        )
    by_id = {str(normalize_id(image)): size for image, size in image_sizes.items()}
    if by_id and ids and by_id.keys().isdisjoint(map(str, ids)):
        raise InputError(
            f"image_sizes has the ids {format_list(by_id, 3)}, but the images are "
            f"{format_list(ids, 3)}"
        )
    sizes = [by_id.get(str(image), (0, 0)) for image in ids]
    for image, size in zip(ids, sizes, strict=True):
        if to_array("image_sizes", size, float).shape != (2,):
            raise InputError(
                f"image_sizes[{format_value(image)}] is {format_value(size)}; expected (width, "
                "height). An array's shape has the height first"
            )
    return to_size_array(sizes)


class InvalidRows(NamedTuple):
    """The indices of the rows that fail each check of `check_values`."""

    scores: Ints
    boxes: Ints
    inverted: Ints
    area: Ints


def find_invalid_rows(
    boxes: Floats, box_format: str, *, scores: Floats | None = None, area: Floats | None = None
) -> InvalidRows:
    """Find non-finite scores, out-of-range or inverted boxes, and negative or infinite areas."""
    no_rows = np.zeros(0, np.int64)
    with np.errstate(invalid="ignore", over="ignore"):
        width, height = compute_width_height(boxes, box_format)
    return InvalidRows(
        scores=no_rows if scores is None else find_out_of_range_rows(scores[:, None]),
        boxes=find_out_of_range_rows(boxes, limits.MAX_COORDINATE),
        inverted=np.flatnonzero((width < 0) | (height < 0)),
        area=no_rows if area is None else np.flatnonzero(np.isinf(area) | (area < 0)),
    )


def check_values(
    boxes: Floats,
    box_format: str,
    locate: Callable[[int, str], str],
    *,
    scores: Floats | None = None,
    area: Floats | None = None,
    format_hint: str | None = None,
) -> Ints:
    """Raise `InputError` for the first invalid value, and return the rows of inverted boxes.

    `locate(row, column)` names a value, where `column` is "boxes", "scores" or "area". With
    `format_hint`, the option that sets `box_format`, an inverted box is an error too.
    """
    invalid = find_invalid_rows(boxes, box_format, scores=scores, area=area)
    if scores is not None and invalid.scores.size:
        check_numbers(scores[:, None], ["score"], lambda row: locate(row, "scores"))
    if invalid.boxes.size:
        fields = [f"the box's {name}" for name in BOX_FIELDS[get_coordinate_order(box_format)]]
        check_numbers(boxes, fields, lambda row: locate(row, "boxes"), limits.MAX_COORDINATE)
    if format_hint and invalid.inverted.size:
        row = int(invalid.inverted[0])
        raise InputError(
            f"{locate(row, 'boxes')}: {describe_inverted_box(boxes[row], box_format)}. Correct it "
            f"or, if the coordinates are not {box_format}, set {format_hint}"
        )
    if area is not None and invalid.area.size:
        row = int(invalid.area[0])
        raise InputError(f"{locate(row, 'area')}: area is {area[row]:g}; correct or remove it")
    return invalid.inverted


def describe_inverted_box(box: Floats, box_format: str) -> str:
    """Describe a box of negative width or height by its named coordinates."""
    pairs = zip(BOX_FIELDS[get_coordinate_order(box_format)], box, strict=True)
    return f"the box is inverted ({', '.join(f'{name} {value:g}' for name, value in pairs)})"

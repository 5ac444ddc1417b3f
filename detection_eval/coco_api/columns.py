"""Convert COCO records to columns, reading exactly the keys that pycocotools reads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from detection_eval._utils.arrays import Array, Floats, Ints, compute_offsets
from detection_eval._utils.sorting import argsort_stable
from detection_eval.exceptions import InputError
from detection_eval.formats.coco.schema import FIELD_GETTERS, Box, IdColumn, pack_boxes, pack_floats
from detection_eval.geometry.base import Shapes, gather_groups
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.masks import Masks
from detection_eval.geometry.rle import Segmentation, Segmentations, flatten_lists

type RecordReader = Callable[[Any], Iterable[list[Any]]]
"""Decodes the records to a given type, in batches."""

SHAPE_KEYS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}
"""The key that each `iouType` compares."""
_KEY_TYPES: dict[str, Any] = {
    "image_id": int | str,
    "category_id": int | str,
    "id": int,
    "bbox": Box,
    "segmentation": Segmentation,
    "keypoints": list[float],
    "area": float,
    "score": float,
    "iscrowd": bool | int,
    "num_keypoints": float,
}


@dataclass(frozen=True, eq=False)
class Columns:
    """Annotations or results, with one row per record."""

    image_ids: list[int | str]
    image: Ints
    """Each row's index in `image_ids`."""
    category_ids: list[int | str]
    category: Ints
    """Each row's index in `category_ids`."""
    values: Mapping[str, Array]
    """`id`, `area`, `bbox` and the other numeric keys that were read."""
    shapes: Shapes | None = None

    @cached_property
    def _image_index(self) -> tuple[dict[int | str, int], Ints, Ints]:
        codes = {image_id: code for code, image_id in enumerate(self.image_ids)}
        # The extra group is empty, and stands for every image without rows.
        counts = np.bincount(self.image, minlength=len(codes) + 1)
        return codes, argsort_stable(self.image), compute_offsets(counts)

    def find_rows(
        self, image_ids: Sequence[Any], category_ids: Sequence[Any]
    ) -> tuple[Ints, Ints, Ints]:
        """Return the rows of these images and categories, and each row's index in both lists."""
        codes, order, offsets = self._image_index
        groups = np.array([codes.get(image_id, len(codes)) for image_id in image_ids], np.int64)
        positions, selected_offsets = gather_groups(offsets, groups)
        rows = order.take(positions)
        image = np.arange(len(groups), dtype=np.int32).repeat(np.diff(selected_offsets))
        indices = {category_id: index for index, category_id in enumerate(category_ids)}
        labels = np.array([indices.get(value, -1) for value in self.category_ids], np.int32)
        label = labels.take(self.category.take(rows))
        if (labels < 0).any():
            keep = np.flatnonzero(label >= 0)
            return rows.take(keep), image.take(keep), label.take(keep)
        return rows, image, label


def list_annotation_keys(iou_type: str, *, is_ground_truth: bool) -> frozenset[str]:
    """List the keys that an evaluation reads from an entry of `dataset["annotations"]`."""
    keys = {"id", "area", SHAPE_KEYS[iou_type], "iscrowd" if is_ground_truth else "score"}
    if is_ground_truth and iou_type == "keypoints":
        keys |= {"bbox", "num_keypoints"}
    return frozenset(keys)


@cache
def _define_record_type(keys: frozenset[str]) -> Any:
    keys |= {"image_id", "category_id"}
    fields = [(key, key_type) for key, key_type in _KEY_TYPES.items() if key in keys]
    return msgspec.defstruct("Record", fields, gc=False)


def read_columns(
    read_records: RecordReader, keys: frozenset[str], get_image: Callable[[Any], Any]
) -> Columns:
    """Read `keys` of all records. A missing `id` or `area` is derived as in `loadRes`.

    `get_image` returns the entry of `images` for an id, or None. Raises `InputError` for records
    that the engine cannot represent.
    """
    images, categories, segmentations = IdColumn(), IdColumn(), Segmentations(str)
    parts: dict[str, list[Array]] = defaultdict(list)
    keypoints = []
    # The empty batch gives every column a part, even without records.
    for records in chain([[]], read_records(_define_record_type(keys))):
        images.extend([record.image_id for record in records])
        categories.extend([record.category_id for record in records])
        for key in keys & FIELD_GETTERS.keys():
            parts[key].append(pack_floats(FIELD_GETTERS[key](records)))
        if "id" in keys:
            parts["id"].append(_pack_ids([record.id for record in records]))
        if "bbox" in keys:
            parts["bbox"].append(pack_boxes([record.bbox for record in records]))
        if "segmentation" in keys:
            segmentations.extend([record.segmentation for record in records])
        if "keypoints" in keys:
            keypoints.append(flatten_lists([record.keypoints for record in records]))
    values = {key: np.concatenate(arrays) for key, arrays in parts.items()}
    image_ids, image = images.factorize()
    shapes: Shapes | None = None
    if "segmentation" in keys:
        sizes = _get_sizes(map(get_image, image_ids)).take(image, axis=0)
        shapes = segmentations.to_masks(sizes) if len(image) else Masks.join([])
    elif "keypoints" in keys:
        numbers, lengths = map(np.concatenate, zip(*keypoints, strict=True))
        no_points = Keypoints(np.zeros((0, 1, 3)))
        shapes = Keypoints.from_triples(numbers, lengths, str) if len(image) else no_points
    if "id" not in keys:
        values["id"] = np.arange(1, len(image) + 1)
        values["area"] = _compute_result_areas(values.get("bbox"), shapes)
    _check_finite(values)
    return Columns(image_ids, image, *categories.factorize(), values, shapes)


def convert_result_array(results: Array) -> Columns:
    """Convert rows of image id, x, y, width, height, score and category id."""
    _check_finite({"results": results})
    images, categories = IdColumn(), IdColumn()
    images.parts.append((None, results[:, 0].astype(np.int64)))
    categories.parts.append((None, results[:, 6].astype(np.int64)))
    values = {
        "id": np.arange(1, len(results) + 1),
        "bbox": results[:, 1:5].astype(np.float64),
        "area": _compute_result_areas(results[:, 1:5], None).astype(np.float64),
        "score": results[:, 5].astype(np.float64),
    }
    return Columns(*images.factorize(), *categories.factorize(), values)


def _pack_ids(ids: list[int]) -> Ints:
    try:
        return np.array(ids, np.int64)
    except OverflowError:
        raise InputError("an annotation id exceeds 64 bits") from None


def _get_sizes(images: Iterable[Mapping[str, Any] | None]) -> Floats:
    sizes = [
        (image.get("width"), image.get("height")) if image else (None,) * 2 for image in images
    ]
    return np.array(sizes, np.float64).reshape(-1, 2)


def _compute_result_areas(boxes: Floats | None, shapes: Any) -> Floats:
    if boxes is not None:
        return boxes[:, 2] * boxes[:, 3]
    left, top, right, bottom = shapes.boxes.T
    areas: Floats = shapes.areas if isinstance(shapes, Masks) else (right - left) * (bottom - top)
    return areas


def _check_finite(values: Mapping[str, Array]) -> None:
    for key, column in values.items():
        if not np.isfinite(column).all():
            raise InputError(f"{key} has a value that is not finite")

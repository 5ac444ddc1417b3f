"""Decode the shapes of COCO records, only if the geometry or a missing `bbox` requires them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np

from detection_eval._utils.arrays import Floats, Ints
from detection_eval.data.catalogs import Images
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import InputError
from detection_eval.formats.base import ReadOptions
from detection_eval.geometry.base import RowLocator, Shapes
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.polygons import Polygons, compute_rotated_corners
from detection_eval.geometry.rle import Segmentation, Segmentations, flatten_lists

from .schema import SampleRecord

# Ultralytics writes a rotated box twice: as corners, and as cx, cy, width, height and angle.
_ROTATED_LENGTHS = {"poly": 8, "rbox": 5}
_DEFAULT_GEOMETRIES = {
    "segmentation": "mask", "keypoints": "keypoints", "poly": "polygon", "rbox": "polygon",
}  # fmt: skip
_FIELD_TYPES: dict[str, dict[str, Any]] = {
    "segmentation": {"segmentation": Segmentation},
    "keypoints": {"keypoints": list[float] | None, "num_keypoints": float | None},
    "poly": {"poly": list[float] | None},
    "rbox": {"rbox": list[float] | None},
}


@cache
def _define_record_type(base_type: type, fields: tuple[str, ...], has_bbox: bool) -> Any:
    types: dict[str, Any] = {}
    for field in fields:
        types |= _FIELD_TYPES[field]
    types |= {"area": float | None} | ({} if has_bbox else {"bbox": Any})
    added = [(name, field_type, None) for name, field_type in types.items()]
    return msgspec.defstruct(base_type.__name__, added, bases=(base_type,), gc=False, kw_only=True)


def _has_value(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | tuple) and not value)


def has_ring(record: SampleRecord) -> bool:
    return any(map(_has_value, (record.segmentation, record.poly, record.rbox)))


class ShapeColumns:
    """Accumulates the shapes to evaluate, and those from which missing boxes are derived."""

    def __init__(
        self, options: ReadOptions, sample: SampleRecord | None, locate: RowLocator
    ) -> None:
        geometry = options.geometry
        self.geometry, self.locate, self.ground_truth = geometry, locate, options.ground_truth
        present = [field for field in _FIELD_TYPES if _has_value(getattr(sample, field, None))]
        bbox_field = present[0] if sample and present and not _has_value(sample.bbox) else None
        # Without a ring, the axis-aligned boxes serve as polygons.
        ring_field = next((field for field in present if field != "keypoints"), None)
        field_by_geometry = {
            None: "keypoints" if bbox_field and "keypoints" in present else bbox_field,
            "polygon": ring_field,
            "mask": ring_field or "segmentation",
            "keypoints": "keypoints",
        }
        shape_field = field_by_geometry.get(geometry) if sample else None
        is_skipped = present and not shape_field
        self.skipped_geometry = _DEFAULT_GEOMETRIES[present[0]] if is_skipped else None
        self.shape_field, self.bbox_field, self.has_bbox = shape_field, bbox_field, not bbox_field
        self.fields = tuple(field for field in _FIELD_TYPES if field in (shape_field, bbox_field))
        self.segmentations = Segmentations(locate)
        self.lists = {
            field: [flatten_lists([])] for field in self.fields if field != "segmentation"
        }

    def extend_record_type(self, base: type) -> Any:
        return _define_record_type(base, self.fields, self.has_bbox) if self.fields else base

    def extend(self, records: Sequence[Any]) -> None:
        if "segmentation" in self.fields:
            self.segmentations.extend([record.segmentation for record in records])
        for field, parts in self.lists.items():
            parts.append(flatten_lists([getattr(record, field) or () for record in records]))

    def finish(self, get_sizes: Callable[[], Floats]) -> tuple[Shapes | None, Shapes | None]:
        """Return the shapes to evaluate, and the shapes that replace a missing `bbox`."""
        shapes_by_field: dict[str | None, Shapes] = {}
        if "segmentation" in self.fields:
            shapes_by_field["segmentation"] = self._create_segmentations(get_sizes())
        for field, parts in self.lists.items():
            numbers, lengths = map(np.concatenate, zip(*parts, strict=True))
            if field == "keypoints":
                shapes_by_field[field] = self._create_keypoints(numbers, lengths)
            else:
                shapes_by_field[field] = self._create_rotated_boxes(field, numbers, lengths)
        return shapes_by_field.get(self.shape_field), shapes_by_field.get(self.bbox_field)

    def _create_keypoints(self, numbers: Floats, lengths: Ints) -> Keypoints:
        if not lengths.any():
            raise InputError(
                f"{self.locate(0)}: no `keypoints`. Use a file that has them, or set geometry "
                "(--geometry box) to evaluate the boxes"
            )
        reference = None if self.ground_truth is None else self.ground_truth.shapes
        if isinstance(reference, Keypoints) and (lengths == 2 * reference.point_count).all():
            # Ultralytics omits the visibility if the dataset's kpt_shape does.
            numbers = np.insert(numbers.reshape(-1, 2), 2, 1, axis=1).ravel()
            lengths = lengths // 2 * 3
        return Keypoints.from_triples(numbers, lengths, self.locate)

    def _create_rotated_boxes(self, field: str, numbers: Floats, lengths: Ints) -> Polygons:
        length = _ROTATED_LENGTHS[field]
        if (invalid_rows := np.flatnonzero(lengths != length)).size:
            row = int(invalid_rows[0])
            raise InputError(
                f"{self.locate(row)}: `{field}` has {lengths[row]} numbers, not {length}; correct "
                "or remove the record"
            )
        values = numbers.reshape(-1, length)
        corners = compute_rotated_corners(values) if field == "rbox" else values
        return Polygons.from_corners(corners, self.locate)

    def _create_segmentations(self, sizes: Floats) -> Shapes:
        # Rasterization needs the image sizes, which alignment may provide later.
        is_deferred = not self.segmentations.encoded and np.isnan(sizes).any()
        if self.geometry == "polygon" or is_deferred:
            return self.segmentations.to_polygons()
        return self.segmentations.to_masks(sizes)


def get_image_sizes(images: Images, ground_truth: GroundTruth | None) -> Floats:
    """Return the sizes of `images`, else those of the same ids in the ground truth, else NaN."""
    if images.sizes is not None:
        return images.sizes
    size_by_id = {}
    if ground_truth is not None and (reference := ground_truth.images).sizes is not None:
        size_by_id = dict(zip(map(str, reference.ids), reference.sizes.tolist(), strict=True))
    sizes = [size_by_id.get(str(image), (np.nan, np.nan)) for image in images.ids]
    return np.array(sizes).reshape(-1, 2)

"""Image regions that are not annotated for any class, such as KITTI's DontCare."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints, freeze_arrays
from detection_eval.exceptions import InputError
from detection_eval.geometry.base import RowLocator
from detection_eval.geometry.polygons import Polygons

from .table_columns import check_values


@dataclass(frozen=True, eq=False)
class IgnoreRegions:
    """Regions in which an unmatched detection of any class is not a false positive."""

    image: Ints
    """Each region's index in the table's `images`."""
    boxes: Floats
    """Shape (region_count, 4): xyxy, in pixels."""
    polygons: Polygons | None = None
    """One row per region, in pixels. A row without rings means that the region is its box."""

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.image)

    @property
    def is_polygon(self) -> Bools:
        if self.polygons is None:
            return np.zeros(len(self), bool)
        return np.diff(self.polygons.offsets) > 0

    def validate(self, locate: RowLocator) -> Self:
        """Raise `InputError` for a non-finite or inverted box. `locate` names a region's source."""
        if (inverted := check_values(self.boxes, "xyxy", lambda row, _: locate(row))).size:
            raise InputError(
                f"{locate(int(inverted[0]))}: the ignore region is inverted; correct or remove it"
            )
        return self

    def take(self, rows: Ints) -> Self:
        polygons = None if self.polygons is None else self.polygons.take(rows)
        return type(self)(self.image.take(rows), self.boxes.take(rows, axis=0), polygons)

    def remap_images(self, new_indices: Ints) -> Self:
        """Move the regions of image `i` to image `new_indices[i]`, or drop them if that is -1."""
        image = new_indices.take(self.image)
        return replace(self, image=image).take(np.flatnonzero(image >= 0))

    def to_polygons(self) -> Polygons:
        """Return every region as a polygon, including the boxes."""
        rectangles = Polygons.from_boxes(self.boxes)
        if self.polygons is None:
            return rectangles
        rows = np.arange(len(self)) + len(self) * self.is_polygon
        return Polygons.join([rectangles, self.polygons]).take(rows)

"""Collect the shapes of a labeling tool's export, and build a table from them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import (
    Bools,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    factorize,
)
from detection_eval._utils.validation import to_size_array
from detection_eval.data.catalogs import Images, factorize_classes
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.data.tables import Detections, GroundTruth, SkippedShapes, Table
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.formats.base import build_missing_score_error
from detection_eval.geometry.base import RowLocator, Shapes
from detection_eval.geometry.masks import Masks
from detection_eval.geometry.polygons import Polygons

# With this many vertices, the polygon's area is within 0.05% of the ellipse's.
_ELLIPSE_VERTEX_COUNT = 128

type Ring = Sequence[float]
"""Interleaved x and y coordinates. Two points are the corners of an axis-aligned box."""


class PolygonRings(NamedTuple):
    """Rings stored consecutively. Ring `i` has `counts[i]` points."""

    points: Floats
    counts: Ints

    def to_polygons(self, geometry: str | None, locate: RowLocator) -> Polygons | None:
        """Return one polygon per ring, or None if every ring is an axis-aligned box."""
        is_box = self.counts == 2
        if is_box.all():
            return None
        validated = Polygons.from_rings(self.points.ravel(), 2 * self.counts, locate, None)
        offsets = validated.ring_offsets[:-1]
        if geometry in (None, "box") and self._are_axis_aligned(offsets):
            return None
        # A box's corners mix the coordinates of its two points.
        counts = np.where(is_box, 4, self.counts)
        x, y = concatenate_ranges(offsets, counts), concatenate_ranges(offsets, counts)
        corners = np.flatnonzero(is_box.repeat(counts))
        x[corners] = (offsets[is_box, None] + [0, 1, 1, 0]).ravel()
        y[corners] = (offsets[is_box, None] + [0, 0, 1, 1]).ravel()
        points = np.column_stack([self.points[x, 0], self.points[y, 1]])
        return Polygons(points, compute_offsets(counts), np.arange(len(counts) + 1))

    def _are_axis_aligned(self, offsets: Ints) -> bool:
        """Test whether every ring is an axis-aligned box, stored as two corners or as four."""
        if not np.isin(self.counts, (2, 4)).all():
            return False
        corners = self.points[offsets[self.counts == 4, None] + np.arange(4)]
        return bool((corners == np.roll(corners, 1, axis=1)).any(axis=2).all())

    def compute_bounds(self) -> Floats:
        """Return each ring's box (xyxy). An inverted box is preserved for validation to reject."""
        if (self.counts == 2).all():
            return self.points.reshape(-1, 4)
        offsets = compute_offsets(self.counts)[:-1]
        boxes = np.hstack(
            [function.reduceat(self.points, offsets) for function in (np.minimum, np.maximum)]
        )
        box_offsets = offsets[self.counts == 2]
        boxes[self.counts == 2] = np.hstack(
            [self.points[box_offsets], self.points[box_offsets + 1]]
        )
        return boxes


def rotate_ring(ring: Ring, degrees: float, pivot: tuple[float, float]) -> Ring:
    """Rotate `ring` about `pivot`, clockwise in image coordinates (y points down)."""
    with np.errstate(all="ignore"):  # Table validation rejects non-finite values.
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        rotated = (np.reshape(ring, (-1, 2)) - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
    return list(rotated.ravel().tolist())


def build_rectangle(left: float, top: float, right: float, bottom: float) -> Ring:
    return [left, top, right, top, right, bottom, left, bottom]


def build_ellipse(x: float, y: float, rx: float, ry: float, degrees: float) -> Ring:
    """Approximate an ellipse by a ring that includes its extreme points, so its box is exact."""
    with np.errstate(all="ignore"):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        extreme_angles = np.arctan2([-ry * sin, ry * cos], [rx * cos, rx * sin])
        angles = np.union1d(
            np.linspace(0, np.pi, _ELLIPSE_VERTEX_COUNT // 2, False), extreme_angles % np.pi
        )
        ring = np.column_stack([rx * np.cos(angles), ry * np.sin(angles)])
        rotated = np.reshape(rotate_ring([*ring.ravel(), *-ring.ravel()], degrees, (0, 0)), (-1, 2))
        return list(np.add(rotated, (x, y)).ravel().tolist())


type MaskDecoder = Callable[[], Floats]
"""Returns boxes (xyxy) whose union is a pixel mask. Called only if the pixels are needed."""


class _Part(NamedTuple):
    """One shape of an object. For a pixel mask, `ring` is its bounding box."""

    ring: Ring
    decode_mask: MaskDecoder | None

    @property
    def is_box(self) -> bool:
        return len(self.ring) == 4 and self.decode_mask is None


class AnnotationBuilder:
    """Accumulates images and shapes, and builds a `GroundTruth` or `Detections` from them.

    `describe` returns a shape's location, given its image index and `source_index`. With
    `boxes_bound_groups`, a group that has boxes and other shapes takes its bounding box from the
    former and its segmentation from the latter.
    """

    def __init__(
        self,
        source: object,
        describe: Callable[[int, int], str],
        *,
        box_format: str = "xyxy",
        boxes_bound_groups: bool = False,
    ) -> None:
        self.source, self.describe = str(source), describe
        self.files: list[str] = []
        self.skipped_types: list[str] = []
        """The type of each shape that has no area, and is therefore not an object."""
        self.warnings: list[str] = []
        self._box_format, self._boxes_bound_groups = box_format, boxes_bound_groups
        self._sizes: list[tuple[float, float]] = []
        self._points: list[float] = []
        self._point_counts: list[int] = []
        self._images: list[int] = []
        self._source_indices: list[int] = []
        self._names: list[str] = []
        self._scores: list[float | None] = []
        self._difficult_rows: list[int] = []
        self._crowd_rows: list[int] = []
        self._row_by_group: dict[Hashable, int] = {}
        self._parts_by_row: dict[int, list[_Part]] = {}
        """The shapes of the rows that have several, or a pixel mask."""
        self._first_parts: dict[int, _Part] = {}
        self._regions: list[tuple[int, int, _Part]] = []
        self._has_masks = False

    def add_image(self, file: str, width: float | None, height: float | None) -> int:
        self.files.append(file)
        self._sizes.append((width or 0, height or 0))
        return len(self.files) - 1

    def add_shape(
        self,
        image: int,
        source_index: int,
        name: str,
        ring: Ring,
        score: float | None,
        *,
        group: Hashable = None,
        difficult: bool = False,
        crowd: bool = False,
        decode_mask: MaskDecoder | None = None,
    ) -> int:
        """Add a shape, and return its row. Equal `image`, `name` and non-None `group` share one."""
        if len(ring) < 4 or len(ring) % 2:
            raise InputError(
                f"{self.describe(image, source_index)}: the coordinates {format_value(ring)} are "
                "not two or more (x, y) points; correct or remove the shape"
            )
        row = len(self._images)
        if group is not None:
            row = self._row_by_group.setdefault((image, name, group), row)
        if difficult:
            self._difficult_rows.append(row)
        if crowd:
            self._crowd_rows.append(row)
        self._has_masks |= decode_mask is not None
        if row < len(self._images):
            parts = self._parts_by_row.setdefault(row, [self._first_parts[row]])
            parts.append(_Part(ring, decode_mask))
            if self._scores[row] is None:
                self._scores[row] = score
            return row
        if group is not None:
            self._first_parts[row] = _Part(ring, decode_mask)
        if decode_mask is not None:
            self._parts_by_row[row] = [_Part(ring, decode_mask)]
        self._points += ring
        self._point_counts.append(len(ring) // 2)
        self._images.append(image)
        self._source_indices.append(source_index)
        self._names.append(name)
        self._scores.append(score)
        return row

    def add_ignore_region(
        self, image: int, source_index: int, ring: Ring, decode_mask: MaskDecoder | None
    ) -> None:
        self._regions.append((image, source_index, _Part(ring, decode_mask)))

    def build_ground_truth(
        self, geometry: str | None, reread: Callable[[str], Table], classes: Iterable[str] = ()
    ) -> GroundTruth:
        """Build the table. `classes` are the declared class names, which may have no objects."""
        return GroundTruth(
            **self._build_columns(geometry, reread, classes),
            difficult=self._build_flags(self._difficult_rows),
            crowd=self._build_flags(self._crowd_rows),
            ignore_regions=self._build_ignore_regions(),
        )

    def build_detections(
        self, geometry: str | None, reread: Callable[[str], Table], hint: str
    ) -> Detections:
        """Build the table. `hint` tells the user how this format stores a score."""
        if None in self._scores:
            row = self._scores.index(None)
            raise build_missing_score_error(
                self.describe(self._images[row], self._source_indices[row]), hint
            )
        score = np.array(self._scores, np.float64)
        return Detections(**self._build_columns(geometry, reread, ()), score=score)

    def _build_flags(self, rows: list[int]) -> Bools | None:
        return np.isin(np.arange(len(self._images)), rows) if rows else None

    def _build_ignore_regions(self) -> IgnoreRegions | None:
        if not self._regions:
            return None
        images, source_indices, parts = zip(*self._regions, strict=True)

        def locate(row: int) -> str:
            return self.describe(images[row], source_indices[row])

        polygons = _build_polygons([[] if part.is_box else [part] for part in parts], locate)
        boxes = np.array([_compute_bounds([part]) for part in parts])
        has_polygons = len(polygons.points) > 0
        regions = IgnoreRegions(np.array(images), boxes, polygons if has_polygons else None)
        return regions.validate(locate)

    def _build_columns(
        self,
        geometry: str | None,
        reread: Callable[[str], Table],
        declared_classes: Iterable[str],
    ) -> dict[str, Any]:
        if len(set(self.files)) < len(self.files):
            files, codes = factorize(self.files)
            raise InputError(
                f"{self.source}: image {format_value(files[np.bincount(codes).argmax()])} is "
                "listed twice; remove one, or rename it"
            )
        image, source_index, point_counts = (
            np.array(values, np.int32)
            for values in (self._images, self._source_indices, self._point_counts)
        )
        describe = self.describe

        def locate(row: int) -> str:
            return describe(int(image[row]), int(source_index[row]))

        names, codes = factorize(self._names)
        if blank_names := [name for name in names if not name.strip()]:
            location = locate(self._names.index(blank_names[0]))
            raise InputError(f"{location}: the shape has no label; add its class")
        classes, label = factorize_classes([*names, *declared_classes], codes)
        rings = PolygonRings(np.array(self._points, np.float64).reshape(-1, 2), point_counts)
        boxes = rings.compute_bounds().copy()
        for row, parts in self._parts_by_row.items():
            boxes[row] = _compute_bounds(self._select_parts(parts, is_box=True))
        skips_masks = self._has_masks and geometry not in ("polygon", "mask")
        warnings = [*self.warnings]
        if self.skipped_types:
            warnings.append(
                f"{self.source}: skipped {format_count(len(self.skipped_types), 'shape')} "
                f"with no area ({format_list(sorted(set(self.skipped_types)))})."
            )
        return {
            "images": Images.from_files(self.files, to_size_array(self._sizes)),
            "classes": classes,
            "image": image,
            "label": label,
            "coordinates": boxes,
            "box_format": self._box_format,
            "source": self.source,
            "shapes": None if skips_masks else self._build_shapes(rings, geometry, locate),
            "reread": SkippedShapes("mask", reread) if skips_masks else None,
            "locate": locate,
            "has_row_numbers": False,
            "warnings": tuple(warnings),
        }

    def _select_parts(self, parts: list[_Part], *, is_box: bool) -> list[_Part]:
        """Return the parts that define a group's bounding box or else its segmentation."""
        selected = [part for part in parts if part.is_box == is_box]
        return selected if selected and self._boxes_bound_groups else parts

    def _build_shapes(
        self, rings: PolygonRings, geometry: str | None, locate: RowLocator
    ) -> Shapes | None:
        polygons = rings.to_polygons(geometry, locate)
        groups = [self._select_parts(parts, is_box=False) for parts in self._parts_by_row.values()]
        if not groups or (polygons is None and all(p.is_box for parts in groups for p in parts)):
            return polygons
        rows, indices = list(self._parts_by_row), np.arange(len(self._images))
        indices[rows] = len(indices) + np.arange(len(rows))
        polygons = Polygons.join([
            Polygons.from_boxes(rings.compute_bounds()) if polygons is None else polygons,
            _build_polygons(groups, lambda index: locate(rows[index])),
        ]).take(indices)  # fmt: skip
        if not self._has_masks or geometry != "mask":
            return polygons
        sizes = np.array(self._sizes, np.float64)[self._images]
        is_normalized = self._box_format.startswith("rel-")
        return Masks.from_polygons(
            polygons.scale(sizes) if is_normalized else polygons, sizes, locate
        )


def _compute_bounds(parts: Sequence[_Part]) -> Sequence[float]:
    """Return the box (xyxy) around `parts`, or an inverted part, which validation then rejects."""
    for ring, _ in parts:
        if len(ring) == 4 and (ring[0] > ring[2] or ring[1] > ring[3]):
            return ring
    points = np.concatenate([part.ring for part in parts]).reshape(-1, 2)
    return [*points.min(axis=0), *points.max(axis=0)]


def _build_polygons(rows: Sequence[Sequence[_Part]], locate: RowLocator) -> Polygons:
    """Return one polygon per row: the union of its parts."""
    numbers: list[Floats] = [np.zeros(0)]
    lengths: list[int] = []
    ring_counts = np.zeros(len(rows), np.int64)
    for row, parts in enumerate(rows):
        for ring, decode_mask in parts:
            if decode_mask is None:
                rings = np.array([build_rectangle(*ring) if len(ring) == 4 else ring])
            else:
                try:
                    rings = Polygons.from_boxes(decode_mask()).points.reshape(-1, 8)
                except ValueError as error:
                    raise InputError(f"{locate(row)}: cannot decode the mask: {error}") from None
            numbers.append(rings.ravel())
            lengths += [rings.shape[1]] * len(rings)
            ring_counts[row] += len(rings)
    ring_lengths = np.array(lengths, np.int64)
    return Polygons.from_rings(np.concatenate(numbers), ring_lengths, locate, ring_counts)

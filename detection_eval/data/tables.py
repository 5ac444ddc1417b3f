"""Ground truth and detections as aligned NumPy columns, with one row per box."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from detection_eval._utils.arrays import Bools, Floats, Ints, freeze_arrays
from detection_eval._utils.validation import to_flag_array, to_float_array
from detection_eval.exceptions import (
    InputError,
    format_count,
    format_list,
    format_option,
    format_value,
)
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.boxes import (
    compute_width_height,
    convert_boxes,
    get_coordinate_order,
)
from detection_eval.geometry.parsing import ShapeArguments, parse_shape_arguments

from .attribute_columns import Attributes, take_attributes
from .catalogs import Classes, Images, normalize_name, parse_class_names
from .ignore_regions import IgnoreRegions
from .removed_rows import NO_REMOVED_ROWS, RemovedRows
from .selection_record import NO_SELECTION, Selection
from .table_columns import (
    InvalidRows,
    build_common_columns,
    check_values,
    describe_inverted_box,
    find_invalid_rows,
)

type Names = Sequence[str] | Mapping[int, str]

# Checksums round corners to 1/16 pixel, which absorbs the error of converting between box formats.
_PIXEL_CHECKSUM_SCALE = 16
_NORMALIZED_CHECKSUM_SCALE = 16 * 1024
# Distinct weights keep opposite shifts of two corners from canceling.
_CORNER_WEIGHTS = np.array([1.0, 11.0, 37.0, 101.0])
# A prime small enough that the sums stay exact in float64.
_CLASS_HASH_MODULUS = 4093
# Exceeds the weight of any class with its three flags.
_UNSELECTED_WEIGHT = 8 * _CLASS_HASH_MODULUS


@dataclass(frozen=True, eq=False)
class AttributeSource:
    """Rereads a table's files for attributes that were not requested the first time."""

    read: Callable[[frozenset[str]], Table]
    keys: frozenset[str]
    """The keys that have already been requested."""
    coordinates: Floats
    """As first read, to detect that the files have changed."""
    rows: Ints | None = None
    """The index in the source of each of the table's rows, unless they are the same."""

    def take(self, rows: Ints) -> AttributeSource:
        return replace(self, rows=rows if self.rows is None else self.rows.take(rows))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Table:
    """The columns of both ground truth and detections. A table is immutable and owns its arrays."""

    images: Images
    classes: Classes
    image: Ints
    """Each row's index in `images`."""
    label: Ints
    """Each row's index in `classes`."""
    coordinates: Floats
    """Shape (row_count, 4), in `box_format`. Converting would round, and change IoU ties."""
    box_format: str = "xyxy"
    box_format_assumed: bool = False
    """True if neither the file format nor the user declared `box_format`."""
    area: Floats | None = None
    """The declared area of each row, in square pixels. NaN where the source has none."""
    shapes: Shapes | None = None
    reread: Callable[[str], Table] | None = None
    """Rereads the same rows for a geometry, if the source may hold shapes that were skipped."""
    unselected: Bools | None = None
    """Rows outside a selection: ignored objects, or detections that count only if they match."""
    removed: RemovedRows = NO_REMOVED_ROWS
    attributes: Attributes = frozendict()
    """The attributes that were requested, with one row per box."""
    ambiguous_keys: frozenset[str] = frozenset()
    """The keys of `attributes` that may describe the images instead."""
    attribute_source: AttributeSource | None = None
    source: str
    """The table's name in messages, usually a path."""
    locate: Callable[[int], str] | None = None
    """Formats the file and line of a row. Readers set it, and alignment clears it."""
    has_row_numbers: bool = True
    """False if a row number does not identify a box in the source."""
    warnings: tuple[str, ...] = ()

    COLUMNS: ClassVar[tuple[str, ...]] = ("image", "label", "coordinates", "area", "unselected")

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.image)

    def __repr__(self) -> str:
        counts = {"box": len(self), "image": len(self.images), "class": len(self.classes)}
        summary = ", ".join(format_count(count, noun) for noun, count in counts.items())
        return f"<{type(self).__name__}: {summary}>"

    @property
    def boxes(self) -> Floats:
        """Corners (xyxy) of shape (row_count, 4), normalized if `box_format` starts with `rel-`."""
        return convert_boxes(self.coordinates, self.box_format, "xyxy")

    @property
    def is_normalized(self) -> bool:
        """Whether the coordinates are relative to the image size."""
        return self.box_format.startswith("rel-")

    def locate_row(self, row: int) -> str:
        """Format the location of `row` in the source, for a message."""
        if self.locate:
            return self.locate(int(row))
        if self.has_row_numbers:
            return f"{self.source}, row {row}"
        number = np.count_nonzero(self.image[: row + 1] == self.image[row])
        name = self.images.get_name(self.image[row])
        return f"{self.source}, box {number} of image {format_value(name)}"

    def add_warning(self, warning: str) -> Self:
        """Return a copy with `warning` appended, unless it is already present."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, warning))))

    def take(self, rows: ArrayLike) -> Self:
        """Select rows. The image and class catalogs are unchanged.

        To score some images or classes, use `include_images`, `include_classes` or `where`, which
        select from both tables.

        Parameters
        ----------
        rows : array_like
            Row indices, or a boolean mask of shape (row_count,).

        Returns
        -------
        GroundTruth or Detections
            A new table of the same type.

        Raises
        ------
        IndexError
            If an index is out of range, or the mask has another length.

        Examples
        --------
        >>> boxes = [[0, 0, 9, 9], [5, 5, 20, 20]]
        >>> detections = Detections.from_arrays(["a", "a"], ["cat", "cat"], boxes, [0.9, 0.2])
        >>> detections.take(detections.score > 0.5)
        <Detections: 1 box, 1 image, 1 class>
        """
        indices = np.asarray(rows)
        indices = np.arange(len(self))[indices if indices.size else slice(0)]
        scores = getattr(self, "score", None)
        removed = self.removed.extend(
            self.images, self.classes, self.image, self.label, scores, indices
        )
        return replace(self.gather_rows(indices), removed=removed)

    def gather_rows(self, indices: Ints) -> Self:
        """Select rows that will not be evaluated, without `take`'s pass over the removed ones."""
        columns: dict[str, Any] = {
            name: column.take(indices, axis=0)
            for name in self.COLUMNS
            if (column := getattr(self, name)) is not None
        }
        shapes = None if self.shapes is None else self.shapes.take(indices)
        return replace(
            self,
            **columns,
            shapes=shapes,
            attributes=take_attributes(self.attributes, indices),
            attribute_source=self.attribute_source and self.attribute_source.take(indices),
            locate=None,
            reread=None,
        )

    def remap_classes(self, classes: Classes, codes: Ints) -> Self:
        """Return the same rows with a new class catalog, in which class `k` is `codes[k]`."""
        return replace(self, classes=classes, label=codes.astype(np.int32).take(self.label))

    def apply_names(self, names: Names | None) -> Self:
        """Name numeric classes by index. Named classes are unchanged."""
        if names is None or not self.classes.is_numeric:
            return self
        by_index = {index: normalize_name(name) for index, name in parse_class_names(names).items()}
        distinct = {name: code for code, name in enumerate(dict.fromkeys(by_index.values()))}
        codes = np.array(
            [distinct.get(by_index.get(int(number), "\0"), -1) for number in self.classes.names],
            int,
        )
        if (unnamed := np.flatnonzero(codes[self.label] < 0)).size:
            raise InputError(
                f"{self.locate_row(int(unnamed[0]))}: class "
                f"{self.classes.names[self.label[unnamed[0]]]} has no name; "
                f"names (--names) covers {format_list(by_index, 3)}. "
                "Set it to the list that these class numbers index, counting from 0"
            )
        return self.remap_classes(Classes(tuple(distinct), is_declared=True), codes)


@dataclass(frozen=True)
class SkippedShapes:
    """A table's `reread`, where the source is known to hold shapes as well as boxes."""

    geometry: str
    read: Callable[[str], Table]

    def __call__(self, geometry: str) -> Table:
        return self.read(geometry)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroundTruth(Table):
    """The annotated objects of a set of images, as an immutable table with one row per object.

    Create one with `read_ground_truth` or `GroundTruth.from_arrays`.

    Attributes
    ----------
    images : Images
        The image catalog. `images.ids` is a tuple of integers or strings.
    classes : Classes
        The class catalog. `classes.names` is a tuple of strings.
    image : ndarray of shape (row_count,)
        Each row's index in `images.ids`.
    label : ndarray of shape (row_count,)
        Each row's index in `classes.names`.
    boxes : ndarray of shape (row_count, 4)
        Corners as xmin, ymin, xmax, ymax.
    shapes : Shapes or None
        The polygons, masks or keypoints, if they were loaded.
    difficult, crowd : ndarray of shape (row_count,) or None
        VOC's `difficult` and COCO's `iscrowd` flags, if the source has them.
    area : ndarray of shape (row_count,) or None
        Declared areas in square pixels, NaN where missing.
    split : str or None
        The dataset split that was read.
    warnings : tuple of str
        Warnings from reading the source.

    Examples
    --------
    >>> ground_truth = GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 5, 5]], box_format="xywh")
    >>> ground_truth.classes.names, ground_truth.boxes.tolist()
    (('cat',), [[10.0, 10.0, 15.0, 15.0]])
    """

    difficult: Bools | None = None
    crowd: Bools | None = None
    ignore: Bools | None = None
    """COCO's `ignore` flag, which only a protocol with `ignore_flag="ignore"` honors."""
    ignore_regions: IgnoreRegions | None = None
    unannotated_images: frozenset[str] = frozenset()
    """File names that the source lists as not yet annotated, and that `images` omits."""
    verified: Ints | None = None
    """(image, class) pairs that are verified for the class, besides those with an object."""
    partial: Ints | None = None
    """(image, class) pairs that are not exhaustively annotated."""
    class_groups: Mapping[str, tuple[str, ...]] | None = None
    """Sets of class names that get a separate mean, such as LVIS's rare classes."""
    keypoint_shape: tuple[int, int] | None = None
    """A YOLO pose dataset's keypoint count and values per keypoint, which its predictions share."""
    excluded_images: frozenset[str] = frozenset()
    """Stems of images that belong to other splits, where `images` is not complete."""
    selection: Selection = NO_SELECTION
    split: str | None = None
    default_protocol: str = "coco"
    source: str = "ground truth"

    COLUMNS = (*Table.COLUMNS, "difficult", "crowd", "ignore")

    @classmethod
    def from_arrays(
        cls,
        images: ArrayLike,
        labels: ArrayLike,
        boxes: ArrayLike | None = None,
        *,
        box_format: str = "xyxy",
        difficult: ArrayLike | None = None,
        crowd: ArrayLike | None = None,
        area: ArrayLike | None = None,
        image_ids: ArrayLike | None = None,
        image_sizes: Mapping[Any, tuple[float, float]] | None = None,
        names: Names | None = None,
        **shapes: Unpack[ShapeArguments],
    ) -> GroundTruth:
        """Create ground truth from arrays with one row per object. The arrays are copied.

        Parameters
        ----------
        images : array_like of shape (row_count,)
            The image id of each row: integers or strings.
        labels : array_like of shape (row_count,)
            The class of each row: integers or strings.
        boxes : array_like of shape (row_count, 4), optional
            Coordinates in `box_format`. The default is the bounding boxes of the shapes.
        box_format : str, default "xyxy"
            "xyxy", "xywh" or "cxcywh" in pixels. The prefix "rel-" means normalized to [0, 1].
        difficult, crowd : array_like of shape (row_count,), optional
            VOC's `difficult` and COCO's `iscrowd` flags, as booleans or 0 and 1.
        area : array_like of shape (row_count,), optional
            Areas in square pixels, for the protocol's area ranges.
        image_ids : array_like, optional
            Image ids to add, such as those of images without objects.
        image_sizes : mapping, optional
            Maps an image id to (width, height), for converting normalized coordinates.
        names : sequence of str or mapping, optional
            Class names for integer `labels`, by index.
        **shapes
            At most one of `polygons`, `rotated_boxes`, `masks` and `keypoints`, with one entry per
            row. docs/geometries.md gives their layouts.

        Returns
        -------
        GroundTruth

        Raises
        ------
        InputError
            If the lengths or shapes disagree, a label has no name, or
            a box is inverted or not finite.

        Examples
        --------
        >>> GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 60, 60]], image_ids=["a", "b"])
        <GroundTruth: 1 box, 2 images, 1 class>
        """
        parsed_shapes = parse_shape_arguments(shapes)
        if boxes is None and parsed_shapes is not None:
            boxes = convert_boxes(
                parsed_shapes.ground_truth_boxes, "xyxy", get_coordinate_order(box_format)
            )
        columns = build_common_columns(
            images, labels, boxes, box_format, image_ids, image_sizes, parsed_shapes
        )
        row_count = len(columns["image"])
        ground_truth = cls(
            **columns,
            difficult=None
            if difficult is None
            else to_flag_array("difficult", difficult, row_count),
            crowd=None if crowd is None else to_flag_array("crowd", crowd, row_count),
            area=None if area is None else to_float_array("area", area, row_count),
        )
        return ground_truth.validate().apply_names(names)

    def validate(self) -> Self:
        """Raise `InputError` for an invalid box or area. Every reader calls this."""
        check_values(
            self.coordinates,
            self.box_format,
            lambda row, _: self.locate_row(row),
            area=self.area,
            format_hint=format_option("gt_box_format"),
        )
        return self

    def find_invalid_rows(self) -> InvalidRows:
        """Find the rows that `validate` reports."""
        return find_invalid_rows(self.coordinates, self.box_format, area=self.area)

    def compute_checksums(self, *, with_shapes: bool = True) -> dict[str, tuple[int, float]]:
        """Map each annotated image's id to its row count and a checksum of its annotations.

        The checksum covers corners, class names, flags, areas and shapes. It does not depend on the
        row order, the class order or `box_format`.
        """
        scale = _NORMALIZED_CHECKSUM_SCALE if self.is_normalized else _PIXEL_CHECKSUM_SCALE
        name_hashes = [zlib.crc32(name.encode(errors="replace")) for name in self.classes.names]
        weights: Ints = np.array(name_hashes, np.int64).take(self.label) % _CLASS_HASH_MODULUS
        for flags in (self.difficult, self.crowd, self.ignore):
            weights = 2 * weights + (0 if flags is None else flags)
        if self.unselected is not None:
            weights = weights + _UNSELECTED_WEIGHT * self.unselected
        image, boxes, weights = self.image, self.boxes, weights + 1
        extent_sums = np.bincount(image, self._hash_extents(scale, with_shapes), len(self.images))
        if (regions := self.ignore_regions) is not None:
            image = np.concatenate([image, regions.image])
            boxes = np.concatenate([boxes, regions.boxes])
            weights = np.concatenate([weights, np.full(len(regions), -1)])
        corner_sums: Floats = np.rint(boxes * scale) @ _CORNER_WEIGHTS
        counts = np.bincount(image).tolist()
        totals = (
            np.bincount(image, corner_sums * weights, len(self.images)) + extent_sums
        ).tolist()
        rows = zip(self.images.ids, counts, totals, strict=False)
        return {str(image_id): (count, total) for image_id, count, total in rows if count}

    def _hash_extents(self, scale: int, with_shapes: bool) -> Floats:
        """Hash each row's shape and area. An area equal to the box's is the same as none."""
        hashes: Floats = np.zeros(len(self))
        if with_shapes and self.shapes is not None:
            hashes += self.shapes.compute_hashes(scale)
        if self.area is not None:
            width, height = compute_width_height(self.coordinates, self.box_format)
            hashes += np.nan_to_num(np.rint(self.area - width * height), posinf=0, neginf=0)
        return hashes

    def remap_classes(self, classes: Classes, codes: Ints) -> Self:
        pairs: dict[str, Any] = {
            name: np.column_stack([column[:, 0], codes[column[:, 1]]])
            for name in ("verified", "partial")
            if (column := getattr(self, name)) is not None
        }
        return replace(super().remap_classes(classes, codes), **pairs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections(Table):
    """A detector's scored boxes, as an immutable table with one row per detection.

    Create one with `read_detections` or `Detections.from_arrays`. With `ties="input"`, row order
    breaks ties between equal scores.

    Attributes
    ----------
    images : Images
        The image catalog. `images.ids` is a tuple of integers or strings.
    classes : Classes
        The class catalog. `classes.names` is a tuple of strings.
    image : ndarray of shape (row_count,)
        Each row's index in `images.ids`.
    label : ndarray of shape (row_count,)
        Each row's index in `classes.names`.
    boxes : ndarray of shape (row_count, 4)
        Corners as xmin, ymin, xmax, ymax.
    shapes : Shapes or None
        The polygons, masks or keypoints, if they were loaded.
    score : ndarray of shape (row_count,)
        Confidence scores. Any finite values are valid.
    warnings : tuple of str
        Warnings from reading the source.

    Examples
    --------
    >>> Detections.from_arrays(["a"], ["cat"], [[10, 10, 60, 60]], [0.9]).score.tolist()
    [0.9]
    """

    score: Floats
    other_class_images: frozenset[int | str] = frozenset()
    """Ids of the images whose detections were all of classes outside the selection."""
    may_have_image_attributes: bool = True
    """False if the source declares that `attributes` describe detections, and not their images."""
    source: str = "detections"

    COLUMNS = (*Table.COLUMNS, "score")

    @classmethod
    def from_arrays(
        cls,
        images: ArrayLike,
        labels: ArrayLike,
        boxes: ArrayLike | None = None,
        scores: ArrayLike = (),
        *,
        box_format: str = "xyxy",
        names: Names | None = None,
        **shapes: Unpack[ShapeArguments],
    ) -> Detections:
        """Create detections from arrays with one row per detection. The arrays are copied.

        Parameters
        ----------
        images : array_like of shape (row_count,)
            The image id of each row: integers or strings.
        labels : array_like of shape (row_count,)
            The class of each row: integers or strings.
        boxes : array_like of shape (row_count, 4), optional
            Coordinates in `box_format`. The default is the bounding boxes of the shapes.
        scores : array_like of shape (row_count,)
            Confidence scores.
        box_format : str, default "xyxy"
            "xyxy", "xywh" or "cxcywh" in pixels. The prefix "rel-" means normalized to [0, 1].
        names : sequence of str or mapping, optional
            Class names for integer `labels`, by index.
        **shapes
            At most one of `polygons`, `rotated_boxes`, `masks` and `keypoints`, with one entry per
            row. docs/geometries.md gives their layouts.

        Returns
        -------
        Detections

        Raises
        ------
        InputError
            If the lengths or shapes disagree, a label has no name, or
            a coordinate or score is not finite.

        Examples
        --------
        >>> Detections.from_arrays(["a"], ["cat"], [[10, 10, 50, 50]], [0.9], box_format="xywh")
        <Detections: 1 box, 1 image, 1 class>
        """
        columns = build_common_columns(
            images, labels, boxes, box_format, shapes=parse_shape_arguments(shapes)
        )
        score = to_float_array("scores", scores, len(columns["image"]))
        return cls(**columns, score=score).validate().apply_names(names)

    def validate(self) -> Self:
        """Raise `InputError` for an invalid box or score. Every reader calls this."""
        inverted = check_values(
            self.coordinates,
            self.box_format,
            lambda row, _: self.locate_row(row),
            scores=self.score,
        )
        if not inverted.size:
            return self
        if self.box_format_assumed:
            raise InputError(
                f"{self._describe_inverted(inverted[0])}. Set {format_option('box_format')} to "
                "xywh, cxcywh, or xyxy to score such boxes as they are"
            )
        return self.add_warning(self.format_inverted_warning(inverted[0], len(inverted)))

    def find_invalid_rows(self) -> InvalidRows:
        """Find the rows that `validate` reports."""
        return find_invalid_rows(self.coordinates, self.box_format, scores=self.score)

    def format_inverted_warning(self, row: int, count: int) -> str:
        """Format the warning for `count` inverted boxes, of which `row` is the first."""
        first = self._describe_inverted(row)
        return f"{first}. Inverted detections match nothing ({count:,} in all)."

    def _describe_inverted(self, row: int) -> str:
        description = describe_inverted_box(self.coordinates[row], self.box_format)
        return f"{self.locate_row(row)}: {description}"

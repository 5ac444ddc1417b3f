"""The evaluator's state: the rows of a sequence of images, as columns that join and pickle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Array, Ints, compute_offsets, concatenate_ranges
from detection_eval.data.attribute_columns import Attribute, Attributes, format_attribute_value
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_value
from detection_eval.geometry.base import Shapes

type ImageId = int | str
type Role = Literal["preds", "targets"]


class AttributeColumns(NamedTuple):
    """Attribute values as the dicts contain them. Their types depend on the whole epoch."""

    row_count: int = 0
    columns: Mapping[str, Array] = frozendict()
    available_keys: frozenset[str] = frozenset()
    """Every key of the dicts, for the error about a misspelled one."""

    @staticmethod
    def join(parts: Sequence[AttributeColumns]) -> AttributeColumns:
        """Concatenate the parts. A part that lacks a key contributes None."""
        columns: dict[str, Array] = {}
        for key in sorted({key for part in parts for key in part.columns}):
            arrays = [
                part.columns[key] if key in part.columns else np.full(part.row_count, None)
                for part in parts
                if part.row_count
            ]
            if len({array.dtype.kind for array in arrays}) > 1:
                arrays = [array.astype(object) for array in arrays]
            columns[key] = np.concatenate(arrays) if arrays else np.zeros(0)
        available_keys = frozenset[str]().union(*(part.available_keys for part in parts))
        return AttributeColumns(sum(part.row_count for part in parts), columns, available_keys)

    def take(self, rows: Ints) -> AttributeColumns:
        columns = {key: column[rows] for key, column in self.columns.items()}
        return AttributeColumns(len(rows), columns, self.available_keys)

    def format_row(self, row: int) -> tuple[tuple[str, str], ...]:
        """Return the keys and the text of a row's values, without the missing ones."""
        pairs = ((key, format_attribute_value(c[row])) for key, c in self.columns.items())
        return tuple((key, text) for key, text in pairs if text)

    def factorize(self) -> Attributes:
        return frozendict({key: Attribute.from_values(c) for key, c in self.columns.items()})


@dataclass(frozen=True, eq=False)
class BatchRows:
    """Predictions or targets, grouped by image. Column names are the keys of the user's dicts."""

    counts: Ints
    columns: Mapping[str, Array]
    shapes: Shapes | None = None
    image_attributes: AttributeColumns = AttributeColumns()
    box_attributes: AttributeColumns = AttributeColumns()

    @cached_property
    def offsets(self) -> Ints:
        return compute_offsets(self.counts)

    @staticmethod
    def join(parts: Sequence[BatchRows]) -> BatchRows:
        # An empty column has an arbitrary dtype, which must not promote the others.
        nonempty = [part for part in parts if len(part.columns["boxes"])] or parts
        shapes = [part.shapes for part in nonempty if part.shapes is not None]
        columns = {
            key: np.concatenate([part.columns[key] for part in nonempty])
            for key in nonempty[0].columns
        }
        counts = np.concatenate([part.counts for part in parts])
        return BatchRows(
            counts,
            columns,
            shapes[0].join(shapes) if shapes else None,
            AttributeColumns.join([part.image_attributes for part in parts]),
            AttributeColumns.join([part.box_attributes for part in parts]),
        )

    def take(self, image_indices: Ints) -> BatchRows:
        counts = self.counts.take(image_indices)
        rows = concatenate_ranges(self.offsets.take(image_indices), counts)
        columns = {key: column.take(rows, axis=0) for key, column in self.columns.items()}
        return BatchRows(
            counts,
            columns,
            None if self.shapes is None else self.shapes.take(rows),
            self.image_attributes.take(image_indices),
            self.box_attributes.take(rows),
        )

    def serialize_image(self, image_index: int) -> tuple[object, ...]:
        """Return one image's rows in a form that is independent of their order and dtype."""
        rows = slice(self.offsets[image_index], self.offsets[image_index + 1])
        columns = {key: column[rows] for key, column in self.columns.items()}
        if self.shapes is not None and self.counts[image_index]:
            columns["shapes"] = self.shapes.boxes[rows]
        labels = map(str, columns.pop("labels").tolist())
        values: Array = np.column_stack(list(columns.values())).astype(float)
        values = np.nan_to_num(values, nan=-1) + 0.0  # The addition converts -0.0 to 0.0.
        attributes = map(self.box_attributes.format_row, range(rows.start, rows.stop))
        boxes = sorted(zip(labels, map(np.ndarray.tobytes, values), attributes, strict=True))
        return self.image_attributes.format_row(image_index), boxes

    def create_locator(self, role: Role, ids: Sequence[ImageId | None]) -> Callable[[int], str]:
        """Return a function that formats a row's image and its index within that image."""

        def locate_row(row: int) -> str:
            image_index = int(np.searchsorted(self.offsets, row, "right")) - 1
            box_index = row - self.offsets[image_index]
            return f"{format_location(role, ids, image_index)}, box {box_index}"

        return locate_row


class BatchRecord(NamedTuple):
    """Images in the order of the `update` calls. An id is None if `image_id` was not set."""

    ids: Sequence[ImageId | None]
    preds: BatchRows
    targets: BatchRows

    @staticmethod
    def join(parts: Sequence[BatchRecord]) -> BatchRecord:
        if len(parts) == 1:
            return parts[0]
        ids = [image_id for part in parts for image_id in part.ids]
        check_all_or_no_ids(ids)
        preds = BatchRows.join([part.preds for part in parts])
        return BatchRecord(ids, preds, BatchRows.join([part.targets for part in parts]))

    def take(self, image_indices: Ints) -> BatchRecord:
        ids = [self.ids[index] for index in image_indices.tolist()]
        return BatchRecord(ids, self.preds.take(image_indices), self.targets.take(image_indices))


class Epoch(NamedTuple):
    ground_truth: GroundTruth
    detections: Detections
    owner_ranks: Ints
    """Shape (image_count,): the rank that matches each image of the ground truth."""


def format_location(role: Role, ids: Sequence[ImageId | None], image_index: int) -> str:
    if ids[image_index] is None:
        return f"{role}[{image_index}]"
    return f"{role} of image {format_value(ids[image_index])}"


def check_all_or_no_ids(ids: Sequence[ImageId | None]) -> None:
    if 0 < ids.count(None) < len(ids):
        example = next(image_id for image_id in ids if image_id is not None)
        raise InputError(
            f"image {format_value(example)} has an 'image_id', but others have none. "
            "Set 'image_id' for every image"
        )


def build_target_mismatch_error(image_id: ImageId | None) -> InputError:
    return InputError(
        f"image {format_value(image_id)} occurs twice with different targets. Use a unique "
        "'image_id' for each image, and disable random augmentation during validation"
    )

"""Restrict a table to some of its images, classes or rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Bools, Ints

from .tables import Detections, GroundTruth, SkippedShapes, Table


def keep_rows[AnyTable: Table](table: AnyTable, mask: Bools) -> AnyTable:
    """Keep the rows of `mask`. Unlike `take`, this does not record the others as removed."""
    if mask.all():
        return table
    rows = np.flatnonzero(mask)
    reread: Callable[[str], Table] | None = table.reread and partial(
        _reread_rows, table.reread, rows
    )
    if reread and isinstance(table.reread, SkippedShapes):
        reread = replace(table.reread, read=reread)
    return replace(
        table.take(rows),
        locate=table.locate and partial(_locate_row, table.locate, rows),
        has_row_numbers=False,
        reread=reread,
        removed=table.removed,
    )


def _reread_rows(reread: Callable[[str], Table], rows: Ints, geometry: str) -> Table:
    return reread(geometry).take(rows)


def _locate_row(locate: Callable[[int], str], rows: Ints, row: int) -> str:
    return locate(int(rows[row]))


def select_images[AnyTable: Table](table: AnyTable, selected: Bools | Ints) -> AnyTable:
    """Keep the images of a mask or of indices, which also give their order, and their rows."""
    images = table.images
    indices = np.flatnonzero(selected) if selected.dtype == bool else selected
    if np.array_equal(indices, np.arange(len(images))):
        return table
    codes = np.full(len(images), -1, np.int32)
    codes[indices] = np.arange(len(indices))
    changes = _remap_federated_pairs(table, 0, codes)
    if isinstance(table, GroundTruth) and table.ignore_regions is not None:
        changes["ignore_regions"] = table.ignore_regions.remap_images(codes)
    # A later alignment must not add the other images again.
    images = replace(images.take(np.asarray(indices, np.int64)), is_complete=True)
    table = keep_rows(table, codes.take(table.image) >= 0)
    return replace(table, images=images, image=codes.take(table.image), **changes)


def select_shared_images(
    ground_truth: GroundTruth, detectors: Sequence[Detections], image_mask: Bools
) -> tuple[GroundTruth, list[Detections]]:
    """Apply `select_images` to tables that share their image catalog, and keep it shared."""
    ground_truth = select_images(ground_truth, image_mask)
    return ground_truth, [
        replace(select_images(table, image_mask), images=ground_truth.images) for table in detectors
    ]


def select_classes[AnyTable: Table](table: AnyTable, class_mask: Bools) -> AnyTable:
    """Keep the classes of `class_mask`, and their rows."""
    if class_mask.all():
        return table
    codes = np.where(class_mask, np.cumsum(class_mask) - 1, -1).astype(np.int32)
    classes = replace(
        table.classes,
        names=tuple(compress(table.classes.names, class_mask)),
        ids=table.classes.ids and tuple(compress(table.classes.ids, class_mask)),
        numbering=None,
        is_declared=not table.classes.is_numeric,
    )
    changes = _remap_federated_pairs(table, 1, codes)
    selected = keep_rows(table, class_mask.take(table.label))
    if isinstance(table, GroundTruth) and table.class_groups:
        names = set(classes.names)
        changes["class_groups"] = {
            group: tuple(name for name in members if name in names)
            for group, members in table.class_groups.items()
        }
    if isinstance(table, Detections):
        emptied = np.setdiff1d(table.image, selected.image).tolist()
        image_ids = (table.images.ids[code] for code in emptied)
        changes["other_class_images"] = table.other_class_images.union(image_ids)
    return replace(selected, classes=classes, label=codes.take(selected.label), **changes)


def find_other_class_images(detections: Detections) -> Bools:
    """Return the mask of the images that had detections only before `select_classes`."""
    if not (image_ids := detections.other_class_images):
        return np.zeros(len(detections.images), bool)
    return np.array([image_id in image_ids for image_id in detections.images.ids], bool)


def ignore_objects[AnyTable: Table](table: AnyTable, selected_mask: Bools) -> AnyTable:
    """Treat the rows outside `selected_mask` like those outside an area range, in any protocol.

    Such an object is no false negative, and a detection that matches it is no false positive.
    Such a detection counts only if it matches a selected object.
    """
    if selected_mask.all():
        return table
    unselected = ~selected_mask if table.unselected is None else ~selected_mask | table.unselected
    return replace(table, unselected=unselected)


def _remap_federated_pairs(table: Table, column: int, codes: Ints) -> dict[str, Any]:
    """Remap one column of the (image, class) pairs, and drop the pairs whose new code is -1."""
    changes: dict[str, Any] = {}
    for name in ("verified", "partial"):
        if (pairs := getattr(table, name, None)) is not None:
            pairs = pairs.copy()
            pairs[:, column] = codes.take(pairs[:, column])
            changes[name] = pairs[pairs[:, column] >= 0]
    return changes

"""What `take` removed from a table, which an evaluation compares with the other table."""

from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints

from .catalogs import Classes, Images


class RemovedRows(NamedTuple):
    """The rows that `take` removed, other than detections below a score threshold."""

    row_count: int = 0
    image_ids: frozenset[int | str] = frozenset()
    """The images that lost every row."""
    has_emptied_class: bool = False
    is_by_image: bool = False
    """Whether one call removed entire images, and otherwise only entire classes."""
    is_partial: bool = False
    """Whether a row was removed from an image and a class that both still have rows."""

    def extend(
        self,
        images: Images,
        classes: Classes,
        image: Ints,
        label: Ints,
        score: Floats | None,
        keep_indices: Ints,
    ) -> RemovedRows:
        """Add the effect of keeping `keep_indices` of a table with these catalogs and columns."""
        is_removed = np.ones(len(image), bool)
        is_removed[keep_indices] = False
        if score is not None and is_removed.any():
            is_removed &= score >= score.take(keep_indices).min(initial=np.inf)
        if not (row_count := int(np.count_nonzero(is_removed))):
            return self
        is_empty_image = _find_emptied_groups(image, len(images), is_removed, keep_indices)
        is_empty_class = _find_emptied_groups(label, len(classes), is_removed, keep_indices)
        in_empty_image = is_empty_image.take(image[is_removed])
        in_empty_class = is_empty_class.take(label[is_removed])
        is_by_image = not in_empty_class.all() and (in_empty_image | in_empty_class).all()
        return RemovedRows(
            self.row_count + row_count,
            self.image_ids.union(images.ids[code] for code in np.flatnonzero(is_empty_image)),
            self.has_emptied_class or bool(is_empty_class.any()),
            self.is_by_image or bool(is_by_image),
            self.is_partial or not (in_empty_image | in_empty_class).all(),
        )


NO_REMOVED_ROWS = RemovedRows()


def _find_emptied_groups(codes: Ints, count: int, is_removed: Bools, keep_indices: Ints) -> Bools:
    is_emptied = np.zeros(count, bool)
    is_emptied[codes[is_removed]] = True
    is_emptied[codes.take(keep_indices)] = False
    return is_emptied

"""Select the split and the images of `truth=` that were passed to `update`."""

from collections.abc import Sequence
from dataclasses import replace

from detection_eval._utils.arrays import Ints
from detection_eval.data.catalogs import Classes, Images
from detection_eval.data.image_alignment import align_catalog
from detection_eval.data.selection import select_images
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import InputError, format_list


def find_splits(splits: Sequence[GroundTruth], images: Images) -> list[tuple[GroundTruth, Ints]]:
    """Return the splits that cover `images` best, each with the images' indices in it."""
    candidates, errors = [], []
    for split in splits:
        try:
            joined, indices = align_catalog(split, images, "'image_id'")
        except InputError as error:
            errors.append(error)
        else:
            # A format that omits images without objects gains them in the alignment.
            candidates.append((len(joined.images) - len(split.images), joined, indices))
    if not candidates:
        raise errors[0]
    min_added_count = min(added_count for added_count, _, _ in candidates)
    return [(split, indices) for count, split, indices in candidates if count == min_added_count]


def select_ground_truth(splits: Sequence[GroundTruth], images: Images) -> tuple[GroundTruth, Ints]:
    """Return the one split that `images` belong to, and their indices in it."""
    candidates = find_splits(splits, images)
    candidates = [pair for pair in candidates if len(pair[0].images) == len(images)] or candidates
    if len(candidates) > 1 and len({_hash_objects(*pair) for pair in candidates}) > 1:
        raise InputError(
            f"{splits[0].source}: the image ids match the splits "
            f"{format_list(split.split for split, _ in candidates)}, whose objects differ. "
            "Select one with split="
        )
    return candidates[0]


def declare_unused_ids(ground_truth: GroundTruth, classes: Classes) -> GroundTruth:
    """Add the predicted labels that fall in the gaps of the category ids, as classes.

    A head with an output for every id up to COCO's 90 predicts unused ids until it is trained.
    Labels that could all be class indices are left to the alignment, which rejects them.
    """
    declared, labels = ground_truth.classes, classes.ids
    if not labels or not declared.ids or declared.is_numeric or not classes.is_numeric:
        return ground_truth
    if min(labels) < 0 or not len(declared) < max(labels) <= max(declared.ids):
        return ground_truth
    unused = sorted(set(labels) - set(declared.ids))
    names = (*declared.names, *map(str, unused))
    return replace(
        ground_truth, classes=replace(declared, names=names, ids=(*declared.ids, *unused))
    )


def _hash_objects(ground_truth: GroundTruth, indices: Ints) -> int:
    selected = select_images(ground_truth, indices)
    columns = (selected.image, selected.label, selected.coordinates)
    return hash(tuple(column.tobytes() for column in columns))

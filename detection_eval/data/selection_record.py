"""The record of the images, classes and objects to which a table is restricted."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from detection_eval.exceptions import format_count, format_list

_MAX_LISTED_NAMES = 8


class ImageList(NamedTuple):
    """Identifies a set of images, independently of the file and the order that listed them."""

    image_count: int
    checksum: str


@dataclass(frozen=True)
class Selection:
    """The selection options that were applied. It is false if there were none.

    Equal selections compare equal, whatever the order and spelling of the options.

    Attributes
    ----------
    include_images : ImageList or None
        The `image_count` and a `checksum` of the listed images.
    skip_undetected_images : bool
        Whether images without a detection were removed.
    include_classes, exclude_classes : tuple of str
        The sorted class names, after `class_map`.
    class_map : tuple of (str, str)
        The sorted pairs of an old and a new class name.
    where : tuple of str
        The sorted conditions, such as "light=night".
    """

    include_images: ImageList | None = None
    skip_undetected_images: bool = False
    include_classes: tuple[str, ...] = ()
    exclude_classes: tuple[str, ...] = ()
    class_map: tuple[tuple[str, str], ...] = ()
    where: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def combine(self, later: Selection) -> Selection:
        """Return the record of applying `later` to tables that already have this selection."""
        renames = dict(later.class_map)
        class_map = renames | {old: renames.get(new, new) for old, new in self.class_map}
        included = later.include_classes or {renames.get(n, n) for n in self.include_classes}
        return Selection(
            later.include_images or self.include_images,
            later.skip_undetected_images or self.skip_undetected_images,
            tuple(sorted(included)),
            tuple(sorted({*self.exclude_classes, *later.exclude_classes})),
            tuple(sorted(class_map.items())),
            tuple(sorted({*self.where, *later.where})),
        )

    def describe(self) -> str:
        """Return a phrase such as "32 listed images; where light=night", or "" if empty."""
        images = self.include_images
        renames = [f"{old}={new}" for old, new in self.class_map]
        name_lists = {
            "class map": renames,
            "only the classes": self.include_classes,
            "without the classes": self.exclude_classes,
            "where": self.where,
        }
        parts = [
            format_count(images.image_count, "listed image") if images else "",
            "only images with a detection" if self.skip_undetected_images else "",
            *(
                f"{prefix} {format_list(names, _MAX_LISTED_NAMES)}"
                for prefix, names in name_lists.items()
                if names
            ),
        ]
        return "; ".join(filter(None, parts))

    def to_dict(self) -> dict[str, Any]:
        """Return the options that are set, as JSON-serializable data."""
        values = {
            "include_images": self.include_images and self.include_images._asdict(),
            "skip_undetected_images": self.skip_undetected_images,
            "include_classes": list(self.include_classes),
            "exclude_classes": list(self.exclude_classes),
            "class_map": dict(self.class_map),
            "where": list(self.where),
        }
        return {key: value for key, value in values.items() if value}


NO_SELECTION = Selection()

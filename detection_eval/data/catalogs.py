"""The image and class catalogs that a table's integer codes index."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats, Ints, compute_offsets, factorize, freeze_arrays
from detection_eval.exceptions import InputError, format_value

from .attribute_columns import Attributes, take_attributes

IMAGE_SUFFIXES = frozenset({
    "avif", "bmp", "dcm", "dng", "gif", "heic", "heif", "jfif", "jp2", "jpeg", "jpg", "mpo",
    "pfm", "pgm", "png", "ppm", "tif", "tiff", "webp",
})  # fmt: skip
_INTEGER = re.compile(r"-?[0-9]{1,30}")


def is_integer(text: str) -> bool:
    return _INTEGER.fullmatch(text) is not None


def remove_image_suffix(file_name: str) -> str:
    """Remove an image suffix and no other, since `cam.1` and `cam.2` are distinct."""
    path = file_name.replace("\\", "/")
    head, dot, suffix = path.rpartition(".")
    return head if dot and suffix.lower() in IMAGE_SUFFIXES else path


def get_stem(file_name: str) -> str:
    return remove_image_suffix(file_name).rpartition("/")[2]


def normalize_name(name: str) -> str:
    """Strip whitespace and normalize to NFC, which removes invisible differences."""
    return unicodedata.normalize("NFC", name.strip())


def fold_name(name: str) -> str:
    """Normalize case, surrounding whitespace and Unicode form for a loose comparison."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """The image catalog of a table, including images without boxes."""

    ids: tuple[int | str, ...]
    files: tuple[str, ...] | None = None
    """File names, with or without directory and suffix, if the source has them."""
    sizes: Floats | None = None
    """Width and height, shape (image_count, 2). NaN where unknown."""
    is_complete: bool = True
    """False if the source omits images without objects, as YOLO labels do."""
    has_text_order: bool = False
    """True for ids that a COCO file quotes: pycocotools then sorts "10" before "9"."""
    directory: str | None = None
    """The image directory, if known. Its files are opened only to read a missing size."""
    may_be_stems: bool = False
    """True where a table does not declare its image keys as ids, so numbers may be file stems."""
    attributes: Attributes = frozendict()
    """The attributes that were requested, with one row per image."""

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_files(
        cls, files: Sequence[str], sizes: Floats | None = None, *, complete: bool = True
    ) -> Images:
        """Create a catalog whose ids are the file stems, or longer paths if the stems repeat."""
        for shorten in (get_stem, remove_image_suffix, str):
            ids = tuple(map(shorten, files))
            if len(set(ids)) == len(ids):
                break
        return cls(ids, tuple(files), sizes, complete)

    @cached_property
    def is_named_by_file(self) -> bool:
        """Whether the ids are derived from the file names."""
        return self.files is not None and all(
            isinstance(image, str) and image in file_name.replace("\\", "/")
            for image, file_name in zip(self.ids, self.files, strict=True)
        )

    @cached_property
    def ranks(self) -> Ints:
        """Each image's rank by ascending id, with integers compared numerically."""

        def get_sort_key(image: int | str) -> tuple[bool, int, str]:
            if isinstance(image, int) or (not self.has_text_order and is_integer(image)):
                return False, int(image), str(image)
            return True, 0, image

        are_integers = set(map(type, self.ids)) == {int}
        keys = self.ids if are_integers else list(map(get_sort_key, self.ids))
        ranks = np.empty(len(keys), np.int32)
        ranks[sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
        return ranks

    def take(self, indices: Ints) -> Images:
        """Select images by index."""
        codes = indices.tolist()
        return replace(
            self,
            ids=tuple(self.ids[code] for code in codes),
            files=self.files and tuple(self.files[code] for code in codes),
            sizes=None if self.sizes is None else self.sizes.take(indices, axis=0),
            attributes=take_attributes(self.attributes, indices),
        )

    def get_name(self, code: int) -> str:
        """Return an image's display name: its file name, or else its id."""
        return self.files[code] if self.files else str(self.ids[code])


@dataclass(frozen=True)
class Classes:
    """The class catalog of a table. An unnamed class has its number as its name."""

    names: tuple[str, ...]
    ids: tuple[int, ...] | None = None
    """Category ids, where the source has them. An index into a names file is no id."""
    numbering: tuple[tuple[int, str], ...] | None = None
    """A YOLO dataset's (index, name) pairs, which also apply to its YOLO predictions."""
    is_declared: bool = False
    """Whether the names come from a list of all classes, and so are names even if all digits."""

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_ids(cls, ids: Iterable[int]) -> Classes:
        numbers = tuple(ids)
        return cls(tuple(map(str, numbers)), numbers)

    @property
    def is_numeric(self) -> bool:
        """Whether the classes are numbers that still need names."""
        if self.is_declared:
            return False
        if self.ids is not None:
            return self.names == tuple(map(str, self.ids))
        return all(map(is_integer, self.names))


class _UnnamedClass(Classes):
    """A distinct type, so that it differs from a class that is really named `object`."""


class NumberedClasses(Classes):
    """Detection classes from a column such as `class_id`, which may be indices or names."""


UNNAMED_CLASS = _UnnamedClass(("object",))
"""The one class of a table without a class column."""


def parse_class_names(names: Any) -> dict[int, str]:
    """Parse a list of names, or a mapping between indices and names in either direction."""
    if not isinstance(names, Iterable) or isinstance(names, str | bytes | set | frozenset):
        raise InputError(
            f"names is {format_value(names)}; expected a list of class names in the order of their "
            "indices, or a dict from index to name"
        )
    pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names))
    if all(isinstance(key, str) and isinstance(value, int | np.integer) for key, value in pairs):
        pairs = [(index, name) for name, index in pairs]
    by_index: dict[int, str] = {}
    for index, name in pairs:
        if not is_integer(str(index)) or not isinstance(name, str | int | np.integer):
            raise InputError(
                f"names pairs {format_value(index)} with {format_value(name)}; expected an index "
                "and a name"
            )
        if by_index.setdefault(int(index), str(name)) != str(name):
            raise InputError(f"names gives index {index} to two classes; keep one")
    return dict(sorted(by_index.items()))


def factorize_classes(raw_names: Sequence[str], codes: Ints) -> tuple[Classes, Ints]:
    """Sort and deduplicate `raw_names` after normalization, and remap `codes` to match."""
    normalized = [normalize_name(name) for name in raw_names]
    if all(re.fullmatch(r"[0-9]{1,18}(\.0*)?", name) for name in normalized):
        normalized = [name.partition(".")[0] for name in normalized]  # np.savetxt writes 3 as 3.000
        names = sorted(set(normalized), key=lambda name: (int(name), name))
    else:
        names = sorted(set(normalized))
    codes_by_name = {name: code for code, name in enumerate(names)}
    new_codes = np.array([codes_by_name[name] for name in normalized], np.int32)
    return Classes(tuple(names)), new_codes[codes]


def concatenate_factorized[Key](parts: Sequence[tuple[list[Key], Ints]]) -> tuple[list[Key], Ints]:
    """Concatenate factorized columns, each of which has its own distinct values."""
    values, new_codes = factorize([value for distinct, _ in parts for value in distinct])
    offsets = compute_offsets(np.array([len(distinct) for distinct, _ in parts]))
    return values, np.concatenate(
        [new_codes[start:].take(codes) for (_, codes), start in zip(parts, offsets, strict=False)]
    )

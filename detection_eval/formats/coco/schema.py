"""The record types of a COCO file, and their conversion to columns and catalogs."""

import math
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from detection_eval._utils.arrays import Array, Floats, Ints, factorize
from detection_eval._utils.validation import factorize_integers, to_size_array
from detection_eval.data.catalogs import (
    Classes,
    Images,
    concatenate_factorized,
    factorize_classes,
    fold_name,
    get_stem,
    is_integer,
    normalize_name,
    parse_class_names,
)
from detection_eval.data.category_ids import ResultClasses
from detection_eval.data.tables import Names
from detection_eval.exceptions import InputError, format_list, format_value

GENERATOR = "detection-eval"
"""`info.generator` of the files that `convert` writes."""
_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
# MessagePack encodes a `Box` as a one-byte array header, then four times a one-byte type tag and
# a big-endian float64.
_PACKED_FLOAT_BYTES = 1 + 8
_PACKED_BOX_BYTES = 1 + 4 * _PACKED_FLOAT_BYTES
_FIRST_FLOAT_OFFSET = 2


class Box(msgspec.Struct, gc=False, frozen=True, array_like=True, forbid_unknown_fields=True):
    x: float
    y: float
    width: float
    height: float


class Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[int | str] | None = None
    not_exhaustive_category_ids: list[int | str] | None = None


class Category(msgspec.Struct, gc=False):
    id: int | str
    name: str | int | None = None
    frequency: Any = None


class Annotation(msgspec.Struct, gc=False, kw_only=True):
    image_id: int | str
    category_id: int | str
    bbox: Box
    area: float | None = math.nan
    iscrowd: bool | int | None = 0
    ignore: Any = 0
    difficult: Any = 0


class ResultRecord(msgspec.Struct, gc=False, kw_only=True):
    image_id: int | str
    category_id: int | str
    bbox: Box
    score: float
    file_name: Any = None
    category_name: Any = None


class NamedResultRecord(ResultRecord, gc=False, kw_only=True):
    """A result that has a `category_name` and no id."""

    category_id: int | str = msgspec.field(name="category_name")
    category_name: Any = msgspec.field(default=None, name="category_id")


class SampleRecord(msgspec.Struct):
    """A record whose keys determine those of all records, as the first does in pycocotools."""

    bbox: Any = None
    segmentation: Any = None
    keypoints: Any = None
    poly: Any = None
    rbox: Any = None
    category_id: Any = None
    category_name: Any = None


def _parse_flags(values: list[Any]) -> list[float]:
    """Convert values of any type to flags, since pycocotools does not validate these keys."""
    if not any(values):
        return [0.0] * len(values)
    return [bool(value) and value not in ("0", "false", "False") for value in values]


# Comprehensions, since `attrgetter` takes three times as long.
FIELD_GETTERS: dict[str, Callable[[list[Any]], list[Any]]] = {
    "score": lambda records: [record.score for record in records],
    "area": lambda records: [record.area for record in records],
    "iscrowd": lambda records: [record.iscrowd for record in records],
    "ignore": lambda records: _parse_flags([record.ignore for record in records]),
    "difficult": lambda records: _parse_flags([record.difficult for record in records]),
    "num_keypoints": lambda records: [record.num_keypoints for record in records],
}


class Catalogs(msgspec.Struct):
    info: Any = None
    images: list[Image] | None = None
    categories: list[Category] | None = None


class CocoDataset(Catalogs):
    annotations: msgspec.Raw = msgspec.Raw()
    """Undecoded JSON, which `JsonFile.iterate_records` decodes in slices."""


def pack_floats(values: Sequence[Any]) -> Floats:
    """Convert numbers to an array with `struct`, which is faster than `np.array`."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except struct.error:
        return np.array(values, np.float64)  # None becomes NaN.


def pack_boxes(values: list[Box]) -> Floats:
    """Convert boxes to shape (n, 4) through MessagePack, in which each has a fixed size."""
    if not values:
        return np.zeros((0, 4))
    packed = msgspec.msgpack.encode(values)
    # The size of the list's own header depends on its length, so count from the end.
    offset = len(packed) - _PACKED_BOX_BYTES * len(values) + _FIRST_FLOAT_OFFSET
    strides = _PACKED_BOX_BYTES, _PACKED_FLOAT_BYTES
    return np.ndarray((len(values), 4), ">f8", packed, offset, strides).astype(np.float64)


class IdColumn:
    """Accumulates ids. Integer ids are stored without a Python object per row."""

    def __init__(self) -> None:
        self.parts: list[tuple[list[int | str] | None, Array]] = []

    def extend(self, ids: list[int | str]) -> None:
        try:
            self.parts.append((None, np.frombuffer(struct.pack(f"{len(ids)}q", *ids), np.int64)))
        except struct.error:
            self.parts.append(factorize(ids))

    def factorize(self) -> tuple[list[int | str], Ints]:
        """Return the distinct ids, and each row's index among them."""
        if all(distinct is None for distinct, _ in self.parts):
            return factorize_integers(
                np.concatenate([np.zeros(0, np.int64), *(ids for _, ids in self.parts)])
            )
        return concatenate_factorized(
            [
                factorize_integers(codes) if ids is None else (ids, codes)
                for ids, codes in self.parts
            ]
        )


def _deduplicate_entries(entries: list[Any], list_name: str, source: str) -> list[Any]:
    """Remove repeated entries, which merged files contain. Entries with one id must be equal."""
    by_id = {entry.id: entry for entry in entries}
    if len(by_id) < len(entries):
        for index, entry in enumerate(entries):
            if entry != by_id[entry.id]:
                raise InputError(
                    f"{source}, {list_name}[{index}]: id {format_value(entry.id)} is used by two "
                    f"different {list_name}; change one of the ids"
                )
    return list(by_id.values())


def build_images(entries: list[Image], source: str) -> Images:
    entries = _deduplicate_entries(entries, "images", source)
    ids, files = tuple([e.id for e in entries]), tuple([e.file_name or "" for e in entries])
    sizes = np.column_stack(
        [pack_floats([e.width for e in entries]), pack_floats([e.height for e in entries])]
    )
    are_files_unique = all(files) and len(set(files)) == len(files)
    return Images(
        ids,
        files if are_files_unique else None,
        to_size_array(sizes),
        has_text_order=str in map(type, ids),
    )


def find_declared_indices(
    used_ids: list[int | str],
    codes: Ints,
    declared_ids: Sequence[int | str],
    field: str,
    list_name: str,
    locate: Callable[[int], str],
) -> Ints:
    """Return each row's index in `declared_ids`. The ids 7 and "7" are equivalent."""
    index_by_id = dict(zip(declared_ids, range(len(declared_ids)), strict=True))
    indices = np.array([index_by_id.get(value, -1) for value in used_ids], np.int32)
    if (indices < 0).any():
        index_by_text = {str(value): index for value, index in index_by_id.items()}
        text_indices = [index_by_text.get(str(value), -1) for value in used_ids]
        indices = np.where(indices < 0, text_indices, indices).astype(np.int32)
    if (indices < 0).any():
        row = int((indices.take(codes) < 0).argmax())
        raise InputError(
            f"{locate(row)}: {field} {format_value(used_ids[codes[row]])} is not declared in "
            f"`{list_name}`, which has {format_list(declared_ids, 3)}. Declare it, or remove the "
            "record"
        )
    return indices.take(codes)


def build_classes(
    entries: list[Category] | None,
    used_ids: list[int | str],
    codes: Ints,
    source: str,
    locate: Callable[[int], str],
) -> tuple[Classes, Ints]:
    if not entries and not all(is_integer(str(value)) for value in used_ids):
        return factorize_classes(list(map(str, used_ids)), codes)
    entries, has_integer_ids = _sort_categories(
        entries or [Category(int(value)) for value in used_ids], source
    )
    label = find_declared_indices(
        used_ids, codes, [entry.id for entry in entries], "category_id", "categories", locate
    )
    names = [
        normalize_name(str(entry.id if entry.name in (None, "") else entry.name))
        for entry in entries
    ]
    if len(set(names)) < len(names):
        # Roboflow adds an unused category named like a real one. The one in use keeps the name.
        is_used = np.bincount(label, minlength=len(names)).astype(bool).tolist()
        name_counts = Counter(names)
        used_name_counts = Counter(compress(names, is_used))
        names = [
            name
            if name_counts[name] == 1 or (is_entry_used and used_name_counts[name] == 1)
            else f"{name} (id {entry.id})"
            for name, is_entry_used, entry in zip(names, is_used, entries, strict=True)
        ]
    ids = tuple(int(entry.id) for entry in entries) if has_integer_ids else None
    return Classes(tuple(names), ids), label


def create_result_classes(
    classes: Classes,
    category_names: set[tuple[int | str, str]],
    names: Names | None,
    source: str,
    *,
    is_ultralytics: bool,
) -> Classes:
    """Attach the information that alignment needs to resolve the category ids of a results list."""
    if not classes.ids:
        return classes
    numbering = None if names is None else tuple(parse_class_names(names).items())
    name_by_id: dict[int, str] = {}
    for category_id, name in sorted((int(n), normalize_name(text)) for n, text in category_names):
        if fold_name(name_by_id.setdefault(category_id, name)) != fold_name(name):
            raise InputError(
                f"{source}: category_id {category_id} has the category_name "
                f"{format_value(name_by_id[category_id])} and also {format_value(name)}. Correct "
                "one, or remove either key from every record"
            )
    if name_by_id and (unnamed_ids := [n for n in classes.ids if n not in name_by_id]):
        raise InputError(
            f"{source}: category_id {unnamed_ids[0]} has no category_name, but other ids have "
            "one. Add it, or remove category_name from every record"
        )
    return ResultClasses(
        tuple(name_by_id.values()) or classes.names,
        classes.ids,
        numbering,
        is_declared=names is not None,
        is_ultralytics=is_ultralytics,
    )


def are_ids_file_stems(files: Mapping[int | str, Any]) -> bool:
    """Test whether each image id is the stem of its file name, or that stem as an integer."""
    stems = (get_stem(str(file)) for file in files.values())
    return bool(files) and all(
        image_id == name or (is_integer(name) and image_id == int(name))
        for image_id, name in zip(files, stems, strict=True)
    )


def _sort_categories(entries: list[Category], source: str) -> tuple[list[Category], bool]:
    """Return the distinct categories, sorted by id if all ids are integers, and that condition."""
    entries = _deduplicate_entries(entries, "categories", source)
    if has_integer_ids := all(is_integer(str(entry.id)) for entry in entries):
        entries.sort(key=lambda entry: int(entry.id))
    return entries, has_integer_ids


def is_lvis(catalogs: Catalogs) -> bool:
    return bool(catalogs.categories) and any(
        image.neg_category_ids is not None for image in catalogs.images or ()
    )


def build_lvis_columns(catalogs: Catalogs, classes: Classes, source: str) -> dict[str, Any]:
    """Return the `GroundTruth` fields for LVIS' federated annotations and frequency groups."""
    images = _deduplicate_entries(catalogs.images or [], "images", source)
    categories, _ = _sort_categories(catalogs.categories or [], source)

    def build_pairs(field: str) -> Ints:
        lists = [getattr(image, field) or () for image in images]
        image = np.arange(len(images)).repeat([*map(len, lists)])
        label = find_declared_indices(
            *factorize([category for category_ids in lists for category in category_ids]),
            [category.id for category in categories],
            field,
            "categories",
            lambda row: f"{source}, image {format_value(images[image[row]].id)}",
        )
        return np.column_stack([image, label])

    named_categories = list(zip(classes.names, categories, strict=True))
    return {
        "verified": build_pairs("neg_category_ids"),
        "partial": build_pairs("not_exhaustive_category_ids"),
        "class_groups": {
            group: tuple(
                name for name, category in named_categories if category.frequency == letter
            )
            for letter, group in _FREQUENCIES.items()
        },
        "default_protocol": "lvis",
    }

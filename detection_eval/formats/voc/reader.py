"""Read PASCAL VOC: one XML file per image, in a dataset root or any directory."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from detection_eval._utils.arrays import Array, Bools, Floats, Ints, factorize
from detection_eval._utils.files import (
    find_subdirectory,
    list_files_by_stem,
    read_bytes,
    read_head,
    read_lines,
)
from detection_eval._utils.progress import track_progress
from detection_eval._utils.threads import map_threads
from detection_eval._utils.validation import to_size_array
from detection_eval.data.catalogs import (
    Images,
    factorize_classes,
    get_stem,
    remove_image_suffix,
)
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_value
from detection_eval.formats.base import (
    ALL_IMAGES,
    ReadOptions,
    build_missing_score_error,
    choose_split,
    find_split,
)
from detection_eval.formats.common.arrow import parse_flags, parse_floats, parse_size
from detection_eval.formats.common.attribute_records import parse_attribute_records
from detection_eval.formats.common.xml_parser import (
    Element,
    normalize_tags,
    parse_concatenated,
    parse_separately,
)

_FILE_BATCH_SIZE = 128  # Amortizes each XPath query, and leaves several batches per thread.
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# The elements that are not attributes.
_IMAGE_TAGS = frozenset(
    {"folder", "filename", "path", "segmented", "size", "source", "owner", "object"}
)
_OBJECT_TAGS = frozenset({"name", "difficult", "score", "confidence"})
_CLASSIFICATION_ROW = re.compile(r"\s*\S+[ \t]+(?:-?1|0)[ \t]*(?:[\r\n]|$)")


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    files, split = _find_annotation_files(source, options.split)
    objects = _Objects.read(files, with_scores=False, with_attributes=bool(options.attribute_keys))
    return GroundTruth(
        **objects.build_columns(files, source, options),
        difficult=objects.difficult,
        split=split,
        default_protocol="voc2012",
    )


def read_detections(source: Path, options: ReadOptions) -> Detections:
    """Read objects that have a `<score>` or `<confidence>`."""
    files = list_files_by_stem(source, (".xml",))
    objects = _Objects.read(files, with_scores=True, with_attributes=bool(options.attribute_keys))
    return Detections(**objects.build_columns(files, source, options), score=objects.score)


def _find_annotation_files(
    source: Path, requested: str | None
) -> tuple[dict[str, str], str | None]:
    """Return the paths of the XML files by image, and the split that selected them."""
    directory = find_subdirectory(source, "Annotations")
    files = list_files_by_stem(directory or source, (".xml",))
    if not files:
        raise InputError(f"{directory or source}: no .xml files in the directory")
    absolute_source = Path(os.path.abspath(source))
    parent = absolute_source.parent
    is_annotations = (
        directory is None and find_subdirectory(parent, "Annotations") == absolute_source
    )
    root = source if directory else parent if requested or is_annotations else None
    if not (lists := _find_image_lists(root) if root else {}):
        return files, None
    # The public VOC2012 lists a test split whose annotations are withheld.
    splits = [name for name, path in lists.items() if requested or _lists_any_file(path, files)]
    if is_annotations:
        default = find_split(splits, "test") or find_split(splits, "val")
        splits, requested = [*splits, ALL_IMAGES], requested or default or ALL_IMAGES
    split = choose_split(splits or lists, requested, source)
    if split not in lists:
        return files, split
    selected = set()
    for line, entry in enumerate(read_lines(lists[split]), 1):
        if (image := _find_image(entry, files)) is not None:
            selected.add(image)
        elif entry and not entry.startswith("#"):
            raise InputError(
                f"{lists[split]}, line {line}: image {format_value(entry)} has no XML file in "
                f"{directory or source}. Add the file, or remove the line"
            )
    if not selected:
        raise InputError(
            f"{lists[split]}: the split lists no image; choose another with split (--split)"
        )
    return {image: path for image, path in files.items() if image in selected}, split


def _lists_any_file(path: str, files: dict[str, str]) -> bool:
    """Test whether an image list names at least one of the XML `files`."""
    return any(_find_image(entry, files) for entry in read_lines(path))


def _find_image(entry: str, files: dict[str, str]) -> str | None:
    """Return the key in `files` for an image list's `entry`, which may be a path with a suffix."""
    if entry in files:
        return entry
    aliases = [remove_image_suffix(entry), entry.removesuffix(".xml")]
    aliases += [] if entry.startswith("#") else [get_stem(entry)]
    return next((name for name in aliases if name in files), None)


def _find_image_lists(root: Path) -> dict[str, str]:
    directory = find_subdirectory(root, "ImageSets", "Main") or find_subdirectory(root, "ImageSets")
    lists = list_files_by_stem(directory, (".txt",), recursive=False) if directory else {}

    def is_for_classification(name: str) -> bool:
        """Recognize `cat_test.txt`, which flags each image of `test.txt` with 1, 0 or -1."""
        return "_" in name and _CLASSIFICATION_ROW.match(read_head(lists[name], 1024)) is not None

    return {name: path for name, path in lists.items() if not is_for_classification(name)}


class _Objects(NamedTuple):
    """The columns of some files. `image_sizes` and `object_counts` have a row per file."""

    image_sizes: Floats
    object_counts: Ints
    name: Array
    corners: Floats
    difficult: Bools
    score: Floats
    image_attributes: Array
    """A dict per file or, for `object_attributes`, per object. Empty unless they are requested."""
    object_attributes: Array

    @staticmethod
    def read(files: dict[str, str], *, with_scores: bool, with_attributes: bool) -> _Objects:
        paths = list(files.values())
        # Reading on this thread alone avoids contention for the GIL at every file.
        data = [read_bytes(path) for path in track_progress(paths, "Reading XML files", len(paths))]
        batches = [
            slice(n, n + _FILE_BATCH_SIZE) for n in range(0, len(paths) or 1, _FILE_BATCH_SIZE)
        ]

        def parse_batch(batch: slice) -> _Objects:
            if (root := parse_concatenated(data[batch])) is not None:
                with suppress(InputError):  # Raised again below, with the line in its file.
                    return _Batch(paths[batch], root).read_objects(with_scores, with_attributes)
            root = parse_separately(data[batch], paths[batch])
            return _Batch(paths[batch], root).read_objects(with_scores, with_attributes)

        parts = track_progress(map_threads(parse_batch, batches), "Parsing XML", len(batches))
        return _Objects._make(map(np.concatenate, zip(*parts, strict=True)))

    def build_columns(
        self, files: dict[str, str], source: Path, options: ReadOptions
    ) -> dict[str, Any]:
        paths = list(files.values())
        image = np.repeat(np.arange(len(paths), dtype=np.int32), self.object_counts)
        classes, label = factorize_classes(*factorize(list(self.name)))

        def locate(row: int) -> str:
            path = paths[image[row]]
            batch = _Batch([path], parse_separately([read_bytes(path)], [path]))
            return batch.locate_object(row - int(np.searchsorted(image, image[row])))

        images = Images.from_files(list(files), to_size_array(self.image_sizes))
        image_attributes, object_attributes = (
            parse_attribute_records(records.tolist(), options.attribute_keys)
            for records in (self.image_attributes, self.object_attributes)
        )
        return {
            "images": replace(images, attributes=image_attributes),
            "attributes": object_attributes,
            "classes": classes,
            "image": image,
            "label": label,
            "coordinates": self.corners,
            "box_format": options.box_format or "xyxy",
            "source": str(source),
            "locate": locate,
        }


class _Batch:
    """Many files under one root, so that one XPath query reads a whole column."""

    def __init__(self, paths: list[str], root: Element) -> None:
        self.paths, self.root = paths, root
        self.has_normalized_tags = False
        if root.xpath("*[not(self::annotation)] | */*[*/*][not(self::object)]"):
            self._normalize_tags()
            self._check_structure()

    def read_objects(self, with_scores: bool, with_attributes: bool) -> _Objects:
        files = list(self.root)
        objects_by_file = [list(file.iterchildren("object")) for file in files]
        objects = list(chain.from_iterable(objects_by_file))
        self._check_objects(len(objects))
        names = self._read_texts("*/object", objects, "name")
        if not all(map(str.strip, names)):
            location = self.locate_object([name.strip() for name in names].index(""))
            raise InputError(f"{location}: the object has no <name>; add its class")
        corners = np.column_stack(
            [self._read_numbers(objects, f"bndbox/{tag}") for tag in _CORNERS]
        )
        sizes = [
            list(map(parse_size, self._read_texts("*", files, f"size/{tag}")))
            for tag in ("width", "height")
        ]
        return _Objects(
            np.column_stack(sizes),
            np.array(list(map(len, objects_by_file)), int),
            np.array(names, object),
            corners,
            parse_flags(
                *factorize(self._read_texts("*/object", objects, "difficult")),
                lambda row: f"{self.locate_object(row)}: <difficult>",
            ),
            self._read_scores(objects) if with_scores and objects else np.zeros(0),
            self._read_attributes(files if with_attributes else [], _IMAGE_TAGS),
            self._read_attributes(objects if with_attributes else [], _OBJECT_TAGS),
        )

    def _read_attributes(self, elements: list[Element], own_tags: frozenset[str]) -> Array:
        """Read each element's leaves other than `own_tags`, and CVAT's <attributes> list."""
        if elements:
            self._normalize_tags()
        records = np.empty(len(elements), object)
        for row, element in enumerate(elements):
            records[row] = record = {}
            for child in element:
                if child.tag == "attributes":
                    for item in child.iterchildren("attribute"):
                        record[(item.findtext("name") or "").strip()] = item.findtext("value")
                elif child.tag not in own_tags and not len(child):
                    record[child.tag] = child.text
        return records

    def locate_object(self, row: int) -> str:
        return self._locate_element(self._find_elements("*/object")[row])

    def _read_scores(self, objects: list[Element]) -> Floats:
        if not self.root.xpath("*/object/confidence | */object/score"):
            self._normalize_tags()
            if not self.root.xpath("*/object/confidence | */object/score"):
                raise build_missing_score_error(
                    self.locate_object(0), "Add a <score> to each object"
                )
        tag = "confidence" if self.root.xpath("*/object/confidence") else "score"
        return self._read_numbers(objects, tag)

    def _read_texts(self, query: str, elements: list[Element], path: str) -> list[str]:
        """Return each element's text at `path`, or "". A <part> is skipped, as it is nested."""
        steps = "/".join(f"{step}[1]" for step in path.split("/"))
        texts = cast(list[str], self.root.xpath(f"{query}/{steps}/text()[1]", smart_strings=False))
        if len(texts) == len(elements):
            return texts
        self._normalize_tags()
        return [element.findtext(path) or "" for element in elements]

    def _read_numbers(self, objects: list[Element], path: str) -> Floats:
        texts = self._read_texts("*/object", objects, path)
        return parse_floats(texts, lambda row: f"{self.locate_object(row)}: <{path}>")

    def _find_elements(self, query: str) -> list[Element]:
        return cast(list[Element], self.root.xpath(query))

    def _normalize_tags(self) -> None:
        if not self.has_normalized_tags:
            normalize_tags(self.root)
            self.has_normalized_tags = True

    def _check_structure(self) -> None:
        """Reject files whose boxes would be silently skipped."""
        for file, path in zip(self.root, self.paths, strict=True):
            if file.tag != "annotation" and file.find("object") is None:
                raise InputError(
                    f"{path}: unsupported format: the root is <{file.tag}>, not VOC's "
                    "<annotation>. Move the file out of the directory, or pass a CVAT export "
                    "as a file"
                )
        for box in self._find_elements("*/*[not(self::object)]//bndbox"):
            raise InputError(
                f"{self._locate_element(box)}: this box is not in an <object> directly "
                "below <annotation>"
            )

    def _check_objects(self, object_count: int) -> None:
        """Reject an object that contains another object, or a second box."""
        if len(list(self.root.iter("{*}object", "{*}Object", "{*}OBJECT"))) > object_count:
            self._normalize_tags()
            for nested in self._find_elements("*/*//object[*]"):
                raise InputError(
                    f"{self._locate_element(nested)}: this <object> lies inside another element. "
                    "Move it directly below <annotation>, or rename it <part> to exclude it"
                )
        for box in self._find_elements("*/object/bndbox[2]"):
            raise InputError(
                f"{self._locate_element(box)}: a second <bndbox>; use one <object> per box"
            )

    def _locate_element(self, element: Element) -> str:
        file = list(element.iterancestors())[-2]
        return f"{self.paths[self.root.index(file)]}, line {element.sourceline}"

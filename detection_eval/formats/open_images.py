"""Read Open Images: a CSV of boxes, with the image labels and hierarchy in its directory."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
lazy import pyarrow.compute as pc

from detection_eval._utils import limits
from detection_eval._utils.arrays import Bools, Ints, compute_offsets, factorize, get_group_indices
from detection_eval._utils.files import list_directory, read_head, read_lines
from detection_eval.data.attribute_columns import MISSING, take_attributes
from detection_eval.data.catalogs import (
    Classes,
    Images,
    factorize_classes,
    normalize_name,
    remove_image_suffix,
)
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.geometry.base import gather_groups
from detection_eval.geometry.boxes import BOX_FIELDS, get_coordinate_order, looks_normalized

from .base import Confidence, Format, ReadOptions, SourceSample, Trait, classify_split
from .common.headers import is_open_images
from .common.sniffing import find_table_header, is_image_labels, is_kaggle
lazy from . import csv as csv_format
lazy from .common import arrow
lazy from .common.json_parser import JsonFile
lazy from .common.text_parser import RowLocations, TokenRows
lazy from .dataframe.values import decode_dictionary, factorize_keys, parse_flag_column

# A line of a Kaggle submission: an image id, then all of its detections in one field.
_KAGGLE_LINE = re.compile(r'"?(?P<image>[^",;\t]*)"?\s*[,;\t]?(?P<rest>.*)')
_KAGGLE_FIELD_COUNT = 6  # A class, a score and a box.
# The header of a label file, and the first key of a hierarchy, are within this many bytes.
_HEAD_BYTES = 1024
# Below the csv module's field size limit, and far above any display name.
_MAX_LINE_LENGTH = 10_000


def detect_open_images(sample: SourceSample) -> Confidence:
    if sample.is_detections:
        return Confidence.HIGH if is_kaggle(sample.head) else Confidence.NONE
    header = find_table_header(sample.head)
    return Confidence.HIGH if header and is_open_images(header.column_names) else Confidence.NONE


def read_detections(source: Path, options: ReadOptions) -> Detections:
    if not is_kaggle(read_head(source)):
        return csv_format.read_detections(source, options)
    if options.columns is not None:
        raise InputError(f"{source} has Kaggle's fixed columns; omit columns (--columns)")
    return _read_kaggle_detections(source, options)


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    ground_truth = replace(
        csv_format.read_ground_truth(source, options).validate(), default_protocol="open-images"
    )
    # The official files use class ids such as /m/01g317. Many redistributions use display names.
    display_names: dict[str, str] = {}
    if not any(name.startswith("/") for name in ground_truth.classes.names):
        for path in _list_sibling_files(source, ".csv", lambda path: "descri" in path.name.lower()):
            display_names |= _read_display_names(path)
    is_positive = np.zeros(0, bool)
    for path in _list_sibling_files(source, ".csv", _has_human_labels):
        ground_truth, is_file_label_positive = _add_image_labels(ground_truth, path, display_names)
        is_positive = np.append(is_positive, is_file_label_positive)
    hierarchy_paths = _list_sibling_files(source, ".json", _is_hierarchy)
    if len(hierarchy_paths) > 1:
        raise InputError(
            f"the directory of {source} has several hierarchies "
            f"({format_list(path.name for path in hierarchy_paths)}); keep one"
        )
    if ground_truth.verified is None:
        ground_truth = ground_truth.add_warning(
            f"No image labels are in the directory of {source}, so each class counts as verified "
            f"in all {format_count(len(ground_truth.images), 'image')}. For the challenge's "
            "metric, put the imagelabels CSV in that directory.",
        )
    if not hierarchy_paths:
        return ground_truth
    hierarchy = _Hierarchy(hierarchy_paths[0], display_names)
    return _expand_hierarchy(ground_truth, is_positive, hierarchy)


FORMAT = Format(
    name="open-images",
    suffixes=(".csv",),
    detect=detect_open_images,
    read_ground_truth=read_ground_truth,
    read_detections=read_detections,
    traits=Trait.TABULAR | Trait.LIMITED_BOX_FORMAT,
)


def _list_sibling_files(source: Path, suffix: str, predicate: Callable[[Path], bool]) -> list[Path]:
    """List the sibling files of `source` that satisfy `predicate`, except those of other splits."""
    split = classify_split(source.stem)
    paths = (source.parent / name for name in list_directory(source.parent).files.get(suffix, ()))
    paths = (path for path in paths if not split or classify_split(path.stem) in (split, None))
    return list(filter(predicate, paths))


def _is_hierarchy(path: Path) -> bool:
    return '"LabelName"' in read_head(path, _HEAD_BYTES)


def _has_human_labels(path: Path) -> bool:
    return "machine" not in path.name.lower() and is_image_labels(read_head(path, _HEAD_BYTES))


def _add_classes(ground_truth: GroundTruth, names: list[str]) -> tuple[GroundTruth, Ints]:
    """Append the new `names` to the table's classes. Return the table and each name's code."""
    all_names, codes = factorize([*ground_truth.classes.names, *names])
    new_codes = codes[len(ground_truth.classes) :]
    return replace(ground_truth, classes=Classes(tuple(all_names))), new_codes


def _add_image_labels(
    ground_truth: GroundTruth, path: Path, display_names: dict[str, str]
) -> tuple[GroundTruth, Bools]:
    """Add a file's rows to `verified`. Return the table and whether each label is positive."""
    # The Confidence column has the role of a score.
    parser = csv_format.create_table_parser(path, None, detections=True)
    image_ids, names, confidence = (
        decode_dictionary(parser.table[parser.roles.by_role[role][0]])
        for role in ("image", "class", "score")
    )
    is_positive = parse_flag_column(confidence, lambda row: f"{parser.locate(row)}: Confidence")
    (ids, image), (class_ids, label) = factorize_keys(image_ids), factorize_keys(names)
    class_names = [display_names.get(str(name), str(name)) for name in class_ids]
    is_disjoint = set(class_names).isdisjoint(ground_truth.classes.names)
    if class_names and len(ground_truth) and is_disjoint:
        raise InputError(
            f"{path} shares no class with {ground_truth.source}, in whose directory it is. Move "
            "it, or add the class descriptions CSV, which maps ids to display names"
        )
    ground_truth, classes = _add_classes(ground_truth, class_names)
    images, image_count = ground_truth.images, len(ground_truth.images)
    stems, codes = factorize([remove_image_suffix(str(name)) for name in (*images.ids, *ids)])
    image_codes = codes[image_count:]
    if len(stems) < image_count or (ids and image_count and image_codes.min() >= image_count):
        raise InputError(
            f"the images of {path} do not match those of {ground_truth.source}, in whose directory "
            "it is. Move it, or replace it with the labels of these images"
        )
    added, sizes = tuple(stems[image_count:]), images.sizes
    if sizes is not None:
        sizes = np.vstack([sizes, np.full((len(added), 2), np.nan)])
    rows = np.append(np.arange(image_count), np.full(len(added), MISSING))
    attributes = take_attributes(images.attributes, rows)
    files = images.files and images.files + added
    images = Images(images.ids + added, files, sizes, attributes=attributes)
    pairs = np.column_stack([image_codes.take(image), classes.take(label)])
    if ground_truth.verified is not None:
        pairs = np.vstack([ground_truth.verified, pairs])
    return replace(ground_truth, images=images, verified=pairs), is_positive


def _expand_hierarchy(
    ground_truth: GroundTruth, is_positive: Bools, hierarchy: _Hierarchy
) -> GroundTruth:
    """Propagate boxes and positive labels to ancestors, and negative labels to descendants."""
    names = ground_truth.classes.names
    if names and hierarchy.ancestors.keys().isdisjoint(names):
        raise InputError(
            f"{hierarchy.path} names none of the classes of {ground_truth.source}, in whose "
            "directory it is. Move it, or add the class descriptions CSV, which maps its ids to "
            "display names"
        )
    relatives = [
        [name, *related.get(name, ())]
        for related in (hierarchy.ancestors, hierarchy.descendants)
        for name in names
    ]
    ground_truth, codes = _add_classes(ground_truth, list(chain.from_iterable(relatives)))
    offsets = compute_offsets(np.array([*map(len, relatives)]))

    def expand_groups(groups: Ints) -> tuple[Ints, Ints]:
        positions, row_offsets = gather_groups(offsets, groups)
        return np.arange(len(groups)).repeat(np.diff(row_offsets)), codes.take(positions)

    if (verified := ground_truth.verified) is not None:
        rows, label = expand_groups(verified[:, 1] + len(names) * ~is_positive)
        ground_truth = replace(ground_truth, verified=np.column_stack([verified[rows, 0], label]))
    rows, label = expand_groups(ground_truth.label)
    expanded = replace(ground_truth.take(rows), label=label, removed=ground_truth.removed)
    if _count_distinct_boxes(expanded) == _count_distinct_boxes(ground_truth):
        return ground_truth  # The file was expanded already.
    return expanded.add_warning(
        f"Following {hierarchy.path}, added "
        f"{format_count(len(expanded) - len(ground_truth), 'box')} to parent classes. The "
        "detector must predict the parent classes too.",
    )


def _count_distinct_boxes(ground_truth: GroundTruth) -> int:
    rows = np.column_stack([ground_truth.image, ground_truth.label, ground_truth.coordinates])
    return len(np.unique(np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}")))


@dataclass
class _Node:
    """A node of the hierarchy file. The field names are its JSON keys."""

    LabelName: str
    Subcategory: list[_Node] = field(default_factory=list)


class _Hierarchy:
    """The class hierarchy, from `Subcategory` but not `Part`.

    The root is not a class, and a class may have several parents.
    """

    def __init__(self, path: Path, display_names: Mapping[str, str]) -> None:
        self.path = path
        self.ancestors: dict[str, dict[str, None]] = defaultdict(dict)
        self.descendants: dict[str, dict[str, None]] = defaultdict(dict)
        stack: list[tuple[_Node, list[str]]]
        stack = [(node, []) for node in JsonFile(path).decode(_Node).Subcategory]
        while stack:
            node, parents = stack.pop()
            name = display_names.get(node.LabelName, node.LabelName)
            if len(parents) >= limits.MAX_CLASS_TREE_DEPTH:
                raise InputError(
                    f"{path}: class {format_value(name)} exceeds the limit of "
                    f"{limits.MAX_CLASS_TREE_DEPTH} levels in the tree"
                )
            parents = [ancestor for ancestor in parents if ancestor != name]
            self.ancestors[name] |= dict.fromkeys(parents)
            for ancestor in parents:
                self.descendants[ancestor][name] = None
            stack += [(child, [*parents, name]) for child in node.Subcategory]


def _read_display_names(path: Path) -> dict[str, str]:
    """Map class ids to display names. A header row matches no class id, so it is harmless."""
    rows = csv.reader(line[:_MAX_LINE_LENGTH] for line in read_lines(path))
    return {row[0].strip(): normalize_name(row[1]) for row in rows if len(row) > 1}


def _read_kaggle_detections(source: Path, options: ReadOptions) -> Detections:
    fields = ("score", *BOX_FIELDS[get_coordinate_order(options.box_format or "xyxy")])
    lines = [
        (line_number, match["image"].strip(), match["rest"].strip('" \t'))
        for line_number, line in enumerate(read_lines(source), 1)
        if (match := _KAGGLE_LINE.match(line)) and match["rest"].strip('" \t')
    ][1:]
    token_lists = pc.ascii_split_whitespace(arrow.from_texts(text for _, _, text in lines))
    offsets = arrow.to_numpy(token_lists.offsets, np.int32).astype(np.int64)
    if (invalid_lines := np.flatnonzero(np.diff(offsets) % _KAGGLE_FIELD_COUNT)).size:
        raise InputError(
            f"{source}, line {lines[invalid_lines[0]][0]}: {np.diff(offsets)[invalid_lines[0]]} "
            "values follow the image id, which are not groups of "
            f"`class {' '.join(fields)}`; correct the line"
        )
    line = get_group_indices(offsets // _KAGGLE_FIELD_COUNT)
    line_numbers = np.array([line_number for line_number, _, _ in lines], int)
    locations = RowLocations([str(source)], np.zeros_like(line), line_numbers.take(line))
    widths = np.full(len(line), _KAGGLE_FIELD_COUNT)
    rows = TokenRows(token_lists.values, compute_offsets(widths)[:-1], widths, locations)
    ids, image = factorize([image for _, image, _ in lines])
    classes, label = factorize_classes(*arrow.factorize_texts(rows.get_column(0)))
    values = rows.parse_numbers(1, fields)
    coordinates = np.ascontiguousarray(values[:, 1:])
    return Detections(
        images=Images(tuple(ids)),
        classes=classes,
        image=image.take(line),
        label=label,
        coordinates=coordinates,
        box_format=options.box_format or ("rel-xyxy" if looks_normalized(coordinates) else "xyxy"),
        score=values[:, 0].copy(),
        source=str(source),
        locate=locations,
    )

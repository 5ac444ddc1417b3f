"""Write a PASCAL VOC dataset, and detections as the devkit's results files."""

import html
import re
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from detection_eval._utils.arrays import Array
from detection_eval._utils.output_files import find_unsafe_file_name
from detection_eval.data.attribute_columns import Attribute, Attributes, format_attribute_value
from detection_eval.data.catalogs import is_integer
from detection_eval.data.tables import Detections, Table
from detection_eval.exceptions import InputError, format_list, format_value
from detection_eval.formats.base import Tables
from detection_eval.formats.common.writing import (
    build_size_records,
    create_label_stems,
    find_file_names,
    format_number,
    format_numbers,
    get_flags,
    get_pixel_boxes,
    iterate_rows,
    join_by_group,
    write_files,
)

# What a text row does not read back: separators, quotes, a comment marker, irregular spaces.
_UNSAFE_IN_ROW = re.compile(r'[,;|"#/]|[^\S ]|  |^ | $')
_INVALID_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_OBJECT_TAGS = ("pose", "truncated", "occluded")
_SAFE_SPLIT_NAME = re.compile(r"[A-Za-z0-9-]{1,50}")


def write_voc(tables: Tables, paths: Sequence[Path]) -> list[str]:
    """Write the tables, and warn of lost attributes. Crowds become difficult objects."""
    ground_truth = tables[0]
    stems = create_label_stems(ground_truth)
    split = ground_truth.split if _SAFE_SPLIT_NAME.fullmatch(ground_truth.split or "") else "test"
    is_difficult = get_flags(ground_truth, ground_truth.difficult)
    is_ignored = is_difficult | get_flags(ground_truth, ground_truth.crowd)
    _write_xml(ground_truth, stems, paths[0] / "Annotations", "difficult", is_ignored.astype(int))
    image_list = "".join(f"{stem}\n" for stem in stems)
    write_files(paths[0], [(f"ImageSets/Main/{split}.txt", image_list)])
    attributes = [*ground_truth.images.attributes.items(), *ground_truth.attributes.items()]
    lost_keys = [key for key, attribute in attributes if not _is_representable(key, attribute)]
    if len(tables) == 2:
        _write_detections(replace(tables[1], attributes=frozendict()), stems, paths[1])
        lost_keys += tables[1].attributes
    return (
        [f"The VOC files do not hold the attributes {format_list(lost_keys)}."] if lost_keys else []
    )


def _write_detections(detections: Detections, stems: list[str], directory: Path) -> None:
    """Write the devkit's files or, if they cannot represent a class or image name, XML."""
    file_names = [f"comp4_det_test_{name}.txt" for name in detections.classes.names]
    if (
        find_unsafe_file_name(file_names) is not None
        or any("/" in name for name in file_names)
        or any(map(_UNSAFE_IN_ROW.search, stems))
    ):
        _write_xml(detections, stems, directory, "score", detections.score)
        return
    boxes = get_pixel_boxes(detections, "xyxy", "VOC")
    rows = iterate_rows(detections.image, detections.score, boxes)
    lines = [f"{stems[image]} {score!r} {format_numbers(box)}\n" for image, score, box in rows]
    contents = join_by_group(lines, detections.label, len(file_names))
    write_files(directory, zip(file_names, contents, strict=True))


def _write_xml(table: Table, stems: list[str], directory: Path, tag: str, values: Array) -> None:
    """Write one file per image, with each object's entry of `values` in the element `tag`."""
    # String formatting is about ten times faster here than lxml.builder.
    names = [_escape_name(name, table) for name in table.classes.names]
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    attributes = _format_attributes(table.attributes, len(table), _OBJECT_TAGS, "    ")
    rows = iterate_rows(table.label, values, get_pixel_boxes(table, "xyxy", "VOC"), attributes)
    objects = [
        f"  <object>\n    <name>{names[label]}</name>\n    <{tag}>{value!r}</{tag}>\n"
        f"    <bndbox>{corners.format(*map(format_number, box))}</bndbox>\n"
        f"{attribute_text}  </object>\n"
        for label, value, box, attribute_text in rows
    ]

    def format_document(file_name: str, size: dict[str, float], body: str) -> str:
        header = f"  <filename>{_escape_name(file_name, table)}</filename>\n"
        if size:
            dimensions = "".join(f"<{name}>{length}</{name}>" for name, length in size.items())
            header += f"  <size>{dimensions}<depth>3</depth></size>\n"
        return f"<annotation>\n{header}{body}</annotation>\n"

    bodies = map(
        str.__add__,
        _format_attributes(table.images.attributes, len(stems), (), "  "),
        join_by_group(objects, table.image, len(stems)),
        strict=True,
    )
    file_names, _ = find_file_names(table.images)
    documents = map(format_document, file_names, build_size_records(table), bodies, strict=True)
    write_files(directory, zip((f"{stem}.xml" for stem in stems), documents, strict=True))


def _is_representable(key: str, attribute: Attribute) -> bool:
    return not any(map(_INVALID_IN_XML.search, (key, *map(str, attribute.values))))


def _format_attributes(
    attributes: Attributes, row_count: int, own_tags: Container[str], indent: str
) -> Array:
    """Format each row's attributes: VOC's own as elements, and the others as CVAT lists them."""
    elements, items = np.full(row_count, "", object), np.full(row_count, "", object)
    for key, attribute in attributes.items():
        if not _is_representable(key, attribute):
            continue
        texts = [html.escape(format_attribute_value(v), quote=False) for v in attribute.values]
        # Other tools parse <truncated> and <occluded> as integers.
        if key in own_tags and (key == "pose" or all(map(is_integer, texts))):
            column, prefix, suffix = elements, f"{indent}<{key}>", f"</{key}>\n"
        else:
            name = f"<name>{html.escape(key, quote=False)}</name>"
            column, prefix, suffix = items, f"<attribute>{name}<value>", "</value></attribute>"
        column += np.array([*(prefix + t + suffix for t in texts), ""], object)[attribute.codes]
    has_items = items != ""
    elements[has_items] += f"{indent}<attributes>" + items[has_items] + "</attributes>\n"
    return elements


def _escape_name(name: str, table: Table) -> str:
    if re.search(r"[\x00-\x1f\ufffe\uffff]", name):
        raise InputError(
            f"{table.source}: XML cannot represent the name {format_value(name)}; rename it"
        )
    return html.escape(name, quote=False)

"""Read Label Studio's JSON export: annotations as ground truth, predictions as detections."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

import msgspec
import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval.data.catalogs import fold_name, get_stem, remove_image_suffix
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.formats.base import ReadOptions, create_rereader
from detection_eval.formats.common import bitmaps
from detection_eval.formats.common.annotation_builder import (
    AnnotationBuilder,
    Ring,
    build_ellipse,
    build_rectangle,
    rotate_ring,
)
from detection_eval.formats.common.json_parser import JsonFile

# With this many line segments per Bezier curve, the error is below 0.1% of the curve's extent.
_CURVE_SEGMENT_COUNT = 64
# Where only one end of a curve has a control point, Label Studio puts the other on the chord,
# at this ratio of its length.
_IMPLICIT_CONTROL_RATIO = 0.3
_SHAPE_TYPES = (
    "rectangle", "polygon", "ellipse", "vector", "brush", "bitmask", "magicwand", "keypoint",
    "videorectangle", "videovector",
)  # fmt: skip

type _ImageKey = tuple[str, int]
"""A key of a task's `data`, and an index in its list of images."""


class _Point(msgspec.Struct, gc=False):
    x: float
    y: float


class _Vertex(_Point, rename="camel"):
    id: str | int | None = None
    prev_point_id: str | int | None = None
    is_bezier: bool | None = False
    control_point1: _Point | None = None
    control_point2: _Point | None = None


class _Value(msgspec.Struct, gc=False):
    """Coordinates are percentages of the image's width and height."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    vertices: list[_Vertex] | None = None
    closed: bool | None = None
    rle: list[int] | None = None
    image_data_url: str | None = msgspec.field(default=None, name="imageDataURL")
    rectanglelabels: list[str] | None = None
    polygonlabels: list[str] | None = None
    ellipselabels: list[str] | None = None
    vectorlabels: list[str] | None = None
    brushlabels: list[str] | None = None
    bitmasklabels: list[str] | None = None
    labels: list[str] | None = None
    score: float | None = None

    @property
    def class_names(self) -> list[str] | None:
        return (
            self.rectanglelabels
            or self.polygonlabels
            or self.ellipselabels
            or self.vectorlabels
            or self.brushlabels
            or self.bitmasklabels
            or self.labels
        )

    @property
    def has_mask(self) -> bool:
        return bool(self.rle or self.image_data_url)

    @property
    def has_geometry(self) -> bool:
        return self.x is not None or bool(self.points or self.vertices) or self.has_mask


def _decode_mask(value: _Value, width: float, height: float) -> Floats:
    """Return normalized boxes whose union is the mask. Invalid data raises `ValueError`."""
    if value.rle:
        bitmap = bitmaps.decode_brush_rle(value.rle, int(width), int(height))
    else:
        bitmap = bitmaps.decode_png(value.image_data_url or "", channel="A")
    boxes: Floats = bitmaps.compute_run_boxes(bitmap) / np.tile(bitmap.shape[::-1], 2)
    return boxes


def _build_ring(shape_type: str, value: _Value, width: float, height: float) -> Ring | None:
    """Return the normalized ring, or None if `shape_type` is unknown or a value is missing."""
    if shape_type == "polygon":
        return [percent / 100 for point in value.points or () for percent in point]
    if shape_type == "vector":
        return _build_vector_ring(value.vertices or [])
    if shape_type not in ("rectangle", "ellipse"):
        return None
    is_rectangle = shape_type == "rectangle"
    x, y, rotation = value.x, value.y, value.rotation or 0
    w, h = (value.width, value.height) if is_rectangle else (value.radius_x, value.radius_y)
    if x is None or y is None or w is None or h is None or (rotation and min(width, height) <= 0):
        return None
    if is_rectangle and not rotation:
        return [x / 100, y / 100, (x + w) / 100, (y + h) / 100]
    # The rotation applies in pixels, so both axes need the same unit.
    aspect = width / height if rotation else 1
    x, w = x * aspect, w * aspect
    if is_rectangle:
        ring = rotate_ring(build_rectangle(x, y, x + w, y + h), rotation, (x, y))
    else:
        ring = build_ellipse(x, y, w, h, rotation)
    return [
        coordinate / (100 if index % 2 else 100 * aspect) for index, coordinate in enumerate(ring)
    ]


def _build_vector_ring(vertices: Sequence[_Vertex]) -> Ring | None:
    if not (path := _sort_vertices(vertices)):
        return None
    segments = map(_sample_segment, path, [*path[1:], path[0]], strict=True)
    points = np.concatenate(list(segments)) / 100
    return list(points.ravel().tolist()) if len(points) > 2 else None


def _sort_vertices(vertices: Sequence[_Vertex]) -> Sequence[_Vertex]:
    """Order `vertices` by their `prevPointId` links. A path that branches gives no vertices."""
    ids = {vertex.id for vertex in vertices} - {None}
    successors = {v.prev_point_id: v for v in vertices if v.prev_point_id in ids}
    if not successors:
        return vertices
    path = [next((v for v in vertices if v.prev_point_id not in ids), vertices[0])]
    while (vertex := successors.pop(path[-1].id, path[0])) is not path[0]:
        path.append(vertex)
    return path if len(path) == len(vertices) else []


def _sample_segment(start: _Vertex, end: _Vertex) -> Floats:
    """Return the points from `start` up to, but not including, `end`."""
    outgoing = start.control_point2 if start.is_bezier else None
    incoming = end.control_point1 if end.is_bezier else None
    first, last = np.array([[start.x, start.y], [end.x, end.y]])
    if outgoing is None and incoming is None:
        return np.array([first])
    offset = (last - first) * _IMPLICIT_CONTROL_RATIO
    second = first + offset if outgoing is None else (outgoing.x, outgoing.y)
    third = last - offset if incoming is None else (incoming.x, incoming.y)
    t = np.linspace(0, 1, _CURVE_SEGMENT_COUNT, endpoint=False)
    weights = np.column_stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    points: Floats = weights @ np.array([first, second, third, last])
    return points


class _Region(msgspec.Struct, gc=False):
    type: str
    id: str | int | None = None
    to_name: str | None = None
    item_index: int | None = None
    """The image's index in a `valueList`."""
    value: _Value | None = None
    original_width: float | None = None
    original_height: float | None = None
    score: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    """An annotation or a prediction."""

    result: list[_Region] = []
    was_cancelled: bool | None = False
    ground_truth: bool | None = False
    model_version: str | int | None = None
    score: float | None = None


class _Task(msgspec.Struct, gc=False):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []
    predictions: list[_Annotation | int] = []


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    export = _Export(source)
    unannotated_files: list[str] = []
    for location, task in export.iterate_tasks():
        annotations = [a for a in task.annotations or task.completions if not a.was_cancelled]
        annotations = [
            annotation for annotation in annotations if annotation.ground_truth
        ] or annotations
        if len(annotations) > 1:
            raise InputError(
                f"{location}: the task has {len(annotations)} annotations. Mark one as ground "
                "truth in Label Studio, or remove the others"
            )
        if annotations:
            export.add_task(location, task, annotations[0])
        else:
            unannotated_files += export.list_images(location, task).values()
    if unannotated_files and not export.locations:
        raise InputError(f"{source}: no task has an annotation. Ground truth comes first")
    ground_truth = export.builder.build_ground_truth(
        options.geometry, create_rereader(read_ground_truth, source, options)
    )
    if not unannotated_files:
        return ground_truth
    warning = (
        f"{source}: skipped {format_count(len(unannotated_files), 'image')} with no annotation "
        f"({format_list(unannotated_files, 3)})."
    )
    unannotated_images = frozenset(unannotated_files).difference(export.builder.files)
    return replace(ground_truth.add_warning(warning), unannotated_images=unannotated_images)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    export, models, task_count = _Export(source), set(), 0
    for location, task in export.iterate_tasks():
        annotations = [
            annotation for annotation in task.predictions if isinstance(annotation, _Annotation)
        ]
        models |= {str(annotation.model_version) for annotation in annotations}
        if len(annotations) > 1 or len(models) > 1:
            raise InputError(
                f"{location}: predictions of several runs ({format_list(sorted(models))}); export "
                "one"
            )
        if annotations:
            export.add_task(location, task, annotations[0])
        task_count += 1
    if task_count and not models:
        raise InputError(
            f"{source}: no task holds `predictions`. If this is the ground truth, pass it first"
        )
    return export.builder.build_detections(
        options.geometry,
        create_rereader(read_detections, source, options),
        'Add a "score" to each result',
    )


class _Export:
    def __init__(self, path: Path) -> None:
        self.path = path
        locations: list[str] = []
        self.locations = locations
        self.builder = AnnotationBuilder(
            path, lambda image, index: f"{locations[image]}, result[{index}]", box_format="rel-xyxy"
        )

    def iterate_tasks(self) -> Iterator[tuple[str, _Task]]:
        file = JsonFile(self.path)
        if not re.search(b'"data"', file.data) and re.search(b'"rectanglelabels"', file.data):
            raise InputError(f"{self.path}: this is Label Studio's JSON-MIN; export as JSON")
        slices = file.iterate_records(_Task, "tasks") if file.is_list else [[file.decode(_Task)]]
        for index, task in enumerate(task for tasks in slices for task in tasks):
            yield f"{self.path}, tasks[{index}]", task

    def add_task(self, location: str, task: _Task, annotation: _Annotation) -> None:
        files = self.list_images(location, task)
        shapes = _list_shapes(annotation)
        # The results of one image share their `to_name`, `item_index` and size.
        keys: dict[tuple[str | None, int | None], _ImageKey] = {}
        sizes: dict[_ImageKey, tuple[float, float]] = {}
        for index, region in shapes:
            if (key := keys.get(target := (region.to_name, region.item_index))) is None:
                key = keys[target] = _find_image_key(files, region, f"{location}, result[{index}]")
            if region.original_width and key not in sizes:
                sizes[key] = region.original_width, region.original_height or 0
        images = {key: self.builder.add_image(files[key], *sizes.get(key, (0, 0))) for key in files}
        self.locations += [location] * len(files)
        # A <Rectangle> gets its class from a <Labels> result with the same id.
        labels = {r.id: r.value.labels for r in annotation.result if r.type == "labels" and r.value}
        for index, region in shapes:
            key, value = keys[region.to_name, region.item_index], region.value or _Value()
            names = value.class_names or labels.get(region.id) or [""]
            score = value.score if region.score is None else region.score
            score = annotation.score if score is None else score
            self._add_shape(images[key], index, region, names, score, sizes.get(key, (0, 0)))

    def _add_shape(
        self,
        image: int,
        index: int,
        region: _Region,
        names: list[str],
        score: float | None,
        size: tuple[float, float],
    ) -> None:
        builder, value = self.builder, region.value or _Value()
        shape_type = _normalize_type(region.type)
        if shape_type == "keypoint" or (shape_type == "vector" and not value.closed):
            builder.skipped_types.append("open vector" if shape_type == "vector" else shape_type)
            return
        if len(names) > 1:
            raise InputError(
                f"{builder.describe(image, index)}: several labels ({format_list(names)}); keep one"
            )
        if value.has_mask:
            try:
                boxes = _decode_mask(value, *size)
            except ValueError as error:
                location = builder.describe(image, index)
                raise InputError(f"{location}: cannot decode the mask: {error}") from None
            if not len(boxes):
                builder.skipped_types.append("empty mask")
                return
            bounds = [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)]
            decode = partial(_decode_mask, value, *size)
            builder.add_shape(image, index, names[0], bounds, score, decode_mask=decode)
        elif (ring := _build_ring(shape_type, value, *size)) is not None:
            builder.add_shape(image, index, names[0], ring, score)
        else:
            raise InputError(
                f"{builder.describe(image, index)}: cannot read this {format_value(region.type)}. "
                "Rectangles, polygons, ellipses, masks and vectors without branches are read from "
                "image tasks, with all their values and, if rotated, the image's size"
            )

    def list_images(self, location: str, task: _Task) -> dict[_ImageKey, str]:
        """Return the file names of the images that `task` displays.

        The export omits the labeling configuration, which maps each `to_name` to a key of `data`.
        """
        candidates = _list_file_names(task.data)
        if not candidates:
            raise InputError(f"{location}: `data` names no image, in {format_value(task.data)}")
        keys = list(candidates) if len(candidates) == 1 else self._select_keys(candidates)
        if not keys:
            to_names = format_list(sorted(map(str, self._to_names))) or "none"
            raise InputError(
                f"{location}: `data` has several candidate images ({format_list(candidates)}), and "
                f"the results' to_name ({to_names}) does not identify them. Rename each image's "
                "key in `data` to the to_name that refers to it"
            )
        return {(key, index): name for key in keys for index, name in enumerate(candidates[key])}

    def _select_keys(self, candidates: dict[str, list[str]]) -> list[str]:
        if self._to_names and self._to_names <= candidates.keys():
            return [key for key in candidates if key in self._to_names]
        if len(self._to_names) > 1:
            return []
        if "image" in candidates:  # The key of Label Studio's uploads and templates.
            return ["image"]
        is_one_image = len({tuple(map(get_stem, names)) for names in candidates.values()}) == 1
        return list(candidates)[:1] if is_one_image else []

    @cached_property
    def _to_names(self) -> set[str | None]:
        """The image tags on which the export has shapes, in any task."""
        return {
            region.to_name
            for _, task in self.iterate_tasks()
            for annotation in (*task.annotations, *task.completions, *task.predictions)
            if isinstance(annotation, _Annotation)
            for _, region in _list_shapes(annotation)
        }


@cache
def _normalize_type(result_type: str) -> str:
    return fold_name(result_type).removesuffix("labels")


def _list_shapes(annotation: _Annotation) -> list[tuple[int, _Region]]:
    """Return each shape with its index. Labels, choices and notes repeat their shape's id."""
    shape_ids = {r.id for r in annotation.result if _normalize_type(r.type) in _SHAPE_TYPES} - {
        None
    }
    return [
        (index, region)
        for index, region in enumerate(annotation.result)
        if _normalize_type(region.type) in _SHAPE_TYPES
        or (region.value is not None and region.value.has_geometry and region.id not in shape_ids)
    ]


def _find_image_key(files: dict[_ImageKey, str], region: _Region, location: str) -> _ImageKey:
    data_key = region.to_name or ""
    if (data_key, 0) not in files:
        data_key = next(iter(files))[0]  # `list_images` has then selected a single key.
    key = data_key, region.item_index or 0
    if key not in files or (region.item_index is None and (data_key, 1) in files):
        raise InputError(
            f"{location}: item_index is {region.item_index}, which selects no image of "
            f"{format_value(data_key)} in `data`; correct it"
        )
    return key


def _list_file_names(data: dict[str, Any]) -> dict[str, list[str]]:
    """Return the values of `data` that have an image suffix or, if none has, all that are text."""
    names = {}
    for key, value in data.items():
        if isinstance(value, str):
            names[key] = [_parse_file_path(value)]
        elif isinstance(value, list) and set(map(type, value)) == {str}:
            names[key] = list(map(_parse_file_path, value))
    if len(names) == 1:
        return names
    images = {
        key: values
        for key, values in names.items()
        if any(remove_image_suffix(name) != name.replace("\\", "/") for name in values)
    }
    return images or names


def _parse_file_path(url: str) -> str:
    """Return the file path in a task's URL, without Label Studio's upload prefix."""
    path, _, query = url.partition("?")
    if query and (local := parse_qs(query).get("d")):
        return local[0]
    return re.sub(r"^.*/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?", "", unquote(path))

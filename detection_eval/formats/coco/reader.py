"""COCO and LVIS datasets and results: JSON files, loaded data, or pycocotools objects."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats, factorize
from detection_eval.data.attribute_columns import Attributes, group_by_image, is_named
from detection_eval.data.catalogs import Images, get_stem
from detection_eval.data.category_ids import ResultClasses, resolve_category_ids
from detection_eval.data.tables import Detections, GroundTruth, SkippedShapes, Table
from detection_eval.exceptions import InputError, format_count, format_value
from detection_eval.formats.base import ReadOptions, create_rereader
from detection_eval.formats.common.json_parser import (
    JsonFile,
    convert_records,
    iterate_loaded_records,
)
from detection_eval.geometry.boxes import compute_width_height, convert_boxes
from detection_eval.geometry.keypoints import Keypoints
from detection_eval.geometry.masks import Masks

from .attributes import (
    ANNOTATION_FIELDS,
    IMAGE_FIELDS,
    RESULT_FIELDS,
    RawImages,
    RawRecord,
    parse_attributes,
)
from .schema import (
    FIELD_GETTERS,
    GENERATOR,
    Annotation,
    Catalogs,
    CocoDataset,
    IdColumn,
    NamedResultRecord,
    ResultRecord,
    SampleRecord,
    are_ids_file_stems,
    build_classes,
    build_images,
    build_lvis_columns,
    create_result_classes,
    find_declared_indices,
    is_lvis,
    pack_boxes,
    pack_floats,
)
from .shapes import ShapeColumns, get_image_sizes, has_ring


def read_ground_truth(source: Any, options: ReadOptions) -> GroundTruth:
    document = _Document(source, "ground truth")
    if document.is_list:
        raise InputError(
            f"{document.name} is a list, like COCO results. The ground truth comes first, and "
            "must be an object with `images`, `annotations` and `categories`"
        )
    image_attributes = document.read_image_attributes(options.attribute_keys)
    rows = _Rows(document, Annotation, document.read_sample(options.geometry), options)
    columns = rows.build_columns(options, is_ground_truth=True)
    columns["images"] = replace(columns["images"], attributes=image_attributes)
    columns |= {"area": rows.pop_numbers("area"), "crowd": rows.pop_numbers("iscrowd") > 0}
    ignore, difficult = rows.pop_numbers("ignore") > 0, rows.pop_numbers("difficult") > 0
    info, is_unused = document.catalogs.info, np.zeros(len(ignore), bool)
    if not (isinstance(info, Mapping) and info.get("generator") == GENERATOR):
        # pycocotools reads neither flag, so another program's `difficult` must not apply either.
        is_unused, difficult = difficult, is_unused
    if is_lvis(document.catalogs):
        columns |= build_lvis_columns(document.catalogs, columns["classes"], document.name)
        difficult, ignore = difficult | ignore, is_unused
    if isinstance(shapes := columns["shapes"], Keypoints):
        # pycocotools trusts num_keypoints. Rows without points are ignored only when OKS is used.
        difficult = difficult | (rows.pop_numbers("num_keypoints") == 0) & ~shapes.has_no_points
    flags = {"difficult": difficult, "ignore": ignore | is_unused}
    columns |= {name: flag for name, flag in flags.items() if flag.any()}
    reread = rows.wrap_rereader(create_rereader(read_ground_truth, source, options))
    return GroundTruth(**columns, reread=reread)


def read_detections(source: Any, options: ReadOptions) -> Detections:
    document = _Document(source, "detections")
    sample = document.read_sample(options.geometry)
    has_names_only = sample and sample.category_id is None and sample.category_name is not None
    rows = _Rows(document, NamedResultRecord if has_names_only else ResultRecord, sample, options)
    columns = rows.build_columns(options, is_ground_truth=False)
    if rows.shapes.fields:
        columns["area"] = rows.compute_result_areas(columns)
    reread = rows.wrap_rereader(create_rereader(read_detections, source, options))
    is_ultralytics = are_ids_file_stems(rows.files)
    if not document.catalogs.categories:
        columns["classes"] = create_result_classes(
            columns["classes"],
            rows.category_names,
            options.names,
            document.name,
            is_ultralytics=is_ultralytics,
        )
    detections = Detections(**columns, score=rows.pop_numbers("score"), reread=reread)
    if options.ground_truth is None:
        is_pending = options.names is not None and isinstance(detections.classes, ResultClasses)
        return resolve_category_ids(None, detections) if is_pending else detections
    if document.is_list and not is_ultralytics:
        return _drop_unrelated_file_names(detections, options.ground_truth.images)
    return detections


def _drop_unrelated_file_names(detections: Detections, reference: Images) -> Detections:
    """Join by `image_id`, as pycocotools does, if no `file_name` names a ground-truth image."""
    images = detections.images
    if images.files is None or reference.files is None or reference.is_named_by_file:
        return detections
    if not set(map(get_stem, reference.files)).isdisjoint(map(get_stem, images.files)):
        return detections
    return replace(detections, images=replace(images, files=None)).add_warning(
        f"{detections.source}: image_id identifies {format_count(len(images), 'image')} whose "
        f"file_name, such as {format_value(images.files[0])}, is not in the ground truth."
    )


class _Document:
    """A results list, or a dataset with `images`, `categories` and `annotations`."""

    def __init__(self, source: Any, role: str) -> None:
        source = getattr(source, "dataset", source)
        self.name, self.catalogs = str(source) if isinstance(source, Path) else role, Catalogs()
        self.file = JsonFile(source) if isinstance(source, Path) else None
        self.is_list = self.file.is_list if self.file else isinstance(source, list | tuple)
        self.annotations: Any = None if self.file else source
        self.loaded_images: Any = None
        if self.file and not self.is_list:
            self.catalogs = dataset = self.file.decode(CocoDataset)
            self.annotations = dataset.annotations if len(dataset.annotations) else None
        elif isinstance(source, Mapping):
            lists = {key: source.get(key) for key in ("info", "images", "categories")}
            self.catalogs = convert_records(lists, Catalogs, role)
            self.annotations = source.get("annotations")
            self.loaded_images = lists["images"]
        elif not self.is_list:
            raise InputError(
                f"cannot read {role} from a {type(source).__name__}; expected a path or a table"
            )
        if not self.is_list and self.annotations is None:
            raise InputError(
                f"{self.name}: no `annotations` list, so this is not an annotated COCO dataset"
            )
        self.list_name = "results" if self.is_list else "annotations"

    def iterate_records[Record](self, record_type: type[Record]) -> Iterator[list[Record]]:
        if self.file:
            return self.file.iterate_records(record_type, self.list_name, self.annotations)
        return iterate_loaded_records(
            list(self.annotations), record_type, f"{self.name}, {self.list_name}"
        )

    def read_attributes(self, fields: frozenset[str], keys: frozenset[str]) -> Attributes:
        record_type: Any = RawRecord if self.file else dict[str, Any]
        return parse_attributes(self.iterate_records(record_type) if keys else (), fields, keys)

    def read_image_attributes(self, keys: frozenset[str]) -> Attributes:
        """Read the attributes of each distinct image. Repeated entries must agree."""
        if not keys or not (entries := self.catalogs.images):
            return frozendict()
        records: Any = self.file.decode(RawImages).images if self.file else self.loaded_images
        ids, image = factorize([entry.id for entry in entries])
        attributes = {}
        for key, attribute in parse_attributes([records], IMAGE_FIELDS, keys).items():
            if (grouped := group_by_image(attribute, image, len(ids))) is not None:
                attributes[key] = grouped
            elif is_named(key, keys):
                raise InputError(
                    f"{self.name}: entries of `images` that share an id differ in "
                    f"{format_value(key)}; keep one entry per image"
                )
        return frozendict(attributes)

    def read_sample(self, geometry: str | None) -> SampleRecord | None:
        """Read the first record or, to score polygons, the first that has one, if any does."""
        records = chain.from_iterable(self.iterate_records(SampleRecord))
        first = next(records, None)
        if first is None or geometry != "polygon":
            return first
        return next(filter(has_ring, chain([first], records)), first)

    def locate(self, row: int) -> str:
        return f"{self.name}, {self.list_name}[{row}]"

    def close(self) -> None:
        """Release the JSON text before the columns are concatenated, to limit peak memory."""
        self.file = self.annotations = self.loaded_images = None


class _Rows:
    """The columns of a list of annotations or results."""

    def __init__(
        self, document: _Document, base: type, sample: SampleRecord | None, options: ReadOptions
    ) -> None:
        self.document, self.images, self.categories = document, IdColumn(), IdColumn()
        self.shapes = shapes = ShapeColumns(options, sample, document.locate)
        self.files: dict[int | str, Any] = {}
        self.category_names: set[tuple[int | str, str]] = set()
        self.boxes: list[Floats] = [np.zeros((0, 4))]
        fields = ["iscrowd", "ignore", "difficult"] if base is Annotation else ["score"]
        if base is Annotation or shapes.fields:
            fields.append("area")
        if "keypoints" in shapes.fields:
            fields.append("num_keypoints")
        self._numbers = {field: [pack_floats([])] for field in fields}
        for records in self.document.iterate_records(shapes.extend_record_type(base)):
            self.images.extend([record.image_id for record in records])
            self.categories.extend([record.category_id for record in records])
            if records and getattr(records[0], "file_name", None):
                self.files |= {record.image_id: record.file_name for record in records}
            if base is ResultRecord and options.names is None:
                self.category_names |= {
                    (r.category_id, str(r.category_name)) for r in records if r.category_name
                }
            if shapes.has_bbox:
                self.boxes.append(pack_boxes([record.bbox for record in records]))
            for field, parts in self._numbers.items():
                parts.append(pack_floats(FIELD_GETTERS[field](records)))
            shapes.extend(records)
        own_fields = ANNOTATION_FIELDS if base is Annotation else RESULT_FIELDS
        self.attributes = document.read_attributes(own_fields, options.attribute_keys)
        document.close()

    def wrap_rereader(self, reread: Callable[[str], Table]) -> Callable[[str], Table]:
        geometry = self.shapes.skipped_geometry
        return SkippedShapes(geometry, reread) if geometry else reread

    def pop_numbers(self, field: str) -> Floats:
        return np.concatenate(self._numbers.pop(field))

    def build_columns(self, options: ReadOptions, *, is_ground_truth: bool) -> dict[str, Any]:
        name, catalogs, locate = self.document.name, self.document.catalogs, self.document.locate
        ids, image = self.images.factorize()
        if catalogs.images:
            images = build_images(catalogs.images, name)
            image = find_declared_indices(ids, image, images.ids, "image_id", "images", locate)
        else:
            # Ultralytics uses the file stem as image_id, and adds file_name to each record.
            files = tuple(str(self.files.get(image_id) or "") for image_id in ids)
            are_files_unique = files and all(files) and len(set(files)) == len(files)
            images = Images(
                tuple(ids),
                files if are_files_unique else None,
                has_text_order=str in map(type, ids),
            )
        classes, label = build_classes(
            catalogs.categories, *self.categories.factorize(), name, locate
        )
        # `extent` holds the shapes from which the boxes are derived if the records have no `bbox`.
        shapes, self.extent = self.shapes.finish(
            lambda: get_image_sizes(images, options.ground_truth)[image]
        )
        if images.sizes is None and isinstance(shapes, Masks):
            sizes = np.full((len(images), 2), np.nan)
            sizes[image] = shapes.sizes
            images = replace(images, sizes=sizes)
        if self.extent is None:
            coordinates, box_format = np.concatenate(self.boxes), options.box_format or "xywh"
        else:
            corners = self.extent.ground_truth_boxes if is_ground_truth else self.extent.boxes
            coordinates, box_format = convert_boxes(corners, "xyxy", "xywh"), "xywh"
        return {
            "images": images,
            "classes": classes,
            "image": image,
            "label": label,
            "coordinates": coordinates,
            "box_format": box_format,
            "shapes": shapes,
            "attributes": self.attributes,
            "source": name,
            "locate": locate,
        }

    def compute_result_areas(self, columns: Mapping[str, Any]) -> Floats:
        """Compute areas as pycocotools does: from `bbox` if present, even for masks."""
        width, height = compute_width_height(columns["coordinates"], columns["box_format"])
        areas = width * height if self.extent is None else np.full(len(width), np.nan)
        if isinstance(self.extent, Masks):
            areas = self.extent.areas.copy()
        # Results in dataset form come from `loadRes`, which has added `bbox` and `area`.
        declared_areas = self.pop_numbers("area")
        is_declared = ~np.isnan(declared_areas)
        return areas if self.document.is_list else np.where(is_declared, declared_areas, areas)

"""Read YOLO labels and predictions from a data.yaml or a directory of per-image text files."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detection_eval.data.catalogs import (
    Images,
    factorize_classes,
    fold_name,
    is_integer,
    parse_class_names,
)
from detection_eval.data.tables import Detections, GroundTruth, Names
from detection_eval.data.units import check_consistent_units
from detection_eval.exceptions import InputError, format_value
from detection_eval.formats.base import ReadOptions
from detection_eval.formats.common.arrow import is_number
from detection_eval.formats.common.class_names import read_names
from detection_eval.formats.common.text_parser import (
    MAX_NORMALIZED_VALUE,
    SAMPLE_ROW_COUNT,
    ScorePosition,
    are_inside_image,
    check_score_is_first,
    infer_score_position,
)
from detection_eval.geometry.base import Shapes
from detection_eval.geometry.boxes import get_coordinate_order
from detection_eval.geometry.polygons import Polygons

from .dataset import YoloConfig, YoloDataset, open_directory
from .names import make_names_unique, restore_directories
from .rows import (
    KeypointShape,
    YoloRows,
    infer_keypoint_shape,
    parse_ground_truth_poses,
    parse_predicted_poses,
)

_DEFAULT_BOX_FORMAT = "rel-cxcywh"
_CONFIG_SUFFIXES = (".yaml", ".yml")
# Above this, a float64 no longer identifies an integer reliably.
_MAX_CLASS_INDEX = 1e15


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    is_config = source.suffix.lower() in _CONFIG_SUFFIXES and source.is_file()
    dataset = (
        YoloConfig(source).open_split(options.split)
        if is_config
        else open_directory(source, with_images=True)
    )
    if options.check_label_directory is not None:
        for directory in dataset.label_directories:
            options.check_label_directory(directory)
    box_format = options.box_format or _DEFAULT_BOX_FORMAT
    rows = YoloRows.read(
        list(dataset.labels.values()), get_coordinate_order(box_format), with_scores=False
    )
    config = YoloConfig(source) if is_config else _find_config(dataset)
    keypoint_shape = config.keypoint_shape if config else None
    if config and keypoint_shape:
        _check_pose_rows(rows, keypoint_shape, config.path)
    elif not is_config:  # A dataset's own config without kpt_shape declares that it has no poses.
        keypoint_shape = infer_keypoint_shape(rows, with_scores=False)
    shapes: Shapes | None
    if options.geometry == "keypoints":
        boxes, _, shapes = parse_ground_truth_poses(rows, keypoint_shape)
    else:
        boxes, _, shapes = rows.parse_shapes(keypoint_shape, options.geometry, with_scores=False)
    ground_truth = GroundTruth(
        **_build_columns(dataset, rows, source),
        coordinates=boxes,
        shapes=shapes,
        box_format=box_format,
        split=dataset.split,
        warnings=dataset.warnings,
        keypoint_shape=keypoint_shape,
        excluded_images=dataset.excluded_images,
    )
    is_format_explicit = config or options.format or options.box_format
    if not is_format_explicit and not are_inside_image(boxes, _DEFAULT_BOX_FORMAT):
        check_consistent_units(ground_truth)
        raise InputError(
            f"{rows.locations(0)}: the coordinates look normalized, but in YOLO's order, "
            "`class cx cy w h`, many boxes would extend outside the image. Set gt_box_format "
            "(--gt-box-format) to rel-cxcywh, rel-xywh or rel-xyxy"
        )
    dataset_names = read_names(dataset.names)
    if dataset_names and options.names:
        _check_same_order(dataset_names, options.names, dataset.names)
    if not ground_truth.classes.is_numeric:
        return ground_truth
    if names := options.names or dataset_names:
        numbering = make_names_unique(names)
        ground_truth = ground_truth.apply_names(numbering)
    elif config and config.class_count:
        numbering = {index: str(index) for index in range(config.class_count)}
    else:
        return ground_truth
    classes = replace(ground_truth.classes, numbering=tuple(numbering.items()))
    return replace(ground_truth, classes=classes)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    if source.suffix.lower() in _CONFIG_SUFFIXES and source.is_file():
        raise InputError(f"{source} is a YOLO dataset. Ground truth comes first, then detections")
    dataset = open_directory(source, with_images=False)
    box_format = options.box_format or _DEFAULT_BOX_FORMAT
    rows = YoloRows.read(
        list(dataset.labels.values()), get_coordinate_order(box_format), with_scores=True
    )
    ground_truth, config = options.ground_truth, _find_config(dataset)
    if ground_truth is not None:
        paths = restore_directories(dataset.images.files or (), ground_truth.images, source)
        dataset = dataset._replace(images=Images.from_files(paths))
    # A data.yaml in the source directory is equivalent to format="yolo".
    has_config = dataset.names == Path(os.path.abspath(source), "data.yaml")
    is_format_explicit = options.format is not None or has_config
    shapes: Shapes | None = None
    if options.geometry == "keypoints":
        boxes, score, shapes = parse_predicted_poses(rows, ground_truth)
    elif not is_format_explicit and _is_score_first(rows, options):
        matrix = rows.values.reshape(-1, 5)
        boxes, score = matrix[:, 1:].copy(), matrix[:, 0].copy()
        check_score_is_first(matrix, rows.locations, box_format, source, "text")
    else:
        keypoint_shape = _resolve_keypoint_shape(rows, config, options)
        boxes, score, shapes = rows.parse_shapes(keypoint_shape, options.geometry, with_scores=True)
    detections = Detections(
        **_build_columns(dataset, rows, source),
        coordinates=boxes,
        score=score,
        shapes=shapes,
        box_format=box_format,
    )
    rows.check_single_run(boxes, score)
    names = options.names or read_names(dataset.names)
    return detections.apply_names(_resolve_names(names, ground_truth))


def _find_config(dataset: YoloDataset) -> YoloConfig | None:
    path = dataset.names
    return YoloConfig(path) if path and path.suffix.lower() in _CONFIG_SUFFIXES else None


def _check_pose_rows(rows: YoloRows, keypoint_shape: KeypointShape, config_path: Path) -> None:
    expected_count = 4 + math.prod(keypoint_shape)
    if (invalid_rows := np.flatnonzero(~np.isin(rows.counts, (4, expected_count)))).size:
        raise InputError(
            f"{rows.locations(int(invalid_rows[0]))}: the row has {rows.counts[invalid_rows[0]]} "
            f"numbers after its class, but `kpt_shape: {list(keypoint_shape)}` in {config_path} "
            f"requires {expected_count}. Correct the row or `kpt_shape`"
        )


def _resolve_keypoint_shape(
    rows: YoloRows, config: YoloConfig | None, options: ReadOptions
) -> KeypointShape | None:
    """Return the keypoint shape of prediction rows, or None if they hold no poses."""
    ground_truth = options.ground_truth
    for source in (config, ground_truth):
        shape = None if source is None else source.keypoint_shape
        # The score and a track id may follow. A missing score is reported later.
        if shape and np.isin(rows.counts - 4 - math.prod(shape), (0, 1, 2)).all():
            return shape
    has_polygons = ground_truth is not None and isinstance(ground_truth.shapes, Polygons)
    if has_polygons and options.has_yolo_ground_truth:
        return None
    return infer_keypoint_shape(rows, with_scores=True)


def _resolve_names(names: Names | None, ground_truth: GroundTruth | None) -> Names | None:
    """Return the names for predicted class indexes: `names`, else those of a YOLO dataset."""
    classes = None if ground_truth is None else ground_truth.classes
    if classes is None or classes.numbering is None or classes.is_numeric:
        return names
    numbering = dict(classes.numbering)
    return numbering if not names or make_names_unique(names) == numbering else names


def _build_columns(dataset: YoloDataset, rows: YoloRows, source: Path) -> dict[str, Any]:
    names = [_normalize_class_token(code, rows) for code in range(len(rows.class_tokens))]
    classes, label = factorize_classes(names, rows.class_codes)
    return {
        "images": dataset.images,
        "classes": classes,
        "image": np.fromiter(dataset.labels, np.int32).take(rows.locations.file),
        "label": label,
        "source": str(source),
        "locate": rows.locations,
    }


def _normalize_class_token(code: int, rows: YoloRows) -> str:
    """Normalize a class token, such as np.savetxt's 3.000000e+00. Reject a name among indexes."""
    token, tokens = rows.class_tokens[code], rows.class_tokens
    if is_number(token) and not token.startswith(("-", "\N{MINUS SIGN}")):
        if (number := float(token.replace(",", "."))).is_integer() and number < _MAX_CLASS_INDEX:
            return str(int(number))
    elif not is_number(token) and 2 * sum(map(is_integer, tokens)) < len(tokens):
        return token  # A majority of the classes are names.
    raise InputError(
        f"{rows.locations(int((rows.class_codes == code).argmax()))}: class is "
        f"{format_value(token)}, not a zero-based index; correct or remove the line"
    )


def _check_same_order(dataset_names: Names, provided_names: Names, path: Path | None) -> None:
    """Reject `names` if it reorders the dataset's classes: it may be meant for the detections."""
    name_by_index = {
        index: fold_name(name) for index, name in parse_class_names(provided_names).items()
    }
    names = set(name_by_index.values())
    for index, name in parse_class_names(dataset_names).items():
        if fold_name(name) in names and name_by_index.get(index) != fold_name(name):
            raise InputError(
                f"{path} gives {format_value(name)} the index {index}, but names (--names) does "
                "not. If names applies only to the detections, set gt_names (--gt-names) to "
                f"{path}; otherwise correct that file"
            )


def _is_score_first(rows: YoloRows, options: ReadOptions) -> bool:
    """Decide whether rows of a class index and five normalized values begin with the score."""
    matrix = rows.to_matrix()
    if matrix is None or matrix.shape[1] != 5:
        return False
    if max(np.median(matrix[:SAMPLE_ROW_COUNT, 4]), matrix[:, 1].max()) >= MAX_NORMALIZED_VALUE:
        return False  # Track ids or pixels, which are rejected later.
    if not np.isfinite(matrix).all():
        return options.box_format is not None  # Rejected later, by field and value.
    position = infer_score_position(matrix, options.box_format or _DEFAULT_BOX_FORMAT)
    if position is ScorePosition.LAST:
        return False
    if options.box_format is not None:
        return True
    # YOLO ground truth implies YOLO's order, unless the rows clearly violate it.
    if options.has_yolo_ground_truth and (
        position is not ScorePosition.FIRST or are_inside_image(matrix[:, :4], _DEFAULT_BOX_FORMAT)
    ):
        return False
    raise InputError(
        f"{rows.locations(0)}: the rows hold a class index and five normalized numbers, and the "
        "score could be first or last. For `class cx cy w h score`, set format (--format) to "
        "yolo. If the score is first, set box_format (--box-format) to rel-cxcywh, rel-xywh or "
        "rel-xyxy"
    )

"""YOLO labels and predictions."""

import re
from pathlib import Path

from detection_eval.formats.base import Capability, Confidence, Format, SourceSample, Trait, Writer
from detection_eval.formats.common.class_names import find_yolo_configs
from detection_eval.formats.common.sniffing import UNSIGNED_NUMBER

lazy from . import dataset, reader, writer

# A number of magnitude below 2, since a box may extend beyond its image.
_NORMALIZED = re.compile(
    r"[-+]?(?:[01]?\.\d*|[01]|\d(?:\.\d*)?e-\d+|[01]\.\d*e\+?0+)", re.IGNORECASE
)


def detect_yolo(sample: SourceSample) -> Confidence:
    options = sample.options
    allows_yolo = sample.is_detections or options.box_format in (None, "rel-cxcywh")
    defaults_to_yolo = options.has_yolo_ground_truth and options.box_format is None
    is_yolo = (
        sample.suffix in FORMAT.config_suffixes
        or (allows_yolo and sample.has_mostly(_is_label_row))
        or (defaults_to_yolo and sample.has_mostly(_is_prediction_row))
    )
    return Confidence.HIGH if is_yolo else Confidence.NONE


def _is_label_row(row: list[str]) -> bool:
    return bool(UNSIGNED_NUMBER.fullmatch(row[0])) and all(map(_NORMALIZED.fullmatch, row[1:5]))


def _is_prediction_row(row: list[str]) -> bool:
    """Also accept a class name, and a shape far outside the image."""
    is_shape = len(row) > 6 and all(
        UNSIGNED_NUMBER.fullmatch(token.lstrip("-")) or _NORMALIZED.fullmatch(token)
        for token in row
    )
    return is_shape or (len(row) > 5 and all(map(_NORMALIZED.fullmatch, row[-5:])))


def _find_dataset(directory: Path, is_detections: bool) -> Path | None:
    configs = [] if is_detections else find_yolo_configs(directory)
    return configs[0] if len(configs) == 1 and dataset.YoloConfig(configs[0]).splits else None


FORMAT: Format = Format(
    name="yolo",
    suffixes=(".txt",),
    detect=detect_yolo,
    read_ground_truth=lambda source, options: reader.read_ground_truth(source, options),
    read_detections=lambda source, options: reader.read_detections(source, options),
    writer=Writer(
        title="YOLO",
        write=lambda tables, paths: writer.write_yolo(tables, paths),
        capabilities=Capability.SINGLE_RING_POLYGONS
        | Capability.GEOMETRY
        | Capability.UNLISTED_IMAGES
        | Capability.EMPTY_CLASSES,
    ),
    traits=Trait.FILE_PER_IMAGE,
    config_suffixes=(".yaml", ".yml"),
    find_dataset=_find_dataset,
)

"""KITTI's object files, of which the 2D boxes are read. The KITTI metric is not implemented."""

from pathlib import Path
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats, Ints
from detection_eval.data.attribute_columns import Attribute, is_requested
from detection_eval.data.catalogs import Images, concatenate_factorized, factorize_classes
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError

from .base import Confidence, Format, ReadOptions, SourceSample, Trait, build_missing_score_error
from .common.file_filters import list_label_files
lazy from .common import arrow
lazy from .common.text_parser import RowLocations, TokenRows, map_rows

_FIELDS = (
    "type", "truncated", "occluded", "alpha", "left", "top", "right", "bottom",
    "height", "width", "length", "x", "y", "z", "rotation_y",
)  # fmt: skip
_ATTRIBUTE_KEYS = ("truncated", "occluded")


def detect_kitti(sample: SourceSample) -> Confidence:
    is_kitti = sample.has_mostly(
        lambda row: len(row) - len(_FIELDS) in (0, 1) and row[0][0].isalpha()
    )
    return Confidence.HIGH if is_kitti else Confidence.NONE


def read_ground_truth(source: Path, options: ReadOptions) -> GroundTruth:
    return GroundTruth(**_read_columns(source, options, with_scores=False))


def read_detections(source: Path, options: ReadOptions) -> Detections:
    return Detections(**_read_columns(source, options, with_scores=True))


def _read_columns(source: Path, options: ReadOptions, *, with_scores: bool) -> dict[str, Any]:
    # Results have placeholders in these fields.
    keys = [
        k for k in _ATTRIBUTE_KEYS if not with_scores and is_requested(k, options.attribute_keys)
    ]

    def parse_rows(
        rows: TokenRows,
    ) -> tuple[
        tuple[list[str], Ints], Floats, Floats, RowLocations, Floats, RowLocations, list[Floats]
    ]:
        rows.require(_FIELDS)
        if (long_rows := np.flatnonzero(rows.width > len(_FIELDS) + 1)).size:
            raise InputError(
                f"{rows.locations(int(long_rows[0]))}: {rows.width[long_rows[0]]} fields, but "
                "KITTI's object rows have 15, and 16 with a score. Correct or remove the line"
            )
        rows.parse_numbers(1, _FIELDS[1:2])  # A space in the type would shift every column.
        is_region = arrow.match_pattern(rows.get_column(0), "^(?i:dontcare)$")
        objects, regions = rows.take(~is_region), rows.take(is_region & (not with_scores))
        if with_scores and (short_rows := np.flatnonzero(objects.width == len(_FIELDS))).size:
            raise build_missing_score_error(
                objects.locations(int(short_rows[0])), "KITTI results store it in a 16th field"
            )
        score = objects.parse_numbers(-1, ("score",))[:, 0] if with_scores else np.zeros(0)
        boxes = objects.parse_numbers(4, _FIELDS[4:8])
        region_boxes = regions.parse_numbers(4, _FIELDS[4:8])
        names = arrow.factorize_texts(objects.get_column(0))
        values = [objects.parse_numbers(_FIELDS.index(key), (key,))[:, 0] for key in keys]
        return names, boxes, score, objects.locations, region_boxes, regions.locations, values

    files = list_label_files(source)
    names, boxes, scores, locations, region_boxes, region_locations, values = zip(
        *map_rows(list(files.values()), parse_rows), strict=True
    )
    classes, label = factorize_classes(*concatenate_factorized(names))
    locate = RowLocations.join(locations)
    locate_region = RowLocations.join(region_locations)
    regions = IgnoreRegions(locate_region.file, np.concatenate(region_boxes))
    columns = {
        "images": Images.from_files(list(files)),
        "classes": classes,
        "image": locate.file,
        "label": label,
        "coordinates": np.concatenate(boxes),
        "attributes": frozendict(
            {
                key: Attribute.from_numbers(np.concatenate(parts))
                for key, parts in zip(keys, zip(*values, strict=True), strict=True)
            }
        ),
        "source": str(source),
        "locate": locate,
    }
    if with_scores:
        return columns | {"score": np.concatenate(scores)}
    return columns | {"ignore_regions": regions.validate(locate_region) or None}


FORMAT = Format(
    name="kitti",
    suffixes=(".txt",),
    detect=detect_kitti,
    read_ground_truth=read_ground_truth,
    read_detections=read_detections,
    traits=Trait.FILE_PER_IMAGE | Trait.OPTIONAL_IMAGE_SIZES | Trait.FIXED_BOX_FORMAT,
)

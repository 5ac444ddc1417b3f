"""The list of formats, and detection of a source's format from the start of a few files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detection_eval._utils.files import translate_os_errors
from detection_eval.exceptions import format_option

from . import (
    coco,
    csv,
    cvat,
    dataframe,
    dota,
    kitti,
    label_studio,
    labelme,
    open_images,
    parquet,
    text,
    voc,
    yolo,
)
from .base import Confidence, Format, ReadOptions, SourceSample, build_unsupported_error
from .common.file_filters import list_label_files
from .common.headers import group_columns_by_role
from .common.sniffing import find_table_header, is_kaggle, sample_rows

FORMATS = (
    voc.FORMAT,
    cvat.FORMAT,
    dota.FORMAT,
    voc.DEVKIT_FORMAT,
    kitti.FORMAT,
    yolo.FORMAT,
    text.FORMAT,
    coco.FORMAT,
    label_studio.FORMAT,
    labelme.FORMAT,
    csv.FORMAT,
    open_images.FORMAT,
    parquet.FORMAT,
)
"""Every file format. The order breaks ties in confidence, and between suffixes in a directory."""

GROUND_TRUTH_FORMATS = frozendict({item.name: item for item in FORMATS if item.read_ground_truth})
DETECTION_FORMATS = frozendict({item.name: item for item in FORMATS if item.read_detections})
WRITERS = frozendict({item.name: item.writer for item in FORMATS if item.writer})
LABEL_SUFFIXES = tuple(dict.fromkeys(suffix for item in FORMATS for suffix in item.suffixes))

# Files with these suffixes are often misnamed, so their content decides. Others are trusted.
_GENERIC_SUFFIXES = {".txt", ".csv", ".tsv", ".json", ".xml", ".parquet"}
_TRUSTED_SUFFIXES = {
    suffix for item in FORMATS for suffix in (*item.suffixes, *item.config_suffixes)
} - _GENERIC_SUFFIXES
_UNSUPPORTED_SIGNATURES = {
    b"\x1f\x8b": "a gzip archive",
    b"PK\x03\x04": "a zip archive, such as an Excel, NumPy or PyTorch file",
    b"\x93NUMPY": "a NumPy array",
    b"\x80": "a pickle",
    b"ARROW1": "an Arrow file",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "an SQLite database",
}


def detect_loaded_format(source: Any) -> Format:
    """Return the format of an object in memory."""
    is_table = any(hasattr(type(source), name) for name in ("__arrow_c_stream__", "columns"))
    return dataframe.FORMAT if is_table else coco.FORMAT


def detect_format(path: Path, suffix: str, options: ReadOptions, *, is_detections: bool) -> Format:
    """Return `options.format` or the best match for a file, or a directory of `suffix` files."""
    is_trusted = path.is_dir() or suffix in _TRUSTED_SUFFIXES
    if not is_trusted and path.is_file():
        _check_signature(path)
    if options.format is not None:
        return (DETECTION_FORMATS if is_detections else GROUND_TRUTH_FORMATS)[options.format]
    sample = SourceSample(path, suffix, options, is_detections)
    if not is_trusted and (content_suffix := _sniff_suffix(sample)) != suffix:
        sample = SourceSample(path, content_suffix, options, is_detections)
    if sample.suffix == ".txt":
        files = list_label_files(path)
        rows = sample_rows(files.values())
        sample = SourceSample(path, ".txt", options, is_detections, files, rows)
    candidates = DETECTION_FORMATS if is_detections else GROUND_TRUTH_FORMATS
    best, _ = rate_formats(sample, candidates.values())
    if best is None:
        option = format_option("format" if is_detections else "gt_format")
        description = f"no format matches the content, and {option} is not set"
        raise build_unsupported_error(
            path, "JSON Lines" if sample.suffix == ".jsonl" else description
        )
    if best.reject_lookalikes is not None:
        best.reject_lookalikes(sample)
    return best


def rate_formats(
    sample: SourceSample, formats: Iterable[Format] = FORMATS
) -> tuple[Format | None, Confidence]:
    """Return the first of the `formats` with the highest confidence, and that confidence."""
    best, best_confidence = None, Confidence.NONE
    for item in formats:
        if sample.suffix not in (*item.suffixes, *item.config_suffixes):
            continue
        if (confidence := item.detect(sample)) > best_confidence:
            best, best_confidence = item, confidence
        if confidence is Confidence.HIGH:
            break
    return best, best_confidence


def _sniff_suffix(sample: SourceSample) -> str:
    """Return the suffix that a file's content implies, or else its actual suffix."""
    head, suffix = sample.head, sample.suffix
    if suffix == ".parquet" or head.startswith("PAR1"):
        return ".parquet"
    if suffix == ".json" or head.lstrip().startswith(("{", "[")):
        return ".jsonl" if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", head) else ".json"
    if suffix == ".xml" or head.lstrip().startswith("<"):
        return ".xml"
    if suffix in (".csv", ".tsv") or sample.options.columns is not None:
        return ".csv"
    header = find_table_header(head)
    has_keys = header and {"image", "class"} <= group_columns_by_role(header.column_names).keys()
    return ".csv" if has_keys or (sample.is_detections and is_kaggle(head)) else suffix


def _check_signature(path: Path) -> None:
    with translate_os_errors(path), path.open("rb") as file:
        head = file.read(max(map(len, _UNSUPPORTED_SIGNATURES)))
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if head.startswith(signature):
            raise build_unsupported_error(path, description)

"""Distinguish label files from notes, lists, logs, backups and a second detector's output."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from detection_eval._utils.files import list_files, list_files_by_stem
from detection_eval.data.catalogs import Images, get_stem, remove_image_suffix
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import InputError, format_value

from .class_names import CLASS_LIST_FILE_NAMES
from .headers import group_columns_by_role
from .sniffing import contains_boxes, sample_rows

# Stems of READMEs, class lists and image lists. An image or a class may have such a name too.
_NOTE = re.compile(r"(?:readme|licen[cs]e|labelmap)(?:[-_.][a-z]+)?|train|val|valid|test|trainval")
# How Spark, Dask, DuckDB, Polars, Arrow and Hugging Face name the parts of one table.
_PART_NAME = re.compile(r"(?:part|data)[-_.]?\d.*|.*\d-of-\d+.*|\d+|[\da-f-]{32,}.*")


def list_label_files(source: Path) -> dict[str, str]:
    """Map image names to text files, omitting the notes and lists that labeling tools write."""
    files = list_files_by_stem(source, (".txt",))
    if not source.is_dir():
        return files
    # Fast path: most image names end in a digit, and no note does.
    return {key: path for key, path in files.items() if key[-1].isdigit() or not is_note(key, path)}


def collect_image_stems(ground_truth: GroundTruth) -> set[str]:
    """Return the stems that a per-image file for `ground_truth` may have."""
    images = ground_truth.images
    return set(map(get_stem, (*map(str, images.ids), *(images.files or ()))))


def is_note(key: str, path: str | Path) -> bool:
    """Test whether the text file with stem `key` is named like a note or list, and has no boxes."""
    name = key.rpartition("/")[2].lower()
    return bool(_NOTE.fullmatch(name) or name in CLASS_LIST_FILE_NAMES) and not contains_boxes(path)


def is_log(path: Path, directories: Iterable[Path]) -> bool:
    """Test whether no row of a text file has the field count of the labels in `directories`."""
    label_files = (
        f"{directory}/{name}"
        for directory in directories
        for name in list_files(directory, (".txt",))
    )
    field_counts = set(map(len, sample_rows(label_files)))
    return bool(field_counts) and field_counts.isdisjoint(map(len, sample_rows([str(path)])))


def check_subdirectories(source: Path, images: Images, ground_truth: GroundTruth) -> None:
    """Reject files that repeat an image's name in a subdirectory that only one source has."""
    ground_truth_images = ground_truth.images
    nested_ids = _list_nested_ids(ground_truth_images)
    is_flat = ground_truth_images.is_named_by_file and not nested_ids
    if is_flat and _list_nested_ids(images) and source.is_dir():
        first_by_stem: dict[str, str] = {}
        for name in map(str, images.ids):
            if (first := first_by_stem.setdefault(get_stem(name), name)) != name:
                raise build_two_detectors_error(source, first, name)
    if nested_ids and ground_truth_images.directory is None and Path(ground_truth.source).is_dir():
        ground_truth_ids = set(ground_truth_images.ids)
        names = images.files or map(str, images.ids)
        directories = {part for name in names for part in remove_image_suffix(name).split("/")[:-1]}
        for name in nested_ids:
            directory, _, inner_name = name.partition("/")
            if inner_name in ground_truth_ids and directory not in directories:
                raise InputError(
                    f"{ground_truth.source} has labels for {format_value(inner_name)} and "
                    f"{format_value(name)}, but {source} has no image in "
                    f"{format_value(directory)}. If that subdirectory is a backup, move it out. "
                    "If it labels other images, set images (--images) to the image directory"
                )


def _list_nested_ids(images: Images) -> list[str]:
    """List the ids with a directory, which `Images.from_files` keeps only if stems repeat."""
    ids = images.ids if images.is_named_by_file else ()
    return [name for name in ids if isinstance(name, str) and "/" in name]


def check_parquet_parts(directory: Path) -> None:
    """Reject Parquet files that share an image, unless they are named as parts of one table."""
    paths_by_table = defaultdict(list)
    for name in list_files(directory, (".parquet",)):
        parts = name[: -len(".parquet")].split("/")
        if not any(part.startswith("_") for part in parts):
            names = (part for part in parts if "=" not in part and not _PART_NAME.fullmatch(part))
            paths_by_table["/".join(names)].append(directory / name)
    if len(paths_by_table) < 2:
        return
    table_by_image: dict[object, str] = {}
    for table, paths in paths_by_table.items():
        for image in (image for path in paths for image in _read_parquet_images(path)):
            if (first := table_by_image.setdefault(image, table)) != table:
                raise InputError(
                    f"{directory} may contain two detectors: {format_value(first)} and "
                    f"{format_value(table)} both have detections for image {format_value(image)}. "
                    "Pass one of them or, if they are parts of one table, name them "
                    "part-0.parquet, part-1.parquet, ..."
                )


def _read_parquet_images(path: Path) -> list[object]:
    try:
        with pq.ParquetFile(path) as file:
            names = group_columns_by_role(file.schema_arrow.names).get("image", [])[:1]
            return file.read(names)[0].unique().to_pylist() if names else []
    except pa.ArrowException, OSError:
        return []  # The reader reports a corrupt file.


def build_two_detectors_error(source: Path, first: str, second: str) -> InputError:
    return InputError(
        f"{source} contains two sets of detections, {format_value(first)} and "
        f"{format_value(second)}. Pass one detector's file or subdirectory, or move the other out"
    )

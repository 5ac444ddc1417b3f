"""Locate image files inside the dataset, and encode them as thumbnails without metadata."""

import base64
import io
import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from detection_eval._utils.files import PathLike
from detection_eval._utils.progress import track_progress
from detection_eval._utils.threads import map_threads
from detection_eval.data.catalogs import get_stem
from detection_eval.data.image_files import (
    IMAGE_FORMATS,
    TRANSPOSED_ORIENTATIONS,
    find_image_files,
    iterate_image_directories,
)
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import InputError, format_count, format_list
from detection_eval.formats.base import is_split_directory

type _Size = tuple[float, float]

# A thumbnail's JPEG quality, and then its size, is reduced until it fits in _MAX_BYTES.
_MAX_DIMENSION, _MAX_BYTES = 640, 30_000
_JPEG_QUALITIES = (80, 60, 45)
# Allows for the rounding of a resized copy's dimensions.
_ASPECT_RATIO_TOLERANCE = 0.02
_IMAGE_LIST_SUFFIXES = (".yaml", ".yml", ".txt")


class Thumbnail(NamedTuple):
    data_url: str
    image_size: _Size
    """The width and height that the box coordinates refer to."""


def create_thumbnails(
    ground_truth: GroundTruth, image_indices: list[int], image_directory: PathLike | None
) -> tuple[list[Thumbnail | None], list[str]]:
    """Return each image's thumbnail, or None if it is unavailable, and the resulting warnings."""
    if image_directory is not None and not Path(image_directory).expanduser().is_dir():
        raise InputError(f"images (--images) is {image_directory}, which is not a directory")
    paths, external_paths = _find_image_paths(ground_truth, image_indices, image_directory)
    sizes = ground_truth.images.sizes

    def read_image(index: int) -> Thumbnail | None:
        if (path := paths[index]) is None or path in external_paths:
            return None
        size = (np.nan, np.nan) if sizes is None else tuple(sizes[image_indices[index]])
        return _create_thumbnail(path, size)

    if any(paths):
        Image.init()
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of large images and bad EXIF.
        results = map_threads(read_image, range(len(paths)))
        thumbnails = list(track_progress(results, "Creating thumbnails", len(paths)))
    skipped_paths = {
        path for path, image in zip(paths, thumbnails, strict=True) if path and not image
    }
    messages = []
    for files, reason in (
        (external_paths, "skipped as outside the dataset"),
        (skipped_paths - external_paths, "could not be read"),
    ):
        if names := sorted(Path(path).name for path in files):
            messages.append(f"{format_count(len(names), 'image')} {reason}: {format_list(names)}.")
    if image_directory is not None and paths and not any(paths):
        messages.append(f"None of the gallery's images ({len(paths):,}) is in {image_directory}.")
    return thumbnails, messages


def _create_thumbnail(path: str, declared_size: _Size) -> Thumbnail | None:
    try:
        formats = [name for name in IMAGE_FORMATS if name in Image.OPEN]
        with Image.open(path, formats=formats) as file:
            # Pillow applies a TIFF's orientation itself.
            stored_size, has_exif = file.size, "exif" in file.info
            orientation = file.getexif().get(ExifTags.Base.Orientation) if has_exif else None
            oriented_size = (
                stored_size[::-1] if orientation in TRANSPOSED_ORIENTATIONS else stored_size
            )
            file.draft("RGB", (_MAX_DIMENSION, _MAX_DIMENSION))
            matches_stored = _has_same_aspect_ratio(declared_size, stored_size)
            matches_oriented = _has_same_aspect_ratio(declared_size, oriented_size)
            # If only the stored size matches, the annotation tool ignored the EXIF orientation.
            applies_exif = has_exif and (matches_oriented or not matches_stored)
            image = _convert_to_rgb(ImageOps.exif_transpose(file) if applies_exif else file)
    except Exception:  # Pillow's decoders raise many exception types for a corrupt file.
        return None
    image.info.clear()
    # The file may be a resized copy of the annotated image.
    image_size = declared_size if matches_stored or matches_oriented else oriented_size
    dimension = min(_MAX_DIMENSION, max(image.size))
    while True:
        image.thumbnail((dimension, dimension))
        for quality in _JPEG_QUALITIES:
            image.save(buffer := io.BytesIO(), "JPEG", quality=quality, optimize=True)
            if buffer.tell() <= _MAX_BYTES:
                encoded = base64.b64encode(buffer.getvalue()).decode()
                return Thumbnail(f"data:image/jpeg;base64,{encoded}", image_size)
        dimension = dimension * 4 // 5


def _has_same_aspect_ratio(a: _Size, b: _Size) -> bool:
    return bool(abs(a[0] * b[1] - a[1] * b[0]) <= _ASPECT_RATIO_TOLERANCE * a[0] * b[1])


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert to 8-bit RGB, min-max normalizing deeper images such as thermal or medical ones."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        normalized = (values - values.min()) * (255 / (np.ptp(values) or 1))
        image = Image.fromarray(normalized.astype(np.uint8))
    return image.convert("RGB")


def _find_image_paths(
    ground_truth: GroundTruth, image_indices: list[int], image_directory: PathLike | None
) -> tuple[list[str | None], set[str]]:
    """Return each image's path, and those of the paths that lead outside the dataset."""
    if not image_indices:
        return [], set()
    source = Path(ground_truth.source).expanduser()
    explicit_directory = image_directory or ground_truth.images.directory
    candidates = iterate_image_directories(source, ground_truth.split, is_split_directory)
    for directory in [Path(explicit_directory).expanduser()] if explicit_directory else candidates:
        all_paths = find_image_files(replace(ground_truth.images, directory=str(directory)))
        paths = [all_paths[index] for index in image_indices]
        if existing_paths := [path for path in paths if path]:
            external_paths = _find_external_links(existing_paths, directory)
            is_image_list = source.suffix.lower() in _IMAGE_LIST_SUFFIXES
            if image_directory is None and explicit_directory and is_image_list:
                external_paths |= _find_external_entries(existing_paths, directory, ground_truth)
            return paths, external_paths
    if explicit_directory or not os.path.isfile(source):
        return [None] * len(image_indices), set()
    # An annotation file may be in a home directory, so only its sibling files are considered.
    names = map(ground_truth.images.get_name, image_indices)
    siblings = (source.parent / name.replace("\\", "/").rpartition("/")[2] for name in names)
    paths = [str(path) if os.path.isfile(path) else None for path in siblings]
    return paths, _find_external_links([path for path in paths if path], source.parent)


def _find_external_links(paths: list[str], directory: Path) -> set[str]:
    """Find the `paths` that resolve outside `directory` through a disallowed symbolic link.

    Datasets are often assembled from links to image files. Such a link is allowed if it keeps its
    target's stem, or if at least half of `paths` are links. A link to a directory is not allowed.
    """
    root = directory.resolve()
    external = [path for path in paths if not Path(path).resolve().is_relative_to(root)]
    allowed = {path for path in external if Path(path).parent.resolve().is_relative_to(root)}
    if len(allowed) < max(2, len(paths) / 2):
        allowed = {path for path in allowed if get_stem(os.path.realpath(path)) == get_stem(path)}
    return set(external) - allowed


def _find_external_entries(
    paths: list[str], directory: Path, ground_truth: GroundTruth
) -> set[str]:
    """Find the `paths` of a YOLO image list that are outside the dataset.

    The dataset comprises the config's directory and each directory with an annotated image.
    """
    dataset_root = Path(os.path.abspath(ground_truth.source)).parent
    names = map(ground_truth.images.get_name, np.unique(ground_truth.image).tolist())
    annotated = {os.path.abspath(directory / name) for name in set(map(os.path.dirname, names))}
    parents = {path: os.path.dirname(os.path.abspath(path)) for path in paths}
    return {
        path
        for path, parent in parents.items()
        if parent not in annotated and not Path(parent).is_relative_to(dataset_root)
    }

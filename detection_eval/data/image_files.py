"""Find a dataset's image directory and files, and read image sizes from the file headers."""

import os
import struct
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
lazy from PIL import Image

from detection_eval._utils.arrays import Ints
from detection_eval._utils.files import (
    find_subdirectory,
    list_directory,
    list_files,
    walk_directories,
)
from detection_eval._utils.progress import track_progress

from .catalogs import IMAGE_SUFFIXES, Images, get_stem, remove_image_suffix
from .tables import Table

IMAGE_EXTENSIONS = frozenset(f".{suffix}" for suffix in IMAGE_SUFFIXES)
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_EXIF_ORIENTATION_TAG = 0x0112
# Ultralytics patches `Image.open` to import a HEIF plugin for any unreadable file.
_HEADER_ERRORS = (
    OSError,
    ImportError,
    SyntaxError,
    ValueError,
    IndexError,
    TypeError,
    struct.error,
)

_IMAGE_DIRECTORIES = ("JPEGImages", "images", "image_2", "imgs", "img")
# Maps the name of a label directory to the sibling that its format uses for images.
_LABEL_DIRECTORIES = {
    "annotations": "JPEGImages",
    "labels": "images",
    "labeltxt": "images",
    "label_2": "image_2",
}


def find_image_directory(label_directory: Path) -> Path | None:
    """Return `label_directory` if it holds images, else its conventional image directory."""
    directory = Path(os.path.abspath(label_directory))
    if not directory.is_dir():
        return None
    for candidate in _iterate_siblings(find_subdirectory(directory, "Annotations") or directory):
        if candidate and any(
            not IMAGE_EXTENSIONS.isdisjoint(listing.files)
            for _, listing in walk_directories(candidate)
        ):
            return candidate
    return None


def _iterate_siblings(label_directory: Path) -> Iterator[Path | None]:
    yield label_directory
    for top, split in ((label_directory, ()), (label_directory.parent, (label_directory.name,))):
        if preferred := _LABEL_DIRECTORIES.get(top.name.lower()):
            root = top.parent
            for name in dict.fromkeys((preferred, *_IMAGE_DIRECTORIES)):
                yield find_subdirectory(root, name, *split) or find_subdirectory(root, name)


def find_voc_image_directory(root: Path) -> Path | None:
    """Return the image directory of a VOC dataset, even if it is empty."""
    return find_subdirectory(root, _LABEL_DIRECTORIES["annotations"])


def iterate_image_directories(
    source: Path, split: str | None, is_split_directory: Callable[[str], bool]
) -> Iterator[Path]:
    """Yield the directories that may hold the images of `source`, most likely first.

    This searches more widely than `find_image_directory`, so no metric may depend on it. It never
    yields a parent of `source`, which may be a home directory.
    """
    if not os.path.exists(source):
        return
    source = Path(os.path.abspath(source))
    splits = [name for name in (split, source.stem.rpartition("_")[2], source.name) if name]
    roots = [source] if source.is_dir() else []
    if not any(find_subdirectory(source, name) for name in _LABEL_DIRECTORIES):
        roots.append(source.parent)
    if source.parent.name.lower() in _LABEL_DIRECTORIES:
        roots.append(source.parent.parent)
    subpaths = [(name, *inner) for name in _IMAGE_DIRECTORIES for inner in (*zip(splits), ())]
    subpaths += [(name,) for name in splits if is_split_directory(name)]
    for root in roots:
        yield from filter(None, (find_subdirectory(root, *subpath) for subpath in subpaths))
        if root == source:
            yield source


def replace_directory_name(path: Path, old: str, new: str) -> Path:
    """Replace the last component named `old`, as YOLO maps `images` to `labels` and back."""
    parts = path.parts
    for index in reversed(range(len(parts))):
        if parts[index] == old:
            return Path(*parts[:index], new, *parts[index + 1 :])
    return path


def contains_images(directory: Path) -> bool:
    """Return whether `directory` itself, excluding subdirectories, holds an image file."""
    return directory.is_dir() and not IMAGE_EXTENSIONS.isdisjoint(list_directory(directory).files)


def list_image_files(directory: Path) -> list[str]:
    """List the relative paths of the image files below `directory`, which may be missing."""
    return list_files(directory, IMAGE_EXTENSIONS) if directory.is_dir() else []


def find_image_files(images: Images) -> list[str | None]:
    """Find each image's file below `images.directory`, by relative path or else by unique stem."""
    if images.directory is None:
        return [None] * len(images)
    root = os.path.join(images.directory, "")
    names = [images.get_name(code) for code in range(len(images))]
    is_inside = (not os.path.isabs(name) and ".." not in name for name in names)
    if all(is_inside) and all(os.path.isfile(root + name) for name in names):
        return [root + name for name in names]
    paths_by_key = defaultdict(set)
    for directory, _, files in os.walk(root):
        for file in files:
            if not file.startswith(".") and file.rpartition(".")[2].lower() in IMAGE_SUFFIXES:
                path = os.path.join(directory, file)
                relative = path[len(root) :].replace("\\", "/")
                for key in (f"/{relative}", f"/{remove_image_suffix(relative)}", get_stem(file)):
                    paths_by_key[key].add(path)
    stem_counts = Counter(map(get_stem, names))

    def find_file(name: str) -> str | None:
        keys = [f"/{name}", f"/{remove_image_suffix(name)}"]
        if stem_counts[get_stem(name)] == 1:
            keys.append(get_stem(name))
        return next((min(paths) for key in keys if len(paths := paths_by_key[key]) == 1), None)

    return list(map(find_file, names))


def read_required_sizes(*tables: Table) -> Images:
    """Return the tables' shared images, with the sizes that normalized coordinates need."""
    images = tables[0].images
    if images.directory is None:
        return images
    is_required = np.zeros(len(images), bool)
    for table in tables:
        if table.is_normalized:
            is_required[table.image] = True
    return read_missing_sizes(images, np.flatnonzero(is_required))


def read_missing_sizes(images: Images, codes: Ints) -> Images:
    """Fill in the unknown sizes of the images at `codes`, where their files are readable."""
    sizes = np.full((len(images), 2), np.nan) if images.sizes is None else images.sizes.copy()
    is_unknown = np.isnan(sizes[codes, 0])
    unknown = codes[is_unknown].tolist()
    if images.directory is None or not unknown:
        return images
    paths = find_image_files(images)
    for code in track_progress(unknown, "Reading image sizes", len(unknown)):
        if (path := paths[code]) and (size := read_image_size(path)) and min(size) > 0:
            sizes[code] = size
    return replace(images, sizes=sizes)


def read_image_size(path: str) -> tuple[int, int] | None:
    """Read (width, height) after EXIF orientation, as annotation tools display the image."""
    Image.init()
    formats = [name for name in IMAGE_FORMATS if name in Image.OPEN]
    try:
        # No pixel is decoded, so Pillow's warnings about large images do not apply.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as image:
            # `getexif` decodes a PNG whose header has no EXIF.
            is_transposed = (
                "exif" in image.info
                and image.getexif().get(_EXIF_ORIENTATION_TAG) in TRANSPOSED_ORIENTATIONS
            )
            return (image.height, image.width) if is_transposed else image.size
    except (*_HEADER_ERRORS, Image.DecompressionBombError):
        return None

"""Locate the label files, images and class names of a YOLO dataset."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from detection_eval._utils.files import list_directory, list_files, read_lines
from detection_eval._utils.yaml_loader import load_yaml
from detection_eval.data.catalogs import Images, get_stem, remove_image_suffix
from detection_eval.data.image_files import list_image_files, replace_directory_name
from detection_eval.exceptions import InputError, format_count, format_list, format_value
from detection_eval.formats.base import choose_split, classify_split, is_split_directory
from detection_eval.formats.common.class_names import find_names_file
from detection_eval.formats.common.file_filters import list_label_files


class YoloDataset(NamedTuple):
    images: Images
    labels: dict[int, str]
    """The label file of each image that has one, by image index."""
    names: Path | None
    split: str | None = None
    warnings: tuple[str, ...] = ()
    label_directories: tuple[Path, ...] = ()
    """The label directories of a config's split."""
    excluded_images: frozenset[str] = frozenset()
    """The stems that only other splits label, if `images` is not complete."""


def open_directory(source: Path, *, with_images: bool) -> YoloDataset:
    """List the label files in `source` and, with `with_images`, the corresponding images."""
    directory = (
        replace_directory_name(source.absolute(), "labels", "images") if source.is_dir() else None
    )
    image_files = _list_images_by_stem(directory) if directory and with_images else {}
    labels = list_label_files(source)
    unmatched = [path for key, path in labels.items() if key not in image_files]
    # Unless a majority of the label files have an image, the images are only a sample of the
    # dataset, and do not define its image list.
    complete = 2 * len(unmatched) < len(labels) or (bool(image_files) and not labels)
    files = image_files if complete else {key: key for key in labels}
    images = Images.from_files(list(files.values()), complete=complete or not with_images)
    codes = {code: labels[key] for code, key in enumerate(files) if key in labels}
    dataset = YoloDataset(
        _attach_directory(images, directory if image_files else None),
        codes,
        _find_names_file(source, search_parent=with_images),
        warnings=_describe_unmatched_labels(source, unmatched if complete else ()),
    )
    if complete or not with_images or not source.is_dir() or not classify_split(source.name):
        return dataset
    siblings = (
        source.parent / name
        for name in list_directory(source.parent).directories
        if classify_split(name)
    )
    return dataset._replace(excluded_images=_find_excluded_images(siblings, images))


def _describe_unmatched_labels(source: Path, paths: Sequence[str]) -> tuple[str, ...]:
    warning = (
        f"{source}: skipped {format_count(len(paths), 'label file')} without an image, as "
        f"training does ({format_list(map(os.path.basename, paths), 3)})."
    )
    return (warning,) if paths else ()


def _find_excluded_images(label_directories: Iterable[Path], images: Images) -> frozenset[str]:
    """Return the stems that other splits label.

    A split that shares a stem with `images` is skipped: its names do not identify its images.
    """
    split_stems = set(map(get_stem, images.files or ()))
    splits = (
        {get_stem(file.rpartition(".")[0]) for file in list_files(directory, (".txt",))}
        for directory in label_directories
    )
    return frozenset(chain.from_iterable(filter(split_stems.isdisjoint, splits)))


class YoloConfig:
    """A data.yaml. Its `download` script is never run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = load_yaml(path).to_python()
        if not isinstance(entries, dict):
            raise InputError(f"{path}: expected a YOLO config, with `names` and `val`")
        self.entries = entries
        self.roots = [path.absolute().parent]
        if isinstance(root := entries.get("path"), str):
            root = _normalize_path(root)
            self.roots = [self.roots[0] / root, Path(root).absolute(), *self.roots]

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        """`kpt_shape`: the keypoint count and the values per keypoint, or None if absent."""
        match self.entries.get("kpt_shape") or None:
            case None:
                return None
            case [count, size] if str(count).isdecimal() and str(size) in ("2", "3"):
                return int(count), int(size)
            case value:
                raise InputError(
                    f"{self.path}: kpt_shape is {format_value(value)}; expected "
                    "[keypoint count, 2 or 3]"
                )

    @property
    def class_count(self) -> int | None:
        count = str(self.entries.get("nc"))
        return int(count) if count.isdecimal() else None

    @cached_property
    def _declared_splits(self) -> dict[str, list[str]]:
        return {
            key: list(map(str, value if isinstance(value, list) else [value]))
            for key, value in self.entries.items()
            if value and (classify_split(key) or key.lower() == "minival")
        }

    @cached_property
    def splits(self) -> dict[str, list[Path]]:
        """The image directories and image lists of each split that has labels."""
        paths_by_split = {}
        for split, entries in self._declared_splits.items():
            paths = [path for entry in entries if (path := _resolve_path(entry, self.roots))]
            if len(paths) == len(entries) and all(map(self._has_labels, paths)):
                paths_by_split[split] = paths
        return paths_by_split

    def open_split(self, requested_split: str | None) -> YoloDataset:
        # An unlabeled test split is skipped. A val split without labels is an error, since
        # falling back to train would evaluate the wrong images.
        declared = self._declared_splits
        usable = {
            name for name in declared if name in self.splits or classify_split(name) != "test"
        }
        if not declared:
            raise InputError(
                f"{self.path}: no `val`, `test` or `train` split; pass the label directory"
            )
        available = usable if usable and not requested_split else declared
        split = choose_split(available, requested_split, self.path, default="val")
        if split not in self.splits:
            raise InputError(
                f"{self.path}: no labels for {split}: {format_list(declared[split])}, relative to "
                f"{self.roots[0]}. Correct `path`, or pass the label directory and set names "
                "(--names) to this file"
            )
        labels: dict[str, str | None] = {}
        unmatched: list[str] = []
        complete = True
        for path in self.splits[split]:
            if path.is_file():
                labels |= self._read_image_list(path)
                continue
            image_files = _list_images_by_stem(path)
            files = list_label_files(_find_label_directory(path))
            complete &= bool(image_files)
            for key, name in (image_files or {key: key for key in files}).items():
                labels[os.path.join(path, name)] = files.pop(key, None)
            unmatched += files.values()
        if not any(labels.values()):
            raise InputError(
                f"{self.path}: no label file of {split} is named after one of its images"
            )
        directories = [path for path in self.splits[split] if not path.is_file()]
        directory = os.path.join(
            os.path.commonpath({*directories, *map(os.path.dirname, labels)}), ""
        )
        names = [name[len(directory) :].replace(os.sep, "/") for name in labels]
        images = Images.from_files(names, complete=complete)
        other_paths = (
            path for name, paths in self.splits.items() if name != split for path in paths
        )
        other_directories = (
            _find_label_directory(path) for path in other_paths if not path.is_file()
        )
        return YoloDataset(
            _attach_directory(images, Path(directory)),
            {code: file for code, file in enumerate(labels.values()) if file},
            self.path if "names" in self.entries else None,
            split,
            _describe_unmatched_labels(self.path, unmatched),
            tuple(map(_find_label_directory, directories)),
            frozenset() if complete else _find_excluded_images(other_directories, images),
        )

    def _has_labels(self, path: Path) -> bool:
        if path.is_file():
            return any(self._read_image_list(path).values())
        directory = _find_label_directory(path)
        return directory.is_dir() and bool(list_files(directory, (".txt",)))

    def _read_image_list(self, path: Path) -> dict[str, str | None]:
        """Map each image in the list file `path` to its label file, or to None."""
        directories: dict[str, tuple[Path, dict[str, str]]] = {}
        labels: dict[str, str | None] = {}
        roots = [path.parent, *self.roots]
        for line_number, line in enumerate(read_lines(path), 1):
            if not line or (line.startswith("#") and not _is_image(line, roots)):
                continue
            parent, _, name = _normalize_path(line).rpartition("/")
            if parent not in directories:
                if (directory := _resolve_path(parent, roots)) is None:
                    if not labels:
                        return {}
                    raise InputError(
                        f"{path}, line {line_number}: no directory {format_value(parent)}; "
                        "correct it"
                    )
                label_directory = _find_label_directory(directory)
                files = list_label_files(label_directory) if label_directory.is_dir() else {}
                directories[parent] = directory, files
            directory, files = directories[parent]
            labels[os.path.join(directory, name)] = files.get(remove_image_suffix(name))
        return labels


def _normalize_path(path: str) -> str:
    return os.path.expanduser(path.strip().replace("\\", "/").replace("\0", ""))


def _is_image(line: str, roots: list[Path]) -> bool:
    """Test whether `line` is the path of an existing image, or of one that has a label file."""
    for image in (root / _normalize_path(line) for root in roots):
        label = _map_to_labels(image.parent) / f"{remove_image_suffix(image.name)}.txt"
        if os.path.isfile(image) or os.path.isfile(label):
            return True
    return False


def _resolve_path(entry: str, roots: list[Path]) -> Path | None:
    """Resolve a config path, which may be written for another machine or working directory."""
    entry = _normalize_path(entry)
    parts, candidates = entry.split("/"), [entry, re.sub(r"^(?:\.\./|data/)+", "", entry)]
    # The last component alone is not a candidate: `images` could contain every split.
    candidates += ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]
    for candidate in candidates:
        for root in roots:
            path = Path(os.path.normpath(root / candidate))
            if os.path.exists(path) or os.path.isdir(_map_to_labels(path)):
                return path
    return None


def _map_to_labels(path: Path) -> Path:
    return replace_directory_name(path, "images", "labels")


def _find_label_directory(images: Path) -> Path:
    return labels if (labels := _map_to_labels(images)).is_dir() else images


def _list_images_by_stem(directory: Path) -> dict[str, str]:
    return {remove_image_suffix(name): name for name in list_image_files(directory)}


def _attach_directory(images: Images, directory: Path | None) -> Images:
    return replace(images, directory=str(directory)) if directory and directory.is_dir() else images


def _find_names_file(source: Path, *, search_parent: bool) -> Path | None:
    """Find the class list in a label directory, or above it in the dataset's root.

    With `search_parent`, the root may also be the parent of a label directory of any name.
    """
    directory = Path(os.path.abspath(source if source.is_dir() else source.parent))
    while (path := find_names_file(directory)) is None:
        is_split = is_split_directory(directory.name)
        is_nested = is_split or search_parent or directory.name.lower() == "labels"
        if not is_nested or not os.access(directory.parent, os.R_OK):
            break
        directory, search_parent = directory.parent, search_parent and is_split
    return path

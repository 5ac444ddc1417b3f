"""Read the list of `include_images`, and find its entries in the image catalog."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools
from detection_eval._utils.files import read_lines
from detection_eval._utils.validation import factorize_ids
from detection_eval.data.catalogs import Images, get_stem, is_integer
from detection_eval.data.image_alignment import AMBIGUOUS, select_join
from detection_eval.data.tables import GroundTruth
from detection_eval.exceptions import (
    InputError,
    describe_nearest_names,
    format_count,
    format_option,
    format_value,
)

_OPTION = format_option("include_images")


class ListedImages(NamedTuple):
    """Distinct image ids or file names, with the file and the line numbers that listed them."""

    entries: tuple[int | str, ...]
    path: str | None = None
    line_numbers: tuple[int, ...] = ()

    def format_entry(self, index: int) -> str:
        location = f"{self.path}, line {self.line_numbers[index]}" if self.path else _OPTION
        return f"{location}: image {format_value(self.entries[index])}"


def read_image_list(source: Any) -> ListedImages:
    """Read a file with one image per line, or validate a collection of ids and file names."""
    if isinstance(source, str | os.PathLike):
        line_numbers: dict[str, int] = {}
        for number, line in enumerate(read_lines(Path(source).expanduser()), 1):
            # Spreadsheets and Windows' "Copy as path" quote a name.
            if name := line[1:-1].strip() if line[:1] == line[-1:] == '"' else line:
                line_numbers.setdefault(name, number)
        listed = ListedImages(tuple(line_numbers), os.fspath(source), (*line_numbers.values(),))
    else:
        if getattr(source, "dtype", None) == np.dtype(bool):
            raise InputError(f"{_OPTION} is a boolean mask; expected image ids or file names")
        values = list(source) if isinstance(source, set | frozenset) else source
        listed = ListedImages(tuple(sorted(factorize_ids(_OPTION, values)[0], key=str)))
    if not listed.entries:
        raise InputError(f"{listed.path or _OPTION} lists no image; add image ids or file names")
    return listed


def find_listed_images(
    ground_truth: GroundTruth, listed: ListedImages, *, is_strict: bool
) -> Bools:
    """Return the mask of the listed images. Without `is_strict`, unknown entries are skipped."""
    images, entries = ground_truth.images, listed.entries
    is_used = np.ones(len(entries), bool)
    codes = select_join(images, Images(entries), is_used)
    if all(isinstance(entry, str) and is_integer(entry) for entry in entries):
        # Text does not say whether a number is an id, a stem, or a stem without its leading zeros.
        by_number = select_join(images, Images(tuple(map(int, entries))), is_used)
        codes = max(codes, by_number, key=lambda joined: np.count_nonzero(joined >= 0))
        if images.files and not images.is_named_by_file:
            by_stem = select_join(Images.from_files(images.files), Images(entries), is_used)
            if (by_stem >= 0).all() and (differs := ~np.isin(codes, by_stem)).any():
                index = int(differs.argmax())
                raise InputError(
                    f"{listed.format_entry(index)} is {format_value(images.get_name(codes[index]))}"
                    f" by id, but {format_value(images.get_name(by_stem[index]))} by file name. "
                    "List the file names with their suffixes"
                )
    if (ambiguous := np.flatnonzero(codes == AMBIGUOUS)).size:
        raise InputError(
            f"{listed.format_entry(int(ambiguous[0]))} is ambiguous, because several images or "
            "entries share its name. List each image once, with its directory and suffix"
        )
    if is_strict and (unknown := np.flatnonzero(codes < 0)).size:
        index, split = int(unknown[0]), ground_truth.split
        scope = f"the {format_value(split)} split of " if split else ""
        stems = map(get_stem, images.files or map(str, images.ids))
        raise InputError(
            f"{listed.format_entry(index)} is not in {scope}{ground_truth.source} (unknown in all: "
            f"{format_count(len(unknown), 'image')}). List only its images in {_OPTION}, either "
            "all by id or all by file name. "
            + describe_nearest_names(get_stem(str(entries[index])), stems)
        )
    mask = np.zeros(len(images), bool)
    mask[codes[codes >= 0]] = True
    return mask

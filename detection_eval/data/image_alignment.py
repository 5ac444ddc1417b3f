"""Join the detections' images to the ground truth's, by id or by file name."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats, Ints
from detection_eval.exceptions import (
    InputError,
    format_count,
    format_list,
    format_option,
    format_value,
)

from .attribute_columns import MISSING, take_attributes
from .catalogs import Images, get_stem, is_integer, normalize_name, remove_image_suffix
from .tables import Detections, GroundTruth

# A join maps each image of `query` to its code in `reference`, or to one of these.
UNKNOWN, AMBIGUOUS = -1, -2


class _ImageColumn(NamedTuple):
    """The image of each row of a source."""

    images: Images
    image: Ints
    locate_row: Callable[[int], str]
    source: str
    has_columns_option: bool = True


def align_images(
    ground_truth: GroundTruth, detections: Detections
) -> tuple[GroundTruth, Detections]:
    """Return both tables with one shared image catalog."""
    if detections.images is ground_truth.images:
        return ground_truth, detections
    column = _ImageColumn(
        detections.images, detections.image, detections.locate_row, detections.source
    )
    ground_truth, codes = _align_column(ground_truth, column)
    return ground_truth, replace(
        detections, images=ground_truth.images, image=codes.take(detections.image)
    )


def align_catalog(
    ground_truth: GroundTruth, images: Images, source: str
) -> tuple[GroundTruth, Ints]:
    """Return the ground truth extended to cover `images`, and each image's code in it."""
    column = _ImageColumn(images, np.arange(len(images)), lambda _: source, source)
    return _align_column(ground_truth, column)


def join_image_rows(
    ground_truth: GroundTruth,
    images: Images,
    image: Ints,
    locate_row: Callable[[int], str],
    source: str,
) -> tuple[GroundTruth, Ints]:
    """Join a table that may describe more images than the ground truth has, or fewer.

    It cannot do both, which is how misspelled names appear. Return the ground truth, extended if
    it omits images without objects, and each row's image in it. -1 in `image` or the result is a
    row without an image.
    """
    reference, is_used = ground_truth.images, np.ones(len(images), bool)

    def locate_image(code: int) -> str:
        return locate_row(int((image == code).argmax()))

    column = _ImageColumn(images, np.arange(len(images)), locate_image, source, False)
    codes = select_join(reference, images, is_used)
    _check_ids_against_stems(ground_truth, column, codes, is_used)
    unknown = np.flatnonzero(codes < 0)
    if (codes == AMBIGUOUS).any():
        raise _build_unknown_image_error(ground_truth, column, codes, unknown)
    if unknown.size and (unlisted := np.setdiff1d(np.arange(len(reference)), codes)).size:
        index, unlisted_names = int(unknown[0]), map(reference.get_name, unlisted.tolist())
        raise InputError(
            f"{locate_image(index)}: image {format_value(images.get_name(index))} "
            f"is not in {ground_truth.source} ({format_count(len(unknown), 'such image')} in all), "
            f"and there is no row for {format_list(unlisted_names, 3)}. Correct "
            "the names, remove the rows of other images, or add the missing rows, even if empty"
        )
    if unknown.size and not reference.is_complete:
        stems = (get_stem(images.get_name(code)) for code in unknown.tolist())
        added = unknown[[stem not in ground_truth.excluded_images for stem in stems]]
        codes[added] = len(reference) + np.arange(len(added))
        ground_truth = replace(ground_truth, images=_append_images(reference, images, added))
    return ground_truth, np.append(codes, np.int32(UNKNOWN)).take(image)


def _align_column(ground_truth: GroundTruth, detections: _ImageColumn) -> tuple[GroundTruth, Ints]:
    reference, query = ground_truth.images, detections.images
    is_used = np.zeros(len(query), bool)
    is_used[detections.image] = True
    codes = select_join(reference, query, is_used)
    _check_ids_against_stems(ground_truth, detections, codes, is_used)
    missing = np.flatnonzero((codes < 0) & is_used)
    if missing.size and (
        reference.is_complete or (codes < 0).all() or (codes[missing] == AMBIGUOUS).any()
    ):
        raise _build_unknown_image_error(ground_truth, detections, codes, missing)
    if excluded := [
        code
        for code in missing
        if get_stem(query.get_name(int(code))) in ground_truth.excluded_images
    ]:
        raise _build_unknown_image_error(ground_truth, detections, codes, np.array(excluded))
    if missing.size:
        codes[missing] = len(reference) + np.arange(len(missing))
        reference = _append_images(reference, query, missing)
    reference = _merge_sizes(reference, query.sizes, codes)
    if reference.directory is None and query.directory is not None:
        reference = replace(reference, directory=query.directory)
    ground_truth = (
        ground_truth
        if reference is ground_truth.images
        else replace(ground_truth, images=reference)
    )
    return ground_truth, codes


def select_join(reference: Images, query: Images, is_used: Bools) -> Ints:
    """Select one join for all images, since mixing joins would accept a wrong id."""
    best: Ints = np.full(len(query), UNKNOWN, np.int32)
    for codes in _iterate_joins(reference, query):
        matches = codes[is_used & (codes >= 0)]
        if len(matches) and np.bincount(matches).max() > 1:
            # Images that share a key, such as a/1.jpg and b/1.jpg, must not be merged.
            codes[np.isin(codes, np.flatnonzero(np.bincount(matches) > 1))] = AMBIGUOUS
        if (codes[is_used] >= 0).all():
            return codes
        best = max(best, codes, key=_count_matches)
    return best


def _count_matches(codes: Ints) -> tuple[int, int]:
    return int(np.count_nonzero(codes >= 0)), int(np.count_nonzero(codes != UNKNOWN))


def _check_ids_against_stems(
    ground_truth: GroundTruth, detections: _ImageColumn, codes: Ints, is_used: Bools
) -> None:
    """Reject image keys that match the other input's ids and, differently, its file stems."""
    reference, query = ground_truth.images, detections.images
    with_keys, with_files = (query, reference) if query.files is None else (reference, query)
    if not with_keys.may_be_stems or with_keys.files is not None or with_files.files is None:
        return
    if with_files.is_named_by_file or (codes[is_used] < 0).any():
        return
    by_stem = _join_by_numeric_stem(reference, query)
    if (by_stem[is_used] < 0).any() or not (differs := is_used & (by_stem != codes)).any():
        return
    row = int(differs.take(detections.image).argmax())
    code = detections.image[row]
    source = detections.source if with_keys is query else ground_truth.source
    option = format_option("columns" if with_keys is query else "gt_columns")
    hint = f"Set {option} to image_id=NAME or file_name=NAME, where NAME is the image column of"
    if with_keys is query and not detections.has_columns_option:
        hint = "Use image_id or file_name as the name of the image column of"
    raise InputError(
        f"{detections.locate_row(row)}: image {format_value(query.get_name(code))} is "
        f"{format_value(reference.get_name(codes[code]))} by id, but "
        f"{format_value(reference.get_name(by_stem[code]))} by file name. {hint} {source}"
    )


def _join_by_numeric_stem(reference: Images, query: Images) -> Ints:
    """Join by stem, ignoring the leading zeros that an integer column has lost."""

    def list_keys(images: Images) -> list[int | str]:
        stems = (get_stem(images.get_name(code)) for code in range(len(images)))
        return [int(text) if is_integer(text) else text for text in stems]

    return _join_by_key(list_keys(reference), list_keys(query))


def _iterate_joins(reference: Images, query: Images) -> Iterator[Ints]:
    """Yield the result of each applicable join, the most reliable first."""
    both_have_files = reference.files is not None and query.files is not None
    ids = [list(map(str, images.ids)) for images in (reference, query)]
    if not both_have_files:
        if (codes := _join_by_number(reference, query)) is not None:
            yield codes
            if (codes == AMBIGUOUS).any():
                return
        yield _join_by_key(reference.ids, query.ids)
        yield _join_by_key(*ids)
    names = [images.files or keys for images, keys in zip((reference, query), ids, strict=True)]
    # Integer ids are independent of file names, so they are never compared with them.
    if reference.is_named_by_file or both_have_files or str in map(type, query.ids + reference.ids):
        yield _join_by_key(*names)
        yield _join_by_key(*(map(remove_image_suffix, keys) for keys in names))
        yield _join_by_path_suffix(
            *([normalize_name(n).replace("\\", "/") for n in keys] for keys in names)
        )
        yield _join_by_path_suffix(
            *([normalize_name(remove_image_suffix(n)) for n in keys] for keys in names)
        )
    if both_have_files and reference.is_named_by_file != query.is_named_by_file:
        with_files = reference if reference.is_named_by_file else query
        if with_files.may_be_stems and all(map(is_integer, with_files.files or ())):
            yield _join_by_numeric_stem(reference, query)
    if both_have_files and query.is_named_by_file and not reference.is_named_by_file:
        yield _join_by_key(*ids)
    if not both_have_files or reference.is_named_by_file:
        # The dataframe reader parses a column of 1.0, 2.0 and so on as integers.
        yield _join_by_key(*([name.removesuffix(".0") for name in keys] for keys in ids))


def _join_by_key(reference: Iterable[Hashable], query: Iterable[Hashable]) -> Ints:
    keys = list(reference)
    codes = dict(zip(keys, range(len(keys)), strict=True))
    if len(codes) < len(keys):
        codes.update({key: AMBIGUOUS for code, key in enumerate(keys) if codes[key] != code})
    return np.array([codes.get(key, UNKNOWN) for key in query], np.int32)


def _join_by_number(reference: Images, query: Images) -> Ints | None:
    """Join integers to stems: Ultralytics writes 000009 as 9, and other stems as strings."""

    def are_stems(images: Images) -> bool:
        return images.is_named_by_file if images.files else int not in map(type, images.ids)

    def convert_stems(images: Images, other: Images) -> Iterator[int | str]:
        ids = set(other.ids)
        stems = (get_stem(images.get_name(code)) for code in range(len(images)))
        return (int(s) if is_integer(s) and s not in ids and int(s) in ids else s for s in stems)

    if int in map(type, query.ids) and are_stems(reference):
        return _join_by_key(convert_stems(reference, query), query.ids)
    if reference.files is None and int in map(type, reference.ids) and are_stems(query):
        return _join_by_key(reference.ids, convert_stems(query, reference))
    return None


def _join_by_path_suffix(*path_lists: list[str]) -> Ints:
    """Join each query path to the reference path with the most trailing components in common."""
    if not all(any("/" in name for name in names) for names in path_lists):
        return _join_by_key(*([name.rpartition("/")[2] for name in names] for names in path_lists))
    reference, query = ([tuple(name.split("/")[::-1]) for name in names] for names in path_lists)
    codes = np.full(len(query), UNKNOWN, np.int32)
    for depth in range(1, max(map(len, query)) + 1):
        suffixes = [path[:depth] for path in query]
        matches, full_matches = (
            _join_by_key((path[:depth] for path in reference), suffixes),
            _join_by_key(reference, suffixes),
        )
        codes = np.select([full_matches >= 0, matches != UNKNOWN], [full_matches, matches], codes)
        if not (matches == AMBIGUOUS).any():
            break
    # labels/1 may match images/1, but a/1 never matches b/1 if both catalogs have directory a or b.
    reference_parts, query_parts = (
        {part for directories in {path[1:] for path in paths} for part in enumerate(directories)}
        for paths in (reference, query)
    )
    shared = reference_parts & query_parts
    for code in np.flatnonzero(codes >= 0).tolist() if shared else ():
        pairs = enumerate(zip(reference[codes[code]][1:], query[code][1:], strict=False))
        first_difference = next(([(level, a), (level, b)] for level, (a, b) in pairs if a != b), [])
        if not shared.isdisjoint(first_difference):
            codes[code] = UNKNOWN
    return codes


def _append_images(reference: Images, query: Images, added_codes: Ints) -> Images:
    ids = reference.ids + tuple(query.ids[code] for code in added_codes)
    files = (
        None
        if reference.files is None
        else reference.files + tuple(map(query.get_name, added_codes))
    )
    sizes = (
        None
        if reference.sizes is None
        else np.vstack([reference.sizes, np.full((len(added_codes), 2), np.nan)])
    )
    rows = np.append(np.arange(len(reference)), np.full(len(added_codes), MISSING))
    attributes = take_attributes(reference.attributes, rows)
    return replace(reference, ids=ids, files=files, sizes=sizes, attributes=attributes)


def _merge_sizes(reference: Images, sizes: Floats | None, codes: Ints) -> Images:
    """Fill in the sizes that only the detections declare."""
    if sizes is None or (reference.sizes is not None and not np.isnan(reference.sizes).any()):
        return reference
    merged = np.full((len(reference), 2), np.nan)
    merged[codes[codes >= 0]] = sizes[codes >= 0]
    if reference.sizes is not None:
        merged = np.where(np.isnan(reference.sizes), merged, reference.sizes)
    return replace(reference, sizes=merged)


def _build_unknown_image_error(
    ground_truth: GroundTruth, detections: _ImageColumn, codes: Ints, missing: Ints
) -> InputError:
    ambiguous = missing[codes[missing] == AMBIGUOUS]
    row = int(np.isin(detections.image, ambiguous if ambiguous.size else missing).argmax())
    name = detections.images.get_name(detections.image[row])
    location = f"{detections.locate_row(row)}: image {format_value(name)}"
    if ambiguous.size:
        return InputError(
            f"{location} is ambiguous, because several images share its name. "
            "Include the directory and suffix of each image in both inputs"
        )
    scope, hint = ground_truth.source, "Check that both belong together"
    if ground_truth.split:
        scope = f"the {format_value(ground_truth.split)} split of {scope}"
        hint = "Choose another with split (--split)"
    files = None if detections.images.files is None else ground_truth.images.files
    examples = format_list(files or ground_truth.images.ids, 3) or "none"
    return InputError(
        f"{location} is not in {scope}, whose images are {examples}. Unknown in all: "
        f"{format_count(len(missing), 'image')}. {hint}, or add the image to the ground truth, "
        "even if it has no objects"
    )

"""Map the image and class names in Ultralytics' output files to those of the ground truth."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from detection_eval.data.catalogs import (
    Images,
    get_stem,
    normalize_name,
    parse_class_names,
    remove_image_suffix,
)
from detection_eval.data.tables import Names
from detection_eval.exceptions import InputError, format_list, format_value


def restore_directories(file_stems: Sequence[str], images: Images, source: object) -> list[str]:
    """Undo `yolo val`'s flattening, which saves the predictions for day/x.png as day_x.txt.

    `yolo predict` and older validators write x.txt. Such names are returned unchanged.
    """
    if not any("/" in file or "\\" in file for file in images.files or ()):
        return list(file_stems)
    paths = list(map(remove_image_suffix, images.files or ()))
    candidates = max(
        _index_by_flattened_name(paths), key=lambda index: sum(map(index.__contains__, file_stems))
    )
    stems = set(map(get_stem, paths))
    if sum(map(candidates.__contains__, file_stems)) < sum(map(stems.__contains__, file_stems)):
        return list(file_stems)
    for name in file_stems:
        if len(candidates.get(name, ())) > 1:
            raise InputError(
                f"{source}: {format_value(name + '.txt')} is Ultralytics' file name for "
                f"several images ({format_list(candidates[name])}). Rename one of them and "
                "predict again"
            )
    return [candidates.get(name, [name])[0] for name in file_stems]


def _index_by_flattened_name(paths: Sequence[str]) -> Iterator[dict[str, list[str]]]:
    """Yield one index for each directory that may be the common root of the predicted images.

    The root is above the common directory of `paths` if only background images lie outside it.
    """
    directories = {tuple(path.split("/")[:-1]) for path in paths}
    is_shared = (len(set(level)) == 1 for level in zip(*directories, strict=False))
    for depth in range(sum(takewhile(bool, is_shared)), -1, -1):
        index = defaultdict(list)
        for path in paths:
            index["_".join(path.split("/")[depth:])].append(path)
        yield index


def restore_leading_zeros(image_names: Sequence[str], images: Images) -> list[str]:
    """Undo the conversion of digit stems to integers, which lists 000007.png as 7."""
    stems = {get_stem(images.get_name(code)) for code in range(len(images))}
    padded = [(name.lstrip("0") or "0", name) for name in stems if name.isdecimal()]
    counts = Counter(number for number, _ in padded)
    # If 7.png and 007.png both exist, 7 is the former. If 07.png and 007.png do, it is unknown.
    originals = {number: name for number, name in padded if counts[number] == 1}
    return [originals.get(name, name) for name in image_names]


def restore_spaces(class_names: Sequence[str], ground_truth_names: Sequence[str]) -> list[str]:
    """Undo the hyphens of Task1 file names, in which `small vehicle` is `small-vehicle`."""
    originals = {name.replace(" ", "-"): name for name in ground_truth_names}
    originals |= {name: name for name in ground_truth_names}
    return [originals.get(name, name) for name in class_names]


def make_names_unique(names: Names) -> dict[int, str]:
    """Append the index to each repeated name. YOLO identifies a class by its index."""
    cleaned = {index: normalize_name(name) for index, name in parse_class_names(names).items()}
    counts = Counter(cleaned.values())
    return {
        index: name if counts[name] == 1 else f"{name} ({index})" for index, name in cleaned.items()
    }

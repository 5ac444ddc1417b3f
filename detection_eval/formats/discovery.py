"""Find the label files in a dataset directory, and the split that they belong to."""

import re
from collections import Counter
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from detection_eval._utils.files import (
    find_subdirectory,
    list_directory,
    list_files,
    read_head,
    walk_directories,
)
from detection_eval.data.image_files import IMAGE_EXTENSIONS
from detection_eval.exceptions import InputError, format_list, format_option

from .base import (
    Confidence,
    ReadOptions,
    SourceSample,
    Trait,
    choose_split,
    classify_split,
    find_split,
    is_split_directory,
    register_splits,
)
from .common.file_filters import (
    build_two_detectors_error,
    check_parquet_parts,
    collect_image_stems,
    is_log,
    is_note,
)
from .common.headers import group_columns_by_role
from .common.sniffing import (
    contains_boxes,
    find_table_header,
    is_image_labels,
    is_kaggle,
    sample_rows,
)
from .registry import FORMATS, LABEL_SUFFIXES, WRITERS, rate_formats

_LABEL_DIRECTORIES = (
    "annotations",
    "labels",
    "labeltxt",
    "label_2",
    "data_object_label_2",
    "vocdevkit",
)
# KITTI reserves these directories for text files that are not labels.
_SENSOR_DIRECTORY = re.compile(r"(?:training|testing)/(?:calib|planes|oxts)")
# What a prediction run writes even if it detects nothing.
_RUN_SUFFIXES = IMAGE_EXTENSIONS | {".yaml", ".yml", ".log", ".mp4", ".avi"}
_TABLE_SUFFIXES = (".csv", ".tsv")
_MAX_DEPTH = 8  # Ends the search in directories that link to their own parents.


class LabelLocation(NamedTuple):
    path: Path
    suffix: str
    """The suffix of the file, or of the label files in the directory."""
    split: str | None = None
    is_inferred: bool = True
    """False if the dataset's directory structure defines which files are its labels."""


def find_labels(source: Path, options: ReadOptions, *, is_detections: bool) -> LabelLocation:
    """Return the file or directory to read. `source` is returned as it is if it is a file."""
    if not source.is_dir():
        return LabelLocation(source, source.suffix.lower())
    search = _LabelSearch(options, is_detections)
    if location := search.find(source, options.split, 0):
        if options.format is None and location.is_inferred:
            _check_one_format(location, is_detections=is_detections, include_exports=True)
        if is_detections and location.is_inferred:
            _check_one_detector(source, location)
        return location
    skipped_files = [
        prefix + name
        for prefix, entries in walk_directories(source)
        for suffix, names in entries.files.items()
        if not is_detections or suffix not in _RUN_SUFFIXES
        for name in names
    ]
    labels = find_subdirectory(source, "labels") or source
    is_empty = is_detections and not any(entries.files for _, entries in walk_directories(labels))
    if is_empty and not skipped_files:
        return LabelLocation(labels, ".txt")  # A detector that detects nothing writes no file.
    examples = f" ({format_list(skipped_files, 3)})" if skipped_files else ""
    hint = f". If the detector found nothing, pass {labels}" if is_empty else ""
    raise InputError(
        f"{source}: found no labels in a supported format; searched for "
        f"{', '.join(search.suffixes)} files. Pass a file's path to see why it was skipped"
        f"{examples}{hint}"
    )


class _LabelSearch:
    """A depth-first search. Each `_find_*` method tries one directory structure."""

    def __init__(self, options: ReadOptions, is_detections: bool) -> None:
        self.options, self.is_detections = options, is_detections
        self.formats = [item for item in FORMATS if options.format in (None, item.name)]
        # If a directory has about as many files of two suffixes, the earlier suffix is selected.
        self.suffixes = self.formats[0].suffixes if options.format else LABEL_SUFFIXES
        if is_detections:  # XML next to another format is usually the ground truth.
            self.suffixes = tuple(sorted(self.suffixes, key=lambda suffix: suffix == ".xml"))

    def find(self, directory: Path, split: str | None, depth: int) -> LabelLocation | None:
        if depth > _MAX_DEPTH:
            return None
        return (
            self._find_dataset(directory)
            or self._find_converted(directory)
            or self._find_files(directory, split)
            or self._find_subdirectory(directory, split, depth + 1)
            or self._find_nested(directory)
        )

    def _find_dataset(self, directory: Path) -> LabelLocation | None:
        """Find a dataset root whose reader selects the split."""
        for item in self.formats:
            if item.find_dataset and (path := item.find_dataset(directory, self.is_detections)):
                suffix = item.suffixes[0] if path.is_dir() else path.suffix.lower()
                return LabelLocation(path, suffix, is_inferred=False)
        return None

    def _find_converted(self, directory: Path) -> LabelLocation | None:
        """Find the output of `convert`."""
        output = directory / ("detections" if self.is_detections else "ground_truth")
        for suffix in (writer.suffix for writer in WRITERS.values()):
            if suffix in self.suffixes and (path := output.with_suffix(suffix)).is_file():
                return LabelLocation(path, suffix, is_inferred=False)
        if output.is_dir() and not self._list_candidates(directory):
            return self.find(output, self.options.split, 1)
        return None

    def _find_files(self, directory: Path, requested: str | None) -> LabelLocation | None:
        """Find label files directly in `directory`."""
        if not (candidates := self._list_candidates(directory)):
            return None
        max_count = max(map(len, candidates.values()))
        suffix, names = next(item for item in candidates.items() if 2 * len(item[1]) > max_count)
        if not _is_multi_image_file(directory / names[0], suffix):
            return LabelLocation(directory, suffix)
        # COCO's annotations directory also has captions and keypoints for the same splits.
        names = [name for name in names if name.lower().startswith("instances_")] or names
        splits = {re.sub(r"(?i)^instances_", "", Path(name).stem): name for name in names}
        splits = {split: name for split, name in splits.items() if classify_split(split)}
        if suffix == ".parquet" and len(set(map(classify_split, names))) == 1:
            return LabelLocation(directory, suffix)  # The parts of one table.
        if len(splits) == len(names) or (splits and requested):
            split = self._choose_split(list(splits), requested, directory)
            # For detections, `val` and `val_v2` are two runs on one split.
            if not self.is_detections or not any(
                name.startswith(split) for name in splits.keys() - {split, f"{split}val"}
            ):
                return LabelLocation(directory / splits[split], suffix, split)
        if len(names) > 1:
            raise InputError(
                f"{directory} contains several {suffix} files ({format_list(names)}); pass one"
            )
        return LabelLocation(directory / names[0], suffix)

    def _find_subdirectory(
        self, directory: Path, requested: str | None, depth: int
    ) -> LabelLocation | None:
        """Find labels in a subdirectory with a conventional name."""
        names = list_directory(directory).directories
        if names and self._are_in_image_names(directory, names):
            return None
        for name in _LABEL_DIRECTORIES:
            subdirectory = find_subdirectory(directory, name)
            if subdirectory and (location := self.find(subdirectory, requested, depth)):
                return location
        years = [name for name in names if re.fullmatch(r"VOC\d{4}", name, re.IGNORECASE)]
        if len(years) > 1:
            raise InputError(
                f"{directory} contains several datasets ({format_list(years)}); pass one of them"
            )
        if years:
            return self.find(directory / years[0], requested, depth)
        if self.is_detections and (results := find_subdirectory(directory, "results")):
            return self.find(results, requested, depth)
        return self._find_split(directory, requested, depth)

    def _find_split(
        self, directory: Path, requested: str | None, depth: int
    ) -> LabelLocation | None:
        """Find labels in a subdirectory that is named after a split."""
        names = list_directory(directory).directories
        split_names = [
            name
            for name in names
            if is_split_directory(name) or name.lower() == (requested or "").lower()
        ]
        splits = {
            name: location
            for name in split_names
            if (location := self.find(directory / name, None, depth))
        }
        other_names = [
            name
            for name in names
            if name not in split_names and self._find_nested(directory / name)
        ]
        if not splits or (other_names and self._is_ground_truth_unsplit):
            return None
        # Next to cat/ and dog/, train/ is a class, unless it has a label directory.
        is_dataset = any(item.path.name.lower() in _LABEL_DIRECTORIES for item in splits.values())
        is_only_train = set(map(classify_split, splits)) == {"train"}
        if other_names and is_only_train and not (requested or is_dataset):
            return None
        is_yolo = any(
            item.suffix == ".txt" and "labels" in item.path.parts[-2:] for item in splits.values()
        )
        split = self._choose_split(list(splits), requested, directory, "val" if is_yolo else "test")
        return splits[split]._replace(split=split)

    def _find_nested(self, directory: Path) -> LabelLocation | None:
        """Find per-image files or Parquet parts in subdirectories of any name."""
        counts: Counter[str] = Counter()
        for prefix, _ in walk_directories(directory):
            for suffix, names in self._list_candidates(directory / prefix).items():
                first_path = directory / prefix / names[0]
                if suffix == ".parquet" or not _is_multi_image_file(first_path, suffix):
                    counts[suffix] += len(names)
        if counts:
            return LabelLocation(directory, counts.most_common(1)[0][0])
        if self.is_detections and list_directory(directory) == ([], {".txt": ["classes.txt"]}):
            return LabelLocation(directory, ".txt")
        return None

    def _list_candidates(self, directory: Path) -> dict[str, list[str]]:
        """List the files directly in `directory` that may contain labels, by suffix."""
        if _SENSOR_DIRECTORY.fullmatch(f"{directory.parent.name}/{directory.name}"):
            return {}
        candidates = {suffix: self._select_files(directory, suffix) for suffix in self.suffixes}
        return {suffix: names for suffix, names in candidates.items() if names}

    def _select_files(self, directory: Path, suffix: str) -> list[str]:
        def is_candidate(name: str) -> bool:
            if suffix in _TABLE_SUFFIXES and self.options.columns is not None:
                return True  # Its header is absent, or has names that only `columns` explains.
            path = directory / name
            return _may_contain_labels(path, suffix) and not self._is_run_metadata(path, suffix)

        names = list_directory(directory).files.get(suffix, [])
        names = list(dropwhile(lambda name: not is_candidate(name), names))
        if names and _is_multi_image_file(directory / names[0], suffix):
            return list(filter(is_candidate, names))
        # One per-image file determines the structure, so the others need not be opened.
        if suffix != ".txt":
            return names
        # Fast path: most image names end in a digit, and no note does.
        return [
            name for name in names if name[-5].isdigit() or not is_note(name[:-4], directory / name)
        ]

    def _is_run_metadata(self, path: Path, suffix: str) -> bool:
        """Test whether a file is a run's log or metrics table, next to its label directory."""
        siblings = [
            path.with_name(name)
            for name in list_directory(path.parent).directories
            if name.lower() in _LABEL_DIRECTORIES or is_split_directory(name)
        ]
        if not siblings or path.stem in self._image_stems:
            return False
        labels = next((item for item in siblings if item.name.lower() in _LABEL_DIRECTORIES), None)
        if suffix != ".txt":
            return bool(labels) and not _contains_labels(path, suffix, self.is_detections)
        # A file that is not named after an image does not belong to the detections in `labels`.
        has_other_labels = labels and self._image_stems and list_files(labels, (".txt",))
        return bool(has_other_labels) or is_log(path, siblings)

    def _are_in_image_names(self, directory: Path, names: list[str]) -> bool:
        """Test whether the subdirectories are part of the image names, as in train/1 and val/1."""
        prefixes = {name.partition("/")[0] for name in self.options.images_in_directories}
        return not prefixes.isdisjoint(names) and not any(
            self._find_nested(directory / name) for name in names if name not in prefixes
        )

    def _choose_split(
        self, splits: list[str], requested: str | None, directory: Path, default: str = "test"
    ) -> str:
        if self._is_ground_truth_unsplit and len(splits) > 1:
            raise InputError(
                f"{directory} contains the splits {format_list(splits)}, but the ground truth has "
                "none. Pass one split's detections, or move them all into one directory"
            )
        register_splits(splits)
        ground_truth = self.options.ground_truth
        ground_truth_split = None if ground_truth is None else ground_truth.split
        same_split = ground_truth_split and find_split(splits, ground_truth_split)
        return same_split or choose_split(splits, requested, directory, default)

    @cached_property
    def _image_stems(self) -> set[str]:
        ground_truth = self.options.ground_truth
        return set() if ground_truth is None else collect_image_stems(ground_truth)

    @property
    def _is_ground_truth_unsplit(self) -> bool:
        return self.options.ground_truth is not None and self.options.ground_truth.split is None


def _is_multi_image_file(path: Path, suffix: str) -> bool:
    if suffix == ".txt":  # Every text format reads a directory.
        return False
    best, _ = rate_formats(SourceSample(path, suffix))
    return best is None or Trait.FILE_PER_IMAGE not in best.traits


def _may_contain_labels(path: Path, suffix: str) -> bool:
    if suffix == ".txt":
        # In a dataset root, text without numeric rows is a note, whatever its name.
        is_prose = (
            list_directory(path.parent).directories
            and read_head(path).strip()
            and not sample_rows([str(path)])
        )
        return not is_prose and not is_note(path.stem, path)
    sample = SourceSample(path, suffix)
    if suffix in _TABLE_SUFFIXES and (is_kaggle(sample.head) or find_table_header(sample.head)):
        return not is_image_labels(sample.head)
    # JSON and CSV files have many other uses, so their suffix is not sufficient.
    is_general_purpose = suffix in (".json", *_TABLE_SUFFIXES)
    return rate_formats(sample)[1] > (Confidence.LOW if is_general_purpose else Confidence.NONE)


def _contains_labels(path: Path, suffix: str, is_detections: bool) -> bool:
    """Test whether the start of a file has boxes, with scores if `is_detections`."""
    if suffix == ".txt":
        return contains_boxes(path)
    if suffix not in (".xml", ".json", *_TABLE_SUFFIXES):
        return _may_contain_labels(path, suffix)
    head = read_head(path).replace("\0", "")  # Without the null bytes, UTF-16 matches too.
    if suffix == ".xml":
        has_boxes = re.search(r"(?i)<(?:bndbox|box |polygon )", head) is not None
    elif suffix == ".json":
        keys = r'"(?:bbox|segmentation|keypoints|points|file_name|from_name)"\s*:'
        has_boxes = _may_contain_labels(path, suffix) and re.search(keys, head) is not None
    elif is_kaggle(head):
        return is_detections
    else:
        header = find_table_header(head)
        roles = group_columns_by_role(header.column_names) if header else {}
        has_boxes = not {"xmin", "x0", "x", "cx", "box"}.isdisjoint(roles)
    has_scores = re.search(r"(?i)score|conf|prob", head) is not None
    if is_detections:
        return has_boxes and has_scores
    return has_boxes and not (has_scores and head.lstrip().startswith("["))


def check_text_directory(directory: Path) -> None:
    """Reject a directory of ground truth text files that also has other per-image labels."""
    _check_one_format(LabelLocation(directory, ".txt"), is_detections=False, include_exports=False)


def _check_one_format(
    location: LabelLocation, *, is_detections: bool, include_exports: bool
) -> None:
    """Reject label files of another suffix, which reading `location` would omit.

    A file with the stem of a selected file has the same labels in another format, and is allowed.
    `include_exports` also rejects a multi-image file that is directly in the directory.
    """
    path, suffix = location.path, location.suffix
    directory = path if path.is_dir() else path.parent
    listings = list(walk_directories(path)) if path.is_dir() else [("", list_directory(directory))]
    other_files = [
        (prefix, name, other_suffix)
        for prefix, entries in listings
        for other_suffix in LABEL_SUFFIXES
        if other_suffix != suffix
        for name in entries.files.get(other_suffix, ())
    ]
    if not other_files:
        return
    stems = {
        name[: -len(suffix)] for _, entries in listings for name in entries.files.get(suffix, ())
    }
    for prefix, name, other_suffix in other_files:
        if name[: -len(other_suffix)] in stems:
            continue
        other_path = directory / prefix / name
        if _contains_labels(other_path, other_suffix, is_detections) and (
            (include_exports and not prefix) or not _is_multi_image_file(other_path, other_suffix)
        ):
            raise InputError(
                f"{directory} contains labels in two formats: reading its {suffix} files would "
                f"omit {prefix}{name}. Keep one format in the directory, pass a file's path, or "
                f"set {format_option('format' if is_detections else 'gt_format')}"
            )


def _check_one_detector(source: Path, location: LabelLocation) -> None:
    """Reject a second detector's files, which reading `location` would omit or merge."""
    path = location.path
    if location.suffix == ".parquet" and path.is_dir():
        check_parquet_parts(path)
    # With save_json and save_txt, Ultralytics and YOLOv5 write the same detections twice.
    elif path.parent == source and path.is_file() and not path.name.endswith("predictions.json"):
        for name in list_files(source, LABEL_SUFFIXES):
            other_path = source / name
            if "/" in name and _contains_labels(other_path, other_path.suffix.lower(), True):
                raise build_two_detectors_error(source, path.name, name)

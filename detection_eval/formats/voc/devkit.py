"""The VOC devkit's results: one file per class, with rows of `image score box`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from detection_eval.data.catalogs import Images, factorize_classes, fold_name
from detection_eval.data.tables import Detections
from detection_eval.exceptions import InputError, format_list
from detection_eval.formats.base import ReadOptions, SourceSample, register_splits
from detection_eval.formats.common.file_filters import collect_image_stems, list_label_files
from detection_eval.formats.common.sniffing import contains_boxes
from detection_eval.geometry.boxes import BOX_FIELDS, get_coordinate_order
lazy from detection_eval.formats.common.text_parser import check_score_is_first, read_keyed_rows

# comp4_det_test_cat, comp3-1234_det_val_cat, comp4_<salt>_det_test_cat, det_test_cat
_FILE_NAME = re.compile(r"(?:comp\d.*?_)?det_(?P<split>[^_]+)_(?P<name>.+)", re.IGNORECASE)


def read_detections(source: Path, options: ReadOptions) -> Detections:
    ground_truth_split = None if options.ground_truth is None else options.ground_truth.split
    files = _select_run(source, options.split or ground_truth_split)
    box_format = options.box_format or "xyxy"
    fields = ("image", "score", *BOX_FIELDS[get_coordinate_order(box_format)])
    rows = read_keyed_rows(list(files.values()), fields)
    if options.format is None:
        is_devkit = any(_FILE_NAME.fullmatch(Path(path).stem) for path in files.values())
        check_score_is_first(
            rows.numbers, rows.locations, box_format, source, "devkit", is_order_fixed=is_devkit
        )
    classes, label = factorize_classes(list(files), rows.locations.file)
    return Detections(
        images=Images.from_files(rows.keys),
        classes=classes,
        image=rows.key,
        label=label,
        coordinates=np.ascontiguousarray(rows.numbers[:, 1:]),
        score=rows.numbers[:, 0].copy(),
        box_format=box_format,
        source=str(source),
        locate=rows.locations,
    )


def has_class_files(sample: SourceSample) -> bool:
    """Test whether text files of detections are named after classes instead of images."""
    if not sample.is_detections:
        return False
    stems = [key.rpartition("/")[2] for key in sample.text_files]
    if (ground_truth := sample.options.ground_truth) is None:
        return any(map(_FILE_NAME.fullmatch, stems))
    if not set(ground_truth.images.ids).isdisjoint(stems):
        return False
    classes = ground_truth.classes
    names = set() if classes.is_numeric else set(map(fold_name, classes.names))
    has_class_stem = any(_FILE_NAME.fullmatch(stem) or fold_name(stem) in names for stem in stems)
    return has_class_stem and collect_image_stems(ground_truth).isdisjoint(stems)


def add_bare_class_files(
    prefixed_files: dict[str, str], other_files: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """Return paths by class name. Next to `prefixed_files`, `dog.txt` counts if it has boxes."""
    files = dict(prefixed_files)
    for name, path in other_files:
        if (not prefixed_files or contains_boxes(path)) and files.setdefault(name, path) != path:
            raise InputError(f"{path} and {files[name]} are for the same class; keep one")
    return files


def _select_run(source: Path, split: str | None) -> dict[str, str]:
    """Return one run's paths by class name. `source` may contain the runs of several splits."""
    runs: dict[str, dict[str, str]] = defaultdict(dict)
    other_files = []
    split_prefix = f"{split}_".lower() if split else None
    for key, path in list_label_files(source).items():
        directory, _, stem = key.rpartition("/")
        if match := _FILE_NAME.fullmatch(stem):
            register_splits([match["split"]])
            offset = match.start("name")
            if split_prefix and stem[match.start("split") :].lower().startswith(split_prefix):
                offset = match.start("split") + len(split_prefix)  # It may contain underscores.
            runs[f"{directory}/{stem[:offset]}".lstrip("/")][stem[offset:]] = path
        else:
            other_files.append((stem, path))
    selected = [run for run in runs if run.lower().endswith(f"det_{split_prefix}")] or list(runs)
    files = {name: path for run in selected for name, path in runs[run].items()}
    # py-faster-rcnn may salt each file separately, so the salt does not identify a run.
    unsalted = {re.sub(r"(?i)(comp\d)[^/]*?_(?=det_)", r"\1_", run) for run in selected}
    if len(unsalted) > 1 or len(files) < sum(len(runs[run]) for run in selected):
        raise InputError(
            f"{source} contains the results of several runs ({format_list(selected)}). "
            "Pass a directory with one run or, if the runs are for different splits, "
            "set split (--split)"
        )
    return add_bare_class_files(files, other_files)

"""`check`: validate annotations, detections, class names and image files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from detection_eval._utils.arrays import Array, Ints
from detection_eval._utils.sorting import argsort_descending, argsort_stable
from detection_eval._utils.text_tables import Column, TableDisplay, TextTable
from detection_eval.data.alignment import align_tables
from detection_eval.data.catalogs import fold_name
from detection_eval.data.image_files import (
    find_image_files,
    find_voc_image_directory,
    list_image_files,
)
from detection_eval.data.selection_record import NO_SELECTION, Selection
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.data.units import convert_to_pixels
from detection_eval.engine.candidates import GroupedRows, create_geometry, find_candidate_pairs
from detection_eval.evaluation.diagnostics import find_causes
from detection_eval.evaluation.geometry_selection import convert_shapes
from detection_eval.evaluation.inputs import load_inputs
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.evaluation.statistics import compute_statistics
from detection_eval.exceptions import format_count, format_value
from detection_eval.protocol.definition import Protocol

from .inputs import resolve_inputs

_DUPLICATE_IOU = 0.95  # Distinct objects rarely overlap this much.
_MAX_EXAMPLES = 3
_DIAGNOSTIC_SAMPLE_SIZE = 5000  # Objects. Enough to detect two swapped classes among many.
_PIXEL_TOLERANCE = 2.0  # Annotation tools index pixels from 0 or 1, and round.
_NORMALIZED_TOLERANCE = 0.01
# Short names often differ by one letter, and the cost is quadratic in a name's length.
_TYPO_NAME_LENGTHS = range(5, 101)
_TYPO_FREQUENCY_RATIO = 10  # A typo is much rarer than the correct name.


class Finding(NamedTuple):
    """One type of defect in the data.

    Attributes
    ----------
    kind : str
        A stable identifier, such as "duplicate-objects".
    level : {"problem", "note"}
        A problem can distort a metric. A note is often harmless.
    occurrences : int
        The number of affected items.
    message : str
        A description of the defect.
    examples : tuple of str
        Up to three affected items.
    """

    kind: str
    level: str
    occurrences: int
    message: str
    examples: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(TableDisplay):
    """The defects in a dataset and its detections.

    Attributes
    ----------
    findings : tuple of Finding
        Problems first, then notes.
    images, objects : int
        The numbers of images and objects that were checked.
    detections : int or None
        The number of detections, or None if only the ground truth was checked.
    warnings : tuple of str
        The warnings from reading the inputs.
    selection : Selection
        The images, classes and objects that were selected. It is false if all were.
    """

    findings: tuple[Finding, ...]
    images: int
    objects: int
    detections: int | None
    warnings: tuple[str, ...]
    selection: Selection = NO_SELECTION

    @property
    def passed(self) -> bool:
        """Whether no finding has the level "problem"."""
        return all(finding.level != "problem" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        return {
            "passed": self.passed,
            "images": self.images,
            "objects": self.objects,
            "detections": self.detections,
            "findings": [
                {"kind": kind, "level": level, "count": n, "message": text, "examples": [*examples]}
                for kind, level, n, text, examples in self.findings
            ],
            "selection": self.selection.to_dict() or None,
            "warnings": list(self.warnings),
        }

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""
        counts = {"image": self.images, "object": self.objects, "detection": self.detections}
        scope = ", ".join(format_count(n, noun) for noun, n in counts.items() if n is not None)
        problem_count = sum(finding.level == "problem" for finding in self.findings)
        verdict = format_count(problem_count, "problem") if problem_count else "no problem"
        selection = f" Selection: {self.selection.describe()}." if self.selection else ""
        summary = TextTable(
            [Column("finding"), Column("level"), Column("count", ",d")],
            [finding[:3] for finding in self.findings],
            title=[f"Checked {scope}: {verdict}.{selection}"],
        )
        details = (
            TextTable([], [], title=[f"{kind}: {message}", *(f"  {each}" for each in examples)])
            for kind, _, _, message, examples in self.findings
        )
        return [summary, *details]


@document_options(EvaluateOptions)
def check(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    **options: Unpack[EvaluateOptions],
) -> Check:
    """Find defects in the annotations and, optionally, in the detections.

    It finds duplicate, empty and out-of-bounds boxes, similar class names, missing image files,
    and detections in the wrong box format, scale or class order.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or a `Result`, which also provides the detections.
    detections : path, Detections or loaded data, optional
        The detections as in `evaluate`. Omit them to check only the ground truth.
    protocol : str or Protocol, optional
        Default: the protocol of the `Result`, or that of the ground truth's format.
    **options

    Returns
    -------
    Check

    Raises
    ------
    InputError
        If an input cannot be read or an option is invalid, as in `evaluate`.

    Examples
    --------
    >>> import detection_eval as de
    >>> ground_truth = de.GroundTruth.from_arrays(["a", "a"], ["cat"] * 2, [[10, 10, 60, 60]] * 2)
    >>> [finding.kind for finding in de.check(ground_truth).findings]
    ['duplicate-objects']
    """
    if detections is None and not isinstance(truth, Result):
        ground_truth, detectors, protocol = load_inputs(truth, [], protocol, options)
    else:
        ground_truth, detectors, protocol = resolve_inputs(
            truth, detections, protocol, options, allow_synonyms=True
        )
    findings = [*_check_image_files(ground_truth)]
    if detectors:
        ground_truth, table = align_tables(ground_truth, detectors[0])
    else:
        ground_truth, table = convert_to_pixels(ground_truth), None
    findings += _check_duplicate_objects(ground_truth, protocol)
    findings += _check_box_extents(ground_truth)
    labels = np.union1d(ground_truth.label, (table or ground_truth).label)
    findings += _check_class_names(ground_truth, labels)
    if table is not None:
        findings += _check_detections(ground_truth, table, protocol)
    return Check(
        findings=tuple(sorted(findings, key=lambda finding: finding.level != "problem")),
        images=len(ground_truth.images),
        objects=len(ground_truth),
        detections=None if table is None else len(table),
        warnings=(*ground_truth.warnings, *(() if table is None else table.warnings)),
        selection=ground_truth.selection,
    )


def _report(
    kind: str,
    level: str,
    message: str,
    items: Sequence[Any] | Array,
    format_item: Callable[[Any], str],
) -> Iterator[Finding]:
    """Yield one finding for all `items`, unless there are none."""
    if len(items):
        examples = tuple(map(format_item, items[:_MAX_EXAMPLES]))
        yield Finding(kind, level, len(items), message, examples)


def _report_rows(
    kind: str, level: str, message: str, rows: Ints, table: Table
) -> Iterator[Finding]:
    def format_row(row: int) -> str:
        name, label = table.images.get_name(table.image[row]), table.classes.names[table.label[row]]
        return f"{name}: {label} [{', '.join(f'{value:g}' for value in table.coordinates[row])}]"

    return _report(kind, level, message, rows, format_row)


def _check_box_extents(table: Table) -> Iterator[Finding]:
    """Report empty and out-of-bounds boxes. A detection may extend beyond its image."""
    is_ground_truth = isinstance(table, GroundTruth)
    noun, level = ("object", "problem") if is_ground_truth else ("detection", "note")
    top_left, bottom_right = np.hsplit(table.boxes, 2)
    rows = np.flatnonzero((bottom_right <= top_left).any(axis=1))
    message = f"{noun.title()}s with no width or no height."
    yield from _report_rows(f"empty-{noun}s", level, message, rows, table)

    sizes: Array = np.ones((len(table), 2))
    tolerance = _NORMALIZED_TOLERANCE
    if not table.is_normalized:
        image_sizes, tolerance = table.images.sizes, _PIXEL_TOLERANCE
        sizes = sizes * np.nan if image_sizes is None else image_sizes.take(table.image, axis=0)
    if is_ground_truth:
        is_outside = (top_left < -tolerance) | (bottom_right > sizes + tolerance)
        message = "Objects that extend beyond their image. Check the boxes and the image sizes."
    else:
        is_outside = (bottom_right < -tolerance) | (top_left > sizes + tolerance)
        message = "Detections that are entirely outside their image."
    rows = np.flatnonzero(is_outside.any(axis=1))
    yield from _report_rows(f"outside-{noun}s", level, message, rows, table)


def _check_duplicate_objects(ground_truth: GroundTruth, protocol: Protocol) -> Iterator[Finding]:
    # Two keypoint annotations of one person differ more than their boxes do.
    geometry = "box" if protocol.geometry == "keypoints" else protocol.geometry
    table, _ = convert_shapes(ground_truth, ground_truth, geometry)
    overlap_protocol = Protocol(iou=(_DUPLICATE_IOU,), inclusive_pixels=False).replace(
        geometry=geometry
    )
    rows = argsort_stable(table.image)
    if table.crowd is not None and protocol.crowd in ("region", "difficult"):
        rows = rows[~table.crowd.take(rows)]  # An ignored crowd is never a false negative.
    groups = GroupedRows(rows, table.image.take(rows))
    pairs = find_candidate_pairs(
        create_geometry(table, table, overlap_protocol), groups, groups, _DUPLICATE_IOU
    )
    first, second = rows.take(pairs.object), rows.take(pairs.detection)
    is_same_class = table.label.take(first) == table.label.take(second)
    message = f"Objects that duplicate another (IoU {_DUPLICATE_IOU} or more), which lowers recall."
    rows = np.unique(second[(second > first) & is_same_class])
    yield from _report_rows("duplicate-objects", "problem", message, rows, ground_truth)
    message = "Objects that coincide with an object of another class."
    rows = np.unique(second[(second > first) & ~is_same_class])
    yield from _report_rows("conflicting-objects", "note", message, rows, ground_truth)


def _check_class_names(ground_truth: GroundTruth, labels: Ints) -> Iterator[Finding]:
    """Report names that are equal after normalization, and rare names one edit from a common one.

    Only the classes in `labels` are compared, since a large vocabulary has many similar names.
    """
    names = [ground_truth.classes.names[label] for label in labels]
    counts = np.bincount(ground_truth.label, minlength=len(ground_truth.classes))[labels]
    keys = [re.sub(r"(?<!\d)[\s_.-]+|[\s_.-]+(?!\d)", "", fold_name(name)) for name in names]
    keys = [re.sub(r"(?<=\w\w\w)s$", "", key) for key in keys]
    # Symmetric deletion: names that are one edit apart are equal once each may drop a letter.
    indices_by_variant = defaultdict(set)
    for index, key in enumerate(keys):
        indices_by_variant[key].add(index)
        for offset, character in enumerate(key if len(key) in _TYPO_NAME_LENGTHS else ""):
            if character.isalpha():
                indices_by_variant[key[:offset] + key[offset + 1 :]].add(index)
    pairs = {pair for each in indices_by_variant.values() for pair in combinations(sorted(each), 2)}
    equivalents = sorted((a, b) for a, b in pairs if keys[a] == keys[b])
    typos = sorted(
        (a, b)
        for a, b in pairs.difference(equivalents)
        if max(counts[a], counts[b]) >= max(_TYPO_FREQUENCY_RATIO * min(counts[a], counts[b]), 1)
    )

    def format_pair(pair: tuple[int, int]) -> str:
        return " and ".join(
            f"{format_value(names[index])} ({format_count(counts[index], 'object')})"
            for index in pair
        )

    message = "Separate classes whose names differ only in case, punctuation or a plural."
    yield from _report("similar-names", "problem", message, equivalents, format_pair)
    message = "Class names that differ by one letter, of which one is rare and may be a typo."
    yield from _report("misspelt-names", "note", message, typos, format_pair)


def _check_image_files(ground_truth: GroundTruth) -> Iterator[Finding]:
    """Compare the annotated images with the files in the image directory, if there is one."""
    images = ground_truth.images
    directory = images.directory or find_voc_image_directory(Path(ground_truth.source))
    if directory is None:
        return
    directory = Path(directory)
    paths = find_image_files(replace(images, directory=str(directory)))
    missing = [index for index, path in enumerate(paths) if path is None]
    message = f"Annotated images with no file, or several, in {directory}."
    yield from _report("missing-images", "problem", message, missing, images.get_name)
    if ground_truth.split is None:
        annotated = {Path(path) for path in paths if path}
        files = [name for name in list_image_files(directory) if directory / name not in annotated]
        level = "problem" if images.is_complete else "note"
        yield from _report("missing-labels", level, "Image files with no annotations.", files, str)


def _check_detections(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> Iterator[Finding]:
    for cause in find_causes(ground_truth, detections, _DIAGNOSTIC_SAMPLE_SIZE):
        yield Finding(f"wrong-{cause.kind}", "problem", 1, cause.message)
    rows = _find_duplicate_detections(detections)
    message = "Detections that duplicate another exactly, as when results are written twice."
    yield from _report_rows("duplicate-detections", "problem", message, rows, detections)
    yield from _check_box_extents(detections)

    def format_class(label: int) -> str:
        return format_value(ground_truth.classes.names[label])

    labels = np.setdiff1d(detections.label, ground_truth.label)
    message = "Classes with detections but no objects."
    yield from _report("unlabelled-classes", "note", message, labels, format_class)
    labels = np.setdiff1d(ground_truth.label, detections.label)
    message = "Classes with objects but no detections, whose AP is 0."
    yield from _report("undetected-classes", "note", message, labels, format_class)
    images = np.setdiff1d(ground_truth.image, detections.image)
    level, message = "note", "Images with objects but no detection."
    if compute_statistics(ground_truth, detections, protocol).skipped_image_count:
        level, message = "problem", f"{message} The detector seems to have skipped them."
    yield from _report("undetected-images", level, message, images, ground_truth.images.get_name)


def _find_duplicate_detections(detections: Detections) -> Ints:
    group_ids = detections.image.astype(np.int64) * len(detections.classes) + detections.label
    # Only rows with the same group and score can be equal, and those are usually few.
    order = argsort_descending(group_ids, detections.score)
    ties = np.flatnonzero(
        (np.diff(group_ids[order]) == 0) & (np.diff(detections.score[order]) == 0)
    )
    rows = np.sort(order[np.union1d(ties, ties + 1)])
    values = np.column_stack(
        [group_ids[rows], detections.score[rows], detections.coordinates[rows]]
    )
    return np.delete(rows, np.unique(values, axis=0, return_index=True)[1])

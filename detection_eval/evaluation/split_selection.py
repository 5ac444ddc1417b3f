"""Select the ground-truth split whose images the detections belong to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from detection_eval.data.image_alignment import align_images
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.exceptions import InputError, format_list, format_value
from detection_eval.formats.base import ALL_IMAGES, classify_split, find_split, record_splits

# A run over an entire split leaves few of its images without a detection. At this intersection
# over union of the two image sets, the split is preferred to one that merely contains the images.
_CLOSE_OVERLAP = 0.9
# After the default. Training splits are the largest and the least often scored.
_READ_ORDER = {"val": 0, "test": 1, None: 2, "train": 3, "trainval": 4}


class _Fit(NamedTuple):
    """How one detector's images relate to one split's."""

    overlap: float
    has_unknown_images: bool
    """YOLO labels without image files allow detections on images that they do not list."""


class _Candidate(NamedTuple):
    ground_truth: GroundTruth
    fits: list[_Fit | InputError | None]
    """For each detector: its fit, the reason that it has none, or None if it has no rows."""

    def is_fitting(self, min_overlap: float) -> bool:
        """Return whether the split lists the images of every detector, with `min_overlap`."""
        return all(
            fit is None
            or (isinstance(fit, _Fit) and not fit.has_unknown_images and fit.overlap >= min_overlap)
            for fit in self.fits
        )


def select_split(
    read_ground_truth: Callable[[str | None], GroundTruth],
    read_detectors: Callable[[str | None], Sequence[Detections]],
) -> str | None:
    """Return the split that the detections select, as the argument for both readers.

    None stands for the format's default, which wins a tie. No other split is read if the
    detections cover the default. The readers should cache their results.
    """
    splits: set[str] = set()
    errors: dict[str | None, InputError] = {}
    candidates: dict[str | None, _Candidate] = {}
    try:
        with record_splits(splits):
            splits.discard(read_ground_truth(None).split or "")
    except InputError as error:
        if len(splits) < 2:
            raise
        errors[None] = error
    if not splits:
        return None

    def read_candidate(split: str | None) -> None:
        try:
            ground_truth = read_ground_truth(split)
            fits = [_compute_fit(ground_truth, table) for table in read_detectors(split)]
            candidates[split] = _Candidate(ground_truth, fits)
        except InputError as error:
            errors[split] = error

    # Detections may name their split, as in comp4_det_val_cat.txt or a subdirectory val.
    declared: set[str] = set()
    if not errors:
        with record_splits(declared):
            read_candidate(None)
        if len(declared) == 1 and not find_split(declared, read_ground_truth(None).split or ""):
            if split := find_split(splits, declared.pop()):
                read_candidate(split)
            if split and split in candidates and candidates[split].is_fitting(0):
                return split

    for split in sorted(splits, key=lambda s: (s == ALL_IMAGES, _READ_ORDER[classify_split(s)], s)):
        # A split that lists every image rules out the training splits, which are slow to read.
        is_training = split == ALL_IMAGES or classify_split(split) in ("train", "trainval")
        if any(
            candidate.is_fitting(0 if is_training else _CLOSE_OVERLAP)
            for name, candidate in candidates.items()
            if name is None or classify_split(name) in ("val", "test")
        ):
            break
        read_candidate(split)
    return _select_candidate(candidates, errors, read_detectors)


def _compute_fit(ground_truth: GroundTruth, detections: Detections) -> _Fit | InputError | None:
    if not len(detections):
        return None
    try:
        extended, aligned = align_images(ground_truth, detections)
    except InputError as error:
        return error
    is_detected = np.zeros(len(extended.images), bool)
    is_detected[aligned.image] = True
    image_count = len(ground_truth.images)
    return _Fit(is_detected[:image_count].sum() / len(is_detected), len(is_detected) > image_count)


def _select_candidate(
    candidates: dict[str | None, _Candidate],
    errors: dict[str | None, InputError],
    read_detectors: Callable[[str | None], Sequence[Detections]],
) -> str | None:
    """Select from `candidates`, in order of preference. `errors` are the unreadable splits."""
    if not candidates:
        raise next(iter(errors.values()))
    first_split, first = next(iter(candidates.items()))
    source = first.ground_truth.source
    splits_by_source = {}
    for index, detections in enumerate(read_detectors(first_split)):
        overlaps = {
            split: fit.overlap
            for split, candidate in candidates.items()
            if isinstance(fit := candidate.fits[index], _Fit)
        }
        close = [split for split, overlap in overlaps.items() if overlap >= _CLOSE_OVERLAP]
        # One misplaced detection must not add every other split's objects as false negatives.
        if splits := close or [split for split in overlaps if split != ALL_IMAGES]:
            splits_by_source[index, detections.source] = splits
        elif isinstance(error := first.fits[index], InputError):
            raise errors.get(None) or _extend_error(error, candidates, errors, list(overlaps))
    if not splits_by_source and None in errors:
        raise errors[None]

    def format_names(splits: Sequence[str | None]) -> str:
        return format_list(candidates[split].ground_truth.split for split in splits)

    shared = [s for s in candidates if all(s in splits for splits in splits_by_source.values())]
    if not shared:
        details = "; ".join(
            f"{detection_source} fits {format_names(splits)}"
            for (_, detection_source), splits in splits_by_source.items()
        )
        raise InputError(
            f"the detectors were run on different splits of {source}: {details}. "
            "Score each by itself or, if all are for one split, set split (--split)"
        )
    if None in shared:
        return None
    for categories in (("val",), ("test",), (None, "train"), ("trainval",)):
        tied = [s for s in shared if s and s != ALL_IMAGES and classify_split(s) in categories]
        if len(tied) > 1:
            raise InputError(
                f"the detections fit several splits of {source}: {format_names(tied)}. "
                "Choose one with split (--split)"
            )
        if tied:
            return tied[0]
    return shared[0]


def _extend_error(
    error: InputError,
    candidates: dict[str | None, _Candidate],
    errors: dict[str | None, InputError],
    containing: list[str | None],
) -> InputError:
    """Add to the default split's `error` why no other split was selected."""
    if containing:
        return InputError(f"{error}. To score every image, set split (--split) to {ALL_IMAGES!r}")
    names = format_list(candidate.ground_truth.split for candidate in candidates.values())
    unreadable = "".join(
        f". Split {format_value(split)} failed: {e}" for split, e in errors.items()
    )
    return InputError(f"{error}. None of the splits {names} has all detected images{unreadable}")

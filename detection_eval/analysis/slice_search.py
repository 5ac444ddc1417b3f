"""`find_weak_slices`: the attribute values, and pairs of them, on which a detector is worse."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import Unpack

import numpy as np

from detection_eval._utils.arrays import Bools, Ints
from detection_eval.data.attributes import MISSING
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_count, format_list, format_option

from .inputs import require_map, resolve_result
from .resampling import validate_resampling
from .slice_keys import Edges, Keys, SliceKey, build_partition, parse_keys, resolve_keys
from .slice_results import Slices
from .slice_scoring import evaluate_partitions
from .slice_significance import build_observations, select_weak_slices

type Candidate = list[tuple[int, int]]
"""The index of each key of a slice, with the code of its value."""

# A smaller slice can hardly be significant, and would only tighten the correction for the others.
_MIN_IMAGE_COUNT = 5


@document_options(EvaluateOptions)
def find_weak_slices(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    search: Keys,
    bins: int | None = None,
    edges: Edges | None = None,
    confidence: float = 0.95,
    resamples: int = 200,
    seed: int = 0,
    **options: Unpack[EvaluateOptions],
) -> Slices:
    """Find the values and pairs of values on which a detector is significantly worse.

    Each slice is compared with the rest of the dataset, class by class, with images as the
    sampling unit. A slice that is weak only because it overlaps a reported one is omitted.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or a `Result`, which also provides the detections.
    detections : path, Detections or loaded data, optional
        The detections as in `evaluate`. Omit them if `truth` is a `Result`.
    protocol : str or Protocol, optional
        Default: the protocol of the `Result`, or that of the ground truth's format.
    search : str or list of str
        The attribute keys, as a list or separated by commas.
    bins : int, optional
        The number of quantile bins of each numeric key, as in `evaluate_slices`.
    edges : dict of str to list of float, optional
        The edges between the bins of a numeric key, as in `evaluate_slices`.
    confidence : float, default 0.95
        The confidence level of the intervals, in (0, 1). The test is one-sided: without a weak
        slice, the probability of reporting any is at most about `(1 - confidence) / 2`.
    resamples : int, default 200
        The number of random half-samples for the intervals, at least 20.
    seed : int, default 0
        The seed of the intervals. The search itself is deterministic.
    **options

    Returns
    -------
    Slices
        The significant slices by ascending `map_shared_classes`, each with a `p_value` that is
        adjusted for the number of slices tested. `slices` is empty if there is none.

    Raises
    ------
    InputError
        If an input or option is invalid, a key is unknown, or mAP is undefined.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate("datasets/shapes", "datasets/shapes/results/eager")
    >>> de.find_weak_slices(result, search="aspect_ratio,objects_per_image").slices
    ()
    """
    if not (names := parse_keys("search", search)):
        raise InputError(f"set {format_option('search')} to attribute keys, such as size")
    resampling = validate_resampling(confidence, resamples, seed)
    result = resolve_result(truth, detections, protocol, options, attribute_keys=names)
    require_map(result)
    keys, observations = resolve_keys([result], names, bins, edges), build_observations(result)
    columns = [_get_observation_codes(result, key) for key in keys]
    candidates = list(_list_candidates(columns, observations.image))

    def build_mask(candidate: Candidate) -> Bools:
        mask: Bools = np.logical_and.reduce([columns[index] == code for index, code in candidate])
        return mask

    significance = (1 - resampling.confidence) / 2
    weak = select_weak_slices(observations, candidates, build_mask, significance)
    partitions = [
        build_partition(result, [(keys[index], code) for index, code in candidate])
        for candidate, _ in weak
    ]
    scored = evaluate_partitions([result], partitions, resampling)
    slices = [replace(each, p_value=p) for each, (_, p) in zip(scored.slices, weak, strict=True)]
    slices.sort(key=lambda each: (each.map_shared_classes is None, each.map_shared_classes or 0))
    note = (
        f"Tested {format_count(len(candidates), 'slice')} of at least {_MIN_IMAGE_COUNT} images. "
        f"Significantly worse than the rest (adjusted p <= {significance:g}): "
        f"{len(slices) or 'none'}."
    )
    warnings = (*scored.warnings, *_describe_untested_keys(names, candidates))
    return replace(scored, slices=tuple(slices), notes=(note,), warnings=warnings)


def _get_observation_codes(result: Result, key: SliceKey) -> Ints:
    """Return the code of each row of `Observations`. False positives have no object attribute."""
    ground_truth, _, matches = result.evidence
    is_evaluated = matches.is_object_evaluated
    if key.is_image_level:
        return np.append(key.codes.take(ground_truth.image[is_evaluated]), key.codes)
    return np.append(key.codes[is_evaluated], np.full(len(ground_truth.images), MISSING))


def _list_candidates(columns: Sequence[Ints], images: Ints) -> Iterator[Candidate]:
    """Yield the testable single values, then the pairs, so that a tie selects the single value."""
    image_count = int(images.max()) + 1
    for indices in chain.from_iterable(combinations(range(len(columns)), n) for n in (1, 2)):
        codes = np.array([columns[index] for index in indices])
        rows = np.flatnonzero(codes.min(axis=0) != MISSING)
        shape = tuple(codes.max(axis=1) + 1)
        slice_ids = np.ravel_multi_index(tuple(codes.take(rows, axis=1)), shape)
        slice_image_ids = np.unique(slice_ids * image_count + images.take(rows))
        distinct_ids, image_counts = np.unique(slice_image_ids // image_count, return_counts=True)
        if len(distinct_ids) > 1:  # Otherwise there is no rest to compare with.
            testable_codes = np.unravel_index(distinct_ids[image_counts >= _MIN_IMAGE_COUNT], shape)
            for values in np.transpose(testable_codes).tolist():
                yield list(zip(indices, values, strict=True))


def _describe_untested_keys(names: Sequence[str], candidates: Sequence[Candidate]) -> list[str]:
    tested = {candidate[0][0] for candidate in candidates if len(candidate) == 1}
    if not (untested := [name for index, name in enumerate(names) if index not in tested]):
        return []
    return [
        f"Could not test {format_count(len(untested), 'key')} ({format_list(untested, 5)}): a key "
        f"needs two values, and one of them in at least {_MIN_IMAGE_COUNT} images."
    ]

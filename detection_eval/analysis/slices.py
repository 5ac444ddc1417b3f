"""`evaluate_slices`: the metrics for each value of some attributes."""

from dataclasses import replace
from typing import Unpack

from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_option
from detection_eval.protocol.fields import parse_boolean

from .inputs import align_results, evaluate_sources
from .resampling import validate_resampling
from .slice_keys import Edges, Keys, build_partitions, parse_keys, resolve_keys
from .slice_results import Slices
from .slice_scoring import evaluate_partitions


@document_options(EvaluateOptions)
def evaluate_slices(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | Result | None = None,
    protocol: ProtocolOption = None,
    *,
    by: Keys | None = None,
    detections_b: DetectionSource | None = None,
    bins: int | None = None,
    edges: Edges | None = None,
    per_image: bool = False,
    intervals: bool = True,
    confidence: float = 0.95,
    resamples: int = 200,
    seed: int = 0,
    **options: Unpack[EvaluateOptions],
) -> Slices:
    """Evaluate one or two detectors for each value, or combination of values, of attributes.

    A slice of images has the metrics that `evaluate` gives on those images. In a slice of objects
    the other objects are ignored, so their detections are not false positives.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or the `Result` of the first detector.
    detections : path, Detections, loaded data or Result, optional
        The detections as in `evaluate`. If `truth` is a `Result`, that of a second detector.
    protocol : str or Protocol, optional
        Default: the protocol of the results, or that of the ground truth's format.
    by : str or list of str
        The attribute keys, as a list or separated by commas. Required unless `per_image` is set.
    detections_b : path, Detections or loaded data, optional
        The detections of a second detector, for the paired difference in each slice.
    bins : int, optional
        The number of quantile bins for each numeric key with more values than that, or 0 for no
        binning. By default, a key with more than 10 values has 4 bins.
    edges : dict of str to list of float, optional
        The edges between the bins of a numeric key. A bin includes its lower edge.
    per_image : bool, default False
        Whether the tables and `to_dict` list each image's AP. `image_ap` is always available.
    intervals : bool, default True
        Whether to compute confidence intervals, which take most of the time.
    confidence : float, default 0.95
        The confidence level of each interval, in (0, 1).
    resamples : int, default 200
        The number of random half-samples of each slice's images, at least 20.
    seed : int, default 0
        The seed of the random sampling.
    **options

    Returns
    -------
    Slices
        The slices, ordered by their values. A missing value is a value of its own.

    Raises
    ------
    InputError
        If an input or option is invalid, a key is unknown, or mAP is undefined.

    Examples
    --------
    >>> import detection_eval as de
    >>> result = de.evaluate_slices("datasets/shapes", "datasets/shapes/results/eager", by="size")
    >>> [each.name for each in result.slices]
    ['size=small', 'size=medium']
    """
    names, per_image = parse_keys("by", by), parse_boolean(per_image)
    if not names and not per_image:
        raise InputError(f"set {format_option('by')} to attribute keys, such as size")
    resampling = validate_resampling(confidence, resamples, seed)
    has_intervals = parse_boolean(intervals) and bool(names)
    if not has_intervals and resampling != (0.95, 200, 0):
        raise InputError(
            f"{', '.join(map(format_option, resampling._fields))} apply only to the intervals of "
            "slices; remove them"
        )
    if isinstance(truth, Result) and detections_b is None:
        operands = [truth] if detections is None else [truth, detections]
        results = align_results(operands, protocol, options, attribute_keys=names)
    else:
        detectors = [detections] if detections_b is None else [detections, detections_b]
        results = evaluate_sources(truth, detectors, protocol, options, attribute_keys=names)
    keys = resolve_keys(results, names, bins, edges)
    partitions = build_partitions(results[0], keys) if keys else []
    result = evaluate_partitions(results, partitions, resampling if has_intervals else None)
    codes = {key.name: {value: code for code, value in enumerate(key.values)} for key in keys}
    ordered = sorted(result.slices, key=lambda each: [codes[n][each.attributes[n]] for n in names])
    return replace(result, slices=tuple(ordered), lists_images=per_image)

"""The `evaluate` function, which runs in this process or on a cluster."""

from typing import Unpack

from .evaluation.inputs import load_inputs
from .evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from .evaluation.pipeline import evaluate_tables
from .evaluation.result import Result
from .evaluation.threshold_sources import ThresholdSource, load_thresholds
lazy from .cluster import evaluate_on_cluster


@document_options(EvaluateOptions)
def evaluate(
    truth: GroundTruthSource,
    detections: DetectionSource,
    protocol: ProtocolOption = None,
    *,
    score: float | None = None,
    thresholds: ThresholdSource | None = None,
    cluster: object = None,
    **options: Unpack[EvaluateOptions],
) -> Result:
    """Compute average precision (AP) and recall of detections against the ground truth.

    Parameters
    ----------
    truth : path, GroundTruth, DataFrame or parsed COCO JSON
        The annotations: a dataset, a directory, a file or data in memory.
    detections : path, Detections, DataFrame or parsed COCO JSON
        The detector's output, with a confidence score for each detection.
    protocol : str or Protocol, optional
        A preset's name, such as "coco" or "voc2007", or a `Protocol`. Default: the standard
        protocol of the ground truth's format.
    score : float, optional
        Count TP, FP and FN, and so precision, recall and F1, at this confidence score threshold.
        AP and AR do not change. Default: count every detection.
    thresholds : path, Thresholds or dict of str to float, optional
        A score threshold for each class, in place of `score`: a file from `thresholds --save`,
        the result of `thresholds`, or a dict by class name.
    cluster : str or distributed.Client, optional
        Evaluate Parquet data on Dask: "local", a scheduler's address or a client.
    **options

    Returns
    -------
    Result
        mAP, per-class AP, counts, precision-recall curves and warnings.

    Raises
    ------
    InputError
        If an input is invalid or ambiguous, or an option is unknown or has no effect.

    Examples
    --------
    >>> from detection_eval import Detections, GroundTruth
    >>> ground_truth = GroundTruth.from_arrays(["a", "b"], ["cat", "cat"], [[10, 10, 60, 60]] * 2)
    >>> detections = Detections.from_arrays(["a"], ["cat"], [[12, 10, 60, 60]], [0.9])
    >>> evaluate(ground_truth, detections, "voc2012").map
    0.5
    >>> evaluate(ground_truth, detections, "voc2012", iou=0.99).map
    0.0
    """
    threshold_set = load_thresholds(score, thresholds)
    if cluster is not None:
        return evaluate_on_cluster(truth, detections, protocol, options, cluster, threshold_set)
    inputs = load_inputs(truth, [detections], protocol, options)
    result = evaluate_tables(inputs.ground_truth, inputs.detections[0], inputs.protocol)
    return result if threshold_set is None else result.apply_thresholds(threshold_set)

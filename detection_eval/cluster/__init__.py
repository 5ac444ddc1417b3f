"""Evaluate on a Dask cluster, with the validation, matching and AP code of a single process.

    validation   workers select the few rows on which validation and alignment depend
    selection    with selection options, workers return the few rows on which that stage depends
    matching     boxes are shuffled into buckets by image, and matched
    ranking      matches are shuffled into ranges of the ranking, counted and integrated

Every step is a pure task, so Dask can repeat the work of a lost worker.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from detection_eval.evaluation.result import Result
from detection_eval.evaluation.threshold_sources import ThresholdSet
from detection_eval.exceptions import InputError
from detection_eval.protocol.definition import Protocol

lazy from .client import open_client
lazy from .driver import evaluate_in_stages
lazy from .tasks import open_runner

__all__ = ["connect_cluster", "evaluate_on_cluster"]


def evaluate_on_cluster(
    ground_truth: Any,
    detections: Any,
    protocol: str | Protocol | None,
    options: Mapping[str, Any],
    cluster: Any,
    thresholds: ThresholdSet | None = None,
) -> Result:
    """Evaluate as `evaluate` does, and return a result without `evidence`.

    `cluster` is "local", a scheduler's address, or a `distributed.Client`, which stays open.
    """
    _require_dask()
    with open_runner(cluster) as runner:
        return evaluate_in_stages(runner, ground_truth, detections, protocol, options, thresholds)


def connect_cluster(cluster: Any) -> AbstractContextManager[Any]:
    """Open a client, so that several evaluations start or connect to the cluster only once."""
    _require_dask()
    return open_client(cluster)


def _require_dask() -> None:
    if not all(map(find_spec, ("dask", "distributed"))):
        raise InputError('cluster (--cluster) requires Dask: pip install "dask[distributed]"')

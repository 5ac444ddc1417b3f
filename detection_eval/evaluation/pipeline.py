"""From tables to a `Result`: match, rank, compute the scores and collect the warnings."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import compress

from detection_eval._utils.arrays import Bools, Ints
from detection_eval._utils.threads import run_concurrently
from detection_eval.data.catalogs import fold_name
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.engine.matching import match_detections
from detection_eval.engine.ranking import count_by_class, rank_detections, sort_detections
from detection_eval.engine.scores import Scores, compute_scores
from detection_eval.exceptions import format_list
from detection_eval.protocol.definition import Protocol

from .diagnostics import diagnose_low_ap
from .inputs import prepare_tables
from .result import Evidence, Result, compute_nan_mean
from .statistics import InputStatistics, compute_statistics, generate_warnings

# With fewer detections, starting a thread costs more than the sort that it would run.
_MIN_PARALLEL_DETECTIONS = 50_000
_MAX_LISTED_CLASSES = 20


def evaluate_tables(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> Result:
    """Prepare and evaluate two tables."""
    return match_and_score(*prepare_tables(ground_truth, detections, protocol), protocol)


def match_and_score(
    ground_truth: GroundTruth, detections: Detections, protocol: Protocol
) -> Result:
    """Evaluate two tables that `prepare_tables` returned."""
    # The sort does not depend on the matches, so it can use a core that matching leaves idle.
    match = partial(match_detections, ground_truth, detections, protocol)
    sort = partial(sort_detections, detections, protocol.ties)
    is_parallel = len(detections) > _MIN_PARALLEL_DETECTIONS
    matches, order = run_concurrently(match, sort) if is_parallel else (match(), sort())
    return score_matches(Evidence(ground_truth, detections, matches), protocol, order)


def score_matches(evidence: Evidence, protocol: Protocol, order: Ints | None = None) -> Result:
    """Compute the result from matches that were made under the protocol's matching fields.

    `order` is the return value of `sort_detections`, if the caller already has it.
    """
    ground_truth, detections, matches = evidence
    bit_layout = BitLayout(protocol)
    object_counts = count_by_class(
        ground_truth.label, matches.object_flags, bit_layout, len(ground_truth.classes)
    )
    if order is None:
        order = sort_detections(detections, protocol.ties)
    ranking = rank_detections(
        matches.pairs,
        matches.detection_flags,
        detections.label,
        detections.score,
        order,
        object_counts,
        bit_layout,
    )
    scores = compute_scores(ranking, bit_layout)
    statistics = compute_statistics(ground_truth, detections, protocol)
    return build_result(ground_truth, detections, scores, protocol, statistics, evidence=evidence)


def build_result(
    ground_truth: GroundTruth,
    detections: Detections,
    scores: Scores,
    protocol: Protocol,
    statistics: InputStatistics,
    *,
    evidence: Evidence | None = None,
    sampled_images: Bools | None = None,
) -> Result:
    """Run the diagnostics and build the result. Every interface ends here.

    A caller without `evidence` passes tables that hold only the rows of `sampled_images`, which
    it has selected with `sample_images`. `statistics` always cover the entire input.
    """
    lowest_iou_map = compute_nan_mean(scores.ap[0, 0])
    warnings = (
        *diagnose_low_ap(ground_truth, detections, lowest_iou_map, sampled_images),
        *ground_truth.warnings,
        *detections.warnings,
        *generate_warnings(statistics, protocol),
        *_generate_coverage_warnings(ground_truth, scores, protocol),
    )
    return Result(
        protocol=protocol,
        classes=ground_truth.classes.names,
        scores=scores,
        images=len(ground_truth.images),
        detections=int(statistics.detection_counts.sum()),
        split=ground_truth.split,
        selection=ground_truth.selection,
        class_groups=ground_truth.class_groups or {},
        warnings=warnings,
        skipped_image_count=statistics.skipped_image_count,
        match_data=evidence,
    )


def _generate_coverage_warnings(
    ground_truth: GroundTruth, scores: Scores, protocol: Protocol
) -> Iterator[str]:
    """Yield warnings about classes and area ranges that the metrics omit or split."""
    names = ground_truth.classes.names
    has_objects, has_detections = scores.objects[0] > 0, scores.false_positives[0, 0] > 0
    if not has_objects.any():
        yield "The ground truth has no object that counts, so mAP is undefined."
    if absent := list(compress(names, has_detections & ~has_objects)):
        is_skipped = protocol.empty_classes == "skip"
        effect = "have no AP and are excluded from mAP" if is_skipped else "count as AP 0"
        yield (
            f"Detected classes with no object in the ground truth {effect}: "
            f"{format_list(absent, _MAX_LISTED_CLASSES)}."
        )
    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[fold_name(name)].append(name)
    if similar := [name for group in names_by_key.values() if len(group) > 1 for name in group]:
        yield (
            "These classes differ only in letter case, and are evaluated separately: "
            f"{format_list(similar, _MAX_LISTED_CLASSES)}."
        )
    if ground_truth.is_normalized and protocol.size_ranges:
        yield (
            "Size ranges are undefined without image sizes. Set images (--images) to the image "
            "directory."
        )

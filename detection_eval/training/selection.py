"""Apply the selection options to an epoch, which may not contain every name that they use."""

from dataclasses import replace

import numpy as np

from detection_eval.data.tables import GroundTruth
from detection_eval.evaluation.class_options import resolve_class_list, resolve_class_map
from detection_eval.evaluation.image_list import find_listed_images
from detection_eval.evaluation.removal_check import check_removed_rows
from detection_eval.evaluation.selection_stage import SelectionRequest, select_rows
from detection_eval.exceptions import InputError, format_count
from detection_eval.protocol.definition import Protocol

from .options import EvaluatorConfig
from .state import BatchRecord, BatchRows, Epoch


def select_epoch(epoch: Epoch, request: SelectionRequest, protocol: Protocol) -> Epoch:
    """Run the selection stage. What matches nothing yet is a warning instead of an error."""
    tables = check_removed_rows(epoch.ground_truth, [epoch.detections], protocol)
    request = replace(request, attributes=None)  # `assemble_epoch` has attached them.
    images, is_agnostic = epoch.ground_truth.images, protocol.class_agnostic
    try:
        ground_truth, (detections,) = select_rows(*tables, request, class_agnostic=is_agnostic)
    except InputError as error:
        ground_truth, (detections,) = select_rows(
            *tables, request, is_strict=False, class_agnostic=is_agnostic
        )
        detections = detections.add_warning(
            f"Part of the selection matches nothing in the {format_count(len(images), 'image')} "
            f"received: {error}"
        )
    owner_ranks = epoch.owner_ranks
    if len(ground_truth.images) < len(images):
        selected_ids = set(ground_truth.images.ids)
        owner_ranks = owner_ranks[np.array([image_id in selected_ids for image_id in images.ids])]
    return Epoch(ground_truth, detections, owner_ranks)


def excludes_missing_images(request: SelectionRequest, ground_truth: GroundTruth) -> bool:
    """Return whether `request` would remove any image that `ground_truth` lacks."""
    if request.skip_undetected_images or not (listed := request.include_images):
        return request.skip_undetected_images
    is_listed = find_listed_images(ground_truth, listed, is_strict=False)
    return int(is_listed.sum()) == len(listed.entries)


def has_fixed_classes(record: BatchRecord, config: EvaluatorConfig) -> bool:
    """Return whether `record` shows that no later batch can add a class name."""
    if not _has_integer_labels(record.preds):
        return False
    if config.splits:
        return not config.splits[0].classes.is_numeric
    return config.names is not None and _has_integer_labels(record.targets)


def _has_integer_labels(rows: BatchRows) -> bool:
    labels = rows.columns["labels"]
    return len(labels) > 0 and labels.dtype != object


def check_class_names(config: EvaluatorConfig) -> None:
    """Reject a selected class that is in none of `truth`, `names` and `gt_names`."""
    request = config.selection
    names = [name for split in config.splits for name in split.classes.names]
    names += [*(config.gt_names or {}).values(), *(config.names or {}).values()]
    names = list(dict.fromkeys(names))
    class_map = resolve_class_map(request.class_map, names, is_strict=True)
    names = [class_map.get(name, name) for name in names]
    for keyword in ("include_classes", "exclude_classes"):
        resolve_class_list(keyword, getattr(request, keyword), names, class_map, is_strict=True)

"""Adapt `max_detections` to images that hold more objects than it admits detections."""

from collections.abc import Mapping

import numpy as np

from detection_eval._utils.arrays import Ints
from detection_eval.data.tables import GroundTruth
from detection_eval.protocol.definition import PRESETS, Protocol
from detection_eval.protocol.fields import NO_LIMIT
from detection_eval.protocol.presets import PRESET_DEFINITIONS


def count_dense_groups(ground_truth: GroundTruth, protocol: Protocol) -> Ints:
    """Return the object count of each group that exceeds the protocol's detection limit.

    A group is an image, or an image and a class, as `cap_per` says. Crowds need no detection.
    """
    limit = max(protocol.max_detections, default=NO_LIMIT)
    is_dense = np.bincount(ground_truth.image) > limit
    if not is_dense.any():
        return np.zeros(0, np.int64)
    mask = is_dense.take(ground_truth.image)
    if ground_truth.crowd is not None and protocol.crowd in ("region", "difficult"):
        mask &= ~ground_truth.crowd
    group_ids = ground_truth.image[mask].astype(np.int64)
    if protocol.cap_per == "class" and not protocol.class_agnostic:
        group_ids = group_ids * len(ground_truth.classes) + ground_truth.label[mask]
    counts = np.unique(group_ids, return_counts=True)[1]
    return counts[counts > limit]


def fit_detection_limit(protocol: Protocol, dense_counts: Ints, *, is_default: bool) -> Protocol:
    """Return the protocol with the limit that applies to groups of `dense_counts` objects.

    `is_default` means that the user chose neither a protocol nor `max_detections`. The limit is
    then lifted, since it would drop true positives; the lower limits still give their recalls.
    """
    if not dense_counts.size:
        return protocol
    if is_default:
        return protocol.replace(max_detections=(*protocol.max_detections, NO_LIMIT))
    preset = PRESET_DEFINITIONS.get(protocol.name)
    if preset and preset.raises_limit and not _has_custom_limit(protocol):
        return protocol.replace(max_detections=int(dense_counts.max()))
    return protocol


def fit_to_ground_truth(
    protocol: Protocol, ground_truth: GroundTruth, *, is_default: bool = False
) -> Protocol:
    """Apply `fit_detection_limit` where one table holds all objects."""
    dense_counts = count_dense_groups(ground_truth, protocol)
    return fit_detection_limit(protocol, dense_counts, is_default=is_default)


def has_default_limit(protocol: object, options: Mapping[str, object]) -> bool:
    """Return whether the user chose neither a protocol nor `max_detections`."""
    return protocol is None and "max_detections" not in options


def _has_custom_limit(protocol: Protocol) -> bool:
    return protocol.max_detections != PRESETS[protocol.name].max_detections

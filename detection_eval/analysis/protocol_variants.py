"""Compute mAP under many protocols, running each stage once for all protocols that share it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from detection_eval._utils.arrays import Floats, Ints
from detection_eval.data.tables import Detections, GroundTruth
from detection_eval.engine.average_precision import Curves
from detection_eval.engine.bitmasks import BitLayout
from detection_eval.engine.matching import POST_MATCHING_FIELDS, match_detections
from detection_eval.engine.ranking import count_by_class, rank_detections, sort_detections
from detection_eval.engine.scores import compute_ap
from detection_eval.evaluation.inputs import prepare_tables
from detection_eval.evaluation.pipeline import evaluate_tables
from detection_eval.evaluation.result import Evidence, compute_nan_mean
from detection_eval.geometry.boxes import BoxGeometry
from detection_eval.protocol.definition import PROTOCOL_FIELDS, Protocol

type FieldValues = Mapping[str, Any]

# IoU thresholds are matched independently, so one matching serves any subset of them.
_MATCHING_FIELDS = tuple(
    field for field in PROTOCOL_FIELDS if field not in ("iou", *POST_MATCHING_FIELDS)
)


class ProtocolVariants:
    """Evaluates changes to a base protocol on one pair of tables."""

    def __init__(
        self, ground_truth: GroundTruth, detections: Detections, protocol: Protocol
    ) -> None:
        self.result = evaluate_tables(ground_truth, detections, protocol)
        self._base_fields = {field: getattr(protocol, field) for field in PROTOCOL_FIELDS}
        self._inputs = ground_truth, detections
        self._tables = {_get_table_key(self._base_fields): self.result.evidence[:2]}
        self._orders: dict[tuple[Any, ...], Ints] = {}

    def compute_maps(self, changes: Sequence[FieldValues]) -> Floats:
        """Compute the mAP under each set of changes, or NaN where it is undefined."""
        variants, groups = list(map(self.get_effective_fields, changes)), defaultdict(list)
        for index, fields in enumerate(variants):
            groups[_get_table_key(fields), *map(fields.get, _MATCHING_FIELDS)].append(index)
        maps = np.empty(len(variants))
        for indices in groups.values():
            maps[indices] = self._score_group([variants[index] for index in indices])
        return maps

    def get_effective_fields(self, changes: FieldValues) -> dict[str, Any]:
        """Apply `changes`, and reset each field that has no effect on this data to its default."""
        fields = {**self._base_fields, **changes}
        fields["max_detections"] = limits = fields["max_detections"][-1:]
        inactive = ["grid"] if fields["scheme"] in ("approximated", "all-point") else []
        # The cached statistics describe the tables as the base protocol prepared them.
        if _get_table_key(fields) == _get_table_key(self._base_fields):
            min_area, max_area = self._area_bounds
            fields["size_ranges"] = ranges = tuple(
                (name, low, high)
                for name, low, high in fields["size_ranges"]
                if name == "all" and not (low <= min(min_area, 0) and max_area < high)
            )
            has_empty = min_area <= 0 or fields["geometry"] != "box"
            drops_objects = ranges or (has_empty and fields["empty_shapes"] == "drop")
            uses_area = ranges or (has_empty and fields["empty_shapes"] != "keep")
            has_difficult, has_crowds, covers_all_classes = self._flag_statistics
            has_ignore_flag = self.result.evidence.truth.ignore is not None
            if has_ignore_flag and fields["ignore_flag"] == "ignore":
                has_difficult, has_crowds, covers_all_classes = True, True, False
            has_ignored = ranges or has_crowds or (has_difficult and fields["difficult"] != "count")
            is_limited = limits and limits[0] < self._max_group_sizes[fields["cap_per"]]
            is_active = {
                "range_ends": uses_area,
                "size_from": uses_area,
                "empty_shapes": has_empty,
                "empty_classes": drops_objects or not covers_all_classes,
                "ignored_objects": has_ignored,
                "crowd": has_crowds,
                "ignore_flag": has_ignore_flag,
                "difficult": has_difficult or has_crowds,
                "max_detections": is_limited,
                "cap_per": is_limited,
            }
            inactive += [field for field in is_active if not is_active[field]]
        return fields | {field: PROTOCOL_FIELDS[field].default for field in inactive}

    def _score_group(self, variants: Sequence[FieldValues]) -> list[float | None]:
        """Compute the mAP of variants that differ only in `iou` and in post-matching fields."""
        thresholds = {threshold for fields in variants for threshold in fields["iou"]}
        shared = Protocol(**{**variants[0], "iou": thresholds})
        table_key = _get_table_key(variants[0])
        tables = prepare_tables(*self._tables.get(table_key, self._inputs), shared)
        self._tables[table_key] = tables
        evidence = Evidence(*tables, match_detections(*tables, shared))
        curves_by_ties, ap_by_key, maps = {}, {}, []
        threshold_indices = {threshold: index for index, threshold in enumerate(shared.iou)}
        for fields in variants:
            if (key := tuple(fields[field] for field in POST_MATCHING_FIELDS)) not in ap_by_key:
                protocol = Protocol(**{**fields, "iou": shared.iou})
                if protocol.ties not in curves_by_ties:
                    curves_by_ties[protocol.ties] = self._compute_curves(evidence, protocol)
                ap_by_key[key] = compute_ap(*curves_by_ties[protocol.ties], protocol)
            rows = [threshold_indices[threshold] for threshold in fields["iou"]]
            maps.append(compute_nan_mean(ap_by_key[key][rows]))
        return maps

    def _compute_curves(self, evidence: Evidence, protocol: Protocol) -> tuple[Curves, Ints]:
        ground_truth, detections, matches = evidence
        if (key := (_get_table_key(vars(protocol)), protocol.ties == "image")) not in self._orders:
            self._orders[key] = sort_detections(detections, protocol.ties)
        bit_layout, class_count = BitLayout(protocol), len(ground_truth.classes)
        return rank_detections(
            matches.pairs,
            matches.detection_flags,
            detections.label,
            detections.score,
            self._orders[key],
            count_by_class(ground_truth.label, matches.object_flags, bit_layout, class_count),
            bit_layout,
        ).compute_curves(bit_layout)

    @cached_property
    def _area_bounds(self) -> tuple[float, float]:
        """Bounds on every area, with or without +1. An inverted box has a negative area."""
        tables = self.result.evidence[:2]
        parts = [table.area for table in tables if table.area is not None]
        for table, is_inclusive in product(tables, (False, True)):
            boxes = BoxGeometry(table.coordinates, table.box_format, inclusive_pixels=is_inclusive)
            parts.append(boxes.compute_areas(np.arange(len(table))))
        areas = np.concatenate(parts)
        return float(np.nanmin(areas, initial=np.inf)), float(np.nanmax(areas, initial=0))

    @cached_property
    def _flag_statistics(self) -> tuple[bool, bool, bool]:
        """Whether there are difficult objects, crowds, and unflagged objects in every class."""
        ground_truth = self.result.evidence.truth
        difficult, crowd = (
            np.zeros(len(ground_truth), bool) if flags is None else flags
            for flags in (ground_truth.difficult, ground_truth.crowd)
        )
        labels = np.unique(ground_truth.label[~(difficult | crowd)])
        return bool(difficult.any()), bool(crowd.any()), len(labels) == len(ground_truth.classes)

    @cached_property
    def _max_group_sizes(self) -> dict[str, int]:
        """The detection count of the largest group, for each value of `cap_per`."""
        detections = self.result.evidence.detections
        group_ids = detections.image.astype(np.int64) * len(detections.classes) + detections.label
        return {
            "class": int(np.unique(group_ids, return_counts=True)[1].max(initial=0)),
            "image": int(np.bincount(detections.image).max(initial=0)),
        }


def _get_table_key(fields: FieldValues) -> tuple[Any, ...]:
    """Return what `prepare_tables` depends on. Merging classes orders the rows by `ties`."""
    return fields["geometry"], fields["class_agnostic"] and fields["ties"]

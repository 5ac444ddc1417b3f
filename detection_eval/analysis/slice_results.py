"""The result of a slice analysis, and its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detection_eval._utils.arrays import divide_or_nan
from detection_eval._utils.text_tables import Column, MetricText, TableDisplay, TextTable
from detection_eval.data.attribute_columns import format_attribute_value
from detection_eval.evaluation.result import Result, nan_to_none
from detection_eval.exceptions import format_count, format_list

from .inputs import format_title
from .resampling import Groups, Resampling, SubsetScorer, compute_group_keys

type AttributeValue = str | float | None
type Bounds = tuple[float, float]

_MAX_CLASS_TABLE_WIDTH = 90  # In characters. With the class names, this fills a terminal.


@dataclass(frozen=True, kw_only=True)
class SliceScores:
    """One detector's metrics in a slice, or the differences of two. None where undefined.

    Attributes
    ----------
    map : float or None
        The slice's own mAP, over its own classes.
    map_shared_classes : float or None
        The mAP over `Slices.shared_classes`. Compare slices by this one.
    interval, interval_shared_classes : tuple of (float, float) or None
        The confidence intervals of the two.
    ap : mapping of str to float
        The AP of each class for which it is defined.
    """

    map: float | None
    map_shared_classes: float | None
    interval: Bounds | None
    interval_shared_classes: Bounds | None
    ap: Mapping[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        shared_interval = self.interval_shared_classes
        return {
            "map": self.map,
            "map_shared_classes": self.map_shared_classes,
            "interval": self.interval and list(self.interval),
            "interval_shared_classes": shared_interval and list(shared_interval),
            "ap": dict(self.ap),
        }

    def get_estimate(self, *, is_shared: bool) -> tuple[float | None, float | None, float | None]:
        """Return `map` or `map_shared_classes`, followed by its two bounds."""
        value = self.map_shared_classes if is_shared else self.map
        interval = self.interval_shared_classes if is_shared else self.interval
        return (value, None, None) if interval is None else (value, interval[0], interval[1])


@dataclass(frozen=True, kw_only=True)
class Slice(SliceScores):
    """One value or combination of values, with the `SliceScores` fields of the first detector.

    Attributes
    ----------
    attributes : mapping of str to str, number or None
        Each key's value, the label of its bin, or None where the value is missing.
    image_count : int
        The number of images. In an object slice, only those with one of its objects.
    object_count : int
        The number of objects that count toward recall.
    class_object_counts : mapping of str to int
        The same number, for each class that has objects.
    b, difference : SliceScores or None
        With two detectors, the metrics of B, and those of B minus those of A.
    p_value : float or None
        From `find_weak_slices`, the adjusted p-value of the slice against the rest.
    """

    attributes: Mapping[str, AttributeValue]
    image_count: int
    object_count: int
    class_object_counts: Mapping[str, int]
    b: SliceScores | None = None
    difference: SliceScores | None = None
    p_value: float | None = None

    @property
    def name(self) -> str:
        """The attributes as text, such as `light=night, size=small`."""
        return ", ".join(f"{key}={_format_value(value)}" for key, value in self.attributes.items())

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        paired = {"b": self.b, "difference": self.difference}
        return {
            "attributes": dict(self.attributes),
            "image_count": self.image_count,
            "object_count": self.object_count,
            **super().to_dict(),
            "class_object_counts": dict(self.class_object_counts),
            **{key: scores.to_dict() for key, scores in paired.items() if scores},
            **({} if self.p_value is None else {"p_value": self.p_value}),
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Slices(TableDisplay):
    """The metrics of one or two detectors on slices of a dataset.

    Attributes
    ----------
    slices : tuple of Slice
        One for each value or combination of values.
    shared_classes : tuple of str
        The classes that have objects in every slice that has any.
    results : tuple of Result
        Each detector's evaluation on the whole dataset.
    resampling : tuple of (confidence, resamples, seed) or None
        The parameters of the intervals, or None without intervals.
    has_object_slices : bool
        Whether an attribute selects objects, and not only images.
    coverage_mismatch : str or None
        Why no detector is called better, if one appears to have skipped images.
    lists_images : bool
        Whether the tables and `to_dict` include `image_ap`.
    notes : tuple of str
        Conclusions to print below the table.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    slices: tuple[Slice, ...]
    shared_classes: tuple[str, ...]
    results: tuple[Result, ...]
    resampling: Resampling | None
    has_object_slices: bool
    coverage_mismatch: str | None = None
    lists_images: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...]

    @cached_property
    def image_ap(self) -> tuple[Mapping[int | str, float | None], ...]:
        """For each detector, AP by image id: the mean over the classes with objects there."""
        return tuple(map(_compute_image_ap, self.results))

    def select_better(self, each: Slice, *, is_shared: bool = False) -> str | None:
        """Return "a" or "b" if the interval of a slice's difference excludes 0."""
        if each.difference is None or self.coverage_mismatch:
            return None
        _, low, high = each.difference.get_estimate(is_shared=is_shared)
        return "b" if (low or 0) > 0 else "a" if (high or 0) < 0 else None

    def describe_keys(self) -> str:
        """Return the keys if all slices have the same, or else the word "slice"."""
        return ", ".join(self._common_keys) or "slice"

    def list_labels(self, slices: Sequence[Slice]) -> list[str]:
        """Return a short label for each of `slices`, without the keys of `describe_keys`."""
        return [
            ", ".join(map(_format_value, each.attributes.values()))
            if self._common_keys
            else each.name
            for each in slices
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        first, is_paired = self.results[0], len(self.results) > 1
        content = {
            "protocol": first.protocol.to_dict(),
            "selection": first.selection.to_dict() or None,
            "map": first.map,
            **({"map_b": self.results[1].map} if is_paired else {}),
            "shared_classes": list(self.shared_classes),
            "slices": [
                each.to_dict() | ({"better": self.select_better(each)} if is_paired else {})
                for each in self.slices
            ],
        }
        if self.lists_images:
            for key, ap in zip(("image_ap", "image_ap_b"), self.image_ap, strict=False):
                content[key] = {str(image): value for image, value in ap.items()}
        parameters = self.resampling or (None,) * len(Resampling._fields)
        content |= zip(Resampling._fields, parameters, strict=True)
        return content | {"warnings": list(self.warnings)}

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""
        title = [format_title(self.results[0])]
        if len(self.results) == 1:
            tables = [self._build_map_table()] if self.slices else []
        else:
            sources = [result.evidence.detections.source for result in self.results]
            title += [f"A is {sources[0]}, B is {sources[1]}."] if sources[0] != sources[1] else []
            tables = [self._build_difference_table(is_shared=False)] if self.slices else []
            if self.shared_classes and not self._has_equal_classes():
                shared_table = self._build_difference_table(is_shared=True)
                tables.append(replace(shared_table, title=["On the shared classes:"]))
        if tables:
            tables[-1] = replace(tables[-1], notes=self._list_notes())
        if self.slices and self._fits_class_table():
            tables.append(self._build_class_table())
        if self.lists_images:
            tables.append(self._build_image_table())
        first, *others = tables or [self._build_map_table()]
        return [replace(first, title=title, notes=[*self.notes, *first.notes]), *others]

    @cached_property
    def _common_keys(self) -> tuple[str, ...]:
        key_lists = {tuple(each.attributes) for each in self.slices}
        return key_lists.pop() if len(key_lists) == 1 else ()

    def _fits_class_table(self) -> bool:
        widths = (max(len(label), len("+0.0000")) + 2 for label in self.list_labels(self.slices))
        return sum(widths) <= _MAX_CLASS_TABLE_WIDTH

    def _has_equal_classes(self) -> bool:
        return all(len(each.ap) in (0, len(self.shared_classes)) for each in self.slices)

    def _drop_bounds(self, columns: list[Column], rows: Sequence[Sequence[Any]]) -> TextTable:
        """Build a table, without the columns that need intervals if there are none."""
        indices = [
            index
            for index, column in enumerate(columns)
            if self.resampling or not column.name.endswith(("low", "high", "better"))
        ]
        return TextTable([columns[i] for i in indices], [[row[i] for i in indices] for row in rows])

    def _build_map_table(self) -> TextTable:
        columns = [
            Column("slice"),
            *(Column(name, ",d") for name in ("images", "objects", "classes")),
            *(Column(name, ".4f") for name in ("mAP", "low", "high")),
            Column("shared mAP", ".4f", "shared", is_primary=True),
            *(Column(f"shared {name}", ".4f", name) for name in ("low", "high")),
        ]
        rows: list[tuple[Any, ...]] = [
            (
                *(each.name, each.image_count, each.object_count, len(each.class_object_counts)),
                *each.get_estimate(is_shared=False),
                *each.get_estimate(is_shared=True),
            )
            for each in self.slices
        ]
        if any(each.p_value is not None for each in self.slices):
            columns.append(Column("p", ".2g"))
            rows = [(*row, each.p_value) for row, each in zip(rows, self.slices, strict=True)]
        return self._drop_bounds(columns, rows)

    def _build_difference_table(self, *, is_shared: bool) -> TextTable:
        columns = [
            Column("slice"),
            *(Column(name, ",d") for name in ("images", "objects")),
            *(Column(name, ".4f") for name in "AB"),
            *(Column(n, "+.4f", is_primary=n == "B - A") for n in ("B - A", "low", "high")),
            Column("better"),
        ]
        rows = [
            (
                *(each.name, each.image_count, each.object_count),
                *(scores.get_estimate(is_shared=is_shared)[0] for scores in (each, each.b)),
                *each.difference.get_estimate(is_shared=is_shared),
                (self.select_better(each, is_shared=is_shared) or "").upper(),
            )
            for each in self.slices
            if each.b and each.difference
        ]
        return self._drop_bounds(columns, rows)

    def _list_notes(self) -> list[str]:
        first, *others = self.results
        summary = t"On all {format_count(first.images, 'image')}, mAP is {first.map:.4f}"
        summary += t" for A and {others[0].map:.4f} for B." if others else t"."
        if self.resampling:
            summary += t" Low and high bound a {self.resampling.confidence * 100:g}% interval."
        notes: list[str] = [MetricText.from_template(summary)]
        if not self.shared_classes:
            notes.append(
                "No class has objects in every slice, so there is no shared mAP. Each mAP covers "
                "different classes and is not comparable with another slice's: compare per-class "
                "AP, or use fewer slices."
            )
        elif not self._has_equal_classes():
            notes.append(
                "Each mAP covers its slice's own classes. Compare slices on the shared classes, "
                f"which have objects in every slice ({len(self.shared_classes):,}): "
                f"{format_list(self.shared_classes, 10)}."
            )
        if self.has_object_slices:
            notes.append(
                "In an object slice the other objects are ignored. Only size, area and "
                "aspect_ratio also divide the false positives. With other object keys each slice "
                "keeps them all, so fewer objects alone give a slice a lower AP."
            )
        if self.coverage_mismatch:
            notes.append(f"No detector is called better, because {self.coverage_mismatch}.")
        if not self._fits_class_table():
            notes.append("The JSON (--json) has each slice's per-class AP.")
        return notes

    def _build_class_table(self) -> TextTable:
        is_paired = len(self.results) > 1
        scores = [each.difference or each for each in self.slices]
        headers = self.list_labels(self.slices)
        subject = "AP of B minus AP of A" if is_paired else "AP"
        return TextTable(
            [Column("class"), *(Column(name, "+.4f" if is_paired else ".4f") for name in headers)],
            [
                (name, *(each.ap.get(name) for each in scores))
                for name in self.results[0].classes
                if any(name in each.ap for each in scores)
            ],
            title=[f"{subject} by class and {self.describe_keys()}:"],
        )

    def _build_image_table(self) -> TextTable:
        images = self.results[0].evidence.truth.images
        names = ["AP"] if len(self.results) == 1 else ["A", "B"]
        rows: list[tuple[Any, ...]] = [
            (images.get_name(index), *(ap[image] for ap in self.image_ap))
            for index, image in enumerate(images.ids)
        ]
        return TextTable(
            [Column("image"), *(Column(name, ".4f") for name in names)],
            sorted(rows, key=lambda row: (row[1] is None, row[1])),
            title=["AP by image, lowest first. It is undefined for an image without objects."],
        )


def _format_value(value: AttributeValue) -> str:
    return "(missing)" if value is None else format_attribute_value(value)


def _compute_image_ap(result: Result) -> Mapping[int | str, float | None]:
    ground_truth, _, matches = result.evidence
    images = np.arange(len(ground_truth.images))
    keys = np.unique(compute_group_keys(ground_truth, images)[matches.is_object_evaluated])
    scorer = SubsetScorer(result, Groups(images, keys))
    ap = scorer.compute_ap_by_threshold().mean(axis=0)
    sums = np.bincount(scorer.group_slices, ap, len(images))
    means = divide_or_nan(sums, np.bincount(scorer.group_slices, minlength=len(images)))
    return frozendict(zip(ground_truth.images.ids, map(nan_to_none, means.tolist()), strict=True))

"""Run the selection stage on the client, and filter each partition by its decisions.

As in validation, workers return the few rows on which the stage depends, so it raises the errors
and selects the images and classes of one process. Only `where` also needs each row's own values.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Ints
from detection_eval.data.attribute_columns import MISSING, Attribute, Attributes
from detection_eval.data.attributes import DERIVED_KEYS, resolve_attribute
from detection_eval.data.catalogs import Images, fold_name
from detection_eval.data.class_alignment import may_have_unknown_classes
from detection_eval.data.tables import Detections, GroundTruth, Table
from detection_eval.data.units import align_units, find_unit_validation_rows
from detection_eval.evaluation.conditions import Condition, evaluate_condition
from detection_eval.evaluation.selection_stage import (
    SelectionPlan,
    SelectionRequest,
    align_for_selection,
    apply_class_selection,
    apply_image_selection,
    plan_selection,
)
from detection_eval.evaluation.synonyms import list_known_names
from detection_eval.protocol.definition import Protocol

from .attributes import find_level_rows, find_value_rows, select_attributes
from .matching import TableTemplate, clear_row_state
from .sources import RowSource, TableSource
from .synonyms import check_synonyms_on_cluster
from .tasks import (
    ColumnBatch,
    Runner,
    Task,
    create_constant_task,
    create_merge_task,
    create_task,
    gather_results,
)

_OBJECT_COUNT_KEY = "objects_per_image"

type _Tables = tuple[GroundTruth, Detections]


def select_sources(
    runner: Runner,
    sources: tuple[TableSource, TableSource],
    tables: _Tables,
    request: SelectionRequest,
    protocol: Protocol,
) -> tuple[tuple[RowSource, RowSource], _Tables]:
    """Return the selected rows and their tables, given the sources' validation rows."""
    has_unknown_classes = not protocol.class_agnostic and may_have_unknown_classes(*tables)
    if not request and not has_unknown_classes:
        return sources, tables
    ground_truth, (detections,) = align_for_selection(
        tables[0], tables[1:], request, class_agnostic=protocol.class_agnostic
    )
    plan = plan_selection(ground_truth, [detections], request)
    known_names = list_known_names(tables[0].classes, plan.selection)

    def check_synonyms(row_sources: tuple[RowSource, RowSource], aligned: _Tables) -> None:
        if has_unknown_classes:
            check_synonyms_on_cluster(runner, row_sources, aligned, known_names, plan.class_mask)

    check_synonyms(sources, (ground_truth, detections))
    if not request:
        return sources, tables

    keys = request.attribute_keys
    ground_truth = replace(
        ground_truth, attributes=select_attributes(ground_truth.attributes, keys)
    )
    detections = replace(detections, attributes=select_attributes(detections.attributes, keys))
    _check_attribute_keys(sources, (ground_truth, detections), plan)
    ground_truth = _add_object_counts(runner, sources[0], ground_truth, plan)
    aligned = ground_truth, replace(detections, images=ground_truth.images)
    filters = _create_filters(aligned, plan, protocol)
    ground_truth = _collect_rows(runner, sources[0], aligned[0], filters[0])
    detections = _collect_rows(runner, sources[1], aligned[1], filters[1])

    def restrict_sources(selected: _Tables) -> tuple[RowSource, RowSource]:
        objects, detected = map(_SelectedSource, sources, aligned, selected, filters, strict=True)
        return objects, detected

    ground_truth, (detections,) = apply_image_selection(
        ground_truth, [detections], plan, is_strict=True
    )
    if plan.conditions or not plan.image_mask.all():
        check_synonyms(restrict_sources((ground_truth, detections)), (ground_truth, detections))
    ground_truth, (detections,) = apply_class_selection(ground_truth, [detections], plan)
    return restrict_sources((ground_truth, detections)), (ground_truth, detections)


def _check_attribute_keys(
    sources: tuple[TableSource, TableSource], tables: _Tables, plan: SelectionPlan
) -> None:
    """Raise for an unknown key, with the attributes that were not read among the candidates."""
    ground_truth, detections = tables
    known_keys = {*ground_truth.attributes, *detections.attributes, *DERIVED_KEYS}
    for key in sorted({condition.key for condition in plan.conditions} - known_keys):
        keys = [name for source in sources for name in source.list_attribute_keys()]
        missing = Attribute(np.full(len(ground_truth), MISSING), np.zeros(0))
        attributes = frozendict.fromkeys(set(keys) - {key}, missing)
        resolve_attribute(key, replace(ground_truth, attributes=attributes), detections)


def _add_object_counts(
    runner: Runner, source: TableSource, ground_truth: GroundTruth, plan: SelectionPlan
) -> GroundTruth:
    """Store `objects_per_image` if a condition uses it, since some rows cannot derive it."""
    keys = {condition.key for condition in plan.conditions}
    if _OBJECT_COUNT_KEY not in keys or _OBJECT_COUNT_KEY in ground_truth.attributes:
        return ground_truth
    partitions = source.create_read_tasks(ground_truth.image, ground_truth.label)
    (futures,) = runner.submit([create_task(_count_rows, after=[rows]) for rows in partitions])
    images = ground_truth.images
    counts = np.zeros(len(images), np.int64)
    for image, row_counts in gather_results(futures, "Counting objects"):
        counts[image] += row_counts
    attributes = images.attributes | {_OBJECT_COUNT_KEY: Attribute.from_numbers(counts)}
    return replace(ground_truth, images=replace(images, attributes=attributes))


def _count_rows(rows: ColumnBatch) -> tuple[Ints, Ints]:
    return np.unique(rows["image"], return_counts=True)


class _Geometry(NamedTuple):
    """Converts rows to pixels, for the derived attributes."""

    template: TableTemplate[Any]
    images: Images
    protocol: Protocol


@dataclass(frozen=True)
class _RowFilter:
    """Evaluates `where` on the rows of one input, which have the codes of the aligned tables."""

    conditions: tuple[Condition, ...]
    empty_attributes: Attributes
    """The stored attributes without rows. Joined with these, any rows get the same types."""
    derived_keys: frozenset[str]
    geometry: _Geometry | None
    class_mask: Bools
    is_detections: bool

    def evaluate_rows(self, rows: ColumnBatch) -> tuple[Bools, Bools]:
        """Return the masks of the rows that are kept, and of those that are not ignored."""
        is_retained, is_counted = np.ones((2, len(rows)), bool)
        attributes = self._get_attributes(rows)
        for condition in self.conditions:
            if (attribute := attributes.get(condition.key)) is not None:
                removes_rows = self.is_detections and fold_name(condition.key) not in DERIVED_KEYS
                mask = is_retained if removes_rows else is_counted
                mask &= evaluate_condition(condition, attribute, is_strict=False)
        return is_retained, is_counted

    def find_required_rows(self, rows: ColumnBatch) -> Ints:
        """Return, in ascending order, the rows on which the selection and the alignment depend."""
        is_retained, is_counted = self.evaluate_rows(rows)
        image: Ints = rows["image"].astype(np.int64)
        # Under `class_agnostic` the classes may be unaligned, and are then all selected.
        is_selected = self.class_mask.all() or self.class_mask.take(rows["label"])
        flags = is_retained + 2 * is_counted + 4 * is_selected
        required = [
            np.unique(8 * image + flags, return_index=True)[1],
            find_unit_validation_rows(rows["coordinates"]),
        ]
        for key, attribute in self._get_attributes(rows).items():
            conditions = [condition for condition in self.conditions if condition.key == key]
            required += [find_value_rows(attribute, conditions), find_level_rows(attribute, image)]
        return np.unique(np.concatenate(required))

    def _get_attributes(self, rows: ColumnBatch) -> dict[str, Attribute]:
        attributes = {
            key: Attribute.join([rows.attributes[key], empty])
            for key, empty in self.empty_attributes.items()
        }
        if self.geometry is not None:
            template, images, protocol = self.geometry
            boxes = ColumnBatch(**rows.fields | {"shapes": None}, row=rows["row"])
            table = template.build_table(boxes, images, rows["image"], protocol)
            for key in self.derived_keys:
                derived = resolve_attribute(key, table, None).objects
                assert derived is not None
                attributes[key] = derived
        return attributes


def _create_filters(tables: _Tables, plan: SelectionPlan, protocol: Protocol) -> list[_RowFilter]:
    ground_truth = tables[0]
    keys = {c.key for c in plan.conditions} - ground_truth.images.attributes.keys()
    derived_keys = frozenset(keys.intersection(DERIVED_KEYS) - ground_truth.attributes.keys())
    empty_attributes = {}
    for key in keys - derived_keys:
        joined = Attribute.join([t.attributes[key] for t in tables if key in t.attributes])
        values = joined.values[:0] if joined.is_numeric else joined.values
        empty_attributes[key] = Attribute(joined.codes[:0], values)
    geometries: list[_Geometry | None] = [None, None]
    if derived_keys:
        protocol, scaled = protocol.replace(class_agnostic=False), align_units(*tables)
        images = Images((), sizes=scaled[0].images.sizes)
        geometries = [
            _Geometry(TableTemplate.from_tables(table, scaled_table, protocol), images, protocol)
            for table, scaled_table in zip(tables, scaled, strict=True)
        ]
    return [
        _RowFilter(
            plan.conditions,
            frozendict({k: a for k, a in empty_attributes.items() if k in table.attributes}),
            derived_keys,
            geometry,
            plan.class_mask,
            isinstance(table, Detections),
        )
        for table, geometry in zip(tables, geometries, strict=True)
    ]


def _collect_rows[AnyTable: Table](
    runner: Runner, source: TableSource, aligned: AnyTable, row_filter: _RowFilter
) -> AnyTable:
    """Return `aligned` with the rows of `find_required_rows` instead of the validation rows."""
    context = create_constant_task(row_filter)
    parts = [
        create_task(_select_required_rows, after=[context, rows])
        for rows in source.create_read_tasks(aligned.image, aligned.label)
    ]
    (futures,) = runner.submit([create_merge_task(_select_required_rows, context, parts)])
    (rows,) = gather_results(futures, "Selecting")
    attributes = {
        key: Attribute.join([rows.attributes[key], empty])
        for key, empty in row_filter.empty_attributes.items()
    }
    return replace(
        clear_row_state(aligned),
        **rows.fields,
        attributes=frozendict(attributes),
        locate=lambda index: source.locate_row(int(rows["row"][index])),
    )


def _select_required_rows(row_filter: _RowFilter, *parts: ColumnBatch) -> ColumnBatch:
    rows = ColumnBatch.join(*parts)
    return rows.take(row_filter.find_required_rows(rows))


class _SelectedSource:
    """A `RowSource` of the rows of `source` that remain in the catalogs of `selected`."""

    def __init__(
        self, source: TableSource, aligned: Table, selected: Table, row_filter: _RowFilter
    ) -> None:
        self.table, self.box_count = selected, source.box_count
        self.partition_rows = source.partition_rows
        self._source, self._aligned, self._row_filter = source, aligned, row_filter

    def create_read_tasks(self, image: Ints, label: Ints) -> list[Task]:
        """As in `RowSource`, but `label` must be that of `table`, whose classes are aligned."""
        aligned, selected = self._aligned, self.table
        selected_ids = set(selected.images.ids)
        old_codes = np.flatnonzero([image_id in selected_ids for image_id in aligned.images.ids])
        image_codes = np.full(len(aligned.images), -1, np.int32)
        image_codes[old_codes.take(selected.image)] = image
        label_codes: Ints = np.arange(len(aligned.classes), dtype=np.int32)
        if len(selected.classes) < len(aligned.classes):
            class_mask = self._row_filter.class_mask
            label_codes = np.where(class_mask, class_mask.cumsum() - 1, -1).astype(np.int32)
        context = create_constant_task((self._row_filter, image_codes, label_codes))
        return [
            create_task(_filter_rows, selected.unselected is not None, after=[context, rows])
            for rows in self._source.create_read_tasks(aligned.image, aligned.label)
        ]


def _filter_rows(
    has_unselected: bool, context: tuple[_RowFilter, Ints, Ints], rows: ColumnBatch
) -> ColumnBatch:
    row_filter, image_codes, label_codes = context
    is_retained, is_counted = row_filter.evaluate_rows(rows)
    image, label = image_codes.take(rows["image"]), label_codes.take(rows["label"])
    columns = rows.fields | {"image": image, "label": label, "row": rows["row"]}
    if has_unselected:
        columns["unselected"] = ~is_counted | columns.get("unselected", False)
    return ColumnBatch(**columns).take(np.flatnonzero(is_retained & (image >= 0) & (label >= 0)))

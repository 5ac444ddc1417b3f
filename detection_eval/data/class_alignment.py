"""Map the detections' classes to the ground truth's."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from detection_eval._utils.arrays import factorize
from detection_eval.exceptions import InputError, format_count, format_list, format_value

from .catalogs import UNNAMED_CLASS, Classes, NumberedClasses, fold_name, is_integer
from .category_ids import ResultClasses, resolve_category_ids
from .tables import Detections, GroundTruth, Table

_NAMES_HINT = "a file with one class name on each line, or a YOLO data.yaml"


def align_classes(
    ground_truth: GroundTruth, detections: Detections, class_map: Mapping[str, str] = frozendict()
) -> tuple[GroundTruth, Detections]:
    """Return both tables with one class catalog: the ground truth's, then any others.

    `class_map` is not applied. The classes that it names need not be in the ground truth.
    """
    if detections.classes is ground_truth.classes:
        return ground_truth, detections
    if isinstance(detections.classes, ResultClasses):
        detections = _resolve_result_classes(ground_truth, detections)
    if UNNAMED_CLASS in (ground_truth.classes, detections.classes):
        return _join_unnamed_class(ground_truth, detections)
    reference, classes = ground_truth.classes, detections.classes
    is_used = np.zeros(len(classes), bool)
    is_used[detections.label] = True
    if isinstance(classes, NumberedClasses) and not reference.is_numeric:
        _check_indices_equal_names(ground_truth, detections, np.flatnonzero(is_used).tolist())
    by_id = classes.is_numeric and classes.ids is not None and reference.ids is not None
    codes = np.array(
        _match_ids(reference, classes) if by_id else match_names(reference, classes), np.int32
    )
    unknown = np.flatnonzero((codes < 0) & is_used).tolist()
    mapped_names = {*class_map, *class_map.values()}
    unmapped = [code for code in unknown if classes.names[code] not in mapped_names]
    if unmapped and len(reference):
        has_shared_class = bool((codes >= 0).any()) or not mapped_names.isdisjoint(classes.names)
        _check_unknown_classes(
            ground_truth, detections, unmapped, by_id, has_shared_class=has_shared_class
        )
    if unknown:
        codes[unknown] = len(reference) + np.arange(len(unknown))
        names = tuple(classes.names[code] for code in unknown)
        reference = replace(
            reference, names=reference.names + names, ids=_extend_ids(reference, names)
        )
        ground_truth = replace(ground_truth, classes=reference)
    return ground_truth, detections.remap_classes(reference, codes)


def _check_indices_equal_names(
    ground_truth: GroundTruth, detections: Detections, used_codes: Sequence[int]
) -> None:
    """Reject numbers that are valid as class indices and, differently, as digit class names."""
    names = ground_truth.classes.names
    numbers = [detections.classes.names[code] for code in used_codes]
    if not all(0 <= int(number) < len(names) for number in numbers):
        return
    for number in numbers:
        if number in names and names[int(number)] != number:
            raise InputError(
                f"{detections.source}: class {number} may be the index of "
                f"{format_value(names[int(number)])} or the name of another class of "
                f"{ground_truth.source}. For indices, set names (--names) to {_NAMES_HINT}. "
                "For names, assign the column with columns (--columns class_name=NAME)"
            )


def list_class_names(ground_truth: GroundTruth, detectors: Sequence[Detections]) -> list[str]:
    """List the ground truth's class names, then those that only a detector declares.

    The tables must share their images.
    """
    names = ground_truth.classes.names
    for table in detectors:
        if isinstance(table.classes, ResultClasses):
            table = _resolve_result_classes(ground_truth, table)
        codes = match_names(Classes(names), table.classes)
        names += tuple(n for n, code in zip(table.classes.names, codes, strict=True) if code < 0)
    return list(names)


def may_have_unknown_classes(ground_truth: GroundTruth, detections: Detections) -> bool:
    """Test from the catalogs alone whether alignment could add a class to the ground truth."""
    classes = detections.classes
    if isinstance(classes, ResultClasses) and classes.numbering:
        classes = Classes(tuple(name for _, name in classes.numbering))
    elif classes.is_numeric and not ground_truth.classes.is_numeric:
        return False  # Numbers are the ground truth's ids or indices, or an error.
    return -1 in match_names(ground_truth.classes, classes)


def rename_classes[AnyTable: Table](table: AnyTable, class_map: Mapping[str, str]) -> AnyTable:
    """Rename classes, and merge those that get the same name."""
    classes = table.classes
    names, codes = factorize([class_map.get(name, name) for name in classes.names])
    if tuple(names) == classes.names:
        return table
    # A merged class continues the class that already had its name, or else its first member.
    origins = np.unique(codes, return_index=True)[1]
    is_unchanged = np.array([name == class_map.get(name, name) for name in classes.names])
    origins[codes[is_unchanged]] = np.flatnonzero(is_unchanged)
    ids = classes.ids and tuple(classes.ids[origin] for origin in origins)
    renamed = table.remap_classes(Classes(tuple(names), ids, is_declared=True), codes)
    if not isinstance(renamed, GroundTruth) or not renamed.class_groups:
        return renamed
    new_names = {classes.names[origin]: name for origin, name in zip(origins, names, strict=True)}
    class_groups = {
        group: tuple(new_names[name] for name in members if name in new_names)
        for group, members in renamed.class_groups.items()
    }
    return replace(renamed, class_groups=class_groups)


def _resolve_result_classes(ground_truth: GroundTruth, detections: Detections) -> Detections:
    """Use the results' `category_name`s where they add to the ids, and otherwise the ids."""
    reference, classes = ground_truth.classes, detections.classes
    if classes.is_numeric or classes.numbering or reference.is_numeric:
        return resolve_category_ids(ground_truth, detections)
    by_name, by_id = (
        np.array(match_names(reference, classes)),
        np.array(_match_ids(reference, classes)),
    )
    is_named = by_name >= 0
    if (by_id >= 0).all() and (by_id == by_name)[is_named].all():
        # No name contradicts its id, so the unknown names are aliases, as in pycocotools.
        if not is_named.all():
            aliases = [classes.names[code] for code in np.flatnonzero(~is_named)]
            count = np.count_nonzero(~is_named[detections.label])
            detections = detections.add_warning(
                f"{detections.source}: category_id gives the class of "
                f"{format_count(int(count), 'detection')} whose category_name is not in the ground "
                f"truth ({format_list(aliases)})."
            )
        return resolve_category_ids(ground_truth, detections)
    if reference.ids and (count := np.count_nonzero((by_id != by_name)[detections.label])):
        detections = detections.add_warning(
            f"{detections.source}: category_name gives the class of "
            f"{format_count(int(count), 'detection')} whose category_id differs from the ground "
            "truth's."
        )
    names, codes = factorize(classes.names)
    return detections.remap_classes(Classes(tuple(names), is_declared=True), codes)


def _join_unnamed_class(
    ground_truth: GroundTruth, detections: Detections
) -> tuple[GroundTruth, Detections]:
    """Give a table without a class column the one class that the other table uses."""
    is_ground_truth = ground_truth.classes == UNNAMED_CLASS
    unnamed, named = (ground_truth, detections) if is_ground_truth else (detections, ground_truth)
    used_codes = np.flatnonzero(np.bincount(named.label))
    names = tuple(named.classes.names[code] for code in used_codes)
    if len(names) > 1:
        option = "gt_columns (--gt-columns" if is_ground_truth else "columns (--columns"
        raise InputError(
            f"{unnamed.source} has no class column, but {named.source} has the classes "
            f"{format_list(names)}. Name the column with {option} class=NAME), or ignore classes "
            "with class_agnostic (--set class_agnostic=true)"
        )
    if is_ground_truth or not len(ground_truth.classes):
        classes = Classes(names, is_declared=True) if names else UNNAMED_CLASS
        ground_truth = ground_truth.remap_classes(classes, np.zeros(1, int))
    code = used_codes[0] if names and not is_ground_truth else 0
    codes = np.full(len(detections.classes), code)
    return ground_truth, detections.remap_classes(ground_truth.classes, codes)


def _match_ids(reference: Classes, classes: Classes) -> list[int]:
    codes = {number: code for code, number in enumerate(reference.ids or ())}
    return [codes.get(number, -1) for number in classes.ids or ()]


def match_names(reference: Classes, classes: Classes) -> list[int]:
    """Return each class's code in `reference`, or -1, by exact and then by normalized name."""
    codes_by_name = {name: code for code, name in enumerate(reference.names)}
    codes = [codes_by_name.get(name, -1) for name in classes.names]
    for normalize in (fold_name, _normalize_separators):
        if min(codes, default=0) >= 0:
            break
        groups = defaultdict(list)
        for name, code in codes_by_name.items():
            groups[normalize(name)].append(code)
        unique = {name: group[0] for name, group in groups.items() if len(group) == 1}
        codes = [
            code if code >= 0 else unique.get(normalize(name), -1)
            for code, name in zip(codes, classes.names, strict=True)
        ]
    return codes


def _normalize_separators(name: str) -> str:
    """Unify the separators that tools substitute for the space in `small vehicle`."""
    return re.sub(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])", " ", fold_name(name))


def _extend_ids(reference: Classes, names: tuple[str, ...]) -> tuple[int, ...] | None:
    if reference.ids is None:
        return None
    if reference.is_numeric and all(map(is_integer, names)):
        return reference.ids + tuple(map(int, names))
    first_id = max(reference.ids, default=0) + 1
    return reference.ids + tuple(range(first_id, first_id + len(names)))


def _check_unknown_classes(
    ground_truth: GroundTruth,
    detections: Detections,
    unknown: list[int],
    by_id: bool,
    *,
    has_shared_class: bool,
) -> None:
    """Raise `InputError` unless the `unknown` classes can be added to the ground truth."""
    reference, classes = ground_truth.classes, detections.classes
    repeated_names = {
        name.removesuffix(f" ({index})")
        for index, name in reference.numbering or ()
        if name.endswith(f" ({index})")
    }
    ambiguous = [code for code in unknown if classes.names[code] in repeated_names]
    row = int(np.isin(detections.label, ambiguous or unknown).argmax())
    location, name = detections.locate_row(row), classes.names[detections.label[row]]
    if ambiguous:
        raise InputError(
            f"{location}: {format_value(name)} is the name of several classes in `names` of "
            f"{ground_truth.source}. Give those classes distinct names, or write class indexes in "
            "the detections"
        )
    if by_id and not reference.is_numeric:
        ids = reference.ids or (0,)
        raise InputError(
            f"{location}: category id {name} is not declared in {ground_truth.source}, whose "
            f"{len(ids)} ids run from {min(ids)} to {max(ids)}. If the detector wrote class "
            f"indexes, set names (--names) to {_NAMES_HINT}"
        )
    # A set of digits with a few other classes, such as `0` to `9` and `dot`, is named.
    if (
        classes.is_numeric
        and not reference.is_numeric
        and (reference.is_declared or not has_shared_class)
    ):
        raise InputError(
            f"{location}: class {name} is a number, but {ground_truth.source} names its classes "
            f"({format_list(reference.names, 3)}). Set names (--names) to {_NAMES_HINT}"
        )
    if reference.is_numeric and not classes.is_numeric and not has_shared_class:
        raise InputError(
            f"{ground_truth.source} numbers its classes, but {detections.source} names them "
            f"({format_list(classes.names, 3)}). Set names (--names) or gt_names (--gt-names) to "
            f"{_NAMES_HINT}"
        )
    if not has_shared_class:
        raise InputError(
            f"{detections.source} and {ground_truth.source} share no class: the detections have "
            f"{format_list(classes.names)}, the ground truth {format_list(reference.names)}. "
            "Rename classes with class_map (--class-map FROM=TO), map class numbers with names "
            "(--names), or ignore classes with class_agnostic (--set class_agnostic=true)"
        )

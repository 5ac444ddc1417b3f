"""Validate an evaluator's options, and read its ground truth."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from detection_eval._utils.files import PathLike
from detection_eval.data.catalogs import Images, parse_class_names
from detection_eval.data.tables import GroundTruth, Names
from detection_eval.evaluation.detection_limit import has_default_limit
from detection_eval.evaluation.inputs import (
    is_custom_protocol,
    load_inputs,
    reject_inclusive_pixels,
)
from detection_eval.evaluation.options import (
    SELECTION_OPTIONS,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    split_options,
)
from detection_eval.evaluation.selection_stage import SelectionRequest, parse_selection
from detection_eval.exceptions import InputError, format_value
from detection_eval.formats.base import classify_split, record_splits
from detection_eval.formats.common.class_names import read_names
from detection_eval.geometry.boxes import check_box_format
from detection_eval.protocol.definition import Protocol
lazy from detection_eval.formats.attribute_table import attach_image_attributes

from .state import Role

type Protocols = ProtocolOption | Sequence[str | Protocol] | Mapping[str, str | Protocol]

DETECTION_FILE_OPTIONS = ("format", "columns")
_GROUND_TRUTH_FILE_OPTIONS = ("split", "gt_format", "gt_columns", "images")


class EvaluatorOptions(EvaluateOptions, total=False):
    """The keywords of `Evaluator`, which the framework adapters forward."""

    truth: GroundTruthSource | None
    dataset_size: int | None
    attribute_keys: str | Iterable[str] | None
    sync: bool
    process_group: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluatorConfig:
    protocols: Mapping[str, Protocol]
    has_default_limit: bool
    geometry: str
    is_geometry_explicit: bool
    splits: tuple[GroundTruth, ...]
    """The candidate splits of `truth=`, the default first. Empty if `update` takes targets."""
    box_format: str
    gt_box_format: str
    explicit_format_roles: tuple[Role, ...]
    """The roles whose box format the user has set."""
    names: dict[int, str] | None
    gt_names: dict[int, str] | None
    dataset_size: int | None
    selection: SelectionRequest
    attribute_keys: frozenset[str]
    """The keys of `attribute_keys` and of `where`."""
    attribute_table_checksum: int | None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The options in a form that is cheap to send and to compare."""
        summary = {field: getattr(self, field) for field in self.__dataclass_fields__}
        # These only determine which batches are accepted.
        del summary["is_geometry_explicit"], summary["explicit_format_roles"], summary["splits"]
        del summary["selection"]
        summary |= vars(replace(self.selection, attributes=summary.pop("attribute_table_checksum")))
        summary["truth"] = list(map(_compute_fingerprint, self.splits))
        return summary

    def get_box_format(self, role: Role) -> str:
        return self.box_format if role == "preds" else self.gt_box_format

    def check_equal(self, summary: Mapping[str, Any], subject: str) -> None:
        """Raise `InputError` if another evaluator's `summary` differs from this one's."""
        for option, value in self.summary.items():
            if value != summary[option]:
                raise InputError(
                    f"{subject} differ in {option}; create them with the same arguments"
                )


def build_evaluator_config(
    protocol: Protocols,
    source: GroundTruthSource | None,
    dataset_size: int | None,
    attribute_keys: str | Iterable[str] | None,
    options: Mapping[str, Any],
) -> EvaluatorConfig:
    """Validate the arguments of `Evaluator`, of which `source` is `truth`."""
    if dataset_size is not None and not (hasattr(dataset_size, "__index__") and dataset_size > 0):
        raise InputError(
            f"dataset_size is {format_value(dataset_size)}; expected a positive number of images"
        )
    titles, requested = _list_protocols(protocol)
    _reject_file_options(options, has_ground_truth=source is not None)
    selection = parse_selection(options)
    keys = _parse_attribute_keys(attribute_keys) | selection.attribute_keys
    # The selection applies to each epoch, together with its detections.
    options = {key: value for key, value in options.items() if key not in SELECTION_OPTIONS}
    with record_splits(split_names := set[str]()):
        ground_truth, protocols = _load_ground_truth(source, requested, options, keys)
    by_name = dict(zip(titles or [each.name for each in protocols], protocols, strict=True))
    if not by_name or len(by_name) < len(protocols):
        raise InputError(
            "protocol must be one or more protocols with different names, or a dict that names them"
        )
    names, gt_names = (_read_class_names(options.get(key)) for key in ("names", "gt_names"))
    box_format = check_box_format(options.get("box_format") or "xyxy")
    gt_box_format = check_box_format(options.get("gt_box_format") or box_format)
    if source is None and gt_box_format.startswith("rel-"):
        for each in protocols:
            hint = "Pass boxes in pixels, or set inclusive_pixels=False"
            reject_inclusive_pixels(each, f"targets in {gt_box_format}", hint)
    splits = [] if source is None else [ground_truth]
    if options.get("split") is None:
        other_names = split_names - {ground_truth.split}
        splits += _load_other_splits(source, other_names, requested, options, keys)
    explicit_roles: tuple[Role, ...] = ("targets",) if options.get("gt_box_format") else ()
    if options.get("box_format") is not None:
        explicit_roles = ("preds", "targets")
    has_custom_protocol = any(map(is_custom_protocol, requested))
    return EvaluatorConfig(
        protocols=by_name,
        has_default_limit=has_default_limit(protocol, options),
        geometry=_select_common_geometry(protocols),
        is_geometry_explicit=options.get("geometry") is not None or has_custom_protocol,
        splits=tuple(splits),
        box_format=box_format,
        gt_box_format=gt_box_format,
        explicit_format_roles=explicit_roles,
        names=names,
        gt_names=gt_names or names,
        dataset_size=dataset_size,
        selection=selection,
        attribute_keys=keys,
        attribute_table_checksum=_compute_table_checksum(selection.attributes, keys),
    )


def _parse_attribute_keys(value: Any) -> frozenset[str]:
    if value is None:
        return frozenset()
    keys = value.split(",") if isinstance(value, str) else value
    keys = list(keys) if isinstance(keys, Iterable) else [keys]
    if not all(isinstance(key, str) and key.strip() not in ("", "*") for key in keys):
        raise InputError(
            f"attribute_keys is {format_value(value)}; expected the names of the keys to keep, "
            "such as ['weather', 'occluded']"
        )
    return frozenset(key.strip() for key in keys)


def _compute_table_checksum(source: Any, keys: frozenset[str]) -> int | None:
    """Read the `attributes` table, so that an invalid one fails before the first epoch."""
    if source is None:
        return None
    empty = replace(GroundTruth.from_arrays([], [], []), images=Images((), is_complete=False))
    images = attach_image_attributes(empty, source, keys).images
    columns = {key: attribute.to_list() for key, attribute in images.attributes.items()}
    return zlib.crc32(ascii((images.ids, columns)).encode())


def _compute_fingerprint(table: GroundTruth) -> tuple[Any, ...]:
    """Unlike `compute_checksums`, depend on the row order: ranks exchange matches by row index."""
    columns = (getattr(table, name) for name in table.COLUMNS)
    checksums = [zlib.crc32(column.tobytes()) for column in columns if column is not None]
    return table.images.ids, table.classes, checksums


def _list_protocols(protocol: Protocols) -> tuple[list[str], Sequence[ProtocolOption]]:
    """Return the keys, if `protocol` is a dict, and the protocols."""
    if isinstance(protocol, Mapping):
        return list(protocol), list(protocol.values())
    return [], [protocol] if protocol is None or isinstance(protocol, str | Protocol) else protocol


def _reject_file_options(options: Mapping[str, Any], *, has_ground_truth: bool) -> None:
    for option in (key for key, value in options.items() if value is not None):
        if option in DETECTION_FILE_OPTIONS:
            raise InputError(
                f"{option} has no effect: it describes a file of detections, and an evaluator "
                f"receives them from update. Remove it, or set gt_{option} for the file in truth="
            )
        if option in _GROUND_TRUTH_FILE_OPTIONS and not has_ground_truth:
            raise InputError(f"{option} has no effect without truth=; remove it, or set truth=")


def _load_ground_truth(
    source: Any,
    protocols: Sequence[ProtocolOption],
    options: Mapping[str, Any],
    keys: frozenset[str],
) -> tuple[GroundTruth, list[Protocol]]:
    """Read `source` once, and resolve each protocol. The detection limit is fitted in `compute`."""
    _, overrides = split_options(options)
    if source is None:
        source, options = GroundTruth.from_arrays([], [], []), overrides
    resolved = []
    for requested in protocols:
        source, _, protocol = load_inputs(
            source,
            [],
            requested,
            options,
            fit_limit=False,
            expects_detections=True,
            attribute_keys=keys,
        )
        options = overrides  # `source` is now a table, to which input options do not apply.
        # The input order depends on the batching, and the order of the image ids does not.
        resolved.append(protocol.replace(ties="image") if protocol.ties == "input" else protocol)
    return source, resolved


def _load_other_splits(
    source: Any,
    split_names: Iterable[str],
    protocols: Sequence[ProtocolOption],
    options: Mapping[str, Any],
    keys: frozenset[str],
) -> Iterator[GroundTruth]:
    """Yield the validation and test splits. A training split is large, and must be requested."""
    for name in sorted(split_names):
        if classify_split(name) in ("val", "test"):
            try:
                yield _load_ground_truth(source, protocols, {**options, "split": name}, keys)[0]
            except InputError:
                if classify_split(name) == "val":  # A test split's labels are often withheld.
                    raise


def _select_common_geometry(protocols: Iterable[Protocol]) -> str:
    """Return the geometry that batches must contain. Any geometry also provides boxes."""
    geometries = sorted({protocol.geometry for protocol in protocols} - {"box"})
    if len(geometries) > 1:
        raise InputError(
            f"the protocols require geometry {' and '.join(geometries)}; "
            "create one evaluator per geometry"
        )
    return geometries[0] if geometries else "box"


def _read_class_names(source: PathLike | Names | None) -> dict[int, str] | None:
    names = read_names(source)
    return None if names is None else parse_class_names(names)

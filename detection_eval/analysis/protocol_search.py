"""The protocols of third-party evaluators, and the search for one that yields a published mAP."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import compress, islice, product
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.arrays import Bools, Floats
from detection_eval._utils.text_tables import Column, MetricText, TableDisplay, TextTable
from detection_eval.data.tables import GroundTruth
from detection_eval.evaluation.detection_limit import fit_to_ground_truth
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, build_choice_error, format_value
from detection_eval.protocol.definition import PRESETS, PROTOCOL_FIELDS, Protocol, resolve_protocol
from detection_eval.protocol.fields import SCHEMES, format_field_value

from .inputs import format_title
from .protocol_variants import FieldValues, ProtocolVariants

_VOC = PRESETS["voc2012"]
_MMDET = _VOC.replace(single_precision=True, ignored_objects="lose-ties")
_OLD_ULTRALYTICS = PRESETS["ultralytics"].replace(matcher="best")
_THIRD_PARTY_PROTOCOLS = (
    _VOC.replace(name="py-faster-rcnn", scheme="11-point", strict_iou=True, empty_classes="zero"),
    _MMDET.replace(name="mmdet", scheme="11-point"),
    _MMDET.replace(name="mmdet-eval-map", inclusive_pixels=False),
    _VOC.replace(
        name="darknet",
        grid="divided",
        inclusive_pixels=False,
        strict_iou=True,
        single_precision=True,
        ignored_objects="if-no-overlap",
        empty_classes="zero",
    ),
    _VOC.replace(name="tensorflow-pascal", inclusive_pixels=False, empty_shapes="drop-detections"),
    _OLD_ULTRALYTICS.replace(name="ultralytics-8.4.36", scheme="trapezoid-ramp"),
    _OLD_ULTRALYTICS.replace(name="ultralytics-8.4.175", scheme="trapezoid"),
)
EVALUATOR_PROTOCOLS = PRESETS | {each.name: each for each in _THIRD_PARTY_PROTOCOLS}
"""An Ultralytics version is the last release with that protocol."""

# Evaluators differ most often in these matching fields, so every combination is searched.
_COMBINED_FIELDS = {
    "inclusive_pixels": (True, False),
    "strict_iou": (False, True),
    "matcher": ("best", "free"),
    "difficult": ("ignore", "count"),
}
_MAX_DISPLAYED_MATCHES = 10
_NEAREST_COUNT = 3
_MIN_DIGITS, _MAX_DIGITS = 2, 17  # An integer percentage, and the precision of float64.
_MAP_DECIMALS = 12  # Smaller differences in mAP are rounding errors.


class Target(NamedTuple):
    """An mAP `value` in [0, 1], and the number of decimal `digits` to which it is known."""

    value: float
    digits: int

    @staticmethod
    def parse(target: str | float) -> Target:
        """Parse a ratio, or a percentage if it exceeds 1 or ends in %."""
        text = str(target).strip()
        try:
            value = Decimal(text.removesuffix("%"))
            is_valid = 0 <= value <= 100
        except InvalidOperation:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"target (--target) is {format_value(target)}; "
                "expected an mAP such as 0.6465 or 64.65%"
            )
        value = value.scaleb(-2) if value > 1 or text.endswith("%") else value
        digits = -int(value.as_tuple().exponent)
        return Target(float(value), min(max(digits, _MIN_DIGITS), _MAX_DIGITS))

    def is_close(self, maps: Floats) -> Bools:
        """Return whether each of `maps` rounds to the target."""
        return np.abs(maps - self.value) <= 0.5 * 10.0**-self.digits + 10.0**-_MAP_DECIMALS

    def __str__(self) -> str:
        return f"{self.value:.{self.digits}f}"


class ProtocolCandidate(NamedTuple):
    """One protocol that the search evaluated.

    Attributes
    ----------
    map : float
        Its mAP.
    changes : mapping
        The fields in which it differs from the base protocol.
    protocol : Protocol
        The base protocol with those changes.
    """

    map: float
    changes: FieldValues
    protocol: Protocol

    @property
    def meaning(self) -> str:
        """A description of the changes."""
        return (
            "; ".join(map(self.protocol.describe_field, self.changes)) or "the unchanged protocol"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        fields = self.protocol.to_dict()
        changes = {field: fields[field] for field in self.changes}
        return {"map": self.map, "changes": changes, "meaning": self.meaning}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProtocolSearch(TableDisplay):
    """The changes to a protocol that yield a target mAP, to the target's number of decimals.

    Attributes
    ----------
    result : Result
        The evaluation under the base protocol.
    target : Target
        The mAP that was searched for.
    matches : tuple of ProtocolCandidate
        Sorted by number of changes, then by distance. Supersets of a match's changes are omitted.
    nearest : tuple of ProtocolCandidate
        The closest candidates, if there is no match.
    tools : tuple of str
        The presets and third-party evaluators that yield the target.
    tried : int
        The number of distinct mAP values in the search.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    result: Result
    target: Target
    matches: tuple[ProtocolCandidate, ...]
    nearest: tuple[ProtocolCandidate, ...]
    tools: tuple[str, ...]
    tried: int
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        return {
            "from": self.result.protocol.to_dict(),
            "map_from": self.result.map,
            "target": self.target.value,
            "digits": self.target.digits,
            "matches": [match.to_dict() for match in self.matches],
            "nearest": [match.to_dict() for match in self.nearest],
            "tools": list(self.tools),
            "tried": self.tried,
            "selection": self.result.selection.to_dict() or None,
            "warnings": list(self.warnings),
        }

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""
        spec = f".{max(self.target.digits + 1, 4)}f"
        summary = f"These changes give {self.target}, fewest first:"
        notes = [f"So do the protocols of: {', '.join(self.tools)}."] if self.tools else []
        if len(self.matches) > _MAX_DISPLAYED_MATCHES:
            notes.append(f"The JSON output contains all {len(self.matches)}.")
        if not self.matches:
            summary = f"No known convention gives {self.target}. These come closest:"
            notes.append("The target may be based on other detections, annotations or images.")
        elif self.matches[0].changes:
            notes.append(f"First: {self.matches[0].meaning}.")
        if any(len(match.changes) > 1 for match in self.matches):
            notes.append(
                f"The search produced {self.tried:,} distinct values, so a match with several "
                "changes may be a coincidence. A target with more digits is more conclusive."
            )
        rows = [
            (match.map, len(match.changes), _format_changes(match.changes))
            for match in (self.matches or self.nearest)[:_MAX_DISPLAYED_MATCHES]
        ]
        columns = [Column("mAP", spec, is_primary=True), Column("changes", "d"), Column("--set")]
        title = [
            format_title(self.result),
            MetricText.from_template(t"Its mAP is {self.result.map:{spec}}. {summary}"),
        ]
        return [TextTable(columns, rows, title=title, notes=notes)]


def resolve_evaluator(protocol: str | Protocol) -> str | Protocol:
    """Look up an evaluator by name. A preset remains a name, so the data selects its geometry."""
    if isinstance(protocol, Protocol):
        return protocol
    if (name := str(protocol).strip().lower()) not in EVALUATOR_PROTOCOLS:
        raise build_choice_error("protocol", protocol, EVALUATOR_PROTOCOLS)
    return name if name in PRESETS else EVALUATOR_PROTOCOLS[name]


def search_protocols(variants: ProtocolVariants, target: Target) -> ProtocolSearch:
    base, ground_truth = variants.result.protocol, variants.result.evidence.truth
    evaluators = _compute_evaluator_changes(base, ground_truth)
    candidates = [*evaluators.values()]
    candidates += _generate_candidates(base, ground_truth, evaluators.values())
    maps = variants.compute_maps(candidates)
    is_match, distance = target.is_close(maps), np.abs(maps - target.value)

    def select_minimal(indices: Iterable[int]) -> Iterator[ProtocolCandidate]:
        """Skip each candidate whose changes are a superset of an earlier candidate's."""
        selected: list[FieldValues] = []
        for index in indices:
            if not any(earlier.items() <= candidates[index].items() for earlier in selected):
                selected.append(changes := _drop_inactive_changes(variants, candidates[index]))
                yield ProtocolCandidate(float(maps[index]), changes, base.replace(**changes))

    by_size = np.lexsort((distance, np.array([len(changes) for changes in candidates])))
    matches = sorted(
        select_minimal(by_size[is_match[by_size]]),
        key=lambda match: (len(match.changes), abs(match.map - target.value)),
    )
    # Each distinct mAP is represented by the candidate with the fewest changes.
    distinct_maps, first_indices = np.unique(maps[by_size].round(_MAP_DECIMALS), return_index=True)
    closest = by_size[
        first_indices[np.argsort(np.abs(distinct_maps - target.value), kind="stable")]
    ]
    nearest = islice(select_minimal(closest[np.isfinite(maps[closest])]), _NEAREST_COUNT)
    return ProtocolSearch(
        result=variants.result,
        target=target,
        matches=tuple(matches),
        nearest=() if matches else tuple(nearest),
        tools=tuple(compress(evaluators, is_match)),
        tried=len(distinct_maps),
        warnings=variants.result.warnings,
    )


def _compute_evaluator_changes(base: Protocol, ground_truth: GroundTruth) -> dict[str, FieldValues]:
    """Return the changes to `base` of each evaluator that is applicable to the data."""
    changes_by_name: dict[str, FieldValues] = {}
    for name, protocol in EVALUATOR_PROTOCOLS.items():
        if protocol.geometry in ("box", base.geometry):
            resolved = resolve_protocol(protocol, geometry=base.geometry)
            changes = fit_to_ground_truth(resolved, ground_truth).get_changes(base)
            if _is_applicable(changes, ground_truth):
                changes_by_name[name] = changes
    return changes_by_name


def _generate_candidates(
    base: Protocol, ground_truth: GroundTruth, evaluators: Iterable[FieldValues]
) -> Iterator[FieldValues]:
    """Combine each matching variant with each common IoU threshold, scheme and averaging."""
    averaging_values = {
        "iou": (base.iou, (0.5,), (0.75,), PRESETS["coco"].iou),
        "scheme": (base.scheme, *SCHEMES),
        "grid": PROTOCOL_FIELDS["grid"].metadata["choices"],
        "empty_classes": PROTOCOL_FIELDS["empty_classes"].metadata["choices"],
    }
    matchings = [*_generate_combinations(_COMBINED_FIELDS)]
    matchings += [
        {name: value}
        for name, field in PROTOCOL_FIELDS.items()
        for value in field.metadata.get("choices", ())
        if name not in (*averaging_values, "geometry")
    ]
    for changes in evaluators:
        limit = {name: changes[name] for name in ("max_detections", "cap_per") if name in changes}
        # Converting VOC annotations for another evaluator usually drops the difficult flag.
        matchings += [changes, {**changes, "difficult": "count"}, limit]

    def select_changes(fields: FieldValues) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value != getattr(base, name)}

    distinct_matchings = dict.fromkeys(
        tuple(
            sorted(item for item in select_changes(each).items() if item[0] not in averaging_values)
        )
        for each in matchings
        if _is_applicable(each, ground_truth)
    )
    averagings = map(select_changes, _generate_combinations(averaging_values))
    for matching, averaging in product(distinct_matchings, averagings):
        yield dict(matching) | averaging


def _generate_combinations(values_by_field: FieldValues) -> Iterator[FieldValues]:
    for values in product(*map(dict.fromkeys, values_by_field.values())):
        yield dict(zip(values_by_field, values, strict=True))


def _is_applicable(changes: FieldValues, ground_truth: GroundTruth) -> bool:
    return not (
        (changes.get("inclusive_pixels") and ground_truth.is_normalized)
        or (changes.get("federated") and ground_truth.verified is None)
    )


def _drop_inactive_changes(variants: ProtocolVariants, changes: FieldValues) -> FieldValues:
    """Remove the changes that have no effect on this data."""
    required, effective_fields = changes, variants.get_effective_fields(changes)
    for field in changes:
        remaining = {name: value for name, value in required.items() if name != field}
        if variants.get_effective_fields(remaining) == effective_fields:
            required = remaining
    return frozendict(required)


def _format_changes(changes: FieldValues) -> str:
    """Format `changes` as arguments of `--set`."""
    arguments = (f"{field}={format_field_value(field, value)}" for field, value in changes.items())
    return " ".join(arguments) or "none"

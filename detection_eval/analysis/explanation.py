"""`explain`: attribute the difference in mAP between two protocols to their fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple, Unpack

import numpy as np

from detection_eval._utils.arrays import Floats
from detection_eval._utils.text_tables import Column, MetricText, TableDisplay, TextTable
from detection_eval.evaluation.detection_limit import fit_to_ground_truth
from detection_eval.evaluation.inputs import load_inputs, reject_inclusive_pixels
from detection_eval.evaluation.options import (
    DetectionSource,
    EvaluateOptions,
    GroundTruthSource,
    ProtocolOption,
    document_options,
)
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError
from detection_eval.protocol.definition import Protocol, resolve_protocol

from .inputs import check_rescorable, format_title, require_map, resolve_inputs
from .protocol_search import ProtocolSearch, Target, resolve_evaluator, search_protocols
from .protocol_variants import ProtocolVariants

# Every combination of the differing fields is evaluated, so each field doubles the cost.
_MAX_FIELD_COUNT = 16


class FieldEffect(NamedTuple):
    """The contribution of one protocol field to a difference in mAP.

    Attributes
    ----------
    field : str
        The field's name.
    delta : float
        Its Shapley value: the change in mAP, averaged over every order of the changes.
    meaning : str
        A description of the field's two values.
    """

    field: str
    delta: float
    meaning: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(TableDisplay):
    """The difference in mAP between two protocols, attributed to the fields that differ.

    Attributes
    ----------
    result : Result
        The evaluation under the first protocol.
    to : Protocol
        The second protocol.
    map_from, map_to : float
        The mAP under each protocol.
    steps : tuple of FieldEffect
        The effects, by descending magnitude. Their deltas sum to `gap`.
    warnings : tuple of str
        Reasons why a correct number may be surprising.
    """

    result: Result
    to: Protocol
    map_from: float
    map_to: float
    steps: tuple[FieldEffect, ...]
    warnings: tuple[str, ...]

    @property
    def gap(self) -> float:
        """The difference `map_to - map_from`."""
        return self.map_to - self.map_from

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable dict that `--json` prints."""
        before, after = self.result.protocol.to_dict(), self.to.to_dict()
        return {
            "from": before,
            "to": after,
            "map_from": self.map_from,
            "map_to": self.map_to,
            "gap": self.gap,
            "steps": [
                {**step._asdict(), "from": before[step.field], "to": after[step.field]}
                for step in self.steps
            ],
            "selection": self.result.selection.to_dict() or None,
            "warnings": list(self.warnings),
        }

    def to_tables(self) -> list[TextTable]:
        """Return the tables that the command prints."""
        active_steps = [step for step in self.steps if step.delta]
        notes = [f"{step.field}: {step.meaning}" for step in active_steps]
        if inactive_fields := [step.field for step in self.steps if not step.delta]:
            notes.append(f"No effect on this data: {', '.join(inactive_fields)}.")
        summary = MetricText.from_template(
            t"mAP is {self.map_from:.6f} under {self.result.protocol.title} and {self.map_to:.6f} "
            t"under {self.to.title}. Each delta is averaged over every order of the changes."
        )
        return [
            TextTable(
                [Column("field"), Column("delta", "+.6f", is_primary=True)],
                [step[:2] for step in active_steps],
                total=("gap", self.gap),
                title=[format_title(self.result), summary],
                notes=notes,
            )
        ]


@document_options(EvaluateOptions)
def explain(
    truth: GroundTruthSource | Result,
    detections: DetectionSource | None = None,
    protocol: ProtocolOption = None,
    *,
    to: ProtocolOption = None,
    to_set: Mapping[str, Any] | None = None,
    target: str | float | None = None,
    **options: Unpack[EvaluateOptions],
) -> Explanation | ProtocolSearch:
    """Explain why `protocol` yields a different mAP from another protocol or a published value.

    Parameters
    ----------
    truth : path, GroundTruth, loaded data or Result
        The ground truth as in `evaluate`, or a `Result`, which also provides the detections.
    detections : path, Detections or loaded data, optional
        The detections as in `evaluate`. Omit them if `truth` is a `Result`.
    protocol : str or Protocol, optional
        Default: the protocol of the `Result`, or that of the ground truth's format.
        The name of a third-party evaluator, such as "darknet", is also accepted.
    to : str or Protocol, optional
        The protocol or evaluator to compare with.
    to_set : mapping, optional
        Overrides for the fields of `to` or, without `to`, of `protocol`.
    target : str or float, optional
        Search for protocols that yield this mAP. A value above 1 or with "%" is a percentage.
        It is matched to its number of decimals, so pass a string to keep trailing zeros.
    **options

    Returns
    -------
    Explanation or ProtocolSearch
        A `ProtocolSearch` if `target` is set.

    Raises
    ------
    InputError
        If an input or option is invalid, mAP is undefined, the protocols differ in more than 16
        fields, or not exactly one of `target` and `to` (or `to_set`) is set.

    Examples
    --------
    >>> import detection_eval as de
    >>> ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 19, 19]])
    >>> detections = de.Detections.from_arrays(["a"], ["cat"], [[10, 10, 19, 14]], [0.9])
    >>> de.explain(ground_truth, detections, "voc2012", to="tensorflow-pascal").steps[0][:2]
    ('inclusive_pixels', -1.0)
    """
    if (to is None and not to_set) == (target is None):
        raise InputError(
            "set either to (--to), a protocol to compare with, or target (--target), an mAP to "
            "search for"
        )
    parsed_target = None if target is None else Target.parse(target)
    start = None if protocol is None else resolve_evaluator(protocol)
    end = None if to is None else resolve_evaluator(to)
    ground_truth, (table,), start = resolve_inputs(truth, detections, start, options)
    end = resolve_protocol(end or start)
    if isinstance(to, str) and end.geometry == "box":
        end = resolve_protocol(end, geometry=start.geometry)
    elif isinstance(to, str):  # As in `evaluate`, the data selects a preset's geometry.
        end = load_inputs(ground_truth, [table], end, {}).protocol
    end = fit_to_ground_truth(resolve_protocol(end, **(to_set or {})), ground_truth)
    if isinstance(truth, Result):
        check_rescorable(truth, end if target is None else end.replace(class_agnostic=False))
    variants = ProtocolVariants(ground_truth, table, start)
    if variants.result.evidence.truth.is_normalized:
        hint = (
            "Set images (--images) to the image directory, or set "
            "to_set={'inclusive_pixels': False} (--to-set inclusive_pixels=false)"
        )
        reject_inclusive_pixels(end, ground_truth.source, hint)
    require_map(variants.result)
    if parsed_target is None:
        return _attribute_difference(variants, end)
    return search_protocols(variants, parsed_target)


def _attribute_difference(variants: ProtocolVariants, end: Protocol) -> Explanation:
    start = variants.result.protocol
    changes = end.get_changes(start)
    if len(changes) > _MAX_FIELD_COUNT:
        raise InputError(
            f"the protocols differ in {len(changes)} fields, more than {_MAX_FIELD_COUNT}; "
            "explain the difference in two steps, through an intermediate protocol"
        )
    subsets = [
        {field: changes[field] for bit, field in enumerate(changes) if bitmask >> bit & 1}
        for bitmask in range(1 << len(changes))
    ]
    maps = variants.compute_maps(subsets)
    if np.isnan(maps).any():
        raise InputError(f"some fields of {end.title} exclude every object, so mAP is undefined")
    steps = [
        FieldEffect(field, delta, f"{start.describe_field(field)} -> {end.describe_field(field)}.")
        for field, delta in zip(changes, _compute_shapley_values(maps, len(changes)), strict=True)
    ]
    return Explanation(
        result=variants.result,
        to=end,
        map_from=float(maps[0]),
        map_to=float(maps[-1]),
        steps=tuple(sorted(steps, key=lambda step: -abs(step.delta))),
        warnings=variants.result.warnings,
    )


def _compute_shapley_values(values: Floats, field_count: int) -> list[float]:
    """Compute each field's Shapley value from the `values` of all subsets, indexed by bitmask."""
    bitmasks = np.arange(len(values))
    weights = np.array([1 / (field_count * comb(field_count - 1, n)) for n in range(field_count)])
    shapley_values = []
    for bit in range(field_count):
        subsets = bitmasks[bitmasks >> bit & 1 == 0]
        gains: Floats = values[subsets | 1 << bit] - values[subsets]
        shapley_values.append(float((weights[np.bitwise_count(subsets)] * gains).sum()))
    return shapley_values

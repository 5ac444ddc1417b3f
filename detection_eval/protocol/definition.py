"""`Protocol`: the definition of an mAP, held as data. The engine never reads its name."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from detection_eval.exceptions import InputError, build_choice_error

from .fields import (
    GEOMETRY_ALIASES,
    NO_LIMIT,
    Scheme,
    SizeRanges,
    create_choice_parser,
    format_limit,
    parse_boolean,
    parse_iou_thresholds,
    parse_max_detections,
    parse_optional_number,
    parse_scheme,
    parse_sigmas,
    parse_size_ranges,
)
from .presets import PRESET_DEFINITIONS


def _define_field(default: Any, parse: Callable[[Any], Any], describe: Callable[[Any], str]) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "describe": describe})


def _define_choice(
    descriptions: Mapping[Any, str], aliases: Mapping[str, str] | None = None
) -> Any:
    """Define a field from the description of each value. The first value is the default."""
    default = next(iter(descriptions))
    is_boolean = isinstance(default, bool)
    metadata = {
        "parse": parse_boolean if is_boolean else create_choice_parser(descriptions, aliases),
        "describe": descriptions.__getitem__,
        "choices": tuple(descriptions),
    }
    return dataclasses.field(default=default, metadata=metadata)


def _describe_iou(thresholds: tuple[float, ...]) -> str:
    first, last = thresholds[0], thresholds[-1]
    if len(thresholds) == 1:
        return f"IoU threshold {first:g}"
    return f"mean over {len(thresholds)} IoU thresholds from {first:g} to {last:g}"


def _describe_limits(limits: tuple[int, ...]) -> str:
    limit = max(limits, default=NO_LIMIT)
    return "no detection limit" if limit == NO_LIMIT else f"detection limit {limit}"


def _describe_scheme(scheme: Scheme) -> str:
    if not isinstance(scheme, str):
        return f"AP interpolated at {len(scheme)} custom recall points"
    return {
        "approximated": "approximated AP, without interpolation",
        "trapezoid": "trapezoid AP on 101 points, with precision 0 past the last recall",
        "trapezoid-ramp": "trapezoid AP on 101 points, with a ramp from the last recall to 1",
    }.get(scheme, f"{scheme} interpolated AP")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The complete, immutable definition of an mAP. The defaults are those of VOC2012.

    Every parameter is keyword-only, accepts the string that `--set` takes, and becomes an
    attribute in parsed form. docs/protocols.md defines each value.

    Parameters
    ----------
    name : str, default "custom"
        The label in results. It has no effect on a metric.
    iou : float, sequence of float or str, default 0.5
        IoU thresholds in (0, 1], or a range such as "0.5:0.95". AP is the mean over them.
    scheme : str or sequence of float, default "all-point"
        The interpolation scheme: "approximated" ("non-interpolated"), "all-point" ("every-point",
        "area"), any "N-point", "trapezoid", "trapezoid-ramp", or a list of recall points.
    grid : {"multiplied", "divided"}
        Whether the recall points are computed as `k * 0.1` or as `k / 10`.
    geometry : {"box", "polygon", "mask", "keypoints"}
        The IoU type. "bbox", "obb", "rotated", "segm" and "pose" are aliases.
    sigmas : sequence of float, optional
        The OKS constant of each keypoint. The default is COCO's 17.
    inclusive_pixels : bool, default True
        Whether a box's width is `xmax - xmin + 1`.
    strict_iou : bool, default False
        Whether the IoU must exceed the threshold, and not only reach it.
    single_precision : bool, default False
        Whether box IoU and thresholds are computed in float32.
    matcher : {"best", "free"}
        Whether a detection considers only its highest-IoU object, or the best unmatched one.
    iou_ties : {"first", "last"}
        Which object is matched among those with equal IoU.
    difficult : {"ignore", "ignore-once", "count"}
        The treatment of objects flagged `difficult`.
    crowd : {"difficult", "region", "group", "count"}
        The treatment of crowd annotations (`iscrowd`, `IsGroupOf`).
    ignore_flag : {"count", "ignore"}
        The treatment of objects with COCO's `ignore` flag.
    ignored_objects : {"compete", "lose-ties", "if-no-overlap", "if-unmatched"}
        When ignored objects are match candidates.
    ties : {"input", "image", "grouped"}
        The order of detections with equal scores.
    min_score : float, optional
        A confidence threshold, below which detections are dropped.
    max_detections : int or sequence of int, optional
        Detection limits (COCO's `maxDets`). AP uses the largest, and each gives a recall.
    cap_per : {"class", "image"}
        Whether a detection limit applies per image and class, or per image.
    size_ranges : mapping, optional
        Area ranges (COCO's `areaRng`) in square pixels, such as `{"small": (0, 1024)}`.
    range_ends : {"closed", "half-open"}
        Whether an area range includes its upper bound.
    size_from : {"area", "box"}
        Whether an object's size is its `area` field or the area of its box.
    empty_shapes : {"keep", "drop", "drop-detections"}
        The treatment of zero-area rows.
    duplicate_objects : {"count", "drop"}
        The treatment of identical ground-truth objects.
    federated : bool, default False
        Whether a class is evaluated only on the images that are verified for it.
    class_agnostic : bool, default False
        Whether all classes are merged into one.
    empty_classes : {"skip", "zero", "zero-if-detected"}
        How a class without objects enters the mean.

    Raises
    ------
    InputError
        If a value is invalid.

    Examples
    --------
    >>> Protocol(iou="0.5,0.75", scheme="every point").scheme
    'all-point'
    """

    name: str = "custom"
    iou: tuple[float, ...] = _define_field((0.5,), parse_iou_thresholds, _describe_iou)
    scheme: Scheme = _define_field("all-point", parse_scheme, _describe_scheme)
    grid: Literal["multiplied", "divided"] = _define_choice({
        "multiplied": "recall points are k*0.1, which rounds 0.3, 0.6 and 0.7 up",
        "divided": "recall points are k/10",
    })  # fmt: skip
    geometry: Literal["box", "polygon", "mask", "keypoints"] = _define_choice({
        "box": "IoU of axis-aligned boxes",
        "polygon": "IoU of polygons or rotated boxes",
        "mask": "IoU of masks",
        "keypoints": "object keypoint similarity (OKS)",
    }, GEOMETRY_ALIASES)  # fmt: skip
    sigmas: tuple[float, ...] = _define_field(
        (), parse_sigmas, lambda sigmas: f"{'custom' if sigmas else 'COCO'} keypoint sigmas"
    )
    inclusive_pixels: bool = _define_choice({
        True: "inclusive pixels (+1)",
        False: "continuous coordinates (no +1)",
    })  # fmt: skip
    strict_iou: bool = _define_choice({
        False: "an IoU equal to the threshold matches",
        True: "an IoU must exceed the threshold",
    })  # fmt: skip
    single_precision: bool = _define_choice({False: "IoU in float64", True: "IoU in float32"})
    matcher: Literal["best", "free"] = _define_choice({
        "best": "a detection can match only its highest-IoU object",
        "free": "a detection matches the highest-IoU unmatched object",
    })  # fmt: skip
    iou_ties: Literal["first", "last"] = _define_choice({
        "first": "IoU ties go to the first object",
        "last": "IoU ties go to the last object",
    })  # fmt: skip
    difficult: Literal["ignore", "ignore-once", "count"] = _define_choice({
        "ignore": "difficult objects ignored",
        "ignore-once": "difficult objects ignored, with one detection each",
        "count": "difficult objects counted",
    })  # fmt: skip
    crowd: Literal["difficult", "region", "group", "count"] = _define_choice({
        "difficult": "crowds are treated as difficult objects",
        "region": "detections inside a crowd are ignored",
        "group": "a crowd is one object, matched by any detection inside it",
        "count": "crowds count as ordinary objects",
    })  # fmt: skip
    ignore_flag: Literal["count", "ignore"] = _define_choice({
        "count": "objects flagged `ignore` are counted",
        "ignore": "objects flagged `ignore` are ignored",
    })  # fmt: skip
    ignored_objects: Literal[
        "compete", "lose-ties", "if-no-overlap", "if-unmatched"
    ] = _define_choice({
        "compete": "ignored objects compete with the others by IoU",
        "lose-ties": "ignored objects compete by IoU, and lose ties",
        "if-no-overlap": "ignored objects match only if no other reaches the threshold",
        "if-unmatched": "ignored objects match only otherwise unmatched detections",
    })  # fmt: skip
    ties: Literal["input", "image", "grouped"] = _define_choice({
        "input": "equal scores keep their input order",
        "image": "equal scores are ordered by image id, then input order",
        "grouped": "equal scores form one point on the curve",
    })  # fmt: skip
    min_score: float | None = _define_field(
        None,
        parse_optional_number,
        lambda score: "no score threshold" if score is None else f"score threshold {score:g}",
    )
    max_detections: tuple[int, ...] = _define_field((), parse_max_detections, _describe_limits)
    cap_per: Literal["class", "image"] = _define_choice({
        "class": "per image and class",
        "image": "per image, over all classes",
    })  # fmt: skip
    size_ranges: SizeRanges = _define_field(
        (),
        parse_size_ranges,
        lambda ranges: "area ranges: " + (", ".join(name for name, _, _ in ranges) or "none"),
    )
    range_ends: Literal["closed", "half-open"] = _define_choice({
        "closed": "an area range includes both bounds",
        "half-open": "an area range excludes its upper bound",
    })  # fmt: skip
    size_from: Literal["area", "box"] = _define_choice({
        "area": "an object's size is its area field, where it has one",
        "box": "an object's size is the area of its box",
    })  # fmt: skip
    empty_shapes: Literal["keep", "drop", "drop-detections"] = _define_choice({
        "keep": "zero-area rows are evaluated",
        "drop": "zero-area objects and detections are dropped",
        "drop-detections": "zero-area detections are dropped",
    })  # fmt: skip
    duplicate_objects: Literal["count", "drop"] = _define_choice({
        "count": "identical objects each count",
        "drop": "identical objects count once",
    })  # fmt: skip
    federated: bool = _define_choice({
        False: "every class is exhaustively annotated in every image",
        True: "a class is evaluated only on images that are verified for it",
    })  # fmt: skip
    class_agnostic: bool = _define_choice({
        False: "each class is evaluated separately",
        True: "class-agnostic: all classes are merged into one",
    })  # fmt: skip
    empty_classes: Literal["skip", "zero", "zero-if-detected"] = _define_choice({
        "skip": "classes without objects are excluded from the mean",
        "zero": "classes without objects count as 0",
        "zero-if-detected": "classes without objects count as 0 if they have detections",
    })  # fmt: skip

    def __post_init__(self) -> None:
        for field in PROTOCOL_FIELDS.values():
            try:
                value = field.metadata["parse"](getattr(self, field.name))
            except InputError as error:
                raise InputError(f"{field.name}: {error}") from None
            object.__setattr__(self, field.name, value)

    @staticmethod
    def preset(name: str) -> Protocol:
        """Return the protocol of a benchmark.

        Parameters
        ----------
        name : str
            "voc2007", "voc2012", "coco", "lvis", "open-images", "dota" or "ultralytics".

        Returns
        -------
        Protocol

        Raises
        ------
        InputError
            If `name` is not a preset.

        Examples
        --------
        >>> Protocol.preset("coco").max_detections
        (1, 10, 100)
        """
        if (key := str(name).strip().lower()) not in PRESETS:
            raise build_choice_error("protocol", name, PRESETS)
        return PRESETS[key]

    def replace(self, **changes: Any) -> Protocol:
        """Return a copy with some fields changed.

        Parameters
        ----------
        **changes
            New values for any parameters of `Protocol`.

        Returns
        -------
        Protocol

        Raises
        ------
        InputError
            If a field is unknown or a value is invalid.

        Examples
        --------
        >>> Protocol.preset("voc2007").replace(iou="0.5,0.75").iou
        (0.5, 0.75)
        """
        for key in changes.keys() - {"name", *PROTOCOL_FIELDS}:
            raise build_choice_error("protocol field", key, PROTOCOL_FIELDS)
        return dataclasses.replace(self, **changes) if changes else self

    def get_changes(self, other: Protocol) -> dict[str, Any]:
        """Return this protocol's values for the fields that differ from `other`."""
        values = {field: getattr(self, field) for field in PROTOCOL_FIELDS}
        return {field: value for field, value in values.items() if value != getattr(other, field)}

    def describe_field(self, field: str) -> str:
        """Describe the value of one field in a phrase."""
        description: str = PROTOCOL_FIELDS[field].metadata["describe"](getattr(self, field))
        if field == "max_detections" and max(self.max_detections, default=NO_LIMIT) < NO_LIMIT:
            return f"{description} {self.describe_field('cap_per')}"
        return description

    @property
    def baseline(self) -> Protocol:
        """The preset of this name, or the defaults, with its overrides for this geometry."""
        name = self.name if self.name in PRESETS else "voc2012"
        overrides = PRESET_DEFINITIONS[name].geometries.get(self.geometry, {})
        pixels = {} if self.geometry == "box" else {"inclusive_pixels": False}
        return PRESETS[name].replace(geometry=self.geometry, **pixels | dict(overrides))

    @property
    def title(self) -> str:
        """The name, with a suffix if the fields differ from the benchmark's."""
        if self.name not in PRESETS:
            return self.name
        preset, baseline = PRESET_DEFINITIONS[self.name], self.baseline
        changes = self.get_changes(baseline)
        if self.geometry in preset.geometries and changes.keys() <= {"max_detections"}:
            if not changes:
                return self.name
            if self.max_detections == (*baseline.max_detections, NO_LIMIT):
                return f"{self.name} (detection limit lifted)"
            if preset.raises_limit and self.max_detections[-1:] > baseline.max_detections:
                return f"{self.name} (detection limit raised to {self.max_detections[-1]})"
        return f"{self.name} (modified)"

    def describe(self) -> str:
        """Describe the fields that affect mAP most, and any that differ from the preset.

        Returns
        -------
        str
            One phrase per field, separated by semicolons.

        Examples
        --------
        >>> Protocol.preset("voc2007").describe().split("; ")[:3]
        ['11-point interpolated AP', 'IoU threshold 0.5', 'inclusive pixels (+1)']
        """
        overlap = "inclusive_pixels" if self.geometry == "box" else "geometry"
        fields = ["scheme", "iou", overlap, "matcher", "difficult"]
        fields += [field for field in ("max_detections", "federated") if getattr(self, field)]
        fields += self.get_changes(self.baseline)
        return "; ".join(map(self.describe_field, dict.fromkeys(fields)))

    def to_dict(self) -> dict[str, Any]:
        """Return every field as a JSON value. `Protocol(**fields)` restores the protocol."""
        fields = {k: list(v) if isinstance(v, tuple) else v for k, v in vars(self).items()}
        fields["max_detections"] = [*map(format_limit, self.max_detections)]
        return fields | {"size_ranges": {name: bounds for name, *bounds in self.size_ranges}}


PROTOCOL_FIELDS = {field.name: field for field in dataclasses.fields(Protocol) if field.metadata}

PRESETS = {
    name: Protocol(name=name, **preset.fields) for name, preset in PRESET_DEFINITIONS.items()
}


def resolve_protocol(protocol: str | Protocol, **changes: Any) -> Protocol:
    """Apply `changes` to a preset or a protocol.

    Changing the geometry also applies the benchmark's overrides for it, such as COCO's detection
    limit of 20 for keypoints, except to fields that were set explicitly.
    """
    base = protocol if isinstance(protocol, Protocol) else Protocol.preset(protocol)
    changed = base.replace(**changes)
    if changed.geometry == base.geometry:
        return changed
    baseline = base.baseline
    explicit_fields = base.get_changes(baseline).keys() | changes.keys()
    overrides = changed.baseline.get_changes(baseline)
    return changed.replace(**{key: v for key, v in overrides.items() if key not in explicit_fields})

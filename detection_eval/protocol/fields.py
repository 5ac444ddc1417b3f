"""Parse and format the values of protocol fields, for Python, YAML and the command line."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from detection_eval._utils import limits
from detection_eval.exceptions import InputError, build_choice_error, format_value

type Scheme = str | tuple[float, ...]
type SizeRanges = tuple[tuple[str, float, float], ...]

SCHEMES = ("approximated", "11-point", "all-point", "101-point", "trapezoid", "trapezoid-ramp")
SCHEME_ALIASES = {
    **dict.fromkeys(("every-point", "area", "continuous"), "all-point"),
    **dict.fromkeys(("non-interpolated", "uninterpolated", "no-interpolation"), "approximated"),
    "eleven-point": "11-point",
}
_SCHEMES_BY_KEY = {
    name.replace("-", ""): SCHEME_ALIASES.get(name, name)
    for name in (*SCHEMES, *SCHEME_ALIASES)
    if not name[0].isdigit()
}
NO_LIMIT = 2**31 - 1
"""The entry `all` of `max_detections`. Smaller limits then only define recall metrics."""
_DEFAULT_STEP = 0.05  # COCO's step between IoU thresholds.
_STEP_TOLERANCE = 1e-6  # Allows for the rounding of decimal bounds.
_MIN_SIGMA, _MAX_SIGMA = 1e-6, 1e6  # Keeps the exponent of OKS finite.
_MAX_AREA = 1e30  # Replaces infinity, which JSON lacks. No valid box reaches it.
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
GEOMETRY_ALIASES = {
    **dict.fromkeys(("bbox", "boxes"), "box"),
    **dict.fromkeys(("polygons", "rotated", "rotated-box", "obb"), "polygon"),
    **dict.fromkeys(("masks", "segm"), "mask"),
    **dict.fromkeys(("keypoint", "pose"), "keypoints"),
}


def _is_none(value: Any) -> bool:
    return value is None or (
        isinstance(value, str) and value.strip().lower() in ("none", "null", "")
    )


def _split_items(value: Any) -> list[Any]:
    if _is_none(value):
        return []
    if isinstance(value, str):
        return re.findall(r"[^\s,;\[\]()]+", value)
    is_scalar = not isinstance(value, Iterable) or getattr(value, "shape", None) == ()
    return [value] if is_scalar else list(value)


def parse_number(value: Any) -> float:
    try:
        parsed = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        parsed = math.nan
    if math.isnan(parsed):
        raise InputError(f"{format_value(value)} is not a number")
    return parsed


def parse_optional_number(value: Any) -> float | None:
    if _is_none(value):
        return None
    if math.isinf(parsed := parse_number(value)):
        raise InputError(f"{format_value(value)} is not a finite number")
    return parsed


def _parse_ratios(value: Any, max_count: int) -> tuple[float, ...]:
    """Parse a list of numbers in [0, 1], `first:last` in steps of 0.05, or `first:last:step`."""
    if isinstance(value, str) and value.count(":") in (1, 2):
        parts = list(map(parse_number, value.split(":")))
        # COCO writes its range as .50:.05:.95, with the step in the middle.
        first, last, step = parts if len(parts) == 3 else (*parts, _DEFAULT_STEP)
        if last < first or (last < step and first + last <= step):
            last, step = step, last
        step_count = (last - first) / step if step > 0 else -1
        if not 0 <= step_count < max_count or abs(step_count - round(step_count)) > _STEP_TOLERANCE:
            raise InputError(
                f"{format_value(value)} is not first:last:step with an integer step count below "
                f"{max_count:,}"
            )
        value = np.linspace(first, last, round(step_count) + 1)
    ratios = sorted(set(map(parse_number, _split_items(value))))
    if not 0 < len(ratios) <= max_count:
        raise InputError(f"give from 1 to {max_count:,} values, not {len(ratios):,}")
    if ratios[0] < 0 or ratios[-1] > 1:
        invalid = ratios[0] if ratios[0] < 0 else ratios[-1]
        raise InputError(f"{invalid:g} is not between 0 and 1; write a fraction such as 0.5")
    return tuple(ratios)


def parse_iou_thresholds(value: Any) -> tuple[float, ...]:
    ratios = _parse_ratios(value, limits.MAX_IOU_THRESHOLDS)
    if ratios[0] == 0:
        raise InputError("a threshold must be above 0; write 1e-9 to accept any overlap")
    return ratios


def parse_scheme(value: Any) -> Scheme:
    """Parse a list of recall points, or a scheme's name or alias, ignoring case and separators.

    >>> [parse_scheme(name) for name in ("Every point", "11_points", "non-interpolated")]
    ['all-point', '11-point', 'approximated']
    """
    is_list = not isinstance(value, str) or re.fullmatch(
        r"[\[(]?[\d.]+[,:\s][-\d.,:\s\])e]+", value
    )
    if is_list and len(points := _parse_ratios(value, limits.MAX_RECALL_POINTS)) > 1:
        return points
    name = re.sub(r"[\s_]+", "-", str(value).strip().lower())
    name = re.sub(r"(?<=point)s?(-?interpolat(ion|ed))?$", "", name)
    if grid := re.fullmatch(r"([1-9][0-9]{0,5})-?(point|pts?)", name):
        if 2 <= int(grid[1]) <= limits.MAX_RECALL_POINTS:
            return f"{grid[1]}-point"
    elif scheme := _SCHEMES_BY_KEY.get(name.replace("-", "")):
        return scheme
    raise build_choice_error(
        "scheme", value, (*SCHEMES, "another N-point", "a list of recall points")
    )


def parse_max_detections(value: Any) -> tuple[int, ...]:
    items = (NO_LIMIT if str(item).lower() == "all" else item for item in _split_items(value))
    numbers = sorted(set(map(parse_number, items)))
    if not all(1 <= limit <= NO_LIMIT and limit.is_integer() for limit in numbers):
        raise InputError(f"{format_value(value)} is not a list of positive integers, or none")
    return tuple(map(int, numbers))


def format_scheme(scheme: Scheme) -> str:
    """Return the display name of an interpolation scheme."""
    if isinstance(scheme, str):
        return scheme
    return "recall " + " ".join(f"{point:g}" for point in scheme)


def format_limit(limit: int) -> int | str:
    return "all" if limit == NO_LIMIT else limit


def parse_sigmas(value: Any) -> tuple[float, ...]:
    numbers = tuple(map(parse_number, _split_items(value)))
    if not all(_MIN_SIGMA <= sigma <= _MAX_SIGMA for sigma in numbers):
        raise InputError(
            f"{format_value(value)} is not a list of positive numbers such as 0.025, or none"
        )
    return numbers


def parse_size_ranges(value: Any) -> SizeRanges:
    """Parse `{small: [0, 1024]}`, `small=0:1024,large=1024:inf`, or (name, lower, upper) rows."""
    rows: Any
    if _is_none(value):
        rows = []
    elif isinstance(value, Mapping):
        rows = [
            (name, *_split_items(bounds.replace(":", ",") if isinstance(bounds, str) else bounds))
            for name, bounds in value.items()
        ]
    elif isinstance(value, str):
        tokens = re.findall(r"[^\s,;:=\[\]{}()\"']+", value)
        rows = [tokens[start : start + 3] for start in range(0, len(tokens), 3)]
    else:
        rows = value
    try:
        ranges = tuple(
            (str(name), parse_number(lower), parse_number(upper)) for name, lower, upper in rows
        )
    except TypeError, ValueError:
        raise InputError(f"{format_value(value)} is not like small=0:1024,large=1024:inf") from None
    if len(ranges) > limits.MAX_SIZE_RANGES or len({name for name, _, _ in ranges}) < len(ranges):
        raise InputError(
            f"give at most {limits.MAX_SIZE_RANGES} size ranges, each with its own name"
        )
    if not all(0 <= lower <= upper for _, lower, upper in ranges):
        raise InputError("each range needs 0 <= lower bound <= upper bound")
    return tuple(
        (name, min(lower, _MAX_AREA), min(upper, _MAX_AREA)) for name, lower, upper in ranges
    )


def parse_boolean(value: Any) -> bool:
    if (token := str(value).strip().lower()) not in _BOOLEANS:
        raise build_choice_error("value", value, ("true", "false"))
    return _BOOLEANS[token]


def create_choice_parser(
    choices: Iterable[str], aliases: Mapping[str, str] | None = None
) -> Callable[[Any], str]:
    """Create a parser for one of `choices` or `aliases`, ignoring case and `_` for `-`."""

    def parse_choice(value: Any) -> str:
        token = str(value).strip().lower().replace("_", "-")
        if (token := (aliases or {}).get(token, token)) not in choices:
            raise build_choice_error("value", value, choices)
        return token

    return parse_choice


def format_field_value(field: str, value: Any) -> str:
    """Format a parsed value of a protocol field as `--set` accepts it, without rounding."""
    if not isinstance(value, tuple):
        return _format_number(value) if isinstance(value, float) else str(value).lower()
    if field == "size_ranges":
        items = [f"{name}={':'.join(map(_format_number, bounds))}" for name, *bounds in value]
    elif field == "max_detections":
        items = [str(format_limit(limit)) for limit in value]
    else:
        items = list(map(_format_number, value))
    if field == "iou" and len(value) > 2:
        with suppress(InputError):
            if parse_iou_thresholds(text := f"{items[0]}:{items[-1]}") == value:
                return text
    return ",".join(items) or "none"


def _format_number(number: float) -> str:
    text = f"{number:g}"
    return text if float(text) == number else repr(number)

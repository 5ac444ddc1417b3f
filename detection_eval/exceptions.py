"""The exception for invalid input, and the formatting that its messages share."""

from collections.abc import Iterable
from itertools import islice
lazy import difflib

# Other tools' names for our keys, in lower case and without separators.
_KEY_SYNONYMS = {
    **dict.fromkeys(("interpolation", "interpolationmethod", "apmethod", "evalmode"), "scheme"),
    **dict.fromkeys(("recthresholds", "recthrs", "recallthresholds"), "scheme"),
    **dict.fromkeys(("ioutype", "metrictarget"), "geometry"),
    **dict.fromkeys(("iouthreshold", "iouthresholds", "iouthr", "iouthrs"), "iou"),
    **dict.fromkeys(("iouthres", "iouthresh", "ovthresh"), "iou"),
    **dict.fromkeys(("maxdet", "maxdets", "maxdetectionthresholds"), "max_detections"),
    **dict.fromkeys(("conf", "confthres", "confthreshold", "confidencethreshold"), "min_score"),
    **dict.fromkeys(("scorethr", "scorethresh", "scorethreshold"), "min_score"),
    **dict.fromkeys(("arearng", "arearanges"), "size_ranges"),
    "kptokssigmas": "sigmas",
    "singlecls": "class_agnostic",
    "classnames": "names",
}
# difflib's default of 0.6 also pairs unrelated short words.
_MIN_SIMILARITY = 0.7
_NEAREST_NAME_COUNT = 3


class InputError(ValueError):
    """Invalid or ambiguous input: a file, an array or an option.

    The message names the location, such as a file and line, and the option that resolves it.

    Examples
    --------
    >>> import detection_eval as de
    >>> try:
    ...     de.Protocol(iou=50)
    ... except de.InputError as error:
    ...     print(error)
    iou: 50 is not between 0 and 1; write a fraction such as 0.5
    """


def format_value(value: object, width: int = 80) -> str:
    """Format a user's value with control characters escaped, truncated to `width`."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def format_list(values: Iterable[object], max_count: int = 5) -> str:
    """Format the first `max_count` values, followed by the number of omitted ones."""
    remaining = iter(values)
    text = ", ".join(map(format_value, islice(remaining, max_count)))
    omitted_count = sum(1 for _ in remaining)
    return f"{text} and {omitted_count:,} more" if omitted_count else text


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun: '1 image', '2 images', '3 classes'."""
    plural = noun + ("es" if noun.endswith(("s", "x", "ch")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def format_option(keyword: str) -> str:
    """Name an option as a keyword or YAML key and as a flag: `box_format (--box-format)`."""
    return f"{keyword} (--{keyword.replace('_', '-')})"


def find_nearest_choice(value: object, choices: Iterable[str]) -> str | None:
    """Return the choice that `value` misspells, or that another tool calls `value`."""
    by_key = {_fold_key(choice): choice for choice in choices}
    for synonym, choice in _KEY_SYNONYMS.items():
        # A config's top level has `schemes` where a protocol has `scheme`.
        if target := by_key.get(_fold_key(choice)) or by_key.get(_fold_key(f"{choice}s")):
            by_key.setdefault(synonym, target)
    matches = difflib.get_close_matches(_fold_key(str(value)), by_key, 1, _MIN_SIMILARITY)
    return by_key[matches[0]] if matches else None


def build_choice_error(subject: str, value: object, choices: Iterable[str]) -> InputError:
    """Build the error for a `value` that is not in `choices`, suggesting the nearest one."""
    names = list(choices)
    message = f"unknown {subject} {format_value(value)}; choose from {', '.join(names)}"
    # An entry with a space, such as "another N-point", describes values and is not one.
    nearest = find_nearest_choice(value, (name for name in names if " " not in name))
    return InputError(message if nearest is None else f"{message}. Did you mean {nearest!r}?")


def describe_nearest_names(value: str, names: Iterable[str]) -> str:
    """List the names nearest to `value`, where there may be too many to list them all."""
    by_key = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(value.casefold(), by_key, _NEAREST_NAME_COUNT, 0)
    return f"Nearest: {format_list(map(by_key.get, nearest)) or 'none'}"


def _fold_key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))

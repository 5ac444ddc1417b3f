"""Parse the class names in `include_classes`, `exclude_classes` and `class_map`.

A name may contain commas, so text is split only once the inputs' class names are known.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection_eval._utils.yaml_loader import load_yaml
from detection_eval.data.catalogs import Classes, normalize_name
from detection_eval.data.class_alignment import match_names
from detection_eval.exceptions import (
    InputError,
    describe_nearest_names,
    format_list,
    format_option,
    format_value,
)

_MAP_OPTION = format_option("class_map")
# A name in double quotes, in which "" is a quote, or else the text up to the next separator.
_NAME = r'\s*"(?:[^"]|"")*"\s*(?=[{0}]|\Z)|[^{0}]*'

type ClassList = str | tuple[str, ...]


class Rename(NamedTuple):
    old_name: str
    new_name: str
    location: str = _MAP_OPTION


type ClassMap = str | tuple[Rename, ...]


def parse_class_list(keyword: str, value: Any) -> ClassList:
    """Validate the option `keyword`: comma-separated text, or a collection of names."""
    if isinstance(value, str) and value.strip(", \t"):
        return value
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    items = list(value) if is_collection else [value] if _is_integer(value) else []
    if not items or not all(map(_is_name, items)):
        raise InputError(
            f"{format_option(keyword)} is {format_value(value)}; expected class names, such as "
            "person,car"
        )
    return tuple(sorted(normalize_name(str(item)) for item in items))


def resolve_class_list(
    keyword: str,
    value: ClassList,
    names: Sequence[str],
    class_map: Mapping[str, str],
    *,
    is_strict: bool,
) -> tuple[str, ...]:
    """Return the sorted classes of `value`, spelled as in `names`."""
    items = _split_class_list(value, names) if isinstance(value, str) else value
    location = format_option(keyword)
    for item in items:
        if class_map.get(item, item) != item and item not in names:
            raise InputError(
                f"{location}: {_MAP_OPTION} renames {format_value(item)} to "
                f"{format_value(class_map[item])} first; use the new name"
            )
    return tuple(sorted({_resolve_name(item, names, location, is_strict) for item in items}))


def _split_class_list(text: str, names: Sequence[str]) -> list[str]:
    """Split at the commas. If that gives an unknown name, rejoin the parts of known names."""
    parts = [part for part, _ in _tokenize(text, ",") if part.strip()]
    items = list(map(_unquote, parts))
    if all(_find_name(item, names) for item in items):
        return items
    max_length = 1 + max((name.count(",") for name in names), default=0)
    items = []
    while parts:
        candidates = {n: _unquote(",".join(parts[:n])) for n in range(1, max_length + 1)}
        length = max((n for n, name in candidates.items() if _find_name(name, names)), default=1)
        items.append(candidates[length])
        parts = parts[length:]
    return items


def is_class_map_file(text: str) -> bool:
    return "=" not in text or os.path.isfile(os.path.expanduser(text))


def read_class_map(value: Any) -> ClassMap:
    """Read a YAML file, or validate a mapping. `FROM=TO,...` is returned as it is."""
    if isinstance(value, str) and not is_class_map_file(value):
        return value
    if isinstance(value, str | os.PathLike):
        if not os.path.exists(path := Path(value).expanduser()):
            raise _build_map_error(os.fspath(value))
        root = load_yaml(path)
        if not isinstance(root.value, dict) or not root.value:
            raise root.build_error("expected one `FROM: TO` per line, such as `truck: car`")
        entries = [
            (old, entry.to_python(), f"{path}, line {entry.line}")
            for old, entry in root.value.items()
        ]
    elif isinstance(value, Mapping) and value:
        entries = [(old, new, _MAP_OPTION) for old, new in value.items()]
    else:
        raise _build_map_error(value)
    for old, new, location in entries:
        if not (_is_name(old) and _is_name(new)):
            raise InputError(
                f"{location}: {format_value(old)} is mapped to {format_value(new)}; expected one "
                "old and one new class name, such as `truck: car`. To remove a class, set "
                f"{format_option('exclude_classes')}"
            )
    return tuple(
        Rename(normalize_name(str(old)), normalize_name(str(new)), location)
        for old, new, location in entries
    )


def resolve_class_map(value: ClassMap, names: Sequence[str], *, is_strict: bool) -> dict[str, str]:
    """Map each renamed class of `names` to its new name. Renames are simultaneous, not chained."""
    renames = _split_class_map(value, names) if isinstance(value, str) else value
    old_names = [_resolve_name(old, names, location, is_strict) for old, _, location in renames]
    targets = [name for name in names if name not in old_names]
    class_map: dict[str, str] = {}
    for old, (spelling, new, location) in zip(old_names, renames, strict=True):
        if new == spelling:
            new = old
        elif new not in names:
            new = _find_name(new, targets) or new
            targets += () if new in targets else (new,)
        if class_map.setdefault(old, new) != new:
            raise InputError(
                f"{location}: {format_value(old)} is mapped to both {format_value(class_map[old])} "
                f"and {format_value(new)}; keep one"
            )
    return class_map


def _split_class_map(text: str, names: Sequence[str]) -> list[Rename]:
    runs: list[list[str]] = [[]]  # The comma-separated parts before, between and after each `=`.
    for part, separator in _tokenize(text.strip(", \t"), ",="):
        runs[-1].append(part)
        if separator == "=":
            runs.append([])
    fields = [runs[0]]
    for parts in runs[1:-1]:
        cuts = list(range(1, len(parts)))
        if len(cuts) > 1:
            cuts = [cut for cut in cuts if _find_name(_unquote(",".join(parts[cut:])), names)]
        if len(cuts) != 1:
            raise _build_map_error(text)
        fields += [parts[: cuts[0]], parts[cuts[0] :]]
    items = [_unquote(",".join(parts)) for parts in (*fields, runs[-1])]
    # In `a=b,c`, the last pair is more likely incomplete than a new name with a comma.
    is_incomplete = len(runs[-1]) > 1 and not _find_name(items[-1], names)
    if len(runs) < 2 or is_incomplete or not all(items):
        raise _build_map_error(text)
    return list(map(Rename, items[::2], items[1::2], strict=True))


def format_class_map(class_map: Mapping[str, str]) -> str:
    """Format the text that `resolve_class_map` parses to `class_map`."""

    def quote(name: str) -> str:
        return '"' + name.replace('"', '""') + '"' if re.search('[,="]', name) else name

    return ",".join(f"{quote(old)}={quote(new)}" for old, new in class_map.items())


def _tokenize(text: str, separators: str) -> list[tuple[str, str]]:
    """Return each part with the separator that follows it."""
    pattern = f"({_NAME.format(separators)})([{separators}])"
    return re.findall(pattern, text + separators[0])


def _unquote(part: str) -> str:
    name = part.strip()
    is_quoted = len(name) > 1 and name[0] == name[-1] == '"'
    return normalize_name(name[1:-1].replace('""', '"') if is_quoted else name)


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_name(value: object) -> bool:
    return _is_integer(value) or (isinstance(value, str) and bool(value.strip()))


def _find_name(name: str, names: Sequence[str]) -> str | None:
    """Find `name` in `names` by the rules that join the classes of two inputs."""
    if name in names:
        return name
    (code,) = match_names(Classes(tuple(names)), Classes((name,)))
    return None if code < 0 else names[code]


def _resolve_name(name: str, names: Sequence[str], location: str, is_strict: bool) -> str:
    if (resolved := _find_name(name, names)) is None and is_strict:
        hint = describe_nearest_names(name, names)
        if name.isdecimal() and not any(map(str.isdecimal, names)):
            hint = f"Use class names, not ids: {format_list(names)}"
        raise InputError(f"{location}: there is no class {format_value(name)}. {hint}")
    return resolved or name


def _build_map_error(value: object) -> InputError:
    return InputError(
        f"{_MAP_OPTION} is {format_value(value)}; expected a YAML file that exists, or pairs "
        'such as truck=car,bus=car. Put a name with a comma in double quotes: "a, b"=c'
    )

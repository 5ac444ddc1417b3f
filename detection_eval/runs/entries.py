"""Parse typed values from a config's YAML entries. Every error names its line."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detection_eval._utils.yaml_loader import Entry
from detection_eval.exceptions import InputError, build_choice_error, format_value


@contextmanager
def locate_errors(entry: Entry, prefix: str = "") -> Iterator[None]:
    """Prepend the entry's file and line, and `prefix`, to the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise entry.build_error(f"{prefix}{error}") from None


def parse_text(entry: Entry) -> str:
    """Return a scalar's text."""
    if not isinstance(entry.value, str):
        raise entry.build_error(f"expected one value, not {_format_entry(entry)}")
    return entry.value.strip()


def parse_scalar[Value](entry: Entry, parse: Callable[[str], Value]) -> Value:
    """Apply `parse` to a scalar's text."""
    text = parse_text(entry)
    with locate_errors(entry):
        return parse(text)


def parse_value[Value](entry: Entry, parse: Callable[[Any], Value], prefix: str = "") -> Value:
    """Apply `parse` to a scalar, a list or a mapping."""
    with locate_errors(entry, prefix):
        return parse(entry.to_python())


def parse_path(entry: Entry, *, must_exist: bool = True) -> Path:
    """Resolve a path against the config's directory, so that the working directory is unused."""
    text = parse_text(entry).replace("\\", "/")
    if "\0" in text:
        raise entry.build_error(f"the path {format_value(text)} contains a null character")
    path = Path(os.path.abspath(Path(entry.path).resolve().parent / os.path.expanduser(text)))
    if must_exist and not os.path.exists(path):
        raise entry.build_error(
            f"no file or directory {format_value(text)}; paths are relative to the config, "
            f"so this is {path}"
        )
    return path


def parse_list(entry: Entry) -> list[Entry]:
    """Return the items of a non-empty list. Any other value is a list of one item."""
    if not entry.value:
        raise entry.build_error("the value is empty; set it, or remove the key")
    return entry.value if isinstance(entry.value, list) else [entry]


def parse_mapping(
    entry: Entry, valid_keys: Collection[str], required_keys: Collection[str] = ()
) -> dict[str, Entry]:
    """Return a mapping's entries by normalized key: lowercase, with `_` for `-` and spaces."""
    if not isinstance(entry.value, dict):
        raise entry.build_error(
            f"expected keys from {', '.join(valid_keys)}, not {_format_entry(entry)}"
        )
    entries: dict[str, Entry] = {}
    for raw_key, value in entry.value.items():
        key = raw_key.strip().lower().replace("-", "_").replace(" ", "_")
        if key not in valid_keys:
            raise value.build_error(build_choice_error("key", raw_key, valid_keys))
        if entries.setdefault(key, value) is not value:
            raise value.build_error(f"{key} is set twice; remove one")
    for key in required_keys:
        if key not in entries:
            raise entry.build_error(f"the key {key} is missing")
    return entries


def parse_labeled(
    entry: Entry, get_label: Callable[[Entry], str], reserved_key: str
) -> dict[str, Entry]:
    """Return entries by label, from a mapping of the user's labels or from a list.

    `get_label` labels the items of a list. `reserved_key` is a key of an item, so as a label it
    shows that the label was omitted.
    """
    entries: dict[str, Entry] = {}
    if isinstance(entry.value, dict) and entry.value:
        entries = entry.value
    else:
        for item in parse_list(entry):
            if entries.setdefault(label := get_label(item), item) is not item:
                raise item.build_error(
                    f"two items would have the label {format_value(label)}; label each, as in "
                    "`name: value`"
                )
    if reserved_key in entries:
        raise entries[reserved_key].build_error(
            f"{reserved_key} needs a label above it, as in `mine: {{{reserved_key}: ...}}`"
        )
    return entries


def _format_entry(entry: Entry) -> str:
    return "an empty value" if entry.value is None else format_value(entry.to_python())

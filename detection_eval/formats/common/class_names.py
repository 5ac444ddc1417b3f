"""Read class names from a text file with one name per line, or from a YOLO data.yaml."""

import os
import re
from pathlib import Path

from detection_eval._utils.files import PathLike, list_directory, read_head, read_lines
from detection_eval.data.catalogs import is_integer, parse_class_names
from detection_eval.data.tables import Names
from detection_eval.exceptions import InputError, format_value
lazy from detection_eval._utils.yaml_loader import load_yaml

from .sniffing import contains_boxes

CLASS_LIST_FILE_NAMES = ("classes", "_classes", "labels", "predefined_classes")
"""The stems of the text files in which labeling tools list their classes."""


def read_names(source: PathLike | Names | None) -> Names | None:
    """Read names from a file, or validate a list or a mapping between indexes and names."""
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike):
        return parse_class_names(source)
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path) or os.path.isdir(path):
        raise InputError(
            f"names (--names) {format_value(os.fspath(source), 200)}: no such file. Expected a "
            "file with one name per line, a YOLO data.yaml or, in Python, a list of names"
        )
    names = (
        _read_yaml_names(path)
        if path.suffix.lower() in (".yaml", ".yml")
        else _read_text_names(path)
    )
    if not names:
        raise InputError(f"{path}: no class names in the file")
    return names


def find_yolo_configs(directory: Path) -> list[Path]:
    """List the YAML files in `directory` that have `names`. data.yaml takes precedence."""
    files = list_directory(directory).files
    configs = [
        directory / name
        for name in files.get(".yaml", []) + files.get(".yml", [])
        if re.search(r"^names\s*:", read_head(directory / name), re.MULTILINE)
    ]
    return [path for path in configs if path.stem.lower() in ("data", "dataset")] or configs


def find_names_file(directory: Path) -> Path | None:
    """Find the class list in `directory`. Return None if there are several that disagree."""
    files = list_directory(directory).files
    class_lists = [
        name
        for name in files.get(".txt", ())
        if name[:-4].lower() in CLASS_LIST_FILE_NAMES and not contains_boxes(directory / name)
    ]
    class_lists += files.get(".names", []) + files.get(".labels", [])
    paths = find_yolo_configs(directory) or [
        directory / name for name in class_lists if read_head(directory / name).strip()
    ]
    if (
        len(paths) > 1
        and len({str(parse_class_names(read_names(path) or ())) for path in paths}) > 1
    ):
        return None
    return paths[0] if paths else None


def _read_text_names(path: Path) -> Names:
    names = [line for line in read_lines(path) if line and not line.startswith("# ")]
    # Lines such as `0 person` or `1: bicycle` include their indexes.
    index_name_pairs = [
        name.replace(":", " ", 1).replace(",", " ", 1).split(None, 1) for name in names
    ]
    if len(names) > 1 and all(
        len(parts) == 2 and is_integer(parts[0]) for parts in index_name_pairs
    ):
        indexes = [int(index) for index, _ in index_name_pairs]
        is_distinct = len({name for _, name in index_name_pairs}) == len(
            names
        )  # Not `1 star`, `2 star`.
        if (
            is_distinct
            and indexes[0] in (0, 1)
            and indexes == list(range(indexes[0], indexes[0] + len(names)))
        ):
            return {
                index: name[len(str(index)) :].lstrip(":, \t")
                for index, name in zip(indexes, names, strict=True)
            }
    return names


def _read_yaml_names(path: Path) -> Names:
    root = load_yaml(path)
    entry = root.value.get("names") if isinstance(root.value, dict) else root
    if entry is None or not isinstance(entry.value, list | dict):
        raise (entry or root).build_error(
            "expected `names:` with a list, or a mapping from index to name"
        )
    items = entry.value.items() if isinstance(entry.value, dict) else enumerate(entry.value)
    names = {}
    for index, name in items:
        if not is_integer(str(index)) or not isinstance(name.value, str):
            raise name.build_error(
                f"expected a class index and a name, not {format_value(index)}: "
                f"{format_value(name.to_python())}"
            )
        names[int(index)] = name.value
    return names

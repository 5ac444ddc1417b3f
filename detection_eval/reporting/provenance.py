"""Describe the inputs and the command of a report, without absolute paths."""

import os
import re
import shlex
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from detection_eval.analysis.inputs import name_sources
from detection_eval.data.selection_record import Selection
from detection_eval.data.tables import GroundTruth
from detection_eval.evaluation.result import Result
from detection_eval.protocol.definition import PRESETS, PROTOCOL_FIELDS, resolve_protocol
from detection_eval.protocol.fields import format_field_value

_GENERIC_NAME = re.compile(r"annotations?|labels?|ground.?truths?|gts?|data|test|val|valid", re.I)
# The start of an absolute path: POSIX, Windows drive, UNC or file URL.
_ROOT = r"(?:file:/|/|[A-Za-z]:[\\/]|\\\\)"
# A quoted path may contain spaces. `format_value` ends a truncated value in `...`, not a quote.
_ABSOLUTE_PATH = re.compile(
    rf"""(?<!\w)(?P<quote>['"])(?:--[\w-]+=)?(?P<quoted>{_ROOT}(?:(?!(?P=quote)|\.\.\.).)*)"""
    rf"""|(?<![^\s(\[=,'"`])(?P<bare>{_ROOT}[^\s'"`,;()]+)"""
)


def get_dataset_name(ground_truth: GroundTruth) -> str:
    """Return the source's base name, prefixed with its directory's if it is generic."""
    if not os.path.exists(ground_truth.source):
        return "Detection report"
    path = Path(os.path.abspath(ground_truth.source))
    is_generic = _GENERIC_NAME.fullmatch(path.stem) and path.parent != Path.home()
    return f"{path.parent.name}/{path.name}" if is_generic else path.name


def remove_absolute_paths(text: str, inputs: Iterable[object], class_names: Container[str]) -> str:
    """Shorten each absolute path in `text`: relative to an input's parent, or to its base name.

    `class_names` are preserved, since some look like paths.

    >>> remove_absolute_paths("'/m/01g317' is not in '/home/a b/c.jpg'", [], {"/m/01g317"})
    "'/m/01g317' is not in 'c.jpg'"
    """
    paths = [os.path.expanduser(path) for path in inputs if isinstance(path, str | os.PathLike)]
    directories = {Path(os.path.abspath(path)).parent for path in paths} | {Path.cwd(), Path.home()}
    for directory in sorted((str(path) for path in directories if path.name), key=len)[::-1]:
        text = re.sub(rf"(?<![\w./]){re.escape(directory + os.sep)}(?=[^\s'\"])", "", text)

    def shorten_match(match: re.Match[str]) -> str:
        path = match["quoted"] or match["bare"]
        is_class_name = path in class_names or path.partition("=")[0] in class_names
        return match[0] if is_class_name else match[0].replace(path, _get_base_name(path))

    return _ABSOLUTE_PATH.sub(shorten_match, text)


def format_command(arguments: Iterable[str]) -> str:
    """Join the program's `arguments` into a shell command without absolute paths.

    >>> format_command(["report", "/data/it's/gt", "--images=/data/my images/", "-o/data/r.html"])
    "detection-eval report gt '--images=my images' -or.html"
    """
    tokens = ["detection-eval"]
    for argument in arguments:
        match = re.fullmatch(rf"(--[\w-]+=|-o|)({_ROOT}.*)", argument, re.DOTALL)
        if match and _holds_class_names(match[1].removesuffix("=") or tokens[-1], match[2]):
            match = None
        tokens.append(match[1] + _shorten_path(match[2]) if match else argument)
    return shlex.join(tokens)


def build_equivalent_command(
    ground_truth: Any, detections: Any, result: Result, options: Mapping[str, Any]
) -> str:
    """Build the command equivalent to a Python call, with placeholders for in-memory inputs."""
    protocol = result.protocol
    sources = name_sources(ground_truth if detections is None else detections).values()
    arguments = ["report", _format_source(None if detections is None else ground_truth, "GT")]
    arguments += [_format_source(source, "PRED") for source in sources]
    preset = protocol.name if protocol.name in PRESETS else "voc2012"
    arguments += ["--protocol", preset]
    if protocol.geometry != PRESETS[preset].geometry or options.get("geometry"):
        arguments += ["--geometry", protocol.geometry]
    defaults = resolve_protocol(preset, geometry=protocol.geometry)
    for field, value in protocol.get_changes(defaults).items():
        arguments += ["--set", f"{field}={format_field_value(field, value)}"]
    for key, value in options.items():
        if key not in PROTOCOL_FIELDS and key not in vars(result.selection) and value is not None:
            arguments += [f"--{key.replace('_', '-')}", _format_option(key, value)]
    return format_command([*arguments, *_format_selection(result.selection, options)])


def _format_selection(selection: Selection, options: Mapping[str, Any]) -> Iterator[str]:
    """Yield the arguments of `selection`, which a `Result` carries without any `options`."""
    if selection.include_images:
        yield from ("--include-images", _format_source(options.get("include_images"), "FILE"))
    if selection.skip_undetected_images:
        yield "--skip-undetected-images"
    name_lists = {
        "--class-map": ["=".join(map(_quote_name, pair)) for pair in selection.class_map],
        "--include-classes": list(map(_quote_name, selection.include_classes)),
        "--exclude-classes": list(map(_quote_name, selection.exclude_classes)),
    }
    for option, names in name_lists.items():
        if names:
            yield from (option, ",".join(names))
    for condition in selection.where:
        yield from ("--where", condition)


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if re.search('[,="]', name) else name


def _holds_class_names(option: str, value: str) -> bool:
    """Whether `value` lists class names, some of which look like paths, such as /m/01g317."""
    return option.endswith("clude-classes") or (option == "--class-map" and "=" in value)


def _format_option(key: str, value: Any) -> str:
    if key.endswith(("names", "images", "attributes", "thresholds")):
        return _format_source(value, "FILE")
    if isinstance(value, Mapping):
        return ",".join(f"{role}={name}" for role, name in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _format_source(source: Any, placeholder: str) -> str:
    return os.path.expanduser(source) if isinstance(source, str | os.PathLike) else placeholder


def _shorten_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it, else its base name."""
    if Path.cwd().name and Path(path).is_relative_to(Path.cwd()):
        return str(Path(path).relative_to(Path.cwd()))
    return _get_base_name(path)


def _get_base_name(path: str) -> str:
    return re.split(r"[\\/]", path.rstrip("\\/"))[-1] or path

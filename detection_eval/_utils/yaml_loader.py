"""Load YAML as strings, lists and mappings with line numbers. No tag is ever constructed."""

from dataclasses import dataclass
from typing import Any

lazy import yaml

from detection_eval.exceptions import InputError, format_value

from . import limits
from .files import PathLike, read_text


@dataclass(frozen=True)
class Entry:
    """A YAML value and its location. Scalars stay strings, so `no` and `007` are preserved."""

    value: str | list[Entry] | dict[str, Entry] | None
    path: PathLike
    line: int

    def build_error(self, message: object) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {message}")

    def to_python(self) -> Any:
        if isinstance(self.value, dict):
            return {key: entry.to_python() for key, entry in self.value.items()}
        if isinstance(self.value, list):
            return [entry.to_python() for entry in self.value]
        return self.value


def load_yaml(path: PathLike) -> Entry:
    text = read_text(path, limits.MAX_YAML_BYTES)
    try:
        _check_depth(text, path)
        root = yaml.compose(text, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has its own limit.
            raise _build_depth_error(path, line) from None
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None
    return Entry(None, path, 1) if root is None else _EntryBuilder(path).build(root, root, 0)


def _build_depth_error(path: PathLike, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: nesting is past the limit of {limits.MAX_YAML_DEPTH} levels"
    )


def _check_depth(text: str, path: PathLike) -> None:
    """Check the nesting depth on the event stream, because `yaml.compose` recurses."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > limits.MAX_YAML_DEPTH:
            raise _build_depth_error(path, getattr(event.start_mark, "line", 0) + 1)


class _EntryBuilder:
    def __init__(self, path: PathLike) -> None:
        self.path, self.value_count = path, 0

    def build(self, node: yaml.Node, line_node: yaml.Node, depth: int) -> Entry:
        """Convert `node`, taking the line number from `line_node`: its key, in a mapping."""
        location = Entry(None, self.path, line_node.start_mark.line + 1)
        self.value_count += 1
        if depth > limits.MAX_YAML_DEPTH:
            raise _build_depth_error(self.path, location.line)
        if self.value_count > limits.MAX_YAML_VALUES:
            raise location.build_error(
                f"the file expands past the limit of {limits.MAX_YAML_VALUES:,} values"
            )
        is_standard_tag = node.tag in yaml.SafeLoader.yaml_constructors
        if not is_standard_tag and not node.tag.endswith((":merge", ":value")):
            raise location.build_error(
                f"the tag {format_value(node.tag)} is not supported; write a plain value"
            )
        if isinstance(node, yaml.SequenceNode):
            items = [self.build(item, item, depth + 1) for item in node.value]
            return Entry(items, self.path, location.line)
        if isinstance(node, yaml.MappingNode):
            return Entry(self._build_mapping(node, depth), self.path, location.line)
        return Entry(None if node.tag.endswith(":null") else node.value, self.path, location.line)

    def _build_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Entry]:
        explicit: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            entry = self.build(value, key, depth + 1)
            if key.tag.endswith(":merge"):
                for source in entry.value if isinstance(entry.value, list) else [entry]:
                    if not isinstance(source.value, dict):
                        raise entry.build_error("<< merges only mappings")
                    merged = source.value | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise entry.build_error("a key must be plain text")
            elif explicit.setdefault(key.value, entry) is not entry:
                raise entry.build_error(
                    f"{format_value(key.value)} is given twice; rename or remove one"
                )
        return merged | explicit

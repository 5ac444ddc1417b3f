"""Write docs/api.md from the docstrings of the public names. It needs the `frameworks` group."""

import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "api.md"
# None stands for a module's `__all__`.
PUBLIC_NAMES = {
    "detection_eval": None,
    "detection_eval.plots": None,
    "detection_eval.training.lightning": ["EvaluationCallback"],
    "detection_eval.training.huggingface": ["TrainerMetrics"],
    "detection_eval.training.torchmetrics": ["MeanAveragePrecision"],
    "detection_eval.training.ultralytics": ["EvaluationCallback"],
    "detection_eval.coco_api": ["COCO", "COCOeval", "patch_pycocotools"],
}
RETURN_TYPES = {
    "detection_eval.analysis.score_thresholds": ["Thresholds"],
    "detection_eval.evaluation.score_curves": ["ScoreCurve"],
    "detection_eval.analysis.error_analysis": ["Errors"],
    "detection_eval.analysis.comparison": ["Comparison", "Interval"],
    "detection_eval.analysis.explanation": ["Explanation"],
    "detection_eval.analysis.protocol_search": ["ProtocolSearch"],
    "detection_eval.analysis.dataset_checks": ["Check"],
    "detection_eval.analysis.slice_results": ["Slices", "Slice"],
    "detection_eval.analysis.regression": ["Regression"],
    "detection_eval.conversion": ["Conversion"],
    "detection_eval.reporting.page": ["Report"],
    "detection_eval.runs.result": ["RunResult"],
}
# These classes also have methods that only the package calls.
PUBLIC_MEMBERS = {
    "GroundTruth": ["from_arrays", "take", "boxes"],
    "Detections": ["from_arrays", "take", "boxes"],
    "Protocol": ["preset", "replace", "describe", "to_dict"],
}
INTERNAL_MEMBERS = {
    "to_tables",
    "ranked_rows",
    "get_class_index",
    "get_threshold_index",
    "resolve_thresholds",
    "apply_thresholds",
    "to_file_content",
}
LIST_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises"}


def iterate_objects(names_by_module: dict) -> Iterator[tuple[str, object]]:
    """Yield each qualified name with its object."""
    for module_name, names in names_by_module.items():
        module = import_module(module_name)
        for name in names or module.__all__:
            yield f"{module_name}.{name}", getattr(module, name)


def split_sections(value: object) -> dict[str, str]:
    """Split a NumPy-style docstring. The text before the first section has the key ""."""
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(value) or "", flags=re.M)]
    return {title: text.strip("\n") for title, text in zip(parts[::2], parts[1::2], strict=True)}


def format_docstring(value: object) -> Iterator[str]:
    for title, text in split_sections(value).items():
        if title == "Examples":
            yield f"```pycon notest\n{text}\n```"  # pytest runs it as a doctest of the source.
        elif title in LIST_SECTIONS:
            yield f"**{title}**"
            entries = re.findall(r"^(\S.*)((?:\n(?: .*)?)*)", text, flags=re.M)
            yield "\n".join(
                f"- `{name}`{textwrap.indent(textwrap.dedent(description), '  ').rstrip()}"
                for name, description in entries
            )
        elif text:
            yield f"**{title}**\n\n{text}" if title else text


def format_parameters(function: object) -> str:
    """Format a signature without its annotations, which the Parameters section gives."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def list_members(cls: type) -> list[str]:
    return PUBLIC_MEMBERS.get(cls.__name__) or [
        name
        for name, member in vars(cls).items()
        if not name.startswith("_")
        and name not in INTERNAL_MEMBERS
        and (inspect.isfunction(member) or isinstance(member, property | cached_property))
        and member.__doc__
    ]


def format_object(name: str, value: object) -> Iterator[str]:
    yield f"### {name}"
    if not inspect.isclass(value):
        yield f"`{value.__name__}{format_parameters(value)}`"
    yield from format_docstring(value)
    for member_name in list_members(value) if inspect.isclass(value) else ():
        member = getattr(value, member_name)
        parameters = format_parameters(member) if callable(member) else ""
        yield f"#### `{value.__name__}.{member_name}{parameters}`"
        yield from format_docstring(member)


def generate_reference() -> str:
    blocks = ["# API reference", "`python scripts/generate_api_reference.py` writes this page."]
    blocks.append("## Functions and classes")
    for name, value in iterate_objects(PUBLIC_NAMES):
        blocks += format_object(name, value)
    blocks.append("## Return types")
    for _, value in iterate_objects(RETURN_TYPES):
        blocks += format_object(value.__name__, value)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference(), encoding="utf-8")

"""The reference includes the framework adapters, so its tests need their frameworks."""

import inspect
import re

import pytest

from scripts import generate_api_reference as reference

PUBLIC_OBJECTS = dict(reference.iterate_objects(reference.PUBLIC_NAMES))
FUNCTIONS = {name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)}


def test_api_reference_equals_docstrings():
    assert reference.OUTPUT_PATH.read_text("utf-8") == reference.generate_reference(), (
        "run python scripts/generate_api_reference.py"
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_function_documents_parameters_result_errors_and_example(name):
    sections = reference.split_sections(FUNCTIONS[name])
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    assert sections.keys() >= {"Returns", "Examples"}
    assert not parameters or sections.keys() >= {"Parameters", "Raises"}
    text = "\n".join([sections.get("Parameters", ""), sections.get("Other Parameters", "")])
    documented = re.findall(r"\w+", " ".join(re.findall(r"^\S[^:\n]*", text, flags=re.M)))
    assert {p.name for p in parameters if p.kind is not p.VAR_KEYWORD} <= set(documented)


@pytest.mark.parametrize("name", sorted(PUBLIC_OBJECTS.keys() - FUNCTIONS.keys()))
def test_public_class_documents_example_and_members(name):
    cls = PUBLIC_OBJECTS[name]
    assert "Examples" in reference.split_sections(cls)
    assert [m for m in reference.list_members(cls) if not inspect.getdoc(getattr(cls, m))] == []

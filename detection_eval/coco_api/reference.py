"""pycocotools' own classes, bound before any patch, and the detection of overridden methods."""

from typing import Any

from pycocotools import coco, cocoeval

ReferenceCOCO: Any = coco.COCO
ReferenceCOCOeval: Any = cocoeval.COCOeval

_PACKAGES = ("pycocotools.", "detection_eval.coco_api.")


def is_overridden(instance: object, *method_names: str) -> bool:
    """Test whether a subclass, an instance attribute or a monkeypatch replaces any method."""
    # `functools.wraps` copies `__module__`, but not the globals of the defining module.
    namespaces = (
        getattr(getattr(instance, name, None), "__globals__", {}) for name in method_names
    )
    return not all(namespace.get("__name__", "").startswith(_PACKAGES) for namespace in namespaces)

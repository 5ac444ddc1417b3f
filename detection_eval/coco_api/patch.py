"""Install the replacements in pycocotools' modules."""

import copyreg
from contextlib import ExitStack
from typing import Any

from pycocotools import coco, cocoeval

from .coco import COCO
from .cocoeval import COCOeval
from .reference import ReferenceCOCO, ReferenceCOCOeval

_REFERENCE_CLASSES = {"COCO": ReferenceCOCO, "COCOeval": ReferenceCOCOeval}


def patch_pycocotools() -> ExitStack:
    """Replace `pycocotools.coco.COCO` and `pycocotools.cocoeval.COCOeval` with this package's.

    Call it before importing the code that uses them: a module keeps the classes that it has
    already imported by name.

    Returns
    -------
    contextlib.ExitStack
        Its `close` method, or the end of a `with` block, restores the previous classes.

    Examples
    --------
    >>> import pycocotools.cocoeval
    >>> with patch_pycocotools():
    ...     pycocotools.cocoeval.COCOeval is COCOeval
    True
    >>> pycocotools.cocoeval.COCOeval is COCOeval
    False
    """
    stack = ExitStack()
    for module, replacement in ((coco, COCO), (cocoeval, COCOeval)):
        name = replacement.__name__
        stack.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, replacement)
        # Pickle finds a class by name, which fails for instances of the class that was replaced.
        if (reference := _REFERENCE_CLASSES[name]) not in copyreg.dispatch_table:
            copyreg.pickle(reference, _reduce_reference)
            stack.callback(copyreg.dispatch_table.pop, reference)
    return stack


def _reduce_reference(instance: object) -> tuple[Any, ...]:
    return _create_reference, (type(instance).__name__,), vars(instance)


def _create_reference(name: str) -> object:
    return object.__new__(_REFERENCE_CLASSES[name])

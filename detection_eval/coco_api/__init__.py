"""Replacements for pycocotools' `COCO` and `COCOeval`, which run on this package's engine."""

from pycocotools.cocoeval import Params

from .coco import COCO
from .cocoeval import COCOeval
from .patch import patch_pycocotools

__all__ = ["COCO", "COCOeval", "Params", "patch_pycocotools"]

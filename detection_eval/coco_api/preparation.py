"""Group the annotations for the steps that run pycocotools' own code."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .coco import list_annotations
from .entries import ZERO_ID_SUBSTITUTE
from .reference import ReferenceCOCOeval

type AnnotationGroups = dict[tuple[Any, Any], list[dict[str, Any]]]


class _CorrectedCOCO:
    """Gives `_prepare` annotations that pycocotools matches correctly, whatever their ids."""

    def __init__(self, coco: Any) -> None:
        self.coco = coco

    def getAnnIds(self, imgIds: Sequence[Any], catIds: Sequence[Any] = ()) -> list[dict[str, Any]]:
        return list_annotations(self.coco, imgIds, catIds)

    def loadAnns(self, annotations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            item | {"id": ZERO_ID_SUBSTITUTE} if item["id"] == 0 else item for item in annotations
        ]

    def annToRLE(self, annotation: dict[str, Any]) -> Any:
        return self.coco.annToRLE(annotation)


def group_annotations(
    coco_gt: Any, coco_dt: Any, params: Any
) -> tuple[AnnotationGroups, AnnotationGroups]:
    """Return `_gts` and `_dts`."""
    state = SimpleNamespace(
        cocoGt=_CorrectedCOCO(coco_gt), cocoDt=_CorrectedCOCO(coco_dt), params=params
    )
    ReferenceCOCOeval._prepare(state)
    return state._gts, state._dts

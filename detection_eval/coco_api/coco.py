"""`COCO`, which builds `dataset` and its indexes only when they are used."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from detection_eval._utils.files import PathLike
from detection_eval.exceptions import InputError
from detection_eval.formats.common.json_parser import JsonFile, iterate_loaded_records

from .columns import SHAPE_KEYS, Columns, list_annotation_keys, read_columns
from .reference import ReferenceCOCO, is_overridden
from .sources import JsonList, Source

_LAZY_ATTRIBUTES = frozenset({"dataset", "anns", "cats", "imgs", "imgToAnns", "catToImgs"})
_RESULT_ARRAY_WIDTH = 7


class COCO(ReferenceCOCO):  # type: ignore[misc]
    """A subclass of `pycocotools.coco.COCO` that loads without a Python object per annotation.

    `dataset`, `anns`, `imgs`, `cats`, `imgToAnns` and `catToImgs` are built when one of them is
    first used. From then on every evaluation reads them, so edits take effect.

    Parameters
    ----------
    annotation_file : path, optional
        A COCO annotation file. The default is an empty dataset.

    Raises
    ------
    OSError
        If the file cannot be read.
    ValueError
        If it is not JSON.

    Examples
    --------
    >>> coco = COCO()
    >>> coco.dataset = {"images": [{"id": 7}], "categories": [], "annotations": []}
    >>> coco.createIndex()
    creating index...
    index created!
    >>> coco.getImgIds()
    [7]
    """

    def __init__(self, annotation_file: PathLike | None = None) -> None:
        start, source = time.perf_counter(), None
        is_customized = is_overridden(self, "createIndex") or any(
            hasattr(type(self), name) for name in _LAZY_ATTRIBUTES
        )
        if isinstance(annotation_file, str | os.PathLike) and not is_customized:
            # pycocotools loads the files that our reader rejects, or raises its own error.
            with suppress(InputError):
                source = Source.read_annotation_file(annotation_file)
        if source is None:
            super().__init__(annotation_file)
            return
        print("loading annotations into memory...")
        print(f"Done (t={time.perf_counter() - start:0.2f}s)")
        self._set_source(source)

    def _set_source(self, source: Source) -> None:
        for name in _LAZY_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self._source = source
        print("creating index...\nindex created!")

    def _build_attributes(self) -> None:
        if source := _get_source(self):
            self.__dict__.update(source.build_attributes(), _source=None)

    def __getattr__(self, name: str) -> Any:
        if name in _LAZY_ATTRIBUTES:
            self._build_attributes()
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LAZY_ATTRIBUTES:
            self._build_attributes()
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        self._build_attributes()  # A shallow copy shares them, so that edits reach both.
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> Any:
        """Return the ids of the images that pass the filters, as pycocotools does."""
        if (source := _get_source(self)) and _are_empty(imgIds, catIds):
            return source.list_image_ids()
        return ReferenceCOCO.getImgIds(self, imgIds, catIds)

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> Any:
        """Return the ids of the categories that pass the filters, as pycocotools does."""
        coco = self
        if source := _get_source(self):
            coco = ReferenceCOCO()
            coco.dataset = source.header
        return ReferenceCOCO.getCatIds(coco, catNms, supNms, catIds)

    def loadRes(self, resFile: Any) -> COCO:
        """Load detections of this dataset's images.

        Parameters
        ----------
        resFile : path, list of dict or ndarray of shape (detection_count, 7)
            COCO results. An array has image id, x, y, width, height, score and category id.

        Returns
        -------
        COCO

        Raises
        ------
        AssertionError
            If a result's image is not in this dataset.
        """
        # torchvision calls this unbound, so `self` may be an instance of pycocotools' class.
        start, results = time.perf_counter(), COCO()
        if isinstance(resFile, os.PathLike):
            resFile = os.fspath(resFile)
        try:
            source, image_ids = _read_results(self, resFile)
        except InputError:
            results.__dict__.update(vars(ReferenceCOCO.loadRes(self, resFile)))
            return results
        print("Loading and preparing results...")
        if image_ids.difference(self.getImgIds()):
            raise AssertionError("Results do not correspond to current coco set")
        print(f"DONE (t={time.perf_counter() - start:0.2f}s)")
        results._set_source(source)
        return results


def _get_source(coco: object) -> Source | None:
    source = vars(coco).get("_source")
    return source if isinstance(source, Source) else None


def _are_empty(*filters: Any) -> bool:
    return all(isinstance(values, list | tuple) and not values for values in filters)


def get_header(coco: Any) -> Any:
    """Return `dataset` for reading any key but `annotations`, without building it."""
    return source.header if (source := _get_source(coco)) else coco.dataset


def _read_results(coco: Any, results: Any) -> tuple[Source, set[Any]]:
    """Return the results and their image ids, or raise `InputError` to defer to pycocotools."""
    records: Any
    if isinstance(results, str):
        records = JsonList(results, JsonFile(results).data)
        first = next(records.iterate_records(dict[str, Any], "results"), None)
        if first is None:
            raise InputError(f"{results}: the file is empty")
    elif isinstance(results, list):
        records, first = results.copy(), results[:1]
    elif (
        isinstance(results, np.ndarray)
        and results.shape[1:] == (_RESULT_ARRAY_WIDTH,)
        and results.dtype.kind in "fi"
        and not is_overridden(coco, "loadNumpyAnnotations")
    ):
        records, first = np.array(results), []
    else:
        raise InputError("results must be a path, a list or an array")
    iou_type = _infer_result_type(first[0]) if first else "bbox"
    dataset = get_header(coco)
    header = {
        "info": dataset.get("info", {}),
        "images": list(dataset["images"]),
        "categories": list(map(dict, dataset["categories"])),
    }
    source = Source(header, records, SHAPE_KEYS[iou_type])
    if isinstance(records, list):
        return source, {record["image_id"] for record in records}
    return source, set(source.read_columns(iou_type, is_ground_truth=False).image_ids)


def _infer_result_type(record: Any) -> str:
    """Return the `iouType` of the key from which pycocotools derives the areas of all results."""
    if "caption" not in record:
        for iou_type, key in SHAPE_KEYS.items():
            if key in record and not (
                key == "bbox" and isinstance(record[key], list) and not record[key]
            ):
                return iou_type
    raise InputError("the first result has no bbox, segmentation or keypoints")


def list_annotations(
    coco: Any, image_ids: Sequence[Any], category_ids: Collection[Any]
) -> list[dict[str, Any]]:
    """List the annotations of these images and, unless it is empty, of these categories."""
    if not len(image_ids) or is_overridden(coco, "getAnnIds", "loadAnns"):
        filters = {"catIds": category_ids} if len(category_ids) else {}
        return list(coco.loadAnns(coco.getAnnIds(imgIds=image_ids, **filters)))
    by_image, by_id, categories = coco.imgToAnns, coco.anns, set(category_ids)

    def resolve_conflict(annotation: dict[str, Any]) -> Any:
        # An entry of `anns` is either a caller's replacement, or another annotation with this id.
        entry = by_id[annotation["id"]]
        is_duplicate = any(entry is other for other in by_image.get(entry["image_id"], ()))
        return annotation if is_duplicate else entry

    return [
        annotation if by_id[annotation["id"]] is annotation else resolve_conflict(annotation)
        for image_id in image_ids
        for annotation in by_image.get(image_id, ())
        if not categories or annotation["category_id"] in categories
    ]


def load_columns(
    coco: Any,
    iou_type: str,
    image_ids: Sequence[Any],
    category_ids: Sequence[Any],
    *,
    is_ground_truth: bool,
) -> Columns:
    """Return columns that include the current annotations of these images and categories."""
    if (source := _get_source(coco)) and not is_overridden(coco, "getAnnIds", "loadAnns"):
        with suppress(InputError):
            return source.read_columns(iou_type, is_ground_truth=is_ground_truth)
    annotations = list_annotations(coco, image_ids, category_ids)
    return read_columns(
        partial(iterate_loaded_records, annotations, location="annotations"),
        list_annotation_keys(iou_type, is_ground_truth=is_ground_truth),
        lambda image_id: coco.imgs.get(image_id),
    )

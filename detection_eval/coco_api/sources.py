"""The content of a `COCO` whose `dataset` and indexes have not been built."""

import io
import json
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from detection_eval._utils.arrays import Array
from detection_eval._utils.files import PathLike
from detection_eval.exceptions import InputError
from detection_eval.formats.common.json_parser import JsonFile, iterate_loaded_records

from .columns import SHAPE_KEYS, Columns, convert_result_array, list_annotation_keys, read_columns
from .reference import ReferenceCOCO


class JsonList(JsonFile):
    """The undecoded text of a list of records. It is immutable, so copies share it."""

    def __init__(self, path: PathLike, data: Any) -> None:
        self.path, self.data = path, memoryview(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return JsonList, (self.path, bytes(self.data))

    def __deepcopy__(self, memo: object) -> JsonList:
        return self

    def load(self) -> Any:
        return json.loads(bytes(self.data))


@dataclass(eq=False)
class Source:
    """An annotation file, or the argument of `loadRes`."""

    header: dict[str, Any]
    """The dataset, with None in place of its annotations."""
    records: JsonList | Array | list[Any]
    result_key: str | None = None
    """For results, the key from which `loadRes` derives `area`."""
    _columns: dict[frozenset[str], Columns] = field(default_factory=dict)
    _image_ids: list[Any] | None = None

    @staticmethod
    def read_annotation_file(path: PathLike) -> Source:
        """Decode all but the annotations. Raises `InputError` unless it is a standard dataset."""
        members = JsonFile(path).decode(dict[str, msgspec.Raw])
        if not members.keys() >= {"images", "annotations", "categories"}:
            raise InputError(f"{path}: expected images, annotations and categories")
        header = {
            key: None if key == "annotations" else json.loads(bytes(text))
            for key, text in members.items()
        }
        return Source(header, JsonList(path, members["annotations"]))

    def list_image_ids(self) -> list[Any]:
        """List the distinct ids of `images`."""
        if self._image_ids is None:
            self._image_ids = list({image["id"]: None for image in self.header["images"]})
        return self._image_ids.copy()

    def read_columns(self, iou_type: str, *, is_ground_truth: bool) -> Columns:
        """Read the columns. Raises `InputError` if they depend on keys that `loadRes` adds."""
        keys = list_annotation_keys(iou_type, is_ground_truth=is_ground_truth)
        if self.result_key:
            if is_ground_truth or self.result_key not in ("bbox", SHAPE_KEYS[iou_type]):
                raise InputError(f"results with {self.result_key} lack keys for {iou_type}")
            keys = keys - {"id", "area"} | {self.result_key}
        if isinstance(self.records, list):  # The caller can still edit these, so nothing is cached.
            return self._convert_records(keys)
        if keys not in self._columns:
            self._columns[keys] = self._convert_records(keys)
        return self._columns[keys]

    def _convert_records(self, keys: frozenset[str]) -> Columns:
        if isinstance(self.records, np.ndarray):
            if keys != {"bbox", "score"}:
                raise InputError("an array of results has only boxes")
            return convert_result_array(self.records)
        if isinstance(self.records, JsonList):
            read_records = partial(self.records.iterate_records, list_name="annotations")
        else:
            read_records = partial(iterate_loaded_records, self.records, location="results")
        images = self.header["images"] if "segmentation" in keys else ()
        return read_columns(read_records, keys, {image["id"]: image for image in images}.get)

    def build_attributes(self) -> dict[str, Any]:
        """Build `dataset` and its indexes with pycocotools' code."""
        records = self.records.load() if isinstance(self.records, JsonList) else self.records
        coco = ReferenceCOCO()
        with redirect_stdout(io.StringIO()):  # The progress lines were printed at load time.
            if self.result_key and len(records):
                coco.dataset = {key: self.header[key] for key in ("info", "images", "categories")}
                coco.createIndex()
                return dict(vars(coco.loadRes(records)))
            coco.dataset = self.header | {"annotations": list(records)}
            if self.result_key:
                coco.dataset |= {key: deepcopy(self.header[key]) for key in ("info", "categories")}
            coco.createIndex()
        return dict(vars(coco))

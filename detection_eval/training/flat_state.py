"""Store a `BatchRecord` as one-dimensional arrays of fixed dtypes, which can become tensors."""

import json
from collections.abc import Mapping
from functools import cache
from itertools import product

import numpy as np

from detection_eval._utils.arrays import Array, compute_offsets
from detection_eval.geometry.masks import Masks

from .state import BatchRecord, BatchRows, Role, check_all_or_no_ids

_ROLES: tuple[Role, ...] = ("preds", "targets")
_DTYPES = {
    "image_ids": np.uint8,
    "counts": np.int64,
    "labels": np.int64,
    "scores": np.float64,
    "iscrowd": np.uint8,
    "area": np.float64,
    "boxes": np.float64,
    "mask_runs": np.int32,
    "mask_run_counts": np.int64,
    "mask_sizes": np.int64,
}
_FIELDS_BY_IOU_TYPE = {"bbox": ("boxes",), "segm": ("mask_runs", "mask_run_counts", "mask_sizes")}


@cache
def list_state_dtypes(iou_types: tuple[str, ...]) -> Mapping[str, type]:
    """Return the name and the dtype of each array. Equal names imply equal IoU types."""
    fields = ["counts", "labels"]
    fields += [field for iou_type in sorted(iou_types) for field in _FIELDS_BY_IOU_TYPE[iou_type]]
    pairs = [*product(_ROLES, fields), ("preds", "scores")]
    pairs += product(["targets"], ["iscrowd", "area", "image_ids"])
    return {f"{role}_{field}": _DTYPES[field] for role, field in pairs}


def flatten_record(record: BatchRecord, iou_types: tuple[str, ...]) -> dict[str, Array]:
    """Return the arrays of `record`. Those of several records can be concatenated."""
    line = f"{json.dumps(list(record.ids))}\n"
    arrays: dict[str, Array] = {"targets_image_ids": np.frombuffer(line.encode(), np.uint8)}
    for role, rows in zip(_ROLES, record[1:], strict=True):
        fields = {**rows.columns, "counts": rows.counts}
        if "segm" in iou_types:
            masks = rows.shapes if isinstance(rows.shapes, Masks) else Masks.join([])
            run_counts = np.diff(masks.offsets)
            fields.update(mask_runs=masks.runs, mask_run_counts=run_counts, mask_sizes=masks.sizes)
        arrays |= {f"{role}_{field}": array for field, array in fields.items()}
    # A missing area is stored as 0: NaN would make equal states compare as different.
    arrays["targets_area"] = np.fmax(arrays["targets_area"], 0)
    dtypes = list_state_dtypes(iou_types)
    return {name: arrays[name].astype(dtype).ravel() for name, dtype in dtypes.items()}


def restore_record(arrays: Mapping[str, Array]) -> BatchRecord:
    """Invert `flatten_record`. Without stored boxes, those of the masks are used, as xyxy."""
    lines = arrays["targets_image_ids"].tobytes().splitlines()
    ids = [image_id for line in lines for image_id in json.loads(line)]
    check_all_or_no_ids(ids)
    return BatchRecord(ids, _restore_rows("preds", arrays), _restore_rows("targets", arrays))


def _restore_rows(role: Role, arrays: Mapping[str, Array]) -> BatchRows:
    columns = {
        name.removeprefix(f"{role}_"): array
        for name, array in arrays.items()
        if name.startswith(role) and name != "targets_image_ids"
    }
    masks = None
    if "mask_runs" in columns:
        runs, sizes = (columns.pop(name).reshape(-1, 2) for name in ("mask_runs", "mask_sizes"))
        masks = Masks(runs, compute_offsets(columns.pop("mask_run_counts")), sizes)
        if "boxes" not in columns:
            columns["boxes"] = masks.boxes
    columns["boxes"] = columns["boxes"].reshape(-1, 4)
    if role == "targets":
        # As in COCO's annotations, the mask determines an object's size for boxes too.
        default_area = np.nan if masks is None else masks.areas
        columns["area"] = np.where(columns["area"] > 0, columns["area"], default_area)
        columns["iscrowd"] = columns["iscrowd"].astype(bool)
        columns["difficult"] = np.zeros_like(columns["iscrowd"])
    return BatchRows(columns.pop("counts"), columns, masks)

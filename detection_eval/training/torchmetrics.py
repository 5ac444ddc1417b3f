"""`MeanAveragePrecision`: the interface of torchmetrics' class on the stages of `Evaluator`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from torchmetrics import Metric
from torchmetrics.detection.helpers import CocoBackend, _input_validator
from torchmetrics.utilities.distributed import gather_all_tensors

from detection_eval._utils.arrays import Array
from detection_eval.exceptions import InputError, build_choice_error, format_count, format_value
from detection_eval.geometry.boxes import compute_width_height, looks_normalized
from detection_eval.geometry.masks import Masks
from detection_eval.protocol.fields import parse_iou_thresholds, parse_max_detections, parse_scheme
lazy from detection_eval.formats.coco.writer import write_coco

from .batches import check_record, read_batch
from .coco_summary import SummaryOptions, Tables, build_tables, compute_summary
from .epoch import check_shapes, compute_sampler_order
from .flat_state import flatten_record, list_state_dtypes, restore_record
from .options import EvaluatorConfig, build_evaluator_config
from .state import BatchRecord

type TensorBatch = Sequence[Mapping[str, Any]]

_GEOMETRY_KEYS = {"bbox": "boxes", "segm": "masks"}
_COMMON_KEYS = ("labels", "scores", "iscrowd", "area", "image_id")
_CHOICES = {
    "box_format": ("xyxy", "xywh", "cxcywh"),
    "average": ("macro", "micro"),
    "backend": ("pycocotools", "faster_coco_eval"),
}
_PARSERS: dict[str, Callable[[Any], object]] = {
    "iou_thresholds": parse_iou_thresholds,
    "rec_thresholds": parse_scheme,
    "max_detection_thresholds": parse_max_detections,
}


class MeanAveragePrecision(Metric):
    """COCO's mean average precision and recall, in place of torchmetrics' class of this name.

    The arguments and the keys, shapes and dtypes of the outputs are torchmetrics'.
    docs/migration.md lists the differences. Images that have an `image_id` count once, however
    often a `DistributedSampler` repeats them.

    Parameters
    ----------
    box_format : {"xyxy", "xywh", "cxcywh"}
        The format of all boxes, in pixels.
    iou_type : {"bbox", "segm"} or a tuple of both
        Whether boxes or masks are evaluated. With both, each key has the type as a prefix.
    iou_thresholds : list of float, optional
        The default is 0.5 to 0.95 in steps of 0.05.
    rec_thresholds : list of float, optional
        Two or more recall points, in ascending order. The default is 0 to 1 in steps of 0.01.
    max_detection_thresholds : list of int, optional
        Three detection limits per image and class. The default is 1, 10 and 100.
    class_metrics : bool, default False
        Whether to compute `map_per_class` and `mar_100_per_class`.
    extended_summary : bool, default False
        Whether to add pycocotools' `ious`, `precision`, `recall` and `scores`.
    average : {"macro", "micro"}
        With "micro", all labels are one class, except in the per-class outputs.
    backend : {"pycocotools", "faster_coco_eval"}
        The library whose `map` to reproduce. The first uses a detection limit of 100 if that is
        among the three, and the second always uses the largest. Neither library is run.
    **kwargs
        The keywords of `torchmetrics.Metric`, such as `sync_on_compute` and `process_group`.

    Raises
    ------
    InputError
        If an argument is invalid. It is a `ValueError`.

    Examples
    --------
    >>> import torch
    >>> metric = MeanAveragePrecision()
    >>> target = {"boxes": torch.tensor([[10, 10, 60, 60]]), "labels": torch.tensor([1])}
    >>> pred = target | {"boxes": torch.tensor([[10, 10, 60, 50]]), "scores": torch.tensor([0.9])}
    >>> metric.update([pred], [target])
    >>> metric.compute()["map"]
    tensor(0.7000)
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    warn_on_many_detections = True

    def __init__(
        self,
        box_format: str = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: str = "macro",
        backend: str = "pycocotools",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.box_format, self.average, self.backend = box_format, average, backend
        self.class_metrics, self.extended_summary = class_metrics, extended_summary
        self.iou_type = (iou_type,) if isinstance(iou_type, str) else tuple(iou_type)
        self.iou_thresholds = _parse_list("iou", iou_thresholds, np.linspace(0.5, 0.95, 10))
        self.rec_thresholds = _parse_list("rec", rec_thresholds, np.linspace(0, 1, 101))
        limits = _parse_list("max_detection", max_detection_thresholds, np.array([1, 10, 100]))
        self.max_detection_thresholds = sorted(map(int, limits))
        self._check_arguments()
        # One CPU tensor per batch. `MetricCollection` compares states and shares equal ones, so
        # they hold only the input, and no argument affects them but `iou_type`.
        self._state_dtypes = list_state_dtypes(self.iou_type)
        for name in self._state_dtypes:
            self.add_state(name, default=[], dist_reduce_fx=None)

    def update(self, preds: TensorBatch, target: TensorBatch) -> None:
        """Add a copy of one batch. If the batch is invalid, nothing of it is stored.

        Parameters
        ----------
        preds : list of dict
            One dict of tensors per image: `scores`, `labels`, and `boxes` or `masks` or both.
        target : list of dict
            One dict of tensors per image: `labels`, `boxes` or `masks` or both, and optionally
            `iscrowd` and `area`. An `image_id` may be in `preds` or in `target`.

        Raises
        ------
        ValueError
            If a key is missing, or has an invalid type, shape or value.
        """
        _input_validator(preds, target, self.iou_type)  # type: ignore[arg-type]
        keys = [*_COMMON_KEYS, *map(_GEOMETRY_KEYS.__getitem__, self.iou_type)]
        preds, target = (
            [{key: entry[key] for key in keys if key in entry} for entry in batch]
            for batch in (preds, target)
        )
        config = self._get_config()
        record = read_batch(preds, target, config)
        if not record.ids:
            return
        columns = record.targets.columns  # An area that is not positive counts as missing.
        columns = {**columns, "area": np.where(columns["area"] > 0, columns["area"], np.nan)}
        record = record._replace(targets=replace(record.targets, columns=columns))
        check_record(record, config)
        check_shapes(record, config)
        limit = self.max_detection_thresholds[-1]
        if self.warn_on_many_detections and record.preds.counts.max() > limit:
            warnings.warn(
                f"Encountered more than {limit} detections in a single image. Only the top {limit} "
                "of each class are evaluated. Raise max_detection_thresholds, or set the "
                "attribute warn_on_many_detections to False.",
                stacklevel=3,
            )
        for name, array in flatten_record(record, self.iou_type).items():
            getattr(self, name).append(torch.from_numpy(array))

    def compute(self) -> dict[str, Any]:
        """Evaluate the batches since the last `reset`. In a distributed job, call it on every rank.

        Returns
        -------
        dict of str to Tensor
            COCO's twelve metrics and the per-class ones in float32, with -1 where undefined;
            `classes`, the sorted labels; and the outputs of `extended_summary`. All are on the CPU.

        Raises
        ------
        InputError
            If only some images have an `image_id`, or one recurs with different targets.
        """
        record = restore_record(self._join_state())
        tables = build_tables(record, self._get_config())
        _emit_warnings(tables)
        options = self._get_options()
        outputs: dict[str, Any] = {}
        for iou_type in self.iou_type:
            prefix = f"{iou_type}_" if len(self.iou_type) > 1 else ""
            summary = compute_summary(tables, iou_type, options, record.ids)
            outputs |= {prefix + key: _convert_arrays(value) for key, value in summary.items()}
        labels = tables[0].classes.ids
        return outputs | {"classes": torch.tensor(labels, dtype=torch.int32, device="cpu")}

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one or several results, as every torchmetrics metric does.

        Parameters
        ----------
        val : dict or list of dict, optional
            Results of `compute` or `forward`. The default is that of `compute`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        tuple of Figure and Axes
        """
        return self._plot(val, ax)

    def tm_to_coco(self, name: str = "tm_map_input") -> None:
        """Write this process's batches as COCO annotations and results.

        Parameters
        ----------
        name : str, default "tm_map_input"
            The path prefix of `<name>_target.json` and `<name>_preds.json`.
        """
        ground_truth, detections = build_tables(
            restore_record(self._join_state()), self._get_config()
        )
        sizes = np.full((len(ground_truth.images), 2), np.nan)
        for table in (ground_truth, detections):
            if isinstance(table.shapes, Masks):
                sizes[table.image] = table.shapes.sizes
        ground_truth = replace(ground_truth, images=replace(ground_truth.images, sizes=sizes))
        if "bbox" in self.iou_type:  # The writer omits a box unless it determines the area.
            width, height = compute_width_height(detections.coordinates, detections.box_format)
            detections = replace(detections, area=width * height)
        paths = [Path(f"{name}_target.json"), Path(f"{name}_preds.json")]
        write_coco((ground_truth, detections), paths)

    @staticmethod
    def coco_to_tm(
        coco_preds: str, coco_target: str, iou_type: Any = "bbox", backend: str = "pycocotools"
    ) -> tuple[TensorBatch, TensorBatch]:
        """Read COCO files with torchmetrics' converter, which omits images without objects.

        Parameters
        ----------
        coco_preds, coco_target : str
            The paths of the results and of the annotations.
        iou_type : {"bbox", "segm"} or a tuple of both
            Whether to read boxes or masks.
        backend : {"pycocotools", "faster_coco_eval"}
            The library whose result to reproduce. Both give the same, so pycocotools is used.

        Returns
        -------
        tuple of two lists of dict
            The arguments of `update`, with boxes in xywh.
        """
        return CocoBackend.coco_to_tm(coco_preds, coco_target, iou_type)

    def _check_arguments(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise build_choice_error(name, getattr(self, name), choices)
        if not self.iou_type or not _GEOMETRY_KEYS.keys() >= set(self.iou_type):
            raise InputError(f"iou_type is {self.iou_type}; expected 'bbox', 'segm' or both")
        # Callers match the start of the next two messages, so it equals torchmetrics'.
        for name in ("class_metrics", "extended_summary"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"Expected argument `{name}` to be a boolean, not {value!r}")
        if len(limits := self.max_detection_thresholds) != 3:
            raise InputError(
                "When providing a list of max detection thresholds it should have length 3, but "
                f"max_detection_thresholds is {limits}"
            )
        if len(points := self.rec_thresholds) < 2 or points != sorted(set(points)):
            raise InputError(
                f"rec_thresholds is {format_value(points, 40)}; expected two or more different "
                "recall points in ascending order"
            )
        for name, parse in _PARSERS.items():
            try:
                parse(getattr(self, name))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None

    def _get_options(self) -> SummaryOptions:
        """Read the attributes on each call, since callers assign them after construction."""
        return SummaryOptions(**{f.name: getattr(self, f.name) for f in fields(SummaryOptions)})

    def _get_config(self) -> EvaluatorConfig:
        box_format = self.box_format if "bbox" in self.iou_type else "xyxy"
        return _build_config(box_format, "mask" if "segm" in self.iou_type else "box")

    def _join_state(self) -> dict[str, Array]:
        return {
            name: np.concatenate(
                [np.zeros(0, dtype), *(part.numpy(force=True) for part in getattr(self, name))]
            )
            for name, dtype in self._state_dtypes.items()
        }

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = ()) -> torch.nn.Module:
        """Keep the state on the CPU and in its dtypes, wherever the module moves."""
        return super()._apply(fn, [*exclude_state, *self._state_dtypes])

    def _copy_state_dict(self) -> dict[str, Any]:
        """Share the batches, which never change. `forward` would clone them all at every step."""
        state = {name: getattr(self, name) for name in self._state_dtypes}
        vars(self).update({name: [] for name in state})
        copies = super()._copy_state_dict()  # The states that a subclass has added.
        vars(self).update(state)
        return copies | {name: list(parts) for name, parts in state.items()}

    def _sync_dist(
        self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None
    ) -> None:
        """Gather one tensor per rank and state, since the ranks' batch counts may differ."""
        device, group = self.device, process_group or self.process_group
        is_nccl = distributed.is_initialized() and distributed.get_backend(group) == "nccl"
        if is_nccl and device.type == "cpu":
            device = torch.device("cuda")
        local_state = {name: getattr(self, name) for name in self._state_dtypes}
        # Gloo's threads cannot write to buffers that were allocated in inference mode.
        with torch.inference_mode(False):
            for name, array in self._join_state().items():
                setattr(self, name, [torch.from_numpy(array).to(device)])
            super()._sync_dist(dist_sync_fn, process_group)
        names = list(local_state)
        by_rank = [
            dict(zip(names, (part.numpy(force=True) for part in parts), strict=True))
            for parts in zip(*(getattr(self, name) for name in names), strict=True)
        ]
        vars(self).update(local_state)  # An error below must not leave the other ranks' batches.
        records = list(map(restore_record, by_rank))
        record = BatchRecord.join(records).take(compute_sampler_order(records))
        for name, array in flatten_record(record, self.iou_type).items():
            setattr(self, name, [torch.from_numpy(array)])


@cache
def _build_config(box_format: str, geometry: str) -> EvaluatorConfig:
    options = {"box_format": box_format, "geometry": geometry}
    return build_evaluator_config("coco", None, None, None, options)


def _parse_list(prefix: str, values: Sequence[float] | None, default: Array) -> list[float]:
    if not isinstance(values, list | tuple | None):
        raise InputError(f"{prefix}_thresholds is {format_value(values, 40)}; expected a list")
    return list(map(float, values or default))


def _convert_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_arrays(item) for key, item in value.items()}
    return value if isinstance(value, list) else torch.from_numpy(np.array(value))


def _emit_warnings(tables: Tables) -> None:
    texts = list(tables[1].warnings)
    for name, table in zip(("target", "preds"), tables, strict=True):
        if table.shapes is None and looks_normalized(table.coordinates):
            texts.append(
                f"The coordinates of {format_count(len(table), 'box')} in {name} lie between 0 and "
                "1, and are read as pixels. If they are normalized, scale them by the image size."
            )
    for text in texts:
        warnings.warn(text, stacklevel=4)

"""A callback that gives a `Result` for each validation of an Ultralytics model.

Ultralytics passes no boxes to its callbacks, so this one records the arguments of the validator's
scoring methods for the duration of a validation.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy from ultralytics.utils import RANK
lazy from ultralytics.utils.metrics import compute_ap

from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_value
from detection_eval.protocol.definition import PRESETS, Protocol

from .distributed import RankGroup
from .ultralytics_records import ImageRecord, evaluate_records, read_coco_image, read_image

_BOX_TASKS = ("detect", "segment", "pose")
# Above the rounding error of a mean, and below the five decimals that Ultralytics logs.
_MAP_TOLERANCE = 1e-6


class EvaluationCallback:
    """Give a `Result` for each validation of an Ultralytics model, in `train` and in `val`.

    Its mAP is Ultralytics' own box mAP50-95, since it scores the same boxes by the rules of the
    installed release. The boxes are in the pixels of the original images, and are not clipped.
    Ultralytics' metrics and checkpoints do not change.

    Parameters
    ----------
    model : ultralytics.YOLO, or another model, trainer or validator of Ultralytics
        The callback adds itself to it. The task must be detect, segment or pose.
    on_result : callable, optional
        Called as `on_result(result, validator)` after each validation. With several GPUs it runs
        in the subprocess of rank 0, and the result covers the images of all ranks.

    Raises
    ------
    InputError
        If `model` is not an Ultralytics object, or has another task.

    Examples
    --------
    >>> model = ultralytics.YOLO("yolo26n.pt")  # doctest: +SKIP
    >>> callback = EvaluationCallback(model)  # doctest: +SKIP
    >>> model.val(data="coco8.yaml")  # doctest: +SKIP
    >>> detection_eval.report(callback.result, output="report.html")  # doctest: +SKIP
    """

    def __init__(
        self, model: Any, *, on_result: Callable[[Result, Any], object] | None = None
    ) -> None:
        if not hasattr(model, "add_callback"):
            raise InputError(
                f"model is {format_value(model, 40)}; expected an Ultralytics model, such as "
                "ultralytics.YOLO('yolo26n.pt')"
            )
        _check_task(getattr(model, "task", None) or model.args.task)
        self._on_result = on_result
        self._records: list[ImageRecord] = []
        self._result: Result | None = None
        model.add_callback("on_val_start", self._start_recording)
        model.add_callback("on_val_end", self._compute_result)

    @property
    def result(self) -> Result:
        """The result of the latest validation in this process. Raises `InputError` before one."""
        if self._result is None:
            raise InputError(
                "no validation has finished in this process. With several GPUs, Ultralytics "
                "trains in subprocesses: set on_result, or call model.val() after model.train()"
            )
        return self._result

    def _start_recording(self, validator: Any) -> None:
        _check_task(validator.args.task)
        self._result = None
        records: list[ImageRecord] = []

        def record_image(score: Any, detections: Any, targets: Any) -> Any:
            records.append(read_image(detections, targets))
            return score(detections, targets)

        def record_coco_image(score: Any, entries: Any, detections: Any, targets: Any) -> Any:
            records.append(read_coco_image(entries, detections, targets, validator))
            return score(entries, detections, targets)

        # This is the last step that every rank runs: on_val_end is called only on rank 0.
        def gather_records(gather_stats: Any) -> None:
            for name in originals:
                delattr(validator, name)
            vars(validator).update(instance_methods)
            gather_stats()
            ranks = RankGroup() if RANK == -1 else RankGroup.from_process_group()
            self._records = [record for part in ranks.gather(lambda: records) for record in part]

        wrappers: dict[str, Callable[..., Any]] = {
            "_process_batch": record_image,
            "_coco_stats": record_coco_image,  # Not in every release.
            "gather_stats": gather_records,
        }
        originals = {
            name: getattr(validator, name) for name in wrappers if hasattr(validator, name)
        }
        instance_methods = {name: originals[name] for name in originals.keys() & vars(validator)}
        for name, original in originals.items():
            setattr(validator, name, partial(wrappers[name], original))

    def _compute_result(self, validator: Any) -> None:
        records, self._records = self._records, []
        if not records:
            raise InputError(
                f"{type(validator).__name__} scored no image through _process_batch, so "
                "EvaluationCallback cannot read its boxes"
            )
        names = validator.names
        if validator.args.single_cls and len(names) > 1:
            names = {0: "item"}  # The name that Ultralytics' trainer gives the merged class.
        result = self._result = evaluate_records(records, names, _select_protocol(validator))
        expected = float(validator.metrics.box.map)
        if result.map is not None and abs(result.map - expected) > _MAP_TOLERANCE:
            warnings.warn(
                f"The result's mAP is {result.map:.6f}, and Ultralytics' is {expected:.6f}. This "
                "validator orders equal scores differently, or has other rules than "
                f"{result.protocol.name}.",
                stacklevel=2,
            )
        if self._on_result is not None:
            self._on_result(result, validator)


def _check_task(task: str) -> None:
    if task not in _BOX_TASKS:
        reason = (
            "Ultralytics' overlap of rotated boxes is not reproduced. Evaluate the files of "
            "model.val(save_json=True) by their exact overlap instead"
            if task == "obb"
            else "It has no boxes"
        )
        raise InputError(f"the task is {task!r}; expected detect, segment or pose. {reason}")


def _select_protocol(validator: Any) -> Protocol:
    """Return the rules by which `validator` computes its box mAP."""
    if getattr(validator, "coco_labels", None) is not None:
        return PRESETS["coco"]
    # A perfect detector scores 0.995 by trapezoids (8.4.190), and 1 by COCO's scheme (8.4.255).
    perfect_ap = compute_ap(np.ones(1), np.ones(1))[0]
    return PRESETS["ultralytics"].replace(
        scheme="101-point" if perfect_ap == 1 else "trapezoid",
        max_detections=validator.args.max_det,
        # The loader has removed repeated rows. Those that single_cls makes equal count twice.
        duplicate_objects="count",
    )

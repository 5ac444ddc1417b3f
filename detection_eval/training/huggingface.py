"""Metrics for the Hugging Face Trainer's detection models, such as DETR, RT-DETR and YOLOS."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Unpack

import numpy as np
import torch

from detection_eval._utils.arrays import Floats
from detection_eval.evaluation.result import Result
from detection_eval.exceptions import InputError, format_list
from detection_eval.geometry.boxes import convert_boxes

from .evaluator import Evaluator, build_log_metrics, emit_warnings
from .frames import FrameResolver, PredictionFrame
from .options import EvaluatorOptions, Protocols
from .tensors import convert_tensors

_LABEL_KEYS = ("boxes", "class_labels", "orig_size")
# `area` is in resized pixels. The processor does not filter `difficult` with the boxes.
_OMITTED_KEYS = ("area", "difficult")


class TrainerMetrics:
    """Detection metrics for the Hugging Face `Trainer`.

    Pass the instance as `compute_metrics`, and its `update` method as
    `preprocess_logits_for_metrics`. Only that hook receives complete labels: before
    `compute_metrics`, the `Trainer` truncates each tensor of the last batch to the number of
    images, which drops objects.

    Parameters
    ----------
    processor : transformers image processor
        The processor that created the labels. It also post-processes the model's outputs.
    protocol : str, Protocol, or a list or dict of them, optional
        As in `Evaluator`. The metrics of each additional protocol are prefixed with its name.
    per_class : bool, default False
        Whether to also return `ap/<class>`.
    prediction_frame : {"image", "padded"}, optional
        Whether the model normalizes boxes by the resized image or by the padded input.
        Required only if a padded batch makes this ambiguous.
    **options
        The keywords of `Evaluator`, except `box_format`.

    Attributes
    ----------
    results : dict of str to Result
        The results of the last evaluation, by protocol name.

    Raises
    ------
    InputError
        If an option is invalid or has no effect.

    Examples
    --------
    >>> metrics = TrainerMetrics(processor, "coco")  # doctest: +SKIP
    >>> trainer = Trainer(
    ...     model, arguments, compute_metrics=metrics, preprocess_logits_for_metrics=metrics.update
    ... )  # doctest: +SKIP
    """

    def __init__(
        self,
        processor: Any,
        protocol: Protocols = None,
        *,
        per_class: bool = False,
        prediction_frame: PredictionFrame | None = None,
        **options: Unpack[EvaluatorOptions],
    ) -> None:
        has_targets = options.get("truth") is None
        if "box_format" in options or (has_targets and "gt_box_format" in options):
            raise InputError(
                "the image processor sets the format of the boxes; remove box_format and "
                "gt_box_format"
            )
        self._frames = FrameResolver(processor, prediction_frame)
        self._processor, self._per_class = processor, per_class
        self._evaluator = Evaluator(protocol, **options)
        self._has_batches = False
        self.results: dict[str, Result] = {}

    def update(self, outputs: Sequence[Any], labels: Sequence[Any] | None) -> torch.Tensor:
        """Add this rank's batch to the evaluator.

        Parameters
        ----------
        outputs : sequence
            The model's outputs. The first two tensors are the logits, of shape
            (image_count, query_count, class_count), and the boxes, of shape
            (image_count, query_count, 4).
        labels : sequence of dict, or None
            The processor's labels, with `boxes`, `class_labels` and `orig_size`.

        Returns
        -------
        Tensor of shape (image_count,)
            Zeros, which the `Trainer` gathers instead of the outputs.

        Raises
        ------
        InputError
            If a label lacks a key, or the frame of the boxes is ambiguous.
        """
        # The Trainer drops the outputs' names. Apart from the losses, these two come first.
        logits, boxes, *_ = (output for output in outputs if isinstance(output, torch.Tensor))
        if labels is not None:
            for label in labels:
                if missing := [key for key in _LABEL_KEYS if key not in label]:
                    raise InputError(
                        f"labels lack {format_list(missing)}; create them with the image processor"
                    )
            label_frames, prediction_frames = self._frames.compute_frames(labels)
            targets = list(map(_create_target, labels, label_frames, strict=True))
            preds = self._processor.post_process_object_detection(
                SimpleNamespace(logits=logits.float(), pred_boxes=boxes.float()),
                threshold=0,
                target_sizes=torch.tensor(prediction_frames, dtype=torch.float32),
            )
            self._evaluator.update(preds, targets)
            self._has_batches = True
        return logits.new_zeros(len(logits))

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Return the metrics of the batches since the last call, and reset the evaluator."""
        if not self._has_batches:
            raise InputError("also set preprocess_logits_for_metrics=metrics.update on the Trainer")
        if not compute_result:  # With `batch_eval_metrics`, this is called after every batch.
            return {}
        try:
            self.results = self._evaluator.compute_all()
        finally:
            self._evaluator.reset()
        emit_warnings(self.results)
        return build_log_metrics(self.results, "", self._per_class)


def _create_target(label: Mapping[str, Any], frame: Floats) -> dict[str, Any]:
    """Convert a label to original pixels. Its other keys may be attributes."""
    height, width = frame
    boxes = np.reshape(convert_tensors(label["boxes"]), (-1, 4)) * np.array([width, height] * 2)
    return {key: value for key, value in label.items() if key not in _OMITTED_KEYS} | {
        "boxes": convert_boxes(boxes, "cxcywh", "xyxy"),
        "labels": label["class_labels"],
    }

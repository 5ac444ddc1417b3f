"""The reference frames of the normalized boxes of a Hugging Face detector and of its labels.

An image processor resizes an image and may pad it at the bottom and right. A box is normalized
either by the resized image or by the padded input, and is scaled to the original image's pixels
by that frame's size in original pixels.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from detection_eval._utils.arrays import Floats, Ints
from detection_eval.exceptions import InputError, build_choice_error

type PredictionFrame = Literal["image", "padded"]

_PREDICTION_FRAMES = ("image", "padded")
# YOLOS takes no `pixel_mask`. RT-DETR, D-FINE and DEIMv2 share a processor and discard the mask.
_UNMASKED_PROCESSORS = ("YolosImageProcessor", "RTDetrImageProcessor")


class FrameResolver:
    """Computes the frames of each batch from its labels and the image processor's configuration."""

    def __init__(self, processor: Any, prediction_frame: PredictionFrame | None) -> None:
        if prediction_frame is not None and prediction_frame not in _PREDICTION_FRAMES:
            raise build_choice_error("prediction_frame", prediction_frame, _PREDICTION_FRAMES)
        self._processor, self._prediction_frame = processor, prediction_frame
        self._resized_sizes: dict[tuple[int, int], tuple[int, int]] = {}

    def compute_frames(self, labels: Sequence[Mapping[str, Any]]) -> tuple[Floats, Floats]:
        """Return the (height, width) of each label's and prediction's frame, in original pixels."""
        original = np.array([label["orig_size"].tolist() for label in labels])
        # The processor adds `size` when it resizes or pads.
        labeled = np.array([label.get("size", label["orig_size"]).tolist() for label in labels])
        resized = np.array(
            [
                self._get_resized_size(*size) if "size" in label else size
                for label, size in zip(labels, original.tolist(), strict=True)
            ]
        )
        self._check_label_sizes(labeled, resized)
        predicted = self._select_prediction_frame(labeled, resized)
        return original * labeled / resized, original * predicted / resized

    def _get_resized_size(self, height: int, width: int) -> tuple[int, int]:
        # Processors round differently, and the labels record only the size after padding.
        if (height, width) not in self._resized_sizes:
            image = np.zeros((3, height, width), np.uint8)
            steps = dict.fromkeys(("do_pad", "do_rescale", "do_normalize"), False)
            inputs = self._processor(image, input_data_format="channels_first", **steps)
            self._resized_sizes[height, width] = inputs["pixel_values"][0].shape[-2:]
        return self._resized_sizes[height, width]

    def _check_label_sizes(self, labeled: Ints, resized: Ints) -> None:
        pad_size = self._processor.pad_size
        padded = (pad_size["height"], pad_size["width"]) if pad_size else resized.max(axis=0)
        is_valid = (labeled == resized).all(axis=1) | (labeled == padded).all(axis=1)
        if not is_valid.all():
            index = int(is_valid.argmin())
            raise InputError(
                f"labels[{index}] has size {labeled[index].tolist()}, but the processor resizes "
                f"that image to {resized[index].tolist()}, so its padding is unknown. Set size "
                "and pad_size on the processor, not in its call, and call it on one image or on "
                "one evaluation batch at a time"
            )

    def _select_prediction_frame(self, labeled: Ints, resized: Ints) -> Ints:
        padded: Ints = np.broadcast_to(labeled.max(axis=0), labeled.shape)
        if self._prediction_frame is not None:
            return padded if self._prediction_frame == "padded" else resized
        # A fine-tuned model uses the labels' frame, and a pretrained one its architecture's.
        class_names = (base.__name__ for base in type(self._processor).__mro__)
        is_unmasked = any(name.startswith(_UNMASKED_PROCESSORS) for name in class_names)
        if not np.array_equal(labeled, padded if is_unmasked else resized):
            cause = (
                "the batch is padded after the processor, and the model uses no pixel_mask"
                if is_unmasked
                else "the processor normalizes the labels by the padded size"
            )
            hint = (
                "'padded' if the model was trained on unpadded images, or 'image' if on batches "
                "like this one"
                if is_unmasked
                else "'padded' if the model was trained on such labels or gets no pixel_mask, or "
                "'image' if it is a pretrained model that gets the pixel_mask"
            )
            raise InputError(
                f"{cause}, so the predicted boxes may be normalized by the image or by the padded "
                f"input. Set prediction_frame to {hint}"
            )
        return labeled

"""A perfect model scores 1 under every padding strategy, or the batch is rejected."""

import numpy as np
import pytest
import torch
import transformers as hf

import detection_eval as de
from detection_eval.training.huggingface import TrainerMetrics

SIZES = [(96, 192), (192, 96)]  # Height and width, which `SIZE` halves.
SIZE, PAD_SIZE = {"max_height": 96, "max_width": 96}, {"height": 96, "width": 96}
BOX = [20, 30, 36, 36]  # A medium object, which is small if it is scaled by a wrong frame.
MASKED = ["DetrImageProcessor", "DetrImageProcessorPil", "DeformableDetrImageProcessor"]
UNMASKED = ["YolosImageProcessor", "YolosImageProcessorPil", "RTDetrImageProcessor"]


def create_processor(name, padding):
    pad_size = PAD_SIZE if padding == "pad_size" else None
    return getattr(hf, name)(size=SIZE, do_pad=True, pad_size=pad_size)


def create_labels(processor, padding, **options):
    images = [np.zeros((*size, 3), np.uint8) for size in SIZES]
    objects = [{"category_id": 0, "bbox": BOX, "area": 36 * 36}]
    annotations = [{"image_id": index, "annotations": objects} for index in range(2)]
    groups = [slice(0, 2)] if padding == "batch" else [slice(0, 1), slice(1, 2)]
    batches = [
        processor(images[group], annotations=annotations[group], return_tensors="pt", **options)
        for group in groups
    ]
    return [label for batch in batches for label in batch["labels"]]


def score_perfect_model(processor, labels, model_frame, **options):
    """The padded input is 192 by 192 original pixels."""
    frames = torch.tensor(SIZES if model_frame == "image" else [(192, 192)] * 2)
    boxes = torch.tensor([38, 48, 36, 36]) / frames.flip(1).repeat(1, 2)
    logits = torch.tensor([9.0, -9]).repeat(2, 1, 1)
    metrics = TrainerMetrics(processor, "coco", **options)
    metrics.update((logits, boxes[:, None]), labels)
    return metrics(None)


@pytest.mark.filterwarnings("ignore:Detected classes")
@pytest.mark.parametrize("has_ground_truth", [False, True])
@pytest.mark.parametrize("padding", ["pad_size", "batch", "collate"])
@pytest.mark.parametrize("name", MASKED + UNMASKED)
def test_perfect_model_scores_one_or_needs_prediction_frame(name, padding, has_ground_truth):
    processor = create_processor(name, padding)
    labels = create_labels(processor, padding)
    ground_truth = de.GroundTruth.from_arrays([0, 1], [0, 0], [BOX] * 2, box_format="xywh")
    options = {"truth": ground_truth} if has_ground_truth else {}
    for frame in ("image", "padded"):
        scores = score_perfect_model(processor, labels, frame, prediction_frame=frame, **options)
        assert (scores["map"], scores["map_medium"]) == (1, 1)
    label_frame = "image" if padding == "collate" else "padded"
    if label_frame == ("image" if name in MASKED else "padded"):
        assert score_perfect_model(processor, labels, label_frame, **options)["map"] == 1
    else:
        with pytest.raises(de.InputError, match="Set prediction_frame"):
            score_perfect_model(processor, labels, label_frame, **options)


def test_pad_size_passed_to_the_call_is_rejected():
    processor = create_processor("DetrImageProcessor", None)
    labels = create_labels(processor, None, pad_size={"height": 128, "width": 128})
    with pytest.raises(de.InputError, match="Set size and pad_size on the processor"):
        score_perfect_model(processor, labels, "padded")


@pytest.mark.parametrize("options", [{"prediction_frame": "input"}, {"gt_box_format": "xywh"}])
def test_invalid_options_raise(options):
    with pytest.raises(de.InputError, match=next(iter(options))):
        TrainerMetrics(hf.DetrImageProcessor(), **options)

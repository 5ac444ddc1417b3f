import gc
import re
import weakref

import pytest
import torch

import detection_eval as de
from tests.support.synthetic import create_dataset
from tests.training.epochs import (
    create_evaluator,
    create_samples,
    evaluate_directly,
    summarize_result,
)

from .support import run_python

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.half, torch.bfloat16])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_autograd_tensors_of_any_dtype_are_copied(dtype, batch_size):
    dataset = create_dataset(0)  # Its boxes and scores are exact in every precision.
    samples = create_samples(dataset, lambda values: torch.tensor(values, device=DEVICE))
    for pred, target in samples:
        target["image_id"] = torch.tensor([target["image_id"]], device=DEVICE)
        for key in ("boxes", "scores"):
            pred[key] = pred[key].to(dtype).requires_grad_() * 1
    evaluator = create_evaluator(samples, batch_size=batch_size, names=dataset.names())
    tensors = [value for sample in samples for entry in sample for value in entry.values()]
    references = [weakref.ref(tensor.zero_()) for tensor in tensors]
    del samples, tensors, pred, target
    gc.collect()
    assert not any(reference() is not None for reference in references)
    assert summarize_result(evaluator.compute()) == summarize_result(evaluate_directly(dataset))


def test_mixed_dtypes_preserve_precision():
    boxes = torch.tensor([[4001, 4001, 4004, 4004]])
    half = {"boxes": torch.tensor([[2, 2, 9, 9]]).half(), "scores": [torch.ones(())], "labels": [1]}
    preds = [half, {"boxes": boxes, "scores": torch.ones(1, requires_grad=True), "labels": [1]}]
    evaluator = de.Evaluator()
    evaluator.update(preds, preds)
    assert evaluator.compute().evidence.detections.boxes[1].tolist() == boxes[0].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": torch.tensor([7e4]).half()}, "image 3, box 0, 'scores': score is inf"),
        ({"boxes": torch.ones(1, 1, 4)}, r"image 3: 'boxes' has shape \(1, 1, 4\)"),
        ({"labels": torch.tensor(1)}, r"image 3: 'labels' has shape \(\)"),
        ({"image_id": torch.tensor([3, 3])}, "expected one integer or string"),
    ],
)
def test_invalid_tensor_error_names_image_and_key(change, message):
    pred = {"boxes": torch.ones(1, 4), "scores": torch.ones(1), "labels": torch.ones(1).long()}
    with pytest.raises(de.InputError, match=message):
        de.Evaluator().update([pred | change], [pred | {"image_id": torch.tensor(3)}])


@pytest.mark.parametrize("processes", [1, 2])
def test_example_training_increases_map(processes):
    printed = run_python("examples/train_shapes.py", processes=processes)
    scores = [float(score) for score in re.findall(r"mAP (\S+) on 60 images", printed)]
    assert len(scores) == 6
    assert scores[0] + 0.3 < scores[-1]

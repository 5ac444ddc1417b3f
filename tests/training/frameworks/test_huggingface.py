"""Tiny, randomly initialized detectors through the real Trainer. Nothing is downloaded."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import detection_eval as de
from detection_eval.training.huggingface import TrainerMetrics

from .support import run_documented_example, run_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = {0: "cat", 1: "dog"}
WIDTH, HEIGHT = 200, 120


def create_tiny_model(architecture):
    torch.manual_seed(0)
    size = {"size": {"height": 64, "width": 64}}
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    shared = {"backbone_config": backbone, "id2label": NAMES, "num_queries": 8, "d_model": 32}
    shared |= {"encoder_layers": 1, "decoder_layers": 2}
    shared |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    if architecture == "detr":
        model = hf.DetrForObjectDetection(hf.DetrConfig(**shared, init_std=0.2))
        return model.eval(), hf.DetrImageProcessor(**size)
    config = hf.RTDetrConfig(
        **shared, encoder_in_channels=[8] * 3, encoder_hidden_dim=32, decoder_in_channels=[32] * 3
    )
    return hf.RTDetrForObjectDetection(config).eval(), hf.RTDetrImageProcessor(**size)


def create_dataset(model, processor):
    """Create seven images with objects near some predicted boxes, and their expected metrics."""
    rng, dataset, objects, detections = np.random.default_rng(0), [], [], []
    for image_id in range(7):
        image = rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        with torch.no_grad():
            outputs = model(**processor(image, return_tensors="pt"))
        (pred,) = processor.post_process_object_detection(outputs, 0, [(HEIGHT, WIDTH)])
        rows = zip(*(pred[key].tolist() for key in ("labels", "boxes", "scores")), strict=True)
        image_detections = [(image_id, *row) for row in rows]
        annotations = []
        for _, label, box, _ in image_detections[:image_id]:
            shifts = rng.uniform(-0.05, 0.05, 4) * np.tile(np.subtract(box[2:], box[:2]), 2)
            box = np.clip(box + shifts, 0, [WIDTH, HEIGHT] * 2)
            objects.append((image_id, label, box))
            bbox = [*box[:2], *(box[2:] - box[:2])]
            annotations.append({"category_id": label, "bbox": bbox, "area": bbox[2] * bbox[3]})
        labels = {"image_id": image_id, "annotations": annotations}
        dataset.append(processor(image, annotations=labels, return_tensors="pt"))
        detections += image_detections
    ground_truth = de.GroundTruth.from_arrays(*zip(*objects, strict=True), image_ids=range(7))
    result = de.evaluate(
        ground_truth, de.Detections.from_arrays(*zip(*detections, strict=True)), names=NAMES
    )
    assert 0.05 < result.map < 0.95
    return dataset, ground_truth, result.to_floats("eval_")


def collate_samples(samples):
    return {
        "pixel_values": torch.cat([sample["pixel_values"] for sample in samples]),
        "labels": [sample["labels"][0] for sample in samples],
    }


def create_trainer(directory, model, metrics, **options):
    arguments = hf.TrainingArguments(
        directory,
        remove_unused_columns=False,
        eval_do_concat_batches=False,
        per_device_eval_batch_size=3,
        use_cpu=True,
        **options,
    )
    hooks = {"compute_metrics": metrics, "preprocess_logits_for_metrics": metrics.update}
    return hf.Trainer(model, arguments, collate_samples, **hooks)


def assert_logged(scores, expected):
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("architecture", ["detr", "rt-detr"])
def test_documented_example_equals_evaluate(architecture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, processor = create_tiny_model(architecture)
    dataset, _, expected = create_dataset(model, processor)
    namespace = {
        "model": model,
        "processor": processor,
        "dataset": dataset,
        "collate": collate_samples,
    }
    assert_logged(run_documented_example("transformers", **namespace)["scores"], expected)


@pytest.mark.parametrize("by_batch", [False, True])
@pytest.mark.parametrize("has_ground_truth", [False, True])
def test_short_last_batch_retains_its_objects(by_batch, has_ground_truth, tmp_path):
    model, processor = create_tiny_model("detr")
    dataset, ground_truth, expected = create_dataset(model, processor)
    metrics = TrainerMetrics(
        processor, names=NAMES, truth=ground_truth if has_ground_truth else None
    )
    trainer = create_trainer(tmp_path, model, metrics, batch_eval_metrics=by_batch)
    assert_logged(trainer.evaluate(dataset), expected)
    trainer.evaluate(dataset[:3])
    assert metrics.results["coco"].detections == 3 * 8


def test_missing_preprocess_hook_raises(tmp_path):
    model, processor = create_tiny_model("detr")
    trainer = create_trainer(tmp_path, model, TrainerMetrics(processor))
    trainer.preprocess_logits_for_metrics = None
    with pytest.raises(de.InputError, match="preprocess_logits_for_metrics="):
        trainer.evaluate(create_dataset(model, processor)[0])


def test_two_processes_count_padding_once(tmp_path):
    run_python("-m", __name__, tmp_path, processes=2)
    for rank in range(2):
        assert_logged(*json.loads((tmp_path / f"{rank}.json").read_text()))


if __name__ == "__main__":
    model, processor = create_tiny_model("detr")
    dataset, _, expected = create_dataset(model, processor)
    options = {"eval_use_gather_object": True, "ddp_backend": "gloo"}
    trainer = create_trainer(sys.argv[1], model, TrainerMetrics(processor), **options)
    assert trainer.args.world_size == 2
    scores = trainer.evaluate(dataset)
    Path(sys.argv[1], f"{trainer.args.process_index}.json").write_text(
        json.dumps([scores, expected])
    )

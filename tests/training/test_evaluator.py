import pickle
import posixpath
import random
import re
import subprocess
import sys

import numpy as np
import pytest

import detection_eval as de
from detection_eval.protocol.definition import PRESETS
from tests.conftest import ROOT, SHAPES
from tests.support.references import compute_pycocotools_metrics
from tests.support.synthetic import create_dataset

from .epochs import create_evaluator, create_samples, evaluate_directly, summarize_result

BOX_PRESETS = [name for name, protocol in PRESETS.items() if protocol.geometry == "box"]


@pytest.mark.parametrize("protocol", BOX_PRESETS)
@pytest.mark.parametrize("seed", range(8))
def test_result_equals_evaluate_for_any_batching_and_merge_order(protocol, seed):
    rng, dataset = random.Random(seed), create_dataset(seed, images=12)
    samples = create_samples(dataset, rng.choice([np.array, list]))
    samples += rng.sample(samples, 3)
    rng.shuffle(samples)
    changes = {"class_agnostic": seed % 4 == 3}
    parts = [
        create_evaluator(
            samples[k::3], protocol, rng.randint(1, 5), names=dataset.names(), **changes
        )
        for k in range(3)
    ]
    rng.shuffle(parts)
    merged = parts[0].merge(pickle.loads(pickle.dumps(parts[1].merge(parts[2]))))
    ties = PRESETS[protocol].ties.replace("input", "image")
    assert summarize_result(merged.compute()) == summarize_result(
        evaluate_directly(dataset, protocol, ties=ties, **changes)
    )


@pytest.mark.parametrize("seed", range(4))
def test_metrics_agree_with_pycocotools(seed):
    dataset = create_dataset(seed, images=10, difficult=0)
    reference = compute_pycocotools_metrics(*dataset.to_coco())
    assert create_evaluator(create_samples(dataset)).compute().metrics == pytest.approx(
        reference, abs=1e-12
    )


def test_images_without_ids_rank_in_update_order():
    dataset = create_dataset(1, images=10)
    dataset.images.sort()
    samples = create_samples(dataset, ids=False)
    merged = create_evaluator(samples[:4], names=dataset.names()).merge(
        create_evaluator(samples[4:], names=dataset.names())
    )
    assert summarize_result(merged.compute()) == summarize_result(evaluate_directly(dataset))


def test_dataset_size_drops_padding_and_only_padding():
    dataset = create_dataset(2, ties=False)
    samples = create_samples(dataset, ids=False)
    assert (
        create_evaluator(samples + samples[:2], dataset_size=6).compute().map
        == evaluate_directly(dataset).map
    )
    warning = "Received 4 images of 6. The others are not evaluated."
    assert warning in create_evaluator(samples[:4], dataset_size=6).compute().warnings
    with pytest.raises(de.InputError, match="past dataset_size=5 do not repeat"):
        create_evaluator(samples, dataset_size=5).compute()


def test_compute_all_evaluates_each_protocol():
    dataset = create_dataset(3)
    results = create_evaluator(
        create_samples(dataset), ["coco", "voc2007"], names=dataset.names()
    ).compute_all()
    assert {name: summarize_result(result) for name, result in results.items()} == {
        name: summarize_result(evaluate_directly(dataset, name)) for name in ("coco", "voc2007")
    }
    strict = de.Protocol.preset("voc2012").replace(iou=0.75)
    evaluator = create_evaluator(create_samples(dataset), {"strict": strict, "loose": "voc2012"})
    assert evaluator.compute().map == evaluate_directly(dataset, strict).map
    assert evaluator.compute_all()["loose"].map == evaluate_directly(dataset, "voc2012").map
    with pytest.raises(de.InputError, match="different names"):
        de.Evaluator([strict, "voc2012"])


@pytest.mark.parametrize("format_id", [str, int, "{}.jpg".format])
def test_ground_truth_path_replaces_targets(format_id):
    detections = de.read_detections(SHAPES / "results" / "eager")
    evaluator = de.Evaluator(truth=SHAPES, names=detections.classes.names)
    for image in de.read_ground_truth(SHAPES).images.ids:
        rows = detections.take(np.array(detections.images.ids)[detections.image] == image)
        pred = {"boxes": rows.boxes, "scores": rows.score, "labels": rows.label}
        evaluator.update([pred | {"image_id": format_id(image)}])
    with pytest.raises(de.InputError, match="image '77777' is not in the 'test' split"):
        evaluator.update([pred | {"image_id": 77777}])
    with pytest.raises(de.InputError, match="each image requires an 'image_id'"):
        evaluator.update([pred])
    assert summarize_result(evaluator.compute()) == summarize_result(
        de.evaluate(SHAPES, detections, ties="image")
    )


def test_labels_may_be_names():
    dataset = create_dataset(5)
    samples = create_samples(dataset, list)
    for entry in (entry for sample in samples for entry in sample):
        entry["labels"] = [f"class{label}" for label in entry["labels"]]
    assert summarize_result(create_evaluator(samples).compute()) == summarize_result(
        evaluate_directly(dataset)
    )


@pytest.mark.parametrize("batch_size", [1, 4])
def test_update_copies_input_arrays(batch_size):
    dataset = create_dataset(6)
    samples = create_samples(dataset)
    evaluator = create_evaluator(samples, batch_size=batch_size)
    first = evaluator.compute()
    for entry in (entry for sample in samples for entry in sample):
        for key in entry.keys() - {"image_id"}:
            entry[key][...] = 0
    assert first.map == evaluator.compute().map == evaluate_directly(dataset).map


def test_reset_and_merge_do_not_modify_other_objects():
    dataset = create_dataset(7)
    samples = create_samples(dataset)
    evaluator, other = create_evaluator(samples[:2]), create_evaluator(samples[2:])
    result = evaluator.merge(other).compute()
    evaluator.reset()
    assert (result.map, other.compute().images) == (evaluate_directly(dataset).map, 4)
    assert (evaluator.compute().map, evaluator.compute().images) == (None, 0)
    evaluator.update([], [])
    assert evaluator.merge(other).compute().images == 4


@pytest.mark.parametrize(
    "options",
    [{"iou": 0.6}, {"box_format": "cxcywh"}, {"names": ["a", "b"]}, {"truth": SHAPES}],
)
def test_merge_rejects_different_options(options):
    with pytest.raises(de.InputError, match="the two evaluators differ in"):
        create_evaluator([]).merge(create_evaluator([], **options))


def test_missing_reset_evaluates_last_epoch_and_warns():
    dataset = create_dataset(8)
    samples = create_samples(dataset)
    earlier = [(pred | {"scores": 1 - pred["scores"]}, target) for pred, target in samples]
    result = create_evaluator(earlier + samples).compute()
    assert result.map == evaluate_directly(dataset).map != create_evaluator(earlier).compute().map
    assert any("again with different detections" in text for text in result.warnings)
    assert (
        create_evaluator(samples + samples).compute().warnings
        == create_evaluator(samples).compute().warnings
    )


def test_state_uses_under_100_bytes_per_detection():
    rng = np.random.default_rng(0)
    target = {"boxes": [[5, 5, 20, 20]] * 7, "labels": [1] * 7}
    samples = [
        (
            {"boxes": rng.random((100, 4)) * 99, "scores": rng.random(100), "labels": [1] * 100},
            target | {"image_id": image},
        )
        for image in range(64)
    ]
    assert len(pickle.dumps(create_evaluator(samples, batch_size=16))) / 6400 < 100


def test_torch_is_not_imported():
    script = (
        "import sys, detection_eval as de; e = de.Evaluator();"
        "d = [dict(boxes=[[1, 1, 9, 9]], labels=[1], scores=[1])]; e.update(d, d);"
        "assert e.compute().map == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.parametrize("has_ground_truth", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_diagnostics_equal_those_of_evaluate_in_any_image_order(seed, has_ground_truth):
    # 150 images have more objects than the diagnostics sample.
    dataset = create_dataset(seed, images=150, ties=False)
    dataset.detections = [
        row | {"box": [2 * value for value in row["box"]], "score": 0.5} for row in dataset.objects
    ]
    options = {"truth": dataset.to_ground_truth()} if has_ground_truth else {}
    result = create_evaluator(create_samples(dataset), names=dataset.names(), **options).compute()
    assert "scaled by about 2 in x and 2 in y" in result.warnings[0]
    assert result.warnings == evaluate_directly(dataset).warnings


@pytest.mark.parametrize("seed", range(10))
def test_random_predictions_never_raise(seed):
    rng, dataset = np.random.default_rng(seed), create_dataset(seed, images=30)
    scale = 10.0 ** (seed % 5)
    samples = [
        (
            {
                "boxes": rng.normal(0, scale, (50, 4)),
                "scores": rng.normal(size=50),
                "labels": rng.integers(-1, 9, 50),
            },
            target,
        )
        for _, target in create_samples(dataset)
    ]
    assert create_evaluator(samples).compute().map < 0.01


def create_dense_entry(object_count, image_id):
    boxes = [[20 * index, 0, 20 * index + 10, 10] for index in range(object_count)]
    labels = [1] * object_count
    return {"boxes": boxes, "labels": labels, "scores": labels, "image_id": image_id}


@pytest.mark.parametrize(
    ("protocol", "options", "expected_recall"),
    [
        (None, {}, 1),
        ("ultralytics", {}, 1),
        ("coco", {}, 100 / 400),
        (None, {"max_detections": 200}, 200 / 400),
    ],
)
def test_detection_limit_is_fitted_to_the_targets(protocol, options, expected_recall):
    evaluator, entry = de.Evaluator(protocol, **options), create_dense_entry(400, 1)
    evaluator.update([entry], [entry])
    result = evaluator.compute()
    assert result.ar == {"1": pytest.approx(expected_recall)}
    assert any("max_detections=" in text for text in result.warnings) == (expected_recall < 1)


def test_detection_limit_ignores_unseen_images():
    dense, sparse = create_dense_entry(150, 1), create_dense_entry(1, 2)
    ground_truth = de.GroundTruth.from_arrays(
        [1] * 150 + [2], [1] * 151, dense["boxes"] + sparse["boxes"]
    )
    evaluator = de.Evaluator(truth=ground_truth)
    evaluator.update([sparse])
    assert evaluator.compute().protocol.max_detections == (1, 10, 100)
    evaluator.update([dense])
    assert evaluator.compute().ar == {"1": 1}


def test_log_keys_are_valid_in_mlflow_and_distinct():
    names = ["beef_(food)", "beef__food_", "beef_[food]", "a/b", "a//b", "..", "x/", "c:d", "猫"]
    names += ["x" * 300, "x" * 301, "traffic light"]
    evaluator = de.Evaluator("voc2012", names=names)
    for label in range(len(names)):  # One true positive after `label` false positives.
        target = {"boxes": [[0, 0, 9, 9]], "labels": [label]}
        pred = {
            "boxes": [[50, 50, 60, 60]] * label + target["boxes"],
            "scores": [0.9] * label + [0.1],
            "labels": [label] * (label + 1),
        }
        evaluator.update([pred], [target])
    floats = evaluator.compute().to_floats("val_", per_class=True)
    for key in floats:  # The checks of mlflow.utils.validation, as on Windows.
        assert re.fullmatch(r"[/\w.\- ]{1,250}", key)
        assert posixpath.normpath(key) == key
    values = [value for key, value in floats.items() if key.startswith("val_ap/")]
    assert values == pytest.approx([1 / (label + 1) for label in range(len(names))])
    assert [floats[f"val_ap/{names[label]}"] for label in (1, 3, 8, 11)] == pytest.approx(
        [1 / 2, 1 / 4, 1 / 9, 1 / 12]
    )

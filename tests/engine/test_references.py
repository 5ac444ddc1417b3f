"""The VOC presets against mmeval, and the approximated scheme against scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve

import detection_eval as de
from tests.support.mmeval_metrics import VOCMeanAP
from tests.support.synthetic import create_dataset


def to_mmeval_columns(rows, suffix=""):
    boxes = np.array([row["box"] for row in rows]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return {
        f"bboxes{suffix}": boxes,
        f"labels{suffix}": np.array([row["label"] - 1 for row in rows], int),
    }


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("preset", "mode"), [("voc2007", "11points"), ("voc2012", "area")])
def test_voc_presets_match_mmeval(preset, mode, seed):
    dataset = create_dataset(seed, images=12, crowd=0, ties=False)
    predictions, targets = [], []
    for image in dataset.images:
        detections, objects = (
            [row for row in rows if row["image"] == image]
            for rows in (dataset.detections, dataset.objects)
        )
        predictions.append(
            {
                **to_mmeval_columns(detections),
                "scores": np.array([row["score"] for row in detections]),
            }
        )
        ordinary, difficult = (
            [row for row in objects if row["difficult"] == flag] for flag in (False, True)
        )
        targets.append(to_mmeval_columns(ordinary) | to_mmeval_columns(difficult, "_ignore"))
    metric = VOCMeanAP(
        [0.5, 0.75], num_classes=3, eval_mode=mode, use_legacy_coordinate=True, nproc=1
    )
    result = de.evaluate(
        dataset.to_ground_truth(), dataset.to_detections(), preset, iou=[0.5, 0.75]
    )
    assert result.map == pytest.approx(metric(predictions, targets)["mAP"], abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_approximated_scheme_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    is_true_positive, scores, missed_count = (
        rng.random(40) < 0.5,
        rng.integers(-5, 9, 40) / 8,
        int(rng.integers(5)),
    )
    # Each detection has a separate image, which has an object if it is a true positive.
    images = [*np.flatnonzero(is_true_positive), *range(40, 40 + missed_count)]
    ground_truth = de.GroundTruth.from_arrays(
        images, [0] * len(images), [[0, 0, 9, 9]] * len(images), image_ids=range(40)
    )
    detections = de.Detections.from_arrays(range(40), [0] * 40, [[0, 0, 9, 9]] * 40, scores)
    expected = average_precision_score(is_true_positive, scores)

    result = de.evaluate(ground_truth, detections, "voc2012", scheme="approximated", ties="grouped")
    assert result.map == pytest.approx(expected * is_true_positive.sum() / len(images), abs=1e-12)
    precision, recall, _ = precision_recall_curve(is_true_positive, scores)
    ap = de.average_precision(precision=precision[::-1], recall=recall[::-1], scheme="approximated")
    assert ap == pytest.approx(expected, abs=1e-12)

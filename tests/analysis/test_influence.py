import numpy as np
import pytest

import detection_eval as de
from detection_eval.analysis.influence import compute_excess_losses, compute_influence
from tests.support.synthetic_detectors import create_detections, create_ground_truth

BOX, DISJOINT_BOX = [0, 0, 10, 10], [50, 50, 60, 60]


def evaluate_three_images(scores):
    """Images 0 and 2 have a true positive. Image 1 has a false positive and a false negative."""
    ground_truth = de.GroundTruth.from_arrays([0, 1, 2], ["cat"] * 3, [BOX] * 3)
    detections = de.Detections.from_arrays([0, 1, 2], ["cat"] * 3, [BOX, DISJOINT_BOX, BOX], scores)
    return de.evaluate(ground_truth, detections, "voc2012")


def test_influence_is_the_derivative_of_the_precision_sum():
    # With weights a, b and c, the sum is a + c (a + c) / (a + b + c).
    gains, losses = compute_influence(evaluate_three_images([0.9, 0.8, 0.7]))
    assert gains == pytest.approx([1 + 1 / 9, 0, 2 / 3 + 1 / 9])
    assert losses == pytest.approx([0, 2 / 9, 0])


def test_influence_of_tied_scores_is_independent_of_their_order():
    # The sum is (a + c)^2 / (a + b + c).
    gains, losses = compute_influence(evaluate_three_images([1, 1, 1]))
    assert gains == pytest.approx([8 / 9, 0, 8 / 9])
    assert losses == pytest.approx([0, 4 / 9, 0])


def test_influence_sums_to_non_interpolated_ap_times_object_count():
    rng = np.random.default_rng(0)
    ground_truth = create_ground_truth(rng)
    result = de.evaluate(ground_truth, create_detections(rng, ground_truth), "coco")
    gains, losses = compute_influence(result)
    expected = sum(c.schemes["approximated"] * c.objects for c in result.per_class.values())
    assert gains.sum() - losses.sum() == pytest.approx(expected)


def test_excess_losses_exclude_what_the_object_counts_explain():
    rng = np.random.default_rng(0)
    ground_truth = create_ground_truth(rng, 600)
    result = de.evaluate(ground_truth, create_detections(rng, ground_truth), "voc2012")
    losses = 2 + np.bincount(ground_truth.image, ground_truth.label + 1.0)
    losses[0] += 1
    expected = np.append(1.0, np.zeros(599))
    assert compute_excess_losses(result, losses) == pytest.approx(expected, abs=0.1)

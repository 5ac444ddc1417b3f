from dataclasses import replace

import numpy as np
import pytest

import detection_eval as de
from detection_eval.analysis.resampling import SubsetScorer, compute_margins, estimate_bias
from tests.support.synthetic import create_dataset
from tests.support.synthetic_detectors import create_detections, create_ground_truth

from .protocols import parametrize_protocols


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    ground_truth = create_ground_truth(rng)
    return (
        ground_truth,
        create_detections(rng, ground_truth, recall=0.5),
        create_detections(rng, ground_truth),
    )


@parametrize_protocols
@pytest.mark.parametrize("seed", range(3))
def test_subset_ap_equals_evaluation_of_subset(protocol, seed):
    dataset = create_dataset(seed, images=10)
    result = de.evaluate(dataset.to_ground_truth(), dataset.to_detections(), protocol)
    ground_truth, detections, _ = result.evidence
    mask = np.random.default_rng(seed).random(10) < 0.6
    expected = de.evaluate(
        *(table.take(mask[table.image]) for table in (ground_truth, detections)), protocol
    )
    np.testing.assert_allclose(
        SubsetScorer(result).compute_ap(mask), np.array([*expected.ap.values()], float)
    )


def test_interval_of_proportion_equals_t_interval():
    """With one object an image and no false positive, all-point AP equals recall."""
    boxes = [[10, 10, 60, 60]] * 200
    ground_truth = de.GroundTruth.from_arrays(range(200), ["cat"] * 200, boxes)
    detections = de.Detections.from_arrays(range(120), ["cat"] * 120, boxes[:120], [0.9] * 120)
    margin = 1.972 * (0.6 * 0.4 / 199) ** 0.5
    low, high = de.interval(ground_truth, detections, "voc2012", resamples=2000).interval
    assert (0.6 - low, high - 0.6) == pytest.approx((margin, margin), rel=0.05)


@pytest.mark.parametrize(
    ("confidence", "quantile"), [(0.95, 4.303), (0.99, 9.925), (0.999, 31.599)]
)
def test_margins_use_tabulated_student_quantiles(confidence, quantile):
    # 5 images and 5 resamples give 1 / (1/4 + 1/4) = 2 degrees of freedom.
    images, boxes = list("abcde"), [[0, 0, 9, 9]] * 5
    ground_truth = de.GroundTruth.from_arrays(images, ["cat"] * 5, boxes)
    detections = de.Detections.from_arrays(images, ["cat"] * 5, boxes, [0.5] * 5)
    resampled = np.tile([[0.1], [0.2], [0.3], [0.4], [0.5]], 2)
    # The sample variance is 0.025, and a subsample of 2 of 5 images scales it by 2/3.
    expected = quantile * np.sqrt(0.025 * 2 / 3)
    actual = compute_margins(de.evaluate(ground_truth, detections), resampled, confidence)
    assert actual == pytest.approx([expected] * 2, rel=1e-4)


def test_compare_detects_large_difference_symmetrically(tables):
    ground_truth, weak, strong = tables
    analysis, reverse = (
        de.compare(ground_truth, weak, strong),
        de.compare(ground_truth, strong, weak),
    )
    assert (
        analysis.difference
        == de.evaluate(ground_truth, strong).map - de.evaluate(ground_truth, weak).map
    )
    assert 0 < analysis.interval[0] < analysis.difference < analysis.interval[1]
    assert (analysis.better, reverse.better) == ("b", "a")
    assert reverse.interval == pytest.approx((-analysis.interval[1], -analysis.interval[0]))
    assert analysis.verdict.startswith("B is better")


def test_compare_of_identical_detectors_is_zero(tables):
    ground_truth, weak, _ = tables
    analysis = de.compare(ground_truth, weak, weak)
    assert (analysis.interval, analysis.better, analysis.changed_images) == ((0, 0), None, ())


def test_compare_is_seeded_and_accepts_compatible_results(tables):
    ground_truth, *detectors = tables
    results = [de.evaluate(ground_truth, each) for each in detectors]
    assert de.compare(*results).to_dict() == de.compare(*tables).to_dict()
    assert de.compare(*results, seed=1).interval != de.compare(*results).interval
    with pytest.raises(de.InputError, match="differ in iou"):
        de.compare(results[0], de.evaluate(ground_truth, detectors[1], iou=0.5))
    moved = replace(ground_truth, coordinates=ground_truth.coordinates + 1)
    with pytest.raises(de.InputError, match="different ground truth"):
        de.compare(results[0], de.evaluate(moved, detectors[1]))


def test_compare_lists_changed_image(tables):
    ground_truth = tables[0]
    perfect = de.Detections.from_arrays(
        ground_truth.image, ground_truth.label, ground_truth.boxes, np.ones(len(ground_truth))
    )
    analysis = de.compare(ground_truth, perfect, perfect.take(ground_truth.image != 7))
    assert [change[:3] for change in analysis.changed_images] == [
        ("7", 0, np.sum(ground_truth.image == 7))
    ]
    assert analysis.better is None


def test_compare_aligns_classes_and_is_inconclusive_for_one_image():
    box = [10, 10, 60, 60]
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [box])
    a = de.Detections.from_arrays(["a"] * 2, ["cat", "ant"], [[70, 70, 90, 90], box], [0.9, 0.8])
    b = de.Detections.from_arrays(["a"] * 2, ["cat", "bee"], [box, box], [0.9, 0.8])
    analysis = de.compare(ground_truth, a, b, "voc2012")
    assert (analysis.difference, analysis.interval, list(analysis.per_class)) == (
        1,
        (-1, 1),
        ["cat"],
    )


def test_compare_false_positive_rate_matches_confidence():
    """A quick form of scripts/calibrate_compare.py. The count is about Binomial(150, 0.05)."""
    rng, significant_count = np.random.default_rng(0), 0
    for trial in range(150):
        ground_truth = create_ground_truth(rng, images=100)
        a, b = create_detections(rng, ground_truth), create_detections(rng, ground_truth)
        significant_count += bool(
            de.compare(ground_truth, a, b, "voc2012", resamples=30, seed=trial).better
        )
    assert 1 <= significant_count <= 13


@parametrize_protocols
def test_difference_equals_that_of_two_evaluations(protocol):
    dataset = create_dataset(0, images=10)
    ground_truth, b = dataset.to_ground_truth(), dataset.to_detections()
    a = b.take(b.score > 0.5)
    expected = (
        de.evaluate(ground_truth, b, protocol).map - de.evaluate(ground_truth, a, protocol).map
    )
    assert de.compare(ground_truth, a, b, protocol, resamples=20).difference == expected


def test_bias_discounts_true_positives_by_mean_precision():
    """The TPs have precision 1 and 1/2, so each counts as 3/4, over 1 and over 2 detections."""
    box, other_box = [10, 10, 60, 60], [70, 70, 90, 90]
    ground_truth = de.GroundTruth.from_arrays(["a"] * 2, ["cat", "dog"], [box] * 2)
    labels, boxes = ["cat", "dog", "dog"], [box, other_box, box]
    detections = de.Detections.from_arrays(["a"] * 3, labels, boxes, [0.9, 0.8, 0.7])
    unbiased_resamples = np.array([[1, 1 / 2, 3 / 4]])
    bias = estimate_bias(de.evaluate(ground_truth, detections, "voc2012"), unbiased_resamples)
    assert bias == pytest.approx([1 - 3 / 4, 1 / 2 - 3 / 8, 3 / 16])


def test_interval_covers_population_map_with_rare_classes():
    """Most classes have under three objects, so the mAP of a sample is biased upward."""
    rng, covered_count = np.random.default_rng(0), 0
    population = create_ground_truth(rng, 20_000, classes=150)
    true_map = de.evaluate(population, create_detections(rng, population), "voc2012").map
    for trial in range(50):
        ground_truth = create_ground_truth(rng, images=200, classes=150)
        analysis = de.interval(
            ground_truth, create_detections(rng, ground_truth), "voc2012", resamples=30, seed=trial
        )
        covered_count += analysis.interval[0] <= true_map <= analysis.interval[1]
    assert covered_count >= 44  # Binomial(50, 0.95) is below this with probability 1/85.

"""The engine against the oracle, for every protocol field."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import detection_eval as de
from detection_eval._utils import limits
from detection_eval._utils.sorting import argsort_descending, argsort_stable
from detection_eval.engine import assignment, candidates, matching
from detection_eval.evaluation import pipeline
from detection_eval.protocol.definition import PROTOCOL_FIELDS
from tests.support import oracle
from tests.support.strategies import DETERMINISTIC
from tests.support.synthetic import SyntheticDataset, create_dataset


def approx_mean(values):
    return None if np.isnan(values).all() else pytest.approx(np.nanmean(values), abs=1e-12)


def assert_matches_oracle(dataset, protocol):
    result = de.evaluate(dataset.to_ground_truth(), dataset.to_detections(), protocol)
    ap, _ = oracle.compute_scores(dataset, protocol)
    np.testing.assert_allclose(result.ap_by_threshold, ap, atol=1e-12, rtol=0)
    expected = {"map": approx_mean(ap)}
    for range_name, _, _ in protocol.size_ranges:
        if range_name != "all":
            ap, recall = oracle.compute_scores(dataset, protocol, range_name)
            expected |= {
                f"map_{range_name}": approx_mean(ap),
                f"mar_{range_name}": approx_mean(recall),
            }
    for max_detections in protocol.max_detections:
        expected[f"mar_{max_detections}"] = approx_mean(
            oracle.compute_scores(dataset, protocol, max_detections=max_detections)[1]
        )
    assert {name: result.metrics[name] for name in expected} == expected
    return result


@pytest.mark.parametrize("seed", range(5))
def test_duplicate_objects_count_once_when_dropped(seed):
    dataset, protocol = create_dataset(seed, ties=False), de.Protocol.preset("coco")
    expected, _ = oracle.compute_scores(dataset, protocol)
    dataset.objects += dataset.objects[::2]
    result = de.evaluate(
        dataset.to_ground_truth(), dataset.to_detections(), protocol, duplicate_objects="drop"
    )
    np.testing.assert_allclose(result.ap_by_threshold, expected, atol=1e-12)


@pytest.mark.parametrize("geometry", ["polygon", "mask", "keypoints"])
def test_different_shapes_with_equal_boxes_are_not_duplicates(geometry):
    shapes = np.array([[[0, 0], [9, 0], [9, 9]], [[0, 0], [0, 9], [9, 9]]])[[0, 1, 0]]
    columns = {"polygons": shapes.reshape(3, 6)}
    if geometry == "keypoints":
        columns = {"keypoints": np.dstack([shapes, np.ones((3, 3))])}
    keys = ["a"] * 3, ["cat"] * 3
    ground_truth = de.GroundTruth.from_arrays(*keys, image_sizes={"a": (20, 20)}, **columns)
    detections = de.Detections.from_arrays(*keys, scores=[0.9, 0.8, 0.7], **columns)
    options = {"geometry": geometry} | ({"sigmas": 0.05} if geometry == "keypoints" else {})
    result = de.evaluate(ground_truth, detections, "coco", duplicate_objects="drop", **options)
    assert result.outcomes().outcome.tolist() == [1, 1, 0]


def create_random_protocol(seed):
    rng = random.Random(seed)
    fields = ["grid", "inclusive_pixels", "strict_iou", "matcher", "iou_ties", "difficult", "crowd"]
    fields += ["ignored_objects", "ties", "cap_per", "range_ends", "size_from"]
    values = {field: rng.choice(PROTOCOL_FIELDS[field].metadata["choices"]) for field in fields}
    schemes = ["approximated", "11-point", "all-point", "101-point", "5-point", (0.2, 0.5, 0.9)]
    return de.Protocol(
        iou=rng.sample([0.05, 0.25, 1 / 3, 0.5, 0.6, 0.75, 0.9], rng.randint(1, 3)),
        scheme=rng.choice(schemes),
        min_score=rng.choice([None, None, 0.25]),
        max_detections=rng.choice([(), (3,), (1, 2, 6)]),
        size_ranges=rng.choice([(), {"small": (0, 1024), "large": (1024, 9216)}]),
        **values,
    )


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("preset", ["voc2007", "voc2012"])
def test_voc_presets_match_oracle(preset, seed):
    dataset, protocol = create_dataset(seed, ties=seed % 4 > 0), de.Protocol.preset(preset)
    result = assert_matches_oracle(dataset, protocol)
    for scheme, value in result.schemes.items():
        assert value == approx_mean(
            oracle.compute_scores(dataset, protocol.replace(scheme=scheme))[0]
        )


@st.composite
def generate_dataset(draw):
    """Small integer boxes, so that ties are common and areas are exact in float32."""
    positions, sizes = st.sampled_from([0, 8, 16]), st.sampled_from([8, 16, 24, 32, 40])
    columns = {
        "image": st.integers(1, 2),
        "label": st.integers(1, 2),
        "box": st.tuples(positions, positions, sizes, sizes),
    }
    flags = dict.fromkeys(["difficult", "crowd"], st.sampled_from([False, False, True]))
    objects = st.fixed_dictionaries(columns | flags | {"area": st.sampled_from([64, 1024, 1600])})
    detections = st.fixed_dictionaries(columns | {"score": st.sampled_from([0.125, 0.25, 0.5])})
    return SyntheticDataset(
        [1, 2],
        [1, 2],
        draw(st.lists(objects, min_size=1, max_size=10)),
        draw(st.lists(detections, min_size=1, max_size=14)),
    )


@pytest.mark.parametrize("single_precision", [False, True])
@settings(DETERMINISTIC, max_examples=75)
@given(
    dataset=generate_dataset(),
    protocol=st.integers(0, 10_000).map(create_random_protocol),
    # An offset below float32's resolution makes the precision decide an IoU at the threshold.
    iou_offset=st.sampled_from([1e-9, -1e-9, 0]),
)
def test_generated_dataset_matches_oracle(single_precision, dataset, protocol, iou_offset):
    iou = [threshold + iou_offset for threshold in (0.25, 1 / 3, 0.5)]
    assert_matches_oracle(dataset, protocol.replace(iou=iou, single_precision=single_precision))


@pytest.mark.parametrize("seed", range(300))
def test_random_protocols_match_oracle(seed):
    assert_matches_oracle(
        create_dataset(seed, classes=2, crowd=0.2, ties=seed % 4 > 0), create_random_protocol(seed)
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("scheme", ["trapezoid", "trapezoid-ramp"])
def test_trapezoid_schemes_match_oracle(scheme, seed):
    assert_matches_oracle(
        create_dataset(seed), create_random_protocol(seed).replace(scheme=scheme, ties="input")
    )


@pytest.mark.parametrize("seed", range(40))
def test_curves_and_counts_match_oracle(seed):
    dataset, protocol = create_dataset(seed), create_random_protocol(seed)
    result = de.evaluate(dataset.to_ground_truth(), dataset.to_detections(), protocol)
    max_detections = max(protocol.max_detections, default=None)
    for label, name in dataset.names().items():
        for iou in reversed(protocol.iou):
            precision, recall, object_count = oracle.compute_curve(
                dataset, protocol, label, iou, max_detections=max_detections
            )
            np.testing.assert_array_equal(result.curve(name, iou)[:2], [precision, recall])
        row = result.per_class[name]
        assert (row.objects, row.precision) == (object_count, precision[-1] if precision else None)
        assert row.tp == (round(recall[-1] * object_count) if recall and object_count else 0)


@pytest.mark.parametrize("seed", range(3))
def test_more_than_64_combinations_match_oracle(seed):
    protocol = de.Protocol.preset("coco").replace(iou="0.05:0.95:0.025")
    assert_matches_oracle(create_dataset(seed, images=3, classes=2), protocol)


@pytest.mark.parametrize("seed", range(12))
def test_dense_images_in_small_batches_match_oracle(seed, monkeypatch):
    monkeypatch.setattr(pipeline, "_MIN_PARALLEL_DETECTIONS", 0)
    monkeypatch.setattr(matching, "_ROW_BATCH_SIZE", 40)
    monkeypatch.setattr(candidates, "_PAIR_BATCH_SIZE", 50)
    monkeypatch.setattr(assignment, "_MAX_WINDOW_SIZE", 7)
    dataset = create_dataset(
        seed, images=4, classes=1, objects=50, detections=70, ties=seed % 2 > 0
    )
    assert_matches_oracle(dataset, create_random_protocol(seed).replace(max_detections=()))


@pytest.mark.parametrize("preset", ["voc2012", "coco"])
@pytest.mark.parametrize(
    "empty", [{"objects": 0}, {"detections": 0}, {"objects": 0, "detections": 0}]
)
def test_empty_tables_match_oracle(preset, empty):
    result = assert_matches_oracle(create_dataset(1, **empty), de.Protocol.preset(preset))
    assert result.map == (None if "objects" in empty else 0)


@pytest.mark.parametrize("seed", range(30))
def test_packed_sorts_equal_lexsort(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 3, 500) << int(rng.choice([0, 30, 52, 61]))
    special_values = [
        0.0,
        -0.0,
        5e-324,
        -1e308,
        1e308,
        0.5,
        np.nextafter(0.5, 1),
        0.5 + 1e-13,
        -3.0,
        0.7,
    ]
    scores = rng.choice(rng.choice(special_values, 5), 500)
    np.testing.assert_array_equal(argsort_descending(groups, scores), np.lexsort((-scores, groups)))
    np.testing.assert_array_equal(argsort_stable(groups), np.argsort(groups, kind="stable"))


@pytest.mark.parametrize("limit", ["MAX_OVERLAPPING_PAIRS", "MAX_NEARBY_PAIRS_PER_IMAGE"])
def test_matching_rejects_image_above_pair_limit(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 5_000)
    columns = ["dense"] * 100, ["cat"] * 100, [[0, 0, 9, 9]] * 100
    ground_truth = de.GroundTruth.from_arrays(*columns)
    detections = de.Detections.from_arrays(*columns, [1] * 100)
    with pytest.raises(de.InputError, match=r"image dense.*5,000"):
        de.evaluate(ground_truth, detections, "voc2012")

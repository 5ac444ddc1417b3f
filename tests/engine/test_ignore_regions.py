"""Ignore regions and the `ignore` flag, against the oracle and against worked examples."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import detection_eval as de
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.engine import matching, region_matching
from detection_eval.engine.matches import Matches
from detection_eval.formats.parquet.store import write_store
from detection_eval.geometry.polygons import Polygons
from tests.support import oracle
from tests.support.synthetic import add_ignore_annotations, create_dataset
from tests.training.epochs import create_evaluator, create_samples

from .test_matching import assert_matches_oracle, create_random_protocol

# The half of the square (0, 0, 40, 40) in which x + y <= 40, and a box.
REGIONS = IgnoreRegions(
    np.array([0, 0]),
    np.array([[0, 0, 40, 40], [50, 0, 90, 40]], float),
    Polygons.from_rings(np.array([0, 0, 40, 0, 0, 40.0]), np.array([6]), str, np.array([1, 0])),
)


def create_ignore_dataset(seed):
    return add_ignore_annotations(create_dataset(seed, classes=2, ties=seed % 4 > 0), seed)


@pytest.mark.parametrize("seed", range(120))
def test_random_protocols_match_oracle(seed):
    ignore_flag = "ignore" if seed % 3 else "count"
    assert_matches_oracle(
        create_ignore_dataset(seed), create_random_protocol(seed).replace(ignore_flag=ignore_flag)
    )


@pytest.mark.parametrize("seed", range(4))
def test_multiple_words_and_batches_match_oracle(seed, monkeypatch):
    monkeypatch.setattr(matching, "_ROW_BATCH_SIZE", 20)
    monkeypatch.setattr(region_matching, "_PAIR_BATCH_SIZE", 5)
    dataset = create_ignore_dataset(seed)
    protocol = de.Protocol.preset("coco").replace(iou=np.linspace(0.11, 0.91, 20).tolist())
    result = assert_matches_oracle(dataset, protocol)
    dataset.ignore_regions.clear()
    assert result.map > np.nanmean(oracle.compute_scores(dataset, protocol)[0])


def create_shapes(geometry, boxes):
    boxes = np.array(boxes)
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    masks = np.zeros((len(boxes), 100, 100), bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = True
    keypoints = np.dstack([corners.reshape(-1, 4, 2), np.ones((len(boxes), 4))])
    shapes = {"box": {}, "polygon": {"polygons": corners}, "mask": {"masks": masks}}
    return {"boxes": boxes, **shapes.get(geometry, {"keypoints": keypoints})}


def evaluate_example(geometry="box", **changes):
    # In the triangle; in its bounding box only; half in the box region; on the object, which is
    # in that region; the same again; at the triangle's position in another image.
    boxes = [[2, 2, 12, 12], [28, 28, 38, 38], [80, 10, 100, 20], *[[55, 5, 75, 25]] * 2]
    detections = de.Detections.from_arrays(
        [*"aaaaab"],
        ["cat"] * 6,
        scores=[0.9, 0.8, 0.7, 0.6, 0.5, 0.4],
        **create_shapes(geometry, [*boxes, boxes[0]]),
    )
    ground_truth = de.GroundTruth.from_arrays(
        ["a"], ["cat"], image_ids=["a", "b"], **create_shapes(geometry, boxes[-1:])
    )
    ground_truth = replace(ground_truth, ignore_regions=REGIONS)
    sigmas = {"sigmas": 0.05} if geometry == "keypoints" else {}
    return de.evaluate(ground_truth, detections, "coco", geometry=geometry, **sigmas | changes)


@pytest.mark.parametrize("geometry", ["box", "polygon", "mask", "keypoints"])
def test_regions_ignore_only_unmatched_detections_inside_them(geometry):
    outcome, matched_rows, overlap = evaluate_example(geometry, iou=0.5).outcomes()
    assert outcome.tolist() == [-1, 0, -1, 1, -1, 0]
    assert matched_rows.tolist() == [-1, -1, -1, 0, -1, -1]
    np.testing.assert_allclose(overlap, [1, np.nan, 0.5, 1, 1, np.nan])
    assert evaluate_example(geometry, iou=0.5, strict_iou=True).map == pytest.approx(1 / 3)


def test_joined_matches_keep_region_pairs_without_object():
    matches = evaluate_example(iou=0.5).evidence.matches
    assert sorted(Matches.join([matches, matches]).pairs.object) == [-1] * 6 + [0, 1]


def test_collinear_keypoints_match():
    keypoints = {"keypoints": [[[20, 20, 2]]]}
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 50, 50]], **keypoints)
    detections = de.Detections.from_arrays(["a"], ["cat"], scores=[1], **keypoints)
    assert de.evaluate(ground_truth, detections, sigmas=0.05).map == pytest.approx(1)


@pytest.mark.parametrize("polygons", [REGIONS.polygons, None])
def test_parquet_keeps_regions(tmp_path, polygons):
    regions = replace(REGIONS, image=np.array([3, 1]), polygons=polygons)
    ground_truth = replace(create_dataset(0).to_ground_truth(), ignore_regions=regions)
    write_store(ground_truth, tmp_path / "truth")
    loaded = de.read_ground_truth(tmp_path / "truth").ignore_regions
    assert loaded.image.tolist() == [3, 1]
    np.testing.assert_equal(loaded.boxes, regions.boxes)
    np.testing.assert_equal(loaded.to_polygons().points, regions.to_polygons().points)
    assert len(pq.read_table(tmp_path / "truth")) == len(ground_truth)


@pytest.mark.parametrize("seen_count", [6, 3])
def test_evaluator_applies_regions_of_seen_images(seen_count):
    dataset = create_ignore_dataset(1)
    ground_truth, seen = dataset.to_ground_truth(), dataset.images[-seen_count:]
    samples = [
        (prediction, {"image_id": target["image_id"]})
        for prediction, target in create_samples(dataset)[-seen_count:]
    ]
    result = create_evaluator(samples, truth=ground_truth, names=dataset.names()).compute()
    for rows in (dataset.objects, dataset.detections):
        rows[:] = [row for row in rows if row["image"] in seen]
    expected = oracle.compute_scores(dataset, de.Protocol.preset("coco"))[0]
    np.testing.assert_allclose(result.ap_by_threshold, expected, atol=1e-12)


def test_kitti_dontcare_is_ignore_region(write):
    row = "{} 0 0 0 {} 1 1 1 0 0 0 0 {}\n".format
    directory = write({
        "gt/0.txt": row("Car", "10 10 60 60", ""),
        "gt/1.txt": row("DontCare", "100 10 200 90", "") + row("Cyclist", "10 10 30 60", ""),
        "pred/0.txt": row("Car", "110 20 160 70", 0.9) + row("Car", "10 10 60 60", 0.5),
        "pred/1.txt": row("Car", "110 20 160 70", 0.8) + row("Cyclist", "150 20 170 70", 0.9)
        + row("Cyclist", "10 10 30 60", 0.5),
    })  # fmt: skip
    result = de.evaluate(directory / "gt", directory / "pred", "voc2012")
    assert {name: row.ap for name, row in result.per_class.items()} == {"Car": 0.5, "Cyclist": 1}
    assert not result.warnings
    (directory / "gt/0.txt").write_text(row("DontCare", "60 10 10 60", ""))
    with pytest.raises(de.InputError, match=r"0\.txt, line 1: the ignore region is inverted"):
        de.read_ground_truth(directory / "gt")

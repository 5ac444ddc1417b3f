"""Masks against pycocotools."""

import json

import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask

import detection_eval as de
from detection_eval.geometry.masks import Masks, count_intersection_pixels
from detection_eval.geometry.polygons import Polygons
from tests.support.references import compute_pycocotools_metrics, create_coco_objects
from tests.support.shapes import (
    HEIGHT,
    WIDTH,
    approx_metrics,
    create_mask_dataset,
    decode_rle,
    encode_uncompressed_rle,
)


def to_bitmap(masks, row):
    width, height = masks.sizes[row]
    pixels = np.zeros(width * height, np.uint8)
    for start, stop in masks.runs[masks.offsets[row] : masks.offsets[row + 1]]:
        pixels[start:stop] += 1
    return pixels.reshape(width, height).T


def parse_masks(values):
    ones = [1] * len(values)
    return de.Detections.from_arrays(ones, ones, scores=ones, masks=values).shapes


@pytest.mark.parametrize("seed", range(24))
def test_mask_metrics_match_pycocotools(seed):
    dataset, results = create_mask_dataset(seed, boxes=seed % 2, ties=seed % 3 > 0)
    result = de.evaluate(dataset, results, "coco", geometry="mask")
    assert result.metrics == approx_metrics(compute_pycocotools_metrics(dataset, results, "segm"))
    assert result.protocol.title == "coco"


@pytest.mark.parametrize("seed", range(4))
def test_boxes_derived_from_masks_match_pycocotools(seed):
    dataset, results = create_mask_dataset(seed)
    expected = compute_pycocotools_metrics(dataset, results, "bbox")
    assert de.evaluate(dataset, results, geometry="box").metrics == approx_metrics(expected)


def test_geometry_is_inferred_from_results(write, cli):
    dataset, results = create_mask_dataset(1)
    results_with_boxes = create_mask_dataset(1, boxes=True)[1]
    files = {"gt.json": dataset, "masks.json": results, "both.json": results_with_boxes}
    directory = write({name: json.dumps(value) for name, value in files.items()})
    output = cli(
        "evaluate", directory / "gt.json", directory / "masks.json", "--protocol", "coco", "--json"
    ).json
    assert output["protocol"]["geometry"] == "mask"
    assert output["metrics"] == approx_metrics(
        compute_pycocotools_metrics(dataset, results, "segm")
    )
    assert de.evaluate(directory / "gt.json", directory / "both.json").protocol.geometry == "box"


def test_tables_read_as_boxes_can_be_evaluated_as_masks():
    dataset, results = create_mask_dataset(2, boxes=True)
    ground_truth = de.read_ground_truth(dataset)
    detections = de.read_detections(results, ground_truth)
    expected = compute_pycocotools_metrics(dataset, results, "segm")
    assert de.evaluate(ground_truth, detections, geometry="segm").metrics == approx_metrics(
        expected
    )
    results[0]["bbox"][0] += 1
    with pytest.raises(de.InputError, match="has changed since it was read"):
        de.evaluate(ground_truth, detections, geometry="mask")


def test_pycocotools_objects_keep_declared_areas():
    dataset, results = create_mask_dataset(3)
    expected = compute_pycocotools_metrics(dataset, results, "segm")
    assert de.evaluate(
        *create_coco_objects(dataset, results), geometry="mask"
    ).metrics == approx_metrics(expected)


def test_polygon_results_are_evaluated_as_masks():
    dataset, _ = create_mask_dataset(4, crowd=0)
    keys = ("image_id", "category_id", "segmentation")
    results = [
        {key: annotation[key] for key in keys} | {"score": 1}
        for annotation in dataset["annotations"]
    ]
    result = de.evaluate(dataset, results)
    assert (result.protocol.geometry, result.map) == ("mask", 1)


@pytest.mark.parametrize("grid", [1, 0.5, 0.1, 0.001])
def test_rasterization_matches_pycocotools(grid):
    """The rings self-intersect, repeat vertices, overlap and extend outside the image."""
    rng = np.random.default_rng(7)
    sizes = rng.integers(1, 60, (600, 2))
    rows = [
        [
            (rng.uniform(-15, 70, 2 * rng.integers(3, 9)) // grid * grid).tolist()
            for _ in range(rng.choice([1, 1, 2, 3]))
        ]
        for _ in sizes
    ]
    rows[0][0] += rows[0][0][-2:]
    rings = [ring for row in rows for ring in row]
    lengths, counts = (np.array([*map(len, groups)]) for groups in (rings, rows))
    masks = Masks.from_polygons(
        Polygons.from_rings(np.concatenate(rings), lengths, str, counts), sizes, str
    )
    for row, (width, height) in enumerate(sizes.tolist()):
        expected = coco_mask.merge(coco_mask.frPyObjects(rows[row], height, width))
        np.testing.assert_array_equal(to_bitmap(masks, row), decode_rle(expected))


def create_random_bitmaps():
    rng = np.random.default_rng(0)
    noise = rng.random((60, 23, 31)) < rng.random((60, 1, 1)) ** 4
    noise[0], noise[1], noise[2:12] = False, True, ~noise[2:12]
    return noise


@pytest.mark.parametrize("form", ["array", "list", "bytes", "text", "counts", "mixed"])
def test_every_mask_encoding_decodes_to_same_bitmap(form):
    bitmaps = create_random_bitmaps()
    compressed = [coco_mask.encode(np.asfortranarray(bitmap, np.uint8)) for bitmap in bitmaps]
    forms = {
        "array": bitmaps,
        "list": list(bitmaps.astype(np.uint8) * 255),
        "bytes": compressed,
        "text": [rle | {"counts": rle["counts"].decode()} for rle in compressed],
        "counts": list(map(encode_uncompressed_rle, bitmaps)),
    }
    forms["mixed"] = [forms[("text", "counts", "bytes")[row % 3]][row] for row in range(60)]
    masks = parse_masks(forms[form])
    np.testing.assert_array_equal([to_bitmap(masks, row) for row in range(60)], bitmaps)
    np.testing.assert_array_equal(masks.areas, bitmaps.sum(axis=(1, 2)))
    boxes = coco_mask.toBbox(compressed)
    np.testing.assert_array_equal(
        masks.boxes, np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    )


def test_rle_decodes_multi_digit_counts():
    bitmap = np.zeros((3000, 4000), np.uint8, order="F")
    bitmap[5:2900, 3000:3002] = bitmap[:, 3500:3900] = bitmap[7, 1] = 1
    np.testing.assert_array_equal(to_bitmap(parse_masks([coco_mask.encode(bitmap)]), 0), bitmap)


def test_intersection_after_take_and_join_matches_bitmaps():
    bitmaps = create_random_bitmaps()
    masks, order = parse_masks(bitmaps), np.random.default_rng(1).integers(0, 60, 60)
    other = Masks.join([masks.take(order[:25]), masks.take(order[:0]), masks.take(order[25:])])
    expected = (bitmaps & bitmaps[order]).sum(axis=(1, 2))
    np.testing.assert_array_equal(count_intersection_pixels(masks, other), expected)


def test_outlines_trace_exterior_and_hole():
    bitmap = np.zeros((1, 10, 12), bool)
    bitmap[0, :, 3:9], bitmap[0, 4:6, 5:7] = True, False
    outer, hole = parse_masks(bitmap).outlines(0)
    assert shapely.Polygon(outer).equals(shapely.box(3, 0, 9, 10))
    assert shapely.Polygon(hole).equals(shapely.box(5, 4, 7, 6))
    assert parse_masks(np.zeros((1, 4, 4), bool)).outlines(0) == []


@pytest.mark.parametrize(
    ("segmentation", "expected_message"),
    [
        ({"counts": "0P"}, "ends in the middle of a number"),
        ({"counts": "11~"}, "contains the character '~'"),
        ({"counts": "1é"}, "not ASCII"),
        ({"counts": "PPPPPPPPP1"}, "too long"),
        ({"counts": ""}, "is empty"),
        ({"counts": "52"}, "covers 7 pixels, not the 170 x 200"),
        ({"counts": [34_001, -1]}, "negative run"),
        ({"counts": [0.5, 33_999.5]}, "contains 0.5"),
        ({"counts": None}, "counts"),
        ({"counts": [6], "size": [2, 3]}, "height 2 and width 3, but .* height 170 and width 200"),
        ({"counts": [34_000], "size": [WIDTH, HEIGHT]}, "height 200 and width 170"),
        ({"counts": [1], "size": [70_000, 70_000]}, "cannot be scored"),
        ([[1, 2, 3, 4, 5]], "5 numbers"),
        ([], "no `segmentation`"),
    ],
)
def test_invalid_segmentation_error_names_record(segmentation, expected_message):
    dataset, results = create_mask_dataset(1)
    row = next(
        row
        for row, result in enumerate(results)
        if row
        and any(
            annotation["image_id"] == result["image_id"] for annotation in dataset["annotations"]
        )
    )
    is_rle = isinstance(segmentation, dict)
    results[row]["segmentation"] = (
        {"size": [HEIGHT, WIDTH]} | segmentation if is_rle else segmentation
    )
    with pytest.raises(de.InputError, match=rf"(results\[|row ){row}\b.*{expected_message}"):
        de.evaluate(dataset, results)


def test_mutated_counts_are_rejected_or_decode_to_valid_runs():
    rng = np.random.default_rng(0)
    text = create_mask_dataset(1)[1][0]["segmentation"]["counts"]
    rejected_count = 0
    for _ in range(300):
        index = rng.integers(len(text))
        damaged = text[:index] + chr(rng.integers(40, 120)) + text[index + rng.integers(2) :]
        try:
            masks = parse_masks([{"size": [HEIGHT, WIDTH], "counts": damaged}])
        except de.InputError:
            rejected_count += 1
        else:
            assert (np.diff([0, *masks.runs.ravel(), HEIGHT * WIDTH]) >= 0).all()
    assert rejected_count > 200


def test_mask_geometry_rejects_soft_masks_and_boxes():
    with pytest.raises(de.InputError, match="threshold"):
        parse_masks(np.full((1, 4, 4), 0.3))
    ground_truth = de.GroundTruth.from_arrays(["a"], ["x"], masks=np.ones((1, 4, 4), bool))
    detections = de.Detections.from_arrays(["a"], ["x"], [[0, 0, 4, 4]], [1])
    with pytest.raises(de.InputError, match="holds boxes, not masks"):
        de.evaluate(ground_truth, detections, geometry="mask")


def test_empty_mask_results_give_zero_map():
    assert de.evaluate(create_mask_dataset(1)[0], [], geometry="mask").map == 0


def test_custom_protocol_keeps_box_geometry_and_warns():
    dataset, results = create_mask_dataset(1)
    preset = de.Protocol.preset("coco")
    assert de.evaluate(dataset, results, preset).protocol.geometry == "mask"
    result = de.evaluate(dataset, results, preset.replace(iou=0.5))
    assert result.protocol.geometry == "box"
    assert "holds masks, but only the bounding boxes of its" in result.warnings[0]

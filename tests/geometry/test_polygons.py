"""Polygons and rotated boxes against polygon clipping, Shapely and worked examples."""

import numpy as np
import pytest
import shapely

import detection_eval as de
from tests.support.shapes import create_polygon
from tests.support.synthetic import create_dataset

SQUARE = [0, 0, 10, 0, 10, 10, 0, 10]


def compute_overlaps(objects, detections, key="polygons"):
    """Compute the overlap of each object with the detection at the same index."""
    images, labels = np.arange(len(objects)), ["x"] * len(objects)
    ground_truth = de.GroundTruth.from_arrays(images, labels, **{key: objects})
    detection_table = de.Detections.from_arrays(
        images, labels, scores=np.ones(len(images)), **{key: detections}
    )
    return np.nan_to_num(
        de.evaluate(ground_truth, detection_table, "dota", iou=1e-9).outcomes().overlap
    )


def compute_shapely_iou(first, second):
    return shapely.area(shapely.intersection(first, second)) / shapely.area(
        shapely.union(first, second)
    )


def compute_clipped_iou(first, second):
    """Rotate `first` into the frame of `second`, and clip it by Sutherland-Hodgman."""
    (x, y, w, h, angle), (cx, cy, width, height, second_angle) = first, second
    corners = np.array([-w - h * 1j, w - h * 1j, w + h * 1j, -w + h * 1j]) / 2
    ring = list(
        (corners * np.exp(1j * angle) + complex(x - cx, y - cy)) * np.exp(-1j * second_angle)
    )
    for limit in (width / 2, height / 2) * 2:
        clipped = []
        for start, end in zip(ring, ring[1:] + ring[:1], strict=True):
            if start.real <= limit:
                clipped.append(start)
            if (start.real <= limit) != (end.real <= limit):
                clipped.append(
                    start + (end - start) * (limit - start.real) / (end.real - start.real)
                )
        ring = [point * 1j for point in clipped]
    intersection = abs(np.sum(np.conj(ring) * np.roll(ring, -1)).imag) / 2
    return intersection / (w * h + width * height - intersection)


def test_rotated_box_iou_matches_polygon_clipping():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([5000, 0, 5, 5, -4], [5030, 30, 60, 60, 4], (2, 2000, 5))
    boxes[1, :100] = boxes[0, :100]
    boxes[1, 50:100, 2] /= 2  # Shared edges
    expected = [*[1] * 50, *[0.5] * 50, *map(compute_clipped_iou, *boxes[:, 100:], strict=True)]
    assert compute_overlaps(*boxes, "rotated_boxes") == pytest.approx(expected, abs=1e-9)


def test_angle_is_clockwise_in_radians():
    ground_truth = de.GroundTruth.from_arrays(
        ["a"], ["x"], rotated_boxes=[[0, 0, 20, 0, np.pi / 6]]
    )
    assert ground_truth.shapes.outlines(0)[0][1] == pytest.approx([10 * np.cos(np.pi / 6), 5])
    with pytest.raises(de.InputError, match="row 0: the angle is 45, which looks like degrees"):
        de.GroundTruth.from_arrays(["a"], ["x"], rotated_boxes=[[0, 0, 20, 5, 45]])


def test_polygon_iou_matches_shapely_in_either_winding_order():
    rng = np.random.default_rng(1)
    ring_lists = [
        [
            np.reshape(
                create_polygon(rng, rng.uniform(10, 60, 4), rng.choice([3, 4, 4, 7])), (-1, 2)
            )[:: rng.choice([1, -1])]
            for _ in range(500)
        ]
        for _ in "ab"
    ]
    expected = compute_shapely_iou(
        *([shapely.Polygon(ring) for ring in rings] for rings in ring_lists)
    )
    assert compute_overlaps(*ring_lists) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([0, 0, 10, 10, 10, 0, 0, 10], 0.5),  # Self-intersecting: two triangles
        ([0, 0, 10, 0, 2, 2, 0, 10], 0.2),  # Concave
        ([0, 0, 10, 0, 10, 10, 10, 10], 0.5),  # A repeated corner
        ([0, 0, 5, 5, 10, 10, 2, 2], 0),  # Zero area
        ([[0, 0, 6, 0, 6, 5, 0, 5], [4, 0, 10, 0, 10, 5, 4, 5]], 0.5),  # Union of rings
        ([*SQUARE, 0, 0, 2, 2, 8, 2, 8, 8, 2, 8, 2, 2], 0.64),  # Even-odd hole
    ],
)
def test_degenerate_polygon_iou_matches_worked_value(shape, expected):
    assert compute_overlaps([SQUARE, shape], [shape, SQUARE]) == pytest.approx([expected] * 2)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("protocol", ["coco", "dota"])
def test_axis_aligned_rectangles_match_box_metrics(seed, protocol):
    tables = create_dataset(seed).to_ground_truth(), create_dataset(seed).to_detections()
    boxes = de.evaluate(*tables, protocol, geometry="box", inclusive_pixels=False)
    assert de.evaluate(*tables, protocol, geometry="rotated").metrics == boxes.metrics


def test_polygon_geometry_disables_inclusive_pixels():
    ground_truth = de.GroundTruth.from_arrays(["a"], ["x"], polygons=[SQUARE])
    detections = de.Detections.from_arrays(
        ["a"], ["x"], scores=[1], polygons=[[0, 0, 10, 0, 10, 6, 0, 6]]
    )
    result = de.evaluate(ground_truth, detections, "voc2012")
    assert (result.protocol.geometry, result.protocol.inclusive_pixels) == ("polygon", False)
    assert result.outcomes().overlap == [0.6]


@pytest.mark.parametrize(
    ("shapes", "expected_message"),
    [
        ({"polygons": [[0, 0, 5, 5]]}, "needs 3 points"),
        ({"polygons": [[0, 0, 5, 5, 9]]}, "5 numbers"),
        ({"polygons": [[0, 0, 5, 5, 9, np.nan]]}, "row 0: a polygon's y is NaN"),
        ({"polygons": [SQUARE], "keypoints": [[[1, 2]]]}, "one kind of shape"),
        ({"polygons": [SQUARE] * 2, "boxes": [[0, 0, 9, 9]]}, "2 shapes for 1 boxes"),
        ({"rotated_boxes": [SQUARE]}, r"expected \(boxes, 5\)"),
        ({}, "give boxes"),
    ],
)
def test_from_arrays_rejects_invalid_shapes(shapes, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.GroundTruth.from_arrays(["a"], ["x"], **shapes)

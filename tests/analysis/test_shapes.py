"""The analyses take their overlaps from the protocol's geometry, and not from boxes."""

import json

import pytest

import detection_eval as de

LOWER, UPPER = [[10, 10, 10, 90, 90, 90]], [[10, 10, 90, 10, 90, 90]]


@pytest.fixture
def write_triangles(write):
    """Two triangles with one bounding box: one is annotated, and the other is detected."""

    def write_files(*polygons):
        common = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 80, 80]}
        ground_truth = {
            "images": [{"id": 1, "width": 100, "height": 100}],
            "categories": [{"id": 1, "name": "tile"}],
            "annotations": [
                {**common, "id": k, "segmentation": polygon} for k, polygon in enumerate(polygons)
            ],
        }
        detections = [{**common, "score": 0.9, "segmentation": UPPER}]
        root = write(
            {
                "ground_truth.json": json.dumps(ground_truth),
                "detections.json": json.dumps(detections),
            }
        )
        return root / "ground_truth.json", root / "detections.json"

    return write_files


def test_errors_and_explain_use_mask_overlap(write_triangles):
    sources = write_triangles(LOWER)
    types = de.errors(*sources, geometry="mask").types
    assert (types["background"].errors, types["missed"].errors) == (1, 1)
    (step,) = de.explain(*sources, "coco", geometry="box", to_set={"geometry": "mask"}).steps
    assert step[:2] == ("geometry", -1)


def test_duplicate_check_uses_mask_overlap(write_triangles):
    assert de.check(write_triangles(LOWER, UPPER)[0], geometry="mask").passed
    assert not de.check(write_triangles(LOWER, LOWER)[0], geometry="mask").passed


def test_explain_scores_boxes_under_dota_as_evaluate_does():
    """The IoU is 60/110 with Task 2's extra pixel, and 45/90 without, which DOTA fails."""
    ground_truth = de.GroundTruth.from_arrays(["a"], ["ship"], [[10, 10, 19, 20]])
    detections = de.Detections.from_arrays(["a"], ["ship"], [[10, 10, 19, 15]], [0.9])
    explained = de.explain(ground_truth, detections, "voc2012", to="dota")
    assert (explained.to.geometry, explained.map_to) == ("box", pytest.approx(1))


def test_explain_scores_polygons_under_dota():
    ground_truth = de.GroundTruth.from_arrays(["a"], ["tile"], polygons=LOWER)
    detections = de.Detections.from_arrays(["a"], ["tile"], scores=[0.9], polygons=UPPER)
    assert de.explain(ground_truth, detections, "voc2012", geometry="box", to="dota").gap == -1

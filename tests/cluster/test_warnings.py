"""The cluster fits the detection limit, and counts for its warnings, over all buckets."""

import pytest

import detection_eval as de

from .tables import write_stores

IMAGE_COUNT = 30

pytestmark = pytest.mark.usefixtures("few_validation_rows")


def create_dataset(object_counts=None):
    """Return COCO ground truth, with 4 objects an image by default, and perfect results."""
    counts = dict.fromkeys(range(1, IMAGE_COUNT + 1), 4) | (object_counts or {})
    annotations = []
    for image_id, count in counts.items():
        for index in range(count):
            size = 10 + 5 * (index % 4)
            box = [30 * (index % 20), 30 * (index // 20), size, size]
            keys = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotations.append(keys | {"bbox": box, "area": size**2, "iscrowd": 0})
    dataset = {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 640} for i in counts],
        "categories": [{"id": 1, "name": "item"}],
        "annotations": annotations,
    }
    keys = "image_id", "category_id", "bbox"
    results = [{key: row[key] for key in keys} | {"score": 1 / row["id"]} for row in annotations]
    return dataset, results


@pytest.fixture(params=["parquet", "client"])
def evaluate_both(request, evaluate_and_compare, tmp_path):
    """Compare with one process, on input that the workers read or that the client reads."""

    def evaluate(dataset, results, protocol=None, **options):
        sources = dataset, results
        if request.param == "parquet":
            ground_truth = de.read_ground_truth(dataset)
            sources = write_stores(
                tmp_path, ground_truth, de.read_detections(results, ground_truth)
            )
        return evaluate_and_compare(*sources, protocol, **options)

    return evaluate


@pytest.mark.parametrize(
    ("protocol", "options", "missed_count", "expected_warning"),
    [
        (None, {}, 0, None),
        ("coco", {}, 210 + 20, "below the object count of 2 (image, class) groups"),
        (None, {"max_detections": 200}, 110, "below the object count of 1 (image, class) group"),
        ("ultralytics", {}, 0, None),
    ],
    ids=["default", "coco", "explicit", "ultralytics"],
)
def test_detection_limit_fits_dense_images_in_all_buckets(
    evaluate_both, protocol, options, missed_count, expected_warning
):
    result = evaluate_both(*create_dataset({17: 310, 28: 120}), protocol, iou=0.5, **options)
    assert result.per_class["item"].fn == missed_count
    assert [expected_warning in text for text in result.warnings] == (
        [True] if missed_count else []
    )


def test_truncated_detections_give_a_warning(evaluate_both):
    # With one detection an image, only the order of the empty images shows the truncation.
    dataset, results = create_dataset(dict.fromkeys(range(1, 71), 1))
    results = [row for row in results if row["image_id"] <= 58]
    (warning,) = evaluate_both(dataset, results, "voc2012").warnings
    assert "no detections in 12 of 70 images" in warning


@pytest.mark.parametrize(
    ("rows", "area", "expected_warning"),
    [
        (slice(None), 1, "`area` is 1 for all 120 objects"),
        (slice(7, None, 20), 90_000, "`area` does not fit the box of 6 objects"),
    ],
    ids=["constant", "implausible"],
)
def test_placeholder_areas_give_a_warning(evaluate_both, rows, area, expected_warning):
    dataset, results = create_dataset()
    for annotation in dataset["annotations"][rows]:
        annotation["area"] = area
    (warning,) = evaluate_both(dataset, results, "coco").warnings
    assert expected_warning in warning


@pytest.mark.parametrize(("ignore_flag", "object_count"), [("count", 120), ("ignore", 114)])
def test_ignore_flags_are_applied_or_reported(evaluate_both, ignore_flag, object_count):
    dataset, results = create_dataset()
    for annotation in dataset["annotations"][7::20]:
        annotation["ignore"] = 1
    result = evaluate_both(dataset, results, "coco", ignore_flag=ignore_flag)
    assert result.per_class["item"].tp == object_count
    is_reported = any("flag of 6 objects is not used" in text for text in result.warnings)
    assert is_reported == (ignore_flag == "count")

"""The cluster scores the images that one process selects."""

import json

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from .tables import create_rows, create_small_dataset, write_parquet


@pytest.mark.parametrize(
    ("detected_split", "csv_split"), [("train", None), ("val", None), ("val", "val")]
)
def test_detections_select_split(evaluate_and_compare, tmp_path, detected_split, csv_split):
    image_counts = {"train": 9, "val": 7, "test": 8}
    for seed, (split, image_count) in enumerate(image_counts.items()):
        objects, detections = (
            [row | {"image": f"{split}-{row['image']}"} for row in rows]
            for rows in create_rows(create_small_dataset(seed, images=image_count))
        )
        path = write_parquet(tmp_path / "labels" / split / "boxes.parquet", objects)
        if split == csv_split:
            pyarrow.csv.write_csv(pq.read_table(path), path.with_suffix(".csv"))
            path.unlink()
        if split == detected_split:
            # Too few images for the first split that fits to end the search.
            images = sorted({row["image"] for row in detections})[:4]
            write_parquet(
                tmp_path / "d.parquet", [row for row in detections if row["image"] in images]
            )
    result = evaluate_and_compare(tmp_path / "labels", tmp_path / "d.parquet", "voc2012")
    assert (result.split, result.images) == (detected_split, image_counts[detected_split])


def test_detections_on_unannotated_images_are_dropped(evaluate_and_compare, tmp_path):
    value = {"x": 10, "y": 10, "width": 30, "height": 30, "rectanglelabels": ["cat"]}
    region = {"type": "rectanglelabels", "original_width": 100, "original_height": 100}
    annotation = {"result": [region | {"value": value}]}
    export = [
        {"id": 1, "data": {"image": "a.jpg"}, "annotations": [annotation]},
        {"id": 2, "data": {"image": "b.jpg"}, "annotations": []},
    ]
    (tmp_path / "export.json").write_text(json.dumps(export))
    box = {"class": "cat", "xmin": 10, "ymin": 10, "xmax": 40, "ymax": 40}
    rows = [box | {"image": "b.jpg", "score": 0.9}] * 70 + [box | {"image": "a.jpg", "score": 0.5}]
    result = evaluate_and_compare(
        tmp_path / "export.json", write_parquet(tmp_path / "d.parquet", rows), "voc2012"
    )
    assert (result.map, result.detections) == (1, 1)
    assert any("left out 70 detections" in warning for warning in result.warnings)

"""Every geometry gives the same numbers through convert, configs and the analyses."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import detection_eval as de
from detection_eval.formats.parquet.store import write_store
from tests.support.references import compute_pycocotools_metrics
from tests.support.shapes import GEOMETRIES, approx_metrics, create_shape_dataset


@pytest.mark.parametrize("boxes", [False, True])
@pytest.mark.parametrize("target", ["parquet", "coco"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_conversion_preserves_metrics(geometry, target, boxes, tmp_path):
    sources = create_shape_dataset(geometry, boxes)
    requested = geometry if boxes or geometry == "polygon" else None
    converted = de.convert(*sources, output=tmp_path, to=target, geometry=requested)
    options = {"geometry": geometry} if target == "coco" else {}
    result = de.evaluate(converted.ground_truth, converted.detections, **options)
    assert result.metrics == approx_metrics(de.evaluate(*sources, geometry=geometry).metrics)
    if (geometry, target) == ("mask", "coco"):
        files = (json.loads(p.read_text()) for p in (converted.ground_truth, converted.detections))
        assert result.metrics == approx_metrics(compute_pycocotools_metrics(*files, "segm"))


def test_yolo_conversion_preserves_polygons_and_warns_about_masks(tmp_path):
    converted = de.convert(
        *create_shape_dataset("polygon"), output=tmp_path, to="yolo", geometry="polygon"
    )
    expected = de.evaluate(*create_shape_dataset("polygon"), geometry="polygon", ties="grouped").map
    assert de.evaluate(
        converted.ground_truth, converted.detections, ties="grouped"
    ).map == approx_metrics(expected)
    lossy = de.convert(*create_shape_dataset("mask"), output=tmp_path / "masks", to="yolo")
    assert "do not hold the shapes" in lossy.warnings[0]


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_parquet_with_several_parts_preserves_metrics(geometry, tmp_path):
    dataset, results = create_shape_dataset(geometry, boxes=True)
    write_store(
        de.read_detections(results, de.read_ground_truth(dataset), geometry=geometry),
        tmp_path / "out",
        7,
    )
    expected = de.evaluate(dataset, results, geometry=geometry).metrics
    assert de.evaluate(dataset, tmp_path / "out", geometry=geometry).metrics == approx_metrics(
        expected
    )


@pytest.mark.parametrize("runs", [[5, 3], [5], [-1, 3], [0, 10**6]])
def test_invalid_stored_rle_is_rejected(runs, tmp_path):
    converted = de.convert(*create_shape_dataset("mask"), output=tmp_path)
    table = pq.read_table(part := converted.detections / "part-00000.parquet")
    masks = table["mask"].to_pylist()
    masks[2] = runs
    pq.write_table(table.drop_columns("mask").append_column("mask", pa.array(masks)), part)
    with pytest.raises(de.InputError, match="row 2: the mask's runs are invalid"):
        de.read_detections(converted.detections)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_configs_and_analyses_evaluate_the_requested_geometry(geometry, write, cli):
    dataset, results = create_shape_dataset(geometry, boxes=True)
    config = "ground_truth: gt.json\ndetections: {mine: detections.json}\n"
    config += f"protocols: {{shapes: {{base: coco, geometry: {geometry}, iou: 0.5}}}}"
    root = write(
        {"gt.json": json.dumps(dataset), "detections.json": json.dumps(results), "run.yaml": config}
    )
    expected = de.evaluate(dataset, results, geometry=geometry, iou=0.5).map
    assert expected != de.evaluate(dataset, results, iou=0.5).map
    assert f"{expected:.4f}" in cli("run", root / "run.yaml").out
    arguments = root / "gt.json", root / "detections.json", "--geometry", geometry, "--iou", 0.5
    assert f"mAP {expected:.4f}" in cli("errors", *arguments).out
    assert cli("thresholds", *arguments).status == 0

"""Invalid input raises the error of one process, in whichever partition it occurs."""

import math

import pytest

import detection_eval as de
from detection_eval.cluster import evaluate_on_cluster, partitions

from .tables import create_rows, create_small_dataset, write_parquet, write_stores

pytestmark = pytest.mark.usefixtures("few_validation_rows")


@pytest.mark.parametrize(
    ("table_index", "change", "message"),
    [
        (1, {"image": "elsewhere"}, "'elsewhere' is not in"),
        (1, {"image": None}, "image is missing"),
        (1, {"class": None}, "class is missing"),
        (1, {"score": math.nan}, "score is NaN"),
        (1, {"score": None}, "score is missing"),
        (1, {"ymax": math.inf}, "not a finite number"),
        (0, {"xmin": 999.0}, "inverted"),
    ],
)
def test_invalid_row_raises_the_same_error(
    assert_same_error, tmp_path, table_index, change, message
):
    tables = create_rows(create_small_dataset(0))
    for row in (-30, -15):
        tables[table_index][row] |= change
    for name, rows in zip(("ground_truth", "detections"), tables, strict=True):
        write_parquet(tmp_path / name / "1.parquet", rows[:40])
        write_parquet(tmp_path / name / "2.parquet", rows[40:])
    assert_same_error(
        tmp_path / "ground_truth", tmp_path / "detections", rf"2\.parquet, row \d+: .*{message}"
    )


def test_invalid_table_raises_the_same_error(assert_same_error, tmp_path):
    objects, detections = create_rows(create_small_dataset(1))
    ground_truth, corners = (
        write_parquet(tmp_path / "t.parquet", objects),
        ("xmin", "ymin", "xmax", "ymax"),
    )
    rows_by_message = {
        "look normalized": [row | {key: row[key] / 400 for key in corners} for row in detections],
        "share no class": [row | {"class": "other"} for row in detections],
        "score is missing": objects,
    }
    for message, rows in rows_by_message.items():
        assert_same_error(ground_truth, write_parquet(tmp_path / "d.parquet", rows), message)


def test_units_are_not_inferred_from_one_partition(evaluate_and_compare, tmp_path):
    """The first partitions contain only boxes that look normalized."""
    objects, detections = create_rows(create_small_dataset(2))
    subpixel_rows = [
        row | {"xmin": 0.1, "ymin": 0.1, "xmax": 0.9, "ymax": 0.9} for row in detections
    ]
    evaluate_and_compare(
        write_parquet(tmp_path / "t.parquet", objects),
        write_parquet(tmp_path / "d.parquet", subpixel_rows[:70] + detections),
        "voc2012",
    )


def test_invalid_store_raises_the_same_error(assert_same_error, tmp_path):
    dataset = create_small_dataset(3)
    ground_truth, detections = write_stores(
        tmp_path, dataset.to_ground_truth(), dataset.to_detections()
    )
    assert_same_error(detections, ground_truth, "Ground truth comes first")
    (detections / "part-00001.parquet").write_bytes(b"PAR1 cut off")
    assert_same_error(ground_truth, detections, "not readable as Parquet")


def test_file_that_workers_cannot_access_is_reported(client, tmp_path, monkeypatch):
    dataset, list_partitions = create_small_dataset(4), partitions.ParquetFiles.list_partitions
    ground_truth, detections = write_stores(
        tmp_path, dataset.to_ground_truth(), dataset.to_detections()
    )

    def hide_after_planning(*arguments):
        ground_truth.rename(tmp_path / "moved")
        return list_partitions(*arguments)

    monkeypatch.setattr(partitions.ParquetFiles, "list_partitions", hide_after_planning)
    with pytest.raises(de.InputError, match=r"a worker on .* cannot access .*part-00000"):
        evaluate_on_cluster(ground_truth, detections, None, {}, client)

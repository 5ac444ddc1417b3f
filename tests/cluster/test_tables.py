"""Column roles and Parquet types give the same result on a cluster as in one process."""

from decimal import Decimal

import pytest

from .tables import create_rows, create_small_dataset, write_parquet

CORNERS = ("xmin", "ymin", "xmax", "ymax")


@pytest.fixture
def tables(few_validation_rows):
    return create_rows(create_small_dataset(3))


def write_tables(directory, objects, detections):
    return write_parquet(directory / "t.parquet", objects), write_parquet(
        directory / "d.parquet", detections
    )


def nest_box(row):
    box = {name: None if row[name] is None else Decimal(f"{row[name]:.2f}") for name in CORNERS}
    return {name: value for name, value in row.items() if name not in CORNERS} | {"bbox": box}


def move_name_to_directory(row):
    return row | {"folder": row["image"].encode(), "image": "0.jpg"}


def remove_class(row):
    return {name: value for name, value in row.items() if name != "class"}


@pytest.mark.parametrize("transform", [nest_box, move_name_to_directory, remove_class])
def test_transformed_tables_give_the_same_result(evaluate_and_compare, tmp_path, tables, transform):
    assert (
        evaluate_and_compare(
            *write_tables(tmp_path, *([*map(transform, rows)] for rows in tables))
        ).map
        > 0
    )


@pytest.mark.parametrize("gt_columns", [None, "area=area"])
def test_area_check_and_assigned_score_give_the_same_result(
    evaluate_and_compare, tmp_path, tables, gt_columns
):
    objects = [row | {"area": 1e6, "ignore": False} for row in tables[0]]
    paths = write_tables(tmp_path, objects, [row | {"conf": 0.5} for row in tables[1]])
    assert evaluate_and_compare(*paths, columns="score=score", gt_columns=gt_columns).map > 0


@pytest.mark.parametrize(
    ("change", "message"), [({"model": "b"}, "'a', 'b'"), ({"conf": 7.0}, "different scores")]
)
def test_late_conflict_raises_the_same_error(assert_same_error, tmp_path, tables, change, message):
    detections = [row | {"model": "a", "conf": row["score"]} for row in tables[1]]
    paths = write_tables(tmp_path, tables[0], [*detections, detections[0] | change])
    assert_same_error(*paths, message)


def test_late_evidence_of_centers_raises_the_same_error(assert_same_error, tmp_path, tables):
    row = {"image": "frame1", "class": "class1", "x": 90, "y": 90, "w": 20, "h": 20, "score": 0.5}
    clipped_rows = [row | {"x": 10}] * 3
    paths = write_tables(tmp_path, tables[0], [row] * 150 + clipped_rows)
    assert_same_error(*paths, "look like the centers")

"""Selections and score thresholds on the cluster give the results and errors of one process."""

import pyarrow as pa
import pytest

import detection_eval as de

from .conftest import assert_same_result
from .tables import create_rows, create_small_dataset, write_parquet, write_stores

pytestmark = pytest.mark.usefixtures("few_validation_rows", "small_tasks")


@pytest.fixture
def rows():
    objects, detections = create_rows(create_small_dataset(1, images=12, detections=12))
    images = sorted({row["image"] for row in objects})
    for index, row in enumerate(objects):
        row["weather"] = ["sun", "rain", "fog"][images.index(row["image"]) % 3]
        row["blur"] = index % 7 / 7
    for index, row in enumerate(detections):
        # Only the last partition shows that these are not numbers.
        row["grade"] = "beta" if row is detections[-1] else ["1.10", "2"][index % 5 == 4]
        row["camera"] = images.index(row["image"]) % 2
    return objects, detections


def write_sources(directory, rows, storage="parquet"):
    if storage == "client":
        return list(map(pa.Table.from_pylist, rows))
    paths = [write_parquet(directory / f"{i}.parquet", table) for i, table in enumerate(rows)]
    if storage == "parquet":
        return paths
    ground_truth = de.read_ground_truth(paths[0], attribute_keys="*")
    return write_stores(directory, ground_truth, de.read_detections(paths[1], attribute_keys="*"))


@pytest.fixture
def assert_same_failure(client):
    def assert_failure(sources, pattern, **options):
        with pytest.raises(de.InputError, match=pattern) as expected:
            de.evaluate(*sources, **options)
        with pytest.raises(de.InputError) as actual:
            de.evaluate(*sources, cluster=client, **options)
        assert str(actual.value) == str(expected.value)

    return assert_failure


@pytest.mark.parametrize(
    ("storage", "options"),
    [
        ("parquet", {"where": ["weather!=rain", "blur<0.5", "Grade=1.10"]}),
        (
            "store",
            {"where": ["weather=sun", "blur>0.2", "GRADE=2"], "skip_undetected_images": True},
        ),
        ("client", {"where": ["blur>0.2", "Grade!=2"], "exclude_classes": "class1"}),
        ("parquet", {"where": ["area>900", "objects_per_image>2"], "score": 0.5}),
        (
            "parquet",
            {"class_map": "class1=class2", "include_classes": "class2", "class_agnostic": True},
        ),
    ],
)
def test_selection_equals_that_of_one_process(client, tmp_path, rows, storage, options):
    sources = write_sources(tmp_path, rows, storage)
    actual = de.evaluate(*sources, cluster=client, **options)
    assert_same_result(actual, de.evaluate(*sources, **options))
    assert actual.map != de.evaluate(*sources).map


def test_image_list_and_a_column_with_one_value_per_image(evaluate_and_compare, tmp_path, rows):
    cameras = {row["image"]: row["camera"] for row in rows[1]}
    images = sorted(cameras)[1:]
    sources = write_sources(tmp_path, rows)
    result = evaluate_and_compare(*sources, include_images=images, where="camera=1")
    assert result.images == sum(cameras[image] for image in images)


@pytest.mark.parametrize(
    ("where", "pattern"),
    [("wether=sun", "weather"), ("grade=bet", "beta"), ("blur>1", "selects no object")],
)
def test_invalid_condition_raises_the_same_error(
    assert_same_failure, tmp_path, rows, where, pattern
):
    assert_same_failure(write_sources(tmp_path, rows), pattern, where=where)


def test_synonym_class_raises_the_same_error(assert_same_failure, evaluate_and_compare, tmp_path):
    box = {"xmin": 10.0, "ymin": 10.0, "xmax": 50.0, "ymax": 50.0}
    objects = [
        box | {"image": f"frame{index}", "class": "sofa" if index % 8 else "cat"}
        for index in range(80)
    ]
    detections = [
        row | {"class": row["class"].replace("sofa", "couch"), "score": 0.5} for row in objects
    ]
    sources = write_sources(tmp_path, (objects, detections))
    assert_same_failure(sources, "covers 70 of the 70 objects")
    assert evaluate_and_compare(*sources, class_map="couch=sofa").map == pytest.approx(1)
    # Only the selection leaves `sofa` without a detection.
    sources = write_sources(tmp_path, (objects, [*detections, objects[1] | {"score": 0.5}]))
    images = [row["image"] for row in objects[2:]]
    assert_same_failure(sources, "covers 69 of the 69 objects", include_images=images)

import math
from dataclasses import fields, replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import detection_eval as de
from detection_eval.data.catalogs import Classes, Images
from detection_eval.formats.parquet.store import IMAGES_FILE_NAME, Store, write_store
from tests.support.synthetic import create_dataset


def assert_same_table(actual, expected):
    for field in fields(expected):
        if field.name not in ("source", "images", "locate", "attribute_source", "removed"):
            np.testing.assert_equal(getattr(actual, field.name), getattr(expected, field.name))
    for field in fields(Images):
        np.testing.assert_equal(
            getattr(actual.images, field.name), getattr(expected.images, field.name)
        )


def test_store_preserves_every_field(tmp_path):
    ground_truth = de.GroundTruth(
        images=Images(
            ("10", 9, 2**70, "é"),
            ("a.jpg", "b/c.png", "d", "e"),
            np.array([[4, 3], [np.nan, np.nan], [5, 6], [7, 8]]),
            is_complete=False,
            has_text_order=True,
        ),
        classes=Classes(("dog", "unused", "cat"), (7, 0, 90), ((0, "dog"), (2, "cat"))),
        image=np.array([3, 0, 3]),
        label=np.array([2, 0, 0]),
        coordinates=np.random.default_rng(0).random((3, 4)),
        box_format="rel-cxcywh",
        difficult=np.array([True, False, False]),
        crowd=np.array([False, False, True]),
        ignore=np.array([False, True, False]),
        area=np.array([1.5, np.nan, 3]),
        verified=np.array([[1, 2], [0, 1]]),
        partial=np.zeros((0, 2), int),
        class_groups={"rare": ("cat",)},
        split="val",
        default_protocol="voc2007",
    )
    write_store(ground_truth, tmp_path / "t", part_rows=2)
    assert_same_table(de.read_ground_truth(tmp_path / "t"), ground_truth)
    assert pq.read_table(tmp_path / "t")["class"].to_pylist() == ["cat", "dog", "dog"]


@pytest.mark.parametrize("row_count", [0, 1, 7, 25])
def test_parts_contain_consecutive_rows(tmp_path, row_count):
    detections = create_dataset(1, ties=False, images=12).to_detections().take(np.arange(row_count))
    write_store(detections, tmp_path / "d", part_rows=7)
    assert_same_table(de.read_detections(tmp_path / "d"), detections)
    store = Store(tmp_path / "d")
    assert len(store.parts) == max(math.ceil(row_count / 7), 1)
    for index, path in enumerate(store.parts):
        expected = detections.score[7 * index : 7 * index + 7]
        assert pq.read_table(path)["score"].to_pylist() == expected.tolist()


def test_missing_part_is_rejected(tmp_path):
    write_store(create_dataset(1).to_detections(), tmp_path / "d", part_rows=7)
    (tmp_path / "d/part-00001.parquet").unlink()
    with pytest.raises(de.InputError, match=r"part-00001\.parquet is missing"):
        de.read_detections(tmp_path / "d")


def test_later_version_is_rejected(tmp_path):
    write_store(replace(create_dataset(1).to_ground_truth(), split="val"), tmp_path / "t")
    catalog = pq.read_table(tmp_path / "t" / IMAGES_FILE_NAME)
    future_catalog = catalog.replace_schema_metadata({"detection_eval": '{"version": 99}'})
    pq.write_table(future_catalog, tmp_path / "t" / IMAGES_FILE_NAME)
    with pytest.raises(de.InputError, match="version 99"):
        de.read_ground_truth(tmp_path / "t")

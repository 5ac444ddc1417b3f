"""Parquet with the types and directory structures of Spark, DuckDB and Polars."""

from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import detection_eval as de
from tests.support.samples import list_rows

CORNERS = {"xmin": [10.04], "ymin": [20], "xmax": [60], "ymax": [70]}
KEYS = {"image": ["a"], "class": ["café"], "score": [0.5]}
BOX = [10.04, 20, 60, 70]
IMAGE_UUID = UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")


@pytest.fixture
def save_parquet(tmp_path):
    def save(columns, name="part-0.parquet"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        return path

    return save


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (CORNERS | {"xmin": [Decimal("10.04")]}, {}),
        (CORNERS | {"class": ["café".encode()]}, {}),
        ({"bbox": [{"ymin": 20, "xmin": 10.04, "ymax": 70, "xmax": 60}]}, {}),
        ({"found": [{"x1": 10.04, "y1": 20, "x2": 60, "y2": 70}]}, {"columns": "box=found"}),
        ({"bbox": [[Decimal(str(value)) for value in BOX]]}, {"box_format": "xyxy"}),
        ({"bbox": pa.array([BOX], pa.list_(pa.float64(), 4))}, {"box_format": "xyxy"}),
    ],
)
def test_types_are_read_exactly(save_parquet, columns, options):
    for source in (save_parquet(KEYS | columns), pa.table(KEYS | columns)):
        detections = de.read_detections(source, **options)
        assert (detections.coordinates.tolist(), detections.classes.names) == ([BOX], ("café",))


@pytest.mark.parametrize("data_type", [pa.uuid(), pa.binary(16), pa.binary()])
def test_uuids_are_read_as_text(save_parquet, data_type):
    path = save_parquet(KEYS | CORNERS | {"image": pa.array([IMAGE_UUID.bytes], data_type)})
    assert de.read_detections(path).images.ids == (str(IMAGE_UUID),)


def test_binary_that_is_not_utf8_is_rejected(save_parquet):
    with pytest.raises(de.InputError, match="column 'class'"):
        de.read_detections(save_parquet(KEYS | CORNERS | {"class": ["café".encode("latin-1")]}))


def test_parts_may_differ_in_types_order_and_unused_columns(save_parquet, tmp_path):
    save_parquet(KEYS | CORNERS | {"image": [7], "xmin": [Decimal("10.04")]})
    save_parquet({"note": ["x"]} | CORNERS | KEYS | {"ymin": [20.5]}, "part-1.parquet")
    assert list_rows(de.read_detections(tmp_path)) == [
        ("7", "café", BOX),
        ("a", "café", [10.04, 20.5, 60, 70]),
    ]
    save_parquet(KEYS | CORNERS | {"conf": [1]}, "part-2.parquet")
    with pytest.raises(de.InputError, match="only some have 'conf'"):
        de.read_detections(tmp_path)


@pytest.mark.parametrize("null", ["__HIVE_DEFAULT_PARTITION__", "NULL"])
def test_null_split_partition_is_never_dropped(save_parquet, tmp_path, null):
    save_parquet(KEYS | CORNERS, "split=val/part-0.parquet")
    save_parquet(KEYS | CORNERS, f"split={null}/part-0.parquet")
    assert len(de.read_detections(tmp_path)) == len(de.read_ground_truth(tmp_path)) == 2
    save_parquet(KEYS | CORNERS, "split=train/part-0.parquet")
    for read in (de.read_ground_truth, de.read_detections):
        with pytest.raises(de.InputError, match="to split="):
            read(tmp_path)
        assert len(read(tmp_path, columns="split=")) == 3


def test_partition_key_may_start_with_an_underscore(save_parquet, tmp_path):
    for name in ("_batch=1", "_batch=2", "_temporary"):
        save_parquet(KEYS | CORNERS, f"{name}/part-0.parquet")
    assert len(de.read_detections(tmp_path)) == 2


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_transactional_tables_are_rejected(save_parquet, write, log, name):
    part = save_parquet(KEYS | CORNERS, "table/data/part-0.parquet")
    table = write({f"table/{log}": "{}"}) / "table"
    for source in (table, part.parent, part):
        with pytest.raises(de.InputError, match=name):
            de.read_detections(source)

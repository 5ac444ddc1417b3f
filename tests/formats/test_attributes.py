"""The attributes that each format stores, and those that `convert` keeps."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import detection_eval as de
from detection_eval.formats.parquet.store import write_store

from ..support.attributes import list_attributes, read_attributes

BOX = {"category_id": 1, "bbox": [0, 0, 9, 9]}
COCO = {
    "images": [
        {"id": 1, "file_name": "1.jpg", "width": 20, "height": 20, "light": "=night & <fog>"},
        {"id": 2, "file_name": "2.jpg", "width": 20, "height": 20, "attributes": {"width": -1.5}},
        {"id": 3, "file_name": "3.jpg", "width": 20, "height": 20, "light": "day", "tags": ["a"]},
    ],
    "categories": [{"id": 1, "name": "cat"}],
    "annotations": [
        {"id": 1, "image_id": 1, **BOX, "pose": "Left", "attributes": {"occluded": True}},
        {"id": 2, "image_id": 1, **BOX, "attributes": {"occluded": False, "label": "007"}},
        {"id": 3, "image_id": 2, **BOX, "truncated": 0.25, "attributes": []},
    ],
}
COCO_ATTRIBUTES = (
    {"light": ["=night & <fog>", None, "day"], "width": [None, -1.5, None]},
    {
        "pose": ["Left", None, None],
        "occluded": [True, False, None],
        "label": [None, "007", None],
        "truncated": [None, None, 0.25],
    },
)
RESULTS = [{"image_id": 1, **BOX, "score": 0.5}, {"image_id": 1, **BOX, "score": 0.4, "track": 7}]


def test_coco_extra_keys(write, tmp_path):
    write({"gt.json": json.dumps(COCO), "pred.json": json.dumps(RESULTS)})
    assert read_attributes(COCO) == read_attributes(tmp_path / "gt.json") == COCO_ATTRIBUTES
    loaded = [RESULTS[0], RESULTS[1] | {"track": np.int64(7)}]
    for source in (loaded, tmp_path / "pred.json"):
        assert list_attributes(de.read_detections(source, attribute_keys="*")) == {
            "track": [None, 7]
        }
    assert list(de.read_ground_truth(COCO, attribute_keys=["pose"]).attributes) == ["pose"]


def test_coco_key_that_starts_in_later_batch():
    results = [RESULTS[0]] * 2500 + [RESULTS[1]] + [RESULTS[0]] * 2500
    actual = list_attributes(de.read_detections(results, attribute_keys=["track"]))
    assert actual == {"track": [None] * 2500 + [7] + [None] * 2500}


def test_coco_repeated_image_must_agree():
    repeated = COCO | {"images": [COCO["images"][0], *COCO["images"]]}
    assert read_attributes(repeated) == COCO_ATTRIBUTES
    repeated["images"][0] = COCO["images"][0] | {"light": "day"}
    with pytest.raises(de.InputError, match="share an id differ in 'light'"):
        de.read_ground_truth(repeated, attribute_keys=["light"])


def test_voc_elements(write, tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    write({
        "a.xml": f"""<annotation><filename>a.jpg</filename><weather>rain</weather>
            <object><name>cat</name><pose>Left</pose><Truncated>1</Truncated>{box}
              <part><name>head</name><occluded>1</occluded>{box}</part></object>
            <object><name>cat</name><occluded>0</occluded><difficult>0</difficult>{box}
              <attributes><attribute><name>Age</name><value>3</value></attribute></attributes>
            </object></annotation>""",
        "b.xml": "<annotation><segmented>0</segmented></annotation>",
    })  # fmt: skip
    assert read_attributes(tmp_path) == (
        {"weather": ["rain", None]},
        {"pose": ["Left", None], "truncated": [1, None], "occluded": [None, 0], "Age": [None, 3]},
    )


def test_kitti_fields(write, tmp_path):
    rest = "0 10 10 50 50 1 1 1 1 1 1 1\n"
    write({"a.txt": f"DontCare -1 -1 {rest}Car 0.30 2 {rest}", "b.txt": f"Car 0.00 0 {rest}"})
    assert read_attributes(tmp_path) == ({}, {"truncated": [0.3, 0], "occluded": [2, 0]})


def test_cvat_attributes_and_tags(write, tmp_path):
    box = 'label="cat" xtl="0" ytl="0" xbr="9" ybr="9"'
    write({
        "images.xml": f"""<annotations><image name="a.jpg">
            <tag label="night"/><tag label="scene"><attribute name="color">Gray</attribute>
              <attribute name="road">wet</attribute></tag>
            <points label="cat" points="1,1" occluded="0"/>
            <box {box} occluded="1" group_id="1"><attribute name="color">Red</attribute></box>
            <box {box} occluded="0" group_id="1"/></image>
            <image name="b.jpg"><tag label="weather"><attribute name="weather">fog</attribute></tag>
            <box {box} occluded="0"><attribute name="difficult">true</attribute></box></image>
            </annotations>""",
        "video.xml": f"""<annotations><tag label="night" frame="1"/>
            <track label="cat"><attribute name="color">red</attribute>
            <box {box} frame="0" occluded="0"/><box {box} frame="1" occluded="1"/></track>
            </annotations>""",
    })  # fmt: skip
    assert read_attributes(tmp_path / "images.xml") == (
        {
            "night": [True, False],
            "scene": [True, False],
            "scene.color": ["Gray", None],
            "road": ["wet", None],
            "weather": [None, "fog"],
        },
        {"occluded": [1, 0], "color": ["Red", None]},
    )
    assert read_attributes(tmp_path / "video.xml") == (
        {"night": [False, True]},
        {"occluded": [0, 1], "color": ["red", "red"]},
    )


def test_table_columns_by_level(write, tmp_path):
    write({
        "gt.csv": "id,split,image,class,xmin,ymin,xmax,ymax,camera,occluded,speed\n"
        "0,train,z,cat,0,0,9,9,top,1,9\n1,val,a,cat,0,0,9,9,front,1,0.1\n"
        "2,val,c,,,,,,rear,,\n3,val,a,cat,0,0,9,9,front,1,2\n"
    })  # fmt: skip
    frame = pd.read_csv(tmp_path / "gt.csv").astype({"speed": "float32"})
    frame.assign(thumbnail=b"\xff", points=[[1]] * 4).to_parquet(tmp_path / "gt.parquet")
    expected = (
        {"camera": ["front", "rear"], "split": ["val", "val"]},
        {"occluded": [1, 1], "speed": [0.1, 2]},
    )
    for source in (tmp_path / "gt.csv", tmp_path / "gt.parquet", frame, pl.from_pandas(frame)):
        assert read_attributes(source) == expected
        assert not de.read_ground_truth(source).attributes


@pytest.mark.parametrize("target", ["parquet", "coco", "csv", "voc"])
def test_convert_keeps_attributes(tmp_path, target):
    conversion = de.convert(COCO, RESULTS, output=tmp_path, to=target)
    assert read_attributes(conversion.ground_truth) == COCO_ATTRIBUTES
    losses = [warning for warning in conversion.warnings if "attributes" in warning]
    if target == "voc":
        assert losses == ["The VOC files do not hold the attributes 'track'."]
    else:
        detections = de.read_detections(conversion.detections, attribute_keys="*")
        assert (list_attributes(detections), losses) == ({"track": [None, 7]}, [])


def test_convert_reports_lost_attributes(tmp_path):
    warnings = de.convert(COCO, output=tmp_path, to="yolo").warnings
    assert any("do not hold the attributes 'light', 'width', 'pose'" in w for w in warnings)


def test_convert_adds_attribute_table(tmp_path):
    frame = pd.DataFrame({"file_name": ["3.jpg"], "site": ["north"]})
    conversion = de.convert(COCO, output=tmp_path, attributes=frame)
    assert read_attributes(conversion.ground_truth)[0]["site"] == [None, None, "north"]


def test_store_joins_attributes_of_parts(tmp_path):
    write_store(de.read_ground_truth(COCO, attribute_keys="*"), tmp_path / "store", part_rows=1)
    assert read_attributes(tmp_path / "store") == COCO_ATTRIBUTES
    assert not de.read_ground_truth(tmp_path / "store").attributes


def test_where_selects_one_detector_of_table():
    truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[0, 0, 9, 9]])
    frame = pd.DataFrame({"model": ["old", "new"], "xmin": [8, 0], "score": [0.9, 0.5]})
    frame = frame.assign(image="a", label="cat", ymin=0, xmax=9, ymax=9)
    with pytest.raises(de.InputError, match=r"where \(--where model=old\)"):
        de.evaluate(truth, frame)
    assert [de.evaluate(truth, frame, where=f"model={name}").map for name in ("old", "new")] == [
        0,
        1,
    ]


def test_pandas_intervals_and_periods_become_text():
    frame = pd.DataFrame({"image": ["a"], "label": "cat", "x1": 0, "y1": 0, "x2": 9, "y2": 9})
    frame = frame.assign(range=pd.cut([3], [0, 5]), month=pd.Period("2020-01"))
    assert read_attributes(frame) == ({"range": ["(0, 5]"], "month": ["2020-01"]}, {})


@pytest.mark.parametrize("target", ["parquet", "coco", "csv", "voc"])
def test_convert_keeps_infinite_attribute(tmp_path, target):
    distances = [float("inf"), 2.5, float("-inf")]
    frame = pd.DataFrame({"distance": distances, "xmax": [7, 8, 9]})
    frame = frame.assign(image="a.jpg", label="cat", xmin=1, ymin=1, ymax=9)
    path = de.convert(frame, output=tmp_path, to=target).ground_truth
    ground_truth = de.read_ground_truth(path, attribute_keys=["distance"])
    assert ground_truth.attributes["distance"].to_list() == distances

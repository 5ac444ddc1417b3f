import math
import pickle

import numpy as np
import pandas as pd
import pytest

import detection_eval as de
from detection_eval.data.alignment import align_tables
from detection_eval.data.attributes import Attribute, resolve_attribute

GROUND_TRUTH = """image,class,xmin,ymin,xmax,ymax,weather,color
a,cat,0,0,10,20,rain,red
a,cat,0,0,32,32,rain,blue
b,cat,0,0,192,48,sun,red
c,,,,,,fog,
"""
DETECTIONS = """image,class,xmin,ymin,xmax,ymax,score,color,head,light
b,cat,0,0,40,40,0.9,green,1,day
b,cat,0,0,10,0,0.8,red,2,day
a,cat,0,0,5,10,0.7,,2,night
"""


@pytest.fixture
def tables(write, tmp_path):
    write({"gt.csv": GROUND_TRUTH, "pred.csv": DETECTIONS})
    return align_tables(
        de.read_ground_truth(tmp_path / "gt.csv"), de.read_detections(tmp_path / "pred.csv")
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["10", " 9 ", "", "NA", "9.0", 1.5], [10, 9, None, None, 9, 1.5]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
        (["NA", "EU", None, math.nan], ["NA", "EU", None, None]),
        (["TRUE", False, "true", ""], [True, False, True, None]),
        (["caf\u00e9", "cafe\u0301", "Cafe"], ["caf\u00e9", "caf\u00e9", "Cafe"]),
        (np.array([0.1, np.nan], np.float32), [0.1, None]),
        (np.array([True, False]), [True, False]),
        (np.array([3, 1]), [3, 1]),
    ],
)
def test_values_get_one_type(values, expected):
    attribute = Attribute.from_values(values)
    assert list(map(repr, attribute.to_list())) == list(map(repr, expected))
    assert attribute.values.tolist() == sorted(set(attribute.values))


def test_join_merges_values():
    parts = [Attribute.from_values(values) for values in ([2, None], [None], ["x", 2])]
    assert Attribute.join(parts).to_list() == ["2", None, None, "x", "2"]


@pytest.mark.parametrize(
    ("key", "level", "image", "objects", "detections"),
    [
        (
            "weather",
            "image",
            ["rain", "sun", "fog"],
            ["rain", "rain", "sun"],
            ["sun", "sun", "rain"],
        ),
        ("objects_per_image", "image", [2, 1, 0], [2, 2, 1], [1, 1, 2]),
        (
            "light",
            "image",
            ["night", "day", None],
            ["night", "night", "day"],
            ["day", "day", "night"],
        ),
        ("color", "object", None, ["red", "blue", "red"], ["green", "red", None]),
        ("head", "object", None, None, [1, 2, 2]),
        ("size", "object", None, ["small", "medium", "large"], ["medium", "small", "small"]),
        ("area", "object", None, [200, 1024, 9216], [1600, 0, 50]),
        ("aspect_ratio", "object", None, [0.5, 1, 4], [1, None, 0.5]),
    ],
)
def test_resolve_attribute_reads_or_derives_key(tables, key, level, image, objects, detections):
    assert not tables[0].attributes | tables[0].images.attributes
    actual_level, *columns = resolve_attribute(key, *tables)
    assert actual_level == level
    assert [None if c is None else c.to_list() for c in columns] == [image, objects, detections]
    assert len({tuple(column.values) for column in columns if column is not None}) == 1


def test_reread_follows_take_and_pickle(tables):
    ground_truth = pickle.loads(pickle.dumps(tables[0].take([2, 1, 0]).take([1, 0])))
    assert resolve_attribute("color", ground_truth, None).objects.to_list() == ["blue", "red"]


def test_reread_rejects_changed_file(tables, write):
    write({"gt.csv": GROUND_TRUTH.replace("192", "190")})
    with pytest.raises(de.InputError, match="has changed since it was read"):
        resolve_attribute("color", *tables)


def test_stored_key_hides_derived_key(write, tmp_path):
    write({"gt.csv": GROUND_TRUTH.replace("color", "size")})
    resolved = resolve_attribute("size", de.read_ground_truth(tmp_path / "gt.csv"), None)
    assert resolved.objects.to_list() == ["red", "blue", "red"]


def test_key_matches_in_any_letter_case(tables):
    assert resolve_attribute("WEATHER", *tables).image.to_list() == ["rain", "sun", "fog"]


def test_unknown_key_names_nearest_unread_key(tables):
    with pytest.raises(de.InputError, match=r"color, head, light, weather, size.*mean 'weather'"):
        resolve_attribute("wether", *tables)


def test_detection_column_cannot_describe_undetected_image(tables, write, tmp_path):
    write({"gt.csv": GROUND_TRUTH + "d,cat,0,0,5,5,sun,red\n"})
    aligned = align_tables(de.read_ground_truth(tmp_path / "gt.csv"), tables[1])
    with pytest.raises(de.InputError, match="image 'd' has no detections"):
        resolve_attribute("light", *aligned)


def test_size_needs_pixels():
    boxes = [[0.1, 0.1, 0.5, 0.5]]
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], boxes, box_format="rel-xyxy")
    with pytest.raises(de.InputError, match="need pixels"):
        resolve_attribute("size", ground_truth, None)


def test_loaded_frame_needs_attribute_keys(tables, tmp_path):
    frame = pd.read_csv(tmp_path / "gt.csv")
    with pytest.raises(de.InputError, match="attribute_keys"):
        resolve_attribute("weather", de.read_ground_truth(frame), None)
    ground_truth = de.read_ground_truth(frame, attribute_keys="weather")
    assert resolve_attribute("weather", ground_truth, None).image.to_list() == [
        "rain",
        "sun",
        "fog",
    ]

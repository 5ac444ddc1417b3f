from dataclasses import replace

import pandas as pd
import polars as pl
import pytest

import detection_eval as de
from detection_eval.data.alignment import align_tables
from detection_eval.data.catalogs import Images
from detection_eval.formats.attribute_table import attach_image_attributes

from ..support.attributes import list_attributes

EXPECTED = {"light": ["night", "day", None], "lux": [0.5, 300, None]}


def create_ground_truth(images=None):
    ground_truth = de.GroundTruth.from_arrays(["x"], ["cat"], [[0, 0, 9, 9]])
    return replace(ground_truth, images=images or Images.from_files(["01.jpg", "02.jpg", "03.jpg"]))


@pytest.fixture
def attach(tmp_path):
    def attach_text(text, keys=("light", "lux"), images=None):
        (path := tmp_path / "attributes.csv").write_bytes(text.encode())
        return attach_image_attributes(create_ground_truth(images), path, keys)

    return attach_text


@pytest.mark.parametrize(
    "text",
    [
        "image,light,lux\n02.jpg,day,300\n01.jpg,night,0.5\n",
        "\ufeffFile Name;light;lux\r\n01.jpg;night;0,5\r\n02.jpg;day;300\r\n;;\r\n",
        "Conditions\n\nlight\tlux\tpath\nnight\t0.5\tC:\\data\\01.png\nday\t300\tC:\\data\\02.png",
        ",image_id, light, lux\n0,1, night ,0.5\n1,2,day,300.0\n2,3,,NA\n",
        "image,light,lux\n01,night,\n01,night,0.5\n02,day,300\n",
        "image,light,lux\n01,night,0.5\n02,day,300\n03,,\n99,day,300\n99,night,300\n",
    ],
)
def test_csv_variants_give_same_attributes(attach, text):
    assert list_attributes(attach(text).images) == EXPECTED


def test_frames_and_parquet_give_same_attributes(tmp_path):
    frame = pd.DataFrame({"image": ["01.jpg", "02.jpg", "03.jpg"], **EXPECTED, "tags": [[1]] * 3})
    frame.to_parquet(path := tmp_path / "attributes.parquet")
    categorical = frame.astype({"light": "category", "lux": "float32"}).set_index("image")
    for source in (frame, categorical, pl.read_parquet(path), path):
        ground_truth = attach_image_attributes(create_ground_truth(), source, ["light"])
        assert list_attributes(ground_truth.images) == EXPECTED


def test_role_names_are_attributes(attach):
    images = attach("image,label,width,camera,split\n01,a,5,front,val\n", ["label"]).images
    values = {key: column[0] for key, column in list_attributes(images).items()}
    assert values == {"label": "a", "width": 5, "camera": "front", "split": "val"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,light\n01,night\n02,day\n01,day\n", "line 4: image '01.jpg' .* 'night', 'day'"),
        ("image,light\n01,night\n2x,day\n03,day\n", "line 3: image '2x' .* no row for '02.jpg'"),
        ("image,light\na/01.jpg,night\nb/01.jpg,day\n", "line 2: .* is ambiguous"),
        ("image,light\n01,night\n,day\n", "line 3: light has a value but no image"),
        ("image,light,light\n01,night,day\n", "repeat a name"),
        ('image,lux\n01,"1,234"\n', "line 2: lux is '1,234'"),
        ("photo,light\n01,night\n", "no header with an image column"),
        ("image,light\n", "no rows"),
        ("image,path,light\n01,a,day\n01,b,day\n", "Rename or remove one"),
    ],
)
def test_ambiguous_table_is_rejected(attach, text, message):
    with pytest.raises(de.InputError, match=message):
        attach(text)


def test_thousands_separators_but_not_lists_become_numbers(attach):
    images = attach('image,lux,zones\n01,"1,025.5","1,2,3"\n02,20.5,"4,5"\n').images
    expected = {"lux": [1025.5, 20.5, None], "zones": ["1,2,3", "4,5", None]}
    assert list_attributes(images) == expected


def test_conflict_in_unused_column_is_no_error(attach):
    images = attach("image,light,note\n01,night,a\n01,night,b\n").images
    assert list_attributes(images) == {"light": ["night", None, None]}


def test_numbers_that_are_ids_and_stems_need_column_name(attach):
    images, rows = Images((1, 2), ("2.jpg", "1.jpg")), ",light\n1,night\n2,day\n"
    with pytest.raises(de.InputError, match="Use image_id or file_name as the name"):
        attach(f"image{rows}", images=images)
    for name, expected in (("image_id", ["night", "day"]), ("file_name", ["day", "night"])):
        assert list_attributes(attach(name + rows, images=images).images) == {"light": expected}


def test_incomplete_catalog_gains_images_without_objects(attach):
    images = Images.from_files(["a"], complete=False)
    ground_truth = attach("image,light\nb.jpg,day\na.jpg,night\n", images=images)
    detections = de.Detections.from_arrays(["c", "b"], ["cat"] * 2, [[0, 0, 9, 9]] * 2, [1, 1])
    ground_truth, detections = align_tables(ground_truth, detections)
    light = ground_truth.images.attributes["light"]
    assert light.to_list() == ["night", "day", None]
    assert light.take(detections.image).to_list() == [None, "day"]

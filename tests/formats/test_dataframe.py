import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import detection_eval as de
from tests.support.samples import OBJECTS, SCORES, list_rows

ROW = [("a", "cat", [10, 20, 60, 70.5])]
HEADER = "image,class,xmin,ymin,xmax,ymax\n"


@pytest.fixture
def read_csv(write):
    return lambda text, **options: de.read_ground_truth(write({"t.csv": text}) / "t.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "Image ID\tLabel\tX1\tY1\tX2\tY2\na\tcat\t10\t20\t60\t70.5",
        "FILE NAME;CLASS;LEFT;TOP;RIGHT;BOTTOM\r\nC:\\set\\a.JPG;cat;10;20;60;70,5\r\n",
        f'{HEADER}"a","cat","10","20","60","70,5"',
        f"sep=,\nMy boxes,,,,,\n\n{HEADER},,,,,\n a , cat , 10, 20, 60, 70.5\n\n,,,,,\n",
        ',image,class,x,y,w,h,note\n0,a,cat,10,20,50,50.5,"two\nlines"',
        "image,class,x0,y0,x1,y1,width,height\na,cat,10,20,60,70.5,200,100",
        "path,class_id,name,x_center,y_center,width,height\na.png,3,cat,35,45.25,50,50.5",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,10,20,50,50.5,a.jpg",
        'image_id,category_id,category,bbox\na,1,cat,"[10, 20, 50, 50.5]"',
        "image,class,xmin (px),xmax (px),ymin (px),ymax (px)\na,cat,10,60,20,70.5",
    ],
)
def test_column_aliases_are_recognized(read_csv, text):
    assert list_rows(read_csv(text)) == ROW


def test_width_and_height_with_corners_are_image_or_box_size(read_csv):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    of_image, of_box = (
        read_csv(f"{header}a.jpg,{size},cat,10,20,60,70.5") for size in ("200,100", "50,50.5")
    )
    assert list_rows(of_image) == list_rows(of_box) == ROW
    assert (of_image.images.sizes.tolist(), of_box.images.sizes) == ([[200, 100]], None)


def test_open_images_columns_are_normalized(read_csv):
    ground_truth = read_csv(
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
        'a.jpg,,/m/01,,"0,125","0,5","0,25","0,75",1\nb.jpg,,,,,,,,\n'
    )
    assert list_rows(ground_truth) == [("a", "/m/01", [0.125, 0.25, 0.5, 0.75])]
    assert (ground_truth.is_normalized, ground_truth.images.ids, ground_truth.crowd.tolist()) == (
        True,
        ("a", "b"),
        [True],
    )


def test_ids_stay_text(read_csv):
    assert read_csv(f"{HEADER}007,NA,1,2,3,4\n7,NA,1,2,3,4").images.ids == ("007", "7")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Title\n{HEADER}\na,cat,1,2,3,4\n\n,,,,,\na,cat,1,x,3,4", "line 7: ymin is 'x'"),
        (f"{HEADER}a,cat,1,2,3,4\na,cat,1,2,3,4,5", "line 3: .* 7 fields"),
        (f"{HEADER}a,cat,1,2,,4", "line 2: xmax is missing"),
        (f"{HEADER}a,,1,2,3,4", "line 2: class is missing"),
        (f"{HEADER},cat,1,2,3,4", "line 2: image is missing"),
        (f"{HEADER}a,cat,.1,.2,.3,.4", "normalized"),
        ("a,cat,1,2,3,4", "no header"),
        (f"label,{HEADER}x,a,cat,1,2,3,4\nx,a,dog,1,2,3,4", "line 3: .* the same class"),
        (f"path,{HEADER}1,a,cat,1,2,3,4\n2,a,dog,1,2,3,4", "line 3: .* the same image"),
        ("image,species,xmin,ymin,xmax,ymax\n", "no class column, .*'species'"),
        ("image,class,xmin,ymin,xmax\n", "no clear box"),
        ("video,frame,class,x,y,w,h\n", "no image column"),
        ("image,class,xmin,ymin,xmax,ymax,XMin\n", "repeat a name"),
        ('image,class,bbox\na,cat,"1 2 3 4"', "--gt-box-format"),
        ("image,class,x,y,w,h\n" + "a,cat,10,50,20,20\n" * 20, "centers"),
    ],
)
def test_invalid_table_is_rejected(read_csv, text, message):
    with pytest.raises(de.InputError, match=message):
        read_csv(text)


def test_box_format_may_not_contradict_the_header(read_csv):
    assert (
        list_rows(read_csv("image,class,x,y,w,h\na,cat,35,45.25,50,50.5", box_format="cxcywh"))
        == ROW
    )
    with pytest.raises(de.InputError, match="contain xyxy"):
        read_csv(f"{HEADER}a,cat,1,2,3,4", box_format="xywh")


def create_columns():
    images, names, boxes = map(list, zip(*OBJECTS, strict=True))
    corners = dict(zip(("x1", "y1", "x2", "y2"), np.array(boxes).T, strict=True))
    return {"image": images, "label": names, **corners, "conf": SCORES}


FRAMES = {
    "pandas": lambda c: pd.DataFrame(c).assign(extra=object()),
    "pandas, indexed": lambda c: pd.DataFrame(c).astype({"label": "category"}).set_index("image"),
    "polars": pl.DataFrame,
    "polars, lazy": lambda c: pl.LazyFrame(c).cast({"label": pl.Categorical, "x2": pl.Int16}),
    "arrow": lambda c: pa.concat_tables([pa.table(c).slice(0, 1), pa.table(c).slice(1)]),
}


@pytest.mark.parametrize("library", FRAMES)
def test_data_frames_of_every_library_are_read(library):
    frame = FRAMES[library](create_columns())
    detections = de.read_detections(frame)
    assert (list_rows(detections), detections.score.tolist()) == (OBJECTS, SCORES)
    assert de.evaluate(frame, frame).map == pytest.approx(1)


def test_only_category_id_contains_coco_ids():
    ground_truth = {
        "images": [{"id": 9}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 9, "category_id": 1, "bbox": [5, 5, 20, 20]}],
    }
    frame = pd.DataFrame(ground_truth["annotations"]).assign(score=0.5)
    assert de.evaluate(ground_truth, frame).map == pytest.approx(1)
    with pytest.raises(de.InputError, match="--names"):
        de.evaluate(ground_truth, frame.rename(columns={"category_id": "class"}), box_format="xywh")
    with pytest.raises(de.InputError, match="row 0: score is missing or NaN"):
        de.evaluate(ground_truth, frame.assign(score=np.nan))


def test_hive_partitions_supply_split_and_class(tmp_path):
    table = pa.table(create_columns() | {"split": ["val", "val", "train"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["split", "label"])
    ground_truth = de.read_ground_truth(tmp_path)
    assert (list_rows(ground_truth), ground_truth.split) == (OBJECTS[:2], "val")
    assert list_rows(de.read_ground_truth(tmp_path, split="train")) == OBJECTS[2:]

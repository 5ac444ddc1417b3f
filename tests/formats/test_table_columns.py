"""Column roles: competing columns are rejected, and `columns` selects among them."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import detection_eval as de
from tests.support.samples import list_rows

HEADER = "image,class,xmin,ymin,xmax,ymax"
ROW = "a,cat,10,20,60,70"
EXPECTED = [("a", "cat", [10, 20, 60, 70])]


@pytest.fixture
def save_csv(write):
    return lambda text, name="t.csv": write({name: text}) / name


@pytest.fixture(params=["csv", "parquet", "pandas", "polars"])
def create_table(request, save_csv, tmp_path):
    """Convert CSV text to each kind of source."""

    def create(text, name="table"):
        if request.param == "csv":
            return save_csv(text, f"{name}.csv")
        frame = pd.read_csv(io.StringIO(text))
        if request.param == "parquet":
            frame.to_parquet(path := tmp_path / f"{name}.parquet")
            return path
        return frame if request.param == "pandas" else pl.from_pandas(frame)

    return create


def test_different_scores_are_rejected_until_one_is_selected(create_table):
    table = create_table(f"{HEADER},conf,prob\n{ROW},0.5,0.5\n{ROW},0.25,0.75")
    with pytest.raises(de.InputError, match=r"(line 3|row 1): .*score=conf or score=prob"):
        de.read_detections(table)
    assert de.read_detections(table, columns="score=prob").score.tolist() == [0.5, 0.75]


@pytest.mark.parametrize("value", ["0.5", "high", ""])
def test_equal_or_non_numeric_score_column_does_not_compete(create_table, value):
    table = create_table(f"{HEADER},score,confidence\n{ROW},0.5,{value}")
    assert de.read_detections(table).score.tolist() == [0.5]


@pytest.mark.parametrize(
    ("names", "values", "other_box"),
    [
        ("x1,y1,x2,y2,left,top,right,bottom", "10,20,60,70,0,0,512,512", [0, 0, 512, 512]),
        ("x1,y1,x2,y2,x,y,w,h", "10,20,60,70,5,5,50,50", [5, 5, 55, 55]),
        ("x1,y1,x2,y2,cx,cy,width,height", "10,20,60,70,50,50,20,20", [40, 40, 60, 60]),
        ("left,top,w,h,x,y", "10,20,50,50,1,2", [1, 2, 51, 52]),
        ("x1,y1,x2,y2,category_id,bbox", "10,20,60,70,1,1 2 3 4", [1, 2, 4, 6]),
    ],
)
def test_each_suggested_assignment_selects_its_box(create_table, names, values, other_box):
    table = create_table(f"image,class,{names}\na,cat,{values}")
    with pytest.raises(de.InputError, match="different boxes") as error:
        de.read_ground_truth(table)
    options = re.search(r"\(--gt-columns\) to (\S+) or (\S+)", str(error.value)).groups()
    boxes = [de.read_ground_truth(table, columns=option).boxes[0].tolist() for option in options]
    assert boxes == [[10, 20, 60, 70], other_box]


@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("x,y,w,h", "10,20,51,51"),
        ("x,y,w,h", "35,45,50,50"),
        ("cx,cy,w,h", "0.055,0.094,0.078,0.104"),
        ("cx,cy,width,height", "35,45,640,480"),
        ("bbox", '"[10, 20, 50, 50]"'),
        ("box", "17"),
        ("x,y", "500,600"),
    ],
)
def test_redundant_box_columns_are_accepted(create_table, names, values):
    assert (
        list_rows(de.read_ground_truth(create_table(f"{HEADER},{names}\n{ROW},{values}")))
        == EXPECTED
    )


def test_two_detectors_are_rejected_only_if_they_share_an_image(create_table):
    text = f"run,{HEADER},score\nv1,{ROW},1\nv2,b,cat,1,2,3,4,1\n"
    assert len(de.read_detections(create_table(text))) == 2
    table = create_table(f"{text}v2,{ROW},1")
    with pytest.raises(de.InputError, match=r"(line 4|row 2): .*'v1', 'v2' in the column 'run'"):
        de.read_detections(table)
    assert len(de.read_detections(table, columns="detector=")) == 3


def test_directory_is_part_of_the_image_name(create_table):
    boxes = "north,0.jpg,cat,10,20,60,70,1\nsouth/,0.jpg,cat,80,80,90,90,1"
    header = "filename,class,xmin,ymin,xmax,ymax,score"
    ground_truth = create_table(f"folder,{header}\n{boxes}")
    assert de.read_ground_truth(ground_truth).images.files == ("north/0.jpg", "south/0.jpg")
    swapped = create_table(f"{header}\n/data/south/0.jpg,cat,10,20,60,70,1", "detections")
    assert de.evaluate(ground_truth, swapped).map == 0
    videos = create_table(f"video,{header}\n{boxes}", "videos")
    with pytest.raises(de.InputError, match="directory=video"):
        de.read_ground_truth(videos)
    assert len(de.read_ground_truth(videos, columns="directory=video").images) == 2
    assert len(de.read_ground_truth(videos, columns="sequence=").images) == 1


def test_ids_that_repeat_across_directories_are_different_images(create_table):
    text = "dir,image_id,file,class,x,y,w,h\nday,1,0.jpg,cat,1,2,3,4\nnight,1,0.jpg,cat,1,2,3,4"
    assert de.read_ground_truth(create_table(text)).image.tolist() == [0, 1]


def test_table_without_a_class_column_has_one_class(create_table):
    unnamed = create_table("image,x1,y1,x2,y2,score\na,10,20,60,70,1\nb,,,,,")
    named = create_table(f"{HEADER},score\n{ROW},1", "named")
    assert de.read_ground_truth(unnamed).images.ids == ("a", "b")
    for pair in ((unnamed, unnamed), (unnamed, named), (named, unnamed)):
        assert de.evaluate(*pair).map == pytest.approx(1)


def test_unknown_column_may_be_the_class(create_table):
    table = create_table(f"image,species,x1,y1,x2,y2\n{ROW}\na,dog,1,2,3,4")
    with pytest.raises(de.InputError, match="'species'"):
        de.read_ground_truth(table)
    assert de.read_ground_truth(table, columns={"class": "species"}).classes.names == ("cat", "dog")
    assert len(de.read_ground_truth(table, columns="class=").classes) == 1


@pytest.mark.parametrize(
    ("name", "value", "expected", "warning_count"),
    [
        ("area", "1900", [1900], 0),
        ("Area (px²)", "1900", [1900], 0),
        ("area [cm2]", "1900", None, 0),
        ("area", "north", None, 0),
        ("area", "3", None, 1),
        ("area", "90000", None, 1),
    ],
)
def test_area_counts_only_in_square_pixels(create_table, name, value, expected, warning_count):
    ground_truth = de.read_ground_truth(create_table(f"{HEADER},{name}\n{ROW},{value}"))
    np.testing.assert_equal(ground_truth.area, expected)
    assert len(ground_truth.warnings) == warning_count


def test_explicit_area_and_ignore_flag(create_table):
    table = create_table(f"{HEADER},area,ignore\n{ROW},3,0\n{ROW},4,1")
    ground_truth = de.read_ground_truth(table, columns="area=area")
    assert (ground_truth.area.tolist(), ground_truth.ignore.tolist()) == ([3, 4], [False, True])


def test_typo_among_pixel_areas_is_rejected(save_csv):
    with pytest.raises(de.InputError, match="line 4: area is '19x'"):
        de.read_ground_truth(save_csv(f"{HEADER},area\n{ROW},1900\n{ROW},1900\n{ROW},19x"))


def test_assignments_read_a_header_without_a_recognized_name(create_table):
    table = create_table(f"foto,art,l,o,r,u\n{ROW}")
    columns = "image=foto, class=art, xmin=l, ymin=o, xmax=r, ymax=u"
    assert list_rows(de.read_ground_truth(table, columns=columns)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        f"{ROW},x\n",
        f"\ufeff{ROW},x\r\n\r\n",
        f"# exported\n{ROW},x",
        "a;cat;10,0;20,0;60,0;70,0;x",
        '"a"\t"cat"\t10\t20\t60\t70\t',
    ],
)
def test_list_names_the_columns_of_a_csv_without_a_header(save_csv, text):
    assert list_rows(de.read_ground_truth(save_csv(text), columns=f"{HEADER},_")) == EXPECTED


def test_list_names_the_columns_of_a_data_frame():
    frame = pd.read_csv(io.StringIO(ROW), header=None)
    assert list_rows(de.read_ground_truth(frame, columns=HEADER.split(","))) == EXPECTED


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (f"{ROW}\na,cat,1,x,3,4", HEADER, "line 2: ymin is 'x'"),
        (f"{ROW},5", HEADER, "line 1 has 7 fields, .* lists 6"),
        (f"file,label,x1,y1,x2,y2\n{ROW}", HEADER, "line 1 is a header"),
        (f"{HEADER}\n{ROW}", "class=species", "names 'species'"),
        (f"{HEADER},left,top\n{ROW},1,2", "xmin=left", "ymin could be any of"),
        (f"{HEADER}\n{ROW}", "color=class", "unknown role"),
        (f"{HEADER}\n{ROW}", "score=xmin", "no effect on ground truth"),
        (f"{HEADER}\n{ROW}", "class=image,label=class", "twice"),
        (f"{HEADER}\n{ROW}", "class=image,image=image", "two roles"),
        (f"{HEADER}\n{ROW}", "image,class=class", "expected either"),
        (f"{HEADER}\n{ROW}", "", "expected either"),
    ],
)
def test_invalid_columns_option_is_rejected(save_csv, text, columns, message):
    with pytest.raises(de.InputError, match=message):
        de.read_ground_truth(save_csv(text), columns=columns)


@pytest.mark.parametrize("padding", ["", "000"])
def test_keys_that_fit_both_ids_and_stems_are_rejected(create_table, padding):
    ground_truth = {
        "images": [{"id": n, "file_name": f"{padding}{3 - n}.jpg"} for n in (1, 2)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 20, 50, 50]}],
    }
    text = f"{HEADER},score\n2,cat,10,20,60,70,1"
    table = create_table(text)
    with pytest.raises(de.InputError, match="image_id=NAME or file_name=NAME"):
        de.evaluate(ground_truth, table)
    assert de.evaluate(ground_truth, table, columns="file_name=image").map == pytest.approx(1)
    assert de.evaluate(ground_truth, table, columns="image_id=image").map == 0
    assert de.evaluate(ground_truth, create_table(text.replace("image", "image_id"))).map == 0


def test_csv_reader_receives_no_python_owned_object(save_csv, monkeypatch):
    """Arrow's threads need the GIL to release one, which hangs the process at exit."""
    handlers, read_csv = [], pyarrow.csv.read_csv

    def record_handler(source, read_options, parse_options, convert_options):
        handlers.append(parse_options.invalid_row_handler)
        return read_csv(source, read_options, parse_options, convert_options)

    def check_ownership(buffer, create_reader=pa.BufferReader):
        assert buffer.is_mutable  # A view of Python's bytes is immutable.
        return create_reader(buffer)

    monkeypatch.setattr(pyarrow.csv, "read_csv", record_handler)
    monkeypatch.setattr(pa, "BufferReader", check_ownership)
    assert list_rows(de.read_ground_truth(save_csv(f"{HEADER}\n{ROW}\n,,\n"))) == EXPECTED
    assert set(handlers) == {None}


@pytest.mark.parametrize("values", [("left", "right"), ("NE", "SW"), (0, 90)])
def test_dir_column_with_directions_is_rejected_until_assigned(create_table, values):
    table = create_table(f"{HEADER},dir\n{ROW},{values[0]}\n{ROW},{values[1]}")
    with pytest.raises(de.InputError, match="a directory or a direction"):
        de.read_ground_truth(table)
    assert len(de.read_ground_truth(table, columns="directory=").images) == 1
    assert len(de.read_ground_truth(table, columns="directory=dir").images) == 2


def test_predicted_class_competes_with_class(create_table):
    table = create_table(f"{HEADER},pred_class,score\n{ROW},cat,0.5\n{ROW},dog,0.5")
    with pytest.raises(de.InputError, match="do not name the same class"):
        de.read_detections(table)
    assert de.read_detections(table, columns="class=pred_class").classes.names == ("cat", "dog")
    assert de.read_ground_truth(table).classes.names == ("cat",)


def test_predicted_box_competes_with_box(create_table):
    names = "pred_xmin,pred_ymin,pred_xmax,pred_ymax"
    table = create_table(f"{HEADER},{names},score\n{ROW},1,2,30,40,0.5")
    with pytest.raises(de.InputError, match="xmin=pred_xmin,ymin=pred_ymin"):
        de.read_detections(table)


def test_paired_table_gives_each_input_its_own_columns(create_table):
    names = ["label", "x1", "y1", "x2", "y2"]
    header = ",".join(f"{prefix}_{name}" for prefix in ("gt", "pred") for name in names)
    table = create_table(f"image,{header},score\n{ROW},dog,1,2,30,40,0.5")
    assert list_rows(de.read_ground_truth(table)) == EXPECTED
    detections = de.read_detections(table)
    assert (detections.classes.names, detections.boxes.tolist()) == (("dog",), [[1, 2, 30, 40]])


@pytest.mark.parametrize("name", ["network", "backbone", "version", "fold"])
def test_other_detector_columns_are_rejected(save_csv, name):
    table = save_csv(f"{HEADER},score,{name}\n{ROW},0.5,1\n{ROW},0.5,2")
    with pytest.raises(de.InputError, match=f"--where {name}=1"):
        de.read_detections(table)


@pytest.mark.parametrize("header", ["", f"{HEADER}\n"])
@pytest.mark.parametrize("line_end", ["\n", " \r\n"])
def test_space_separated_rows_are_read_with_a_column_list(save_csv, header, line_end):
    table = save_csv(f"{header}a.jpg,cat,10,20,60,70{line_end}".replace(",", " "), "t.txt")
    with pytest.raises(de.InputError, match="List every column"):
        de.read_ground_truth(table)
    assert list_rows(de.read_ground_truth(table, columns=HEADER)) == EXPECTED


def test_table_with_a_row_per_image_is_rejected():
    columns = dict.fromkeys(["class", "xmin", "ymin", "xmax", "ymax"], ((1, 2),))
    with pytest.raises(de.InputError, match="'class' has several values in a row"):
        de.read_ground_truth(pa.table({"image": ["a"]} | columns))


def test_class_indices_that_are_also_digit_names_are_rejected(write):
    names = ["1", "0"]
    ground_truth = de.GroundTruth.from_arrays(["a"], [0], [[10, 10, 60, 60]], names=names)
    rows = "image,class_id,xmin,ymin,xmax,ymax,score\na,0,10,10,60,60,0.9\n"
    path = write({"detections.csv": rows}) / "detections.csv"
    with pytest.raises(de.InputError, match="class 0 may be the index of '1' or the name"):
        de.evaluate(ground_truth, path)
    assert de.evaluate(ground_truth, path, names=names).map == 1
    assert de.evaluate(ground_truth, path, columns="class_name=class_id").map == 0

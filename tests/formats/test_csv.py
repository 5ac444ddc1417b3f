"""CSV as people and spreadsheets save it gives the clean file's rows, or an error."""

import json
from pathlib import Path

import pandas as pd
import pytest

import detection_eval as de
from tests.support.samples import list_rows

HEADER = "image,class,xmin,ymin,xmax,ymax\n"
SEMICOLONS = HEADER.replace(",", ";")
A, B = "a.jpg,cat,10,20,60,70\n", "b.jpg,dog,30,40,50,90\n"
ROWS = [("a", "cat", [10, 20, 60, 70]), ("b", "dog", [30, 40, 50, 90])]


@pytest.fixture
def read_csv(write):
    return lambda text, **options: de.read_ground_truth(write({"t.csv": text}) / "t.csv", **options)


@pytest.mark.parametrize(
    ("column_names", "fields"),
    [
        ("x,y,w,h", "10,20,50,50"),
        ("x,y,bbox_width,bbox_height", "10,20,50,50"),
        ("x,y,xmax,ymax", "10,20,60,70"),
        ("x0,y0,x2,y2", "10,20,60,70"),
        ("x_left,y_top,x_right,y_bottom", "10,20,60,70"),
        ("category_id,bbox", '1,"[10, 20, 50, 50]"'),
    ],
)
def test_additional_width_and_height_are_the_image_size(read_csv, column_names, fields):
    ground_truth = read_csv(f"image,width,height,class,{column_names}\na,640,480,cat,{fields}")
    assert (list_rows(ground_truth), ground_truth.images.sizes.tolist()) == (ROWS[:1], [[640, 480]])


@pytest.mark.parametrize(
    ("column_names", "fields"),
    [
        ("width,height,xmin,ymin,x_to,y_to", "96,96,10,20,60,70"),
        ("width,height,xmin,ymin,xmax,lower", "96,96,10,20,60,70"),
        ("width,height,left,top,r,b", "640,480,10,20,60,70"),
        ("width,height,x,y,obj_w,obj_h", "96,96,10,20,50,50"),
        ("w,h,x,y,width,height", "640,480,10,20,50,50"),
    ],
)
def test_image_size_is_not_read_as_box_size(read_csv, column_names, fields):
    with pytest.raises(de.InputError, match="look like the size of the image"):
        read_csv(f"image,class,{column_names}\na,cat,{fields}")


def test_box_size_is_accepted_with_unrelated_columns(read_csv):
    header = "image,class,x,y,width,height"
    assert list_rows(read_csv(f"{header},camera,day\na,cat,10,20,50,50,3,4")) == ROWS[:1]
    assert (
        list_rows(read_csv(f"{header},x_m,y_m\na,cat,10,20,50,50,3,4\nb,dog,30,40,20,50,3,4"))
        == ROWS
    )
    assert read_csv(f"{header},w,h\na,cat,10,20,50,50,50,50").images.sizes is None


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}{A}# c.jpg,cat,1,2,3,4\n{B}",
        f'{HEADER}{A}#"c.jpg",cat,1,2,3,4\n  # checked,"so far\n{B}',
        f",{HEADER}0,{A}# 1,c.jpg,cat,1,2,3,4\n2,{B}",
        f"{HEADER}{A[:-1]},\n{B[:-1]},\n",
        f"{HEADER}{A[:-1]},,\n{B}",
        f"{HEADER[:-1]},\n{A}{B}",
        f"{HEADER[:-1]},note\n{A[:-1]},,\n{B[:-1]},old,\n",
        f"{HEADER}{A}{HEADER}{B}",
        f"\ufeff{HEADER}{A}\ufeff{HEADER}{B}".replace("\n", "\r\n"),
        f'{HEADER}"a.jpg", "cat", 10, 20, 60, 70\n{B}',
        f'{HEADER[:-1]},note\n{A[:-1]},"one\n#two"\n{B[:-1]},a 5" gap\n',
        f"{HEADER[:-1]},mask\n{A[:-1]},{'1 ' * 70_000}\n# next\n{B[:-1]},\n",
    ],
    ids=lambda text: text[25:90],
)
def test_irregular_rows_are_read(read_csv, text):
    ground_truth = read_csv(text)
    assert (list_rows(ground_truth), ground_truth.images.ids) == (ROWS, ("a", "b"))


def test_names_may_start_with_a_hash(read_csv):
    assert read_csv(f'{HEADER}{A}"#1.jpg",cat,1,2,3,4').images.ids == ("a", "#1")
    assert read_csv(f"{HEADER}#{A}#{B}").images.ids == ("#a", "#b")


@pytest.mark.parametrize(
    "row",
    [
        *(f"c.jpg{f',{text}' * 5}" for text in ("NA", "NaN", "null", "None", "#N/A", "<NA>", "-")),
        "c.jpg,,nan,nan,nan,nan",
        "c.jpg,background,,,,",
        "c.jpg,No finding,NaN,NaN,NaN,NaN",
        "c.jpg,",
        "c.jpg",
    ],
)
def test_row_without_a_box_declares_an_image(read_csv, row):
    ground_truth = read_csv(f"{HEADER}{A}{B}{row}\n")
    assert (list_rows(ground_truth), ground_truth.images.ids, len(ground_truth.classes)) == (
        ROWS,
        ("a", "b", "c"),
        2,
    )


def test_class_and_image_may_be_named_like_null(read_csv):
    ground_truth = read_csv(f"{HEADER[:-1]},difficult\nNA,NA,1,2,3,4,NA\nnull,NA,NA,NA,NA,NA,NA")
    assert (list_rows(ground_truth), ground_truth.images.ids) == (
        [("NA", "NA", [1, 2, 3, 4])],
        ("NA", "null"),
    )


@pytest.mark.parametrize(("nine", "ten"), [("9.0", "10.0"), ("9", "10.0"), (f"{9:.18e}", "10")])
def test_ids_written_as_floats_become_integers(read_csv, nine, ten):
    ground_truth = read_csv(f"{HEADER}{ten},{ten},1,2,3,4\n{nine},{nine},1,2,3,4")
    assert (ground_truth.images.ids, ground_truth.classes.names) == (("10", "9"), ("9", "10"))


def test_stems_that_look_like_floats_stay_text(read_csv, write):
    ground_truth = read_csv(f"{HEADER}1.0,cat,1,2,3,4\n1.5,cat,1,2,3,4")
    detections = write({"d.csv": f"{HEADER[:-1]},score\n1.0,cat,1,2,3,4,1"}) / "d.csv"
    assert list_rows(de.read_detections(detections, ground_truth)) == [("1.0", "cat", [1, 2, 3, 4])]


@pytest.mark.parametrize(
    ("text", "box"),
    [
        (f"{SEMICOLONS}a;cat;0,912;20;123,456;70", [0.912, 20, 123.456, 70]),
        (f"{SEMICOLONS}a;cat;10,000;20,125;123,456;70,000", [10, 20.125, 123.456, 70]),
        (f"{SEMICOLONS}a;cat;1,234;2;3,5;4", [1.234, 2, 3.5, 4]),
        (f"{SEMICOLONS}a;cat;1,5;2;1.234,5;4", [1.5, 2, 1234.5, 4]),
        (f'{HEADER}a,cat,"1,234","2,5",3,4', [1.234, 2.5, 3, 4]),
        (f'{HEADER}a,cat,1.5,2,"1,234.5",4', [1.5, 2, 1234.5, 4]),
    ],
)
def test_decimal_separator_is_inferred_from_all_columns(read_csv, text, box):
    assert list_rows(read_csv(text)) == [("a", "cat", box)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}{A}#{A}", "line 3: .* a comment or"),
        (f"{HEADER}{A}#1.jpg,cat,1,2,3,4", "line 3: .* a comment or"),
        (f"{HEADER}{A}#{B}", "line 3: .* a comment or"),
        (f"{HEADER}1.jpg,cat,1,2,3,4\n#2.jpg,cat,1,2,3,4", "line 3: .* a comment or"),
        (f"{HEADER}# old\n{A}{HEADER}a,cat,1,x,3,4", "line 5: ymin is 'x'"),
        (f"{HEADER}{A}class,image,xmin,ymin,xmax,ymax\n", "line 3: xmin is 'xmin'"),
        (f'{HEADER}"{A}"{B}', "line 2: a quote"),
        (f'{HEADER[:-1]},note\n{A[:-1]},"dim\n{B[:-1]},\n', "line 2: a quote"),
        (f"{HEADER[:-1]},note\n{A[:-1]},\nb,cat,1,5,2,3,4,\n", "line 3: .* 8 fields"),
        (f"{HEADER}{A}b.jpg,cat,1,2,3", "line 3: .* 5 fields"),
        (f"{HEADER}{A}b.jpg,cat,NA,NA,NA,NA", "line 3: xmin is 'NA'"),
        (f"{HEADER}1.23457E+11,cat,1,2,3,4", "line 2: .* spreadsheet"),
        (f"{SEMICOLONS}a;cat;900;20;1,234;70", "line 2: xmax is '1,234', .* thousands"),
        (f"{SEMICOLONS}a;cat;0,5;20;1.234;70", "line 2: xmax is '1.234', .* thousands"),
        (f"{SEMICOLONS}a;cat;0.5;20;12,345;70", "line 2: xmax is '12,345', .* thousands"),
    ],
)
def test_ambiguous_rows_are_rejected(read_csv, text, message):
    with pytest.raises(de.InputError, match=message):
        read_csv(text)


def test_alignment_error_names_the_image_instead_of_a_row(read_csv):
    ground_truth = read_csv(f"{HEADER}a,cat,.1,.2,.3,.4", box_format="rel-xyxy")
    with pytest.raises(de.InputError, match=r"t\.csv, box 1 of image 'a': "):
        de.evaluate(ground_truth, de.Detections.from_arrays(["a"], ["cat"], [[1, 2, 30, 40]], [1]))


def test_python_objects_in_a_data_frame_become_text():
    frame = pd.DataFrame(
        [[Path("a.jpg"), "cat", 1, 2, 3, 4], [7, 5, 1, 2, 3, 4], ["c", *[None] * 5]],
        columns=HEADER.strip().split(","),
    )
    ground_truth = de.read_ground_truth(frame)
    assert (ground_truth.images.ids, ground_truth.classes.names) == (("a", "7", "c"), ("5", "cat"))


def align_image_keys(read_csv, write, ground_truth_keys, detection_keys):
    ground_truth = read_csv(HEADER + "".join(f"{name},1,1,2,3,4\n" for name in ground_truth_keys))
    detections = [
        {"image_id": i, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1} for i in detection_keys
    ]
    return de.read_detections(
        write({"d.json": json.dumps(detections)}) / "d.json", ground_truth
    ).image.tolist()


CAMERAS = ["set/one/1.jpg", "set/two/1.jpg", "set/two/2.jpg"]


@pytest.mark.parametrize(
    ("ground_truth_keys", "detection_keys", "expected"),
    [
        (["0009", "0010", "x"], [10, "x", 9], [1, 2, 0]),
        (CAMERAS, ["/data/two/1.jpg", "/data/one/1.jpg", "/data/two/2.jpg"], [1, 0, 2]),
        (CAMERAS, ["two/1", "one/1", "two/2"], [1, 0, 2]),
        (CAMERAS, ["C:\\set\\two\\1.png"], [1]),
        (["1.jpg", "sub/1.jpg"], ["/data/sub/1.jpg", "/data/1.jpg"], [1, 0]),
        (["x/1.jpg", "x/1.png"], ["/data/x/1.png"], [1]),
        (["images/1.jpg", "images/2.jpg"], ["labels/2"], [1]),
        (["images/1.jpg", "images/sub/2.jpg"], ["labels/sub/2", "labels/1"], [1, 0]),
    ],
)
def test_image_keys_are_aligned(read_csv, write, ground_truth_keys, detection_keys, expected):
    assert align_image_keys(read_csv, write, ground_truth_keys, detection_keys) == expected


@pytest.mark.parametrize(
    ("ground_truth_keys", "detection_keys", "message"),
    [
        (["007"], ["7"], "is not in"),
        (["007", "7"], [7], "ambiguous"),
        (["007.jpg", "7.jpg"], [7], "ambiguous"),
        (CAMERAS, ["run/1.jpg"], "ambiguous"),
        (CAMERAS, ["one/2.jpg"], "is not in"),
    ],
)
def test_unknown_or_ambiguous_image_keys_are_rejected(
    read_csv, write, ground_truth_keys, detection_keys, message
):
    with pytest.raises(de.InputError, match=message):
        align_image_keys(read_csv, write, ground_truth_keys, detection_keys)


def test_integer_ground_truth_ids_match_padded_stems(write):
    ground_truth = {"annotations": [{"image_id": 9, "category_id": 1, "bbox": [1, 2, 2, 2]}]}
    detections = write({"d.csv": f"{HEADER[:-1]},score\n000009,1,1,2,3,4,1"}) / "d.csv"
    assert de.evaluate(ground_truth, detections).map == pytest.approx(1)

"""Ambiguous names and rows, which could silently change a score if misread."""

import json

import pytest
from PIL import Image

import detection_eval as de
from tests.support.samples import format_voc_object, format_voc_xml

OBJECT, DETECTION = "cat 10 10 50 50\n", "cat .9 10 10 50 50\n"


def evaluate_in(root, ground_truth="g", detections="d", **options):
    return de.evaluate(root / ground_truth, root / detections, "voc2012", **options)


def format_coco(files, names, rows):
    return json.dumps({
        "images": [{"id": number, "file_name": name} for number, name in files.items()],
        "categories": [{"id": number, "name": name} for number, name in names.items()],
        "annotations": [
            {"image_id": i, "category_id": c, "bbox": [x, 10, 40, 40]} for i, c, x in rows
        ],
    })  # fmt: skip


@pytest.mark.parametrize("image", ["license_plate_1", "license", "readme", "labels", "classes"])
def test_image_named_like_a_note_is_read(write, image):
    files = {
        "g/a.txt": OBJECT,
        f"g/{image}.txt": OBJECT,
        "d/a.txt": DETECTION,
        "g/README.roboflow.txt": "A set.\n",
    }
    assert evaluate_in(write(files)).map == 0.5
    assert evaluate_in(write({f"d/{image}.txt": DETECTION})).map == 1


def test_numeric_class_names_are_applied_once(write):
    root = write({
        "g.json": format_coco({1: "a.jpg"}, {5: "1", 6: "2", 7: "0"}, [(1, 5, 10), (1, 6, 60)]),
        "d/a.txt": "0 .9 10 10 50 50\n1 .9 60 10 100 50\n",
    })  # fmt: skip
    assert evaluate_in(root, "g.json", names=["1", "2", "0"]).ap == {"1": 1, "2": 1, "0": None}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("comp4_det_test_cat.txt", "2 .9 10 10 50 50\n"),
        ("d.csv", "filename,class,score,xmin,ymin,xmax,ymax\n2,cat,.9,10,10,50,50\n"),
        (
            "d.json",
            '[{"image_id":2,"file_name":"2.jpg","category_id":1,"bbox":[10,10,40,40],"score":1}]',
        ),
    ],
)
def test_file_names_join_before_ids(write, name, content):
    root = write(
        {"g.json": format_coco({1: "2.jpg", 2: "1.jpg"}, {1: "cat"}, [(1, 1, 10)]), name: content}
    )
    assert evaluate_in(root, "g.json", name).map == 1


def test_detections_are_not_split_if_ground_truth_has_no_split(write):
    ground_truth = {"g/a.txt": OBJECT, "g/b.txt": OBJECT}
    assert (
        evaluate_in(
            write({**ground_truth, "d/cam/a.txt": DETECTION, "d/test/b.txt": DETECTION})
        ).map
        == 1
    )
    with pytest.raises(de.InputError, match="splits"):
        evaluate_in(write({"e/train/a.txt": DETECTION, "e/val/b.txt": DETECTION}), detections="e")


@pytest.mark.parametrize(
    "row", ["dog 10 10 5O 5O", "dog NA NA NA NA", "dog 10 20 #N/A #N/A", "cat 10", "cat,,,,"]
)
def test_invalid_first_row_is_not_skipped_as_a_title(write, row):
    with pytest.raises(de.InputError, match=r"a\.txt, line 1"):
        de.read_ground_truth(write({"g/a.txt": f"{row}\n{OBJECT}"}) / "g")


def test_listed_class_name_may_start_with_a_number(write):
    root = write({"g/classes.txt": "0 star\n1 star\n", "g/a.txt": "0 .3 .3 .2 .2\n1 .7 .7 .2 .2\n"})
    assert de.read_ground_truth(root / "g").classes.names == ("0 star", "1 star")


def test_closed_polygons_are_not_read_as_keypoints(write):
    root = write({f"g/{n}.txt": "0 .4 .4 .6 .4 .6 .6 .4 .6 .4 .4\n" for n in range(6)})
    assert de.read_ground_truth(root / "g").boxes[0] == pytest.approx([0.4, 0.4, 0.6, 0.6])


@pytest.mark.parametrize("name", ["#1", '12" pipe', "a;b", "a|b", "tench, Tinca"])
def test_class_name_may_contain_punctuation(write, name):
    root = write({"g/a.txt": f"# notes\n{name} 10 10 50 50\n{name} 60 60 90 90 difficult\n"})
    ground_truth = de.read_ground_truth(root / "g")
    assert (ground_truth.classes.names, ground_truth.difficult.tolist()) == ((name,), [False, True])


def test_image_size_is_not_taken_from_another_directory(write):
    root = write(
        {"g/one/a.txt": "0 .3 .3 .2 .2\n", "g/two/a.txt": "0 .3 .3 .2 .2\n", "i/one/x": ""}
    )
    Image.new("RGB", (100, 100)).save(root / "i/one/a.jpg")
    write({"d/two/a.txt": "0 .9 20 20 40 40\n"})
    with pytest.raises(de.InputError, match="two/a"):
        evaluate_in(root, images=root / "i")


def test_listed_image_may_start_with_a_hash(write):
    xml, row = format_voc_xml(format_voc_object("cat", [10, 10, 50, 50])), "0 .5 .5 .2 .2"
    root = write({
        **{f"voc/Annotations/{name}.xml": xml for name in ("#1", "# 2", "a", "b")},
        "voc/ImageSets/Main/test.txt": "# A comment\n#1\n# 2.jpg\na\n#b\n#JPEGImages/b.jpg\n",
        **{f"yolo/{name}.txt": row for name in ("#1", "a", "b")},
        "yolo/data.yaml": "val: val.txt\nnames: [cat]",
        "yolo/val.txt": "# A comment\n#1.jpg\na.jpg\n#./b.jpg\n",
    })  # fmt: skip
    assert de.read_ground_truth(root / "voc").images.ids == ("# 2", "#1", "a")
    assert de.read_ground_truth(root / "yolo").images.ids == ("#1", "a")


def test_image_named_like_a_class_is_matched_by_file_name(write):
    ground_truth = format_coco({1: "pets/cat.jpg"}, {1: "cat"}, [(1, 1, 10)])
    assert evaluate_in(write({"g.json": ground_truth, "d/cat.txt": DETECTION}), "g.json").map == 1


# Boxes in cxcywh, of which the last extends beyond the image, as unclipped detections do.
CENTER_BOXES = [".3 .3 .2 .2", ".6 .7 .1 .3", ".5 .8 .2 .2", ".4 .4 .3 .3", ".95 .5 .2 .2"]


@pytest.mark.parametrize(("name", "key"), [("a", "cat"), ("a", "0"), ("comp4_det_test_cat", "a")])
def test_trailing_score_is_not_read_as_a_coordinate(write, name, key):
    root = write({f"last/{name}.txt": "".join(f"{key} {box} .9\n" for box in CENTER_BOXES)})
    with pytest.raises(de.InputError, match=r"line 1: .*score may be last"):
        de.read_detections(root / "last", box_format="rel-cxcywh")
    write({f"first/{name}.txt": "".join(f"{key} .99 {box}\n" for box in CENTER_BOXES)})
    detections = de.read_detections(root / "first", box_format="rel-cxcywh")
    assert (detections.score.tolist(), detections.warnings) == ([0.99] * 5, ())


@pytest.mark.parametrize(
    ("row", "box_format", "first", "last"),
    [
        ("cat .6 .5 .4 .2 .3", "rel-cxcywh", 0.6, 0.3),
        ("0 .6 .5 .4 .2 .3", "rel-cxcywh", 0.6, 0.3),
    ],
)
def test_score_that_fits_either_end_is_rejected(write, row, box_format, first, last):
    root = write({"a.txt": row})
    with pytest.raises(de.InputError, match=r"first and .* last.*--format yolo.*--format text"):
        de.read_detections(root, box_format=box_format)
    for format_name, expected in (("text", first), ("yolo", last)):
        assert de.read_detections(root, format=format_name, box_format=box_format).score == expected


def test_percentages_that_fit_either_end_are_rejected(write):
    root = write({"either/a.txt": "cat 10 20 50 60 90", "first/a.txt": "cat 85 20 50 60 90"})
    with pytest.raises(de.InputError, match=r"move the score before the box.*--format text"):
        de.read_detections(root / "either")
    assert de.read_detections(root / "either", format="text").score == 10
    assert de.read_detections(root / "first").score == 85  # As a box, 85 20 50 60 is inverted.


def test_devkit_file_name_fixes_the_score_position(write):
    root = write({"comp4_det_test_cat.txt": "a .6 .5 .4 .2 .3"})
    assert de.read_detections(root, box_format="rel-cxcywh").score == 0.6


@pytest.mark.parametrize("key", ["cat", "0"])
def test_rows_against_yolo_labels_have_the_score_last(write, key):
    root = write({"g/a.txt": "0 .6 .5 .4 .2", "g/classes.txt": "cat"})
    write({"d/a.txt": f"{key} .6 .5 .4 .2 .3"})
    assert de.evaluate(root / "g", root / "d").map == pytest.approx(1)


@pytest.mark.parametrize("file_count", [5, 200])
@pytest.mark.parametrize(
    ("read", "valid_row", "invalid_row", "unit"),
    [
        (de.read_ground_truth, "0 .5 .5 .2 .2", "0 120 80 40 30", "like pixels"),
        (de.read_ground_truth, "cat 10 10 50 50", "cat .1 .1 .5 .5", "normalized"),
        (de.read_detections, "0 .5 .5 .2 .2 .9", "0 120 80 40 30 .9", "like pixels"),
        (de.read_detections, "cat .9 10 10 50 50", "cat .9 .1 .1 .5 .5", "normalized"),
    ],
)
def test_file_with_other_units_is_rejected(write, file_count, read, valid_row, invalid_row, unit):
    root = write({f"{n}.txt": valid_row for n in range(file_count)} | {"z.txt": invalid_row})
    with pytest.raises(de.InputError, match=rf"z\.txt, line 1: .* looks {unit}"):
        read(root)


def test_single_outlier_detection_is_not_a_unit_mismatch(write):
    root = write(
        {"pixels/a.txt": DETECTION + "cat .1 0 0 .4 .7\n", "pixels/b.txt": "cat .1 0 0 0 0"}
    )
    write({"yolo/a.txt": "0 .5 .5 .2 .2 .9\n0 .5 .5 3.1 .9 .01\n"})
    assert len(de.read_detections(root / "pixels")) == 3
    assert len(de.read_detections(root / "yolo", format="yolo")) == 2

"""The text, KITTI, VOC and devkit readers."""

import pytest

import detection_eval as de
from tests.support.samples import (
    create_sized_ground_truth,
    format_voc_object,
    format_voc_xml,
    list_rows,
)

BOX = [1, 2, 30, 40]


def test_voc_reads_direct_children_and_the_stem(write):
    head = "<part><name>head</name><bndbox><xmin>5</xmin></bndbox></part>"
    body = "<filename>stale.jpg</filename>" + format_voc_object("cat", BOX, head)
    body += format_voc_object("dog", [1.5, 2, 3, 4], "<difficult>1</difficult>")
    ground_truth = de.read_ground_truth(write({"007.xml": format_voc_xml(body)}))
    assert list_rows(ground_truth) == [("007", "cat", BOX), ("007", "dog", [1.5, 2, 3, 4])]
    assert ground_truth.difficult.tolist() == [False, True]
    assert (ground_truth.images.sizes.tolist(), ground_truth.default_protocol) == (
        [[200, 100]],
        "voc2012",
    )


def test_voc_accepts_uppercase_tags_and_decimal_commas(write):
    text = format_voc_xml(format_voc_object("cat", ["1,5", 2, 30, 40])).upper()
    assert list_rows(de.read_ground_truth(write({"a.xml": text}))) == [
        ("a", "CAT", [1.5, 2, 30, 40])
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            format_voc_xml(format_voc_object("cat", [1, 2, "x", 4])),
            r"a\.xml, line 3: <bndbox/xmax> is 'x'",
        ),
        (format_voc_xml(format_voc_object("", BOX)), "line 3: the object has no <name>"),
        (
            format_voc_xml(format_voc_object("cat", BOX, "<difficult>2</difficult>")),
            "<difficult> is '2'",
        ),
        (format_voc_xml(format_voc_object("cat", [30, 2, 1, 40])), "line 3: the box is inverted"),
        (
            format_voc_xml("<objects>" + format_voc_object("cat", BOX) + "</objects>"),
            "not in an <object>",
        ),
        (
            '<!DOCTYPE a [<!ENTITY e "cat">]>' + format_voc_xml(format_voc_object("&e;", BOX)),
            "entities",
        ),
        ("<annotation>", "not valid XML"),
    ],
)
def test_voc_rejects_invalid_file(write, text, message):
    with pytest.raises(de.InputError, match=message):
        de.read_ground_truth(write({"a.xml": text}))


def test_text_reads_names_with_spaces_and_difficult_flag(write):
    ground_truth = de.read_ground_truth(
        write({"cam.1.txt": "traffic light 1 2 30 40 difficult\ncat 1 2 30 40"})
    )
    assert list_rows(ground_truth) == [("cam.1", "traffic light", BOX), ("cam.1", "cat", BOX)]
    assert ground_truth.difficult.tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat .9 1 2 30 40\ncat .9 1 2 30", r"a\.txt, line 2: .* 5 of the 6 fields"),
        ("cat nan 1 2 30 40", "score is NaN"),
        ("cat .9 30 40 10 10", "--box-format"),
        ("cat 10 20 30 40 .9", "last column looks like the scores"),
        ("cat .9 .1 .1 .5 .5", "normalized"),
        ("cat .9 1 2 1,030 40", "thousands"),
        ("class score x y w h\ncat .9 1 2 30 40", "the header is"),
        (b"caf\xe9 .9 1 2 30 40", "not UTF-8"),
    ],
)
def test_text_rejects_invalid_file(write, text, message):
    with pytest.raises(de.InputError, match=message):
        de.read_detections(write({"a.txt": text}), create_sized_ground_truth())


def test_devkit_selects_run_of_ground_truth_split(write):
    root = write({
        "Annotations/a.xml": format_voc_xml(format_voc_object("train", BOX)),
        "ImageSets/Main/val.txt": "a\n",
        "results/VOC2007/Main/comp4_det_val_train.txt": "a 0.5 1 2 30 40",
        "results/VOC2007/Main/comp4_det_test_train.txt": "z 0.5 1 2 30 40",
        "bare/train.txt": "a 0.5 1 2 30 40",
    })  # fmt: skip
    assert de.evaluate(root, root / "results").map == de.evaluate(root, root / "bare").map == 1
    with pytest.raises(de.InputError, match="several runs"):
        de.read_detections(root / "results")


def test_kitti_dontcare_is_an_ignore_region(write):
    rest = "1 1 2 3 1 9 0.1"
    text = f"Car 0 0 -1.5 1 2 30 40 {rest}\nDontCare -1 -1 -10 5 5 9 9 {rest}\n"
    ground_truth = de.read_ground_truth(
        write({"training/label_2/000001.txt": text, "testing/image_2/1.png": ""})
    )
    assert (list_rows(ground_truth), ground_truth.classes.names) == (
        [("000001", "Car", BOX)],
        ("Car",),
    )
    assert ground_truth.ignore_regions.boxes.tolist() == [[5, 5, 9, 9]]


@pytest.mark.parametrize("tag", ["object", "Object"])
@pytest.mark.parametrize("wrapper", ["{}", "<part>{}</part>", "<children>{}</children>"])
def test_voc_rejects_nested_object(write, tag, wrapper):
    inner = "\n" + format_voc_object("dog", BOX).replace("object", tag)
    files = {
        "a.xml": format_voc_xml(""),
        "b.xml": format_voc_xml(format_voc_object("cat", BOX, wrapper.format(inner))),
    }
    with pytest.raises(de.InputError, match=r"b\.xml, line 4: this <object> lies inside"):
        de.read_ground_truth(write(files))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (
            format_voc_xml(format_voc_object("cat", BOX) + format_voc_object("cat", [9, 2, 1, 4])),
            "line 4: the box is",
        ),
        (format_voc_xml(format_voc_object("cat", [1, 2, "x", 4])), "line 3: <bndbox/xmax>"),
        (format_voc_xml("") + "text", "line 3: not valid XML"),
        (format_voc_xml("") * 2, "line 3: not valid XML"),
        ("", "line 1: not valid XML"),
    ],
)
def test_voc_error_names_file_and_line_within_a_batch(write, second, message):
    valid_xml = format_voc_xml(format_voc_object("cat", BOX))
    with pytest.raises(de.InputError, match=rf"b\.xml, {message}"):
        de.read_ground_truth(write({"a.xml": valid_xml, "b.xml": second, "c.xml": valid_xml}))


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16"])
def test_voc_decodes_each_file_with_its_declared_encoding(write, encoding):
    text = format_voc_xml(format_voc_object("Ã©", BOX))  # In Latin-1, these bytes are UTF-8 too.
    declared = f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'.encode(encoding)
    ground_truth = de.read_ground_truth(write({"a.xml": text, "b.xml": declared}))
    assert (ground_truth.classes.names, len(ground_truth)) == (("Ã©",), 2)


@pytest.mark.parametrize("requested", [None, "val", "VAL"])
@pytest.mark.parametrize("list_name", ["val.txt", "Val.TXT"])
def test_voc_split_is_case_insensitive(write, requested, list_name):
    xml = format_voc_xml(format_voc_object("cat", BOX))
    root = write({
        **{f"Annotations/{name}.xml": xml for name in "az"},
        f"ImageSets/Main/{list_name}": "a\n",
        "ImageSets/Main/train.txt": "z\n",
        "results/comp4_det_val_cat.txt": "a 0.5 1 2 30 40",
        "results/comp4_det_train_cat.txt": "z 0.5 1 2 30 40",
    })  # fmt: skip
    result = de.evaluate(root, root / "results", split=requested)
    assert (result.images, result.map) == (1, 1)

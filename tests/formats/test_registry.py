"""The list of formats, format detection, and the choice of a split."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

import detection_eval as de
from detection_eval.formats.registry import FORMATS
from tests.conftest import ROOT
from tests.support.samples import create_files, format_voc_object, format_voc_xml


def format_coco(image):
    return json.dumps({"images": [{"id": image}], "annotations": [], "categories": []})


def format_table(image):
    return f"image,class,xmin,ymin,xmax,ymax\n{image},cat,1,2,30,40"


XML, TEXT, YOLO = (
    format_voc_xml(format_voc_object("cat", [1, 2, 30, 40])),
    "cat 1 2 30 40",
    "0 .5 .5 .2 .2",
)
# In each, image t is for training and image v for validation.
DIRECTORY_STRUCTURES = {
    "COCO root": {
        "annotations/instances_train2017.json": format_coco("t"),
        "annotations/instances_val2017.json": format_coco("v"),
        "annotations/captions_val2017.json": format_coco("x"),
        "annotations/image_info_test2017.json": format_coco("x"),
        "val2017/v.jpg": "",
    },
    "Roboflow COCO": {
        "train/_annotations.coco.json": format_coco("t"),
        "valid/_annotations.coco.json": format_coco("v"),
        "README.roboflow.txt": "Exported",
    },
    "Roboflow CSV": {
        "train/_annotations.csv": format_table("t"),
        "valid/_annotations.csv": format_table("v"),
    },
    "CSV files": {
        "train_labels.csv": format_table("t"),
        "val_labels.csv": format_table("v"),
        "log.csv": "a,b",
    },
    "CSV column": {"all.csv": "image,class,x,y,w,h,split\nt,a,1,2,3,4,train\nv,a,1,2,3,4,val"},
    "XML directories": {"train/t.xml": XML, "val/v.xml": XML, "test/x.jpg": ""},
    "text directories": {"Train/t.txt": TEXT, "Validation/v.txt": TEXT},
    "labels/split": {"labels/train/t.txt": YOLO, "labels/val/v.txt": YOLO, "todo.txt": "x y"},
    "split/labels": {"train/labels/t.txt": YOLO, "valid/labels/v.txt": YOLO},
    "VOCdevkit": {
        "VOCdevkit/VOC2012/Annotations/t.xml": XML,
        "VOCdevkit/VOC2012/Annotations/v.xml": XML,
        "VOCdevkit/VOC2012/ImageSets/Main/train.txt": "t",
        "VOCdevkit/VOC2012/ImageSets/Main/val.txt": "v",
        "VOCdevkit/VOC2012/ImageSets/Main/cat_val.txt": "v 1",
        "VOCdevkit/VOCcode/a.m": "",
    },
}


@pytest.mark.parametrize("structure", DIRECTORY_STRUCTURES)
def test_split_defaults_to_validation_and_can_be_selected(write, structure):
    root = write(DIRECTORY_STRUCTURES[structure])
    ground_truth = de.read_ground_truth(root)
    assert ground_truth.images.ids == ("v",)
    assert ground_truth.split.lower().startswith("val")
    assert de.read_ground_truth(root, split="train").images.ids == ("t",)
    with pytest.raises(de.InputError, match="no split 'other'"):
        de.read_ground_truth(root, split="other")


def test_detections_use_the_ground_truth_split(write):
    root = write({"gt/train/t.txt": TEXT, "gt/val/v.txt": TEXT})
    write({"pred/train/t.txt": "cat .5 1 2 30 40", "pred/val/v.txt": "cat .5 50 50 90 90"})
    assert [
        de.evaluate(root / "gt", root / "pred", split=name).map for name in ("train", None)
    ] == [1, 0]


def test_train_directory_next_to_class_directories_is_a_class(write):
    ground_truth = de.read_ground_truth(write({"cat/a.xml": XML, "train/b.xml": XML}))
    assert (ground_truth.images.ids, ground_truth.split) == (("a", "b"), None)


def test_content_determines_format_despite_suffix(write):
    root = write({"labels.dat": format_coco("a"), "boxes.txt": format_table("a")})
    for name in ("labels.dat", "boxes.txt"):
        assert de.read_ground_truth(root / name).images.ids == ("a",)


def test_dota_results_may_be_named_after_classes(write):
    corners = "10 0 20 10 10 20 0 10"
    root = write(
        {"val/labelTxt/a.txt": f"gsd:1\n{corners} ship 0", "run/ship.txt": f"a .5 {corners}"}
    )
    result = de.evaluate(root / "val", root / "run")
    assert (result.protocol.name, result.map) == ("dota", pytest.approx(1))


def test_empty_labels_directory_has_no_detections(write):
    root = write({"gt/a.txt": TEXT, "pred/labels/.keep": "", "pred/args.yaml": ""})
    assert de.evaluate(root / "gt", root / "pred").map == 0


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": ""}, "found no labels"),
        ({"a.json": format_coco("a"), "b.json": format_coco("b")}, "several .json files"),
        ({"VOC2007/Annotations/a.xml": XML, "VOC2012/Annotations/a.xml": XML}, "several datasets"),
    ],
)
def test_ambiguous_directory_is_rejected(write, files, message):
    with pytest.raises(de.InputError, match=message):
        de.read_ground_truth(write(files))


@pytest.mark.parametrize("format_name", ["voc", "text", "yolo", "labelme"])
def test_each_directory_is_listed_once(write, monkeypatch, format_name):
    root, listing_counts, scandir = (
        write(create_files(format_name, scored=False)),
        Counter(),
        os.scandir,
    )
    monkeypatch.setattr(os, "scandir", lambda path: listing_counts.update([path]) or scandir(path))
    de.read_ground_truth(root)
    assert set(listing_counts.values()) == {1}


@pytest.mark.parametrize("structure", DIRECTORY_STRUCTURES)
def test_split_name_is_case_insensitive(write, structure):
    assert de.read_ground_truth(
        write(DIRECTORY_STRUCTURES[structure]), split="TRAIN"
    ).images.ids == ("t",)


def test_split_selects_directory_of_any_name(write):
    root = write({"Night/n.txt": TEXT, "day/d.txt": TEXT})
    assert de.read_ground_truth(root, split="night").images.ids == ("n",)


def test_format_names_are_unique_and_suffixes_are_lowercase():
    assert len({item.name for item in FORMATS}) == len(FORMATS)
    for item in FORMATS:
        assert item.name == item.name.lower()
        assert all(suffix[0] == "." and suffix.islower() for suffix in item.suffixes)


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [
        (None, set()),
        ("coco", {"msgspec", "coco.reader"}),
        ("labelme", {"msgspec", "labelme.reader"}),
    ],
)
def test_only_the_detected_reader_is_imported(write, format_name, expected):
    script = (
        "import sys, detection_eval.formats.reading as reading\n"
        "for path in sys.argv[1:]: reading.read_ground_truth(path)\n"
        "print(*sys.modules)"
    )
    paths = [write(create_files(format_name, scored=False))] if format_name else []
    command = [sys.executable, "-c", script, *paths]
    modules = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert expected == {
        name.removeprefix("detection_eval.formats.")
        for name in modules
        if name in ("pyarrow", "lxml", "msgspec", "yaml") or name.endswith((".reader", ".writer"))
    }

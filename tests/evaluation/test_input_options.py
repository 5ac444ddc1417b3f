"""Options are typed and documented. Ineffective options and unsupported sources are errors."""

import dataclasses
import gzip
import inspect
import pickle
import re
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest

import detection_eval as de
from detection_eval import plots
from detection_eval.evaluation.inputs import DetectorSource, load_inputs
from detection_eval.evaluation.options import INPUT_OPTIONS, EvaluateOptions, ProtocolOptions
from tests.support.samples import create_files, create_sized_ground_truth

TEXT = {"gt/a.txt": "cat 10 10 50 50", "named/a.txt": "cat .9 10 10 50 50"}
TEXT |= {"numbered/a.txt": "0 .9 10 10 50 50", "xywh/a.txt": "cat .9 10 10 40 40"}


@pytest.mark.parametrize(
    "option",
    [
        {"split": "val"},
        {"format": "text"},
        {"gt_format": "text"},
        {"box_format": "xywh"},
        {"gt_box_format": "xywh"},
        {"columns": "score=p"},
        {"gt_columns": "image=p"},
        {"names": ["cat"]},
        {"gt_names": ["cat"]},
    ],
    ids=lambda option: next(iter(option)),
)
def test_option_for_loaded_tables_is_rejected(write, option):
    root = write(TEXT)
    tables = de.read_ground_truth(root / "gt"), de.read_detections(root / "named")
    with pytest.raises(de.InputError, match=rf"^{next(iter(option))} \(--[a-z-]+\) has no effect"):
        de.evaluate(*tables, **option)


@pytest.mark.parametrize("format_name", ["cvat", "labelme", "label-studio", "kitti"])
@pytest.mark.parametrize("option", [{"box_format": "xywh"}, {"columns": "class=label"}])
def test_option_that_the_format_defines_is_rejected(write, format_name, option):
    with pytest.raises(de.InputError, match=rf"has no effect: .*\({format_name}\)"):
        de.read_ground_truth(write(create_files(format_name, scored=False)), **option)


def test_format_for_a_data_frame_is_rejected():
    frame = pd.DataFrame([["a", "cat", 1, 2, 30, 40]], columns=["image", "class", *"xywh"])
    with pytest.raises(de.InputError, match=r"format \(--format\) has no effect"):
        de.read_ground_truth(frame, format="voc")


def test_names_need_numbered_classes_on_one_side(write):
    root = write(TEXT)
    assert de.evaluate(root / "gt", root / "numbered", names=["cat"]).map == 1
    with pytest.raises(de.InputError, match=r"names .*gt already have.*named already have"):
        de.evaluate(root / "gt", root / "named", names=["cat"])
    with pytest.raises(de.InputError, match=r"^gt_names"):
        de.evaluate(root / "gt", root / "numbered", names=["cat"], gt_names=["cat"])


def test_shared_option_needs_one_detector_that_uses_it(write):
    root = write(TEXT)
    detectors = [root / "named", root / "numbered"]
    loaded = load_inputs(root / "gt", detectors, None, {"names": ["cat"]})
    assert [table.classes.names for table in loaded.detections] == [("cat",), ("cat",)]
    with pytest.raises(de.InputError, match="no detections are given"):
        load_inputs(root / "gt", [], None, {"box_format": "xywh"})


def test_detector_source_overrides_shared_options(write):
    root = write(TEXT)
    detectors = [root / "named", DetectorSource(root / "xywh", {"box_format": "xywh"})]
    loaded = load_inputs(root / "gt", detectors, None, {"box_format": "xyxy"})
    assert [table.boxes.tolist() for table in loaded.detections] == [[[10, 10, 50, 50]]] * 2
    with pytest.raises(de.InputError, match="every detector overrides it"):
        load_inputs(root / "gt", detectors[1:], None, {"box_format": "xyxy"})
    with pytest.raises(de.InputError, match=r"^names"):
        load_inputs(root / "gt", [DetectorSource(root / "named", {"names": ["cat"]})], None, {})


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [("boxformat", "box_format"), ("iou_type", "geometry"), ("interpolation", "scheme")],
)
def test_unknown_keyword_lists_the_choices_and_suggests_the_nearest(keyword, expected):
    pattern = rf"'{keyword}'; choose from .*box_format.*iou.*Did you mean '{expected}'"
    with pytest.raises(de.InputError, match=pattern):
        de.evaluate("gt", "detections", **{keyword: "value"})


def test_protocol_options_are_the_fields_of_protocol():
    fields = {field.name for field in dataclasses.fields(de.Protocol)}
    assert ProtocolOptions.__optional_keys__ == fields


@pytest.mark.parametrize(
    "function",
    [
        *(de.evaluate, de.explain, de.thresholds, de.errors, de.compare, de.interval, de.check),
        *(de.report, plots.save),
    ],
)
def test_signature_and_docstring_list_every_option(function):
    annotation = inspect.signature(function).parameters["options"].annotation
    assert get_args(annotation) == (EvaluateOptions,)
    headers = re.findall(r"^(\w[\w, ]*) : ", function.__doc__, re.MULTILINE)
    assert set(", ".join(headers).split(", ")) >= EvaluateOptions.__optional_keys__


def test_command_line_has_every_input_option(cli):
    flags = set(re.findall(r"^  --([\w-]+)", cli("evaluate", "--help").out, re.MULTILINE))
    assert flags >= {key.replace("_", "-") for key in INPUT_OPTIONS}


@pytest.mark.parametrize("convert", [str, Path, Path("configs").joinpath])
def test_url_is_unsupported(convert):
    url = convert("s3://bucket/boxes.parquet")
    for options in ({}, {"names": url}, {"images": url}):
        with pytest.raises(de.InputError, match=r"URLs \(s3://\) are not supported"):
            de.read_ground_truth(create_sized_ground_truth() if options else url, **options)


UNSUPPORTED = {
    "results.json.gz": gzip.compress(b"[]"),
    "compressed.json": gzip.compress(b"[]"),
    "results.pkl": pickle.dumps([]),
    "book.csv": b"PK\x03\x04\x14\x00",
    "createml.json": '[{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {}}]}]',
    "via.json": '{"a.jpg1": {"filename": "a.jpg", "regions": []}}',
    "lines.json": '{"image_id": 1, "bbox": []}\n{"image_id": 2, "bbox": []}\n',
    "dlib.xml": '<dataset><images><image file="a.jpg"/></images></dataset>',
    "mot.txt": "1,1,912,484,97,109,0,7,1\n2,1,912,484,97,109,0,7,1\n",
    "darknet.txt": "cat: 99%\t(left_x: 10 top_y: 20 width: 30 height: 40)\n",
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_unsupported_format_is_not_a_damaged_file(write, name):
    with pytest.raises(de.InputError, match=f"{name}: unsupported format"):
        de.read_ground_truth(write({name: UNSUPPORTED[name]}) / name)


@pytest.mark.parametrize(("name", "source"), [("boxes.txt", "boxes.txt"), ("d/boxes.csv", "d")])
def test_columns_make_a_file_without_header_a_table(write, name, source):
    path = write({name: "a.jpg,1,2,30,40,cat\n"}) / source
    ground_truth = de.read_ground_truth(path, columns="image,xmin,ymin,xmax,ymax,class")
    assert (ground_truth.images.ids, ground_truth.boxes.tolist()) == (("a",), [[1, 2, 30, 40]])

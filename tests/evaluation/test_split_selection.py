"""The detections select the split. Every image has one object, so mAP is the detected ratio."""

import json

import pandas as pd
import pytest

import detection_eval as de
from detection_eval.evaluation import inputs
from tests.support.samples import encode_image, encode_parquet, format_voc_object, format_voc_xml

XML = format_voc_xml(format_voc_object("cat", [50, 25, 150, 75]))
SPLITS = {"train": "abc", "val": "de", "test": "fg"}
HEADER = "image,class,xmin,ymin,xmax,ymax"


def iterate_images(splits):
    return [(split, image) for split, images in splits.items() for image in images]


def build_voc(splits):
    lists = {f"ImageSets/Main/{split}.txt": "\n".join(images) for split, images in splits.items()}
    return lists | {f"Annotations/{image}.xml": XML for _, image in iterate_images(splits)}


def build_yolo(splits, *, with_images=True):
    files = {"data.yaml": "".join(f"{s}: images/{s}\n" for s in splits) + "names: [cat]"}
    for split, image in iterate_images(splits):
        files[f"labels/{split}/{image}.txt"] = "0 .5 .5 .5 .5"
        files |= {f"images/{split}/{image}.jpg": encode_image()} if with_images else {}
    return files


def build_directories(splits):
    return {f"{split}/{image}.txt": "cat 50 25 150 75" for split, image in iterate_images(splits)}


def build_coco(splits):
    def dump(images):
        box = {"category_id": 1, "bbox": [50, 25, 100, 50]}
        return json.dumps({
            "images": [{"id": n, "file_name": f"{image}.jpg"} for n, image in enumerate(images)],
            "categories": [{"id": 1, "name": "cat"}],
            "annotations": [{"id": n + 1, "image_id": n, **box} for n in range(len(images))],
        })  # fmt: skip

    return {f"annotations/instances_{s}2017.json": dump(images) for s, images in splits.items()}


def build_split_column(splits):
    rows = [f"{image},cat,50,25,150,75,{split}" for split, image in iterate_images(splits)]
    return {"boxes.csv": "\n".join([f"{HEADER},split", *rows])}


def build_parquet_columns(images, **constants):
    constants |= {"class": "cat", "xmin": 50, "ymin": 25, "xmax": 150, "ymax": 75}
    return {"image": list(images)} | {k: [value] * len(images) for k, value in constants.items()}


def build_partitions(splits):
    return {
        f"split={split}/part-0.parquet": encode_parquet(build_parquet_columns(images))
        for split, images in splits.items()
    }


def build_cvat(splits):
    box = '<box label="cat" xtl="50" ytl="25" xbr="150" ybr="75"/>'
    images = [
        f'<image id="{n}" name="{image}.jpg" subset="{split}" width="200" height="100">'
        f"{box}</image>"
        for n, (split, image) in enumerate(iterate_images(splits))
    ]
    return {"annotations.xml": f"<annotations>{''.join(images)}</annotations>"}


BUILDERS = [
    *(build_voc, build_yolo, build_directories, build_coco),
    *(build_split_column, build_partitions, build_cvat),
]


def build_detections(images):
    return pd.DataFrame(build_parquet_columns(images, score=0.9))


def evaluate_images(ground_truth, images, **options):
    result = de.evaluate(ground_truth, build_detections(images), "voc2012", **options)
    return result.split.removesuffix("2017"), result.map


@pytest.mark.parametrize("build", BUILDERS)
def test_detections_select_their_split(write, build):
    root = write(build(SPLITS))
    for split, images in SPLITS.items():
        assert evaluate_images(root, images) == (split, 1)
        assert evaluate_images(root, images[0]) == (split, pytest.approx(1 / len(images)))


@pytest.mark.parametrize("build", BUILDERS)
def test_detections_of_two_splits_are_rejected(write, build):
    with pytest.raises(de.InputError, match=r"None of the splits .* has all detected images"):
        evaluate_images(write(build(SPLITS)), "def")


@pytest.mark.parametrize("build", BUILDERS)
def test_explicit_split_is_never_replaced(write, build):
    with pytest.raises(de.InputError, match="'d' is not in the 'test"):
        evaluate_images(write(build(SPLITS)), "de", split="test")


@pytest.mark.parametrize(("build", "expected"), [(build_yolo, "val"), (build_directories, "test")])
def test_format_default_wins_a_tie(write, build, expected):
    assert evaluate_images(write(build({"train": "ab", "val": "ab", "test": "ab"})), "ab") == (
        expected,
        1,
    )


def test_covered_split_wins_over_default_that_shares_its_file_names(write):
    assert evaluate_images(write(build_yolo({"val": "abcd", "test": "ab"})), "ab") == ("test", 1)


@pytest.mark.parametrize(
    ("name", "row"), [("val/a.txt", "cat .9"), ("comp4_det_val_cat.txt", "a .9")]
)
def test_split_that_the_detections_name_wins_a_tie(write, name, row):
    write(
        {f"gt/{path}": text for path, text in build_directories({"val": "a", "test": "a"}).items()}
    )
    root = write({f"run/{name}": f"{row} 50 25 150 75"})
    assert de.evaluate(root / "gt", root / "run").split == "val"


def test_tie_without_a_default_is_rejected(write):
    root = write(build_voc({"test": "z", "fold1": "ab", "fold2": "ac"}))
    with pytest.raises(de.InputError, match=r"'fold1', 'fold2'.*--split"):
        evaluate_images(root, "a")
    assert evaluate_images(root, "a", split="fold2") == ("fold2", 0.5)


@pytest.mark.parametrize(
    ("images", "expected"), [("a", "train"), ("d", "val"), ("abcde", "trainval")]
)
def test_trainval_is_selected_only_for_both_of_its_parts(write, images, expected):
    assert evaluate_images(write(build_voc(SPLITS | {"trainval": "abcde"})), images)[0] == expected


def test_annotations_directory_respects_sibling_image_sets(write):
    annotations = write(build_voc(SPLITS)) / "Annotations"
    assert de.read_ground_truth(annotations).images.ids == ("f", "g")
    assert evaluate_images(annotations, "de") == ("val", 1)
    assert evaluate_images(annotations, "abcdefg") == ("all", 1)
    with pytest.raises(de.InputError, match="to 'all'"):
        evaluate_images(annotations, "afg")
    assert evaluate_images(annotations, "afg", split="all") == ("all", pytest.approx(3 / 7))


def test_split_without_annotations_is_not_the_default(write):
    root = write(build_voc({"val": "de"}) | {"ImageSets/Main/test.txt": "x\ny"})
    assert de.read_ground_truth(root).split == "val"


def test_error_names_a_split_that_cannot_be_read(write):
    root = write(build_directories(SPLITS) | {"val/e.txt": "cat 50 25 150 x"})
    with pytest.raises(de.InputError, match=r"Split 'val' failed: .*e\.txt, line 1"):
        evaluate_images(root, "de")


def test_detectors_must_agree_on_the_split(write):
    root = write(build_voc(SPLITS))
    empty = de.Detections.from_arrays([], [], [], [])
    detectors = [empty, build_detections("de"), build_detections("e")]
    assert inputs.load_inputs(root, detectors, None, {}).ground_truth.split == "val"
    with pytest.raises(de.InputError, match=r"different splits.*fits 'val'.*fits 'test'"):
        inputs.load_inputs(root, [build_detections("de"), build_detections("fg")], None, {})


@pytest.mark.parametrize("split", [None, "val"])
def test_images_of_another_split_are_not_background_images(write, split):
    root = write(build_yolo(SPLITS, with_images=False))
    row = "0 .5 .5 .5 .5 .9"
    write({f"run/{image}.txt": row for image in ("d", "e", "background")})
    assert de.evaluate(root / "data.yaml", root / "run", split=split).images == 3
    write({"run/a.txt": row})
    with pytest.raises(de.InputError, match=r"a\.txt, line 1: image 'a'"):
        de.evaluate(root / "data.yaml", root / "run", split=split)


@pytest.mark.parametrize(
    ("images", "expected"), [("fg", [None]), ("de", [None, "val2017"]), ("f", [None, "val2017"])]
)
def test_training_split_is_not_read_when_another_fits(write, monkeypatch, images, expected):
    requested, read = [], inputs.read_ground_truth_source
    monkeypatch.setattr(
        inputs, "read_ground_truth_source", lambda s, o: requested.append(o.split) or read(s, o)
    )
    evaluate_images(write(build_coco(SPLITS)), images)
    assert requested == expected

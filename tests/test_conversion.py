"""`convert`: round trips through every registered writer, and its warnings."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from yaml import safe_load

import detection_eval as de
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.formats.registry import WRITERS
from tests.support.samples import create_sized_ground_truth, list_rows
from tests.support.synthetic import create_dataset

from .conftest import SHAPES


def add_image_sizes(ground_truth):
    return replace(
        ground_truth,
        images=replace(ground_truth.images, sizes=np.full((len(ground_truth.images), 2), 512.0)),
    )


@pytest.mark.parametrize("target", ["parquet", "csv"])
@pytest.mark.parametrize("seed", range(4))
def test_round_trip_keeps_scores_with_flags_and_ties(tmp_path, target, seed):
    dataset = create_dataset(seed)
    ground_truth, detections = dataset.to_ground_truth(), dataset.to_detections()
    de.convert(ground_truth, detections, output=tmp_path, to=target)
    for protocol in ("voc2007", "coco"):
        expected, actual = (
            de.evaluate(ground_truth, detections, protocol),
            de.evaluate(tmp_path, tmp_path, protocol),
        )
        assert (actual.ap, actual.metrics) == (expected.ap, expected.metrics)


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize("seed", range(3))
def test_round_trip_keeps_scores_without_flags(tmp_path, target, seed):
    dataset = create_dataset(seed, difficult=0, crowd=0, ties=False)
    ground_truth, detections = add_image_sizes(dataset.to_ground_truth()), dataset.to_detections()
    conversion = de.convert(ground_truth, detections, output=tmp_path, to=target)
    actual = de.evaluate(conversion.ground_truth, conversion.detections, "coco")
    assert actual.ap == pytest.approx(de.evaluate(ground_truth, detections, "coco").ap, abs=1e-12)
    assert actual.images == len(dataset.images)


def test_pycocotools_loads_the_coco_files(tmp_path):
    detections = de.Detections.from_arrays(["b"], ["dog"], [[1, 2, 30, 40]], [0.5])
    conversion = de.convert(create_sized_ground_truth(), detections, output=tmp_path, to="coco")
    dataset = COCO(conversion.ground_truth)
    assert dataset.anns[1]["bbox"] == [10, 20, 50, 50]
    result = dataset.loadRes(str(conversion.detections)).anns[1]
    assert dataset.imgs[result["image_id"]] == {
        "id": 2,
        "file_name": "b.jpg",
        "width": 200,
        "height": 100,
    }
    assert (dataset.cats[result["category_id"]]["name"], result["bbox"]) == ("dog", [1, 2, 29, 38])


@pytest.mark.parametrize(
    ("target", "losses"),
    [
        ("parquet", []),
        ("csv", ["default protocol"]),
        ("coco", ["default protocol", "unknown suffix"]),
        ("voc", ["crowds", "annotated areas"]),
        (
            "yolo",
            [
                "difficult flag",
                "crowds",
                "annotated areas",
                "image sizes",
                "default protocol",
                "equal scores",
            ],
        ),
    ],
)
def test_warnings_list_each_loss(tmp_path, target, losses):
    dataset = create_dataset(3, difficult=0.4, crowd=0.4)
    ground_truth = replace(add_image_sizes(dataset.to_ground_truth()), default_protocol="voc2012")
    warnings = de.convert(
        ground_truth, dataset.to_detections(), output=tmp_path, to=target
    ).warnings
    assert len(warnings) == len(losses)
    assert all(loss in warning for loss, warning in zip(losses, warnings, strict=True))


@pytest.mark.parametrize("target", WRITERS)
def test_special_characters_in_names_are_preserved(tmp_path, target):
    names = ["=SUM(A1)", "a/b", 'say "x", <y> & {z}', "no", "猫 30"]
    columns = ["x y", "-1", "é", "c.1", "c.2"], names, [[64, 64, 128, 256]] * 5
    ground_truth, detections = (
        add_image_sizes(de.GroundTruth.from_arrays(*columns)),
        de.Detections.from_arrays(*columns, [0.5] * 5),
    )
    de.convert(ground_truth, detections, output=tmp_path, to=target)
    assert de.evaluate(tmp_path, tmp_path, "coco").ap == pytest.approx(dict.fromkeys(names, 1))
    assert target != "csv" or "'=SUM" in (tmp_path / "ground_truth.csv").read_text("utf-8")


def test_no_file_is_written_outside_output_directory(tmp_path):
    ground_truth = de.GroundTruth.from_arrays(["../../a", "b/a"], ["cat"] * 2, [[1, 2, 30, 40]] * 2)
    with pytest.raises(de.InputError, match="no safe file name"):
        de.convert(ground_truth, output=tmp_path / "x/y", to="voc")
    assert list(tmp_path.iterdir()) == []


def test_only_earlier_parquet_output_is_replaced(write):
    root = write({"out/ground_truth/a.txt": "cat 1 2 30 40"})
    with pytest.raises(de.InputError, match="overwrite the input"):
        de.convert(root / "out/ground_truth", output=root / "out")
    with pytest.raises(de.InputError, match="exists"):
        de.convert(SHAPES, output=root / "out")
    for source in (SHAPES, root / "out/ground_truth"):
        de.convert(source, output=root / "stored")
    assert list_rows(de.read_ground_truth(root / "stored")) == [("a", "cat", [1, 2, 30, 40])]


def test_normalized_boxes_need_sizes_only_for_pixel_formats(write):
    root = write({"labels/a.txt": "3 0.5 0.5 0.25 0.5"})
    for target in ("parquet", "csv", "yolo"):
        de.convert(root / "labels", output=root / target, to=target)
        assert list_rows(de.read_ground_truth(root / target)) == [
            ("a", "3", [0.375, 0.25, 0.625, 0.75])
        ]
    with pytest.raises(de.InputError, match="--images"):
        de.convert(root / "labels", output=root / "coco", to="coco")


def test_convert_command_output_gives_same_evaluation(cli, tmp_path):
    sources = SHAPES, SHAPES / "results/careful"
    conversion = cli("convert", *sources, "-o", tmp_path, "--json").json
    paths = [conversion[role]["path"] for role in ("ground_truth", "detections")]
    assert cli("evaluate", *paths, "--json").json == cli("evaluate", *sources, "--json").json


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize(
    "images",
    [
        ["train/cat", "val/cat"],
        ["set/train/a", "set/val/a"],
        ["labels/a", "test/a"],
        ["val/one/a", "val/two/a"],
        ["images/a", "annotations/a"],
        ["#1", "# 2"],
    ],
)
def test_round_trip_keeps_directories_in_image_names(tmp_path, target, images):
    columns = images, ["cat"] * 2, [[64, 64, 128, 256], [256, 256, 384, 320]]
    ground_truth = add_image_sizes(de.GroundTruth.from_arrays(*columns))
    detections = de.Detections.from_arrays(*columns, [0.9, 0.8])
    conversion = de.convert(ground_truth, detections, output=tmp_path, to=target)
    for sources in ((conversion.ground_truth, conversion.detections), (tmp_path, tmp_path)):
        result = de.evaluate(*sources, "coco")
        assert (result.images, result.map) == (2, pytest.approx(1))


@pytest.mark.parametrize("protocol", ["voc2012", "coco"])
def test_coco_output_keeps_difficult_flags(tmp_path, protocol):
    sources = SHAPES, SHAPES / "results/careful"
    conversion = de.convert(*sources, output=tmp_path, to="coco")
    expected = de.read_ground_truth(SHAPES).difficult
    assert expected.any()
    assert np.array_equal(de.read_ground_truth(conversion.ground_truth).difficult, expected)
    result = de.evaluate(conversion.ground_truth, conversion.detections, protocol)
    assert result.ap == pytest.approx(de.evaluate(*sources, protocol).ap)


def test_coco_file_names_take_the_suffix_of_the_image_file(write):
    root = write({"images/a.png": b"", "images/b.webp": b""})
    ground_truth = add_image_sizes(
        de.GroundTruth.from_arrays(["a", "b"], ["cat"] * 2, [[1, 2, 30, 40]] * 2)
    )
    conversion = de.convert(ground_truth, output=root / "out", to="coco", images=root / "images")
    images = json.loads(conversion.ground_truth.read_text())["images"]
    assert [image["file_name"] for image in images] == ["a.png", "b.webp"]
    assert conversion.warnings == ()


def test_coco_file_names_exist_in_a_voc_root(tmp_path):
    conversion = de.convert(SHAPES, output=tmp_path, to="coco")
    images = json.loads(conversion.ground_truth.read_text())["images"]
    assert [(SHAPES / "JPEGImages" / i["file_name"]).is_file() for i in images] == [True] * 60
    assert not any("suffix" in warning for warning in conversion.warnings)


def test_data_yaml_has_required_splits_and_contiguous_indexes(tmp_path):
    boxes = [[1, 2, 30, 40], [500, 2, 900, 40]]
    ground_truth = add_image_sizes(de.GroundTruth.from_arrays(["a", "b"], [1, 3], boxes))
    conversion = de.convert(ground_truth, output=tmp_path, to="yolo")
    config = safe_load((conversion.ground_truth / "data.yaml").read_text())
    assert (config["train"], config["val"]) == ("images/train", "images/val")
    assert config["names"] == {0: "0", 1: "1", 2: "2", 3: "3"}
    assert "Ultralytics will skip 1 image " in conversion.warnings[-1]


@pytest.mark.parametrize("target", WRITERS)
def test_ignore_flags_and_regions_are_kept_or_reported(tmp_path, target):
    ground_truth = replace(
        add_image_sizes(de.GroundTruth.from_arrays(["a", "a"], ["cat"] * 2, [[1, 2, 30, 40]] * 2)),
        ignore=np.array([False, True]),
        ignore_regions=IgnoreRegions(np.array([0]), np.array([[50.0, 50, 90, 90]])),
    )
    conversion = de.convert(ground_truth, output=tmp_path, to=target)
    restored, warnings = (
        de.read_ground_truth(conversion.ground_truth),
        " ".join(conversion.warnings),
    )
    if target in ("parquet", "coco"):
        assert restored.ignore.tolist() == [False, True]
    assert ("ignore flag of 1 object" in warnings) == (restored.ignore is None)
    assert ("1 ignore region" in warnings) == (restored.ignore_regions is None)


def test_parquet_output_with_ignore_regions_is_replaced(tmp_path):
    regions = IgnoreRegions(np.array([0]), np.array([[50.0, 50, 90, 90]]))
    de.convert(replace(create_sized_ground_truth(), ignore_regions=regions), output=tmp_path)
    de.convert(create_sized_ground_truth(), output=tmp_path)
    assert de.read_ground_truth(tmp_path).ignore_regions is None


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_data_yaml_never_validates_on_training_images(tmp_path, split):
    ground_truth = replace(create_sized_ground_truth(), split=split)
    output = de.convert(ground_truth, output=tmp_path, to="yolo").ground_truth
    config = safe_load((output / "data.yaml").read_text())
    assert config["train"] != config["val"]
    assert config[split] == f"images/{split}"
    assert len(de.read_ground_truth(output)) == len(ground_truth)


def test_data_yaml_keeps_names_that_resemble_yaml_syntax(tmp_path):
    names = sorted(["null", "~", "1e3", "0x1f", "true", "a: b", "#c", "- d", "*e", "'f", "🐈"])
    boxes = [[1, 2, 30, 40]] * len(names)
    ground_truth = add_image_sizes(de.GroundTruth.from_arrays(["a"] * len(names), names, boxes))
    output = de.convert(ground_truth, output=tmp_path, to="yolo").ground_truth
    assert list(safe_load((output / "data.yaml").read_bytes())["names"].values()) == names
    assert list(de.read_ground_truth(output).classes.names) == names


def test_skipped_masks_are_reported(tmp_path):
    record = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}
    record["segmentation"] = [[0, 0, 9, 0, 9, 9]]
    dataset = {"images": [{"id": 1, "width": 20, "height": 20}], "annotations": [record]}
    (warning,) = de.convert(dataset, [record | {"score": 1}], output=tmp_path / "a").warnings
    assert "do not hold the shapes that accompany the boxes" in warning
    conversion = de.convert(dataset, output=tmp_path / "b", geometry="mask")
    assert conversion.warnings == ()
    assert de.read_ground_truth(conversion.ground_truth).shapes.kind == "mask"


def test_detections_choose_the_split(write):
    row = "0 0.5 0.5 0.25 0.25"
    config = "train: images/train\nval: images/val\nnames: [cat]"
    root = write(
        {
            "data/data.yaml": config,
            "data/labels/train/a.txt": row,
            "data/labels/val/b.txt": row,
            "data/images/train/a.jpg": b"",
            "data/images/val/b.jpg": b"",
            "run/a.txt": f"{row} 0.9",
        }
    )
    conversion = de.convert(root / "data/data.yaml", root / "run", output=root / "out")
    assert de.read_ground_truth(conversion.ground_truth).images.ids == ("a",)

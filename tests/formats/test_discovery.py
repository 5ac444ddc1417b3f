"""Label directories that also contain backups, logs, other formats or images."""

import json

import pytest

import detection_eval as de
from detection_eval.data.alignment import align_tables
from tests.support.samples import (
    create_files,
    create_sized_ground_truth,
    encode_image,
    encode_parquet,
    format_voc_object,
    format_voc_xml,
    list_rows,
)

OBJECT, DETECTION, YOLO = "cat 10 10 50 50\n", "cat .9 10 10 50 50\n", "0 .5 .5 .2 .2\n"
XML = format_voc_xml(format_voc_object("cat", [10, 10, 50, 50]))
LABELME = create_files("labelme", scored=False)["b.json"]
KITTI = "Car 0 0 -1.5 1 2 30 40 1 1 2 3 1 9 0.1\n"
LABEL_FILES = [("txt", OBJECT), ("txt", YOLO), ("txt", KITTI), ("xml", XML), ("json", LABELME)]


@pytest.mark.parametrize(("suffix", "text"), LABEL_FILES)
def test_subdirectory_is_read_whatever_its_name(write, suffix, text):
    names = ["a", "old_camera/a", "old_camera/b", "planes/c"]
    ground_truth = de.read_ground_truth(write({f"labels/{name}.{suffix}": text for name in names}))
    assert (sorted(ground_truth.images.ids), len(ground_truth)) == (names, 4)


def test_repeated_labels_need_detections_in_their_subdirectory(write):
    root = write({"gt/a.txt": OBJECT, "gt/v1/a.txt": OBJECT, "run/a.txt": DETECTION})
    with pytest.raises(de.InputError, match=r"'a' and 'v1/a'.*backup"):
        de.evaluate(root / "gt", root / "run")
    write({"run/v1/a.txt": ""})
    assert de.evaluate(root / "gt", root / "run").map == 0.5


COLUMNS = {"class": ["cat"], "score": [0.9], "x": [10], "y": [10], "w": [40], "h": [40]}
PART_A, PART_B = (encode_parquet({"image": [image], **COLUMNS}) for image in "ab")
RESULTS = json.dumps([{"image_id": "a", "category_id": 0, "bbox": [1, 2, 30, 40], "score": 0.9}])
CLASS_ROW = "a .9 10 10 50 50"


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": DETECTION, "old/a.txt": DETECTION},
        {
            "exp/labels/a.txt": DETECTION,
            "exp2/labels/a.txt": DETECTION,
            "exp2/labels/b.txt": DETECTION,
        },
        {"comp3_det_test_cat.txt": CLASS_ROW, "comp4_det_test_dog.txt": CLASS_ROW},
        {"one/det_test_cat.txt": CLASS_ROW, "two/det_test_dog.txt": CLASS_ROW},
        {"val.json": RESULTS, "val_v2.json": RESULTS},
        {"detr.json": RESULTS, "labels/a.txt": DETECTION},
        {"yolov5.parquet": PART_A, "yolov8.parquet": PART_A},
        {"yolo/part-0.parquet": PART_A, "detr/part-0.parquet": PART_A},
    ],
)
def test_two_detectors_in_one_directory_are_rejected(write, files):
    root = write({"gt/val/a.txt": OBJECT, "gt/val/b.txt": OBJECT})
    write({f"run/{name}": content for name, content in files.items()})
    with pytest.raises(de.InputError, match=r"two sets|two detectors|several (runs|.json)"):
        de.evaluate(root / "gt", root / "run")


@pytest.mark.parametrize(
    "files",
    [
        {"part-0.parquet": PART_A, "part-1.parquet": PART_A},
        {"monday.parquet": PART_A, "tuesday.parquet": PART_B},
        {"comp4_1a_det_test_cat.txt": CLASS_ROW, "comp4_2b_det_test_dog.txt": CLASS_ROW},
    ],
)
def test_parts_of_one_detector_are_read(write, files):
    assert len(de.read_detections(write(files))) == 2


@pytest.mark.parametrize("name", ["predictions.json", "best_predictions.json"])
def test_run_directory_resolves_to_its_json(write, name):
    root = write({name: RESULTS, "labels/a.txt": YOLO, "args.yaml": "", "BoxPR_curve.png": ""})
    assert de.read_detections(root).source == str(root / name)


@pytest.mark.parametrize("name", ["predictions.json.gz", "results.pkl", "inner/results.json"])
def test_empty_labels_directory_does_not_hide_other_results(write, name):
    root = write({"labels/.keep": "", name: RESULTS})
    with pytest.raises(de.InputError, match=f"{name}.*found nothing, pass .*labels"):
        de.read_detections(root)
    assert len(de.read_detections(root / "labels")) == 0


@pytest.mark.parametrize("prefix", ["# results\n", "image score xmin ymin xmax ymax\n", "\n" * 30])
def test_class_file_is_not_dropped_for_its_name_or_first_line(write, prefix):
    root = write({"gt/a.txt": f"{OBJECT}train 10 10 50 50"})
    write({"run/cat.txt": prefix + CLASS_ROW, "run/train.txt": prefix + CLASS_ROW})
    assert de.evaluate(root / "gt", root / "run").ap == {"cat": 1, "train": 1}


@pytest.mark.parametrize("file_count", [2, 50])
def test_metadata_files_are_skipped_at_any_count(write, file_count):
    write({f"{index}.json": '{"camera": 1}' for index in range(file_count)})
    assert len(de.read_ground_truth(write({"a.txt": OBJECT}))) == 1


@pytest.mark.parametrize(
    "names", [["a", "more/b"], ["young/a", "old/b"], ["one/a", "two/a"], ["a", "gold/b"]]
)
def test_subdirectories_with_other_images_are_read(write, names):
    assert len(de.read_ground_truth(write({f"{name}.txt": OBJECT for name in names}))) == 2


def test_subdirectory_with_image_files_is_not_a_backup(write):
    root = write({"labels/a.txt": YOLO, "labels/old/a.txt": YOLO})
    write({"images/a.jpg": encode_image(), "images/old/a.jpg": encode_image()})
    write({f"run/{name}.txt": "0 .5 .5 .2 .2 .9" for name in ("a", "old/a")})
    result = de.evaluate(root / "labels", root / "run")
    assert (result.images, result.map) == (2, pytest.approx(1))


COCO = json.dumps({"images": [{"id": 1, "file_name": "b.jpg"}], "annotations": []})


@pytest.mark.parametrize(
    ("files", "omitted"),
    [
        ({"a.txt": OBJECT, "b.xml": XML}, "a.txt"),
        ({"a.txt": OBJECT, "c.txt": OBJECT, "b.xml": XML}, "b.xml"),
        ({"a.xml": XML, "b.json": LABELME}, "b.json"),
        ({"a.txt": OBJECT, "rest.json": COCO}, "rest.json"),
        ({"one/a.xml": XML, "one/c.xml": XML, "two/b.txt": OBJECT}, "two/b.txt"),
        (
            {"data.yaml": "val: images\nnames: [a]", "labels/a.txt": YOLO, "labels/b.xml": XML},
            "b.xml",
        ),
    ],
)
def test_labels_in_two_formats_are_rejected(write, files, omitted):
    with pytest.raises(de.InputError, match=f"two formats.*{omitted}.*--gt-format"):
        de.read_ground_truth(write(files))


def test_second_format_is_allowed_if_no_labels_are_omitted(write):
    root = write({"both/a.xml": XML, "both/a.txt": YOLO, "both/b.xml": XML, "both/c.txt": ""})
    assert de.read_ground_truth(root / "both").images.ids == ("a", "b")
    write({"both/d.txt": YOLO})
    assert de.read_ground_truth(root / "both", format="voc").images.ids == ("a", "b")
    write(
        {f"shared/{name}.xml": XML for name in "abc"} | {f"shared/{n}.txt": DETECTION for n in "ab"}
    )
    assert de.evaluate(root / "shared", root / "shared").map == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("prefix", "box"), [("comp4_det_test_", "1 2 30 40"), ("Task1_", "1 2 30 2 30 40 1 40")]
)
def test_bare_class_file_is_read_with_prefixed_files(write, prefix, box):
    root = write({f"{prefix}cat.txt": f"a .9 {box}", "dog.txt": f"b .9 {box}", "log.txt": "Done"})
    detections = de.read_detections(root, create_sized_ground_truth())
    assert list_rows(detections) == [("a", "cat", [1, 2, 30, 40]), ("b", "dog", [1, 2, 30, 40])]
    with pytest.raises(de.InputError, match="same class"):
        de.read_detections(write({"cat.txt": f"a .9 {box}"}), create_sized_ground_truth())


RUN_METADATA = {
    "results.csv": "image,class,confidence\na.jpg,cat,0.9\n",
    "stats.txt": "0 0.5 0.6 0.7 0.8 0.9\n",
    "per_class.txt": "all 128 929 0.71 0.63 0.72 0.48\n",
    "notes.txt": "",
    "errors.json": "[]",
}


@pytest.mark.parametrize("file_name", RUN_METADATA)
def test_run_metadata_does_not_hide_labels(write, file_name):
    root = write({f"{role}/{file_name}": RUN_METADATA[file_name] for role in ("gt", "run")})
    write({"gt/labels/a.txt": YOLO, "run/labels/a.txt": "0 .5 .5 .2 .2 .9"})
    result = de.evaluate(root / "gt", root / "run")
    assert (result.images, result.map) == (1, pytest.approx(1))


@pytest.mark.parametrize("prefix", ["", "data_object_label_2/"])
def test_kitti_download_is_read_from_its_root(write, prefix):
    calibration = "P0:" + " 7.07e+02" * 12
    root = write({
        f"{prefix}training/label_2/000001.txt": KITTI,
        "training/image_2/000001.png": encode_image(kind="PNG"),
        "training/calib/000001.txt": calibration,
        "testing/calib/000001.txt": calibration,
        "testing/image_2/000001.png": "",
        "devkit/mapping/train_rand.txt": "7282,6221,1,9,44,12\n",
        "ImageSets/val.txt": "000001\n",
    })  # fmt: skip
    assert list_rows(de.read_ground_truth(root)) == [("000001", "Car", [1, 2, 30, 40])]


UNSIZED = format_voc_xml(format_voc_object("cat", [50, 25, 100, 50]), (0, 0))


@pytest.mark.parametrize(
    ("labels", "text", "images", "source"),
    [
        ("gt/a.xml", UNSIZED, "gt", "gt"),
        ("gt/a.txt", "cat 50 25 100 50", "gt", "gt"),
        ("gt/Annotations/a.xml", UNSIZED, "gt/JPEGImages", "gt"),
        ("gt/Annotations/a.xml", UNSIZED, "gt/JPEGImages", "gt/Annotations"),
        ("gt/labels/val/a.txt", "cat 50 25 100 50", "gt/images/val", "gt"),
        ("gt/label_2/a.txt", "cat 0 0 0 50 25 100 50 1 1 2 3 1 9 0", "gt/image_2", "gt"),
    ],
)
def test_missing_sizes_are_read_from_nearby_images(write, labels, text, images, source):
    root = write(
        {labels: text, f"{images}/a.jpg": encode_image(), "d/a.txt": "cat .9 .25 .25 .5 .5"}
    )
    ground_truth = de.read_ground_truth(root / source)
    detections = de.read_detections(root / "d", ground_truth, box_format="rel-xyxy")
    assert list_rows(detections) == [("a", "cat", [50, 25, 100, 50])]


def test_normalized_boxes_are_scaled_by_sibling_images(write):
    root = write({"a.txt": "cat .25 .25 .5 .5", "a.png": encode_image(kind="PNG")})
    ground_truth = de.read_ground_truth(root, box_format="rel-xyxy")
    detections = de.Detections.from_arrays(["a"], ["cat"], [[1, 2, 30, 40]], [1])
    assert list_rows(align_tables(ground_truth, detections)[0]) == [("a", "cat", [50, 25, 100, 50])]

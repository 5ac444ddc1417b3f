"""YOLO datasets: directory structures, class names and row types."""

import numpy as np
import pytest

import detection_eval as de
from detection_eval.data import image_files
from detection_eval.data.alignment import align_tables
from tests.support.samples import create_sized_ground_truth, encode_image, format_row, list_rows

ROW = "1 0.75 0.25 0.25 0.25\n"
NORMALIZED, PIXELS = [0.625, 0.125, 0.875, 0.375], [125, 12.5, 175, 37.5]
NAMES = "names: [cat, dog]\n"
NO_DETECTIONS = de.Detections.from_arrays([], [], [], [])


def read_in_pixels(path, **options):
    return align_tables(de.read_ground_truth(path, **options), NO_DETECTIONS)[0]


@pytest.mark.parametrize(
    ("config", "images", "labels"),
    [
        ("val: images/val", "images/val", "labels/val"),
        ("path: data\nval: [images/val]", "data/images/val", "data/labels/val"),
        ("val: ../valid/images\ntest: ../test/images", "valid/images", "valid/labels"),
        ("path: /elsewhere\nval: /content/set/valid/images", "valid/images", "valid/labels"),
        ("val: images\\val\ndownload: 'exit 1'", "images/val", "labels/val"),
        ("val: together", "together", "together"),
        ("val: list.txt", "images/all", "labels/all"),
    ],
)
def test_config_resolves_directory_structures(write, config, images, labels):
    root = write({
        "data.yaml": f"{config}\n{NAMES}",
        "list.txt": "./images/all/a.jpg\nimages/all/empty.png\n",
        f"{images}/a.jpg": encode_image(),
        f"{images}/empty.png": encode_image(200, 100, "PNG"),
        f"{labels}/a.txt": ROW,
    })  # fmt: skip
    for source in (root, root / "data.yaml"):
        ground_truth = read_in_pixels(source)
        assert (list_rows(ground_truth), ground_truth.images.ids) == (
            [("a", "dog", PIXELS)],
            ("a", "empty"),
        )
        assert (ground_truth.split, ground_truth.classes.names) == ("val", ("cat", "dog"))


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_config_accepts_any_line_ending(write, line_ending):
    config = f"val: images/val\n{NAMES}".replace("\n", line_ending).encode()
    root = write({"data.yaml": config, "labels/val/a.txt": ROW})
    assert list_rows(de.read_ground_truth(root)) == [("a", "dog", NORMALIZED)]


def test_missing_val_split_is_not_replaced_by_train(write):
    root = write(
        {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}", "labels/train/a.txt": ROW}
    )
    with pytest.raises(de.InputError, match="no labels for val"):
        de.read_ground_truth(root)
    assert list_rows(de.read_ground_truth(root, split="train")) == [("a", "dog", NORMALIZED)]


def test_split_skips_labels_without_image(write):
    files = {"images/a.jpg": encode_image(), "labels/a.txt": ROW, "labels/orphan.txt": ROW}
    root = write({"data.yaml": f"val: images\n{NAMES}", **files})
    ground_truth = de.read_ground_truth(root)
    assert ground_truth.images.ids == ("a",)
    assert "orphan.txt" in ground_truth.warnings[0]
    with pytest.raises(de.InputError, match="'z' is not in"):
        de.evaluate(
            ground_truth, de.Detections.from_arrays(["a", "z"], ["dog"] * 2, [PIXELS] * 2, [1, 1])
        )


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("labels/classes.txt", "labels"),
        ("classes.txt", "labels/val"),
        ("obj.names", "obj_train_data"),
        ("valid/_darknet.labels", "valid"),
    ],
)
def test_class_list_is_discovered_in_dataset(write, names, labels):
    root = write({names: "cat\ndog\n", f"{labels}/a.txt": ROW, "train.txt": "data/a.jpg\n"})
    for source in (root, root / labels):
        assert list_rows(de.read_ground_truth(source)) == [("a", "dog", NORMALIZED)]


def test_names_option_may_rename_but_not_reorder_classes(write):
    root = write({"classes.txt": "cat\ndog\n", "a.txt": ROW})
    assert de.read_ground_truth(root, names=["chat", "chien"]).classes.names == ("chat", "chien")
    with pytest.raises(de.InputError, match="--gt-names"):
        de.read_ground_truth(root, names=["dog", "cat"])


def test_only_yolo_predictions_use_dataset_class_indexes(write):
    root = write({
        "gt/classes.txt": "zebra\ndog\n",
        "gt/a.txt": ROW,
        "gt/a.jpg": encode_image(),
        "yolo/a.txt": "1 0.75 0.25 0.25 0.25 0.9\n",
        "text/a.txt": "1 0.9 125 12.5 175 37.5\n",
    })  # fmt: skip
    assert de.evaluate(root / "gt", root / "yolo").ap == {"zebra": None, "dog": pytest.approx(1)}
    with pytest.raises(de.InputError, match="--names"):
        de.evaluate(root / "gt", root / "text")


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored_size"), [(3, (200, 100)), (6, (100, 200)), (8, (100, 200))]
)
def test_sizes_follow_the_exif_orientation(write, image_format, orientation, stored_size):
    root = write(
        {
            "gt/a.txt": "dog .625 .125 .875 .375",
            f"p/deep/a.{image_format}": encode_image(*stored_size, image_format, orientation),
        }
    )
    ground_truth = read_in_pixels(root / "gt", box_format="rel-xyxy", images=root / "p")
    assert list_rows(ground_truth) == [("a", "dog", PIXELS)]


def test_no_image_is_opened_if_ground_truth_has_sizes(write, monkeypatch):
    root = write({"a.txt": "1 0.75 0.25 0.25 0.25 0.9\n", "a.jpg": encode_image(20, 10)})
    monkeypatch.setattr(image_files, "read_image_size", pytest.fail)
    detections = de.read_detections(
        root, create_sized_ground_truth(), names=["cat", "dog"], images=root
    )
    assert list_rows(detections) == [("a", "dog", PIXELS)]


def test_unreadable_image_is_named_in_error(write):
    root = write({"a.txt": ROW, "a.jpg": "not an image"})
    with pytest.raises(de.InputError, match=r"size of image 'a\.jpg' is not known"):
        de.evaluate(root, de.Detections.from_arrays(["a"], [1], [PIXELS], [0.5]))


POINTS = np.random.default_rng(0).uniform(NORMALIZED[:2], NORMALIZED[2:], (17, 2))
SHAPES = {
    "box": [0.75, 0.25, 0.25, 0.25],
    "triangle": [0.625, 0.125, 0.875, 0.2, 0.7, 0.375],
    "rotated": [0.75, 0.125, 0.875, 0.25, 0.75, 0.375, 0.625, 0.25],
    "polygon": [*NORMALIZED, *POINTS.ravel()],
    "pose": [0.75, 0.25, 0.25, 0.25, *POINTS.ravel()],
    "pose with visibility": [0.75, 0.25, 0.25, 0.25, *np.c_[POINTS, [2] * 17].ravel()],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_row_type_gives_its_box(write, shape):
    values = SHAPES[shape]
    root = write({
        "gt/a.txt": format_row(1, *values),
        "scored/a.txt": format_row(1, *values, 0.9),
        "tracked/a.txt": format_row(1, *values, 0.9, 7),
    })  # fmt: skip
    assert list_rows(de.read_ground_truth(root / "gt")) == [("a", "1", NORMALIZED)]
    for run in ("scored", "tracked"):
        detections = de.read_detections(root / run)
        assert (list_rows(detections), detections.score.tolist()) == (
            [("a", "1", NORMALIZED)],
            [0.9],
        )
    with pytest.raises(de.InputError, match=r"a\.txt, line 1: the score is missing.*save_conf"):
        de.read_detections(root / "gt")


def test_normalized_boxes_in_other_order_require_box_format(write):
    root = write({"a.txt": "1 0.1 0.1 0.9 0.9", "classes.txt": "cat\ndog"})
    with pytest.raises(de.InputError, match="--gt-box-format"):
        de.read_ground_truth(root)
    ground_truth = de.read_ground_truth(root, box_format="rel-xyxy")
    assert list_rows(ground_truth) == [("a", "dog", [0.1, 0.1, 0.9, 0.9])]


def test_boxes_and_polygons_may_mix(write):
    ground_truth = de.read_ground_truth(
        write({"a.txt": "".join(format_row(1, *SHAPES[s]) for s in ("box", "polygon"))})
    )
    assert list_rows(ground_truth) == [("a", "1", NORMALIZED)] * 2


def test_kpt_shape_identifies_pose_with_few_keypoints(write):
    row = format_row(1, *SHAPES["box"], 0.7, 0.2, 0.8, 0.3)
    root = write({"data.yaml": f"val: images\nkpt_shape: [2, 2]\n{NAMES}", "labels/a.txt": row})
    assert list_rows(de.read_ground_truth(root)) == [("a", "dog", NORMALIZED)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0 .5 .5 .2 .2 3\n0 .4 .4 .2 .2 4", "looks like a track id"),
        ("0 .5 .5 .4 .4 .3", "score could be first or last"),
        ("0 .9 .1 .1 .1 .8\n0 .9 .1 .1 .1 .7\n0 .9 x .1 .1 .8", "line 3: cy is 'x'"),
        ("0 .9 .1 .1 .1 .8\n0 .9 .1 .1 .1 .7\n-1 .9 .1 .1 .1 .8", "line 3: class is '-1'"),
    ],
)
def test_invalid_predictions_are_rejected(write, text, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.read_detections(write({"a.txt": text}))


def test_explicit_pixel_format_reads_score_last(write):
    root = write({"a.txt": "traffic light 1 2 30 40 0.5\ncat 1 2 30 40 0.25"})
    detections = de.read_detections(root, format="yolo", box_format="xyxy")
    assert list_rows(detections) == [
        ("a", name, [1, 2, 30, 40]) for name in ("traffic light", "cat")
    ]
    assert detections.score.tolist() == [0.5, 0.25]


FIRST_ROW, SECOND_ROW = "0 .9 .1 .1 .1 .8\n", "1 .2 .1 .1 .1 .6\n"


@pytest.mark.parametrize("repeated_file_count", [1, 4, 9])
def test_rerun_of_any_file_count_is_rejected(write, repeated_file_count):
    block = FIRST_ROW + SECOND_ROW
    root = write({f"{n}.txt": block * (1 + (n < repeated_file_count)) for n in range(9)})
    with pytest.raises(de.InputError, match=rf"0\.txt, line 3: .*\({repeated_file_count} such"):
        de.read_detections(root)


def test_duplicate_detections_are_retained(write):
    root = write({"a.txt": FIRST_ROW + SECOND_ROW + FIRST_ROW, "b.txt": FIRST_ROW * 2})
    assert len(de.read_detections(root)) == 5


@pytest.mark.parametrize(
    "names",
    [{"dog": 1, "cat": 0}, {"1": "dog", "0": "cat"}, np.array(["cat", "dog"]), ("cat", "dog")],
)
def test_names_option_accepts_sequences_and_mappings(write, names):
    ground_truth = de.read_ground_truth(write({"a.txt": ROW}), names=names)
    assert (ground_truth.classes.names, ground_truth.label.tolist()) == (("cat", "dog"), [1])


@pytest.mark.parametrize(
    "names", [{"cat", "dog"}, "cat,dog", "", "a\0b", 2, b"cat", {"cat": 0, "dog": 0}, [{"id": 1}]]
)
def test_invalid_names_option_is_rejected(write, names):
    with pytest.raises(de.InputError, match=r"^names\b.*(list|index)"):
        de.read_ground_truth(write({"a.txt": ROW}), names=names)

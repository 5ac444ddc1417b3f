"""YOLO predictions against the dataset that they were made for, with default options."""

import pytest

import detection_eval as de
from tests.support.samples import encode_image, format_row, list_rows

BOX = (0.75, 0.25, 0.25, 0.25)
LABEL, PREDICTION = format_row(1, *BOX), format_row(1, *BOX, 0.9)
DIAMOND = (0.5, 0.25, 0.75, 0.5, 0.5, 0.75, 0.25, 0.5)
NAMES = "names: [cat, hot dog]"


def create_dataset(labels, config=NAMES, *, with_images=True):
    files = {"data/data.yaml": f"train: images/train\nval: images/val\n{config}\n"}
    for name, text in labels.items():
        files[f"data/labels/val/{name}.txt"] = text
        if with_images:
            files[f"data/images/val/{name}.jpg"] = encode_image()
    return files


def evaluate_run(root, **options):
    return de.evaluate(root / "data/data.yaml", root / "run", **options)


@pytest.mark.parametrize("with_images", [True, False])
@pytest.mark.parametrize(
    "file_stems",
    [
        {"day/1": "day_1", "night/1": "night_1"},
        {"site/day/a": "day_a", "site/night/b": "night_b"},
        {"a": "a", "deep/er_still/a": "deep_er_still_a"},
        {"day/a": "a", "night/b": "b"},
        {"day/a": "day_a", "day/b": "day_b"},
    ],
)
def test_predictions_match_images_in_subdirectories(write, file_stems, with_images):
    boxes = [format_row(1, 0.2 + 0.5 * index, 0.25, 0.25, 0.25) for index in range(2)]
    write(create_dataset(dict(zip(file_stems, boxes, strict=True)), with_images=with_images))
    names = file_stems.values()
    root = write({f"run/{n}.txt": f"{b.strip()} 0.9" for n, b in zip(names, boxes, strict=True)})
    assert evaluate_run(root).map == pytest.approx(1)


def test_flattened_name_of_two_images_is_rejected(write):
    root = write(create_dataset({"a/b_c": LABEL, "a_b/c": LABEL}) | {"run/a_b_c.txt": PREDICTION})
    with pytest.raises(de.InputError, match=r"'a_b_c\.txt'.*'a/b_c', 'a_b/c'"):
        evaluate_run(root)


def test_task1_files_match_names_with_spaces_and_stems_with_leading_zeros(write):
    corners = (100, 25, 150, 50, 100, 75, 50, 50)
    write(create_dataset({"0042": format_row(1, *DIAMOND)}))
    root = write({"run/Task1_hot-dog.txt": format_row(42, 0.9, *corners)})
    assert evaluate_run(root).ap == {"cat": None, "hot dog": pytest.approx(1)}


@pytest.mark.parametrize("suffix", [(0.9,), (0.9, 4)])
@pytest.mark.parametrize("keypoint_shape", [(1, 2), (1, 3), (2, 2), (3, 2), (2, 3), (12, 2)])
def test_kpt_shape_identifies_predicted_poses(write, keypoint_shape, suffix):
    count, size = keypoint_shape
    pose = (0, 0.5, 0.5, 0.5, 0.5, *(0.45, 0.55, 1)[:size] * count)
    write(create_dataset({"a": format_row(*pose)}, f"{NAMES}\nkpt_shape: {list(keypoint_shape)}"))
    root = write({"run/a.txt": format_row(*pose, *suffix)})
    assert evaluate_run(root).map == pytest.approx(1)
    assert evaluate_run(root, geometry="keypoints", sigmas=0.05).map == pytest.approx(1)
    write({"run/a.txt": format_row(*pose)})
    for geometry in (None, "keypoints"):
        with pytest.raises(de.InputError, match="save_conf"):
            evaluate_run(root, geometry=geometry)


@pytest.mark.parametrize(
    ("kpt_shape", "expected_message"), [("[3, 3]", "line 1: .* requires 13"), ("17", "is '?17")]
)
def test_wrong_kpt_shape_is_rejected(write, kpt_shape, expected_message):
    root = write(create_dataset({"a": format_row(0, *DIAMOND)}, f"{NAMES}\nkpt_shape: {kpt_shape}"))
    with pytest.raises(de.InputError, match=expected_message):
        de.read_ground_truth(root / "data/data.yaml")


@pytest.mark.parametrize(
    "corners",
    [
        (3, 0, 4, 0.5, 3, 1, 2.5, 0.5),
        (0.5, -6, 7, 0.5, 0.5, 7, -6, 0.5),
        (3, 2.5, 4, 3, 3, 4, 2, 3),
    ],
)
@pytest.mark.parametrize("outside_count", [1, 5])
def test_rotated_boxes_far_outside_the_image_are_false_positives(write, corners, outside_count):
    outside = [format_row(1, *corners, 0.5 + index / 100) for index in range(outside_count)]
    write(create_dataset({"a": format_row(1, *DIAMOND)}))
    root = write({"run/a.txt": format_row(1, *DIAMOND, 0.9) + "".join(outside)})
    counts = evaluate_run(root).per_class["hot dog"]
    assert (counts.tp, counts.fp) == (1, outside_count)


@pytest.mark.parametrize("normalized_count", [0, 5])
def test_rotated_boxes_in_pixels_are_rejected(write, normalized_count):
    write(create_dataset({"a": LABEL, "b": LABEL}))
    normalized = "".join(format_row(1, *DIAMOND, 0.1 + n / 10) for n in range(normalized_count))
    pixels = format_row(1, *(100 * value for value in DIAMOND), 0.9)
    root = write({"run/a.txt": normalized, "run/b.txt": pixels})
    with pytest.raises(de.InputError, match=r"b\.txt, line 1: .*pixels"):
        evaluate_run(root, format="yolo")


@pytest.mark.parametrize("with_names_option", [False, True])
def test_classes_with_one_name_remain_distinct(write, with_names_option):
    write(create_dataset({"a": LABEL + format_row(2, *BOX)}, "names: [cat, crane, crane]"))
    root = write({"run/a.txt": PREDICTION})
    result = evaluate_run(root, names=root / "data/data.yaml" if with_names_option else None)
    assert result.ap == {"cat": None, "crane (1)": pytest.approx(1), "crane (2)": 0}


@pytest.mark.parametrize("config", [NAMES, "nc: 2"])
def test_score_is_last_against_yolo_ground_truth(write, config):
    write(create_dataset({"a": "1 .5 .5 .4 .4"}, config))
    assert evaluate_run(write({"run/a.txt": "1 .5 .5 .4 .4 .3"})).map == pytest.approx(1)


@pytest.mark.parametrize("class_index", ["1", "1.0", "1.000000e+00"])
def test_leading_score_needs_box_format_and_no_names(write, class_index):
    root = write(create_dataset({"a": LABEL}) | {"run/a.txt": format_row(class_index, 0.95, *BOX)})
    with pytest.raises(de.InputError, match=r"box_format \(--box-format\)"):
        evaluate_run(root)
    assert evaluate_run(root, box_format="rel-cxcywh").ap["hot dog"] == pytest.approx(1)


def test_image_directory_determines_images_of_label_directory(write):
    write(create_dataset({"a": LABEL, "b": LABEL}))
    root = write({"data/labels/val/orphan.txt": LABEL, "data/images/val/empty.jpg": encode_image()})
    ground_truth = de.read_ground_truth(root / "data/labels/val")
    assert (ground_truth.images.ids, len(ground_truth)) == (("a", "b", "empty"), 2)
    assert "1 label file without an image" in ground_truth.warnings[0]


def test_partial_image_directory_drops_no_labels(write):
    write(create_dataset(dict.fromkeys("abc", LABEL), with_images=False))
    root = write({"data/images/val/a.jpg": encode_image()})
    assert len(de.read_ground_truth(root / "data/labels/val")) == 3


@pytest.mark.parametrize("directory", ["Annotations", "obj", "boxes/val"])
def test_class_list_is_discovered_in_parent_directory(write, directory):
    root = write({"obj.names": "cat\ndog\n", f"{directory}/a.txt": LABEL})
    assert list_rows(de.read_ground_truth(root / directory))[0][1] == "dog"


@pytest.mark.parametrize("source", ["data/data.yaml", "data/labels/val"])
def test_predictions_for_another_split_are_rejected(write, source):
    write(create_dataset({"a": LABEL}, with_images=False) | {"data/labels/train/t.txt": LABEL})
    root = write({"run/a.txt": PREDICTION, "run/background.txt": PREDICTION})
    assert de.evaluate(root / source, root / "run").per_class["hot dog"].fp == 1
    write({"run/t.txt": PREDICTION})
    with pytest.raises(de.InputError, match=r"'t'"):
        de.evaluate(root / source, root / "run")


def test_background_image_may_share_its_name_with_another_split(write):
    write(create_dataset({"0": LABEL}, with_images=False))
    write({f"data/labels/train/{n}.txt": LABEL for n in range(2)})
    root = write({f"run/{n}.txt": PREDICTION for n in range(2)})
    assert evaluate_run(root, split="val").per_class["hot dog"].fp == 1

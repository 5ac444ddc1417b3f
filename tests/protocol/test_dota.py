"""DOTA's format and protocol, against the devkit and worked cases."""

import numpy as np
import pytest
from dotadevkit.evaluate import task1 as devkit

import detection_eval as de
from detection_eval.geometry.polygons import compute_rotated_corners
from tests.support.synthetic import create_dataset

DIAMOND = "50 0 100 50 50 100 0 50"
LABELS = f"imagesource:GoogleEarth\ngsd:0.1\n{DIAMOND} ship 0\n200 0 220 0 220 10 200 10 ship 2\n"


@pytest.mark.parametrize("seed", range(10))
def test_ap_equals_the_devkit(seed, write):
    dataset, rng = create_dataset(seed, ties=False, images=12), np.random.default_rng(seed)

    def format_corners(row):
        box = [*row["box"], row["image"] + rng.normal(0, 0.15)]
        ring = compute_rotated_corners(np.array([box])).reshape(4, 2)[:: rng.choice([1, -1])]
        return " ".join(map(str, (ring + rng.normal(100, 1, (4, 2))).ravel()))

    files = {f"labels/{image}.txt": "" for image in dataset.images}
    files |= {f"detections/Task1_c{label}.txt": "" for label in dataset.labels}
    for row in dataset.objects:
        files[f"labels/{row['image']}.txt"] += (
            f"{format_corners(row)} c{row['label']} {row['difficult']:d}\n"
        )
    for row in dataset.detections:
        files[f"detections/Task1_c{row['label']}.txt"] += (
            f"{row['image']} {row['score']} {format_corners(row)}\n"
        )
    directory = write(files | {"list.txt": "\n".join(map(str, dataset.images))})
    patterns = [
        str(directory / name)
        for name in ("detections/Task1_{:s}.txt", "labels/{:s}.txt", "list.txt")
    ]
    for name, ap in de.evaluate(directory / "labels", directory / "detections").ap.items():
        assert ap == pytest.approx(devkit.voc_eval(*patterns, name, 0.5, True, "1.0")[2], abs=1e-12)


def test_polygon_iou_of_exactly_half_does_not_match(write):
    """The axis-aligned square has the diamond's box, and twice its area."""
    rows = f"a 0.9 0 0 100 0 100 100 0 100\na 0.8 200 0 220 0 220 10 200 10\na 0.7 {DIAMOND}\n"
    directory = write({"labelTxt/a.txt": LABELS, "out/Task1_ship.txt": rows})
    result = de.evaluate(directory, directory / "out")
    assert (result.protocol.title, result.map) == ("dota", 0.5)
    assert result.outcomes().outcome.tolist() == [0, -1, 1]
    assert de.evaluate(directory, directory / "out", strict_iou=False).map == 1


@pytest.mark.parametrize(
    "text",
    [
        LABELS.replace("\n", "\r\n"),
        "\ufeff" + LABELS.replace("gsd:0.1", "gsd: null\nacquisition dates:2019 1 2"),
        LABELS.partition("0.1\n")[2].replace(" ship 0", " ship").replace(" ", "\t"),
    ],
)
def test_labels_tolerate_line_endings_headers_and_tabs(write, text):
    directory = write(
        {"val/labelTxt/a.txt": text, "val/labelTxt/0.txt": "imagesource:GF\ngsd:0.8\n"}
    )
    ground_truth = de.read_ground_truth(directory)
    assert (ground_truth.images.ids, ground_truth.classes.names) == (("0", "a"), ("ship",))
    assert ground_truth.difficult.tolist() == [False, True]
    assert ground_truth.shapes.outlines(0)[0].tolist() == [[50, 0], [100, 50], [50, 100], [0, 50]]


def test_task_2_scores_boxes_with_inclusive_pixels(write):
    """101 x 51 of 101 x 101 pixels is an IoU above 0.5."""
    directory = write({"labelTxt/a.txt": LABELS, "out/Task2_ship.txt": "a 0.9 0 0 100 50"})
    result = de.evaluate(directory, directory / "out", "dota")
    assert (result.protocol.title, result.protocol.geometry, result.map) == ("dota", "box", 1)


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("1 2 3 4 5 6 7 ship", "line 5: .* has 8 of the 9 fields"),
        ("1 2 3 4 5 6 7 ship 0", "line 5: y4 is 'ship'"),
        ("1 2 3 4 5 6 7 nan ship 0", "line 5: .*y is NaN"),
        (f"{DIAMOND} ship 0.93", "line 5: difficult is 0.93"),
    ],
)
def test_invalid_label_row_raises_with_line_number(write, row, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.read_ground_truth(write({"a.txt": LABELS + row}))


def test_detections_in_label_format_need_a_score(write):
    directory = write({"labelTxt/a.txt": LABELS, "out/a.txt": f"{DIAMOND} ship 0.8"})
    assert de.evaluate(directory, directory / "out").map == 1
    with pytest.raises(de.InputError, match="the score is missing"):
        de.evaluate(directory, directory / "labelTxt")
    with pytest.raises(de.InputError, match="Ground truth comes first"):
        de.read_ground_truth(write({"run/Task1_ship.txt": f"a 0.7 {DIAMOND}"}) / "run")


def test_polygons_round_trip_through_coco(write):
    rows = f"a 0.9 0 0 100 0 100 100 0 100\na 0.7 {DIAMOND}\n"
    directory = write({"gt/labelTxt/a.txt": f"{DIAMOND} ship", "out/Task1_ship.txt": rows})
    written = de.convert(directory / "gt", directory / "out", output=directory / "coco", to="coco")
    assert de.evaluate(written.ground_truth, written.detections, "dota").map == 0.5


def test_normalized_corners_need_box_format(write):
    ring = ".5 0 1 .5 .5 1 0 .5"
    directory = write({"labelTxt/a.txt": f"{ring} ship", "out/Task1_ship.txt": f"a 0.7 {ring}"})
    with pytest.raises(de.InputError, match="look normalized"):
        de.evaluate(directory, directory / "out")
    assert (
        de.evaluate(
            directory, directory / "out", box_format="rel-xyxy", gt_box_format="rel-xyxy"
        ).map
        == 1
    )

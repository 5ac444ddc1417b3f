"""Polygons, masks and poses from YOLO rows and from labeling tools."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import detection_eval as de

# On a 200 x 100 image: a diamond of area 800, and the square of area 1,600 around it.
DIAMOND, SQUARE = ".2 .2 .3 .4 .2 .6 .1 .4", ".1 .2 .3 .2 .3 .6 .1 .6"


def write_yolo(write, labels, predictions, config=""):
    image_file = io.BytesIO()
    Image.new("L", (200, 100)).save(image_file, "PNG")
    files = {"data.yaml": f"val: images/val\nnames: [thing]\n{config}", "out/a.txt": predictions}
    directory = write(
        files | {"images/val/a.png": image_file.getvalue(), "labels/val/a.txt": labels}
    )
    return directory / "data.yaml", directory / "out"


def compute_overlaps(*paths, **options):
    return de.evaluate(*paths, iou=0.01, **options).outcomes().overlap.tolist()


def test_yolo_polygons_overlap_in_each_geometry(write):
    paths = write_yolo(
        write, f"0 {DIAMOND}\n0 .8 .5 .2 .2\n", f"0 {SQUARE} .9\n0 .7 .4 .9 .4 .9 .6 .8"
    )
    assert compute_overlaps(*paths) == pytest.approx([0.5, 0.5])
    assert compute_overlaps(*paths, geometry="mask") == pytest.approx([0.5, 0.5], abs=0.02)
    assert compute_overlaps(*paths, geometry="box") == pytest.approx([1, 1])


def test_yolo_polygons_match_rle_results(write):
    ground_truth, _ = write_yolo(write, "0 .1 0 .2 0 .2 1 .15 1 .1 1", "")
    counts = {"size": [100, 200], "counts": [2000, 1000, 17_000]}
    results = [{"image_id": "a", "category_id": "thing", "score": 1, "segmentation": counts}]
    assert compute_overlaps(ground_truth, results) == [0.5]


@pytest.mark.parametrize("config", ["", "kpt_shape: [3, 3]"])
@pytest.mark.parametrize(
    "predictions", [".45 .5 .9 .9 .9 .1 .5 .6 .8 .77", ".45 .5 .9 .9 .5 .6 .77 12"]
)
@pytest.mark.parametrize("labels", [".4 .5 2 0 0 0 .5 .6 1", ".4 .5 0 0 .5 .6"])
def test_yolo_pose_variants_give_same_oks(write, labels, predictions, config):
    config = config.replace("3]", f"{len(labels.split()) // 3}]")
    paths = write_yolo(write, f"0 .5 .5 .5 .5 {labels}", f"0 .5 .5 .5 .5 {predictions}", config)
    similarity = (np.exp(-(10**2) / (0.2**2 * 0.53 * 100 * 50 * 2)) + 1) / 2
    assert compute_overlaps(*paths, geometry="pose", sigmas=0.1) == pytest.approx([similarity])
    assert de.evaluate(*paths, geometry="pose", sigmas=0.1).evidence.detections.score == [0.77]


def test_yolo_pose_with_wrong_keypoint_count_is_rejected(write):
    paths = write_yolo(write, "0 .5 .5 .5 .5 .4 .5 2 0 0 0 .5 .6 1", "0 .5 .5 .5 .5 .4 .5 .9 .7")
    with pytest.raises(de.InputError, match=r"a.txt, line 1: the 4 numbers .* not 3 keypoints"):
        de.evaluate(*paths, geometry="keypoints")


def compute_iou(ground_truth, ring):
    """Return the IoU of the only ground-truth object with the polygon `ring`."""
    detections = de.Detections.from_arrays(["a"], ["thing"], scores=[1], polygons=[ring])
    return compute_overlaps(ground_truth, detections)[0]


def write_cvat(write, shape):
    text = (
        f'<annotations><image name="a.png" width="200" height="100">{shape}</image></annotations>'
    )
    return write({"cvat.xml": text}) / "cvat.xml"


def test_cvat_shapes_give_expected_iou(write):
    # 50 x 25 about (100, 50), with a cosine of 0.8 and a sine of 0.6
    rotation = np.degrees(np.arctan2(3, 4))
    box = write_cvat(
        write,
        f'<box label="thing" xtl="75" ytl="37.5" xbr="125" ybr="62.5" rotation="{rotation}"/>',
    )
    assert compute_iou(box, [87.5, 25, 127.5, 55, 112.5, 75, 72.5, 45]) == pytest.approx(1)
    square = [80, 40, 120, 40, 120, 60, 80, 60]
    polygon = write_cvat(write, '<polygon label="thing" points="80,40;120,40;120,60"/>')
    assert compute_iou(polygon, square) == pytest.approx(0.5)
    ellipse = write_cvat(
        write, '<ellipse label="thing" cx="100" cy="50" rx="10" ry="20" rotation="90"/>'
    )
    assert compute_iou(ellipse, square) == pytest.approx(np.pi / 4, abs=1e-3)
    mask = write_cvat(
        write, '<mask label="thing" rle="0, 4" left="1" top="1" width="2" height="2"/>'
    )
    mask = de.read_ground_truth(mask, geometry="polygon")
    assert compute_iou(mask, [1, 1, 5, 1, 5, 3, 1, 3]) == pytest.approx(0.5)


def write_labelme(write, *shapes):
    shapes = [
        {"label": "thing", "group_id": 1, "shape_type": shape_type, "points": p}
        for shape_type, p in shapes
    ]
    return write({"labelme/a.json": json.dumps({"shapes": shapes})}) / "labelme"


def test_labelme_groups_are_one_object(write):
    ground_truth = write_labelme(
        write, ("rectangle", [[10, 10], [0, 0]]), ("polygon", [[20, 0], [30, 0], [30, 10]])
    )
    assert compute_iou(ground_truth, [0, 0, 30, 0, 30, 10, 0, 10]) == pytest.approx(150 / 300)


def test_axis_aligned_rectangles_saved_as_corners_are_boxes(write):
    ground_truth = write_labelme(write, ("rectangle", [[5, 5], [30, 5], [30, 10], [5, 10]]))
    assert de.read_ground_truth(ground_truth).shapes is None


def test_label_studio_rotates_about_corner_in_pixels(write):
    value = {"x": 50, "y": 10, "width": 25, "height": 25, "rotation": np.degrees(np.arctan2(3, 4))}
    region = {"type": "rectanglelabels", "original_width": 200, "original_height": 100}
    region["value"] = value | {"rectanglelabels": ["thing"]}
    tasks = [{"data": {"image": "a.png"}, "annotations": [{"result": [region]}]}]
    ground_truth = write({"tasks.json": json.dumps(tasks)}) / "tasks.json"
    assert compute_iou(ground_truth, [100, 10, 140, 40, 125, 60, 85, 30]) == pytest.approx(1)

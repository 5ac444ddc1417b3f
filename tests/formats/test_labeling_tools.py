"""CVAT, LabelMe and Label Studio. The expected boxes are worked calculations."""

import json

import pytest

import detection_eval as de
from tests.support.samples import encode_image, list_rows


def read_cvat(write, body, **options):
    return de.read_ground_truth(write({"a.xml": f"<annotations>\n{body}</annotations>"}), **options)


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ('box xtl="10" ytl="40" xbr="50" ybr="60" rotation="90"', [20, 30, 40, 70]),
        ('polygon points="10,5;30,8.5;20,40"', [10, 5, 30, 40]),
        ('ellipse cx="50" cy="50" rx="20" ry="10" rotation="90"', [40, 30, 60, 70]),
        ('mask rle="0, 12" left="5" top="6" width="3" height="4"', [5, 6, 8, 10]),
    ],
)
def test_cvat_shapes_give_bounding_boxes(write, shape, box):
    others = '<tag label="day"/><points label="eye" points="1,1"/>'
    meta = "<meta><job><labels><label><name>unused</name></label></labels></job></meta>"
    ground_truth = read_cvat(
        write, f'{meta}<image name="x/a.png"><{shape} label="cat"/>{others}</image>'
    )
    assert (list_rows(ground_truth), ground_truth.classes.names) == (
        [("a", "cat", box)],
        ("cat", "unused"),
    )
    assert "1 shape with no area" in ground_truth.warnings[0]


def test_cvat_frames_are_images_and_subsets_are_splits(write):
    box = '<box frame="{}" outside="{}" xtl="1" ytl="2" xbr="30" ybr="40"/>'
    meta = "<meta><task><start_frame>0</start_frame><stop_frame>2</stop_frame></task></meta>"
    ground_truth = read_cvat(
        write, f'{meta}<track label="car">{box.format(1, 0)}{box.format(2, 1)}</track>'
    )
    assert (list_rows(ground_truth), len(ground_truth.images)) == (
        [("frame_000001", "car", [1, 2, 30, 40])],
        3,
    )
    images = '<image name="a" subset="Train"/><image name="b" subset="Validation"/>'
    assert read_cvat(write, images).images.ids == ("b",)
    assert read_cvat(write, images, split="train").images.ids == ("a",)


def create_track(*shapes, keyframe=1):
    box = '<box frame="{}" keyframe="{}" outside="{}" xtl="{}" ytl="0" xbr="50" ybr="9"/>'
    boxes = "".join(box.format(frame, keyframe, outside, x) for frame, x, outside in shapes)
    return f'<track label="car">{boxes}</track>'


def test_cvat_keyframe_only_tracks_are_interpolated(write):
    def list_left_edges(body):
        meta = "<meta><job><start_frame>0</start_frame><stop_frame>6</stop_frame></job></meta>"
        return [
            (int(image[-1]), box[0]) for image, _, box in list_rows(read_cvat(write, meta + body))
        ]

    interpolated = [(0, 10), (1, 20), (2, 30)]
    assert list_left_edges(create_track((0, 10, 0), (3, 40, 1), (5, 5, 0))) == [
        *interpolated,
        (5, 5),
        (6, 5),
    ]
    # In a full export, a gap is a deleted frame.
    assert list_left_edges(create_track((0, 10, 0), (2, 30, 0), keyframe=0)) == interpolated[::2]
    polygon = '<polygon frame="{0}" keyframe="1" points="0,0;9,{0};9,9"/>'
    with pytest.raises(de.InputError, match="only axis-aligned boxes are interpolated"):
        list_left_edges(f'<track label="car">{polygon.format(0)}{polygon.format(4)}</track>')


def test_cvat_labels_without_area_are_not_classes(write):
    label_types = {
        "cat": "rectangle",
        "dog": "any",
        "day": "tag",
        "body": "skeleton",
        "eye": "points",
    }
    labels = "".join(
        f"<label><name>{n}</name><type>{t}</type></label>" for n, t in label_types.items()
    )
    box = '<box label="cat" outside="{}" xtl="1" ytl="2" xbr="30" ybr="40"/>'
    skeleton = '<skeleton label="body"><points label="eye" points="1,1"/></skeleton>'
    images = (
        f'<image name="a">{box.format(0)}{box.format(1)}</image><image name="b">{skeleton}</image>'
    )
    ground_truth = read_cvat(
        write, f"<meta><project><labels>{labels}</labels></project></meta>{images}"
    )
    assert (list_rows(ground_truth), ground_truth.classes.names) == (
        [("a", "cat", [1, 2, 30, 40])],
        ("cat", "dog"),
    )


def test_cvat_detections_follow_the_subset(write):
    box = '<box label="cat" xtl="1" ytl="2" xbr="30" ybr="40" {}>{}</box>'
    attributes = '<attribute name="age">3</attribute><attribute name="Score">0.25</attribute>'
    boxes = box.format('score="0.5"', "") + box.format("", attributes)
    body = "".join(f'<image name="x/a.jpg" subset="{s}">{boxes}</image>' for s in ("Train", "Test"))
    ground_truth = read_cvat(write, body)
    assert de.read_detections(ground_truth.source, ground_truth).score.tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ('<box label="c" xtl="1" ytl="2" xbr="9"/>', "line 2: ybr is missing"),
        ('<box label="c" xtl="9" ytl="2" xbr="1" ybr="9"/>', "line 2: the box is inverted"),
        ('<box xtl="1" ytl="2" xbr="9" ybr="9"/>', "no label"),
        ('</image><image name="a">', "listed twice"),
    ],
)
def test_cvat_invalid_annotations_are_rejected(write, body, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        read_cvat(write, f'<image name="a">{body}</image>')


def test_labelme_shapes_and_groups_give_bounding_boxes(write):
    shapes = [
        {"points": [[30, 2], [1, 40]], "shape_type": "rectangle"},
        {"points": [[10, 5], [30, 8], [20, 40]]},
        {"points": [[50, 50], [53, 54]], "shape_type": "circle"},
        {"points": [[1, 1], [5, 5]], "shape_type": "rectangle", "group_id": 0},
        {"points": [[8, 8], [9, 20], [7, 9]], "shape_type": "polygon", "group_id": 0},
        {"points": [[1, 1]], "shape_type": "point"},
    ]
    text = json.dumps({"imagePath": "old.jpg", "shapes": [{"label": "cat", **s} for s in shapes]})
    boxes = [[1, 2, 30, 40], [10, 5, 30, 40], [45, 45, 55, 55], [1, 1, 9, 20]]
    assert list_rows(de.read_ground_truth(write({"a.json": text}))) == [
        ("a", "cat", b) for b in boxes
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"points": [[30, 40], [1, 2]]},
        {"points": [[1, 40], [30, 2]], "group_id": None, "flags": {}},
        {"points": [[1, 2], [30, 2], [1, 40], [30, 40]]},
        {"points": [[30, 40], [1, 40], [1, 2], [30, 2]], "shape_type": "Rectangle"},
        {"group_id": ""},
        {"group_id": -1},
    ],
)
def test_labelme_rectangle_variants_give_same_box(write, change):
    shape = {"label": "cat", "points": [[1, 2], [30, 40]], "shape_type": "rectangle"} | change
    ground_truth = de.read_ground_truth(write({"a.json": json.dumps({"shapes": [shape] * 2})}))
    assert (list_rows(ground_truth), ground_truth.shapes) == (
        [("a", "cat", [1, 2, 30, 40])] * 2,
        None,
    )


def test_labelme_directory_may_hold_images_and_unrelated_json(write):
    shape = {"label": "cat", "points": [[20, 10], [100, 50]], "shape_type": "rectangle"}
    directory = write({
        "a.json": json.dumps({"shapes": [shape, shape | {"flags": {"difficult": True}}]}),
        "a.jpg": encode_image(),
        "b.json": '{"shapes": null, "imageWidth": null}',
        "coco.json": '{"images": [], "annotations": []}',
        "list.json": "[]",
    })  # fmt: skip
    ground_truth = de.read_ground_truth(directory)
    assert (ground_truth.images.ids, ground_truth.difficult.tolist()) == (("a", "b"), [False, True])
    detections = de.Detections.from_arrays(
        ["a"], ["cat"], [[0.1, 0.1, 0.5, 0.5]], [1], box_format="rel-xyxy"
    )
    assert de.evaluate(ground_truth, detections).map == pytest.approx(1)
    with pytest.raises(de.InputError, match=r"c\.json: .*shapes"):
        de.read_ground_truth(write({"c.json": '{"imagePath": "c.jpg"}'}))


def read_label_studio(write, *annotations, image="/data/local-files/?d=set/a%20b.jpg"):
    tasks = [{"annotations": annotations, "data": {"note": "hello", "source": image}}]
    tasks.append({"annotations": [], "data": {"source": "later.jpg"}})
    return de.read_ground_truth(write({"export.json": json.dumps(tasks)}))


def create_annotation(result_type="rectanglelabels", **value):
    size = {"original_width": 200, "original_height": 100}
    return {"result": [{"type": result_type, "value": value | {result_type: ["cat"]}, **size}]}


def test_label_studio_shapes_give_bounding_boxes(write):
    # 40 x 10 pixels from (100, 20). After 90 degrees, the width points down and the height left.
    ground_truth = read_label_studio(
        write, create_annotation(x=50, y=20, width=20, height=10, rotation=90)
    )
    assert list_rows(ground_truth) == [("a b", "cat", [90, 20, 100, 60])]
    assert ground_truth.images.ids == ("a b",)
    assert "later.jpg" in ground_truth.warnings[0]
    ground_truth = read_label_studio(
        write, create_annotation("polygonlabels", points=[[5, 5], [20, 8], [10, 40]])
    )
    assert list_rows(ground_truth) == [("a b", "cat", [10, 5, 40, 40])]


def test_label_studio_requires_one_supported_annotation(write):
    one, other = (create_annotation(x=x, y=20, width=20, height=10) for x in (10, 50))
    for annotations in (
        [one, other | {"was_cancelled": True}],
        [other, one | {"ground_truth": True}],
    ):
        assert list_rows(read_label_studio(write, *annotations)) == [
            ("a b", "cat", [20, 20, 60, 30])
        ]
    with pytest.raises(de.InputError, match=r"tasks\[0\]: the task has 2 annotations"):
        read_label_studio(write, one, other)
    with pytest.raises(de.InputError, match="cannot read this 'videorectangle'"):
        read_label_studio(write, create_annotation("videorectangle"))
    with pytest.raises(de.InputError, match="cannot read this 'new'"):
        read_label_studio(write, create_annotation("new", x=1, y=1, width=5, height=5))


def test_label_studio_results_with_one_id_form_one_object(write):
    box, size = (
        {"x": 10, "y": 20, "width": 20, "height": 10},
        {"original_width": 200, "original_height": 100},
    )
    parts = {"rectangle": {}, "labels": {"labels": ["cat"]}, "choices": {"choices": ["blurred"]}}
    result = [
        {"id": "k", "type": result_type, "value": box | extra_fields, **size}
        for result_type, extra_fields in parts.items()
    ]
    assert list_rows(read_label_studio(write, {"result": result})) == [
        ("a b", "cat", [20, 20, 60, 30])
    ]

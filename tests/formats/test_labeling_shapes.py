"""Groups, masks, vectors and reserved labels. Expected values are worked calculations."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

import detection_eval as de
from tests.support.samples import list_rows

# A ring of pixels, with a hole, and a pixel that touches it at a corner.
BITMAP = np.array([[1, 1, 1, 0], [1, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 1]], bool)
MASK = np.pad(BITMAP, ((2, 4), (5, 11)))


def write_cvat(write, shapes):
    text = f'<annotations><image name="a.png" width="20" height="10">{shapes}</image></annotations>'
    return write({"cvat.xml": text}) / "cvat.xml"


def write_labelme(write, *shapes):
    shapes = [{"label": "cat"} | shape for shape in shapes]
    text = json.dumps({"shapes": shapes, "imageWidth": 20, "imageHeight": 10})
    return write({"labelme/a.json": text}) / "labelme"


def write_tasks(write, *tasks):
    return write({"export.json": json.dumps(tasks)}) / "export.json"


def create_result(shape_type="rectanglelabels", value=None, **fields):
    value = (value or {"x": 10, "y": 10, "width": 40, "height": 40}) | {shape_type: ["cat"]}
    size = {"original_width": 20, "original_height": 10}
    return {"type": shape_type, "value": value, "to_name": "img", **size, **fields}


def create_task(*results, **data):
    return {"data": data or {"image": "a.png"}, "annotations": [{"result": results}]}


def encode_png(pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(data := io.BytesIO(), "PNG")
    return base64.b64encode(data.getvalue()).decode()


def encode_brush(mask):
    """Write each RGBA pixel as one repeated run if it is unset, else as four literal values."""
    bits = f"{4 * mask.size:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    literal = "0" + "00" + "011" + "".join(f"{value:08b}" for value in (0, 9, 0, 255))
    bits += "".join(literal if pixel else "1" + "01" + "0011" + "0" * 8 for pixel in mask.flat)
    bits += "0" * (-len(bits) % 8)
    return [int(bits[offset : offset + 8], 2) for offset in range(0, len(bits), 8)]


def write_mask(write, mask_format):
    if mask_format == "cvat":
        box = 'left="5" top="2" width="4" height="4"'
        return write_cvat(write, f'<mask label="cat" rle="0, 3, 1, 1, 1, 1, 1, 3, 4, 1" {box}/>')
    if mask_format == "labelme":
        shape = {"shape_type": "mask", "points": [[5, 2], [8, 5]], "mask": encode_png(BITMAP)}
        return write_labelme(write, shape)
    url = "data:image/png;base64," + encode_png(MASK[..., None] * [0, 0, 0, 255])
    value = {"rle": encode_brush(MASK)} if mask_format == "brush" else {"imageDataURL": url}
    return write_tasks(write, create_task(create_result(f"{mask_format}labels", value)))


@pytest.mark.parametrize("mask_format", ["cvat", "labelme", "brush", "bitmask"])
def test_pixel_masks_are_decoded_exactly(write, mask_format):
    path = write_mask(write, mask_format)
    ground_truth = pickle.loads(pickle.dumps(de.read_ground_truth(path)))
    assert list_rows(ground_truth) == [("a", "cat", [5, 2, 9, 6])]
    smaller = MASK.copy()
    smaller[5, 8] = False
    for mask, expected_iou in ((MASK, 1), (smaller, 8 / 9)):
        detections = de.Detections.from_arrays(["a"], ["cat"], scores=[1], masks=mask[None])
        result = de.evaluate(ground_truth, detections)
        assert result.protocol.geometry == "mask"
        assert result.outcomes().overlap == pytest.approx([expected_iou])


def test_invalid_masks_are_rejected_with_location(write):
    path = write_cvat(write, '<mask label="c" rle="0, 3" left="5" top="2" width="4" height="4"/>')
    with pytest.raises(de.InputError, match=r"line 1: cannot decode the mask: .* not 4 x 4"):
        de.read_ground_truth(path, geometry="mask")
    result = create_result("brushlabels", {"rle": encode_brush(MASK)[:-9]})
    with pytest.raises(de.InputError, match=r"result\[0\]: cannot decode the mask: .*truncated"):
        de.read_ground_truth(write_tasks(write, create_task(result)))


def test_cvat_groups_merge_shapes_of_one_label(write):
    box = '<box label="{}" group_id="{}" xtl="{}" ytl="1" xbr="{}" ybr="9"/>'.format
    polygon = '<polygon label="cat" group_id="{0}" points="{1},2;{2},2;{2},6"/>'.format
    shapes = [polygon(1, 2, 4), box("dog", 1, 1, 3), polygon(1, 6, 8), *[box("cat", 0, 1, 3)] * 2]
    shapes += [box("cat", 2, 11, 19), polygon(2, 10, 14)]
    ground_truth = de.read_ground_truth(write_cvat(write, "".join(shapes)))
    assert [row[1:] for row in list_rows(ground_truth)] == [
        ("cat", [2, 2, 8, 6]),
        ("dog", [1, 1, 3, 9]),
        *[("cat", [1, 1, 3, 9])] * 2,
        ("cat", [11, 1, 19, 9]),
    ]
    assert len(ground_truth.shapes.outlines(0)) == 2
    assert [ring.tolist() for ring in ground_truth.shapes.outlines(4)] == [
        [[10, 2], [14, 2], [14, 6]]
    ]
    with pytest.raises(de.InputError, match="inverted"):
        de.read_ground_truth(write_cvat(write, box("cat", 1, 1, 9) + box("cat", 1, 5, 3)))


def test_cvat_grouped_tracks_merge_per_frame(write):
    box = '<box frame="{0}" xtl="{1}" ytl="1" xbr="{1}5" ybr="9"/>'.format
    track = '<track label="cat" group_id="7">{}</track>'.format
    text = f"<annotations>{track(box(0, 2) + box(1, 2))}{track(box(1, 4))}</annotations>"
    ground_truth = de.read_ground_truth(write({"cvat.xml": text}))
    assert [box for *_, box in list_rows(ground_truth)] == [[2, 1, 25, 9], [2, 1, 45, 9]]


def test_cvat_attributes_may_hold_any_text(write):
    def create_box(**attributes):
        children = "".join(f'<attribute name="{k}">{v}</attribute>' for k, v in attributes.items())
        return f'<box label="cat" xtl="2" ytl="2" xbr="8" ybr="8">{children}</box>'

    boxes = create_box(score="good", difficult="a bit") + create_box(difficult="True", is_crowd=1)
    ground_truth = de.read_ground_truth(path := write_cvat(write, boxes))
    assert ground_truth.difficult.tolist() == ground_truth.crowd.tolist() == [False, True]
    with pytest.raises(de.InputError, match=r"line 1: score .*good"):
        de.read_detections(path)
    path = write_cvat(write, create_box(score=0.25, confidence="high"))
    assert de.read_detections(path).score.tolist() == [0.25]


@pytest.mark.parametrize(
    ("shape_type", "points", "expected_box"),
    [
        ("quadrilateral", [[2, 3], [9, 1], [8, 7], [3, 6]], [2, 1, 9, 7]),
        ("rotation", [[9, 7], [2, 3]], [2, 3, 9, 7]),
        # Semi-axes 10 and 5 about (20, 20), with a cosine of 0.8 and a sine of 0.6.
        (
            "ellipse",
            [[15, 10], [31, 22], [25, 30], [9, 18]],
            [20 - 73**0.5, 20 - 52**0.5, 20 + 73**0.5, 20 + 52**0.5],
        ),
    ],
)
def test_xanylabeling_shapes_give_bounding_boxes(write, shape_type, points, expected_box):
    cuboid = {"shape_type": "cuboid", "points": [[1, 1]] * 8}
    path = write_labelme(write, {"shape_type": shape_type, "points": points}, cuboid)
    np.testing.assert_allclose(de.read_ground_truth(path).boxes, [expected_box])


def test_labelme_reserved_labels_are_not_classes(write):
    path = write_labelme(
        write,
        {"shape_type": "rectangle", "points": [[12, 2], [18, 8]], "score": 1},
        {"label": "__ignore__", "points": [[0, 0], [10, 0], [0, 10]]},
        {"label": "_background_", "points": [[13, 3], [15, 3], [15, 5]]},
    )
    boxes = [[1, 1, 4, 4], [7, 7, 10, 10], [12, 2, 18, 8]]
    detections = de.Detections.from_arrays(["a"] * 3, ["cat"] * 3, boxes, [0.9, 0.8, 0.7])
    result = de.evaluate(path, detections)
    assert (result.classes, result.outcomes().outcome.tolist()) == (("cat",), [-1, 0, 1])
    assert "1 shape with LabelMe's reserved label _background_" in result.warnings[0]
    assert len(de.read_detections(path)) == 1


def read_vector(write, vertices, closed=True):
    result = create_result("vectorlabels", {"vertices": vertices, "closed": closed})
    return de.read_ground_truth(write_tasks(write, create_task(result)))


@pytest.mark.parametrize("first_link", [None, "d"])
def test_label_studio_vector_follows_vertex_links(write, first_link):
    links = [("c", "b", 50, 80), ("a", first_link, 10, 20), ("d", "c", 5, 80), ("b", "a", 50, 20)]
    vertices = [dict(zip(("id", "prevPointId", "x", "y"), v, strict=True)) for v in links]
    (ring,) = read_vector(write, vertices).shapes.outlines(0)
    expected = [[0.1, 0.2], [0.5, 0.2], [0.5, 0.8], [0.05, 0.8]]
    np.testing.assert_allclose(np.roll(ring, -ring.tolist().index(expected[0]), axis=0), expected)
    assert "1 shape with no area ('open vector')" in read_vector(write, vertices, False).warnings[0]
    vertices[2]["prevPointId"] = "b"
    with pytest.raises(de.InputError, match="vectors without branches"):
        read_vector(write, vertices)


def test_label_studio_vector_includes_bezier_curves(write):
    # Both control points are 40 above the chord, so the curve rises by 3/4 of 40.
    vertices = [
        {"x": 10, "y": 50, "isBezier": True, "controlPoint2": {"x": 10, "y": 10}},
        {"x": 50, "y": 50, "isBezier": True, "controlPoint1": {"x": 50, "y": 10}},
        {"x": 30, "y": 90},
    ]
    assert list_rows(read_vector(write, vertices)) == [("a", "cat", [2, 2, 10, 9])]


def test_label_studio_to_name_selects_image(write):
    right = create_result(to_name="right", original_width=200, original_height=100)
    tasks = [
        create_task(right, left="l/1.png", right="r/1.png", thumbnail="t/1.png"),
        create_task(create_result(to_name="left"), left="l/2.png", right="r/2.png"),
    ]
    ground_truth = de.read_ground_truth(write_tasks(write, *tasks))
    assert ground_truth.images.ids == ("l/1", "r/1", "l/2", "r/2")
    assert list_rows(ground_truth) == [
        ("r/1", "cat", [20, 10, 100, 50]),
        ("l/2", "cat", [2, 1, 10, 5]),
    ]
    right["to_name"] = "second"
    with pytest.raises(de.InputError, match=r"tasks\[0\]: .*thumbnail.* to_name .*second"):
        de.read_ground_truth(write_tasks(write, *tasks))


def test_label_studio_item_index_selects_image(write):
    pages = ["a.png", "b.png", "c.png"]
    task = create_task(create_result(item_index=1), title="report", pages=pages)
    ground_truth = de.read_ground_truth(write_tasks(write, task))
    assert (ground_truth.images.ids, list_rows(ground_truth)) == (
        ("a", "b", "c"),
        [("b", "cat", [2, 1, 10, 5])],
    )
    for item_index in (None, 3):
        task = create_task(create_result(item_index=item_index), pages=pages)
        with pytest.raises(de.InputError, match=f"item_index is {item_index}"):
            de.read_ground_truth(write_tasks(write, task))


def test_label_studio_detections_on_unannotated_images_are_skipped(write):
    predictions = {"predictions": [{"result": [create_result()], "score": 0.5}]}
    unannotated = {"data": {"image": "b.png"}, "annotations": []}
    path = write_tasks(write, unannotated | predictions, create_task(create_result()) | predictions)

    def create_detections(other_image):
        boxes = [[2, 1, 10, 5]] * 2
        return de.Detections.from_arrays([other_image, "a"], ["cat"] * 2, boxes, [0.9, 0.5])

    for detections in (path, create_detections("b")):
        result = de.evaluate(path, detections)
        assert (result.map, result.images) == (pytest.approx(1), 1)
        assert any(" 1 detection on" in warning for warning in result.warnings)
    with pytest.raises(de.InputError, match="image 'c' is not in"):
        de.evaluate(path, create_detections("c"))

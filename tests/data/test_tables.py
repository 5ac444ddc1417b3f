"""Tables built from arrays: parsing, validation, checksums and alignment."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest

import detection_eval as de
from detection_eval.data.catalogs import Images
from detection_eval.data.image_alignment import align_catalog
from detection_eval.data.table_columns import find_invalid_rows
from tests.support.synthetic import create_dataset

BOX = [10, 10, 50, 30]


def create_ground_truth(**changes):
    return de.GroundTruth.from_arrays(
        **{"images": ["a"], "labels": ["cat"], "boxes": [BOX], **changes}
    )


def create_two_objects(**changes):
    return create_ground_truth(
        **{"images": ["a", "b"], "labels": ["cat"] * 2, "boxes": [BOX] * 2, **changes}
    )


def create_detections(**changes):
    return de.Detections.from_arrays(
        **{"images": ["a"], "labels": ["cat"], "boxes": [BOX], "scores": [0.5], **changes}
    )


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("xywh", [10, 10, 40, 20]),
        ("cxcywh", [30, 20, 40, 20]),
        ("rel-xyxy", [0.1, 0.2, 0.5, 0.6]),
        ("rel-xywh", [0.1, 0.2, 0.4, 0.4]),
        ("rel-cxcywh", [0.3, 0.4, 0.4, 0.4]),
    ],
)
def test_box_formats_describe_the_same_box(box_format, box):
    sized = create_ground_truth(image_sizes={"a": (100, 50)})
    assert (
        de.evaluate(
            sized, create_detections(boxes=[box], box_format=box_format), "voc2012", iou=1
        ).map
        == 1
    )


def test_normalized_boxes_without_sizes_disable_pixel_metrics():
    boxes = {"boxes": [[0.1, 0.2, 0.5, 0.6]], "box_format": "rel-xyxy"}
    result = de.evaluate(create_ground_truth(**boxes), create_detections(**boxes), "coco")
    assert (result.map, result.metrics["map_small"]) == (1, None)
    with pytest.raises(de.InputError, match="inclusive_pixels"):
        de.evaluate(create_ground_truth(**boxes), create_detections(**boxes), "voc2012")
    with pytest.raises(de.InputError, match="size of image 'a'"):
        de.evaluate(create_ground_truth(), create_detections(**boxes))


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: create_detections(scores=[np.nan]), "row 0: score is NaN"),
        (lambda: create_detections(scores=[1, 2]), "scores has shape"),
        (lambda: create_detections(boxes=[[1, 2, 3]]), "boxes has shape"),
        (lambda: create_detections(boxes=[[1, 2, 3, np.inf]]), "ymax is inf"),
        (lambda: create_detections(labels=[0.5]), "not an integer"),
        (lambda: create_detections(images=[None]), "None"),
        (lambda: create_detections(images=[[1], [1, 2]]), "ragged"),
        (lambda: create_ground_truth(images=["a", ["b"]], boxes=[BOX] * 2), "ragged"),
        (lambda: create_detections(images={"a"}), "images is a set"),
        (lambda: create_detections(images=[""]), "row 0: '' is neither"),
        (lambda: create_ground_truth(image_ids="ab"), "image_ids is a str"),
        (lambda: create_two_objects(labels=[np.nan, "cat"]), "labels, row 0: nan"),
        (lambda: create_two_objects(labels=["cat", np.nan]), "labels, row 1: nan"),
        (lambda: create_two_objects(labels=[0, "cat"]), "mixes numbers"),
        (lambda: create_ground_truth(labels=[0], names="cat"), "names is 'cat'"),
        (lambda: create_ground_truth(labels=[0], names={"cat", "dog"}), "in the order"),
        (lambda: create_ground_truth(labels=[0], names={"cat": "dog"}), "an index and a name"),
        (lambda: create_ground_truth(labels=[0], names=[{"name": "cat"}]), "an index and a name"),
        (lambda: create_ground_truth(labels=[0], names={"cat": 0, "dog": 0}), "two classes"),
        (lambda: create_ground_truth(image_sizes=[(100, 50)]), "image_sizes is a list"),
        (lambda: create_two_objects(image_sizes=dict.fromkeys("ab", (50, 100, 3))), "height first"),
        (lambda: create_ground_truth(image_sizes={"a.jpg": (100, 50)}), "has the ids 'a.jpg'"),
        (lambda: create_ground_truth(boxes=[[50, 10, 40, 20]]), "inverted"),
        (lambda: create_ground_truth(difficult=[2]), "neither 0 nor 1"),
        (lambda: create_ground_truth(labels=[3], names=["cat"]), "class 3 has no name"),
        (
            lambda: de.evaluate(
                create_ground_truth(images=["007"]), create_detections(images=["7"])
            ),
            "image '7'",
        ),
        (lambda: de.evaluate(create_ground_truth(), create_detections(labels=[0])), "--names"),
        (
            lambda: de.evaluate(create_ground_truth(), create_detections(labels=["dog"])),
            "share no class",
        ),
        (
            lambda: de.evaluate(
                create_ground_truth(), create_detections(boxes=[[0.1, 0.1, 0.5, 0.5]])
            ),
            "normalized",
        ),
        (lambda: de.evaluate(create_detections(), create_ground_truth()), "comes first"),
        (lambda: de.evaluate(create_ground_truth(), create_detections(), iuo=0.5), "iuo"),
    ],
)
def test_invalid_arrays_raise_input_error(call, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        call()


@pytest.mark.parametrize(
    "names", [{"dog": 10, "cat": 2}, {"10": "dog", "2": "cat"}, {np.int64(2): "cat", 10: "dog"}]
)
def test_names_accepts_a_mapping_in_either_direction(names):
    named = create_two_objects(labels=[10, 2], names=names)
    assert (named.classes.names, named.label.tolist()) == (("cat", "dog"), [1, 0])


@pytest.mark.parametrize(
    ("images", "ids"),
    [
        ([Path("a.jpg"), "b.jpg"], ("a.jpg", "b.jpg")),
        (np.array([b"a", b"b"]), ("a", "b")),
        ([9, "x"], (9, "x")),
        (["9", 9], (9,)),
        (np.array([2.0, 1], object), (1, 2)),
        ([2**70, 1], (1, 2**70)),
        ({"a": 0, "b": 0}.keys(), ("a", "b")),
    ],
)
def test_image_ids_are_converted_to_integers_or_strings(images, ids):
    assert create_two_objects(images=images).images.ids == ids


def test_image_ids_accepts_a_set_of_paths():
    table = create_ground_truth(
        image_ids={Path("c"), Path("b")}, image_sizes={Path("a"): np.array([100, 50])}
    )
    assert (table.images.ids, table.images.sizes[0].tolist()) == (("a", "b", "c"), [100, 50])


def test_detection_on_image_without_objects_is_false_positive():
    detections = create_detections(
        images=["b", "a"], labels=["cat", "CAT "], boxes=[BOX, BOX], scores=[0.9, 0.8]
    )
    assert de.evaluate(create_ground_truth(image_ids=["a", "b"]), detections, "voc2012").ap == {
        "cat": 0.5
    }


@pytest.mark.parametrize(
    ("empty_classes", "expected"), [("skip", 1), ("zero-if-detected", 1 / 2), ("zero", 1 / 3)]
)
def test_empty_classes_determines_the_mean(empty_classes, expected):
    names = ["cat", "detected", "unseen"]
    detections = create_detections(
        images=["a", "a"], labels=[0, 1], boxes=[BOX, BOX], scores=[1, 1], names=names
    )
    result = de.evaluate(
        create_ground_truth(labels=[0], names=names),
        detections,
        "voc2007",
        empty_classes=empty_classes,
    )
    assert result.map == result.schemes["all-point"] == pytest.approx(expected)
    assert "'detected'" in result.warnings[0]


def test_tables_copy_arrays_and_results_are_immutable():
    boxes = np.array([BOX], float)
    ground_truth = create_ground_truth(boxes=boxes)
    boxes += 100
    result = de.evaluate(ground_truth, create_detections())
    assert result.map == 1
    result.ap["cat"] = 0
    assert result.ap == {"cat": 1}
    with pytest.raises(ValueError, match="read-only"):
        result.scores.ap[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.classes = ()


def test_result_round_trips_through_pickle():
    dataset = create_dataset(0)
    result = de.evaluate(dataset.to_ground_truth(), dataset.to_detections())
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_find_invalid_rows_reports_each_check():
    boxes = np.array([BOX, [0, 0, np.nan, 1], [5, 5, 4, 9], [0, 0, 1e13, 1]])
    scores, area = np.array([np.inf, 0, -1, 2]), np.array([np.nan, -1, 0, np.inf])
    invalid = find_invalid_rows(boxes, "xyxy", scores=scores, area=area)
    assert [rows.tolist() for rows in invalid] == [[0], [1, 3], [2], [1, 3]]


def test_checksums_ignore_row_order_and_box_format():
    corners = create_two_objects(labels=["cat", "dog"], boxes=[BOX, [0.1, 0.2, 7.3, 9.4]])
    sizes = create_two_objects(
        images=["b", "a"],
        labels=["dog", "cat"],
        boxes=[[0.1, 0.2, 7.2, 9.2], [10, 10, 40, 20]],
        box_format="xywh",
    )
    assert corners.compute_checksums() == sizes.compute_checksums()


@pytest.mark.parametrize(
    "changes",
    [
        {"images": ["b"]},
        {"labels": ["dog"]},
        {"boxes": [[9, 10, 51, 30]]},
        {"difficult": [1]},
        {"crowd": [1]},
    ],
)
def test_checksums_change_with_the_annotations(changes):
    original = create_ground_truth().compute_checksums()
    assert create_ground_truth(**changes).compute_checksums() != original


def test_checksums_distinguish_close_normalized_boxes():
    first, second = (
        create_ground_truth(boxes=[[xmin, 0.1, 0.5, 0.5]], box_format="rel-xyxy")
        for xmin in (0.1, 0.101)
    )
    assert first.compute_checksums() != second.compute_checksums()


def test_align_catalog_returns_codes_or_names_the_unknown_image():
    _, codes = align_catalog(create_two_objects(), Images(("b", "a")), "batch")
    assert codes.tolist() == [1, 0]
    with pytest.raises(de.InputError, match="batch: image 'c' is not in"):
        align_catalog(create_two_objects(), Images(("a", "c")), "batch")


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("area", [800], [500]),
        ("polygons", [[10, 10, 50, 10, 50, 30]], [[10, 10, 10, 30, 50, 30]]),
        ("masks", np.eye(4, dtype=bool)[None], np.eye(4, dtype=bool)[None, ::-1]),
        ("keypoints", [[[10, 10, 2], [50, 30, 2]]], [[[50, 30, 2], [10, 10, 2]]]),
    ],
)
def test_checksums_change_with_area_and_shapes_in_equal_boxes(key, first, second):
    checksums = [
        create_ground_truth(**{key: v}).compute_checksums() for v in (first, first, second)
    ]
    assert checksums[0] == checksums[1] != checksums[2]


def test_checksums_ignore_area_of_box():
    assert (
        create_ground_truth(area=[800]).compute_checksums()
        == create_ground_truth().compute_checksums()
    )

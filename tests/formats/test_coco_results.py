"""COCO results as detectors write them: id conventions, names, shapes and flags."""

import json
import math
from dataclasses import replace

import pytest
from PIL import Image

import detection_eval as de
from detection_eval.data.catalogs import UNNAMED_CLASS
from tests.support.references import compute_pycocotools_metrics

BOX = [30, 30, 40, 40]
NAMES = ["ant", "bee", "cow"]


@pytest.fixture
def create_dataset(write):
    def create(indexes, names=NAMES):
        """Write a YOLO dataset whose image k holds one object of class indexes[k], at BOX."""
        files = {f"labels/val/i{k}.txt": f"{n} 0.5 0.5 0.4 0.4" for k, n in enumerate(indexes)}
        names_entry = f"names: {json.dumps(names)}" if names else ""
        root = write(files | {"data.yaml": f"train: images/val\nval: images/val\n{names_entry}"})
        (root / "images/val").mkdir(parents=True)
        for k in range(len(indexes)):
            Image.new("L", (100, 100)).save(root / f"images/val/i{k}.png")
        return root / "data.yaml"

    return create


def create_results(ids, *, has_file_names=False, **fields):
    return [
        {"image_id": f"i{k}", "category_id": n, "score": 0.9}
        | (fields or {"bbox": BOX})
        | ({"file_name": f"i{k}.png"} if has_file_names else {})
        for k, n in enumerate(ids)
    ]


def create_coco(**fields):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "ant"}, {"id": 2, "name": "bee"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": BOX, **fields}],
    }


def create_result(**fields):
    return {"image_id": 1, "category_id": 1, "bbox": BOX, "score": 0.9, **fields}


@pytest.mark.parametrize("names", [NAMES, ["2", "0", "1"], ["7", "8", "9"], None])
@pytest.mark.parametrize("offset", [0, 1])
def test_ids_count_from_zero_or_one(create_dataset, names, offset):
    indexes = [0, 1, 2] * 3
    results = create_results([n + offset for n in indexes])
    assert de.evaluate(create_dataset(indexes, names), results).map == pytest.approx(1)


@pytest.mark.parametrize("has_names_option", [False, True])
@pytest.mark.parametrize(("index", "description"), [(0, "index plus 1 in"), (1, "index in")])
def test_overlap_selects_convention_if_both_fit(
    create_dataset, index, description, has_names_option
):
    path = create_dataset([index] * 6)
    # Multi-label NMS repeats each box under other classes, with lower scores.
    results = create_results([1] * 6) + create_results([2] * 6, bbox=BOX, score=0.01)
    result = de.evaluate(path, results, names=NAMES if has_names_option else None)
    assert result.ap[NAMES[index]] == pytest.approx(1)
    is_named = any(description in warning for warning in result.warnings)
    assert is_named == (not has_names_option or index == 0)


@pytest.mark.parametrize("indexes", [[0, 0], [0] * 9 + [1] * 3])
def test_ambiguous_ids_require_names_option(create_dataset, indexes):
    path, results = create_dataset(indexes), create_results([1] * len(indexes))
    with pytest.raises(de.InputError, match=r"results\[0\].*'bee'.*'ant'.*--names"):
        de.evaluate(path, results)
    with pytest.raises(de.InputError, match="the boxes do not decide"):
        de.evaluate(path, results, names=NAMES)
    for names, expected in (({1: "ant", 2: "bee", 3: "cow"}, "ant"), ({1: "bee"}, "bee")):
        ground_truth = de.read_ground_truth(path)
        detections = de.read_detections(results, ground_truth, names=names)
        assert {detections.classes.names[code] for code in detections.label} == {expected}
    assert de.evaluate(path, results, names={1: "ant"}, gt_names=path).ap["ant"] > 0.7


def test_names_option_gives_indices_if_boxes_do_not_contradict_it(create_dataset):
    result = de.evaluate(create_dataset([1, 1]), create_results([1, 1]), names=NAMES)
    assert result.ap["bee"] == pytest.approx(1)


def test_ambiguous_ids_against_coco_need_no_gt_names():
    with pytest.raises(de.InputError, match="the boxes do not decide") as error:
        de.evaluate(create_coco(), [create_result()], names=NAMES)
    assert "gt_names" not in str(error.value)
    assert de.evaluate(create_coco(), [create_result()], names={1: "ant"}).map == pytest.approx(1)


def test_ultralytics_file_names_imply_ids_from_one(create_dataset):
    path, results = create_dataset([0]), create_results([1], has_file_names=True)
    for detections in (
        results,
        de.read_detections(results),
        de.read_detections(results, names=path),
    ):
        assert de.evaluate(path, detections).ap["ant"] == pytest.approx(1)


@pytest.mark.parametrize("names", [[f"class{n}" for n in range(80)], None])
@pytest.mark.parametrize(("indexes", "ids"), [([0, 79], [1, 90]), ([11, 24], [13, 27])])
def test_coco_ids_map_to_80_classes(create_dataset, indexes, ids, names):
    results = create_results(ids * 5, has_file_names=True)
    result = de.evaluate(create_dataset(indexes * 5, names), results)
    assert result.map == pytest.approx(1)
    assert "COCO's id" in result.warnings[0]


def test_ids_that_fit_no_convention_are_rejected(create_dataset):
    with pytest.raises(de.InputError, match=r"results\[1\]: category_id 3 has no name"):
        de.evaluate(create_dataset([0, 1]), create_results([0, 3]))


@pytest.mark.parametrize(
    "fields",
    [
        {"poly": [50, 30, 70, 50, 50, 70, 30, 50]},
        {"rbox": [50, 50, 800**0.5, 800**0.5, math.pi / 4]},
    ],
)
def test_rotated_boxes_are_polygons(fields):
    diamond = [50, 30, 70, 50, 50, 70, 30, 50]
    ground_truth = de.GroundTruth.from_arrays(["i0"], [1], polygons=[diamond])
    result = de.evaluate(ground_truth, create_results([1], **fields), "dota")
    assert result.protocol.geometry == "polygon"
    assert result.outcomes().overlap.tolist() == pytest.approx([1])
    with pytest.raises(de.InputError, match=r"results\[0\]: `\w+` has 2 numbers"):
        de.read_detections(create_results([1], **dict.fromkeys(fields, (1, 2))))


def test_keypoints_may_lack_visibility():
    dataset = create_coco(keypoints=[30, 30, 2, 50, 60, 2, 70, 70, 2], area=1600)
    results = [create_result(keypoints=[30, 30, 50, 60, 70, 70])]
    assert de.evaluate(dataset, results, geometry="keypoints", sigmas=0.05).map == pytest.approx(1)


@pytest.mark.parametrize(
    ("fields", "expected_warning"),
    [
        ({"category_id": 1, "category_name": "ant"}, ""),
        ({"category_name": "ant"}, ""),
        ({"category_id": 2, "category_name": "Ant"}, "category_name gives the class of 1 "),
        ({"category_id": 0, "category_name": "ant"}, "category_name gives the class of 1 "),
        ({"category_id": 1, "category_name": "emmet"}, "category_id gives the class of 1 "),
        ({"category_id": 1, "file_name": "overlay.jpg"}, "image_id identifies 1 image "),
    ],
)
def test_optional_result_keys_identify_class_and_image(fields, expected_warning):
    result = de.evaluate(create_coco(), [{"image_id": 1, "bbox": BOX, "score": 0.9, **fields}])
    assert result.ap["ant"] == pytest.approx(1)
    assert len(result.warnings) == bool(expected_warning)
    assert expected_warning in "".join(result.warnings)


@pytest.mark.parametrize("fields", [{"category_name": "bee"}, {"category_id": 2}])
def test_inconsistent_category_names_are_rejected(fields):
    with pytest.raises(de.InputError, match="category_name"):
        de.evaluate(create_coco(), [create_result(category_name="ant"), create_result(**fields)])


def test_category_name_is_read_if_first_record_lacks_it():
    results = [create_result(category_id=2, score=0.1), create_result(category_id=2)]
    results[1]["category_name"] = "ant"
    assert de.evaluate(create_coco(), results).ap["ant"] == pytest.approx(1)


@pytest.mark.parametrize("index", [0, 1])
def test_missing_polygon_is_rejected_in_any_record(index):
    ring = [[30, 30, 70, 30, 70, 70]]
    results = [create_result(segmentation=ring), create_result(segmentation=ring)]
    results[index]["segmentation"] = []
    with pytest.raises(de.InputError, match=rf"results\[{index}\]: no `segmentation`"):
        de.evaluate(create_coco(segmentation=ring), results, geometry="polygon")


def test_category_names_may_differ_in_case():
    results = [create_result(category_id=0, category_name=name) for name in ("ant", "Ant")]
    assert de.evaluate(create_coco(), results).ap["ant"] == pytest.approx(1)


def test_flat_ring_equals_nested_ring():
    ring = [30, 30, 70, 30, 70, 70]
    results = [create_result(segmentation=[ring])]
    result = de.evaluate(create_coco(segmentation=ring), results, geometry="mask")
    assert result.outcomes().overlap.tolist() == [1]
    with pytest.raises(de.InputError, match=r"annotations\[0\].*mixes numbers and lists"):
        de.evaluate(create_coco(segmentation=[ring, 3]), results, geometry="mask")


def test_unused_masks_are_reported_unless_boxes_are_requested():
    results = [create_result(segmentation=[[30, 30, 70, 30, 70, 70]])]
    assert "--geometry mask" in de.evaluate(create_coco(), results).warnings[0]
    assert de.evaluate(create_coco(), results, geometry="box").warnings == ()


@pytest.mark.parametrize("key", ["ignore", "difficult"])
def test_third_party_flags_apply_only_on_request(key):
    dataset, results = create_coco(area=1600, iscrowd=0), [create_result()]
    missed_annotation = dataset["annotations"][0] | {
        "id": 2,
        "bbox": [0, 0, 20, 20],
        "area": 400,
        key: 1,
    }
    dataset["annotations"].append(missed_annotation)
    result = de.evaluate(dataset, results)
    assert result.map == pytest.approx(compute_pycocotools_metrics(dataset, results)["map"])
    assert "ignore_flag" in result.warnings[0]
    assert de.evaluate(dataset, results, ignore_flag="ignore").map == pytest.approx(1)


def test_separators_in_class_names_are_equivalent_unless_ambiguous():
    def evaluate(names, detected_name):
        ground_truth = de.GroundTruth.from_arrays(["a", "b"], names, [[1, 1, 9, 9]] * 2)
        columns = ["a", "b"], [detected_name, names[1]], [[1, 1, 9, 9]] * 2, [0.9, 0.8]
        return de.evaluate(ground_truth, de.Detections.from_arrays(*columns), "voc2012").map

    assert evaluate(["small vehicle", "ship"], "small-vehicle") == 1
    assert evaluate(["small vehicle", "small_vehicle"], "small-vehicle") == 0.5


def test_unnamed_class_joins_only_a_single_class():
    detections = de.Detections.from_arrays([1], ["x"], [[30, 30, 70, 70]], [0.9])
    detections, dataset = replace(detections, classes=UNNAMED_CLASS), create_coco(category_id=2)
    assert de.evaluate(dataset, detections).ap["bee"] == pytest.approx(1)
    dataset["annotations"] += create_coco()["annotations"]
    with pytest.raises(de.InputError, match="no class column"):
        de.evaluate(dataset, detections)


def test_classes_with_one_name_are_joined_by_index_only(create_dataset):
    path = create_dataset([0, 1], ["crane", "crane"])
    for names in (None, path):
        assert de.evaluate(path, create_results([1, 2]), names=names).map == pytest.approx(1)
        assert de.evaluate(path, create_results([2, 1]), names=names).map == 0
    with pytest.raises(de.InputError, match="name of several classes"):
        de.evaluate(path, de.Detections.from_arrays(["i0"], ["crane"], [[1, 1, 9, 9]], [0.9]))

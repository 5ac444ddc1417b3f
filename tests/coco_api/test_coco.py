"""`COCO` and `patch_pycocotools` against pycocotools."""

import copy
import os
import pickle

import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
import pytest

from detection_eval.coco_api import COCO, patch_pycocotools

from .datasets import (
    IOU_TYPES,
    REFERENCE,
    REPLACEMENT,
    create_dataset,
    create_evaluation,
    run_steps,
    write_json,
)

ATTRIBUTES = ("dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs")


@pytest.fixture
def dataset_path(tmp_path):
    return write_json(tmp_path / "dataset.json", create_dataset(0)[0] | {"info": {"year": 1}})


def assert_same_attributes(actual, expected):
    for name in ATTRIBUTES:
        np.testing.assert_equal(dict(getattr(actual, name)), dict(getattr(expected, name)))
    assert list(actual.dataset) == list(expected.dataset)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("is_file", [True, False])
def test_attributes_are_built_on_first_use(tmp_path, dataset_path, iou_type, is_file):
    results = create_dataset(0, iou_type)[1]
    results = write_json(tmp_path / "results.json", results) if is_file else results
    actual, expected = (
        create_evaluation(classes, dataset_path, results, iou_type)
        for classes in (REPLACEMENT, REFERENCE)
    )
    for path in tmp_path.iterdir():
        os.remove(path)
    run_steps(actual)
    for name in ("cocoDt", "cocoGt"):
        assert not vars(getattr(actual, name)).keys() & set(ATTRIBUTES)
        assert isinstance(getattr(actual, name), REFERENCE[0])
        assert_same_attributes(getattr(actual, name), getattr(expected, name))


def test_queries_and_output_match_pycocotools(dataset_path, capsys):
    def run_queries(coco_type):
        coco = coco_type(dataset_path)
        coco.loadRes(create_dataset(0)[1])
        return [
            [line.partition("(t=")[0] for line in capsys.readouterr().out.splitlines()],
            coco.getImgIds(),
            coco.getCatIds(),
            coco.getCatIds(catNms=["class2"]),
            coco.getImgIds(catIds=0),
            coco.loadAnns(coco.getAnnIds(4, iscrowd=False)),
        ]

    assert run_queries(COCO) == run_queries(REFERENCE[0])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_clones_are_independent(dataset_path, clone):
    original = COCO(dataset_path)
    edited = clone(original)
    edited.imgs[4]["width"] = edited.anns[500]["area"] = 1
    assert_same_attributes(original, REFERENCE[0](dataset_path))
    assert clone(edited).dataset["annotations"][0]["area"] == 1


def test_shallow_copies_share_annotations(dataset_path):
    original = COCO(dataset_path)
    copy.copy(original).anns[500]["area"] = 1
    assert original.anns[500]["area"] == 1


@pytest.mark.parametrize(
    "content",
    [
        {"images": [{"id": 1}]},
        {"images": [], "categories": [], "annotations": [], "info": {"value": float("nan")}},
    ],
)
def test_nonstandard_files_load(tmp_path, content):
    path = write_json(tmp_path / "dataset.json", content)
    assert_same_attributes(COCO(path), REFERENCE[0](path))


def test_captions_load(tmp_path):
    dataset = {"images": [{"id": 1}, {"id": 2}], "annotations": []}
    path = write_json(tmp_path / "dataset.json", dataset)
    actual, expected = (
        coco_type(path).loadRes([{"image_id": 1, "caption": "a cat"}])
        for coco_type in (COCO, REFERENCE[0])
    )
    assert_same_attributes(actual, expected)


def test_overridden_create_index_runs_at_load(dataset_path):
    class Counting(COCO):
        def createIndex(self):
            self.annotation_count = len(self.dataset["annotations"])

    assert Counting(dataset_path).annotation_count == 30


@pytest.mark.parametrize("is_file", [True, False])
def test_empty_results_have_zero_ap(tmp_path, dataset_path, is_file):
    results = write_json(tmp_path / "results.json", []) if is_file else []
    for iou_type in IOU_TYPES:
        evaluation = run_steps(create_evaluation(REPLACEMENT, dataset_path, results, iou_type))
        assert evaluation.stats[0] == evaluation.result.map == 0
        assert evaluation.cocoDt.dataset["annotations"] == []


def test_invalid_input_raises_as_in_pycocotools(tmp_path, dataset_path):
    with pytest.raises(FileNotFoundError):
        COCO(tmp_path / "missing.json")
    with pytest.raises(FileNotFoundError):
        COCO(dataset_path).loadRes(tmp_path / "missing.json")
    results = [create_dataset(0)[1][0] | {"image_id": 12345}]
    for source in (results, write_json(tmp_path / "results.json", results)):
        with pytest.raises(AssertionError, match="do not correspond"):
            COCO(dataset_path).loadRes(source)


def test_patch_is_reversible_and_nests(dataset_path):
    def get_classes():
        return pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval

    earlier, results = REFERENCE[0](dataset_path), create_dataset(0)[1]
    expected = earlier.loadRes(copy.deepcopy(results))
    with patch_pycocotools():
        patch_pycocotools().close()
        assert get_classes() == REPLACEMENT
        assert_same_attributes(COCO(dataset_path).loadRes(results), expected)
        restored = pickle.loads(pickle.dumps(earlier))
    assert get_classes() == REFERENCE
    assert type(restored) is REFERENCE[0]
    assert_same_attributes(restored, earlier)


def test_class_attribute_does_not_hide_dataset(dataset_path):
    class Declared(COCO):
        dataset = None

    assert len(Declared(dataset_path).dataset["annotations"]) == 30

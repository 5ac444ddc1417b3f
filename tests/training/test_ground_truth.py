"""With `truth=`, the images passed to `update` select the split and the images to score."""

import json

import pytest

import detection_eval as de
from tests.support.references import compute_pycocotools_metrics
from tests.support.synthetic import create_dataset

from .epochs import create_evaluator, create_samples

BOXES = {"val": [10, 10, 30, 30], "test": [100, 100, 30, 30]}


@pytest.mark.parametrize("seed", range(4))
def test_image_subset_agrees_with_pycocotools_img_ids(seed):
    dataset = create_dataset(seed, images=20, difficult=0)
    coco_dataset, results = dataset.to_coco()
    result = create_evaluator(create_samples(dataset)[:5], truth=coco_dataset).compute()
    reference = compute_pycocotools_metrics(coco_dataset, results, imgIds=dataset.images[:5])
    assert result.metrics == pytest.approx(reference, abs=1e-12)
    assert "Received 5 images of 20. The others are not evaluated." in result.warnings


def create_split_files(image_ids, box, category_ids=(1,)):
    return {
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in image_ids],
        "categories": [{"id": index, "name": f"class{index}"} for index in category_ids],
        "annotations": [
            {"id": index + 1, "image_id": index, "category_id": 1, "bbox": box}
            for index in image_ids
        ],
    }


def write_splits(directory, image_ids, boxes=BOXES):
    for split, ids in image_ids.items():
        dataset = create_split_files(ids, boxes[split])
        (directory / f"instances_{split}.json").write_text(json.dumps(dataset))
    return directory


def score_images(ground_truth, image_ids, box, labels=(1,), **options):
    evaluator = de.Evaluator("coco", truth=ground_truth, box_format="xywh", **options)
    pred = {"boxes": [box] * len(labels), "scores": [1] * len(labels), "labels": labels}
    for image_id in image_ids:
        evaluator.update([pred | {"image_id": image_id}])
    return evaluator.compute()


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("val_ids", [range(10, 13), range(2), range(6)])
def test_image_ids_select_the_split(split, val_ids, tmp_path):
    image_ids = {"val": val_ids, "test": range(4)}
    result = score_images(write_splits(tmp_path, image_ids), image_ids[split], BOXES[split])
    assert (result.split, result.map, result.warnings) == (split, 1, ())


def test_ids_in_two_splits_require_split_option(tmp_path):
    write_splits(tmp_path, dict.fromkeys(BOXES, range(3)))
    with pytest.raises(de.InputError, match=r"match the splits .*val.* Select one with split="):
        score_images(tmp_path, range(3), BOXES["val"])
    assert score_images(tmp_path, range(3), BOXES["val"], split="val").map == 1


def test_identical_splits_are_not_ambiguous(tmp_path):
    write_splits(tmp_path, dict.fromkeys(BOXES, range(3)), dict.fromkeys(BOXES, BOXES["val"]))
    assert score_images(tmp_path, range(3), BOXES["val"]).map == 1


def test_corrupt_split_raises(tmp_path):
    write_splits(tmp_path, dict.fromkeys(BOXES, range(3)))
    path = tmp_path / "instances_val.json"
    path.write_text(path.read_text()[:-9])
    with pytest.raises(de.InputError, match=r"instances_val\.json"):
        score_images(tmp_path, range(3), BOXES["val"])


def test_unused_category_ids_are_evaluated():
    dataset = create_split_files([0], BOXES["val"], category_ids=(1, 2, 9))
    result = score_images(dataset, [0], BOXES["val"], labels=[1, 3, 8])
    assert (result.map, result.per_class["8"].fp) == (1, 1)


@pytest.mark.parametrize("labels", [[0, 1, 2], [1, 2, 3]])
def test_class_indices_against_sparse_category_ids_raise(labels):
    dataset = create_split_files([0], BOXES["val"], category_ids=(1, 2, 9))
    with pytest.raises(de.InputError, match="is not declared"):
        score_images(dataset, [0], BOXES["val"], labels=labels)

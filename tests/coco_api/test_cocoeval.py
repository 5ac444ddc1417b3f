"""`COCOeval` against pycocotools."""

import copy
import pickle

import numpy as np
import pytest

import detection_eval as de
from detection_eval.coco_api import COCO, COCOeval
from detection_eval.coco_api.entries import Entry

from .datasets import (
    CATEGORY_IDS,
    IMAGE_IDS,
    IOU_TYPES,
    REFERENCE,
    REPLACEMENT,
    assert_close,
    assert_same_entries,
    assert_same_metrics,
    create_dataset,
    create_evaluation,
    load_dataset,
    run_steps,
    write_json,
)

ACCUMULATE = ("accumulate", "summarize")


def run_both(*arguments, **params):
    return [
        run_steps(create_evaluation(classes, *arguments, **params))
        for classes in (REPLACEMENT, REFERENCE)
    ]


def has_run_on_engine(evaluation):
    """Test that the engine matched, and that pycocotools' `accumulate` has read no entry."""
    entries = [entry for entry in evaluation.evalImgs if entry is not None]
    return all(isinstance(entry, Entry) and not entry.is_loaded for entry in entries)


def get_standard_metrics(result):
    return [-1 if value is None else value for value in result.metrics.values()]


def sample_params(seed, iou_type):
    rng = np.random.default_rng(seed)
    params = {
        "imgIds": rng.choice([*IMAGE_IDS, 999], 7).tolist(),
        "catIds": rng.permutation([*CATEGORY_IDS, 77])[:4].tolist(),
        "iouThrs": rng.choice([0.5, 0.75, 1, *np.linspace(0.01, 0.99, 60)], rng.choice([1, 4, 25])),
        "recThrs": np.sort(rng.choice([0, 0.25, 0.5, 1, *rng.random(5)], 6)),
        "maxDets": [100, 20, 2] if iou_type == "keypoints" else [100, *rng.permutation(4)[:2] + 1],
        "areaRng": [[200, 9216], [1024, 1024], [0, 1600], [1024, np.inf]][: rng.integers(1, 5)],
        "useCats": int(iou_type == "keypoints"),
        "kpt_oks_sigmas": rng.uniform(0.02, 0.2, 17),
    }
    params = {key: value for key, value in params.items() if rng.random() < 0.6}
    if "areaRng" in params:
        params["areaRngLbl"] = ["large", "all", "other", "medium"][: len(params["areaRng"])]
    return params


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("seed", range(8))
def test_random_params_match_pycocotools(tmp_path, seed, iou_type):
    dataset, results = create_dataset(seed, iou_type)
    if seed % 3:
        dataset = write_json(tmp_path / "dataset.json", dataset)
    if seed % 3 == 1:
        results = write_json(tmp_path / "results.json", results)
    params = sample_params(seed, iou_type) if seed > 1 else {}
    actual, expected = run_both(dataset, results, iou_type, **params)
    assert has_run_on_engine(actual)
    assert_same_metrics(actual, expected)
    assert_same_entries(actual, expected)
    for key, value in vars(expected.params).items():
        assert np.array_equal(getattr(actual.params, key), value), key


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_small_limit_truncates_entries_and_ious(iou_type):
    evaluations = [
        run_steps(
            create_evaluation(classes, *create_dataset(1, iou_type), iou_type, maxDets=[2, 1]),
            ["evaluate", "accumulate"],
        )
        for classes in (REPLACEMENT, REFERENCE)
    ]
    assert_same_metrics(*evaluations)
    assert_same_entries(*evaluations)


@pytest.mark.parametrize(
    ("result_type", "iou_type", "params"),
    [
        ("bbox", "segm", {}),
        ("segm", "bbox", {}),
        ("keypoints", "bbox", {}),
        ("keypoints", "keypoints", {"useCats": 0}),
        ("segm", "bbox", {"useSegm": 1}),
        ("bbox", "bbox", {"iouThrs": np.array([0, 0.5])}),
        ("bbox", "bbox", {"recThrs": np.array([0.1, 1, 0.2])}),
        ("bbox", "bbox", {"recThrs": np.array([-1, 0.1, 7])}),
        ("bbox", "bbox", {"maxDets": [0, 10, 100]}),
        ("bbox", "bbox", {"maxDets": [100, 300, 1000]}),
        ("bbox", "bbox", {"imgIds": []}),
        ("bbox", "bbox", {"imgIds": [2]}),
        ("segm", "segm", {"imgIds": [2]}),
        ("keypoints", "keypoints", {"imgIds": [2]}),
        ("keypoints", "keypoints", {"catIds": [8]}),
        ("bbox", "bbox", {"catIds": []}),
        ("bbox", "bbox", {"useCats": 0, "catIds": [5, 5, 2]}),
    ],
)
def test_unusual_params_match_pycocotools(result_type, iou_type, params):
    actual, expected = run_both(*create_dataset(0, result_type), iou_type, **params)
    assert_same_metrics(actual, expected)
    assert_same_entries(actual, expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"score": float("nan")},
        {"score": -3},
        {"score": np.float32(0.3), "image_id": np.int64(4), "bbox": list(np.ones(4, np.float32))},
        {"bbox": [40, 40, -30, -30]},
        {"bbox": [8, 8, 0, 0]},
        {"bbox": (0, 0, 32, 32), "area": 1e6, "id": 0, "iscrowd": 1},
        {"category_id": "5"},
    ],
)
def test_unusual_results_match_pycocotools(changes):
    dataset, results = create_dataset(0)
    results[3] |= changes
    assert_same_metrics(*run_both(dataset, results))


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:pycocotools")
@pytest.mark.parametrize(
    "changes", [{"area": -5}, {"keypoints": [0] * 51, "bbox": [50, 50, -9, -9]}]
)
def test_negative_keypoint_sizes_match_pycocotools(changes):
    dataset, results = create_dataset(2, "keypoints")
    for annotation in dataset["annotations"][::3]:
        annotation |= changes
    actual, expected = run_both(dataset, results, "keypoints")
    assert_same_metrics(actual, expected)
    assert_same_entries(actual, expected)


def test_masks_of_another_size_match_pycocotools():
    dataset, results = create_dataset(0, "segm")
    for result in results:
        result["segmentation"]["size"] = result["segmentation"]["size"][::-1]
    assert_same_metrics(*run_both(dataset, results, "segm"))


def test_string_ids_match_pycocotools():
    dataset, results = create_dataset(0)
    for record in (*dataset["annotations"], *results):
        record["image_id"] = str(record["image_id"])
    for image in dataset["images"]:
        image["id"] = str(image["id"])
    actual, expected = run_both(dataset, results)
    assert has_run_on_engine(actual)
    assert_same_metrics(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_result_array_matches_pycocotools(dtype):
    dataset, results = create_dataset(0)
    rows = [[r["image_id"], *r["bbox"], r["score"], r["category_id"]] for r in results]
    actual, expected = run_both(dataset, np.array(rows, dtype))
    assert_same_metrics(actual, expected)
    assert actual.cocoDt.dataset == expected.cocoDt.dataset | {
        "annotations": actual.cocoDt.dataset["annotations"]
    }
    assert_same_entries(actual, expected)


class StepwiseEvaluator(COCOeval):
    def computeIoU(self, imgId, catId):
        return super().computeIoU(imgId, catId)


@pytest.mark.parametrize("evaluator_type", [COCOeval, StepwiseEvaluator])
@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize("modulus", [30, 7], ids=["zero", "duplicates"])
def test_annotation_ids_do_not_affect_metrics(tmp_path, evaluator_type, is_file, modulus):
    dataset, results = create_dataset(3)
    dataset["annotations"][0]["iscrowd"] = 0
    results.append(dataset["annotations"][0] | {"score": 1})
    expected = run_steps(create_evaluation(REFERENCE, dataset, results))
    for index, annotation in enumerate(dataset["annotations"]):
        annotation["id"] = index % modulus
    source = write_json(tmp_path / "dataset.json", dataset) if is_file else dataset
    actual = run_steps(create_evaluation((COCO, evaluator_type), source, results))
    assert_same_metrics(actual, expected)
    assert any(0 in entry["gtIds"] for entry in actual.evalImgs if entry)
    actual.evalImgs = [entry and dict(entry) for entry in actual.evalImgs]
    assert_close(run_steps(actual, ACCUMULATE).stats, expected.stats)
    assert run_steps(create_evaluation(REFERENCE, dataset, results)).stats[0] != expected.stats[0]


@pytest.mark.parametrize(
    ("iou_type", "limits"), [("bbox", [1, 10, 300]), ("bbox", [500]), ("keypoints", [50])]
)
def test_ap_is_defined_without_standard_limit(iou_type, limits):
    inputs = *create_dataset(0, iou_type), iou_type
    actual = run_steps(create_evaluation(REPLACEMENT, *inputs, maxDets=limits))
    # No group has 20 detections, so the limit has no effect.
    assert_close(actual.stats[:5], run_steps(create_evaluation(REFERENCE, *inputs)).stats[:5])
    assert f"maxDets={limits[-1]:>3}" in actual.printed_lines[5]


def run_batches(classes, dataset, results, iou_type, batches, *, drop_repeats=True):
    ground_truth = copy.deepcopy(load_dataset(classes[0], dataset))
    evaluation, parts = classes[1](ground_truth, iouType=iou_type), []
    for index, image_ids in enumerate(batches):
        # Each batch has other scores, so that it matters which copy of an image is kept.
        batch = [
            r | {"score": r["score"] + index / 8} for r in results if r["image_id"] in image_ids
        ]
        evaluation.cocoDt = classes[0].loadRes(ground_truth, batch) if batch else classes[0]()
        evaluation.params.imgIds = list(np.unique(image_ids))
        evaluation.evaluate()
        entries = np.asarray(evaluation.evalImgs)
        parts.append(entries.reshape(-1, len(evaluation.params.areaRng), len(image_ids)))
    parts[1] = pickle.loads(pickle.dumps(parts[1]))  # As from another rank.
    image_ids = np.concatenate([np.unique(batch) for batch in batches])
    indices = np.unique(image_ids, return_index=True)[1] if drop_repeats else slice(None)
    evaluation.evalImgs = list(np.concatenate(parts, 2)[..., indices].flatten())
    evaluation.params.imgIds = list(image_ids[indices])
    evaluation._paramsEval = copy.deepcopy(evaluation.params)
    return run_steps(evaluation, ACCUMULATE)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("drop_repeats", [True, False])
@pytest.mark.parametrize("coco_type", [COCO, REFERENCE[0]])
def test_merged_batches_match_pycocotools(tmp_path, iou_type, drop_repeats, coco_type):
    dataset, results = create_dataset(4, iou_type)
    path = write_json(tmp_path / "dataset.json", dataset)
    batches = [[30, 9], [4, 100, 30], [2], [17, 4]]
    actual, expected = (
        run_batches(classes, path, results, iou_type, batches, drop_repeats=drop_repeats)
        for classes in ((coco_type, COCOeval), REFERENCE)
    )
    assert has_run_on_engine(actual)
    assert_same_metrics(actual, expected)
    if iou_type == "bbox" and drop_repeats:
        assert_close(get_standard_metrics(actual.result), expected.stats)
    else:
        with pytest.raises(de.InputError, match=r"merged evalImgs|repeats an image"):
            _ = actual.result


def clear_matches(evaluation):
    for entry in filter(None, evaluation.evalImgs):
        entry["dtMatches"][:, :1] = 0


def replace_scores(evaluation):
    for entry in filter(None, evaluation.evalImgs):
        entry.update(dtScores=[-score for score in entry["dtScores"]])


def remove_image(evaluation):
    evaluation.evalImgs[1::6] = [None] * len(evaluation.evalImgs[1::6])


def remove_one_entry(evaluation):
    evaluation.evalImgs[1] = None


def reverse_entries(evaluation):
    evaluation.evalImgs.reverse()


def narrow_params(evaluation):
    evaluation.params.imgIds = evaluation.params.imgIds[:3]
    evaluation.params.catIds = evaluation.params.catIds[:2]


def change_recalls(evaluation):
    evaluation.params.recThrs = np.linspace(0, 1, 11)


@pytest.mark.parametrize(
    "edit",
    [
        clear_matches,
        replace_scores,
        remove_image,
        remove_one_entry,
        reverse_entries,
        narrow_params,
        change_recalls,
    ],
)
def test_edits_after_evaluate_take_effect(edit):
    evaluations = run_both(*create_dataset(5))
    original_stats = evaluations[1].stats
    for evaluation in evaluations:
        edit(evaluation)
        run_steps(evaluation, ACCUMULATE)
    assert_same_metrics(*evaluations)
    assert (evaluations[1].stats != original_stats).any()


def edit_areas(evaluation):
    for annotation in evaluation.cocoGt.dataset["annotations"]:
        annotation["area"] = 50


def replace_annotations(evaluation):
    anns = evaluation.cocoGt.anns
    anns.update({key: annotation | {"iscrowd": key % 2} for key, annotation in anns.items()})


def filter_detections(evaluation):
    dataset = evaluation.cocoDt.dataset
    evaluation.cocoDt.dataset = dataset | {"annotations": dataset["annotations"][::2]}
    evaluation.cocoDt.createIndex()


def assign_index(evaluation):
    evaluation.cocoDt.imgToAnns = {}


@pytest.mark.parametrize("edit", [edit_areas, replace_annotations, filter_detections, assign_index])
def test_dataset_edits_affect_only_later_evaluations(tmp_path, edit):
    dataset, results = create_dataset(6)
    paths = write_json(tmp_path / "a.json", dataset), write_json(tmp_path / "b.json", results)
    evaluations = run_both(*paths)
    original_stats = evaluations[1].stats
    for evaluation in evaluations:
        edit(evaluation)
    assert_same_entries(*evaluations)
    assert_same_metrics(*map(run_steps, evaluations))
    assert_same_entries(*evaluations)
    assert (evaluations[1].stats != original_stats).any()


def create_overrides(base):
    def compute_iou(self, *key):
        return np.sqrt(base.computeIoU(self, *key))

    def compute_oks(self, *key):
        return np.square(base.computeOks(self, *key))

    def evaluate_image(self, image_id, *arguments):
        return None if image_id == 4 else base.evaluateImg(self, image_id, *arguments)

    def prepare(self):
        base._prepare(self)
        for annotations in self._gts.values():
            annotations[0]["ignore"] = 1

    return {
        "computeIoU": compute_iou,
        "computeOks": compute_oks,
        "evaluateImg": evaluate_image,
        "_prepare": prepare,
    }


@pytest.mark.parametrize("name", ["computeIoU", "computeOks", "evaluateImg", "_prepare"])
@pytest.mark.parametrize("target", ["subclass", "instance", "later base"])
def test_overridden_step_runs(name, target):
    iou_type = "keypoints" if name == "computeOks" else "bbox"
    inputs = *create_dataset(7, iou_type), iou_type
    reference = type("Custom", (REFERENCE[1],), {name: create_overrides(REFERENCE[1])[name]})
    expected = run_steps(create_evaluation((REFERENCE[0], reference), *inputs))
    override = create_overrides(COCOeval)[name]
    evaluator_type = {
        "subclass": type("Custom", (COCOeval,), {name: override}),
        "instance": COCOeval,
        "later base": type("Custom", (COCOeval, reference), {}),
    }[target]
    actual = create_evaluation((COCO, evaluator_type), *inputs)
    if target == "instance":
        setattr(actual, name, override.__get__(actual))
    assert_same_metrics(run_steps(actual), expected)
    assert expected.stats[0] != run_steps(create_evaluation(REFERENCE, *inputs)).stats[0]


def test_overridden_coco_method_runs(tmp_path):
    dataset, results = create_dataset(7)
    path, evaluations = write_json(tmp_path / "dataset.json", dataset), []
    for coco_type, evaluator_type in (REPLACEMENT, REFERENCE):

        class EvenIds(coco_type):
            def getAnnIds(self, *arguments, **keywords):
                return [i for i in super().getAnnIds(*arguments, **keywords) if i % 2 == 0]

        evaluations.append(run_steps(create_evaluation((EvenIds, evaluator_type), path, results)))
    assert_same_metrics(*evaluations)


def test_steps_can_be_called_after_evaluate():
    actual, expected = run_both(*create_dataset(8))
    assert actual._gts.keys() <= expected._gts.keys()
    assert_close(actual.computeIoU(4, 5), expected.ious[4, 5])
    arguments = 4, 5, [0, 2000], 3
    np.testing.assert_equal(actual.evaluateImg(*arguments), expected.evaluateImg(*arguments))


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_evaluation_can_be_cloned_at_each_step(tmp_path, iou_type, clone):
    dataset, results = create_dataset(9, iou_type)
    paths = write_json(tmp_path / "a.json", dataset), write_json(tmp_path / "b.json", results)
    actual = run_steps(clone(create_evaluation(REPLACEMENT, *paths, iou_type)), ["evaluate"])
    expected = run_steps(create_evaluation(REFERENCE, *paths, iou_type))
    actual = run_steps(clone(actual), ACCUMULATE)
    assert_close(actual.stats, expected.stats)
    assert_same_entries(clone(actual), expected)
    assert_same_entries(actual, expected)
    assert_close(actual.result.map, expected.stats[0])
    assert_same_entries(clone(actual), expected)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_result_has_metrics_and_names(iou_type):
    actual, expected = run_both(*create_dataset(10, iou_type), iou_type)
    result = actual.result
    assert result.classes == ("class0", "class2", "class5", "class8")
    assert result.protocol.name == "coco"
    count = 3 if iou_type == "keypoints" else 12  # The other keypoint metrics have another order.
    assert_close(get_standard_metrics(result)[:count], expected.stats[:count])
    actual.params.catIds = [2]
    assert run_steps(actual).result.classes == ("class2",)
    clear_matches(actual)
    with pytest.raises(de.InputError, match="no edit to an entry"):
        _ = actual.result


def test_result_follows_params():
    params = {"useCats": 0, "iouThrs": np.array([0.6, 0.3]), "recThrs": np.linspace(0, 1, 5)}
    actual, expected = run_both(*create_dataset(11), imgIds=[4, 9], **params)
    assert_close(actual.result.map, expected.stats[0])

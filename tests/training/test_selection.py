"""The selection options and the attributes of the batch dicts give the result of `evaluate`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import detection_eval as de

NAMES = ["cat", "dog", "bird"]
IMAGE_COUNT = 12


@pytest.fixture
def samples():
    """Image 11 has no detections, and image 10 no `weather`."""
    generator, samples = np.random.default_rng(0), []
    for image_id in range(IMAGE_COUNT):
        corners, sizes = generator.uniform(0, 300, (5, 2)), generator.uniform(10, 80, (5, 2))
        boxes, labels = np.hstack([corners, corners + sizes]), generator.integers(0, 3, 5)
        count = 0 if image_id == 11 else 4
        pred = {
            "boxes": (boxes + generator.uniform(-3, 3, (5, 4)))[:count],
            "labels": labels[:count],
            "scores": generator.random(count),
            "head": np.array(["a", "b", "a", "a"])[:count],
        }
        target = {"boxes": boxes, "labels": labels, "image_id": image_id}
        target |= {"occluded": generator.random(5) < 0.4, "size": [480, 640]}
        weather = {} if image_id == 10 else {"weather": ["sun", "rain", "fog"][image_id % 3]}
        samples.append((pred, target | weather))
    return samples


def create_frames(samples):
    """Return the objects and the detections as data frames."""
    frames = []
    for index, keys in ((1, ["occluded"]), (0, ["scores", "head"])):
        rows = [
            dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
            | {"image_id": pair[1]["image_id"], "class": NAMES[pair[index]["labels"][row]]}
            | {key.replace("scores", "score"): pair[index][key][row] for key in keys}
            | ({"weather": pair[1].get("weather")} if index else {})
            for pair in samples
            for row, box in enumerate(pair[index]["boxes"])
        ]
        frames.append(pd.DataFrame(rows))
    return frames


def create_evaluator(samples, **options):
    evaluator = de.Evaluator("coco", **{"names": NAMES} | options)
    for start in range(0, len(samples), 5):
        evaluator.update(*zip(*samples[start : start + 5], strict=True))
    return evaluator


@pytest.mark.parametrize("has_truth", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"include_images": [2, 3, 7]},
        {"skip_undetected_images": True},
        {"include_classes": "cat,dog"},
        {"class_map": {"bird": "dog"}, "exclude_classes": ["cat"]},
        {"include_classes": ["dog"], "class_agnostic": True},
        {"where": "weather!=rain"},
        {"where": ["occluded=false", "Head=a"]},
        {"where": "size=small"},
        {
            "where": "blur>0.5",
            "attributes": pd.DataFrame({"image_id": range(12), "blur": np.arange(12) / 12}),
        },
    ],
    ids=lambda options: "-".join(options),
)
def test_selection_equals_that_of_evaluate(samples, options, has_truth):
    objects, detections = create_frames(samples)
    expected = de.evaluate(objects, detections, "coco", **options)
    truth = {"truth": objects} if has_truth else {}
    actual = create_evaluator(samples[::-1], **options, **truth).compute()
    assert actual.map != de.evaluate(objects, detections, "coco").map
    assert actual.metrics == pytest.approx(expected.metrics, abs=1e-12)
    for field in ("selection", "warnings", "images", "detections", "ground_truth_checksum"):
        assert getattr(actual, field) == getattr(expected, field)


def test_attributes_survive_merging_and_pickling(samples):
    options = {"attribute_keys": ["weather", "occluded"]}
    first, second = (create_evaluator(part, **options) for part in (samples[:7], samples[5:]))
    result = first.merge(pickle.loads(pickle.dumps(second))).compute()
    for key in options["attribute_keys"]:
        expected = de.evaluate_slices(*create_frames(samples), protocol="coco", by=key)
        actual = de.evaluate_slices(result, by=key)
        for row, expected_row in zip(
            *(s.to_dict()["slices"] for s in (actual, expected)), strict=True
        ):
            assert row["attributes"] == expected_row["attributes"]
            assert row["map"] == pytest.approx(expected_row["map"], abs=1e-12)


def test_attributes_are_read_only_on_request(samples):
    samples[0][1]["weather"] = {"not": "a scalar"}
    assert not create_evaluator(samples).compute().evidence.truth.images.attributes


def test_array_describes_detections_even_with_one_per_image():
    target = {"boxes": [[0, 0, 9, 9]], "labels": [0]}
    pairs = [(target | {"scores": [0.9], "head": [head]}, target) for head in "ab"]
    result = create_evaluator(pairs, where="head=a").compute()
    assert (result.images, result.per_class["cat"].tp, result.per_class["cat"].fn) == (2, 1, 1)


def test_attributes_of_a_ground_truth_file_are_read(samples, tmp_path):
    objects, detections = create_frames(samples)
    objects.to_csv(path := tmp_path / "objects.csv", index=False)
    for _, target in samples:
        target.pop("weather", None)
    evaluator = create_evaluator(samples, truth=path, where="weather=sun")
    expected = de.evaluate(path, detections, "coco", where="weather=sun")
    assert pickle.loads(pickle.dumps(evaluator)).compute().map == pytest.approx(expected.map)
    with pytest.raises(de.InputError, match=r"attribute 'wether'.*weather"):
        create_evaluator(samples, truth=path, where="wether=sun").compute()


def test_padding_rows_lose_their_attributes():
    boxes = [[-1, -1, -1, -1], [0, 0, 9, 9], [20, 20, 29, 29]]
    target = {"boxes": boxes, "labels": [-1, 0, 0], "blur": np.float32([0.1, 0.1, 0.3])}
    pred = {"boxes": boxes[1:2], "labels": [0], "scores": [0.9]}
    result = create_evaluator([(pred, target)], where="blur=0.1").compute()
    assert (result.per_class["cat"].objects, result.map) == (1, pytest.approx(1))


@pytest.mark.parametrize(
    ("options", "expected_map"),
    [
        ({"include_classes": ["cat", "dog"]}, 1),
        ({"include_classes": ["dog"]}, None),
        ({"class_map": {"puppy": "dog"}}, 1),
        ({"include_images": [1, 2]}, 1),
        ({"include_images": [2]}, None),
        ({"where": "weather=rain"}, None),
    ],
)
def test_name_that_no_batch_has_shown_is_a_warning(options, expected_map):
    target = {"boxes": [[0, 0, 9, 9]], "labels": ["cat"], "image_id": 1, "weather": "sun"}
    evaluator = de.Evaluator(**options)
    assert evaluator.compute().map is None
    evaluator.update([target | {"scores": [0.9]}], [target])
    result = evaluator.compute()
    assert result.map == pytest.approx(expected_map)
    assert any("matches nothing in the 1 image received" in text for text in result.warnings)


def test_synonym_class_does_not_stop_an_epoch():
    boxes = [[20 * index, 0, 20 * index + 9, 9] for index in range(12)]
    pred = {"boxes": boxes, "labels": ["couch"] * 12, "scores": [0.9] * 12}
    pair = pred, {"boxes": boxes, "labels": ["sofa"] * 12}
    assert create_evaluator([pair], names=None).compute().map == 0
    result = create_evaluator([pair], names=None, class_map="couch=sofa").compute()
    assert result.map == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "pred", "target", "expected_message"),
    [
        ({"include_classes": "dgo"}, {}, {}, "no class 'dgo'.*dog"),
        ({"where": "wether=sun"}, {}, {}, "attribute 'wether'.*weather"),
        ({"attribute_keys": ["wether"]}, {}, {}, "attribute 'wether'.*weather"),
        ({"attribute_keys": [1]}, {}, {}, "attribute_keys is"),
        ({"where": "weather>1"}, {}, {}, "not numeric"),
        ({"where": "occluded=1"}, {}, {"occluded": [1]}, "1 value for 5 boxes"),
        ({"where": "weather=sun"}, {}, {"weather": {}}, "expected a number"),
        ({"where": "weather=sun"}, {"weather": "fog"}, {}, "differs from that of targets"),
        ({"where": "head=a"}, {}, {"head": "a"}, "scalar in some dicts"),
        ({"include_images": [0]}, {}, {"image_id": None}, "requires an 'image_id'"),
    ],
)
def test_invalid_selection_is_rejected(samples, options, pred, target, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        create_evaluator([(samples[0][0] | pred, samples[0][1] | target)], **options).compute()


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("where", ["size=small", "size=large"]),
        ("attributes", [pd.DataFrame({"image_id": [1], "blur": [value]}) for value in (1, 2)]),
    ],
)
def test_merge_rejects_another_selection(option, values):
    first, second = (de.Evaluator(**{option: value}) for value in values)
    first.merge(pickle.loads(pickle.dumps(first)))
    with pytest.raises(de.InputError, match=f"differ in {option}"):
        first.merge(second)

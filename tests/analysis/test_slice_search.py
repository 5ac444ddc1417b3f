import json
from dataclasses import replace

import numpy as np
import pytest

import detection_eval as de
from detection_eval.data.attributes import Attribute
from tests.support.weak_slices import (
    PAIR,
    SCENARIOS,
    Scenario,
    create_tables,
    search_scenario,
    simulate_searches,
)

BOX, DISJOINT_BOX = [0, 0, 10, 10], [50, 50, 60, 60]


def create_result(is_detected, false_positive_images=(), **attributes):
    """Evaluate one object per image, with tied scores and the given image attributes."""
    count = len(is_detected)
    ground_truth = de.GroundTruth.from_arrays(range(count), ["cat"] * count, [BOX] * count)
    columns = frozendict({key: Attribute.from_values(each) for key, each in attributes.items()})
    ground_truth = replace(ground_truth, images=replace(ground_truth.images, attributes=columns))
    images = np.append(np.flatnonzero(is_detected), false_positive_images).astype(int)
    boxes = [BOX] * sum(is_detected) + [DISJOINT_BOX] * len(false_positive_images)
    labels, scores = ["cat"] * len(images), np.ones(len(images))
    return de.evaluate(
        ground_truth, de.Detections.from_arrays(images, labels, boxes, scores), "voc2012"
    )


def list_names(result, search):
    return [each.name for each in de.find_weak_slices(result, search=search, resamples=20).slices]


def test_search_ranks_a_planted_pair_first():
    """A quick form of scripts/simulate_slice_search.py."""
    power, _ = simulate_searches(SCENARIOS["Pair, recall 50%"], 20, seed=0)
    assert power >= 0.9


@pytest.mark.parametrize(
    "name", ["None", "None, confounded", "None, rare values, 80% of images fail"]
)
def test_search_rarely_reports_a_slice_without_a_weakness(name):
    _, error_rate = simulate_searches(SCENARIOS[name], 30, seed=0)
    assert error_rate <= 0.07


@pytest.mark.parametrize(
    "name",
    [
        "Pair, 3 high-scoring false positives per image",
        "Pair, twice the localization error",
        "Pair, recall 50%, confounded",
        "Frequent pair (118 images), recall 50%",
        "Single value, recall 65%",
        "Object value, recall 65%",
        "Object and image value, recall 50%",
    ],
)
def test_search_reports_the_planted_slice_without_its_subsets_and_supersets(name):
    scenario = SCENARIOS[name]
    assert search_scenario(np.random.default_rng(0), scenario) == [scenario.planted]


def test_weak_slice_has_the_metrics_of_evaluate_slices():
    tables = create_tables(np.random.default_rng(0), Scenario(PAIR, recall=0.5))
    (weak,) = de.find_weak_slices(*tables, "coco", search="weather,time,camera").slices
    slices = de.evaluate_slices(*tables, "coco", by="weather,time", intervals=False).slices
    (expected,) = (each for each in slices if each.attributes == PAIR)
    assert (weak.image_count, weak.object_count) == (expected.image_count, expected.object_count)
    assert weak.map == pytest.approx(expected.map)


def test_p_value_is_that_of_the_two_proportion_score_test():
    from scipy.stats import t

    # Of 50 objects each, 20 are detected at night and 40 by day. The pooled sample variance is
    # 0.6 * 0.4 * 100 / 99, and two slices are tested.
    is_detected = np.append(np.arange(50) < 20, np.arange(50) < 40)
    result = create_result(is_detected, light=["night"] * 50 + ["day"] * 50)
    (weak,) = de.find_weak_slices(result, search="light").slices
    statistic = 0.4 / np.sqrt(0.24 * 100 / 99 * 2 / 50)
    assert (weak.name, weak.p_value) == ("light=night", pytest.approx(2 * t.sf(statistic, 99)))
    assert not de.find_weak_slices(result, search="light", confidence=0.9999).slices


def test_search_lists_separate_weaknesses_worst_first():
    index = np.arange(400)
    site = np.select([index < 100, index < 120], ["large", "small"], "other")
    is_detected = np.select([index < 100, index < 120], [index % 2 == 0, index % 10 == 0], True)
    assert list_names(create_result(is_detected, site=site), "site") == ["site=small", "site=large"]


def test_search_reports_a_pair_that_is_worse_than_its_weak_single_value():
    index = np.arange(800)
    is_detected = (index >= 400) | ((index >= 60) & (index % 2 == 0))
    light, camera = np.where(index < 400, "night", "day"), np.where(index % 400 < 60, "a", "b")
    result = create_result(is_detected, light=light, camera=camera)
    assert list_names(result, "light,camera") == ["light=night, camera=a", "light=night"]


def test_search_reports_missing_values_as_a_slice():
    result = create_result(np.arange(100) >= 20, light=[None] * 20 + ["day"] * 80)
    assert list_names(result, "light") == ["light=(missing)"]


def test_search_ignores_the_input_order_of_tied_scores():
    result = create_result([True] * 400, range(400), batch=np.arange(400) // 100)
    assert list_names(result, "batch") == []


@pytest.mark.parametrize("is_detected", [True, False])
def test_search_reports_nothing_for_constant_outcomes(is_detected):
    result = create_result([is_detected] * 40, [0] * (not is_detected), batch=np.arange(40) % 2)
    weak = de.find_weak_slices(result, search="batch")
    assert json.loads(json.dumps(weak.to_dict()))["slices"] == []
    assert "Tested 2 slices" in str(weak)


def test_search_warns_about_keys_that_it_cannot_test():
    names = [f"image{index}" for index in range(20)]
    result = create_result([True, False] * 10, name=names, site=["a"] * 20)
    weak = de.find_weak_slices(result, search="name,site")
    assert weak.slices == ()
    assert "Could not test 2 keys" in weak.warnings[-1]


@pytest.mark.parametrize(
    ("search", "expected_message"), [("", "set search"), ("ligth", "light"), (3, "expected")]
)
def test_search_rejects_invalid_keys(search, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.find_weak_slices(create_result([True], light=["day"]), search=search)


@pytest.mark.parametrize(("weak_count", "expected"), [(20, [{"light": "night"}]), (0, [])])
def test_command_searches_an_attribute_table(cli, tmp_path, weak_count, expected):
    header, rows = "image,class,xmin,ymin,xmax,ymax", [f"{i},cat,0,0,10,10" for i in range(100)]
    files = {
        "truth.csv": [header, *rows],
        "detections.csv": [f"{header},score", *(f"{row},0.9" for row in rows[weak_count:])],
        "light.csv": ["image,light", *(f"{i},{'night' if i < 20 else 'day'}" for i in range(100))],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines))
    truth, detections, attributes, plot = (str(tmp_path / name) for name in (*files, "weak.svg"))
    options = ["--attributes", attributes, "--search", "light", "--plot", plot, "--json"]
    run = cli("slices", truth, detections, *options)
    assert run.status == 0, run.err
    assert [each["attributes"] for each in json.loads(run.out)["slices"]] == expected

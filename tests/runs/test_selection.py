"""The selection options, `score` and `thresholds` as keys of a config."""

import pytest

import detection_eval as de

# Detector x finds everything but the dog of image b. Detector y has run on image a only.
FILES = {
    "gt/a.txt": "cat 0 0 9 9\ndog 20 0 29 9\n",
    "gt/b.txt": "cat 0 0 9 9\ndog 20 0 29 9\n",
    "x/a.txt": "cat .9 0 0 9 9\ndog .8 20 0 29 9\n",
    "x/b.txt": "cat .3 0 0 9 9\n",
    "y/a.txt": "dog .9 0 0 9 9\ndog .8 20 0 29 9\n",
    "images.txt": "b\n",
    "map.yaml": "cat: dog\n",
    "light.csv": "image,light\na,day\nb,night\n",
    "thresholds.yaml": "version: 1\noverall: 0.5\nclasses: {cat: 0.2, dog: 0.85}\n",
}


@pytest.fixture
def write_config(write):
    header = "ground_truth: gt\ndetections: [x, y]\n"
    return lambda keys: write(FILES | {"run.yaml": header + keys}) / "run.yaml"


@pytest.mark.parametrize(
    ("keys", "expected_maps"),
    [
        ("skip_undetected_images: false", [0.75, 0.125]),
        ("skip_undetected_images: true", [1, 0.25]),
        ("include_images: images.txt", [0.5, 0]),
        ("include_images: [a]", [1, 0.25]),
        ("include_classes: [cat]", [1, 0]),
        ("exclude_classes: cat", [0.5, 0.25]),
        ("class_map: cat=dog", [0.75, 0.5]),
        ("class_map: {cat: dog}", [0.75, 0.5]),
        ("class_map: map.yaml", [0.75, 0.5]),
        ("attributes: light.csv\nwhere: light=night", [0.5, 0]),
        ("attributes: light.csv\nwhere: [light!=night]", [1, 0.25]),
        ("attributes: light.csv\nwhere: {light: day}", [1, 0.25]),
    ],
)
def test_selection_applies_to_every_detector_and_scheme(write_config, keys, expected_maps):
    run = de.run(write_config(f"{keys}\nschemes: [all-point, 101-point]\nanalyses: [compare]"))
    assert [row.result.map for row in run.rows] == pytest.approx(expected_maps)
    assert [row.schemes["101-point"].map for row in run.rows] == pytest.approx(
        expected_maps, abs=0.01
    )
    assert ("Selection: " in run.to_tables()[0].title[0]) == ("false" not in keys)


def test_slices_use_attributes_of_config(write_config):
    run = de.run(write_config("attributes: light.csv\nanalyses:\n  slices: {by: light}"))
    slices = run.analyses[0].result.to_dict()["slices"]
    assert {each["attributes"]["light"]: each["map"] for each in slices} == {"day": 1, "night": 0.5}


@pytest.mark.parametrize(
    ("keys", "expected_counts"),
    [
        ("score: 0.5", [1, 1]),
        ("thresholds: thresholds.yaml", [2, 0]),
        ("thresholds: {cat: 0.95, dog: 0}", [0, 1]),
    ],
)
def test_score_thresholds_change_counts_but_not_map(write_config, keys, expected_counts):
    run = de.run(write_config(keys))
    result = run["x", "voc2012"]
    assert ([row.tp for row in result.per_class.values()], result.map) == (expected_counts, 0.75)
    assert run.to_tables()[1].rows[0][:5] == ["x", "voc2012", "all", 4, sum(expected_counts)]


def test_thresholds_of_analysis_are_relative_to_config(write_config):
    run = de.run(write_config("analyses:\n  errors: {thresholds: thresholds.yaml}"))
    assert run.analyses[0].result.to_dict()["score_thresholds"] == {"cat": 0.2, "dog": 0.85}


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ("score: high", "line 3: score .* expected a finite number"),
        ("score: 0.5\nthresholds: thresholds.yaml", "line 4: .* not both"),
        ("score: 0.5\ncluster: local", "line 3: score needs the boxes"),
        ("skip_undetected_images: true\ncluster: local", "line 3: .* other images"),
        ("include_classes: cats", "'cat'"),
        ("include_classes: [1]", "class names, not ids"),
        ("where: score>0.5", "not an attribute.*min_score"),
        ("where: size=small,medium", "repeat the option"),
    ],
)
def test_invalid_keys_are_rejected(write_config, keys, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.run(write_config(keys))


def test_errors_report_and_plots_inherit_score(write_config):
    keys = "score: 0.25\nanalyses: [errors]\nreport: a.html\nplots: {output: ap.png, kinds: ap}"
    run = de.run(config := write_config(keys))
    assert run.analyses[0].result.score == 0.25
    assert "score 0.25" in config.with_name("a.html").read_text()
    run = de.run(write_config("score: 0.25\nanalyses: {errors: {score: 0.5}}"))
    assert run.analyses[0].result.score == 0.5


def test_only_conflict_in_used_attribute_is_rejected(write_config, write):
    write({"repeated.csv": "image,light,lux\na,day,1\na,day,2\nb,night,3\n"})
    keys = "attributes: repeated.csv\nanalyses:\n  slices: "
    assert len(de.run(write_config(keys + "{by: light}")).analyses[0].result.slices) == 2
    with pytest.raises(de.InputError, match="Keep one row per image"):
        de.run(write_config(keys + "{by: lux}"))


def test_unused_attributes_are_rejected(write_config, cli):
    config = write_config("attributes: light.csv")
    with pytest.raises(de.InputError, match="line 3: attributes has no effect"):
        de.run(config)
    ground_truth, detections, table = (config.with_name(n) for n in ("gt", "x", "light.csv"))
    status, _, stderr = cli("evaluate", ground_truth, detections, "--attributes", table)
    assert (status, "has no effect" in stderr) == (2, True)

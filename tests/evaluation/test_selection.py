"""Selecting images, classes and objects, against pycocotools and worked examples."""

import random
from dataclasses import replace

import pytest

import detection_eval as de
from detection_eval.data.attribute_columns import Attribute
from detection_eval.protocol.definition import PRESETS
from tests.conftest import SHAPES
from tests.protocol.test_lvis import add_federated_labels
from tests.support.references import compute_pycocotools_metrics
from tests.support.shapes import create_mask_dataset
from tests.support.synthetic import add_ignore_annotations, create_dataset

BOX, OTHER_BOX = [10, 10, 60, 60], [100, 100, 150, 150]
BOX_PROTOCOLS = [name for name, preset in PRESETS.items() if preset.geometry == "box"]


def approx(expected):
    return pytest.approx(expected, abs=1e-12)


def create_tables(labels, detected_labels=None):
    """Return one object per image, each with an exact detection."""
    images, boxes = list(range(len(labels))), [BOX] * len(labels)
    return (
        de.GroundTruth.from_arrays(images, labels, boxes),
        de.Detections.from_arrays(images, detected_labels or labels, boxes, [0.9] * len(labels)),
    )


def add_attribute(table, key, values):
    return replace(table, attributes=frozendict({key: Attribute.from_values(values)}))


@pytest.mark.parametrize("seed", range(30))
def test_images_and_classes_match_pycocotools(seed):
    synthetic, rng = create_dataset(seed, images=9, classes=4), random.Random(seed)
    dataset, results = synthetic.to_coco()
    images = rng.sample(synthetic.images, rng.randint(1, 9))
    labels = rng.sample(synthetic.labels, rng.randint(1, 3))
    options = {"include_images": [f"{image}.jpg" for image in images] if seed % 2 else images}
    if seed % 3:
        options["include_classes"] = [f"class{label}" for label in labels]
    else:
        options["exclude_classes"] = [f"class{n}" for n in synthetic.labels if n not in labels]
    is_agnostic = seed % 5 == 0
    expected = compute_pycocotools_metrics(
        dataset, results, imgIds=images, catIds=sorted(labels), useCats=int(not is_agnostic)
    )
    result = de.evaluate(dataset, results, class_agnostic=is_agnostic, **options)
    assert result.metrics == approx(expected)
    assert result.images == len(images)


@pytest.mark.parametrize("seed", range(8))
def test_class_map_matches_pycocotools_on_relabeled_inputs(seed):
    dataset, results = create_dataset(seed).to_coco()
    result = de.evaluate(dataset, results, class_map="class1=class3")
    for record in (*dataset["annotations"], *results):
        record["category_id"] = max(record["category_id"], 3 * (record["category_id"] == 1))
    assert result.metrics == approx(compute_pycocotools_metrics(dataset, results))
    assert set(result.classes) == {"class2", "class3"}


@pytest.mark.parametrize("seed", range(8))
def test_where_on_size_matches_pycocotools_area_range(seed):
    dataset, results = create_dataset(seed, ties=False).to_coco()
    expected = compute_pycocotools_metrics(dataset, results)["map_medium"]
    assert de.evaluate(dataset, results, where="size=medium").map == approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_selected_masks_match_pycocotools(seed):
    dataset, results = create_mask_dataset(seed)
    images, category = [image["id"] for image in dataset["images"][1:]], dataset["categories"][1]
    expected = compute_pycocotools_metrics(
        dataset, results, "segm", imgIds=images, catIds=[category["id"]]
    )
    options = {"include_images": images, "include_classes": category["name"]}
    assert de.evaluate(dataset, results, geometry="mask", **options).metrics == approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_selection_keeps_federated_labels_and_class_groups(seed):
    dataset, results = create_dataset(seed, images=12, classes=5).to_coco()
    dataset = add_federated_labels(dataset, seed)
    images = [image["id"] for image in dataset["images"][3:]]
    result = de.evaluate(dataset, results, "lvis", include_images=images, exclude_classes="class2")

    def keep_selected(records):
        return [r for r in records if r["image_id"] in images and r["category_id"] != 2]

    dataset |= {
        "images": dataset["images"][3:],
        "annotations": keep_selected(dataset["annotations"]),
    }
    assert result.metrics == approx(de.evaluate(dataset, keep_selected(results), "lvis").metrics)


@pytest.mark.parametrize("protocol", BOX_PROTOCOLS)
def test_image_selection_equals_smaller_dataset(protocol):
    synthetic = create_dataset(3, images=9)
    add_ignore_annotations(synthetic, 3)
    images = synthetic.images[2:6]
    subset = replace(
        synthetic,
        images=images,
        **{
            name: [row for row in getattr(synthetic, name) if row["image"] in images]
            for name in ("objects", "detections", "ignore_regions")
        },
    )
    expected = de.evaluate(subset.to_ground_truth(), subset.to_detections(), protocol)
    tables = synthetic.to_ground_truth(), synthetic.to_detections()
    assert de.evaluate(*tables, protocol, include_images=images).metrics == approx(expected.metrics)


@pytest.mark.parametrize("protocol", BOX_PROTOCOLS)
def test_where_ignores_other_objects_under_every_protocol(protocol):
    boxes = [BOX, OTHER_BOX, [200, 200, 250, 250]]
    ground_truth = de.GroundTruth.from_arrays(["a"] * 3, ["cat"] * 3, boxes)
    ground_truth = add_attribute(ground_truth, "occluded", [0, 1, 1])
    detections = de.Detections.from_arrays(["a"] * 2, ["cat"] * 2, boxes[:2], [0.5, 0.9])
    result = de.evaluate(ground_truth, detections, protocol, difficult="count", where="occluded=0")
    assert result.outcomes().outcome.tolist() == [1, -1]
    assert result.map == de.evaluate(*create_tables(["cat"]), protocol).map


@pytest.mark.parametrize(
    ("where", "expected_count"),
    [
        ("light=night", 1),
        ("light = Night", 1),
        ("light!=night", 2),
        (["light=night", "light=dusk"], 2),
        ({"light": ["night", "day"], "speed": 30}, 1),
        ("speed>10", 3),
        (["speed>=20", "speed<40"], 2),
    ],
)
def test_where_selects_images_by_attribute(write, where, expected_count):
    path = write({"a.csv": "image,light,speed\n0,night,10\n1,dusk,20\n2,day,30\n3,,40\n"}) / "a.csv"
    result = de.evaluate(*create_tables(["cat"] * 4), attributes=path, where=where)
    assert (result.images, result.detections, result.map) == (expected_count, expected_count, 1)


def test_where_removes_other_detections_before_skipping_images():
    ground_truth, _ = create_tables(["cat"] * 2)
    detections = de.Detections.from_arrays([0, 0, 1], ["cat"] * 3, [BOX] * 3, [0.5, 0.9, 0.9])
    detections = add_attribute(detections, "model", ["a", "b", "b"])
    assert de.evaluate(ground_truth, detections, "voc2012", where="model=a").map == 0.5
    result = de.evaluate(ground_truth, detections, where="model=a", skip_undetected_images=True)
    assert (result.images, result.map) == (1, 1)


def test_detectors_are_scored_on_images_that_all_cover():
    ground_truth, _ = create_tables(["cat"] * 30)
    a, b = (
        de.Detections.from_arrays(images, ["cat"] * 20, [BOX] * 20, [0.9] * 20)
        for images in (list(range(20)), list(range(10, 30)))
    )
    comparison = de.compare(ground_truth, a, b, skip_undetected_images=True)
    assert [(result.images, result.map) for result in (comparison.a, comparison.b)] == [(10, 1)] * 2


def test_skipped_images_warning_names_option():
    ground_truth, detections = create_tables(["cat"] * 30)[0], create_tables(["cat"] * 5)[1]
    assert "(--skip-undetected-images)" in de.evaluate(ground_truth, detections).warnings[0]


def test_image_with_detections_of_other_classes_is_not_undetected():
    tables = create_tables(["cat"] * 10 + ["dog"], ["cat"] * 2 + ["dog"] * 9)
    for skip in (False, True):
        result = de.evaluate(*tables, "voc2012", include_classes="cat", skip_undetected_images=skip)
        assert (result.map, result.warnings) == (approx(0.2), ())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include_classes": "traffic light, cat"}, {"traffic light", "cat"}),
        ({"include_classes": "cat, wild,dog"}, {"cat, wild", "dog"}),
        ({"include_classes": '"cat, wild",cat'}, {"cat, wild", "cat"}),
        ({"exclude_classes": ["cat, wild", "Traffic_Light"]}, {"cat", "dog"}),
        ({"class_map": "dog=cat,cat, wild=cat"}, {"cat", "traffic light"}),
        ({"class_map": "dog=pet,cat=PET", "where": []}, {"pet", "cat, wild", "traffic light"}),
        ({"class_map": 'dog="a=b, c"', "include_classes": "a=b, c"}, {"a=b, c"}),
        ({"class_map": {"cat": "Dog"}, "exclude_classes": "dog"}, {"cat, wild", "traffic light"}),
    ],
)
def test_class_names_may_contain_spaces_and_commas(options, expected):
    result = de.evaluate(*create_tables(["cat", "cat, wild", "dog", "traffic light"]), **options)
    assert (set(result.classes), result.map) == (expected, 1)


@pytest.mark.parametrize(
    ("detected", "class_map"), [(["x", "y"], "x=cat,y=dog"), ([0, 1], {0: "cat", 1: "dog"})]
)
def test_class_map_joins_inputs_that_share_no_class(detected, class_map):
    assert de.evaluate(*create_tables(["cat", "dog"], detected), class_map=class_map).map == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include_classes": "persn"}, "no class 'persn'. Nearest: 'person'"),
        ({"exclude_classes": "person,car"}, "leaves no class"),
        ({"include_classes": []}, "expected class names"),
        ({"class_map": "cra=person"}, "no class 'cra'. Nearest: 'car'"),
        ({"class_map": "car=auto", "include_classes": "car"}, "use the new name"),
        ({"class_map": "car=a,car=b"}, "mapped to both"),
        ({"class_map": "car=a,person"}, "pairs such as"),
        ({"class_map": "missing.yaml"}, "YAML file that exists"),
        ({"class_map": {"car": None}}, "exclude_classes"),
        ({"include_images": [0, 11]}, "image 11 is not in .* Nearest: '1'"),
        ({"include_images": []}, "lists no image"),
        ({"where": "size"}, "expected KEY=VALUE"),
        ({"where": "sise=small"}, "Did you mean 'size'"),
        ({"where": "size=medum"}, "Nearest: 'medium'"),
        ({"where": "size>3"}, "not numeric"),
        ({"where": "area>big"}, "is numeric"),
        ({"where": "area>1e6"}, "selects no object"),
    ],
)
def test_invalid_selection_is_rejected(options, message):
    with pytest.raises(de.InputError, match=message):
        de.evaluate(*create_tables(["person", "car"]), **options)


def test_listed_number_that_is_an_id_and_another_stem_is_rejected(write):
    dataset, results = create_dataset(0).to_coco()
    first, second = dataset["images"][:2]
    first["file_name"], second["file_name"] = second["file_name"], first["file_name"]
    path = write({"list.txt": f"\n{first['id']}\n"}) / "list.txt"
    with pytest.raises(de.InputError, match=r"list\.txt, line 2: .* by id, but .* by file name"):
        de.evaluate(dataset, results, include_images=path)


def test_files_and_inline_values_give_same_record(write, cli):
    directory = write({
        "list.txt": '\ufeff000042.jpg\r\n\r\n"C:\\data\\000041.jpg"\r\n000042.jpg\r\n',
        "map.yaml": "square: circle\n",
    })  # fmt: skip
    sources = SHAPES, SHAPES / "results/careful"
    expected = de.evaluate(*sources, include_images=[41, 42], class_map={"square": "circle"})
    options = "--include-images", directory / "list.txt", "--class-map", directory / "map.yaml"
    output = cli("evaluate", *sources, *options, "--json").json
    assert (output["images"], output["selection"]) == (2, expected.selection.to_dict())


@pytest.mark.parametrize("command", ["evaluate", "errors", "thresholds", "interval", "check"])
def test_commands_name_selection(cli, command):
    arguments = command, SHAPES, SHAPES / "results/careful"
    options = "--include-classes", "square", "--include-classes", "circle"
    assert "Selection: only the classes 'circle', 'square'" in " ".join(
        cli(*arguments, *options).out.split()
    )
    selection = cli(*arguments, *options, "--json").json["selection"]
    assert selection == {"include_classes": ["circle", "square"]}


def test_selection_survives_and_combines_in_analysis_of_result():
    sources = SHAPES, SHAPES / "results/eager"
    result = de.evaluate(*sources, where="size=small")
    assert de.errors(result, iou=0.6).result.selection == result.selection
    narrowed = de.errors(result, include_classes="circle").result
    expected = de.evaluate(*sources, where="size=small", include_classes="circle")
    assert (narrowed.selection, narrowed.map) == (expected.selection, expected.map)


def test_convert_writes_only_selection(tmp_path):
    sources, options = (SHAPES, SHAPES / "results/eager"), {"exclude_classes": "circle"}
    conversion = de.convert(*sources, output=tmp_path, class_map="square=box", **options)
    result = de.evaluate(conversion.ground_truth, conversion.detections)
    assert set(result.classes) == {"box", "triangle"}
    assert result.map == approx(de.evaluate(*sources, **options).map)


class TestSynonyms:
    LABELS = ("aeroplane", "potted plant, small", "dog") * 10
    DETECTED = ("airplane", "plant", "dog") * 10

    def find_printed_map(self, tables, **options):
        with pytest.raises(de.InputError) as error:
            de.evaluate(*tables, **options)
        return str(error.value).partition("(--class-map ")[2].partition("), or ")[0].strip("'")

    def test_printed_map_covers_every_class(self):
        tables = create_tables(self.LABELS, self.DETECTED)
        assert de.evaluate(*tables, class_map=self.find_printed_map(tables)).map == 1

    def test_printed_map_includes_earlier_map(self):
        tables = create_tables(self.LABELS, self.DETECTED)
        class_map = self.find_printed_map(tables, class_map="airplane=aeroplan")
        assert de.evaluate(*tables, class_map=class_map).map == 1

    def test_printed_map_merges_into_coarser_class(self):
        tables = create_tables(["car", "bus", "dog"] * 10, ["vehicle", "vehicle", "dog"] * 10)
        assert self.find_printed_map(tables) == "bus=vehicle,car=vehicle"

    def test_class_selection_does_not_hide_synonym(self):
        tables = create_tables(self.LABELS, self.DETECTED)
        assert self.find_printed_map(tables, include_classes="aeroplane") == "airplane=aeroplane"
        assert de.evaluate(*tables, include_classes="dog").map == 1

    def test_mapping_to_itself_scores_as_is(self):
        tables = create_tables(self.LABELS, self.DETECTED)
        result = de.evaluate(*tables, class_map="airplane=airplane,plant=plant")
        assert result.map == approx(1 / 3)

    @pytest.mark.parametrize(
        ("labels", "detected"),
        [
            pytest.param(["a"] * 9, ["b"] * 9, id="nine objects"),
            pytest.param(["a"] * 10, ["b", "c"] * 5, id="half covered"),
            pytest.param(["a"] * 10, ["b"] * 9 + ["a"], id="one detection"),
            pytest.param(["a"] * 10, ["dog"] * 10, id="known class"),
        ],
    )
    def test_weaker_evidence_is_scored(self, labels, detected):
        assert de.evaluate(*create_tables([*labels, "dog"], [*detected, "dog"])).map < 0.6

    def test_check_and_convert_do_not_stop(self, tmp_path):
        tables = create_tables(self.LABELS, self.DETECTED)
        assert de.check(*tables).objects == de.convert(*tables, output=tmp_path).images == 30


class TestTake:
    @pytest.fixture
    def tables(self):
        images, labels = [*range(20)] * 2, ["cat"] * 20 + ["dog"] * 20
        boxes, scores = [BOX] * 20 + [OTHER_BOX] * 20, [0.9, 0.2] * 10 + [0.2, 0.9] * 10
        ground_truth = de.GroundTruth.from_arrays(images, labels, boxes)
        return ground_truth, de.Detections.from_arrays(images, labels, boxes, scores)

    def test_ground_truth_of_some_images_is_rejected(self, tables):
        ground_truth, detections = tables
        with pytest.raises(de.InputError, match=r"15 images, so the 30 detections.*include_images"):
            de.evaluate(ground_truth.take(ground_truth.image < 5), detections)

    def test_same_images_of_both_tables_are_scored(self, tables):
        result = de.evaluate(*(table.take(table.image < 5) for table in tables))
        assert (result.map, result.warnings) == (1, ())

    def test_removed_objects_get_warning(self, tables):
        (warning,) = de.evaluate(tables[0].take(range(3, 40)), tables[1]).warnings
        assert "take removed 3 objects" in warning

    def test_detections_of_some_images_or_classes_get_warning(self, tables):
        ground_truth, detections = tables
        (warning,) = de.evaluate(ground_truth, detections.take(detections.image > 1)).warnings
        assert "none is left for 2 images" in warning
        (warning,) = de.evaluate(ground_truth, detections.take(detections.label == 0)).warnings
        assert "none is left for the classes 'dog'" in warning

    def test_score_filter_gets_no_warning(self, tables):
        result = de.evaluate(tables[0], tables[1].take(tables[1].score > 0.5), "voc2012")
        assert (result.map, result.warnings) == (0.5, ())

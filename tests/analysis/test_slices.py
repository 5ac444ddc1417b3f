"""Slices against `evaluate` on subsets, COCO's area ranges, `interval` and worked examples."""

from dataclasses import replace

import numpy as np
import pytest

import detection_eval as de
from detection_eval.data.attributes import Attribute
from tests.conftest import SHAPES
from tests.support import synthetic_detectors
from tests.support.shapes import create_mask_dataset
from tests.support.synthetic import add_ignore_annotations, create_dataset

from .protocols import COCO, PROTOCOLS

SLICE_PROTOCOLS = PROTOCOLS | {
    "zero-if-detected": COCO.replace(empty_classes="zero-if-detected", cap_per="image"),
    "two-words": COCO.replace(iou=np.linspace(0.2, 0.9, 20).tolist()),
}
BOXES = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]
CAREFUL, EAGER = SHAPES / "results/careful", SHAPES / "results/eager"


def add_attributes(table, images=None, **columns):
    def factorize(columns):
        return frozendict({key: Attribute.from_values(each) for key, each in columns.items()})

    catalog = replace(table.images, attributes=factorize(images or {}))
    return replace(table, images=catalog, attributes=factorize(columns))


def select_images(dataset, images):
    keys = ("objects", "detections", "ignore_regions")
    rows = {key: [row for row in getattr(dataset, key) if row["image"] in images] for key in keys}
    return replace(dataset, images=images, **rows)


def create_numeric_inputs(values):
    """One perfectly detected object in each image, whose attribute `x` has one of `values`."""
    columns = list(range(len(values))), ["cat"] * len(values), BOXES[:1] * len(values)
    ground_truth = add_attributes(de.GroundTruth.from_arrays(*columns), {"x": values})
    return ground_truth, de.Detections.from_arrays(*columns, [0.9] * len(values))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("protocol", SLICE_PROTOCOLS.values(), ids=SLICE_PROTOCOLS)
def test_image_slice_equals_evaluate_on_subset(protocol, seed):
    dataset = add_ignore_annotations(create_dataset(seed, images=14, classes=4, objects=5), seed)
    rng = np.random.default_rng(seed)
    columns = {"x": rng.choice(["a", "b", None], 14).tolist(), "y": rng.choice(2, 14).tolist()}
    ground_truth = add_attributes(dataset.to_ground_truth(), columns)
    result = de.evaluate_slices(
        ground_truth, dataset.to_detections(), protocol, by="x,y", resamples=20
    )
    assert sum(each.image_count for each in result.slices) == 14
    for each in result.slices:
        rows = zip(ground_truth.images.ids, *columns.values(), strict=True)
        images = [image for image, *values in rows if values == list(each.attributes.values())]
        subset = select_images(dataset, images)
        expected = de.evaluate(subset.to_ground_truth(), subset.to_detections(), protocol)
        assert each.image_count == len(images)
        assert each.object_count == sum(row.objects for row in expected.per_class.values())
        assert each.map == pytest.approx(expected.map, abs=1e-12)
        ap = {name: value for name, value in expected.ap.items() if value is not None}
        assert dict(each.ap) == pytest.approx(ap, abs=1e-12)
        if each.object_count and result.shared_classes:
            shared = np.mean([ap[name] for name in result.shared_classes])
            assert each.map_shared_classes == pytest.approx(shared, abs=1e-12)
        assert each.map is None or each.interval[0] <= each.map <= each.interval[1]


@pytest.mark.parametrize("seed", range(8))
def test_size_slices_equal_coco_area_ranges(seed):
    dataset = create_dataset(seed, images=20, difficult=0, ties=False)
    tables = dataset.to_ground_truth(), dataset.to_detections()
    metrics = de.evaluate(*tables, "coco").metrics
    slices = de.evaluate_slices(*tables, "coco", by="size", intervals=False).slices
    assert [each.attributes["size"] for each in slices] == ["small", "medium", "large"]
    for each in slices:
        assert each.map == pytest.approx(metrics[f"map_{each.attributes['size']}"], abs=1e-12)


def test_size_slices_of_masks_equal_coco_area_ranges():
    result = de.evaluate(*create_mask_dataset(1, images=30, ties=False), "coco", geometry="mask")
    slices = de.evaluate_slices(result, by="size", intervals=False).slices
    expected = [result.metrics[f"map_{size}"] for size in ("small", "medium", "large")]
    assert [each.map for each in slices] == pytest.approx(expected, abs=1e-12)


def test_image_and_object_keys_combine_as_area_ranges_of_subset():
    dataset = create_dataset(0, images=30, difficult=0, ties=False)
    ground_truth = add_attributes(dataset.to_ground_truth(), {"x": [0, 1] * 15})
    result = de.evaluate_slices(ground_truth, dataset.to_detections(), "coco", by=["x", "size"])
    assert [each.attributes["x"] for each in result.slices] == [0, 0, 0, 1, 1, 1]
    for each in result.slices:
        subset = select_images(dataset, list(ground_truth.images.ids[each.attributes["x"] :: 2]))
        metrics = de.evaluate(subset.to_ground_truth(), subset.to_detections(), "coco").metrics
        assert each.map == pytest.approx(metrics[f"map_{each.attributes['size']}"], abs=1e-12)


@pytest.mark.parametrize("protocol", ["voc2012", "coco"])
@pytest.mark.parametrize("predicted_values", [None, [0, 0, 0], [-1, -1, -1]])
def test_object_slice_ignores_other_objects_and_counts_background(protocol, predicted_values):
    ground_truth = de.GroundTruth.from_arrays(["a"] * 2, ["cat"] * 2, BOXES[:2])
    detections = de.Detections.from_arrays(["a"] * 3, ["cat"] * 3, BOXES, [0.9, 0.5, 0.7])
    if predicted_values:
        detections = add_attributes(detections, occluded=predicted_values)
    ground_truth = add_attributes(ground_truth, occluded=[0, 1])
    result = de.evaluate_slices(ground_truth, detections, protocol, by="occluded")
    # Only the background detection precedes the second object's. Deleting the first gives 1/3.
    assert [each.map for each in result.slices] == pytest.approx([1, 1 / 2])


def test_shared_map_removes_effect_of_class_mix():
    columns = ["a", "b", "b"], ["cat", "cat", "dog"], BOXES
    ground_truth = add_attributes(de.GroundTruth.from_arrays(*columns), {"x": ["day", "night"]})
    detections = de.Detections.from_arrays(*(column[:2] for column in columns), [0.9, 0.9])
    result = de.evaluate_slices(ground_truth, detections, by="x")
    assert result.shared_classes == ("cat",)
    assert [(each.map, each.map_shared_classes) for each in result.slices] == [(1, 1), (0.5, 1)]


def test_table_states_that_no_class_is_shared():
    columns = ["a", "b"], ["cat", "dog"], BOXES[:2]
    ground_truth = add_attributes(de.GroundTruth.from_arrays(*columns), {"x": ["day", "night"]})
    result = de.evaluate_slices(ground_truth, de.Detections.from_arrays(*columns, [1, 1]), by="x")
    assert [each.map_shared_classes for each in result.slices] == [None, None]
    assert "No class has objects in every slice" in str(result)


def test_single_slice_has_intervals_of_interval_and_compare():
    a, b = (de.evaluate(SHAPES, path) for path in (CAREFUL, EAGER))
    options = {"by": "objects_per_image", "edges": {"objects_per_image": [-1]}}
    (each,) = de.evaluate_slices(a, b, **options).slices
    assert each.interval == pytest.approx(de.interval(a).interval)
    assert each.b.interval == pytest.approx(de.interval(b).interval)
    assert each.difference.map == pytest.approx(b.map - a.map)
    assert each.difference.interval == pytest.approx(de.compare(a, b).interval)


def test_slice_intervals_agree_with_those_of_subsets():
    rng = np.random.default_rng(0)
    ground_truth = synthetic_detectors.create_ground_truth(rng, images=200)
    detections = synthetic_detectors.create_detections(rng, ground_truth)
    values = np.arange(200) % 5 == 0
    ground_truth = add_attributes(ground_truth, {"x": values})
    result = de.evaluate_slices(ground_truth, detections, "voc2012", by="x", resamples=400)
    for each in result.slices:
        images = np.flatnonzero(values == each.attributes["x"]).tolist()
        expected = de.interval(
            ground_truth, detections, "voc2012", include_images=images, resamples=400
        ).interval
        assert each.interval == pytest.approx(expected, abs=0.1 * np.ptp(expected))


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([10, 2, 2, None], {}, {2: 2, 10: 1, None: 1}),
        (range(12), {}, {"[-inf, 3)": 3, "[3, 6)": 3, "[6, 9)": 3, "[9, inf)": 3}),
        (range(12), {"bins": 0}, dict.fromkeys(range(12), 1)),
        (range(4), {"bins": 2}, {"[-inf, 2)": 2, "[2, inf)": 2}),
        ([0] * 50 + [*range(1, 12)], {}, {"[-inf, 1)": 50, "[1, inf)": 11}),
        (range(10**9, 10**9 + 4), {"bins": 2}, {"[-inf, 1000000002)": 2, "[1000000002, inf)": 2}),
        ([1, 2, None], {"edges": {"x": [2, 5]}}, {"[-inf, 2)": 1, "[2, 5)": 1, None: 1}),
    ],
)
def test_numeric_values_are_binned(values, options, expected):
    inputs = create_numeric_inputs(list(values))
    slices = de.evaluate_slices(*inputs, by="x", intervals=False, **options).slices
    assert [(each.attributes["x"], each.image_count) for each in slices] == list(expected.items())


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "--by"),
        ({"by": "sise"}, "size"),
        ({"by": "size", "bins": 3}, "numeric key"),
        ({"by": "size", "edges": {"size": [1]}}, "needs numbers"),
        ({"by": "x", "edges": {"y": [1]}}, "not a key"),
        ({"by": "x", "edges": {"x": [2, 1]}}, "increasing"),
        ({"by": "x", "intervals": False, "seed": 1}, "only to the intervals"),
    ],
)
def test_invalid_option_is_rejected(options, expected_message):
    with pytest.raises(de.InputError, match=expected_message):
        de.evaluate_slices(*create_numeric_inputs([1, 2]), **options)


def test_image_ap_equals_evaluate_on_each_image():
    dataset = create_dataset(3, images=12, objects=4)
    tables = dataset.to_ground_truth(), dataset.to_detections()
    (image_ap,) = de.evaluate_slices(*tables, "coco", per_image=True).image_ap
    for image in dataset.images:
        subset = select_images(dataset, [image])
        expected = de.evaluate(subset.to_ground_truth(), subset.to_detections(), "coco").map
        assert image_ap[image] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("suffix", ["json", "csv", "md"])
@pytest.mark.parametrize(
    "arguments",
    [["--by", "size"], [EAGER, "--by", "size", "--no-intervals"], ["--per-image"]],
    ids=["one", "two", "images"],
)
def test_command_replaces_its_earlier_output(cli, tmp_path, arguments, suffix):
    for _ in range(2):
        run = cli("slices", SHAPES, CAREFUL, *arguments, "-o", tmp_path / f"slices.{suffix}")
        assert run.status == 0, run.err


def test_command_and_config_give_same_slices_and_plots(cli, write):
    rows = "".join(f"{path.stem},${int(path.stem) % 2}^$\n" for path in SHAPES.glob("Ann*/*.xml"))
    config = (
        f"ground_truth: {SHAPES}\ndetections: [{CAREFUL}, {EAGER}]\nattributes: table.csv\n"
        "analyses:\n  slices: {by: [light, area], edges: {area: [1000]}, plot: config.svg}\n"
    )
    directory = write({"table.csv": f"image,light\n{rows}", "run.yaml": config})
    options = ["--by", "light,area", "--edges", "area=1000", "--plot", directory / "command.svg"]
    run = cli(
        "slices",
        SHAPES,
        CAREFUL,
        EAGER,
        "--attributes",
        directory / "table.csv",
        *options,
        "--json",
    )
    (analysis,) = de.run(directory / "run.yaml").analyses
    assert len(run.json["slices"]) == 4
    assert analysis.result.to_dict()["slices"] == run.json["slices"]
    for name in ("config.svg", "command.svg"):
        assert "$0^$, [-inf, 1000)" in (directory / name).read_text()

"""Every interface builds its result in one function, with the same limits and warnings."""

import json

import numpy as np
import pytest

import detection_eval as de
from detection_eval import plots


def create_grid_boxes(count, size=8):
    """Disjoint boxes, 40 to a row."""
    corners = np.column_stack(np.divmod(np.arange(count), 40)) * 50.0
    return np.hstack([corners, corners + size])


def create_perfect_tables(labels, **columns):
    boxes, images = create_grid_boxes(len(labels)), ["a"] * len(labels)
    scores = np.linspace(1, 0.1, len(labels))
    return (
        de.GroundTruth.from_arrays(images, labels, boxes, **columns),
        de.Detections.from_arrays(images, labels, boxes, scores),
    )


def create_run(covered_images, image_count=200, boxes_per_image=5):
    """Ground truth, and exact detections on `covered_images`."""
    images = np.arange(image_count).repeat(boxes_per_image)
    boxes = np.tile(create_grid_boxes(boxes_per_image), (image_count, 1))
    labels = ["cat"] * len(images)
    detections = de.Detections.from_arrays(images, labels, boxes, np.full(len(images), 0.9))
    return (
        de.GroundTruth.from_arrays(images, labels, boxes),
        detections.take(np.isin(images, covered_images)),
    )


def test_default_protocol_lifts_limit_below_object_count():
    result = de.evaluate(*create_perfect_tables(["can"] * 200))
    assert (result.map, result.warnings) == (1, ())
    assert result.protocol.title == "coco (detection limit lifted)"
    assert (result.metrics["mar_100"], result.metrics["mar_all"]) == (0.5, 1)
    fields = json.loads(json.dumps(result.to_dict()["protocol"]))
    assert de.Protocol(**fields) == result.protocol


@pytest.mark.parametrize("options", [{"protocol": "coco"}, {"max_detections": 100}])
def test_explicit_limit_is_kept_with_counted_warning(options):
    result = de.evaluate(*create_perfect_tables(["can"] * 200 + ["jar"] * 100), **options)
    # Recall 0.5 at precision 1 covers 51 of the 101 recall points.
    assert result.ap == pytest.approx({"can": 51 / 101, "jar": 1})
    (warning,) = result.warnings
    assert "max_detections=100 is below the object count of 1 (image, class) group" in warning
    assert "among the top 100 per image and class" in result.to_markdown()


def test_default_limit_is_kept_if_no_group_exceeds_it():
    labels = ["can"] * 101 + ["jar"] * 100
    tables = create_perfect_tables(labels, crowd=np.arange(len(labels)) == 0)
    assert de.evaluate(*tables).protocol == de.Protocol.preset("coco")


def test_ultralytics_limit_rises_to_largest_object_count():
    tables = create_perfect_tables(["can"] * 200 + ["jar"] * 150)
    result = de.evaluate(*tables, "ultralytics")
    assert result.protocol.title == "ultralytics (detection limit raised to 350)"
    assert result.map == pytest.approx(0.995)
    assert de.explain(*tables, "voc2012", to="ultralytics").map_to == pytest.approx(0.995)
    assert de.evaluate(*tables, "ultralytics", max_detections=200).ap["jar"] == 0


@pytest.mark.parametrize(
    ("covered_images", "boxes_per_image", "missing_count"),
    [
        pytest.param(range(190), 1, 10, id="stopped early"),
        pytest.param(range(10, 200), 1, 10, id="started late"),
        pytest.param(range(0, 200, 4), 1, 150, id="one rank of four"),
        pytest.param([*range(80), *range(100, 200)], 5, 20, id="lost shard"),
        pytest.param([], 5, 200, id="no detections"),
    ],
)
def test_incomplete_run_gets_counted_warning(covered_images, boxes_per_image, missing_count):
    (warning,) = de.evaluate(*create_run(covered_images, 200, boxes_per_image)).warnings
    assert f"no detections in {missing_count} of 200 images" in warning


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_misses_get_no_warning(seed):
    rng = np.random.default_rng(seed)
    ground_truth, detections = create_run(range(200), boxes_per_image=1 + seed % 3)
    detections = detections.take(rng.random(len(detections)) < 0.65)
    assert de.evaluate(ground_truth, detections).warnings == ()


def test_compare_withholds_verdict_on_incomplete_run():
    ground_truth, complete = create_run(range(200))
    _, incomplete = create_run(range(150))
    comparison = de.compare(ground_truth, complete, incomplete)
    assert comparison.interval[1] < 0
    assert comparison.better is None
    assert comparison.verdict.startswith("No verdict, because B has no detections in 50 images")
    legend = plots.comparison(comparison).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["no verdict"]
    assert "No verdict between" in de.report(ground_truth, [complete, incomplete]).html


def test_compare_gives_verdict_on_runs_of_same_images():
    ground_truth, detections = create_run(range(150))
    weaker = detections.take(np.arange(len(detections)) % 5 > 1)
    assert de.compare(ground_truth, detections, weaker).better == "a"


@pytest.mark.parametrize(
    ("areas", "expected_message"),
    [
        ([500, 500, 500], "`area` is 500 for all 3 objects"),
        ([400, 0, 0], "does not fit the box of 2 objects"),
        ([400, 1600, 640 * 480], "does not fit the box of 1 object"),
        ([310, 90, 6400], None),
    ],
)
def test_placeholder_areas_get_warning(areas, expected_message):
    columns = ["a"] * 3, ["cat"] * 3, [[0, 0, 20, 20], [0, 0, 40, 40], [0, 0, 80, 80]]
    tables = (
        de.GroundTruth.from_arrays(*columns, area=areas),
        de.Detections.from_arrays(*columns, [0.9, 0.8, 0.7]),
    )
    warnings = de.evaluate(*tables).warnings
    assert [expected_message in warning for warning in warnings] == (
        [True] if expected_message else []
    )
    assert de.evaluate(*tables, size_from="box").warnings == ()


def test_all_interfaces_diagnose_scaled_boxes(tmp_path):
    rng = np.random.default_rng(0)
    corners = rng.uniform(50, 300, (60, 2))
    boxes = np.hstack([corners, corners + rng.uniform(30, 90, (60, 2))])
    ground_truth = de.GroundTruth.from_arrays(range(60), ["cat"] * 60, boxes)
    detections = de.Detections.from_arrays(range(60), ["cat"] * 60, boxes / 2, rng.random(60))
    de.convert(ground_truth, detections, output=tmp_path)
    config = tmp_path / "run.yaml"
    config.write_text(
        "ground_truth: ground_truth\ndetections: detections\nprotocols: [voc2007, voc2012]"
    )
    evaluator = de.Evaluator("voc2012", names=["cat"])
    evaluator.update(
        [{"boxes": [box / 2], "labels": [0], "scores": [0.5]} for box in boxes],
        [{"boxes": [box], "labels": [0]} for box in boxes],
    )
    run = de.run(config)
    for result in (
        de.evaluate(ground_truth, detections),
        de.errors(ground_truth, detections),
        evaluator.compute(),
        run["detections", "voc2007"],
        run["detections", "voc2012"],
    ):
        (warning,) = result.warnings
        assert "scaled by about 0.5 in x and 0.5 in y" in warning


def test_tensorflow_pascal_drops_detections_without_area():
    ground_truth = de.GroundTruth.from_arrays(["a"], ["cat"], [[10, 10, 50, 50]])
    boxes = [[70, 70, 70, 90], [10, 10, 50, 50]]
    detections = de.Detections.from_arrays(["a", "a"], ["cat", "cat"], boxes, [0.9, 0.8])
    explanation = de.explain(ground_truth, detections, "voc2012", to="tensorflow-pascal")
    assert (explanation.map_from, explanation.map_to) == (0.5, 1)

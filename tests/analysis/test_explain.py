import random
from itertools import permutations

import pytest

import detection_eval as de
from detection_eval.analysis.protocol_search import EVALUATOR_PROTOCOLS, Target
from detection_eval.analysis.protocol_variants import ProtocolVariants
from detection_eval.protocol.definition import PROTOCOL_FIELDS
from tests.conftest import SHAPES
from tests.support.synthetic import create_dataset

from .protocols import COCO, VOC

CAREFUL = SHAPES / "results" / "careful"


@pytest.fixture(scope="module")
def tables():
    dataset = create_dataset(3, images=30)
    return dataset.to_ground_truth(), dataset.to_detections()


@pytest.mark.parametrize("seed", range(8))
def test_variant_maps_equal_separate_evaluations(seed):
    rng = random.Random(seed)
    dataset = create_dataset(seed, difficult=0.2 * (seed % 2), crowd=0.15 * (seed // 2 % 2))
    dataset.objects[0]["box"][2] *= seed > 3
    dataset.objects[0]["area"] *= seed > 5
    ground_truth, detections = dataset.to_ground_truth(), dataset.to_detections()
    values = {name: field.metadata.get("choices") for name, field in PROTOCOL_FIELDS.items()} | {
        "geometry": None,
        "iou": [(0.5,), (0.3, 0.75)],
        "scheme": ["11-point", "all-point", "trapezoid"],
        "max_detections": [(), (1, 3), (8,), (100,)],
        "size_ranges": [(), COCO.size_ranges, (("all", 1024, 9216),)],
        "min_score": [None, 0.5],
    }
    fields = [name for name in values if values[name]]
    changes = [{f: rng.choice(values[f]) for f in rng.sample(fields, 6)} for _ in range(60)]
    base = (VOC, COCO, VOC.replace(class_agnostic=True))[seed % 3]
    expected = [de.evaluate(ground_truth, detections, base.replace(**each)).map for each in changes]
    assert ProtocolVariants(ground_truth, detections, base).compute_maps(changes) == pytest.approx(
        expected, abs=1e-14
    )


def test_delta_equals_mean_over_all_permutations(tables):
    changes = {"iou": (0.5, 0.7), "matcher": "free", "difficult": "count", "scheme": "all-point"}
    expected = dict.fromkeys(changes, 0)
    for order in permutations(changes):
        protocol = VOC
        for field in order:
            before = de.evaluate(*tables, protocol).map
            protocol = protocol.replace(**{field: changes[field]})
            expected[field] += (de.evaluate(*tables, protocol).map - before) / 24
    steps = de.explain(*tables, VOC, to_set=changes).steps
    assert {step.field: step.delta for step in steps} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["voc2007", "coco", "darknet", "ultralytics-8.4.36"])
def test_deltas_sum_to_gap_and_are_antisymmetric(tables, name):
    forward, backward = de.explain(*tables, VOC, to=name), de.explain(*tables, name, to=VOC)
    gap = de.evaluate(*tables, EVALUATOR_PROTOCOLS[name]).map - de.evaluate(*tables, VOC).map
    assert sum(step.delta for step in forward.steps) == pytest.approx(gap)
    reversed_deltas = {step.field: -step.delta for step in backward.steps}
    assert {step.field: step.delta for step in forward.steps} == pytest.approx(reversed_deltas)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"difficult": "count"},
        {"inclusive_pixels": False, "scheme": "all-point", "iou": (0.75,)},
    ],
)
def test_target_search_recovers_changes(tables, changes):
    target = de.evaluate(*tables, VOC.replace(**changes)).map
    search = de.explain(*tables, VOC, target=f"{100 * target:.6f}")
    assert search.matches[0].changes == changes
    for match in search.matches:
        assert de.evaluate(*tables, match.protocol).map == pytest.approx(target, abs=5e-9)


@pytest.mark.parametrize("name", ["py-faster-rcnn", "mmdet", "darknet", "ultralytics-8.4.36"])
def test_target_search_identifies_third_party_evaluators(tables, name):
    search = de.explain(*tables, COCO, target=de.evaluate(*tables, EVALUATOR_PROTOCOLS[name]).map)
    assert name in search.tools
    assert search.matches


@pytest.mark.parametrize(
    ("target", "expected"),
    [(0.6465, (0.6465, 4)), (64.65, (0.6465, 4)), ("65.0", (0.65, 3)), ("0.9%", (0.009, 3))],
)
def test_target_parsing_preserves_digits(target, expected):
    assert Target.parse(target) == expected


def test_explain_command_reports_steps_and_rejects_invalid_options(cli):
    command = ("explain", SHAPES, CAREFUL, "--from", "voc2007")
    steps = cli(*command, "--to", "coco", "--to-set", "iou=0.5", "--json").json["steps"]
    gap = de.evaluate(SHAPES, CAREFUL, "coco", iou=0.5).map - de.evaluate(SHAPES, CAREFUL, VOC).map
    assert sum(step["delta"] for step in steps) == pytest.approx(gap)
    assert cli(*command, "--target", "99.99", "--json").json["matches"] == []
    assert "No known convention" in cli(*command, "--target", "99.99").out
    for arguments in ([], ["--target", "nan"], ["--target", "101"], ["--to", "x"]):
        assert cli(*command, *arguments).status == 2

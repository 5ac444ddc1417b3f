"""Three real processes. Each runs this file, and saves the outcome of every case."""

import copy
import pickle
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

import detection_eval as de
from detection_eval.data.ignore_regions import IgnoreRegions
from detection_eval.training import evaluator as evaluator_module
from tests.support.synthetic import create_dataset
from tests.training.epochs import (
    create_evaluator,
    create_samples,
    evaluate_directly,
    summarize_result,
)

from .support import run_python

DATASET = create_dataset(0, images=13)
DATASET.images.sort()
OTHER_DATASET = create_dataset(1)
SAMPLES, SAMPLES_WITHOUT_IDS = (
    create_samples(DATASET, torch.tensor, ids=ids) for ids in (True, False)
)


def select_shard(samples, rank, rank_count=3, shuffle=True):
    """Return the samples of `rank`, which are empty if `rank >= rank_count`."""
    sampler = DistributedSampler(samples, rank_count, rank, shuffle) if rank < rank_count else []
    return [samples[index] for index in sampler]


def evaluate_samples(samples, **options):
    return summarize_result(
        create_evaluator(samples, **{"names": DATASET.names()} | options).compute()
    )


def list_matched_images(rank):
    with mock.patch.object(
        evaluator_module, "match_detections", wraps=evaluator_module.match_detections
    ) as match:
        evaluate_samples(select_shard(SAMPLES, rank))
    return [
        {table.images.ids[index] for index in table.image} for table in match.call_args.args[:2]
    ]


def evaluate_with_failing_rank(rank):
    with mock.patch.object(
        evaluator_module,
        "match_detections",
        [evaluator_module.match_detections, evaluator_module.match_detections, None][rank],
    ):
        evaluate_samples(select_shard(SAMPLES, rank))


def evaluate_normalized_targets(rank):
    pred, target = SAMPLES[rank]
    return evaluate_samples([(pred, target | {"boxes": target["boxes"] / 400})])


def score_in_subgroups(rank):
    """Ranks 0 and 2 share DATASET, while rank 1 scores OTHER_DATASET."""
    groups = [dist.new_group(ranks) for ranks in ([0, 2], [1])]
    samples = create_samples(OTHER_DATASET) if rank == 1 else select_shard(SAMPLES, rank // 2, 2)
    evaluator = create_evaluator(samples, names=DATASET.names(), process_group=groups[rank % 2])
    local_count = pickle.loads(pickle.dumps(evaluator)).compute().images
    return summarize_result(copy.deepcopy(evaluator).compute()), local_count


def create_flagged_ground_truth():
    ground_truth = DATASET.to_ground_truth()
    regions = IgnoreRegions(np.arange(13), np.tile([0.0, 0, 120, 120], (13, 1)))
    return replace(
        ground_truth, ignore=np.arange(len(ground_truth)) % 3 == 0, ignore_regions=regions
    )


SELECTION = {"where": ["light=day", "is_even=true"], "class_map": {DATASET.names()[1]: "other"}}
SAMPLES_WITH_ATTRIBUTES = [
    (
        pred,
        target
        | {"light": "day" if index % 3 else "night"}
        | {"is_even": torch.arange(len(target["labels"])) % 2 == 0},
    )
    for index, (pred, target) in enumerate(SAMPLES)
]

CASES = {
    "selection": lambda rank: evaluate_samples(
        select_shard(SAMPLES_WITH_ATTRIBUTES, rank, 2), **SELECTION
    ),
    "subgroups": score_in_subgroups,
    "not a member": lambda rank: evaluate_samples(SAMPLES, process_group=dist.new_group([0])),
    "image subset": lambda rank: evaluate_samples(
        select_shard(SAMPLES[4:], rank), truth=create_flagged_ground_truth(), ignore_flag="ignore"
    ),
    "no ids": lambda rank: evaluate_samples(select_shard(SAMPLES_WITHOUT_IDS, rank)),
    "ids on one rank": lambda rank: evaluate_samples(
        [[SAMPLES, SAMPLES_WITHOUT_IDS][rank > 0][rank]], dataset_size=3
    ),
    "other targets": lambda rank: evaluate_samples(
        [(SAMPLES[0][0], SAMPLES[rank][1] | {"image_id": 1})]
    ),
    "other options": lambda rank: evaluate_samples(
        select_shard(SAMPLES, rank), iou=0.5 + rank / 10
    ),
    "other padding": lambda rank: evaluate_samples(
        SAMPLES_WITHOUT_IDS[rank * 4 : rank * 4 + 5], dataset_size=13
    ),
    "normalized": evaluate_normalized_targets,
    "failing match": evaluate_with_failing_rank,
    "padded": lambda rank: evaluate_samples(select_shard(SAMPLES, rank)),
    "padded, one empty": lambda rank: evaluate_samples(select_shard(SAMPLES, rank, 2)),
    "first empty": lambda rank: evaluate_samples(select_shard(SAMPLES, 2 - rank, 2)),
    "by size": lambda rank: evaluate_samples(
        select_shard(SAMPLES_WITHOUT_IDS, rank, shuffle=False), dataset_size=13
    ),
    "by size, one empty": lambda rank: evaluate_samples(
        select_shard(SAMPLES_WITHOUT_IDS, rank, 2, False), dataset_size=13
    ),
    "ground truth option": lambda rank: evaluate_samples(
        select_shard(SAMPLES, rank, 2), truth=DATASET.to_ground_truth()
    ),
    "no sync": lambda rank: rank or evaluate_samples(SAMPLES_WITHOUT_IDS, sync=False),
    "class-agnostic": lambda rank: evaluate_samples(
        select_shard(SAMPLES, rank), class_agnostic=True
    ),
    "all empty": lambda rank: evaluate_samples([]),
    "matched images": list_matched_images,
}


def run_cases(directory):
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    rank, outcomes = dist.get_rank(), {}
    for name, case in CASES.items():
        try:
            with torch.inference_mode():
                outcomes[name] = case(rank)
        except Exception as error:
            outcomes[name] = error
    (directory / f"{rank}.pickle").write_bytes(pickle.dumps(outcomes))
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    run_python("-m", __name__, directory, processes=3)
    ranks = [pickle.loads((directory / f"{rank}.pickle").read_bytes()) for rank in range(3)]
    return {name: [rank[name] for rank in ranks] for name in CASES}


@pytest.mark.parametrize(
    "case",
    [
        "padded",
        "padded, one empty",
        "first empty",
        "by size",
        "by size, one empty",
        "ground truth option",
    ],
)
def test_every_rank_gets_the_result_of_one_process(outcomes, case):
    assert outcomes[case] == [summarize_result(evaluate_directly(DATASET))] * 3


def test_class_agnostic_and_empty_results_equal_one_process(outcomes):
    assert (
        outcomes["class-agnostic"]
        == [summarize_result(evaluate_directly(DATASET, class_agnostic=True))] * 3
    )
    assert [(result["map"], result["images"]) for result in outcomes["all empty"]] == [
        (None, 0)
    ] * 3


def test_selection_applies_across_ranks(outcomes):
    expected = evaluate_samples(SAMPLES_WITH_ATTRIBUTES, **SELECTION)
    assert expected["images"] == 8
    assert outcomes["selection"] == [expected] * 3


def test_process_groups_are_scored_separately(outcomes):
    shared, other = (
        (summarize_result(evaluate_directly(DATASET)), 7),
        (summarize_result(evaluate_directly(OTHER_DATASET)), 6),
    )
    assert outcomes["subgroups"] == [shared, other, shared]


def test_rank_outside_process_group_raises(outcomes):
    member, *others = outcomes["not a member"]
    assert member == summarize_result(evaluate_directly(DATASET))
    for rank, error in enumerate(others, 1):
        assert f"rank {rank} is not a member of process_group" in str(error)


def test_ignore_flags_and_regions_apply_across_ranks(outcomes):
    ground_truth, detections = create_flagged_ground_truth(), DATASET.to_detections()
    # Without their objects and detections, the unseen images do not affect any class.
    ground_truth, detections = (
        table.take(np.isin(table.images.ids, DATASET.images[4:])[table.image])
        for table in (ground_truth, detections)
    )
    reference = de.evaluate(ground_truth, detections, "coco", ignore_flag="ignore")
    for result in outcomes["image subset"]:
        assert (result["images"], result["classes"]) == (9, reference.to_dict()["classes"])
    for field in ("ignore", "ignore_regions"):
        other = replace(ground_truth, **{field: None})
        assert de.evaluate(other, detections, "coco", ignore_flag="ignore").map != reference.map


def test_single_rank_validates_without_sync(outcomes):
    assert outcomes["no sync"] == [summarize_result(evaluate_directly(DATASET)), 1, 2]


def test_each_rank_matches_only_local_images(outcomes):
    matched = [objects | detections for objects, detections in outcomes["matched images"]]
    for rank, images in enumerate(matched):
        assert images <= {target["image_id"] for _, target in select_shard(SAMPLES, rank)}
    with_boxes = {row["image"] for row in DATASET.objects + DATASET.detections}
    assert sorted(image for images in matched for image in images) == sorted(with_boxes)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("no ids", "or create the evaluator with dataset_size="),
        ("ids on one rank", "but others have none"),
        ("other targets", "image 1 occurs twice with different targets"),
        ("other options", "the ranks' evaluators differ in protocols"),
        ("other padding", "past dataset_size=13 do not repeat"),
        ("normalized", "look normalized"),
    ],
)
def test_invalid_input_raises_on_every_rank(outcomes, case, message):
    for error in outcomes[case]:
        assert isinstance(error, de.InputError)
        assert message in str(error)


def test_exception_on_one_rank_propagates_to_all(outcomes):
    *others, original = outcomes["failing match"]
    assert isinstance(original, TypeError)
    assert [str(error) for error in others] == [f"rank 2: {original}"] * 2


if __name__ == "__main__":
    run_cases(Path(sys.argv[1]))

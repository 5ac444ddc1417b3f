"""Two real processes. Each runs this file, and saves the outputs of every case."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from detection_eval.training.torchmetrics import MeanAveragePrecision

from .metric_samples import create_samples, update_metric
from .support import run_python

SAMPLES = create_samples(1)
SAMPLES_WITH_IDS = [(p, t | {"image_id": index}) for index, (p, t) in enumerate(SAMPLES)]


def create_metric(samples=(), **options):
    return update_metric(MeanAveragePrecision(iou_type=("bbox", "segm"), **options), samples)


def compute_cases(rank):
    padded = [SAMPLES_WITH_IDS[index] for index in DistributedSampler(SAMPLES, 2, rank)]
    resumed = create_metric(SAMPLES[rank:4:2])
    resumed.compute()
    stepped = create_metric(dist_sync_on_step=True)
    return {
        "padded": create_metric(padded).compute(),
        "uneven": create_metric(SAMPLES[rank::2]).compute(),
        "empty rank": create_metric([] if rank else SAMPLES).compute(),
        "update after compute": update_metric(resumed, SAMPLES[4 + rank :: 2]).compute(),
        "forward": stepped(*zip(*SAMPLES[rank::2], strict=True)),
        "compute after forward": stepped.compute(),
        "local": create_metric(SAMPLES, sync_on_compute=False).compute(),
    }


def test_every_rank_obtains_the_outputs_of_one_process(tmp_path):
    run_python("-m", __name__, tmp_path, processes=2)
    expected = create_metric(SAMPLES).compute()
    assert expected["bbox_map"] != pytest.approx(
        create_metric(SAMPLES + SAMPLES[:1]).compute()["bbox_map"]
    )
    for rank in range(2):
        cases = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(cases, dict.fromkeys(cases, expected), rtol=0, atol=0)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    with torch.inference_mode():  # As in Lightning's validation loop.
        torch.save(compute_cases(dist.get_rank()), Path(sys.argv[1], f"{dist.get_rank()}.pt"))
    dist.destroy_process_group()

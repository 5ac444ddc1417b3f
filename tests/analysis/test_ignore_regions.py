"""A detection in an ignore region must affect an analysis as little as an absent detection."""

from dataclasses import replace

import numpy as np
import pytest

import detection_eval as de
from detection_eval.analysis.protocol_variants import ProtocolVariants
from detection_eval.analysis.resampling import SubsetScorer
from tests.support import oracle
from tests.support.synthetic import add_ignore_annotations, create_dataset

from .protocols import COCO, VOC


@pytest.fixture
def dataset():
    return add_ignore_annotations(create_dataset(2, images=12), 2)


@pytest.mark.parametrize("analyze", [de.errors, de.thresholds])
def test_analysis_equals_that_without_ignored_detections(dataset, analyze):
    ground_truth, detections = dataset.to_ground_truth(), dataset.to_detections()
    outcome, partner, _ = de.evaluate(ground_truth, detections, VOC).outcomes()
    is_in_region = (outcome == -1) & (partner == -1)
    assert is_in_region.sum() > 5
    expected = analyze(
        replace(ground_truth, ignore_regions=None), detections.take(~is_in_region), VOC
    )
    assert analyze(ground_truth, detections, VOC).to_dict() == expected.to_dict()


@pytest.mark.parametrize("protocol", [VOC, COCO])
def test_resampled_subset_matches_oracle(dataset, protocol):
    result = de.evaluate(dataset.to_ground_truth(), dataset.to_detections(), protocol)
    selected = dataset.images[::2]
    for rows in (dataset.objects, dataset.detections):
        rows[:] = [row for row in rows if row["image"] in selected]
    ap = SubsetScorer(result).compute_ap(np.isin(result.evidence.truth.images.ids, selected))
    np.testing.assert_allclose(
        ap, oracle.compute_scores(dataset, protocol)[0].mean(axis=0), atol=1e-12
    )


def test_explain_variants_match_oracle(dataset):
    changes = [{"iou": (0.3,)}, {"strict_iou": True}, {"ignore_flag": "ignore"}]
    changes.append({"ignore_flag": "ignore", "difficult": "count", "ignored_objects": "compete"})
    expected = [
        np.nanmean(oracle.compute_scores(dataset, COCO.replace(**each))[0]) for each in changes
    ]
    assert ProtocolVariants(dataset.to_ground_truth(), dataset.to_detections(), COCO).compute_maps(
        changes
    ) == pytest.approx(expected)

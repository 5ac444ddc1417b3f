"""SAHI, unmodified, gives pycocotools' numbers on our classes."""

import itertools
from unittest import mock

import numpy as np
import pytest
from pycocotools import coco, cocoeval
from sahi.scripts import coco_error_analysis, coco_evaluation

from detection_eval import coco_api
from tests.support.coco_clients import (
    assert_evaluators_equal,
    compare_with_pycocotools,
    record_evaluators,
    write_coco_files,
)

pytestmark = pytest.mark.parametrize("iou_type", ["bbox", "segm"])


@pytest.mark.parametrize(
    "options", [{}, {"max_detections": 2, "iou_thrs": 0.5, "areas": [500, 2000, 9000]}]
)
def test_sahi_evaluation_matches_pycocotools(tmp_path, iou_type, options):
    paths = write_coco_files(tmp_path)
    output, expected = compare_with_pycocotools(
        lambda: coco_evaluation.evaluate(
            *paths, type=iou_type, classwise=True, return_dict=True, **options
        )
    )
    assert output == expected
    assert output["eval_results"][f"{iou_type}_mAP"] > 0


def run_error_analysis(paths, iou_type, coco_class, evaluator_class):
    """Return the evaluators, the plotted precision arrays, and the object count per area range."""
    pool = mock.MagicMock()
    pool().__enter__().starmap = lambda *arguments: list(itertools.starmap(*arguments))
    plot = mock.MagicMock()
    replacements = {"COCO": coco_class, "COCOeval": evaluator_class, "Pool": pool}
    with (
        mock.patch.multiple(coco_error_analysis, _makeplot=plot, **replacements),
        record_evaluators(coco_error_analysis) as evaluators,
    ):
        coco_error_analysis.analyse(*paths, type=iou_type, no_extraplots=True)
    precision = plot.call_args.args[1]
    return evaluators, precision, coco_error_analysis._get_gt_area_group_numbers(evaluators[0])


def test_sahi_error_analysis_matches_pycocotools(tmp_path, iou_type):
    """The analysis edits deep copies of both datasets in place, and reads `evalImgs`."""
    paths = write_coco_files(tmp_path)
    references, expected_precision, expected_counts = run_error_analysis(
        paths, iou_type, coco.COCO, cocoeval.COCOeval
    )
    evaluators, precision, counts = run_error_analysis(
        paths, iou_type, coco_api.COCO, coco_api.COCOeval
    )
    assert_evaluators_equal(evaluators, references)
    np.testing.assert_allclose(precision, expected_precision, rtol=0, atol=1e-12)
    assert counts == expected_counts

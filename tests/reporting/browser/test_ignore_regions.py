from dataclasses import replace

import numpy as np
from playwright.sync_api import expect

import detection_eval as de
from detection_eval.data.ignore_regions import IgnoreRegions


def test_report_draws_regions_and_detections_inside_them(open_report):
    boxes = [[10, 10, 40, 40], [60, 10, 90, 40], [10, 60, 40, 90]]
    regions = IgnoreRegions(np.array([0]), np.array([[50, 0, 100, 50.0]]))
    ground_truth = replace(
        de.GroundTruth.from_arrays(["a"], ["cat"], boxes[:1]), ignore_regions=regions
    )
    detections = de.Detections.from_arrays(["a"] * 3, ["cat"] * 3, boxes, [0.5, 0.9, 0.8])
    page = open_report(de.report(ground_truth, detections))
    expect(page.locator("#gallery path.region")).to_have_count(1)
    expect(page.locator("#gallery path.ignored:not(.region)")).to_have_count(1)
    expect(page.locator("#gallery path.fp")).to_have_count(1)

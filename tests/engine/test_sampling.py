"""`sample_matches` against pycocotools."""

import pytest

import detection_eval as de
from detection_eval.engine.sampling import sample_matches
from tests.coco_api.datasets import (
    REFERENCE,
    assert_close,
    create_dataset,
    create_evaluation,
    run_steps,
)


@pytest.mark.parametrize("seed", range(3))
def test_sampled_arrays_match_pycocotools(seed):
    dataset, results = create_dataset(seed)
    results = [result for result in results if result["category_id"] != 77]
    expected = run_steps(create_evaluation(REFERENCE, dataset, results, maxDets=[1, 2, 5]))
    result = de.evaluate(dataset, results, "coco", max_detections=[1, 2, 5])
    for key, values in sample_matches(*result.evidence, result.protocol)._asdict().items():
        assert_close(values, expected.eval[key])

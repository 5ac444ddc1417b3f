"""Run a third-party client of pycocotools with and without the patch, and compare the outputs."""

import contextlib
import json
from unittest import mock

import numpy as np
from pycocotools import cocoeval

from detection_eval.coco_api import COCOeval, patch_pycocotools

from .shapes import create_mask_dataset


def write_coco_files(directory):
    """Write ground truth and results that have both boxes and masks, and return their paths."""
    dataset, results = create_mask_dataset(2, boxes=True, images=9)
    for category in dataset["categories"]:
        category["supercategory"] = f"group{category['id'] % 2}"
    paths = directory / "ground_truth.json", directory / "results.json"
    for path, content in zip(paths, (dataset, results), strict=True):
        path.write_text(json.dumps(content))
    return tuple(map(str, paths))


@contextlib.contextmanager
def record_evaluators(module=cocoeval):
    """Yield the list of evaluators created through `module.COCOeval`, since clients round."""
    evaluator_class, evaluators = module.COCOeval, []

    def create_evaluator(*arguments, **options):
        evaluators.append(evaluator_class(*arguments, **options))
        return evaluators[-1]

    with mock.patch.object(module, "COCOeval", create_evaluator):
        yield evaluators


def assert_evaluators_equal(evaluators, references):
    assert references
    for evaluator, reference in zip(evaluators, references, strict=True):
        assert isinstance(evaluator, COCOeval)
        assert not isinstance(reference, COCOeval)
        np.testing.assert_allclose(evaluator.stats, reference.stats, rtol=0, atol=1e-12)
        for key in ("precision", "recall", "scores"):
            np.testing.assert_allclose(
                evaluator.eval[key], reference.eval[key], rtol=0, atol=1e-12, strict=True
            )


def compare_with_pycocotools(run_client):
    """Assert that the patch changes no evaluator's arrays. Return the patched and plain outputs."""
    with record_evaluators() as references:
        expected = run_client()
    with patch_pycocotools(), record_evaluators() as evaluators:
        output = run_client()
    assert_evaluators_equal(evaluators, references)
    return output, expected

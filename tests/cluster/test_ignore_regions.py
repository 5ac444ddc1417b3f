import numpy as np
import pytest

from tests.support import oracle
from tests.support.synthetic import add_ignore_annotations

from .tables import create_small_dataset, write_stores


@pytest.mark.parametrize("is_stored", [True, False])
def test_regions_and_ignore_flags_match_oracle(evaluate_and_compare, tmp_path, is_stored):
    dataset = add_ignore_annotations(create_small_dataset(5), 5)
    tables = dataset.to_ground_truth(), dataset.to_detections()
    result = evaluate_and_compare(
        *write_stores(tmp_path, *tables) if is_stored else tables, "coco", ignore_flag="ignore"
    )
    expected = oracle.compute_scores(dataset, result.protocol)[0]
    np.testing.assert_allclose(result.ap_by_threshold, expected, atol=1e-12)

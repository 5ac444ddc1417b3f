import time
from contextlib import contextmanager

import distributed
import numpy as np
import pytest

import detection_eval as de
from detection_eval._utils import progress
from detection_eval.cluster import evaluate_on_cluster, partitions, tasks
from detection_eval.data import units
from detection_eval.formats.dataframe import boxes

from .tables import create_small_dataset, write_stores

TASK_ROWS = 60
LOOPBACK = {
    "host": "127.0.0.1",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 1,
}


@pytest.fixture(scope="package")
def client():
    """A client of one in-process worker, which starts quickly."""
    with (
        distributed.LocalCluster(
            n_workers=1, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def small_tasks(monkeypatch):
    """Make a few hundred rows take many tasks, and shuffles take several rounds."""
    monkeypatch.setattr(partitions, "_MAX_PARTITION_ROWS", TASK_ROWS)
    monkeypatch.setattr(partitions, "_BYTES_PER_ROW", 10**6)
    monkeypatch.setattr(tasks, "_MAX_SHARD_COUNT", 3)


@pytest.fixture
def evaluate_and_compare(client, small_tasks):
    """Evaluate on the cluster, assert that one process gives the same bits, return the result."""

    def evaluate(ground_truth, detections, protocol=None, **options):
        actual = evaluate_on_cluster(ground_truth, detections, protocol, options, client)
        assert_same_result(actual, de.evaluate(ground_truth, detections, protocol, **options))
        return actual

    return evaluate


@pytest.fixture
def assert_same_error(client, small_tasks):
    def assert_error(ground_truth, detections, pattern):
        with pytest.raises(de.InputError, match=pattern) as expected:
            de.evaluate(ground_truth, detections)
        with pytest.raises(de.InputError) as actual:
            de.evaluate(ground_truth, detections, cluster=client)
        assert str(actual.value) == str(expected.value)

    return assert_error


@pytest.fixture
def few_validation_rows(monkeypatch):
    """Keep most rows from the client, as with a large table."""
    for module in (units, boxes):
        monkeypatch.setattr(module, "_SAMPLE_ROW_COUNT", 5)


@pytest.fixture
def paths(tmp_path):
    dataset = create_small_dataset(0, images=40)
    return write_stores(tmp_path, dataset.to_ground_truth(), dataset.to_detections())


@contextmanager
def listen_to_progress(callback):
    token = progress.progress_listener.set(callback)
    try:
        yield
    finally:
        progress.progress_listener.reset(token)


@contextmanager
def record_task_counts():
    """Yield a dict that receives the number of tasks of each stage."""
    task_counts = {}
    with listen_to_progress(lambda stage, _, total: task_counts.update({stage: total})):
        yield task_counts


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.02)


def assert_same_result(actual, expected):
    np.testing.assert_equal(vars(actual.scores), vars(expected.scores))
    assert actual.to_dict() == expected.to_dict()
    assert actual.protocol == expected.protocol
    assert actual.skipped_image_count == expected.skipped_image_count
    assert actual.match_data is None

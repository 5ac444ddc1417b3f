"""Workers that arrive late, are small, are lost or run other code. All listen on loopback."""

import math
import os
import sys

import dask
import distributed
import pytest
from distributed.comm import CommClosedError

import detection_eval as de
from detection_eval.cluster import client as cluster_client
from detection_eval.cluster import partitions, tasks

from .conftest import (
    LOOPBACK,
    assert_same_result,
    listen_to_progress,
    record_task_counts,
    wait_until,
)

IN_PROCESS = LOOPBACK | {"processes": False, "protocol": "tcp", "silence_logs": 50}


@pytest.mark.parametrize("by_address", [True, False], ids=["address", "client"])
def test_adaptive_cluster_scales_up_and_tasks_fit_its_workers(paths, monkeypatch, by_address):
    monkeypatch.setattr(partitions, "_MAX_PARTITION_ROWS", 1_000)
    # In-process workers count this whole process's memory, so the limit is high and shared.
    resources = {"threads_per_worker": 100, "memory_limit": "17.75GB"}
    with (
        distributed.LocalCluster(n_workers=0, **IN_PROCESS | resources) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        record_task_counts() as task_counts,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=600)
        target = cluster.scheduler_address if by_address else client
        result = de.evaluate(*paths, "voc2012", cluster=target)
    # A thread has (17,750 - 250) / 100 = 175 MB, a tenth of 2,000 - 250: tasks take 100 rows.
    assert task_counts["Ranking"] == math.ceil(result.detections / 100) > 1
    assert_same_result(result, de.evaluate(*paths, "voc2012"))


def test_wait_for_worker_is_reported_as_progress(paths):
    with distributed.LocalCluster(n_workers=0, **IN_PROCESS) as cluster:

        def start_worker(stage, completed_count, _):
            if (stage, completed_count) == ("Waiting for a worker", 0):
                cluster.scale(1)

        with listen_to_progress(start_worker):
            result = de.evaluate(*paths, "voc2012", cluster=cluster.scheduler_address)
    assert_same_result(result, de.evaluate(*paths, "voc2012"))


def test_no_workers_timeout_gives_one_line_error(paths):
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "200ms"}),
        distributed.LocalCluster(n_workers=0, **IN_PROCESS) as cluster,
        pytest.raises(de.InputError, match=r"^the cluster had no running worker for 0\.2 s.*\Z"),
    ):
        de.evaluate(*paths, cluster=cluster.scheduler_address)


def test_worker_below_minimum_memory_is_rejected(paths):
    with (
        distributed.LocalCluster(n_workers=1, memory_limit="300MB", **LOOPBACK) as cluster,
        pytest.raises(de.InputError, match=r"limit of 300 MB, and needs at least .*--memory-limit"),
    ):
        de.evaluate(*paths, cluster=cluster.scheduler_address)


def test_paused_worker_releases_freed_memory(monkeypatch):
    release_count = 0

    def count_release():
        nonlocal release_count
        release_count += 1

    monkeypatch.setattr(cluster_client, "_release_freed_memory", count_release)
    with (
        distributed.LocalCluster(n_workers=1, memory_limit="10MB", **IN_PROCESS) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        wait_until(lambda: cluster.workers[0].status == distributed.Status.paused)
        with cluster_client.trim_worker_memory(client):
            wait_until(lambda: release_count > 1)


def test_worker_lost_during_version_check_is_ignored(paths):
    class ExitOnRun(distributed.WorkerPlugin):
        def setup(self, worker):
            if worker.address == lost_address:
                worker.handlers["run"] = lambda **_: os._exit(1)

    with (
        distributed.LocalCluster(n_workers=2, silence_logs=50, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        lost_address = min(client.nthreads())
        client.register_plugin(ExitOnRun())
        result = de.evaluate(*paths, "voc2012", cluster=client)
        assert lost_address not in client.nthreads()
    assert_same_result(result, de.evaluate(*paths, "voc2012"))


def test_worker_with_other_version_is_rejected(paths):
    def replace_package(version):
        module = version and type("Module", (), {"__version__": version})
        sys.modules["detection_eval._version"] = module

    with (
        distributed.LocalCluster(n_workers=1, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        for version, message in (("0.0.1", "has detection-eval 0.0.1"), (None, "cannot import")):
            client.run(replace_package, version)
            with pytest.raises(de.InputError, match=f"the worker at tcp://127.0.0.1.* {message}"):
                de.evaluate(*paths, cluster=client)


def test_task_rejects_late_worker_with_other_version(client, monkeypatch):
    pending_task = tasks.create_task(abs, -1)
    assert client.compute(tasks.create_task(abs, -1)).result() == 1
    monkeypatch.setattr(tasks, "__version__", "0.0.1")  # The worker runs in this process.
    with pytest.raises(de.InputError, match=r"the worker at .* has detection-eval 0\.0\.1"):
        client.compute(pending_task).result()


@pytest.mark.parametrize("operation", ["run_function", "broadcast", "gather"])
def test_closed_connection_gives_one_line_error(paths, operation):
    def close_connection(comm, **_):
        comm.abort()
        raise CommClosedError

    with distributed.LocalCluster(n_workers=1, **IN_PROCESS) as cluster:
        cluster.scheduler.handlers[operation] = close_connection
        with pytest.raises(de.InputError, match=r"^the connection to the scheduler was lost.*\Z"):
            de.evaluate(*paths, cluster=cluster.scheduler_address)

"""Real schedulers and workers, all started here and on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import distributed
import psutil
import pytest

import detection_eval as de
from detection_eval.cluster import evaluate_on_cluster
from detection_eval.cluster.local import PreSharedKeySecurity, start_local_cluster
from tests.conftest import ROOT

from .conftest import LOOPBACK, assert_same_result, listen_to_progress, wait_until

# It has no `__main__` guard, as most scripts have none. It waits for a line at its first progress.
SCRIPT = """
import json, sys
from detection_eval._utils.progress import progress_listener
from detection_eval.cluster import evaluate_on_cluster

def wait_for_input(description, done, total):
    if description == "Matching" and done == 1:
        print("matching", flush=True)
        sys.stdin.readline()

progress_listener.set(wait_for_input)
try:
    print(json.dumps(evaluate_on_cluster(*sys.argv[1:], "coco", {}, "local").to_dict()))
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_evaluation_survives_killed_workers(paths, small_tasks):
    with (
        distributed.LocalCluster(n_workers=2, silence_logs=50, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        lost_key_counts = []

        def kill_fullest_worker(description, done, total):
            if description in ("Matching", "Ranking") and done == 1:
                keys_by_worker = client.has_what()
                address = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
                lost_key_counts.append(len(keys_by_worker[address]))
                psutil.Process(client.run(os.getpid, workers=[address])[address]).kill()

        with listen_to_progress(kill_fullest_worker):
            actual = evaluate_on_cluster(*paths, "coco", {}, cluster.scheduler_address)
    assert len(lost_key_counts) == 2
    assert min(lost_key_counts) > 0, "a killed worker had no results"
    assert_same_result(actual, de.evaluate(*paths, "coco"))


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
@pytest.mark.parametrize("interrupted", [False, True], ids=["completed", "Ctrl-C"])
def test_local_cluster_uses_loopback_and_cleans_up(paths, tmp_path, interrupted):
    (tmp_path / "script.py").write_text(SCRIPT)
    (temporary_directory := tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "script.py", *(path.name for path in paths)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(temporary_directory)},
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        assert script.stdout.readline() == "matching\n"
        processes = psutil.Process(script.pid).children(recursive=True)
        connections = [
            connection for process in processes for connection in process.net_connections()
        ]
        listening = [
            connection.laddr.ip
            for connection in connections
            if connection.status == psutil.CONN_LISTEN
        ]
        if interrupted:
            os.killpg(script.pid, signal.SIGINT)  # As a terminal does.
            script.wait(60)
        stdout, stderr = script.communicate("\n", timeout=60)
    assert len(listening) >= 3
    assert set(listening) == {"127.0.0.1"}
    assert (script.returncode, stderr) == (130 if interrupted else 0, "")
    if not interrupted:
        assert json.loads(stdout) == json.loads(json.dumps(de.evaluate(*paths, "coco").to_dict()))
    _, remaining = psutil.wait_procs(processes, timeout=0.5)
    assert [process for process in remaining if process.status() != psutil.STATUS_ZOMBIE] == []
    assert list(temporary_directory.iterdir()) == []


def test_local_cluster_rejects_client_without_its_key():
    options = {"timeout": 1, "set_as_default": False}
    with start_local_cluster() as (address, security):
        with pytest.raises(OSError):  # noqa: PT011 (a timeout has no message)
            distributed.Client(address, security=PreSharedKeySecurity(bytes(32)), **options)
        with pytest.raises(OSError):  # noqa: PT011 (a timeout has no message)
            distributed.Client(address.replace("tls://", "tcp://"), **options)
        with distributed.Client(address, security=security, set_as_default=False) as client:
            assert client.submit(abs, -1).result() == 1


def test_unreachable_scheduler_is_reported(paths, monkeypatch):
    monkeypatch.setattr("detection_eval.cluster.client._CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
    with pytest.raises(de.InputError, match=f"no Dask scheduler answers at '{address}'"):
        evaluate_on_cluster(*paths, None, {}, address)


@pytest.mark.parametrize("cluster", ["", "locale", 3])
def test_invalid_cluster_value_is_rejected(paths, cluster):
    with pytest.raises(de.InputError, match="local"):
        evaluate_on_cluster(*paths, None, {}, cluster)


def test_lost_scheduler_is_reported(paths, small_tasks):
    with (
        distributed.LocalCluster(
            n_workers=1, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        listen_to_progress(lambda stage, *_: stage == "Matching" and cluster.close()),
        pytest.raises(de.InputError, match="the connection to the scheduler was lost"),
    ):
        evaluate_on_cluster(*paths, "coco", {}, cluster.scheduler_address)


@pytest.mark.parametrize("source_index", [0, 1])
def test_url_is_reported_as_unsupported(assert_same_error, paths, source_index):
    sources = list(paths)
    sources[source_index] = "s3://bucket/boxes.parquet"
    assert_same_error(*sources, "URL")


def test_missing_dask_is_reported(paths, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(de.InputError, match=r'pip install "dask\[distributed\]"'):
        evaluate_on_cluster(*paths, None, {}, "local")


def test_interruption_leaves_no_tasks_or_plugins(client, paths, small_tasks):
    def interrupt(description, done, total):
        if description == "Matching":
            raise KeyboardInterrupt

    plugin_names = set(client.cluster.scheduler.worker_plugins)
    with listen_to_progress(interrupt), pytest.raises(KeyboardInterrupt) as interruption:
        evaluate_on_cluster(*paths, "coco", {}, client)
    wait_until(lambda: not client.cluster.scheduler.tasks)
    del interruption  # Its traceback referred to the futures until here.
    assert client.cluster.scheduler.worker_plugins.keys() == plugin_names
    assert client.submit(abs, -1).result() == 1

"""Connect to a scheduler, check its workers' versions and memory, and limit their memory use."""

import ctypes
import logging
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

import pyarrow as pa
from distributed import Client, Future, Security, Worker, WorkerPlugin, get_worker
from distributed.utils import silence_logging_cmgr
from tornado.ioloop import PeriodicCallback

from detection_eval._utils.progress import progress_listener
from detection_eval._version import __version__
from detection_eval.exceptions import InputError, format_value

from .local import THREAD_BYTES, start_local_cluster

_CONNECT_TIMEOUT_SECONDS = 5
_PROGRESS_INTERVAL_SECONDS = 0.25
# An idle worker uses 170 MB with Dask, NumPy and PyArrow, and more where pandas is installed.
_IDLE_WORKER_BYTES = 250 * 10**6
# Dask pauses a worker at 80% of its limit, which leaves a smaller one no memory for data.
_MIN_WORKER_BYTES = 400 * 10**6
_TRIM_INTERVAL_MILLISECONDS = 100  # The interval of Dask's memory monitor.
# Below Dask's default threshold for spilling, retained pages are harmless and save page faults.
_TRIM_MEMORY_FRACTION = 0.6


@contextmanager
def open_client(cluster: Any) -> Iterator[Client]:
    """Yield a client for `cluster`. A client that the caller passed stays open afterwards."""
    with ExitStack() as stack:
        if isinstance(cluster, str):
            address, security = (
                stack.enter_context(start_local_cluster())
                if cluster == "local"
                else (cluster, None)
            )
            # Dask would log a traceback for each failure that is raised as an InputError.
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            cluster = stack.enter_context(_connect(address, security))
        elif not isinstance(cluster, Client) or cluster.asynchronous or cluster.status != "running":
            raise InputError(
                f"cluster is {format_value(cluster)}; expected 'local', a scheduler's address, or "
                "a distributed.Client that is open and not asynchronous"
            )
        yield cluster


def _connect(address: str, security: Security | None) -> Client:
    hint = "Use the address that `dask scheduler` prints, such as tcp://HOST:8786, or `local`"
    if ":" not in address:
        raise InputError(f"cluster (--cluster) {format_value(address)} is not an address. {hint}")
    try:
        return Client(
            address, security=security, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"no Dask scheduler answers at {format_value(address)} ({error}). {hint}"
        ) from None


def inspect_cluster(client: Client) -> float:
    """Return the fraction of a full task's memory that the smallest worker thread has.

    Blocks until the cluster has run a task, since only a pending task makes an adaptive cluster
    start workers. Raises `InputError` if a process has another version of this package.
    """

    # Nested functions are pickled by value, so they also run where the package is missing.
    def get_version() -> str | None:
        try:
            from detection_eval._version import __version__ as installed_version
        except Exception:  # An older release lacks the module. An older Python raises SyntaxError.
            return None
        return installed_version

    def describe_worker() -> tuple[str, str | None, int | None, int]:
        worker = get_worker()
        memory_limit = worker.memory_manager.memory_limit
        return worker.address, get_version(), memory_limit, worker.state.nthreads

    check_version("the scheduler", client.run_on_scheduler(get_version))
    future = client.submit(describe_worker, pure=False)
    try:
        _wait_for_task(future)
        address, version, memory_limit, thread_count = future.result()
        # A worker that is lost meanwhile has run no task yet, and needs no check.
        versions = {address: version} | client.run(get_version, on_error="ignore")
    finally:
        future.release()
    for worker_address, worker_version in versions.items():
        check_version(f"the worker at {worker_address}", worker_version)
    resources = {address: (memory_limit, thread_count)} | {
        worker_address: (info["memory_limit"], info["nthreads"])
        for worker_address, info in client.scheduler_info(n_workers=-1)["workers"].items()
    }
    return min(_compute_memory_fraction(key, *values) for key, values in resources.items())


def check_version(process_name: str, version: str | None, expected: str = __version__) -> None:
    """Raise `InputError` unless a process's `version` is the client's, `expected`."""
    if version != expected:
        problem = "cannot import detection-eval, or has an older release"
        if version:
            problem = f"has detection-eval {version}"
        raise InputError(
            f"{process_name} {problem}. Install version {expected}, which the client has, "
            "for the scheduler and every worker, and restart them"
        )


def _wait_for_task(future: Future) -> None:
    report = progress_listener.get()
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=_PROGRESS_INTERVAL_SECONDS)
        if report:
            report("Waiting for a worker", int(future.done()), 1)


def _compute_memory_fraction(address: str, memory_limit: int | None, thread_count: int) -> float:
    if not memory_limit:
        return 1.0
    if memory_limit < _MIN_WORKER_BYTES:
        raise InputError(
            f"the worker at {address} has a memory limit of {memory_limit / 1e6:.0f} MB, and needs "
            f"at least {_MIN_WORKER_BYTES / 1e6:.0f} MB. Restart it with a higher --memory-limit"
        )
    thread_bytes = (memory_limit - _IDLE_WORKER_BYTES) / thread_count
    return min(thread_bytes / (THREAD_BYTES - _IDLE_WORKER_BYTES), 1.0)


class MemoryTrimmer(WorkerPlugin):  # type: ignore[misc]
    """Makes a worker return freed memory to the operating system.

    Dask limits resident memory. Spilling frees many small shards, but the allocators keep the
    pages, so a small worker would stay paused or be killed. Trimming runs on the event loop,
    since a paused worker runs no tasks.
    """

    def setup(self, worker: Worker) -> None:
        def trim_if_needed() -> None:
            limit = worker.memory_manager.memory_limit
            if limit and worker.monitor.get_process_memory() > _TRIM_MEMORY_FRACTION * limit:
                _release_freed_memory()

        self._callback = PeriodicCallback(trim_if_needed, _TRIM_INTERVAL_MILLISECONDS)
        self._callback.start()

    def teardown(self, worker: Worker) -> None:
        self._callback.stop()


@contextmanager
def trim_worker_memory(client: Client) -> Iterator[None]:
    """Run a `MemoryTrimmer` on all present and future workers, until the context exits."""
    name = f"detection-eval-{uuid4()}"
    # These calls fail if a worker is lost meanwhile, but have then reached all the others. A lost
    # scheduler is reported by the next task.
    with suppress(OSError):
        client.register_plugin(MemoryTrimmer(), name)
    try:
        yield
    finally:
        if client.status == "running":
            with suppress(OSError, KeyError, ValueError):  # The last two: it is not registered.
                client.unregister_worker_plugin(name)


def _release_freed_memory() -> None:
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""A cluster on this machine that listens on loopback and accepts only the client that started it.

Dask runs any code that reaches its ports, so connections are authenticated. The cluster runs in a
separate process that exits when its standard input closes. It thus never outlives its caller,
never runs the caller's script again, and keeps its logs off the terminal.
"""

import os
import secrets
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster, Security
from distributed.system import MEMORY_LIMIT

from detection_eval._utils.output_files import exit_on_sigterm
from detection_eval.exceptions import InputError, format_value

_LOOPBACK = "127.0.0.1"
THREAD_BYTES = 2 * 10**9
"""The memory that a worker thread needs for tasks of the full size."""


class PreSharedKeySecurity(Security):  # type: ignore[misc]
    """TLS with a pre-shared key. `Security.temporary` would need the `cryptography` package."""

    def __init__(self, key: bytes) -> None:
        super().__init__(require_encryption=True)
        self._key = key

    def get_connection_args(self, role: str) -> dict[str, Any]:
        context = _create_context(ssl.PROTOCOL_TLS_CLIENT)
        context.set_psk_client_callback(lambda _hint: (None, self._key))
        return {"ssl_context": context, "require_encryption": True}

    def get_listen_args(self, role: str) -> dict[str, Any]:
        context = _create_context(ssl.PROTOCOL_TLS_SERVER)
        context.set_psk_server_callback(lambda _identity: self._key)
        return {"ssl_context": context, "require_encryption": True}


def _create_context(protocol: int) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    # Only in TLS 1.2 does the cipher suite determine the authentication.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("PSK-AES128-GCM-SHA256")
    return context


@contextmanager
def start_local_cluster() -> Iterator[tuple[str, PreSharedKeySecurity]]:
    """Start the cluster, and yield its scheduler's address and credentials."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C reaches only the caller, which then closes the pipe.
        ) as process,
    ):
        try:
            if not (line := process.stdout and process.stdout.readline().strip()):
                log.seek(0)
                last_line = log.read().strip().rpartition("\n")[2]
                raise InputError(f"the local cluster did not start: {format_value(last_line, 300)}")
            address, key = line.split()
            yield address, PreSharedKeySecurity(bytes.fromhex(key))
        finally:
            process.communicate()


def _serve() -> None:
    worker_count = max(min(CPU_COUNT, MEMORY_LIMIT // THREAD_BYTES), 1)
    parent = dask.config.get("temporary-directory", None)
    key = secrets.token_bytes()
    http_routes = {f"distributed.{role}.http.routes": () for role in ("scheduler", "worker")}
    with (
        tempfile.TemporaryDirectory(prefix="detection-eval-", dir=parent) as temporary_directory,
        dask.config.set({"temporary-directory": temporary_directory} | http_routes),
        LocalCluster(
            host=_LOOPBACK,
            security=PreSharedKeySecurity(key),
            n_workers=worker_count,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT // worker_count,
            # Even without a dashboard each process serves HTTP, by default on every interface.
            worker_dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        ) as cluster,
    ):
        print(cluster.scheduler_address, key.hex(), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    with exit_on_sigterm():
        _serve()

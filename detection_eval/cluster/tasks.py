"""Create, submit and gather Dask tasks, and shuffle rows between them."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import batched, islice
from operator import itemgetter
from typing import Any
from weakref import WeakSet

import dask
import numpy as np
from distributed import Client, KilledWorker, as_completed, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError
from distributed.scheduler import NoWorkerError

from detection_eval._utils.arrays import Ints, compute_offsets
from detection_eval._utils.progress import track_progress
from detection_eval._utils.sorting import argsort_stable
from detection_eval._version import __version__
from detection_eval.data.attribute_columns import MISSING, Attribute
from detection_eval.exceptions import InputError

from .client import check_version, inspect_cluster, open_client, trim_worker_memory

_CONNECTION_ERRORS = CancelledError, ClosedClientError, CommClosedError, ConnectionError
# A partition is split into at most this many shards. More targets take more rounds, so that the
# task count does not grow quadratically with the input.
_MAX_SHARD_COUNT = 64
_MERGE_BATCH_SIZE = 4  # Bounds the memory of one task in a tree reduction.
_ATTRIBUTE_PREFIX = "attributes."

type Task = Any
"""A value that the cluster has, or can compute: a `Delayed` or a `Future`."""


def create_task(function: Callable[..., Any], *arguments: Any, after: Sequence[Task] = ()) -> Task:
    """Create the task `function(*arguments, *results of after)`.

    `arguments` are bound in advance, because Dask would search them for tasks, which is slow.
    """
    return dask.delayed(partial(_run_task, __version__, function, *arguments), pure=False)(*after)


def _run_task(client_version: str, function: Callable[..., Any], *arguments: Any) -> Any:
    # A worker may have joined after `inspect_cluster`.
    check_version(f"the worker at {get_worker().address}", __version__, client_version)
    return function(*arguments)


def create_constant_task(value: Any) -> Task:
    """Create a task for a value that many tasks use. Unlike scattered data, it is recoverable."""
    return create_task(_return_value, value)


def _return_value(value: Any) -> Any:
    return value


class SizedObject:
    """Reports its memory use to Dask, so that it is spilled to disk in time."""

    def __sizeof__(self) -> int:
        return _count_bytes(self)


def _count_bytes(value: Any) -> int:
    if isinstance(value, list | tuple | dict):
        return sum(map(_count_bytes, value.values() if isinstance(value, dict) else value))
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    return _count_bytes(vars(value)) if hasattr(value, "__dict__") else 0


class TaskOutputs(SizedObject):
    """The results of one task, which later tasks fetch separately."""

    def __init__(self, *items: Any) -> None:
        self.items = items

    def __getitem__(self, index: int) -> Any:
        return self.items[index]


def create_priority_task(function: Callable[[Any], Any], value: Task) -> Task:
    """Create a short task that runs before all others, so before `value` is spilled to disk."""
    with dask.annotate(priority=1):
        return create_task(function, after=[value])


def unpack_outputs(outputs: Task, count: int) -> list[Task]:
    """Create a task for each item of a `TaskOutputs`."""
    return [create_priority_task(itemgetter(index), outputs) for index in range(count)]


def create_merge_task(merge: Callable[..., Any], context: Task, parts: Sequence[Task]) -> Task:
    """Create a tree of tasks that call `merge(context, *consecutive parts)`."""
    while len(parts) > 1:
        parts = [
            create_task(merge, after=[context, *batch])
            for batch in batched(parts, _MERGE_BATCH_SIZE, strict=False)
        ]
    return parts[0]


class Runner:
    """Submits tasks. It connects on first use, so an invalid path or option is reported at once."""

    def __init__(self, cluster: Any, stack: ExitStack) -> None:
        self._cluster, self._stack = cluster, stack
        self._futures: WeakSet[Any] = WeakSet()

    @cached_property
    def _client(self) -> Client:
        client = self._stack.enter_context(open_client(self._cluster))
        # A traceback would keep the futures alive, and with them the work.
        self._stack.callback(self._release)
        return client

    @cached_property
    def memory_fraction(self) -> float:
        """The fraction of a full task's memory that the smallest worker thread has."""
        fraction = inspect_cluster(self._client)
        self._stack.enter_context(trim_worker_memory(self._client))
        return fraction

    def submit(self, *groups: Sequence[Task]) -> list[list[Task]]:
        """Submit groups of tasks that may share dependencies, and return the groups' futures."""
        client, tasks = self._client, [task for group in groups for task in group]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.compute(tasks, optimize_graph=False)
        self._futures.update(futures)
        remaining = iter(futures)
        return [list(islice(remaining, len(group))) for group in groups]

    def _release(self) -> None:
        for future in list(self._futures):
            future.release()


def gather_results(futures: Sequence[Task], description: str) -> list[Any]:
    """Wait for the results. If several tasks fail, raise the error of the first in order."""
    if futures:
        completed = as_completed(futures, loop=futures[0].client.loop)
        for future in track_progress(completed, description, len(futures)):
            if future.status != "finished":
                break
    return [future.result() for future in futures]


@contextmanager
def open_runner(cluster: Any) -> Iterator[Runner]:
    """Yield a `Runner`, and raise failures of the cluster as `InputError`."""
    try:
        with ExitStack() as stack:
            yield Runner(cluster, stack)
    except KilledWorker as error:
        raise InputError(
            f"one task has killed several workers, most recently {error.last_worker.address}. "
            "They have probably run out of memory: allow 2 GB or more for each worker thread"
        ) from None
    except NoWorkerError as error:
        raise InputError(
            f"the cluster had no running worker for {error.timeout:g} s, the scheduler's "
            "no-workers-timeout. Start workers with `dask worker ADDRESS`, or raise that timeout"
        ) from None
    except (CancelledError, ClosedClientError, OSError) as error:
        # Dask reports a failure to reconnect as a generic OSError, raised from the last attempt's.
        errors = error, error.__cause__
        if not any(isinstance(cause, _CONNECTION_ERRORS) for cause in errors):
            raise
        raise InputError(
            "the connection to the scheduler was lost, or the tasks were canceled there. "
            "See its log, and run again"
        ) from None


class ColumnBatch(SizedObject):
    """Aligned columns by name. A column is an array, or has `take` and `join` as `Shapes` does."""

    def __init__(self, **columns: Any) -> None:
        self.columns = {name: column for name, column in columns.items() if column is not None}

    def __len__(self) -> int:
        return len(self.columns["label"])

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    @property
    def attributes(self) -> frozendict[str, Attribute]:
        return frozendict(
            (name.removeprefix(_ATTRIBUTE_PREFIX), column)
            for name, column in self.columns.items()
            if name.startswith(_ATTRIBUTE_PREFIX)
        )

    @property
    def fields(self) -> dict[str, Any]:
        """The columns that are fields of a table."""
        return {
            name: column
            for name, column in self.columns.items()
            if name != "row" and not name.startswith(_ATTRIBUTE_PREFIX)
        }

    def add_attributes(self, attributes: Mapping[str, Attribute]) -> ColumnBatch:
        columns = {_ATTRIBUTE_PREFIX + key: column for key, column in attributes.items()}
        return ColumnBatch(**self.columns | columns)

    def take(self, rows: Ints) -> ColumnBatch:
        return ColumnBatch(
            **{name: _take_rows(column, rows) for name, column in self.columns.items()}
        )

    @staticmethod
    def join(*parts: ColumnBatch) -> ColumnBatch:
        return ColumnBatch(
            **{name: _join_columns([part[name] for part in parts]) for name in parts[0].columns}
        )


def _take_rows(column: Any, rows: Ints) -> Any:
    if isinstance(column, Attribute):
        # Without its unused values, each shard of a continuous attribute stays small.
        codes = column.codes.take(rows)
        used = np.unique(codes[codes != MISSING])
        new_codes = np.where(codes == MISSING, MISSING, np.searchsorted(used, codes))
        return Attribute(new_codes.astype(np.int32), column.values.take(used))
    return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)


def _join_columns(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0].join(parts)


def shuffle_rows(
    parts: list[Task], targets: range, partitioner: Callable[[ColumnBatch], Ints]
) -> list[list[Task]]:
    """Return the shards of the rows that `partitioner` assigns to each target, in input order."""
    if len(targets) == 1:
        return [parts]
    width = math.ceil(len(targets) / _MAX_SHARD_COUNT)
    groups = [targets[first : first + width] for first in range(0, len(targets), width)]
    splits = [
        unpack_outputs(create_task(_split_rows, partitioner, groups, after=[part]), len(groups))
        for part in parts
    ]
    shuffled = []
    for index, group in enumerate(groups):
        shards = [split[index] for split in splits]
        if len(group) > 1:
            batches = batched(shards, len(groups), strict=False)
            shards = [create_task(ColumnBatch.join, after=batch) for batch in batches]
        shuffled += shuffle_rows(shards, group, partitioner)
    return shuffled


def _split_rows(
    partitioner: Callable[[ColumnBatch], Ints], groups: list[range], rows: ColumnBatch
) -> TaskOutputs:
    group = (partitioner(rows) - groups[0].start) // len(groups[0])
    offsets = compute_offsets(np.bincount(group, minlength=len(groups)))
    return TaskOutputs(*map(rows.take, np.split(argsort_stable(group), offsets[1:-1])))

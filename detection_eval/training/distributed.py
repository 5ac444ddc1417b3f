"""Exchange values among the ranks of a torch.distributed job, if one is initialized."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from detection_eval.exceptions import InputError


class RankGroup(NamedTuple):
    """The current process's rank in a process group. The default is a single process."""

    rank: int = 0
    size: int = 1
    process_group: Any = None

    @classmethod
    def from_process_group(cls, process_group: Any = None) -> RankGroup:
        """Return the ranks of `process_group`, or of the default group if it is None."""
        distributed = sys.modules.get("torch.distributed")
        if not (distributed and distributed.is_available() and distributed.is_initialized()):
            return cls()
        if (rank := distributed.get_rank(process_group)) < 0:
            raise InputError(
                f"rank {distributed.get_rank()} is not a member of process_group. "
                "Call update and compute only on the group's ranks"
            )
        return cls(rank, distributed.get_world_size(process_group), process_group)

    def gather[Value](self, compute: Callable[[], Value]) -> list[Value]:
        """Return `compute()` of each rank. If one rank raises, all raise, to avoid a deadlock."""
        if self.size == 1:
            return [compute()]
        try:
            local_value = compute()
        except Exception as error:
            error_type = InputError if isinstance(error, InputError) else RuntimeError
            global_rank = sys.modules["torch.distributed"].get_rank()
            self._gather_objects(error_type(f"rank {global_rank}: {error}"))
            raise
        values = self._gather_objects(local_value)
        for value in values:
            if isinstance(value, Exception):
                raise value
        return values

    def _gather_objects[Value](self, local_value: Value) -> list[Value]:
        torch, values = sys.modules["torch"], [local_value] * self.size
        # Gloo's threads cannot write to buffers that were allocated in inference mode.
        with torch.inference_mode(False):
            torch.distributed.all_gather_object(values, local_value, group=self.process_group)
        return values

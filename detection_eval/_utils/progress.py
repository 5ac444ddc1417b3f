"""Report the progress of long jobs to a listener, if the caller has set one."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

# Called with a job's description, its completed step count and its total step count.
progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar(
    "progress", default=None
)


def track_progress[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items`, notifying `progress_listener` of each."""
    listener = progress_listener.get()
    for completed_count, item in enumerate(items, 1):
        if listener:
            listener(description, completed_count, total)
        yield item

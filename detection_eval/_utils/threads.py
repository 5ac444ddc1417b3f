"""Run independent tasks on threads. NumPy, Arrow and lxml release the GIL."""

import os
from collections.abc import Callable, Iterator, Sequence
lazy from concurrent.futures import ThreadPoolExecutor

# Each thread needs the GIL between array calls, so further threads only contend for it.
_MAX_THREADS = 4


def map_threads[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item]
) -> Iterator[Output]:
    """Map `function` over `items` in order. The pool is per call, so a later fork is safe."""
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS, len(items))
    if thread_count <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items)


def run_concurrently[First, Second](
    foreground: Callable[[], First], background: Callable[[], Second]
) -> tuple[First, Second]:
    """Return both results, running `background` on a second thread."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(background)
        return foreground(), future.result()

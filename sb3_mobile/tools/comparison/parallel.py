"""Independent runs on local cores or on a dask.distributed cluster."""

import threading
from collections.abc import Callable, Iterator, Mapping

import torch
from joblib import Parallel, delayed

from sb3_mobile.extras import import_extra

# Threads of one process share the global random generators, so their runs are serialized.
_PROCESS_LOCK = threading.Lock()


def run_in_parallel[Key, Result](
    calls: Mapping[Key, Callable[[], Result]], jobs: int = -1, scheduler: str | None = None
) -> Iterator[tuple[Key, Result]]:
    """Make each call on one thread. Calls and results are pickled, so workers need no shared disk.

    :param jobs: local processes; -1 is one for each core
    :param scheduler: the address of a dask scheduler, in place of local processes
    """
    if scheduler is None:
        pool = Parallel(n_jobs=jobs, batch_size=1, return_as="generator_unordered")
        yield from pool(delayed(_call_single_threaded)(*each) for each in calls.items())
        return
    distributed = import_extra("distributed", "cluster")
    # Not joblib's dask back end: it scatters large arguments, which are then lost with their worker.
    with distributed.Client(scheduler) as client:
        futures = [client.submit(_call_single_threaded, *each, pure=False) for each in calls.items()]
        for future in distributed.as_completed(futures):
            yield future.result()


def _call_single_threaded[Key, Result](key: Key, call: Callable[[], Result]) -> tuple[Key, Result]:
    with _PROCESS_LOCK:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return key, call()
        finally:
            torch.set_num_threads(threads)

"""Placement of shard tasks on Dask workers, and recovery from the loss of a worker."""

from __future__ import annotations

import asyncio
import concurrent.futures
import math
import uuid
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self, TypeVar

import dask.config
from dask.base import annotate
from dask.task_spec import Task, TaskRef
from distributed import Client

from cofi_rs.errors import Parameter, ParameterError, ParameterTypeError

T = TypeVar("T")

MAX_SHARD_ENTRIES = 2**25
"""Building a shard takes about 50 bytes of memory per entry, and 80 with times."""
_NO_STEALING_PREFIX = "split-shuffle"
"""Dask exempts tasks with this key prefix from work stealing, which would copy their shard to the
idle worker, until one worker may hold all shards."""
_MAX_RETRIES = 5
_LIVENESS_POLL_SECONDS = 0.5
_WORKER_LOSS_ERRORS = (OSError, concurrent.futures.CancelledError, KeyError)
"""Dask raises any of these for a lost worker, depending on when it was lost."""


def connect(address: str) -> Any:
    """Return a client of the scheduler at `address`."""
    client_class: Any = Client  # Its constructor has no type annotations.
    return client_class(address)


class WorkerPool:
    """The workers used by one call, and the assignment of shards to them.

    User shard i and item shard i are both on the worker `shard_addresses[i]`.
    """

    def __init__(self, client: Any) -> None:
        subject = Parameter("client", is_subject=True)
        if not isinstance(client, Client):
            type_name = type(client).__name__
            raise ParameterTypeError(subject, f" must be a distributed.Client, got {type_name}")
        if client.asynchronous or client.status != "running":
            status = "asynchronous" if client.asynchronous else client.status
            raise ParameterError(subject, f" must be running and synchronous, but it is {status}")
        self.client: Any = client
        self.shard_addresses: list[str] = []
        self._is_direct = client.direct_to_workers is not False
        self._futures: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._demand_future: Any = None
        self._thread_counts = self._fetch_thread_counts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        # A traceback references the futures, and so would keep the shards in worker memory.
        if exception_type is not None:
            for future in list(self._futures.values()):
                future.release()

    def _fetch_thread_counts(self) -> dict[str, int]:
        """Return thread counts by worker address. Waits up to Dask's connect timeout for one."""
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        while not (thread_counts := dict(sorted(self.client.nthreads().items()))):
            # An adaptive cluster starts a worker only for a pending task, and keeps it while it
            # holds the only copy of a result.
            self._demand_future = self.client.submit(int, pure=False)
            try:
                self.client.wait_for_workers(1, timeout=timeout)
            except TimeoutError:
                raise TimeoutError(f"the cluster has had no worker for {timeout}") from None
        return thread_counts

    def assign_shards(self, entry_count: int) -> int:
        """Give every worker the fewest shards that hold `entry_count`, and return their total."""
        self._thread_counts = self._fetch_thread_counts()
        addresses = list(self._thread_counts)
        shards_per_worker = math.ceil(max(entry_count, 1) / (MAX_SHARD_ENTRIES * len(addresses)))
        self.shard_addresses = addresses * shards_per_worker
        return len(self.shard_addresses)

    def get_thread_count(self, shard_index: int) -> int:
        """Divide a worker's threads among its shards, as Dask does not limit a task's threads."""
        address = self.shard_addresses[shard_index]
        return math.ceil(self._thread_counts[address] / self.shard_addresses.count(address))

    def _reassign_lost_shards(self) -> None:
        self._thread_counts = self._fetch_thread_counts()
        shard_counts = Counter(self.shard_addresses)
        for shard_index, address in enumerate(self.shard_addresses):
            if address not in self._thread_counts:
                least_loaded = min(self._thread_counts, key=shard_counts.__getitem__)
                self.shard_addresses[shard_index] = least_loaded
                shard_counts[least_loaded] += 1

    def run_with_recovery(
        self, operation: Callable[[], T], on_worker_loss: Callable[[], None] = lambda: None
    ) -> T:
        """Retry `operation` if a worker is lost. `on_worker_loss` discards stale futures first."""
        for _ in range(_MAX_RETRIES):
            try:
                return operation()
            except _WORKER_LOSS_ERRORS:
                if self.client.status != "running":
                    raise
            on_worker_loss()
            self._reassign_lost_shards()
        return operation()

    def track_futures(self, futures: Iterable[Any]) -> list[Any]:
        """Register `futures` to be released if the `with` block raises, and return them."""
        futures = list(futures)
        self._futures.update({id(future): future for future in futures})
        return futures

    def map_shards(
        self, function: Callable[..., Any], shards: list[Any], *inputs: Any
    ) -> list[Any]:
        """Return a future of ``function(shard, threads, *inputs)`` for each shard."""
        batch = TaskBatch(self, is_pinned=False)
        tasks = [
            batch.add_task(index, function, shard, self.get_thread_count(index), *inputs)
            for index, shard in enumerate(shards)
        ]
        return batch.submit(tasks)

    def scatter(self, values: list[Any]) -> list[Any]:
        """Send `values[i]` to the worker of shard i.

        Dask cannot recompute scattered data, so call this inside `run_with_recovery`.
        """
        options = {"direct": self._is_direct, "hash": False, "asynchronous": True}
        transfers = (
            self.client.scatter([value], [address], **options)
            for value, address in zip(values, self.shard_addresses, strict=False)
        )
        return self.track_futures(future for (future,) in self._await_results(transfers))

    def gather(self, futures: list[Any]) -> list[Any]:
        """Fetch each result as soon as it is ready. Raises if the worker of a shard is lost."""
        options = {"direct": self._is_direct, "asynchronous": True}
        return self._await_results(self.client.gather(future, **options) for future in futures)

    def _await_results(self, awaitables: Iterable[Awaitable[Any]]) -> list[Any]:
        """Return all results, or raise the first error.

        It polls for lost workers, because a task that is pinned to one would never finish.
        """

        async def await_all() -> list[Any]:
            tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        future = asyncio.run_coroutine_threadsafe(await_all(), self.client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([future], _LIVENESS_POLL_SECONDS).done:
                if lost_addresses := set(self.shard_addresses) - self.client.nthreads().keys():
                    raise ConnectionError(
                        f"lost worker {min(lost_addresses)}; a call recovers from at most "
                        f"{_MAX_RETRIES} consecutive worker losses"
                    )
            return future.result()
        finally:
            future.cancel()


class TaskBatch:
    """A task graph that is submitted to the scheduler in one message.

    With `is_pinned`, a shard's tasks run only on its worker. Otherwise that worker is a preference,
    so Dask can recompute them elsewhere on its own.
    """

    def __init__(self, pool: WorkerPool, *, is_pinned: bool) -> None:
        self._pool, self._is_pinned, self._token = pool, is_pinned, uuid.uuid4().hex
        self._tasks: dict[Any, Task] = {}
        self._addresses: dict[Any, list[str]] = {}

    def add_task(
        self, shard_index: int | None, function: Callable[..., Any], *arguments: Any
    ) -> TaskRef:
        """Add a call on the worker of `shard_index`, or on any worker if it is None.

        Dask replaces each future and `TaskRef` among `arguments` by its result.
        """
        name = "cofi-" + function.__name__.strip("_").replace("_", "-")
        prefix = name if self._is_pinned else _NO_STEALING_PREFIX
        key = (f"{prefix}-{self._token}", name, len(self._tasks))
        self._tasks[key] = Task(key, function, *arguments)
        addresses = self._pool.shard_addresses
        self._addresses[key] = [] if shard_index is None else [addresses[shard_index]]
        return TaskRef(key)

    def submit(self, outputs: list[Any]) -> list[Any]:
        """Submit the graph, and return a future for each task in `outputs`."""
        keys = [task.key for task in outputs]
        with annotate(workers=self._addresses.get, allow_other_workers=not self._is_pinned):
            return self._pool.track_futures(self._pool.client.get(self._tasks, keys, sync=False))

"""Group commit: one thread applies all waiting writes with one fsync."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeAlias

from fastapi import HTTPException

from cofi_rs.event_log import EventLogError, LogWriter
from cofi_rs.serve import limits
from cofi_rs.serve.reloading import ModelReloader
from cofi_rs.serve.requests import BaseRequest
from cofi_rs.serve.row_merger import RowMerger
from cofi_rs.serve.staged_model import StagedModel
from cofi_rs.serve.write_batch import apply_requests
from cofi_rs.serve.write_requests import ForgetRequest

_Outcome: TypeAlias = dict[str, Any] | BaseException

_logger = logging.getLogger(__name__)


class WriteQueue:
    """A write is acknowledged once it is durable and visible to its users' reads. No read waits.

    Only the event loop calls `submit`.
    """

    def __init__(self, reloader: ModelReloader, log: LogWriter) -> None:
        self.is_writable = True
        self._reloader, self._log = reloader, log
        self._thread_pool = ThreadPoolExecutor(1, "cofi-writer")
        self._waiting: list[tuple[BaseRequest, asyncio.Future[_Outcome]]] = []
        self._waiting_row_count = 0
        self._drain_task: asyncio.Task[None] | None = None
        # The previous process may have ended between an erasure and its purge.
        self._purge_deleted_rows()
        self._merger = RowMerger(reloader)

    async def submit(self, request: BaseRequest) -> dict[str, Any]:
        """Return the response, or raise HTTPException."""
        if (
            len(self._waiting) >= limits.MAX_PENDING_WRITES
            or self._waiting_row_count >= limits.MAX_PENDING_WRITE_ROWS
        ):
            detail = f"{len(self._waiting)} write requests are pending; retry later"
            raise HTTPException(429, detail, {"Retry-After": "1"})
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        self._waiting_row_count += request.row_count
        if self._drain_task is None or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_queue())
        outcome: _Outcome = await future
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def close(self) -> None:
        self._thread_pool.shutdown()
        self._merger.close()

    async def _drain_queue(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            requests, futures = zip(*self._waiting, strict=True)
            self._waiting, self._waiting_row_count = [], 0
            outcomes = await loop.run_in_executor(self._thread_pool, self._write_batch, requests)
            for future, outcome in zip(futures, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)

    def _write_batch(self, requests: Sequence[BaseRequest]) -> list[_Outcome]:
        """Commit `requests`. Bisection isolates invalid ones, so that they fail alone."""
        try:
            outcomes: list[_Outcome] = [*self._commit_requests(requests)]
        except (ValueError, TypeError) as error:  # The model raises these for invalid data.
            if len(requests) == 1:
                return [HTTPException(422, str(error))]
            middle = len(requests) // 2
            return self._write_batch(requests[:middle]) + self._write_batch(requests[middle:])
        except (EventLogError, MemoryError) as error:
            return [self._report_failure("the write was not stored", error)] * len(requests)
        except BaseException as error:  # Includes a Rust panic. The requests get status 500.
            return [error] * len(requests)
        is_erasure = [isinstance(request, ForgetRequest) for request in requests]
        if any(is_erasure) and (failure := self._purge_deleted_rows()):
            return [failure if flag else o for flag, o in zip(is_erasure, outcomes, strict=True)]
        return outcomes

    def _commit_requests(self, requests: Sequence[BaseRequest]) -> list[dict[str, Any]]:
        with self._reloader.write_lock:
            old_snapshot = self._reloader.snapshot
            staged = StagedModel(old_snapshot)
            # The model accepts every record before the commit, so the log can always be replayed.
            with self._log.open_transaction():
                responses = apply_requests(staged, self._log, requests)
                snapshot = replace(
                    old_snapshot, model=staged.model, pending_rows=staged.pending_rows
                )
                if staged.pending_rows.queue_id is not old_snapshot.pending_rows.queue_id:
                    snapshot.build_recommendation_indexes()
            self._reloader.snapshot = snapshot
        self._merger.schedule_merge()
        # A batch of duplicates writes nothing, so it does not show that the disk has space.
        if not self.is_writable and snapshot.version != old_snapshot.version:
            self.is_writable = True
            _logger.info("the event log is writable again")
        return [response | {"model_version": snapshot.version} for response in responses]

    def _purge_deleted_rows(self) -> HTTPException | None:
        try:
            with self._reloader.write_lock:
                self._log.purge_deleted_rows()
        except EventLogError as error:
            return self._report_failure("erased rows are still in the event log's files", error)
        return None

    def _report_failure(self, consequence: str, error: Exception) -> HTTPException:
        message = f"{consequence}: {str(error) or type(error).__name__}"
        if self.is_writable:
            _logger.error("%s", message)
        self.is_writable = False
        return HTTPException(503, f"{message}; retry later", {"Retry-After": "1"})

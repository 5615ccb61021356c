"""Prometheus metrics and the access log. Neither contains an id, a query string or a body."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection
from functools import cache
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cofi_rs.data import UNKNOWN, Ids
from cofi_rs.serve.reloading import ModelReloader

ACCESS_LOGGER_NAME = "cofi_rs.access"
_LATENCY_BUCKETS_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
_OTHER_LABEL = "other"
_HTTP_METHODS = frozenset(HTTPMethod)

_access_logger = logging.getLogger(ACCESS_LOGGER_NAME)


class Metrics:
    """The metrics of one application, in a registry of their own."""

    def __init__(self, reloader: ModelReloader) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._add_counter("requests", "HTTP requests.", "method", "path", "status")
        self.latency = Histogram(
            "cofi_request_duration_seconds",
            "The time from the end of a request's headers to the end of its response.",
            ["method", "path"],
            registry=self.registry,
            buckets=_LATENCY_BUCKETS_SECONDS,
        )
        self._requested_users = self._add_counter("requested_users", "User ids in queries.")
        self._unknown_users = self._add_counter("unknown_users", "Unknown user ids in queries.")
        self.events = self._add_counter("events", "Events in write requests.", "result")
        for result in ("accepted", "duplicate", "rejected", "failed"):
            self.events.labels(result)
        for name, description, get_value in [
            (
                "age_seconds",
                "The time since the served model file was written.",
                lambda: time.time() - reloader.snapshot.file.modification_time,
            ),
            ("generation", "The number of model files loaded.", lambda: reloader.generation),
            ("stale", "1 if a newer model file failed to load.", lambda: reloader.is_stale),
            (
                "unmerged_events",
                "Acknowledged events that so far affect only their own users.",
                lambda: len(reloader.snapshot.pending_rows),
            ),
            ("users", "Users in the served model.", lambda: len(reloader.snapshot.user_ids)),
            ("items", "Items in the served model.", lambda: len(reloader.snapshot.item_ids)),
        ]:
            Gauge(f"cofi_model_{name}", description, registry=self.registry).set_function(get_value)

    def count_users(self, known_ids: Ids, users: list[int | str]) -> None:
        self._requested_users.inc(len(users))
        self._unknown_users.inc(list(map(known_ids.find_one, users)).count(UNKNOWN))

    def _add_counter(self, name: str, description: str, *label_names: str) -> Counter:
        return Counter(f"cofi_{name}", description, label_names, registry=self.registry)


class MonitoringMiddleware:
    """Counts, times and logs every request, including those that access control rejects.

    A path outside `known_paths` is reported as "other", because it can contain an id and would make
    the number of time series unbounded.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, known_paths: Collection[str]) -> None:
        self._app, self._known_paths = app, known_paths
        self._get_counter = cache(metrics.requests.labels)
        self._get_histogram = cache(metrics.latency.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        # An unhandled exception becomes a 500 response outside this middleware.
        start_time, status = time.perf_counter(), 500

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, record_status)
        finally:
            elapsed_seconds = time.perf_counter() - start_time
            method = scope["method"] if scope["method"] in _HTTP_METHODS else _OTHER_LABEL
            path = scope["path"] if scope["path"] in self._known_paths else _OTHER_LABEL
            self._get_counter(method, path, status).inc()
            self._get_histogram(method, path).observe(elapsed_seconds)
            _access_logger.info("%s %s %d %.1f ms", method, path, status, 1000 * elapsed_seconds)

"""The ASGI application and its route table."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from cofi_rs import __version__
from cofi_rs.serve import handlers, responses
from cofi_rs.serve.attributes import describe_attributes
from cofi_rs.serve.authentication import AccessMiddleware, AccessPolicy
from cofi_rs.serve.endpoint import AppState, Endpoint
from cofi_rs.serve.executors import BoundedExecutor
from cofi_rs.serve.monitoring import Metrics, MonitoringMiddleware
from cofi_rs.serve.reloading import ModelReloader
from cofi_rs.serve.write_endpoints import add_write_routes
from cofi_rs.serve.write_queue import WriteQueue
from cofi_rs.validation import validate_thread_count

_POST_HINT = "for a batch, use POST"
# The third field is the OpenAPI operation id, which generated clients use as a method name.
_ENDPOINTS = (
    Endpoint(
        "GET",
        "/recommend",
        "recommend",
        handlers.recommend_for_user,
        can_run_inline=True,
        batch_hint=_POST_HINT,
    ),
    Endpoint("POST", "/recommend", "recommend_batch", handlers.recommend_for_users),
    Endpoint("POST", "/recommend-for", "recommend_for", handlers.recommend_for_history),
    Endpoint(
        "GET", "/recommend-users", "recommend_users", handlers.recommend_for_item, scans_users=True
    ),
    Endpoint(
        "GET",
        "/predict",
        "predict",
        handlers.predict_pair,
        can_run_inline=True,
        batch_hint=_POST_HINT,
    ),
    Endpoint("POST", "/predict", "predict_batch", handlers.predict_pairs),
    Endpoint("GET", "/similar", "similar", handlers.find_similar_items, can_run_inline=True),
    Endpoint("GET", "/explain", "explain", handlers.explain_for_user),
    Endpoint("POST", "/explain", "explain_for", handlers.explain_for_history),
    Endpoint("GET", "/search", "search", handlers.search_items, scans_titles=True),
    Endpoint("GET", "/attributes", "attributes", describe_attributes, scans_titles=True),
    Endpoint("GET", "/model", "model", handlers.describe_model, can_run_inline=True),
)
_SCRIPT_NAMES = ("api", "elements", "explanation", "feedback", "filters", "main", "rows")
_STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPT_NAMES},
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def create_app(
    reloader: ModelReloader, policy: AccessPolicy, threads: int | None = None
) -> FastAPI:
    """Return the application. It polls the model file from startup to shutdown.

    `threads` is the size of the pool for light requests: by default one per core, and at least 2.
    """
    thread_count = validate_thread_count(threads) or max(2, os.cpu_count() or 1)
    state = AppState(
        reloader,
        Metrics(reloader),
        light_executor=BoundedExecutor("light", thread_count),
        # Heavy requests hold the GIL for much of their time, so more threads only delay light ones.
        heavy_executor=BoundedExecutor("heavy", 1 if thread_count <= 4 else 2),
    )
    write_queue = WriteQueue(reloader, reloader.event_log) if reloader.event_log else None

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        with reloader.watch_file(), ExitStack() as resources:
            resources.callback(state.light_executor.close)
            resources.callback(state.heavy_executor.close)
            if write_queue:
                resources.callback(write_queue.close)
            yield

    app = FastAPI(
        title="cofi serve",
        summary="An API for one collaborative-filtering model.",
        version=__version__,
        lifespan=manage_lifespan,
        redirect_slashes=False,
        # This also disables /docs and /redoc, which load scripts from another origin.
        openapi_url=None,
    )
    for endpoint in _ENDPOINTS:
        # A merge discards the similarity indexes, and rebuilding one would block the event loop.
        needs_thread = write_queue is not None and endpoint.path == "/similar"
        (endpoint._replace(can_run_inline=False) if needs_thread else endpoint).add_route(
            app, state
        )
    add_write_routes(app, state, write_queue)

    @app.get("/health", name="health", operation_id="health")
    async def get_health() -> responses.HealthResponse:
        """Whether the newest model file is served and writes succeed. It needs no token."""
        health: responses.HealthResponse = {
            "status": "ok",
            "generation": reloader.generation,
            "stale": reloader.is_stale,
        }
        if write_queue:
            health["writable"] = write_queue.is_writable
        if health["stale"] or not health.get("writable", True):
            health["status"] = "degraded"
        return health

    @app.get("/metrics", name="metrics", operation_id="metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Metrics in the Prometheus text format."""
        return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path, (file_name, media_type) in _STATIC_FILES.items():
        content = (files(__package__) / "page" / file_name).read_bytes()
        _add_static_route(app, path, content, media_type)
    openapi_json = to_json(_build_openapi_schema(app, policy))
    _add_static_route(app, "/openapi.json", openapi_json, "application/json")
    app.add_middleware(AccessMiddleware, policy=policy, public_paths={*_STATIC_FILES, "/health"})
    known_paths = {route.path for route in app.routes if isinstance(route, Route)}
    app.add_middleware(MonitoringMiddleware, metrics=state.metrics, known_paths=known_paths)
    return app


def _add_static_route(app: FastAPI, path: str, content: bytes, media_type: str) -> None:
    async def send_content(_: Request) -> Response:
        headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
        return Response(content, headers=headers, media_type=media_type)

    app.add_route(path, send_content, include_in_schema=False)


def _build_openapi_schema(app: FastAPI, policy: AccessPolicy) -> dict[str, Any]:
    schema = app.openapi()
    if policy.requires_token:
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        schema["paths"]["/health"]["get"]["security"] = []
    return schema

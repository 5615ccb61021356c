"""Connects a handler to a route: parse the request, select an executor, serialize the response."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, NamedTuple, get_type_hints

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json

from cofi_rs.serve import parsing
from cofi_rs.serve.executors import BoundedExecutor
from cofi_rs.serve.model_snapshot import ModelSnapshot
from cofi_rs.serve.monitoring import Metrics
from cofi_rs.serve.reloading import ModelReloader
from cofi_rs.serve.requests import BaseRequest
from cofi_rs.serve.responses import ErrorResponse

_MAX_LIGHT_ROWS = 100
MAX_LIGHT_BODY_BYTES = 4096


class AppState(NamedTuple):
    reloader: ModelReloader
    metrics: Metrics
    light_executor: BoundedExecutor
    heavy_executor: BoundedExecutor


class Endpoint(NamedTuple):
    method: Literal["GET", "POST"]
    path: str
    operation_id: str
    handler: Callable[[ModelSnapshot, Any], Any]
    can_run_inline: bool = False
    """On a small model, the handler costs less than a thread handoff and runs on the event loop."""
    scans_titles: bool = False
    """The handler is linear in the item count, so on a large model it is a heavy request."""
    scans_users: bool = False
    """The handler reads every user, so it is a heavy request."""
    batch_hint: str = "send one request for each value"
    """The advice for a GET request that repeats a parameter."""

    def add_route(self, app: FastAPI, state: AppState) -> None:
        request_type: type[BaseRequest] = get_type_hints(self.handler)["request"]

        async def handle_request(http_request: Request) -> Response:
            return await self._dispatch_request(state, request_type, http_request)

        add_documented_route(
            app, self.method, self.path, self.operation_id, self.handler, handle_request
        )

    async def _dispatch_request(
        self, state: AppState, request_type: type[BaseRequest], http_request: Request
    ) -> Response:
        if self.method == "GET":
            request = parsing.parse_query(
                request_type, http_request.scope["query_string"], self.batch_hint
            )
        elif len(body := await parsing.read_body(http_request)) <= MAX_LIGHT_BODY_BYTES:
            request = parsing.parse_body(request_type, body)
        else:
            # Parsing a large body would block the event loop.
            return await state.heavy_executor.run(
                lambda: self._call_handler(state, parsing.parse_body(request_type, body))
            )
        is_small_model = state.reloader.snapshot.is_small
        is_heavy = self.scans_users or (self.scans_titles and not is_small_model)
        if is_heavy or request.row_count > _MAX_LIGHT_ROWS:
            return await state.heavy_executor.run(lambda: self._call_handler(state, request))
        if self.can_run_inline and is_small_model:
            return self._call_handler(state, request)
        return await state.light_executor.run(lambda: self._call_handler(state, request))

    def _call_handler(self, state: AppState, request: BaseRequest) -> Response:
        users, horizon = request.get_users(), getattr(request, "horizon", None)
        try:
            snapshot = state.reloader.snapshot.apply_pending_rows(
                None if self.scans_users else users, horizon
            )
            content = self.handler(snapshot, request)
        except (ValueError, TypeError) as error:  # The model raises these for invalid arguments.
            raise HTTPException(422, str(error)) from None
        snapshot.requested_horizons.add(horizon)
        if users:
            state.metrics.count_users(snapshot.user_ids, users)
        return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


class _UnboundRoute(APIRoute):
    """Passes the request to its endpoint without parameter binding, which `parsing` replaces."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def add_documented_route(
    app: FastAPI,
    method: str,
    path: str,
    operation_id: str,
    handler: Callable[..., Any],
    handle_request: Callable[[Request], Awaitable[Response]],
) -> None:
    """Route to `handle_request`, with the OpenAPI description of `handler`."""
    type_hints = get_type_hints(handler)
    app.router.add_api_route(
        path,
        handle_request,
        methods=[method],
        route_class_override=_UnboundRoute,
        name=operation_id,
        operation_id=operation_id,
        description=handler.__doc__,
        response_model=type_hints["return"],
        responses={"4XX": {"model": ErrorResponse}},
        openapi_extra=_describe_inputs(method, type_hints["request"].model_json_schema()),
    )


def _describe_inputs(method: str, request_schema: dict[str, Any]) -> dict[str, Any]:
    """Return the OpenAPI `requestBody` or `parameters` for a request's JSON schema."""
    request_schema = _inline_references(request_schema, request_schema.pop("$defs", {}))
    if method == "POST":
        content = {"application/json": {"schema": request_schema}}
        return {"requestBody": {"required": True, "content": content}}
    required_names = request_schema.get("required", ())
    return {
        "parameters": [
            {"name": name, "in": "query", "required": name in required_names, "schema": schema}
            for name, schema in request_schema["properties"].items()
        ]
    }


def _inline_references(node: Any, definitions: dict[str, Any]) -> Any:
    """Replace each "#/$defs/NAME", which would dangle inside an OpenAPI document."""
    if isinstance(node, list):
        return [_inline_references(child, definitions) for child in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inline_references(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inline_references(child, definitions) for key, child in node.items()}

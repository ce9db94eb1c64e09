"""Starts and stops the web server, and issues sign-in codes over gRPC."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import grpc

from tidemill_coordinator.web.auth import CODE_TTL_SECONDS, Authenticator
from tidemill_coordinator.web.options import WebOptions
from tidemill_proto.credentials import Token
from tidemill_proto.web_pb2 import LoginCode, LoginCodeRequest
from tidemill_proto.web_pb2_grpc import add_WebServicer_to_server

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from tidemill_coordinator.services.jobs_api import JobsApi
    from tidemill_coordinator.store import Store


@dataclass(frozen=True)
class _ServedCluster:
    authenticator: Authenticator
    jobs: JobsApi
    store: Store
    has_lease: Callable[[], bool]

    @cached_property
    def app(self) -> ASGIApp:
        from tidemill_coordinator.web.app import make_app

        return make_app(self.authenticator, self.jobs, self.store)


class WebService:
    def __init__(self, options: WebOptions) -> None:
        # Empty until the server starts.
        self.url = ""
        self._options = options
        self._cluster: _ServedCluster | None = None
        self._start_lock = asyncio.Lock()
        self._exit_stack = AsyncExitStack()

    @contextmanager
    def serve_cluster(
        self, token: Token, jobs: JobsApi, store: Store, has_lease: Callable[[], bool]
    ) -> Iterator[None]:
        """Serve the UI inside the block. Outside it, only the health endpoints work."""
        self._cluster = _ServedCluster(Authenticator(token), jobs, store, has_lease)
        try:
            yield
        finally:
            self._cluster = None

    def add_to_server(self, server: grpc.aio.Server) -> None:
        add_WebServicer_to_server(self, server)

    async def start(self) -> None:
        if self._options.address is not None:
            await self._ensure_serving()

    async def stop(self) -> None:
        await self._exit_stack.aclose()

    async def CreateLoginCode(
        self, request: LoginCodeRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> LoginCode:
        await self._ensure_serving()
        if self._cluster is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "This coordinator is not active.")
        code = self._cluster.authenticator.codes.issue_token(True)
        return LoginCode(url=self.url, code=code, valid_seconds=CODE_TTL_SECONDS)

    async def _ensure_serving(self) -> None:
        # A lazy import, for the start-up time of embedded clusters, which rarely serve the UI.
        from tidemill_coordinator.web.health import HealthRouter
        from tidemill_coordinator.web.http_server import serve_app

        async with self._start_lock:
            if not self.url:
                app = HealthRouter(
                    lambda: self._cluster.app if self._cluster else None,
                    lambda: self._cluster is not None and self._cluster.has_lease(),
                )
                self.url = await self._exit_stack.enter_async_context(serve_app(app, self._options))

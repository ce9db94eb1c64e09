"""The health endpoints, and the reply of a coordinator that is not active.

They need no token and no HTTPS, since they reveal only the coordinator's role.
"""

from collections.abc import Callable

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_NOT_ACTIVE_ERRORS = {
    "standby": "This coordinator is a standby. `tidemill ui` opens the active one.",
    "paused": "This coordinator cannot reach its database, so jobs are paused.",
}


class HealthRouter:
    def __init__(
        self, get_app: Callable[[], ASGIApp | None], has_lease: Callable[[], bool]
    ) -> None:
        """`get_app` returns the web UI, or None on a standby."""
        self._get_app = get_app
        self._has_lease = has_lease

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._get_app()
        role = "standby" if app is None else "active" if self._has_lease() else "paused"
        headers = {"Cache-Control": "no-store"}
        if scope["path"] == "/health":
            app = JSONResponse({"role": role}, 200, headers)
        elif scope["path"] == "/health/active":
            app = JSONResponse({"role": role}, 200 if role == "active" else 503, headers)
        elif app is None or role != "active":
            app = JSONResponse({"error": _NOT_ACTIVE_ERRORS[role]}, 503, headers)
        await app(scope, receive, send)

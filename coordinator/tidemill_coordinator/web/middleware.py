"""ASGI middleware: requires HTTPS or loopback, checks the bearer token, adds security headers.

The server sets no cookies and allows no CORS. Another site therefore has no ambient credentials,
and cannot read a response.
"""

import ipaddress

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tidemill_coordinator.web.auth import Authenticator

SIGN_IN_PATH = "/api/sign-in"

_PAGE_CSP = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types console-worker"
)
# A Web Worker uses the CSP of its own script. Only this one may call eval, and it has no DOM.
_WORKER_PATH = "/static/console/worker.js"
_WORKER_CSP = "default-src 'none'; script-src 'self' 'unsafe-eval'; connect-src 'self'"
_SECURITY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Cross-origin isolation also enables the SharedArrayBuffer that the console's worker waits on.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
_PLAIN_HTTP_ERROR = (
    "Tidemill serves plain HTTP only as localhost or 127.0.0.1. From another machine, use an "
    "SSH tunnel, or start the coordinator with --web-certificate.\n"
)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app = app
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = _WORKER_CSP if path == _WORKER_PATH else _PAGE_CSP
                cache_control = "no-cache" if _is_static(path) else "no-store"
                MutableHeaders(scope=message).update(
                    {
                        **_SECURITY_HEADERS,
                        "Content-Security-Policy": policy,
                        "Cache-Control": cache_control,
                    }
                )
            await send(message)

        await (self._check_request(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> Response | None:
        if request.scope["scheme"] != "https" and not _is_loopback(request.headers):
            return PlainTextResponse(_PLAIN_HTTP_ERROR, 403)
        path = request.scope["path"]
        # These routes check their own one-time token.
        has_own_check = path == SIGN_IN_PATH or path.startswith("/download/")
        bearer = get_bearer_token(request)
        if _is_static(path) or has_own_check or self._authenticator.is_authorized(bearer):
            return None
        error = self._authenticator.describe_rejection(bearer)
        return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})


def get_bearer_token(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return bearer if scheme.lower() == "bearer" else ""


def _is_static(path: str) -> bool:
    """Return whether `path` is a static asset. These contain no cluster data."""
    return path == "/" or path.startswith("/static/")


def _is_loopback(headers: Headers) -> bool:
    # Uses the Host header, because the peer address of a Docker-published port is never loopback.
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False

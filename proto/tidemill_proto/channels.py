"""gRPC channels and servers. Every RPC is authenticated, and TCP connections use TLS.

An address is `HOST:PORT` or `unix:PATH`.
"""

import hmac
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from tidemill_proto.credentials import CERTIFICATE_NAME, CredentialError, TlsIdentity, Token

MAX_MESSAGE_BYTES = 128 * 1024 * 1024
# gRPC is about three times as fast with messages of this size as with 64 KiB ones.
CHUNK_BYTES = 1024 * 1024

_KEEPALIVE_MS = 10_000
_COMMON_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", 2 * _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", 2 * _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
]
_CHANNEL_OPTIONS = [
    *_COMMON_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Otherwise a new channel would inherit another's dead connection.
    ("grpc.use_local_subchannel_pool", 1),
    # An error's details count as metadata.
    ("grpc.max_metadata_size", CHUNK_BYTES),
    ("grpc.absolute_max_metadata_size", CHUNK_BYTES),
    ("grpc.ssl_target_name_override", CERTIFICATE_NAME),
]
_SERVER_OPTIONS = [
    *_COMMON_OPTIONS,
    # Otherwise two servers could share a port, and each get half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2),
    ("grpc.keepalive_permit_without_calls", 1),
]


class ListenError(Exception):
    """A server cannot bind its address. The message includes advice for the user."""


def is_unix_address(address: str) -> bool:
    return address.startswith("unix:")


def open_channel(address: str, token: Token) -> grpc.Channel:
    """Return a channel to `address` that is pinned to the certificate of `token`."""
    return grpc.secure_channel(address, _make_channel_credentials(address, token), _CHANNEL_OPTIONS)


def open_aio_channel(address: str, token: Token) -> grpc.aio.Channel:
    return grpc.aio.secure_channel(
        address, _make_channel_credentials(address, token), _CHANNEL_OPTIONS
    )


def make_server(
    address: str,
    token: Token,
    identity: TlsIdentity | None,
    wait_until_active: Callable[[], Awaitable[bool]] | None = None,
) -> tuple[grpc.aio.Server, str]:
    """Return a server that is bound but not started, and its address with the actual port.

    All of its services reject RPCs without the secret of `token`. `identity` may be None for a
    `unix:` address. Each RPC first awaits `wait_until_active`, and fails if that returns False.
    """
    server = grpc.aio.server(
        interceptors=[_AuthInterceptor(token, wait_until_active)], options=_SERVER_OPTIONS
    )
    if is_unix_address(address):
        credentials = grpc.local_server_credentials(grpc.LocalConnectionType.UDS)
    else:
        assert identity is not None
        host, _ = _parse_listen_address(address)
        _add_health_service(server)
        credentials = grpc.ssl_server_credentials(
            [(identity.private_key, _to_pem(identity.certificate))]
        )
    try:
        bound_port = server.add_secure_port(address, credentials)
    except RuntimeError:
        raise _make_bind_error(address) from None
    return server, address if is_unix_address(address) else f"{host}:{bound_port}"


def reserve_address(address: str) -> tuple[socket.socket, str]:
    """Return a socket that is bound to `address` but refuses connections, and its actual port."""
    host, port = _parse_listen_address(address)
    reservation = socket.socket(socket.AF_INET6 if host.startswith("[") else socket.AF_INET)
    try:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((host.strip("[]"), port))
    except OSError:
        reservation.close()
        raise _make_bind_error(address) from None
    return reservation, f"{host}:{reservation.getsockname()[1]}"


def _parse_listen_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ListenError(
            f"Cannot listen on {address!r}. Expected HOST:PORT, as in 127.0.0.1:7070."
        )
    return host, int(port)


def _make_bind_error(address: str) -> ListenError:
    return ListenError(
        f"Cannot listen on {address}: it is in use, or not an address of this machine. "
        "Choose another with --listen."
    )


def describe_auth_error(error: grpc.RpcError, address: str) -> str | None:
    """Return a message for the user if `error` is an authentication failure, or else None."""
    advice = "Get the token again with `tidemill token --state DIR` on the coordinator's machine."
    if error.code() == grpc.StatusCode.UNAUTHENTICATED:
        return f"The coordinator at {address} does not accept this token. {advice}"
    if error.code() == grpc.StatusCode.UNAVAILABLE and "CERTIFICATE_VERIFY_FAILED" in (
        error.details() or ""
    ):
        return f"The server at {address} is not the coordinator that made this token. {advice}"
    return None


def _make_channel_credentials(address: str, token: Token) -> grpc.ChannelCredentials:
    if is_unix_address(address):
        transport = grpc.local_channel_credentials(grpc.LocalConnectionType.UDS)
    elif token.certificate:
        transport = grpc.ssl_channel_credentials(_to_pem(token.certificate))
    else:
        raise CredentialError(f"The token has no certificate, which TLS to {address} requires.")
    return grpc.composite_channel_credentials(
        transport, grpc.access_token_call_credentials(token.secret.hex())
    )


def _add_health_service(server: grpc.aio.Server) -> None:
    # Imported lazily: the embedded cluster has no health checks, and must start quickly.
    from grpc_health.v1 import health, health_pb2_grpc

    servicer = health.aio.HealthServicer()  # type: ignore[attr-defined]
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)


def _to_pem(certificate: bytes) -> bytes:
    return ssl.DER_cert_to_PEM_cert(certificate).encode()


class _AuthInterceptor(grpc.aio.ServerInterceptor):
    def __init__(
        self, token: Token, wait_until_active: Callable[[], Awaitable[bool]] | None
    ) -> None:
        self._wait_until_active = wait_until_active
        # External clients, such as health probes, send the full token instead of the secret.
        self._valid_headers = [
            f"Bearer {key}".encode() for key in (token.secret.hex(), token.encode())
        ]

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        header = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if any(hmac.compare_digest(str(header).encode(), key) for key in self._valid_headers):
            if self._wait_until_active and not await self._wait_until_active():
                return grpc.stream_stream_rpc_method_handler(_reject_inactive)
            return await continuation(handler_call_details)
        # A streaming handler matches every RPC type, and runs before any request is read.
        return grpc.stream_stream_rpc_method_handler(_reject_unauthenticated)


async def _reject_inactive(requests: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
    await context.abort(grpc.StatusCode.UNAVAILABLE, "this coordinator is no longer active")


async def _reject_unauthenticated(
    requests: object, context: grpc.aio.ServicerContext[Any, Any]
) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the call lacks this cluster's token")

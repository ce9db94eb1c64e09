"""A gRPC connection to the coordinator, with reconnection and error translation."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import grpc

from tidemill.validation import validate_address
from tidemill_core.errors import ClusterUnreachable, TidemillError, UsageError
from tidemill_core.retry import RetryPolicy, iterate_with_retry
from tidemill_proto.channels import describe_auth_error
from tidemill_proto.cluster_pb2 import ListWorkersRequest
from tidemill_proto.cluster_pb2_grpc import JobsStub
from tidemill_proto.credentials import DEFAULT_ADDRESS, CredentialError, find_token, split_addresses
from tidemill_proto.failover import FailoverChannel

CONNECT_TIMEOUT_SECONDS = 10
# Applies after the first successful call.
RECONNECT_TIMEOUT_SECONDS = 15 * 60

_RETRYABLE_STATUS_CODES = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}
_USAGE_STATUS_CODES = {
    grpc.StatusCode.ALREADY_EXISTS,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.OUT_OF_RANGE,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_reconnect_timeout: ContextVar[float] = ContextVar(
    "reconnect_timeout", default=RECONNECT_TIMEOUT_SECONDS
)


@contextmanager
def limit_reconnect_timeout(seconds: float) -> Iterator[None]:
    """Set the reconnect timeout for the calling thread only, since threads share a Connection."""
    with _reconnect_timeout.set(seconds):
        yield


class Connection:
    """The constructor raises ClusterUnreachable if the first call fails.

    It retries that call only for a list of addresses, and for as long as a takeover can take.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self.address = validate_address(
            address or os.environ.get("TIDEMILL_CLUSTER") or DEFAULT_ADDRESS
        )
        # Called once per disconnection, before the first retry.
        self.on_disconnect: Callable[[], object] = lambda: None
        # Several threads, such as a stream's driver and its monitor, see the same disconnection.
        self._is_disconnect_reported = False
        self._disconnect_lock = threading.Lock()
        try:
            self.token = find_token(self.address, token)
            self.channel = FailoverChannel(self.address, self.token)
        except CredentialError as error:
            raise ClusterUnreachable(str(error)) from None
        self.jobs = JobsStub(self.channel)
        try:
            has_standby = len(split_addresses(self.address)) > 1
            with limit_reconnect_timeout(CONNECT_TIMEOUT_SECONDS if has_standby else 0):
                list_workers = partial(self.jobs.ListWorkers, timeout=CONNECT_TIMEOUT_SECONDS)
                self.call(list_workers, ListWorkersRequest())
        except BaseException:
            self.close()
            raise

    @property
    def active_address(self) -> str:
        """The entry of `address` that calls currently go to."""
        return self.channel.monitor.active_address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    def call(self, method: Callable[..., Any], request: object) -> Any:
        """Return `method(request)`, retried after a disconnection. `method` must be idempotent."""
        [reply] = self.stream(lambda: [method(request)])
        return reply

    def stream(self, start_call: Callable[[], Any]) -> Iterator[Any]:
        """Yield the replies of `start_call()`, and call it again after a disconnection."""
        policy = RetryPolicy(
            retry_on=grpc.RpcError,
            retry_if=self._is_retryable,
            timeout_seconds=_reconnect_timeout.get(),
        )
        with self.translate_rpc_errors():
            for reply in iterate_with_retry(start_call, policy, self._notify_disconnect):
                self._is_disconnect_reported = False
                yield reply

    def _is_retryable(self, error: grpc.RpcError) -> bool:
        is_auth_error = bool(describe_auth_error(error, self.address))
        return error.code() in _RETRYABLE_STATUS_CODES and not is_auth_error

    def _notify_disconnect(self, error: grpc.RpcError, failure_count: int) -> None:
        with self._disconnect_lock:
            if failure_count == 1 and not self._is_disconnect_reported:
                self.on_disconnect()
                self._is_disconnect_reported = True

    @contextmanager
    def translate_rpc_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: grpc.RpcError) -> TidemillError:
        if auth_message := describe_auth_error(error, self.active_address):
            return ClusterUnreachable(auth_message)
        if error.code() in _USAGE_STATUS_CODES:
            return UsageError(error.details())
        if (
            error.code() in _RETRYABLE_STATUS_CODES
            or error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        ):
            message = (
                f"No coordinator answers at {self.address}. Check the address, and that "
                "`tidemill coordinator` is running and listens there."
            )
            if (
                len(split_addresses(self.address)) > 1
                or error.code() not in _RETRYABLE_STATUS_CODES
            ):
                message += " With --journal, it answers only while its database is up: see its log."
            return ClusterUnreachable(message)
        return TidemillError(f"The coordinator at {self.address} failed: {error.details()}")

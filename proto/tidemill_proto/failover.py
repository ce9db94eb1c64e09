"""Follows the active coordinator among a comma-separated list of addresses.

A call moves only when another coordinator is active, and never after a mere timeout. A suspended
coordinator that nobody replaces therefore keeps its workers.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import grpc

from tidemill_proto.channels import describe_auth_error, open_channel
from tidemill_proto.credentials import Token, split_addresses

_PROBE_INTERVAL_SECONDS = 0.2
_PROBE_TIMEOUT_SECONDS = 1.0
# In increasing order of preference. A rejected token is an error that the user should see.
_UNAVAILABLE, _REJECTS_TOKEN, _ACTIVE = range(3)


class CoordinatorMonitor:
    """Probes the other addresses in a thread, and calls `on_change` there after a takeover."""

    def __init__(self, addresses: str, token: Token, on_change: Callable[[], object]) -> None:
        self._addresses = split_addresses(addresses)
        self.active_address = self._addresses[0]
        self._token = token
        self._on_change = on_change
        self._channels: dict[str, grpc.Channel] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="coordinator-monitor", daemon=True)

    def start(self) -> None:
        if len(self._addresses) > 1:
            self._channels = {
                address: open_channel(address, self._token) for address in self._addresses
            }
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        for channel in self._channels.values():
            channel.close()
        if self._channels:
            self._thread.join()

    def _run(self) -> None:
        try:
            while True:
                self._check_for_takeover()
                if self._closed.wait(_PROBE_INTERVAL_SECONDS):
                    return
        except ValueError:
            # gRPC's error for a call on a closed channel.
            if not self._closed.is_set():
                raise

    def _check_for_takeover(self) -> None:
        # The active coordinator is not probed routinely, since it may have thousands of workers.
        others = [address for address in self._addresses if address != self.active_address]
        state, address = max(zip(self._probe(others), others, strict=True))
        # Two addresses can lead to the same coordinator.
        if state > _UNAVAILABLE and state > self._probe([self.active_address])[0]:
            self.active_address = address
            self._on_change()

    def _probe(self, addresses: Sequence[str]) -> list[int]:
        """Only a coordinator with a valid lease answers a health check."""
        methods: list[Any] = [
            self._channels[address].unary_unary("/grpc.health.v1.Health/Check")
            for address in addresses
        ]
        calls = [method.future(b"", timeout=_PROBE_TIMEOUT_SECONDS) for method in methods]
        return [
            _ACTIVE
            if call.code() == grpc.StatusCode.OK
            else _REJECTS_TOKEN
            if describe_auth_error(call, "")
            else _UNAVAILABLE
            for call in calls
        ]


class FailoverChannel(grpc.Channel):
    """A channel to the active coordinator. A takeover fails its pending calls with CANCELLED."""

    def __init__(self, addresses: str, token: Token) -> None:
        self._token = token
        self.monitor = CoordinatorMonitor(addresses, token, self._replace_channel)
        self.current = open_channel(self.monitor.active_address, token)
        self.monitor.start()

    def _replace_channel(self) -> None:
        previous = self.current
        self.current = open_channel(self.monitor.active_address, self._token)
        previous.close()

    def unary_unary(self, *arguments: Any, **options: Any) -> Any:
        return _FailoverMethod(self, lambda channel: channel.unary_unary(*arguments, **options))

    def unary_stream(self, *arguments: Any, **options: Any) -> Any:
        return _FailoverMethod(self, lambda channel: channel.unary_stream(*arguments, **options))

    def stream_unary(self, *arguments: Any, **options: Any) -> Any:
        return _FailoverMethod(self, lambda channel: channel.stream_unary(*arguments, **options))

    def stream_stream(self, *arguments: Any, **options: Any) -> Any:
        return _FailoverMethod(self, lambda channel: channel.stream_stream(*arguments, **options))

    def subscribe(self, *arguments: Any, **options: Any) -> None:
        self.current.subscribe(*arguments, **options)

    def unsubscribe(self, callback: Any) -> None:
        self.current.unsubscribe(callback)

    def close(self) -> None:
        self.monitor.close()
        self.current.close()

    def __enter__(self) -> FailoverChannel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _FailoverMethod:
    """A stub's method, which is bound to the current channel at each call."""

    def __init__(self, owner: FailoverChannel, bind: Callable[[grpc.Channel], Any]) -> None:
        self._owner = owner
        self._bind = bind

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._start_call(lambda method: method(*arguments, **options))

    def future(self, *arguments: Any, **options: Any) -> Any:
        return self._start_call(lambda method: method.future(*arguments, **options))

    def _start_call(self, invoke: Callable[[Any], Any]) -> Any:
        while True:
            channel = self._owner.current
            try:
                return invoke(self._bind(channel))
            except ValueError:
                # A takeover may have closed `channel` just before the call.
                if channel is self._owner.current:
                    raise

"""The worker's gRPC stubs for its coordinators, of which it uses the active one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tidemill_proto.channels import open_aio_channel
from tidemill_proto.cluster_pb2_grpc import WorkersStub
from tidemill_proto.credentials import Token, split_addresses
from tidemill_proto.failover import CoordinatorMonitor


class CoordinatorStubs:
    def __init__(self, addresses: str, token: Token) -> None:
        self._channels = {
            address: open_aio_channel(address, token) for address in split_addresses(addresses)
        }
        self._addresses_by_scope: dict[asyncio.Timeout, str] = {}
        loop = asyncio.get_running_loop()
        self.monitor = CoordinatorMonitor(
            addresses, token, lambda: loop.call_soon_threadsafe(self._cancel_stale_scopes)
        )
        self.monitor.start()

    @asynccontextmanager
    async def use_active(self) -> AsyncIterator[WorkersStub]:
        """Yield the active coordinator's stub. A takeover ends the block with ConnectionError."""
        address = self.monitor.active_address
        try:
            async with asyncio.timeout(None) as scope:
                self._addresses_by_scope[scope] = address
                try:
                    yield WorkersStub(self._channels[address])
                finally:
                    del self._addresses_by_scope[scope]
        except TimeoutError:
            if not scope.expired():
                raise
            raise ConnectionError(f"{self.monitor.active_address} has taken over") from None

    def _cancel_stale_scopes(self) -> None:
        for scope, address in self._addresses_by_scope.items():
            if address != self.monitor.active_address and not scope.expired():
                scope.reschedule(0)

    async def close(self) -> None:
        self.monitor.close()
        for channel in self._channels.values():
            await channel.close()

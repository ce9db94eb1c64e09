"""Resolves a worker's listen address and the address that it advertises to other workers."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import ip_address

from tidemill_proto.channels import is_unix_address
from tidemill_proto.credentials import split_addresses

_WILDCARD_HOSTS = ("0.0.0.0", "[::]")


async def get_local_host(coordinator_address: str) -> str:
    """Return this host's IP address on the route to `coordinator_address`, or raise OSError.

    For a list of addresses, use the first that has a route.
    """
    *earlier_addresses, last_address = split_addresses(coordinator_address)
    for address in earlier_addresses:
        with suppress(OSError):
            return await _find_source_address(address)
    return await _find_source_address(last_address)


async def _find_source_address(coordinator_address: str) -> str:
    if is_unix_address(coordinator_address):
        return "127.0.0.1"
    host, _, port = coordinator_address.rpartition(":")
    address_infos = await asyncio.get_running_loop().getaddrinfo(
        host.strip("[]"), port, type=socket.SOCK_DGRAM
    )
    family, socket_type, _, _, destination = min(
        address_infos, key=lambda entry: entry[0] != socket.AF_INET
    )
    # Connecting a datagram socket only looks up the route. Nothing is sent.
    with socket.socket(family, socket_type) as probe:
        probe.connect(destination)
        local_host: str = probe.getsockname()[0]
    return f"[{local_host}]" if ip_address(local_host).version == 6 else local_host


async def get_advertised_address(
    listen_address: str, advertise: str | None, coordinator_address: str
) -> tuple[str, list[str]]:
    """Return the address that other workers fetch from, and this host's names and addresses."""
    if is_unix_address(listen_address):
        return listen_address, [socket.gethostname()]
    host, _, port = listen_address.rpartition(":")
    if host in _WILDCARD_HOSTS:
        host = await get_local_host(coordinator_address)
    if advertise is None:
        host_names = [socket.gethostname(), host]
    else:
        advertised_host, _, forwarded_port = advertise.rpartition(":")
        if advertised_host and forwarded_port.isdecimal():
            advertise, port = advertised_host, forwarded_port
        host_names = [advertise, socket.gethostname(), host]
    return f"{advertise or host}:{port}", list(
        dict.fromkeys(name.strip("[]") for name in host_names)
    )

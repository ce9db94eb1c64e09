"""Validation of the cluster options that the commands and `tm.connect` share."""

import re

from tidemill_core.errors import UsageError
from tidemill_core.sizes import KB, TB, format_size, parse_size

MAX_SLOTS = 1024
MIN_MEMORY_BYTES = 16 * KB

_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")


def validate_address(address: str) -> str:
    """Return `address`, which is one address or a comma-separated list."""
    from tidemill_proto.credentials import split_addresses

    for entry in split_addresses(address):
        match = _HOST_AND_PORT.fullmatch(entry)
        if not address.startswith("unix:") and (match is None or not 0 < int(match[1]) < 2**16):
            raise UsageError(
                f"Invalid cluster address {entry!r}. Write it as HOST:PORT, like 127.0.0.1:7070."
            )
    return address


def validate_slots(slots: int | None) -> int | None:
    if slots is not None and not 1 <= slots <= MAX_SLOTS:
        raise UsageError(f"The slot count must be from 1 to {MAX_SLOTS:,}, not {slots}.")
    return slots


def parse_slot_memory(memory: str | int | None) -> int | None:
    """Return `memory` in bytes, or None if it is None."""
    if memory is None:
        return None
    memory_bytes = parse_size(memory)
    if not MIN_MEMORY_BYTES <= memory_bytes <= TB:
        raise UsageError(
            f"The memory per slot must be from {format_size(MIN_MEMORY_BYTES)} to 1 TB, not "
            f"{format_size(memory_bytes)}. Include the unit, like 512MB."
        )
    return memory_bytes

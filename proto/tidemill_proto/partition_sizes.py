"""A map output's partition sizes, packed for `Success` as little-endian 64-bit integers.

Read as one big integer, a size vector is added to another in a single operation. Adding a list for
each report would take a quarter of the coordinator's time in a large job.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache

_SIZE_BYTES = 8


def pack_sizes(sizes: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(sizes)}Q", *sizes)


def to_vector(packed: bytes) -> int:
    return int.from_bytes(packed, "little")


def pack_vector(vector: int) -> bytes:
    return vector.to_bytes(-(-vector.bit_length() // 8), "little")


def sum_sizes(vector: int) -> int:
    # The digit sum in base 2**64: each power of the base equals 1 modulo (base - 1).
    # Adding the two halves keeps that sum, and is several times as fast as a long division.
    while (shift := vector.bit_length() // 128 * 64) > 1024:
        vector = (vector >> shift) + (vector & _get_mask(shift))
    return vector % ((1 << 8 * _SIZE_BYTES) - 1)


@lru_cache(maxsize=64)
def _get_mask(bit_count: int) -> int:
    return (1 << bit_count) - 1


def unpack_sizes(vector: int) -> tuple[int, ...]:
    """Return the sizes in `vector`, without trailing zeros."""
    count = -(-vector.bit_length() // (8 * _SIZE_BYTES))
    return struct.unpack(f"<{count}Q", vector.to_bytes(count * _SIZE_BYTES, "little"))

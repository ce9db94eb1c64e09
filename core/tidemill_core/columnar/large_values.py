"""Out-of-line storage for very large values, which Polars would copy in every operation.

While an attempt runs, such a value is a file in its spill directory, named after its digest. A
column has a reference instead: a short pickle that loads the file. `block_io` copies the file into
and out of each block that has its reference.
"""

import hashlib
import pickle
import tempfile
from collections.abc import Buffer, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.pickled_value import PickledValue
from tidemill_core.columnar.union_columns import PICKLE
from tidemill_core.sizes import MB

MIN_LENGTH = 8 * MB
CHUNK_LENGTH = MB
DIGEST_BYTES = hashlib.sha256().digest_size
_TEXT, _BYTES, _PICKLE = b"t", b"b", b"p"
_KIND_BY_TYPE = {str: _TEXT, bytes: _BYTES, PickledValue: _PICKLE}
# A pickle of the call `load_value(kind + digest)`. `pickle.dumps` never writes this prefix.
_REFERENCE_PREFIX = b"%s%s\nload_value\n%s%c" % (
    pickle.GLOBAL,
    __name__.encode(),
    pickle.SHORT_BINBYTES,
    1 + DIGEST_BYTES,
)
_REFERENCE_SUFFIX = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP


@dataclass
class _Store:
    directory: Path
    size_by_digest: dict[bytes, int] = field(default_factory=dict)


# The last one is that of the current attempt. A test runner may nest attempts.
_stores: list[_Store] = []


@contextmanager
def open_store(directory: Path) -> Iterator[None]:
    """Store large values in `directory`. Outside of this block, they stay in their columns."""
    _stores.append(_Store(directory))
    try:
        yield
    finally:
        _stores.pop()


def has_large_item(items: Sequence[Any]) -> bool:
    """Check the first and the last item. Readers start a batch at one, and collectors end it."""
    return len(items) > 0 and (_is_large(items[0]) or _is_large(items[-1]))


def replace_by_references(items: Sequence[Any]) -> Sequence[Any]:
    return [_store_value(item) if _stores and _is_large(item) else item for item in items]


def load_value(kind_and_digest: bytes) -> Any:
    kind, data = kind_and_digest[:1], get_path(kind_and_digest[1:]).read_bytes()
    if kind == _TEXT:
        return data.decode(errors="surrogatepass")
    return data if kind == _BYTES else pickle.loads(data)


def get_path(digest: bytes) -> Path:
    return _stores[-1].directory / f"value-{digest.hex()}"


def is_stored(digest: bytes) -> bool:
    return digest in _stores[-1].size_by_digest


def store_chunks(chunks: Iterable[Buffer]) -> bytes:
    """Store the concatenation of `chunks`, and return its digest."""
    hasher = hashlib.sha256()
    with tempfile.NamedTemporaryFile(dir=_stores[-1].directory, delete=False) as file:
        for chunk in chunks:
            hasher.update(chunk)
            file.write(chunk)
        size = file.tell()
    digest = hasher.digest()
    Path(file.name).replace(get_path(digest))
    _stores[-1].size_by_digest[digest] = size
    return digest


def iter_references(frame: pl.DataFrame) -> Iterator[tuple[int, bytes, int]]:
    """Yield the row, the digest and the size of each value that `frame` has out of line."""
    if not _stores or not (size_by_digest := _stores[-1].size_by_digest):
        return
    for name in frame.columns:
        if name.endswith(f".{PICKLE}"):
            column = frame.get_column(name)
            is_reference = column.bin.starts_with(_REFERENCE_PREFIX).fill_null(False)
            for row in np.flatnonzero(is_reference.to_numpy()).tolist():
                digest = column[row][len(_REFERENCE_PREFIX) + 1 :][:DIGEST_BYTES]
                yield row, digest, size_by_digest[digest]


def _is_large(item: Any) -> bool:
    return type(item) in _KIND_BY_TYPE and len(item) >= MIN_LENGTH


def _store_value(item: str | bytes) -> PickledValue:
    if isinstance(item, str):
        digest = store_chunks(
            item[start : start + CHUNK_LENGTH].encode(errors="surrogatepass")
            for start in range(0, len(item), CHUNK_LENGTH)
        )
    else:
        digest = store_chunks([item])
    return PickledValue(_REFERENCE_PREFIX + _KIND_BY_TYPE[type(item)] + digest + _REFERENCE_SUFFIX)

"""Validates text encodings, and detects binary or UTF-16 files by their magic bytes."""

import codecs
import re
from functools import cache

from tidemill_core.errors import InputError, UsageError

UTF_8 = "utf-8"
_STATEFUL_ENCODINGS = ("iso2022", "utf-7", "hz", "unicode-escape", "raw-unicode-escape")
# In the encodings of East Asia, no byte below this occurs inside a multibyte character.
_MIN_TRAIL_BYTE = 0x30


def check_encoding(encoding: str, errors: str) -> None:
    try:
        "".encode(encoding)
    except LookupError, TypeError:
        raise UsageError(
            f"Unknown text encoding {encoding!r}. "
            'Common ones are "utf-8", "cp1252", "latin-1" and "utf-16".'
        ) from None
    try:
        codecs.lookup_error(errors)
    except LookupError, TypeError:
        raise UsageError(
            f"errors={errors!r} is not known. "
            'Use "strict", "replace", "ignore", "backslashreplace" or "surrogateescape".'
        ) from None


@cache
def normalize_encoding(encoding: str) -> str:
    return codecs.lookup(encoding).name.removesuffix("-sig")


@cache
def is_byte_splittable(encoding: str, special_characters: str = "") -> bool:
    """Return whether line breaks and `special_characters` can be found in undecoded bytes."""
    name = normalize_encoding(encoding)
    if name.startswith(_STATEFUL_ENCODINGS) or '\r\n",'.encode(name) != b'\r\n",':
        return False
    is_multibyte = hasattr(codecs.getincrementaldecoder(name), "codec")
    return not is_multibyte or all(
        ord(character) < _MIN_TRAIL_BYTE for character in special_characters
    )


HEAD_BYTES = 512
_ADVICE = "The suffix selects the codec, so rename it to end with"
_ADVICE_BY_SIGNATURE = {
    rb"\x1f\x8b\x08": f"is compressed with gzip. {_ADVICE} .gz",
    rb"BZh[1-9]1AY&SY": f"is compressed with bzip2. {_ADVICE} .bz2",
    rb"\xfd7zXZ\x00": f"is compressed with xz. {_ADVICE} .xz",
    rb"\x28\xb5\x2f\xfd": f"is compressed with zstd. {_ADVICE} .zst",
    rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18": f"is compressed with lz4. {_ADVICE} .lz4",
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00": f"is compressed with Snappy. {_ADVICE} .snappy",
    rb"PK\x03\x04": "is a zip archive or a workbook. Unpack it, or save it as CSV",
    rb"PAR1\x15": "is Parquet. Read it with tm.Parquet()",
    rb"\x00tidemill-pickle": "has pickled pairs. Read it with tm.Pickle()",
    rb"SEQ\x06": "is a SequenceFile. Read it with tm.SequenceFile()",
}
_SIGNATURE = re.compile(b"|".join(b"(%b)" % each for each in _ADVICE_BY_SIGNATURE))
_UTF_32 = re.compile(rb"(?P<le>(?:[^\0]\0\0\0){3})|(?:\0\0\0[^\0]){3}")


def check_is_text(name: str, head: bytes, errors: str, special_characters: str = "") -> None:
    """Raise InputError if `head` is not text. It may contain `special_characters`, even NUL."""
    if errors == "surrogateescape":
        return
    head = head[:HEAD_BYTES]
    if found := _SIGNATURE.match(head):
        advice = list(_ADVICE_BY_SIGNATURE.values())[(found.lastindex or 1) - 1]
        raise InputError(f"{name} is not text: it {advice}.", file=name)
    if (
        b"\0" in head
        and "\0" not in special_characters
        and (encoding := _detect_wide_encoding(head))
    ):
        raise InputError(
            f"{name} has NUL bytes where {encoding[:6].upper()} text has them. Pass "
            f'encoding="{encoding}", or errors="surrogateescape" to read its raw bytes.',
            file=name,
        )


def _detect_wide_encoding(head: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 variant that the NUL bytes in `head` indicate, or None."""
    if found := _UTF_32.match(head):
        return "utf-32-le" if found["le"] else "utf-32-be"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if (even and odd) or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return None
    # A block of lines ends at the LF, before the NUL that follows it.
    body = head.removesuffix(b"\n") if odd else head
    has_wide_lines = 0 < body.count(b"\n") == body.count(b"\n\0" if odd else b"\0\n")
    if has_wide_lines or even + odd >= max(len(head) // 3, 2):
        return "utf-16-le" if odd else "utf-16-be"
    return None


def make_decode_error(
    name: str, encoding: str, error: UnicodeDecodeError, offset: int, record: object = None
) -> InputError:
    advice = 'Pass its encoding=, such as "cp1252" or "utf-16"'
    if error.start == error.end - 2 == offset == 0 and "BOM" in error.reason:
        advice = 'It has no BOM, so pass the byte order, as in encoding="utf-16-le"'
    return InputError(
        f"{name} is not {encoding.upper()} text at byte {offset:,} "
        f"({error.object[error.start : error.end][:4].hex(' ')}: {error.reason}). "
        f'{advice}, or errors="replace" to replace undecodable bytes.',
        file=name,
        position=offset,
        record=record,
    )

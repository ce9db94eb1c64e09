"""`json.loads` by way of msgspec, which is about three times as fast."""

import json
from typing import Any

import msgspec

decode_document = msgspec.json.Decoder().decode


def load_json(text: Any) -> Any:
    if type(text) is str:
        try:
            return decode_document(text)
        except msgspec.DecodeError, ValueError, RecursionError:
            pass  # msgspec rejects NaN, Infinity and lone surrogates, and has other messages.
    return json.loads(text)

"""Decodes a block of one partition's messages into a batch."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from confluent_kafka import Message

from tidemill_core.columnar.batches import Batch
from tidemill_core.continuous.kafka.format import Kafka
from tidemill_core.errors import InputError
from tidemill_core.formats.json_lines.batches import BlockDecoder
from tidemill_core.formats.text.encoding import UTF_8
from tidemill_core.formats.text.line_splitter import TextBlock
from tidemill_core.formats.text.reader import LineBatch
from tidemill_core.vectorizer.columns import VectorSource
from tidemill_core.vectorizer.conversion import from_objects
from tidemill_core.vectorizer.vectors import Vector

_DECODE_ERRORS = (ValueError, RecursionError)
_JSON_DECODER = msgspec.json.Decoder()


def _decode_json(data: bytes) -> Any:
    try:
        return _JSON_DECODER.decode(data)
    except msgspec.DecodeError:
        # NaN, Infinity and lone surrogates, which tm.JsonLines accepts too.
        return json.loads(data.decode(), strict=False)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "bytes": bytes,
    "text": bytes.decode,
    "json": _decode_json,
}


def _decode_fields(fields: list[Any], encoding: str) -> list[Any]:
    decode = _DECODERS[encoding]
    if None in fields:
        return [field if field is None else decode(field) for field in fields]
    return list(map(decode, fields))


def _format_position(message: Message) -> str:
    return f"partition {message.partition()}, offset {message.offset()}"


class MessageBatch(VectorSource):
    """`values` is a list, or a batch of JSON objects that may have decoded only some fields."""

    def __init__(self, messages: list[Message], keys: list[Any], values: list[Any] | Batch) -> None:
        self._messages, self._keys, self._values = messages, keys, values

    def __len__(self) -> int:
        return len(self._messages)

    def keys(self) -> Sequence[Any]:
        return self._keys

    def values(self) -> Sequence[Any]:
        return self._values if isinstance(self._values, list) else self._values.values()

    def get_position(self, index: int) -> str:
        return _format_position(self._messages[index])

    def get_value_vector(self, field_names: tuple[str, ...]) -> Vector:
        if isinstance(self._values, VectorSource):
            return self._values.get_value_vector(field_names)
        return from_objects(self.values())


class MessageDecoder:
    def __init__(self, options: Kafka, reject: Callable[[InputError], None]) -> None:
        self._options = options
        self._reject = reject
        self._json_decoder = BlockDecoder()

    def decode_block(self, messages: list[Message]) -> Batch:
        with suppress(*_DECODE_ERRORS):
            return self._decode_valid_block(messages)
        return self._decode_valid_block(list(filter(self._check_message, messages)))

    def _decode_valid_block(self, messages: list[Message]) -> Batch:
        options = self._options
        keys = _decode_fields(list(map(Message.key, messages)), options.keys)
        fields = list(map(Message.value, messages))
        is_json = options.values == "json" and not options.metadata
        if is_json and (objects := self._decode_json_objects(fields)):
            return MessageBatch(messages, keys, objects)
        values = _decode_fields(fields, options.values)
        if options.metadata:
            values = list(map(_add_metadata, messages, values, strict=True))
        return MessageBatch(messages, keys, values)

    def _decode_json_objects(self, fields: list[Any]) -> Batch | None:
        """Decode `fields` as JSON Lines, with projection pushdown, if each is a one-line object."""
        if not fields or not all(fields):
            return None
        data = b"\n".join([*fields, b""])
        lines = LineBatch(TextBlock(data, 0, UTF_8, "strict"), text=data.decode())
        return self._json_decoder.decode_block(lines) if len(lines) == len(fields) else None

    def _check_message(self, message: Message) -> bool:
        """Return whether `message` can be decoded, and reject it if not."""
        options = self._options
        for name, encoding, field in [
            ("key", options.keys, message.key()),
            ("value", options.values, message.value()),
        ]:
            try:
                _decode_fields([field], encoding)
            except _DECODE_ERRORS as error:
                position = _format_position(message)
                expected = "JSON" if encoding == "json" else "UTF-8"
                text = (
                    f"{options.display_name}, {position}: the {name} is not {expected} ({error}). "
                    f'Pass {name}s="bytes" and decode it in a function, or run with '
                    "--skip-bad-records."
                )
                file = options.display_name
                self._reject(InputError(text, file=file, position=position, record=field))
                return False
        return True


def _add_metadata(message: Message, value: object) -> dict[str, Any]:
    return {
        "value": value,
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1] / 1000,
        "headers": dict(message.headers() or ()),
    }

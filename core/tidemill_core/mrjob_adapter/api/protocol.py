"""`mrjob.protocol`: conversions between a pair and a line of bytes with no terminator."""

import ast
import json
import pickle
from abc import ABC, abstractmethod
from typing import Any

from tidemill_core.errors import ContractError
from tidemill_core.mrjob_adapter.api.py2 import to_unicode
from tidemill_core.runtime.task_context import format_short_repr

# The default of Python 3.8 to 3.13, so that lines equal those that mrjob wrote.
_PICKLE_VERSION = 4


def dump_json(item: object) -> str:
    try:
        return json.dumps(item)
    except (TypeError, ValueError) as error:
        raise ContractError(
            f"A step emitted {format_short_repr(item)}, which JSON cannot encode: {error}. Convert "
            "it, as with list() or str(), or set INTERNAL_PROTOCOL or OUTPUT_PROTOCOL."
        ) from None


def _make_type_error(protocol: object, item: object, expected: str) -> ContractError:
    return ContractError(
        f"A step emitted {format_short_repr(item)}, but {type(protocol).__name__} writes only "
        f"{expected}."
    )


class _Serializer(ABC):
    @abstractmethod
    def _loads(self, data: bytes) -> Any: ...

    @abstractmethod
    def _dumps(self, item: Any) -> bytes: ...


class _PairProtocol(_Serializer):
    def read(self, line: bytes) -> tuple[Any, Any]:
        key, value = line.split(b"\t", 1)
        return self._loads(key), self._loads(value)

    def write(self, key: Any, value: Any) -> bytes:
        return b"%b\t%b" % (self._dumps(key), self._dumps(value))


class _ValueProtocol(_Serializer):
    def read(self, line: bytes) -> tuple[Any, Any]:
        return None, self._loads(line)

    def write(self, key: Any, value: Any) -> bytes:
        return self._dumps(value)


class _OptionalValueProtocol(_Serializer):
    """A line with no tab has the value None, and a field that is None is not written."""

    def read(self, line: bytes) -> tuple[Any, Any]:
        key, tab, value = self._loads(line).partition(self._loads(b"\t"))
        return key, value if tab else None

    def write(self, key: Any, value: Any) -> bytes:
        return b"\t".join([self._dumps(field) for field in (key, value) if field is not None])


class _Json(_Serializer):
    def _loads(self, data: bytes) -> Any:
        return json.loads(data.decode())

    def _dumps(self, item: Any) -> bytes:
        return dump_json(item).encode()


class _Pickle(_Serializer):
    def _loads(self, data: bytes) -> Any:
        return pickle.loads(data.decode("unicode_escape").encode("latin-1"))

    def _dumps(self, item: Any) -> bytes:
        return pickle.dumps(item, _PICKLE_VERSION).decode("latin-1").encode("unicode_escape")


class _Repr(_Serializer):
    def _loads(self, data: bytes) -> Any:
        return ast.literal_eval(data.decode())

    def _dumps(self, item: Any) -> bytes:
        return repr(item).encode()


class _Text(_Serializer):
    def _loads(self, data: bytes) -> str:
        return to_unicode(data)

    def _dumps(self, item: str) -> bytes:
        try:
            return item.encode()
        except AttributeError, UnicodeEncodeError:
            raise _make_type_error(self, item, "valid text, such as str(value)") from None


class _Bytes(_Serializer):
    def _loads(self, data: bytes) -> bytes:
        return data

    def _dumps(self, item: object) -> bytes:
        if not isinstance(item, bytes):
            raise _make_type_error(self, item, "bytes")
        return item


class JSONProtocol(_Json, _PairProtocol): ...


class JSONValueProtocol(_Json, _ValueProtocol): ...


class PickleProtocol(_Pickle, _PairProtocol): ...


class PickleValueProtocol(_Pickle, _ValueProtocol): ...


class ReprProtocol(_Repr, _PairProtocol): ...


class ReprValueProtocol(_Repr, _ValueProtocol): ...


class TextProtocol(_Text, _OptionalValueProtocol): ...


class TextValueProtocol(_Text, _ValueProtocol): ...


class BytesProtocol(_Bytes, _OptionalValueProtocol): ...


class BytesValueProtocol(_Bytes, _ValueProtocol): ...


RawProtocol = TextProtocol
RawValueProtocol = TextValueProtocol
StandardJSONProtocol = SimpleJSONProtocol = RapidJSONProtocol = UltraJSONProtocol = JSONProtocol
StandardJSONValueProtocol = SimpleJSONValueProtocol = JSONValueProtocol
RapidJSONValueProtocol = UltraJSONValueProtocol = JSONValueProtocol

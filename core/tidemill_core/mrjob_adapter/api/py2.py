"""`mrjob.py2`: the names with which jobs supported both Python 2 and 3."""

from urllib.parse import urlparse

__all__ = ["PY2", "integer_types", "string_types", "to_unicode", "urlparse"]

PY2 = False
integer_types = (int,)
string_types = (str,)


def to_unicode(text: str | bytes) -> str:
    """Decode `text` as UTF-8, or as Latin-1 if it is not valid UTF-8."""
    if isinstance(text, str):
        return text
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("latin-1")

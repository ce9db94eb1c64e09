"""Library functions on text that are trivial for most rows. Python computes the other rows."""

import html
import unicodedata
import urllib.parse
from typing import Any

from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.unicode import get_ascii_mask
from tidemill_core.vectorizer.vectors import Strings

_ESCAPES_BY_FUNCTION: dict[Any, list[str]] = {
    html.unescape: ["&"],
    urllib.parse.unquote: ["%"],
    urllib.parse.unquote_plus: ["%", "+"],
}


@kernel(unicodedata.normalize)
def normalize_ascii(form: str, text: Strings, /) -> Result:
    return Guarded(text, get_ascii_mask(text)) if form in ("NFC", "NFD", "NFKC", "NFKD") else None


@kernel(*_ESCAPES_BY_FUNCTION)
def skip_unescaped(function: Any, text: Strings, /) -> Result:
    is_escaped = text.series.str.contains_any(_ESCAPES_BY_FUNCTION[function]).to_numpy()
    # Otherwise, calling the function for each distinct value is faster.
    return Guarded(text, ~is_escaped) if is_escaped.mean() < 0.5 else None

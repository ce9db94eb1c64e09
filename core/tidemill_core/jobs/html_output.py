"""HTML for the notebook display of results, plans and reports. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape


def wrap_html(html: str) -> str:
    # Without these classes, Jupyter typesets the text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(_format_element("th", heading) for heading in headings)
    body = "".join(f"<tr>{''.join(_format_element('td', c) for c in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def format_paragraph(text: str) -> str:
    return _format_element("p", text)


def format_preformatted(text: str) -> str:
    return _format_element("pre", text)


def _format_element(tag: str, text: str) -> str:
    printable = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return f'<{tag} style="text-align: left; white-space: pre-wrap">{escape(printable)}</{tag}>'

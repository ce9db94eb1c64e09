"""Progress bars in a notebook. They are plain HTML, so they need no widget extension."""

import sys
import time
from html import escape
from typing import TYPE_CHECKING, Any, Self

from tidemill.display.progress import (
    MAX_BARS,
    RateEstimator,
    StageProgress,
    format_loop_round,
    format_progress,
    iter_stage_progress,
    list_footer_lines,
)
from tidemill.display.stream_progress import format_stream_table
from tidemill.text_format import format_duration
from tidemill.web_links import remove_login_code
from tidemill_core.jobs.html_output import format_preformatted, wrap_html

if TYPE_CHECKING:
    from tidemill.reports import JobReport

# Jupyter drops the output of a kernel that sends too many messages.
MIN_UPDATE_SECONDS = 0.1


def is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookDisplay:
    def __init__(self) -> None:
        self._rate_estimator = RateEstimator()
        self._rows_by_key: dict[str, str] = {}
        self._header = ""
        self._state = ""
        self._footer = ""
        self._link = ""
        self._handle: Any = None
        self._updated_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *details: object) -> None:
        if exception_type is KeyboardInterrupt:
            self._state, self._footer = ": interrupted", ""
        # The saved notebook must not keep a sign-in code.
        self._link = remove_login_code(self._link)
        if self._handle is not None:
            self._render()

    def show_link(self, link: str) -> None:
        self._link = link

    def show_report(self, report: JobReport) -> None:
        self._header = f"<b>{escape(report.title)}</b>"
        details = [report.state, format_loop_round(report), format_duration(report.seconds)]
        self._state = f": {', '.join(filter(None, details))}"
        self._footer = "<br>".join(map(escape, list_footer_lines(report)))
        if report.stream:
            self._footer += format_preformatted("\n".join(format_stream_table(report.stream)))
        for progress in iter_stage_progress(report):
            self._update_row(progress)
        self._render()

    def show_progress(self, progress: StageProgress) -> None:
        self._update_row(progress)
        if time.monotonic() - self._updated_at >= MIN_UPDATE_SECONDS:
            self._render()

    def _update_row(self, progress: StageProgress) -> None:
        details = format_progress(progress, *self._rate_estimator.add_sample(progress))
        self._rows_by_key[progress.key] = (
            f"<tr><td>{escape(progress.label)}</td>"
            f'<td><progress value="{progress.fraction:.3f}" max="1"></progress></td>'
            f'<td style="text-align: left">{escape(details)}</td></tr>'
        )

    def _render(self) -> None:
        link = f' <a href="{escape(self._link)}" target="_blank" rel="noopener">Job page</a>'
        rows = "".join(list(self._rows_by_key.values())[-MAX_BARS:])
        header = self._header + self._state + (link if self._link else "")
        html = f"{header}<table>{rows}</table>{self._footer}"
        data = {"text/html": wrap_html(html), "text/plain": "<Tidemill job progress>"}
        self._updated_at = time.monotonic()
        if self._handle is None:
            display = sys.modules["IPython.display"].display
            self._handle = display(data, raw=True, display_id=True)
        else:
            self._handle.update(data, raw=True)

"""Live progress bars, rendered with Rich in at most 80 columns."""

from typing import TYPE_CHECKING, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from tidemill.display.progress import (
    MAX_BARS,
    RateEstimator,
    StageProgress,
    format_loop_round,
    format_reruns,
    iter_stage_progress,
    list_footer_lines,
)
from tidemill.display.stream_progress import format_stream_table
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill.reports import JobReport

_BAR_WIDTH = 14


class ProgressBarDisplay:
    def __init__(self) -> None:
        self._rate_estimator = RateEstimator()
        self._rows_by_key: dict[str, list[Text | ProgressBar]] = {}
        self._header = ""
        self._stream_lines: list[str] = []
        self._footer = ""
        self._live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def show_link(self, link: str) -> None:
        # Outside the live area, which would wrap it.
        self._live.console.print(Text(f"Watch it at {link}"), soft_wrap=True)

    def show_report(self, report: JobReport) -> None:
        self._header = ", ".join(filter(None, [report.title, format_loop_round(report)]))
        self._stream_lines = format_stream_table(report.stream) if report.stream else []
        self._footer = "\n".join(list_footer_lines(report))
        for progress in iter_stage_progress(report):
            self._update_row(progress)
        self._render()

    def show_progress(self, progress: StageProgress) -> None:
        self._update_row(progress)
        self._render()

    def _update_row(self, progress: StageProgress) -> None:
        rate, time_left = self._rate_estimator.add_sample(progress)
        self._rows_by_key[progress.key] = [
            Text(progress.label),
            ProgressBar(total=1, completed=progress.fraction, width=_BAR_WIDTH),
            Text(f"{progress.fraction:4.0%}"),
            Text(format_size(progress.bytes_total)),
            Text(progress.tasks),
            Text.assemble(
                (" ".join(filter(None, [rate, time_left, ""])), "dim"),
                " " if rate else "",
                (format_reruns(progress), "yellow"),
            ),
        ]

    def _render(self) -> None:
        table = Table.grid(
            Column(min_width=7, max_width=16, no_wrap=True),
            Column(),
            *(Column(justify="right", no_wrap=True) for _ in range(3)),
            Column(no_wrap=True),
            padding=(0, 1),
        )
        for row in list(self._rows_by_key.values())[-MAX_BARS:]:
            table.add_row(*row)
        header, footer = Text(self._header, "bold"), Text(self._footer, "yellow")
        parts: list[Text | Table] = [
            *[header] * bool(header),
            *map(Text, self._stream_lines),
            table,
        ]
        parts += [footer] * bool(footer)
        self._live.start()
        self._live.update(Group(*parts), refresh=True)

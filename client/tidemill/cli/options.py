"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from tidemill.cli.conf import read_conf

__all__ = [
    "ClusterOption",
    "ConfOption",
    "DefineOption",
    "JobArgument",
    "JsonOption",
    "MemoryOption",
    "SlotsOption",
    "format_examples",
    "read_conf",
]


def format_examples(*lines: str) -> str:
    # \b stops the help formatter from rewrapping the paragraph.
    heading = "Examples:" if len(lines) > 1 else "Example:"
    return "\n".join(["\b", heading, *(f"  {line}" for line in lines)])


ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="HOST:PORT",
        help="The coordinator, or a comma-separated list with its standbys. "
        "Default: $TIDEMILL_CLUSTER.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobArgument = Annotated[
    str, typer.Argument(metavar="[JOB]", help="A job id, a unique prefix of one, or `latest`.")
]
SlotsOption = Annotated[
    int | None,
    typer.Option("--slots", metavar="N", help="Concurrent tasks. Default: one per core."),
]
MemoryOption = Annotated[
    str | None,
    typer.Option("--memory", metavar="SIZE", help="The memory budget per slot, like 512MB."),
]
DefineOption = Annotated[
    list[str] | None,
    typer.Option("-D", metavar="NAME=VALUE", help="A setting for context.conf. Repeatable."),
]
ConfOption = Annotated[
    Path | None,
    typer.Option(
        "--conf", metavar="FILE", help="Settings from TOML, JSON, Hadoop XML or name=value lines."
    ),
]

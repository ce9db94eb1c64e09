"""The Typer application, on which each command module registers its commands."""

from typing import Annotated

import typer

from tidemill.cli import daemons, develop, fs, hadoop_streaming, jobs, memos, run, stack, ui
from tidemill.cli.options import format_examples

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=format_examples("tidemill run wordcount.py books/ -o counts"),
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from tidemill_core.version import TIDEMILL_VERSION

        print(f"tidemill {TIDEMILL_VERSION}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """MapReduce for Python, on this machine or on a cluster."""


for module in (run, hadoop_streaming, develop, jobs, stack, ui, fs, memos, daemons):
    module.register_commands(app)

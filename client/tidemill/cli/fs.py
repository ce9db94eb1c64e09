"""`tidemill fs`: files in the store, on S3 and on HDFS."""

import codecs
import signal
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.cli.options import ClusterOption, JsonOption, format_examples
from tidemill.text_format import escape_control_characters, format_count
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill.transfer.fs_shell import FsShell

_REDRAW_SECONDS = 0.1

fs = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Work with files in the store, on S3 and on HDFS.",
    epilog=format_examples("tidemill fs put books/ store:books", "tidemill fs ls s3://logs/2026"),
)

_PATHS_HELP = "Files, directories or quoted globs. One without a scheme is in the store."
Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help=_PATHS_HELP)]
PathsOrRoot = Annotated[list[str] | None, typer.Argument(metavar="[PATH...]", help=_PATHS_HELP)]
Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help="Files, directories or quoted globs.")
]
Destination = Annotated[
    str,
    typer.Argument(
        metavar="DESTINATION", help="The new name, or a directory that exists or ends in a slash."
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", "-f", help="Replace files that exist.")]
AnyGlob = Annotated[
    bool, typer.Option("--glob", help="Treat ?, [...] and {...} as wildcards, in addition to *.")
]


def register_commands(app: typer.Typer) -> None:
    app.add_typer(fs, name="fs")


def _open_shell(cluster: str | None) -> FsShell:
    from tidemill.transfer.fs_shell import FsShell

    return FsShell(cluster)


def _to_remote_urls(*paths: str) -> list[str]:
    """Return `paths` as URLs. A path without a scheme is in the store."""
    from tidemill_core.storage import is_client_path

    return [f"store:{path}" if is_client_path(path) else path for path in paths or [""]]


@fs.command(epilog=format_examples("tidemill fs ls", "tidemill fs ls -r 'store:logs/2026-*'"))
def ls(
    paths: PathsOrRoot = None,
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", "-R", help="List the files at any depth.")
    ] = False,
    json: JsonOption = False,
    cluster: ClusterOption = None,
) -> None:
    """List files with their sizes and times."""
    from tidemill.cli.output import print_json

    with _open_shell(cluster) as shell:
        listed = [
            (f.url, f.entry) for f in shell.ls(_to_remote_urls(*paths or []), recursive=recursive)
        ]
    if json:
        print_json(
            [
                {
                    "url": url,
                    "folder": e.is_directory,
                    "bytes": e.size,
                    "modified_at": e.modified_at,
                }
                for url, e in listed
            ]
        )
        return
    for url, entry in listed:
        size, slash = ("-", "/") if entry.is_directory else (format_size(entry.size), "")
        modified = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.modified_at))
        display_url = escape_control_characters(url)
        print(f"{size:>9}  {modified if entry.modified_at else '':16}  {display_url}{slash}")


@fs.command(epilog=format_examples("tidemill fs mkdir store:logs/2026"))
def mkdir(
    paths: Paths,
    parents: Annotated[bool, typer.Option("-p", help="Accepted, and has no effect.")] = False,
    cluster: ClusterOption = None,
) -> None:
    """Create directories, including their parents."""
    with _open_shell(cluster) as shell:
        shell.mkdir(_to_remote_urls(*paths))


def _copy_with_progress(
    label: str, sources: list[str], destination: str, overwrite: bool, cluster: str | None
) -> None:
    from tidemill.display.progress import StageProgress, open_display

    # Treat SIGTERM like Ctrl-C, so that the partial file is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    last_redraw_at = 0.0

    def show_progress(done: int, total: int) -> None:
        nonlocal last_redraw_at
        if done == total or time.monotonic() - last_redraw_at > _REDRAW_SECONDS:
            last_redraw_at = time.monotonic()
            display.show_progress(StageProgress(label, label, done, total, done == total))

    with _open_shell(cluster) as shell, open_display() as display:
        shell.copy(sources, destination, overwrite=overwrite, progress=show_progress)


@fs.command(
    epilog=format_examples("tidemill fs put books/ store:books", "tidemill fs put *.gz s3://logs/")
)
def put(
    sources: Sources,
    destination: Destination,
    overwrite: Overwrite = False,
    cluster: ClusterOption = None,
) -> None:
    """Copy local files, or any URL, to the store, S3 or HDFS."""
    _copy_with_progress("put", sources, _to_remote_urls(destination)[0], overwrite, cluster)


@fs.command(epilog=format_examples("tidemill fs get store:counts ."))
def get(
    sources: Sources,
    destination: Destination,
    overwrite: Overwrite = False,
    cluster: ClusterOption = None,
) -> None:
    """Copy files from the store, S3 or HDFS to this machine."""
    _copy_with_progress("get", _to_remote_urls(*sources), destination, overwrite, cluster)


@fs.command(epilog=format_examples("tidemill fs cat store:counts | sort -k2,2nr | head"))
def cat(paths: Paths, cluster: ClusterOption = None) -> None:
    """Print files. For a directory, print the data files that a job would read.

    On a terminal, a Parquet file or a SequenceFile is shown as its first rows.
    """
    with _open_shell(cluster) as shell:
        chunks = shell.cat(_to_remote_urls(*paths), previews_rows=sys.stdout.isatty())
        if sys.stdout.isatty():
            for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"):
                sys.stdout.write(escape_control_characters(text, multiline=True))
        else:
            sys.stdout.buffer.writelines(chunks)
        sys.stdout.flush()


@fs.command(epilog=format_examples("tidemill fs mv store:counts store:archive/"))
def mv(
    sources: Sources,
    destination: Destination,
    overwrite: Overwrite = False,
    any_glob: AnyGlob = False,
    cluster: ClusterOption = None,
) -> None:
    """Move or rename within the store, one bucket or one HDFS."""
    with _open_shell(cluster) as shell:
        shell.mv(
            _to_remote_urls(*sources),
            _to_remote_urls(destination)[0],
            overwrite=overwrite,
            any_glob=any_glob,
        )


@fs.command(
    epilog=format_examples("tidemill fs rm -r store:counts", "tidemill fs rm 'store:logs/*.tmp'")
)
def rm(
    paths: Paths,
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", "-R", help="Remove directories and their contents.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", "-f", help="Ignore missing paths, and jobs that write there.")
    ] = False,
    any_glob: AnyGlob = False,
    skip_trash: Annotated[
        bool, typer.Option("--skip-trash", help="On HDFS, delete instead of moving to the trash.")
    ] = False,
    cluster: ClusterOption = None,
) -> None:
    """Remove files: permanently, unless they are on an HDFS that has a trash."""

    def print_removed(path: str, trash_url: str | None) -> None:
        print(
            escape_control_characters(
                f"Moved {path} to {trash_url}" if trash_url else f"Removed {path}"
            )
        )

    with _open_shell(cluster) as shell:
        shell.rm(
            _to_remote_urls(*paths),
            recursive=recursive,
            force=force,
            any_glob=any_glob,
            skip_trash=skip_trash,
            on_removed=print_removed,
        )


@fs.command(epilog=format_examples("tidemill fs du 'store:*'"))
def du(paths: PathsOrRoot = None, json: JsonOption = False, cluster: ClusterOption = None) -> None:
    """Show the total size and file count of each path."""
    from tidemill.cli.output import print_json

    with _open_shell(cluster) as shell:
        totals = list(shell.du(_to_remote_urls(*paths or [])))
    if json:
        print_json([{"url": url, "bytes": size, "files": count} for url, size, count in totals])
        return
    for url, size, count in totals:
        display_url = escape_control_characters(url)
        print(f"{format_size(size):>9}  {format_count(count, 'file'):>13}  {display_url}")

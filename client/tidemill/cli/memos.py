"""`tidemill memos`: lists and removes the data that incremental jobs keep between runs."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.cli.options import ClusterOption, JsonOption, format_examples
from tidemill.cli.output import print_json, print_message, print_table
from tidemill.cluster import connect
from tidemill.text_format import format_count
from tidemill_core.errors import UsageError
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill.cluster import Cluster
    from tidemill_core.storage.store_client import StoreClient

_JSON_FIELDS = ("id", "name", "job_name", "memo_count", "size", "used_at")

memos = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="List and remove the data that --incremental keeps.",
    epilog=format_examples("tidemill memos ls", "tidemill memos rm counts"),
)


def register_commands(app: typer.Typer) -> None:
    app.add_typer(memos, name="memos")


def _open_store(cluster: Cluster) -> StoreClient:
    from tidemill_core.storage.store_client import StoreClient

    return StoreClient(cluster.connection.channel)


@memos.command("ls", epilog=format_examples("tidemill memos ls --cluster head:7070"))
def list_memo_sets(json: JsonOption = False, cluster: ClusterOption = None) -> None:
    """List the memos of each output, on the given cluster or else of the embedded one."""
    from tidemill.cli.summary import format_display_path

    with connect(cluster) as client:
        response = _open_store(client).list_memo_sets()
    if json:
        print_json([{name: getattr(each, name) for name in _JSON_FIELDS} for each in response.sets])
        return
    if response.sets:
        rows = (
            [
                each.id,
                format_display_path(each.name),
                each.job_name,
                f"{each.memo_count:,}",
                format_size(each.size),
                time.strftime("%Y-%m-%d %H:%M", time.localtime(each.used_at)),
            ]
            for each in response.sets
        )
        print_table(
            ["ID", "OUTPUT", "JOB", "MEMOS", "SIZE", "USED"],
            rows,
            truncated_column="OUTPUT",
            numeric_columns=["MEMOS", "SIZE"],
        )
    total_bytes = sum(each.size for each in response.sets)
    print_message(f"Memos use {format_size(total_bytes)} of {format_size(response.max_bytes)}.")


@memos.command("rm", epilog=format_examples("tidemill memos rm counts", "tidemill memos rm --all"))
def remove_memo_sets(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OUTPUT_OR_ID...]", help="A job's output, or an id from `ls`."),
    ] = None,
    remove_all: Annotated[bool, typer.Option("--all", help="Remove all memos.")] = False,
    cluster: ClusterOption = None,
) -> None:
    """Remove the memos of an output, so that its next run maps all input. The output stays."""
    from tidemill_core.storage import to_url

    if bool(targets) == remove_all:
        raise UsageError("Pass either --all, or the outputs or ids that `tidemill memos ls` lists.")
    with connect(cluster) as client:
        store = _open_store(client)
        all_sets = store.list_memo_sets().sets
        selected = {each.id: each for each in all_sets if remove_all}
        for target in targets or ():
            name = to_url(target).removeprefix("file://")
            matches = {each.id: each for each in all_sets if target == each.id or name == each.name}
            if not matches:
                raise UsageError(f"{target} has no memos. `tidemill memos ls` lists them.")
            selected |= matches
        for memo_set in selected.values():
            store.remove_memo_set(memo_set)
    memo_count = sum(each.memo_count for each in selected.values())
    total_bytes = sum(each.size for each in selected.values())
    print_message(f"Removed {format_count(memo_count, 'memo')}, {format_size(total_bytes)}.")

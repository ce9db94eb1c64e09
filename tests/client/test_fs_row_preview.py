import pyarrow as pa
import pyarrow.parquet as pq

from support.command import run_tidemill_on_terminal
from tidemill.transfer.fs_shell import FsShell


def test_cat_shows_parquet_as_rows_only_on_a_terminal(tmp_path):
    pq.write_table(pa.table({"text": ["\x1b[2J\t\n", None] * 15, "n": range(30)}), tmp_path / "a")
    (tmp_path / "b").write_text("plain\n")

    status, output = run_tidemill_on_terminal("fs", "cat", f"file://{tmp_path}")

    title, *lines = output.splitlines()
    assert status == 0 and title.endswith("/a (Parquet), the first 20 rows:")
    assert lines[:3] == ["text\tn", "\\x1b[2J\\t\\n\t0", "null\t1"]
    assert lines[21:] == ["plain"]
    assert b"".join(FsShell().cat([f"file://{tmp_path}/a"])) == (tmp_path / "a").read_bytes()

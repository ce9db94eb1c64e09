"""Row previews, directory downloads, and the Files page on a narrow screen."""

import io
import os
import random
import tracemalloc
import zipfile
from datetime import date
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import tidemill as tm
from tidemill_coordinator.store import Store
from tidemill_coordinator.web.preview_process import run_preview_process
from tidemill_coordinator.web.zip_stream import stream_directory
from tidemill_core.columnar.batches import ObjectBatch
from tidemill_core.errors import UsageError
from tidemill_core.formats.preview import read_row_preview
from tidemill_core.sizes import MB
from tidemill_core.storage.filesystem import FileChangedError

MARKUP = "<img src=x onerror=alert(1)>"


def encode_parquet(columns, **options):
    pq.write_table(pa.table(columns), stream := io.BytesIO(), **options)
    return stream.getvalue()


def preview_bytes(content, max_rows=100):
    return read_row_preview(io.BytesIO(content), "part", len(content), max_rows)


def test_parquet_part_is_previewed_as_rows(page, api, store_directory):
    columns = {MARKUP: [MARKUP, None] * 75, "id": range(2**60, 2**60 + 150)}
    api.put_file(f"{store_directory}/part-0", encode_parquet(columns, row_group_size=30))
    page.goto(f"{api.url}/#/files?path={store_directory}/part-0")

    table = page.get_by_role("region", name="Rows of the file")
    expect(table.locator("th")).to_have_text([f"{MARKUP}string", "idint64"])
    cells = table.locator("td").all_text_contents()
    assert cells[:4] == [MARKUP, str(2**60), "null", str(2**60 + 1)]
    assert cells[-1] == str(2**60 + 99)
    expect(page.get_by_text("the first 100 of 150 rows and 2 columns")).to_be_visible()


def test_sequence_file_is_previewed_as_rows(page, api, store_directory):
    writer = tm.SequenceFile().open_writer(stream := io.BytesIO(), None)
    writer.put(ObjectBatch([MARKUP] * 150, list(range(150))))
    writer.close()
    api.put_file(f"{store_directory}/part-0", stream.getvalue())
    page.goto(f"{api.url}/#/files?path={store_directory}/part-0")

    table = page.get_by_role("region", name="Rows of the file")
    expect(table.locator("th")).to_contain_text(["key", "value"])
    assert table.locator("td").all_text_contents()[:4] == [MARKUP, "0", MARKUP, "1"]
    expect(page.get_by_text("the first 100 rows and 2 columns")).to_be_visible()


def test_parquet_preview_formats_and_truncates_values():
    columns = {
        "day": [date(2024, 1, 31)],
        "raw": [b"\xff"],
        "nested": [{"tags": ["a"]}],
        "blobs": [[b"\xff"]],
        "long": ["x" * 1000],
    }
    preview = preview_bytes(encode_parquet(columns | {f"c{index}": [1] for index in range(200)}))

    [row] = preview.rows
    assert row[:5] == ["2024-01-31", r"b'\xff'", '{"tags": ["a"]}', r"[b'\xff']", "x" * 199 + "…"]
    assert (len(row), len(preview.column_names), preview.column_count) == (100, 100, 205)
    empty = preview_bytes(encode_parquet({"a": pa.array([], pa.int8())}))
    assert (empty.column_names, empty.rows, empty.row_count) == (["a"], [], 0)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_sequence_file_preview_has_keys_and_values(compression):
    writer = tm.SequenceFile(compression=compression).open_writer(stream := io.BytesIO(), None)
    writer.put(ObjectBatch([f"k{index}" for index in range(500)], list(range(500))))
    writer.close()

    preview = preview_bytes(stream.getvalue(), max_rows=2)

    assert (preview.rows, preview.row_count) == ([["k0", "0"], ["k1", "1"]], None)
    assert preview_bytes(stream.getvalue(), max_rows=500).row_count == 500


def test_preview_process_enforces_limits_and_reports_corruption(tmp_path):
    store = Store(tmp_path)
    content = encode_parquet({"a": [1]})
    (tmp_path / "valid").write_bytes(content)
    (tmp_path / "truncated").write_bytes(content[:-20])
    children = psutil.Process().children()

    for name, limits, expected_message in [
        ("valid", {"timeout_seconds": 0}, "timed out after 0 s"),
        ("valid", {"max_memory_bytes": 20 * MB}, "needs over 20 MB"),
        ("truncated", {}, "truncated or corrupt"),
    ]:
        [file] = store.list_inputs(f"store:{name}")
        with pytest.raises(UsageError, match=expected_message):
            run_preview_process(store.filesystem, file, **limits)
    assert set(psutil.Process().children()) <= set(children)


def test_directory_is_downloaded_from_a_narrow_page(page, api, store_directory):
    contents = {"_SUCCESS": b"", "day=é/part-0": b"a\n" * 1000, "part-1.gz": b"raw"}
    for name, content in (contents | {".next.tidemill/staged": b"x"}).items():
        api.put_file(f"{store_directory}/out/{name}", content)
    api.put_file(f"{store_directory}/{'long-name' * 12}", "text")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{api.url}/#/files?path={store_directory}")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download out").click()

    assert download.value.suggested_filename == "out.zip"
    with zipfile.ZipFile(Path(download.value.path())) as archive:
        extracted = {name: archive.read(name) for name in archive.namelist()}
    assert extracted == {f"out/{name}": content for name, content in contents.items()}
    for control in page.get_by_role("button").or_(page.get_by_role("link")).all():
        expect(control).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_archive_is_streamed_in_bounded_memory(tmp_path):
    store = Store(tmp_path / "store")
    content = random.Random(1).randbytes(MB) * 24
    (tmp_path / "store" / "..\\part.gz").write_bytes(content)
    os.utime(tmp_path / "store" / "..\\part.gz", (0, 0))

    tracemalloc.start()
    with (tmp_path / "out.zip").open("wb") as output:
        output.writelines(stream_directory(store.filesystem, "/", "store"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak_bytes < 10 * MB
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["store/..%5Cpart.gz"]
        assert archive.read("store/..%5Cpart.gz") == content


def test_archive_is_invalid_if_a_file_is_replaced(tmp_path):
    store = Store(tmp_path)
    for name in "ab":
        (tmp_path / name).write_text("old")
    chunks, received = stream_directory(store.filesystem, "/", "store"), io.BytesIO()
    with store.filesystem.create("/b") as file:
        file.write(b"replaced")

    with pytest.raises(FileChangedError):
        received.writelines(chunks)

    assert received.tell() and not zipfile.is_zipfile(received)

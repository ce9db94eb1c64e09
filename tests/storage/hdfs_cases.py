"""Behaviour specific to HDFS. Only test_servers.py runs these."""

import subprocess

from support import storage_servers
from support.source_reader import SourceReader
from tidemill.transfer.fs_shell import FsShell
from tidemill_core.storage import check_inputs_unchanged, list_inputs, open_input
from tidemill_core.storage.urls import is_url_within, resolve_url

# WebHDFS cannot flush a file without closing it.
FLUSHING_WRITER = """
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

public class Writer {
    public static void main(String[] arguments) throws Exception {
        var path = new Path(arguments[0]);
        try (var stream = path.getFileSystem(new Configuration()).create(path)) {
            for (String text : new String[] {"first", "-second"}) {
                stream.writeBytes(text);
                stream.hflush();
            }
            System.out.println("flushed");
            System.in.read();
        }
    }
}
"""


def test_open_input_unclosed_file_reads_flushed_bytes(storage, tmp_path):
    (tmp_path / "Writer.java").write_text(FLUSHING_WRITER)
    java = [
        "java",
        *storage_servers.FAST_START_JAVA_OPTIONS,
        "-cp",
        storage_servers.get_hdfs_class_path(),
    ]
    command = [*java, tmp_path / "Writer.java", storage / "log"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert b"flushed\n" in writer.stdout
        [file] = list_inputs(storage.url)
        with open_input(file) as stream:
            stream.seek(8)
            assert stream.read() == b"cond"
        assert storage.read_files() == {"log": b"first-second"}
        reader = SourceReader(storage.url)
        assert reader.read_batch() == []
    check_inputs_unchanged([file])
    assert reader.read_batch() == ["log"]


def test_url_comparison_recognizes_aliases_of_the_namenode(storage):
    storage.write("out/part-0")
    for authority in ("127.0.0.1", "127.0.0.1:9870", "localhost:8020"):
        assert is_url_within(storage / "out/part-0", f"hdfs://{authority}{storage.path}/out")
    assert not is_url_within(storage / "out/part-0", f"file://{storage.path}/out")


def test_rm_uses_the_trash_unless_skipped(storage):
    trash_urls = []
    options = {"on_removed": lambda _, trash_url: trash_urls.append(trash_url)}
    for content in (b"first", b"second", b"third"):
        storage.write("data", content)
        FsShell().rm([storage / "data"], skip_trash=content == b"third", **options)
    assert (storage.list_names(), trash_urls.pop()) == ([], None)
    assert trash_urls[0].endswith(f"/.Trash/Current{storage.path}/data")
    assert [storage.filesystem.read_small_file(resolve_url(url)[1]) for url in trash_urls] == [
        b"first",
        b"second",
    ]
    FsShell().rm([trash_urls[0]], **options)
    assert trash_urls[-1] is None

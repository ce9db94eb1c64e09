"""Files that a job depends on without naming them: its package, its data, a database's log."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import tidemill as tm
from support.daemons import read_output_lines

SQLITE_FORMAT_JOB = Path(__file__).parents[1] / "support" / "sqlite_format_job.py"
IMPORTS = "import os\nfrom pathlib import Path\nimport polars as pl\n"


def test_files_read_at_load_time_are_sent(any_cluster, write_file, write_job_file, project):
    write_file("stop.txt", "relative")
    write_file("table.csv", "word\nnative")
    write_file("code/data/word.txt", "sibling")
    top = IMPORTS + (
        "A = open('stop.txt').read() if os.path.exists('stop.txt') else ''\n"
        "B = pl.read_csv('table.csv').item() if Path('table.csv').is_file() else ''\n"
        "C = ''.join(path.read_text() for path in Path(__file__).parent.glob('data/*'))\n"
    )

    any_cluster.run(
        write_job_file("yield None, f'{A} {B} {C}'", top, name="code/job.py"), "books", "out"
    )

    assert set(read_output_lines(project / "out")) == {"relative native sibling"}


def test_files_that_a_scripts_module_reads_are_sent(real_cluster, write_file, project):
    write_file("stop.txt", "the")
    write_file(
        "helper.py",
        IMPORTS + "STOP = open('stop.txt').read() if os.path.exists('stop.txt') else ''",
    )
    script = """
        import helper
        import tidemill as tm
        with tm.connect() as cluster:
            cluster.run(tm.Job(mapper=lambda offset, line: [(None, helper.STOP)]), "books", "out")
        """

    subprocess.run([sys.executable, write_file("script.py", script)], check=True)

    assert set(read_output_lines(project / "out")) == {"the"}


def test_embedded_job_reads_its_original_directory(cluster, write_file, write_job_file, project):
    write_file("early.txt", "early")
    write_file("late.txt", "late")
    body = "yield None, EARLY + Path(__file__).with_name('late.txt').read_text()"

    cluster.run(write_job_file(body, IMPORTS + "EARLY = open('early.txt').read()"), "books", "out")

    assert set(read_output_lines(project / "out")) == {"earlylate"}


def test_hidden_file_is_uploaded_only_if_declared(
    real_cluster, write_file, write_job_file, project
):
    write_file(".env", "secret")
    path = write_job_file("yield None, SECRET", "SECRET = open('.env').read()")

    with tm.connect() as cluster:
        with pytest.raises(tm.UsageError, match=r"reads \.env as it loads.*files="):
            cluster.run(path, "books", "out")
        cluster.run(path, "books", "out", files=[".env"])

    assert set(read_output_lines(project / "out")) == {"secret"}


def test_file_outside_working_directory_is_rejected(
    cluster, write_file, write_job_file, project, monkeypatch
):
    write_file("stop.txt", "the")
    path = write_job_file("yield None, STOP", "STOP = open('../stop.txt').read()")
    monkeypatch.chdir(project / "books")

    with pytest.raises(tm.UsageError, match=r"tm\.file\('\.\./stop\.txt'\)"):
        cluster.run(path, "a.txt", "out")


@pytest.mark.parametrize(
    ("statement", "has_init_files"),
    [
        ("from ..helpers import WORD", True),
        ("from ..helpers import WORD", False),
        ("from etl.helpers import WORD", True),
    ],
)
def test_job_file_inside_package_imports_siblings(
    any_cluster, write_file, write_job_file, project, statement, has_init_files
):
    if has_init_files:
        write_file("src/etl/__init__.py", "")
        write_file("src/etl/jobs/__init__.py", "")
    write_file("src/etl/helpers.py", "WORD = 'helper'")

    path = write_job_file("yield None, WORD", statement, name="src/etl/jobs/daily-job.py")
    any_cluster.run(path, "books", "out")

    assert set(read_output_lines(project / "out")) == {"helper"}


@pytest.fixture
def database(project):
    """An open connection to shop.db, whose main file has Oslo and whose WAL has Rome."""
    with closing(sqlite3.connect("shop.db", autocommit=True)) as connection:
        connection.executescript(
            "PRAGMA journal_mode=wal; CREATE TABLE customers (city);"
            "INSERT INTO customers VALUES ('Oslo'); PRAGMA wal_checkpoint(truncate);"
            "INSERT INTO customers VALUES ('Rome');"
        )
        yield connection


def test_sqlite_input_includes_rows_in_the_wal(any_cluster, database, project):
    any_cluster.run(SQLITE_FORMAT_JOB, "shop.db", "out.txt")

    assert (project / "out.txt").read_text() == "Oslo\t1\nRome\t1\n"


def test_sqlite_side_file_includes_rows_in_the_wal(any_cluster, database, write_job_file, project):
    body = (
        "yield None, len(sqlite3.connect('shop.db').execute('SELECT * FROM customers').fetchall())"
    )

    any_cluster.run(write_job_file(body, "import sqlite3"), "books", "out", files=["shop.db"])

    assert set(read_output_lines(project / "out")) == {"2"}


def test_sqlite_wal_blocked_by_reader_is_rejected(cluster, database):
    with closing(sqlite3.connect("shop.db", autocommit=False)) as reader:
        reader.execute("SELECT * FROM customers").fetchall()
        database.execute("INSERT INTO customers VALUES ('Riga')")

        with pytest.raises(tm.UsageError, match=r"shop\.db-wal.*VACUUM INTO"):
            cluster.run("wordcount.py", "books", "out", files=["shop.db"])

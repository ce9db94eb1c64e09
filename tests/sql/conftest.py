import sqlite3
from contextlib import closing

import psycopg
import pytest

import tidemill as tm
from support.postgres import run_postgres_server


class DatabaseClient:
    """Inspects a test's database through another driver than Tidemill's."""

    def __init__(self, url, connection):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        self._connection = connection

    def execute(self, statement, *parameters):
        if not self.is_sqlite:
            statement = statement.replace("?", "%s")
        cursor = self._connection.execute(statement, *[parameters] * bool(parameters))
        return cursor.fetchall() if cursor.description else []

    def create_table(self, name, columns, rows):
        self.execute("BEGIN")
        self.execute(f"CREATE TABLE {name} ({columns})")
        for row in rows:
            self.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", *row)
        self.execute("COMMIT")

    def list_tables(self):
        statement = (
            "SELECT name FROM sqlite_master WHERE type = 'table'"
            if self.is_sqlite
            else "SELECT tablename FROM pg_tables WHERE tableowner = current_user "
            "AND schemaname NOT IN ('pg_catalog', 'information_schema')"
        )
        return sorted(name for (name,) in self.execute(statement))

    def make_format(self, table=None, **options):
        return tm.Sql(self.url, table=table, **options)


@pytest.fixture(scope="package")
def postgres_server():
    with run_postgres_server() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    url = postgres_server.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        yield DatabaseClient(url, connection)


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "a ?#%.db"
    with closing(sqlite3.connect(path, timeout=60, autocommit=True)) as connection:
        yield DatabaseClient(f"sqlite:///{path}", connection)


@pytest.fixture(params=["postgres", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)

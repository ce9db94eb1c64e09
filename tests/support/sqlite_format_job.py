"""A job whose custom, splittable format opens its input with a library."""

import sqlite3
from contextlib import closing

import tidemill as tm


class SqliteTable(tm.Format):
    splittable = True

    def __init__(self, table):
        self.table = '"' + table.replace('"', '""') + '"'

    def records(self, file):
        with closing(sqlite3.connect(f"{file.path.as_uri()}?mode=ro", uri=True)) as database:
            first, last = database.execute(
                f"SELECT coalesce(min(rowid), 1), coalesce(max(rowid), 0) FROM {self.table}"
            ).fetchone()
            ids = file.share(first, last + 1)
            rows = database.execute(
                f"SELECT rowid, * FROM {self.table} WHERE rowid BETWEEN ? AND ?",
                (ids.start, ids.stop - 1),
            )
            names = [column[0] for column in rows.description[1:]]
            for rowid, *fields in rows:
                yield rowid, dict(zip(names, fields, strict=True))


def key_by_city(rowid, customer):
    yield customer["city"], 1


job = tm.Job(mapper=key_by_city, reducer=tm.Sum(), input=SqliteTable("customers"))

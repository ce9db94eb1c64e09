"""Count the views and bytes of each page in each minute, as log files arrive.

An input line is JSON, such as {"time": 1700000000.5, "page": "/home", "bytes": 512}. An output row
has the page, the start of the minute, and the two totals. A minute is written once a record that is
30 seconds newer than its end has arrived.

Run: tidemill run examples/page_views.py incoming/ -o out/views
"""

from datetime import UTC, datetime

import tidemill as tm


def format_row(key, totals):
    page, window_start = key
    views, byte_count = totals
    minute = datetime.fromtimestamp(window_start, UTC)
    return None, {"page": page, "minute": minute, "views": views, "bytes": byte_count}


job = (
    tm.read_stream(format=tm.JsonLines())
    .key_by(lambda event: event["page"])
    .window(tm.Tumbling(seconds=60), timestamp=lambda page, event: event["time"], lateness=30)
    .map_values(lambda event: (1, event["bytes"]))
    .reduce_by_key(tm.Sum())
    .map(format_row)
    .write(format=tm.Csv())
)

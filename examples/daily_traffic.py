"""Count requests and server errors by day and path, in a log directory that keeps growing.

Run: tidemill run examples/daily_traffic.py logs/ -o traffic --incremental

Each later run of the same command maps only the log files that are new or changed.
"""

import tidemill as tm


def key_by_day_and_path(offset, request):
    day = request["time"][:10]
    return (day, request["path"]), (1, int(request["status"] >= 500))


job = tm.read(format=tm.JsonLines()).map(key_by_day_and_path).reduce_by_key(tm.Sum())

"""Report client addresses with bursts of failed SSH logins in a sliding window, from syslog."""

import re
from collections import deque
from datetime import datetime

import tidemill as tm

LOGIN_PATTERN = re.compile(
    r"(?P<timestamp>\S+) (?P<host>\S+) sshd\[\d+\]: (?P<outcome>Failed|Accepted) \w+ "
    r"for (?:invalid user )?(?P<user>\S*) from (?P<address>\S+) port \d+ ssh2"
)
WINDOW_SECONDS = 600
FAILURE_THRESHOLD = 5


def parse_login(offset, line):
    match = LOGIN_PATTERN.match(line)
    if match:
        timestamp = int(datetime.fromisoformat(match["timestamp"]).timestamp())
        yield match["address"], (timestamp, match["outcome"], match["user"], match["host"])


def detect_bursts(address, logins):
    """Summarize `logins`, sorted by timestamp, if a window reaches FAILURE_THRESHOLD."""
    window = deque()
    users = set()
    hosts = set()
    failure_count = peak_failures = successes_in_burst = 0
    for timestamp, outcome, user, host in logins:
        while window and window[0] <= timestamp - WINDOW_SECONDS:
            window.popleft()
        if outcome == "Failed":
            window.append(timestamp)
            users.add(user)
            hosts.add(host)
            failure_count += 1
            peak_failures = max(peak_failures, len(window))
        elif len(window) >= FAILURE_THRESHOLD:
            successes_in_burst += 1
    if peak_failures >= FAILURE_THRESHOLD:
        yield address, (failure_count, peak_failures, len(users), len(hosts), successes_in_burst)


job = tm.Job(mapper=parse_login, reducer=detect_bursts, sort_values=True)


def run_in_pyspark(spark, input_path):
    return (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: parse_login(None, line))
        .groupByKey(2)
        .flatMap(lambda pair: detect_bursts(pair[0], sorted(pair[1])))
        .map(lambda pair: "\t".join(map(str, (pair[0], *pair[1]))))
    )

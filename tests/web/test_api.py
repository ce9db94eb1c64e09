import gzip
import random
import socket
import time
from urllib.parse import urlsplit

import psutil
import pytest
from benchmarks.browser import create_login_code
from prometheus_client.parser import text_string_to_metric_families

import tidemill as tm
from support.daemons import wait_until
from support.web import WORD_COUNT_SCRIPT, ApiClient
from tidemill_coordinator.web.auth import MAX_TOKENS, ExpiringTokenStore

AUTHENTICATED_ROUTES = [
    "GET /metrics",
    "GET /api/cluster",
    "POST /api/jobs",
    "GET /api/jobs/latest",
    "GET /api/jobs/latest/timeline",
    "GET /api/jobs/latest/attempts",
    "GET /api/jobs/latest/log",
    "POST /api/jobs/latest/kill",
    "GET /api/files",
    "PUT /api/files",
    "DELETE /api/files",
    "POST /api/folders",
    "GET /api/preview",
    "GET /api/text",
    "POST /api/downloads",
    "POST /api/sign-out",
]


def test_routes_require_token_or_session(api, web_client):
    for bearer in ("", api.bearer[:-1], create_login_code(web_client).code):
        statuses = {
            call: ApiClient(api.url, bearer).send(*call.split()).status
            for call in AUTHENTICATED_ROUTES
        }
        assert statuses == dict.fromkeys(AUTHENTICATED_ROUTES, 401)


def test_token_store_expires_and_evicts_tokens():
    now = 0
    tokens = ExpiringTokenStore(60, lambda: now)
    oldest, *retained = [tokens.issue_token(number) for number in range(MAX_TOKENS + 1)]
    assert (tokens.get_value(oldest), tokens.get_value(retained[0])) == (None, 1)
    now = 60
    assert tokens.get_value(retained[0]) is None


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("[::1]:9", 200), ("mill.example", 403), ("127.0.0.1.example", 403)],
)
def test_plain_http_requires_loopback_host(api, host, status):
    assert api.send("GET", "/api/cluster", headers={"Host": host}).status == status


def test_forwarded_https_from_local_proxy_is_accepted(api):
    headers = {"Host": "mill.example", "X-Forwarded-Proto": "https"}
    assert api.send("GET", "/api/cluster", headers=headers).status == 200


def test_csp_allows_eval_only_in_console_worker(api):
    def get_csp(route):
        return api.send("GET", route).headers["Content-Security-Policy"]

    assert "'unsafe-eval'" in get_csp("/static/console/worker.js")
    assert "unsafe" not in get_csp("/") and "frame-ancestors 'none'" in get_csp("/")


def test_download_streams_large_file_with_single_use_ticket(api, store_directory):
    content = random.Random(1).randbytes(5_000_000)
    api.put_file(f"{store_directory}/a.html", content)
    route = "/" + api.call("POST", "downloads", path=f"{store_directory}/a.html")["url"]

    response = ApiClient(api.url).send("GET", route)

    assert response.body == content
    assert response.headers["Content-Disposition"].startswith("attachment")
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert ApiClient(api.url).send("GET", route).status == 403
    assert api.get("preview", path=f"{store_directory}/a.html")["is_binary"]


def test_upload_is_atomic_and_requires_overwrite(api, store_directory, web_daemons):
    path, incoming = (
        f"{store_directory}/a.txt",
        web_daemons.directory / "state/store/.tidemill/incoming",
    )
    api.put_file(path, "first")
    assert api.send("PUT", "/api/files", b"second", path=path).status == 409

    with socket.create_connection(("127.0.0.1", urlsplit(api.url).port)) as connection:
        connection.sendall(
            f"PUT /api/files?path={path}&overwrite=true HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {api.bearer}\r\nContent-Length: 100\r\n\r\nhalf".encode()
        )
        wait_until(lambda: any(incoming.iterdir()))
    wait_until(lambda: not any(incoming.iterdir()))

    assert api.get("text", path=path)["data"] == "first"
    api.call("PUT", "files", b"third", path=path, overwrite="true")
    assert api.get("text", path=path)["data"] == "third"


def test_text_route_reads_input_files_up_to_limit(api, store_directory):
    api.put_file(f"{store_directory}/out/part-0", "\N{BYTE ORDER MARK}é")
    api.put_file(f"{store_directory}/out/part-1.gz", gzip.compress(b"two\n"))
    api.put_file(f"{store_directory}/out/_SUCCESS", "hidden")
    api.put_file(f"{store_directory}/large.gz", gzip.compress("€".encode() * 12_000_000))
    api.put_file(f"{store_directory}/latin.txt", b"caf\xe9")

    assert api.get("text", path=f"store:{store_directory}/out")["data"] == "é\ntwo\n"
    assert b"over 32 MB" in api.send("GET", "/api/text", path=f"{store_directory}/large.gz").body
    assert b"not UTF-8" in api.send("GET", "/api/text", path=f"{store_directory}/latin.txt").body
    preview = api.get("preview", path=f"{store_directory}/large.gz")
    assert preview["is_cut"] and set(preview["text"]) == {"€"}


@pytest.mark.parametrize(
    ("call", "body", "query", "status", "expected_message"),
    [
        ("GET files", None, {"path": "../keys.json"}, 400, "may not contain"),
        ("GET text", None, {"path": "file:///a.txt"}, 400, "not in the store"),
        ("GET files", None, {"path": "x" * 5000}, 400, "too long"),
        ("GET files", None, {"limit": "-1"}, 400, "an integer"),
        ("GET preview", None, {"path": "/"}, 400, "is a directory"),
        ("DELETE files", None, {"recursive": "true"}, 400, "reserved by Tidemill"),
        ("PUT files", b"", {"path": ".tidemill/store.json"}, 400, "reserved by Tidemill"),
        ("GET jobs/none", None, {}, 404, "no job"),
        ("POST jobs", b"[" * 60_000, {}, 400, "JSON object"),
        ("POST jobs", b" " * 70_000, {}, 413, "over 64 KB"),
        ("POST jobs", {"inputs": ["\ud800"], "steps": [], "output": "o"}, {}, 400, "UTF-8"),
        ("POST jobs", {"inputs": [1], "steps": [], "output": "o"}, {}, 400, "string"),
        ("POST jobs", {"inputs": ["none"], "steps": [], "output": "o"}, {}, 400, "no file"),
        ("POST jobs", {"inputs": ["i"], "steps": [{}], "output": "o"}, {}, 400, "A step is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_request_returns_json_error(api, call, body, query, status, expected_message):
    method, route = call.split()
    response = api.send(method, f"/api/{route}", body, **query)
    assert response.status == status and expected_message in response.json["error"]


def test_console_job_sorts_typed_columns_without_loading_v8_in_coordinator(
    api, store_directory, web_daemons
):
    api.put_file(f"{store_directory}/in.txt", "b " * 10 + "a " * 9 + "ab " * 9 + "c " * 100)
    api.put_file(
        f"{store_directory}/count.js", WORD_COUNT_SCRIPT.replace("key, sum", 'key, "" + sum')
    )
    columns = [{"name": "word", "type": "text"}, {"name": "count", "type": "integer"}]
    by = [{"name": "count", "descending": False}, {"name": "word", "descending": True}]
    steps = [
        {"kind": "map_reduce", "script": f"{store_directory}/count.js"},
        {"kind": "order_by", "columns": columns, "by": by},
    ]

    job = api.run_job([f"{store_directory}/in.txt"], steps, f"{store_directory}/out")

    assert job["state"] == "succeeded", job["failure"]
    assert api.get("text", path=f"{store_directory}/out")["data"] == "ab\t9\na\t9\nb\t10\nc\t100\n"
    if psutil.LINUX:
        libraries = psutil.Process(web_daemons.coordinator.pid).memory_maps()
        assert [
            item.path for item in libraries if "racer" in item.path or "polars" in item.path
        ] == []


def test_log_route_returns_tail_after_cursor(api, web_client, tmp_path):
    def print_long_line(offset, line):
        print("é" * 90_000, line)
        yield line, 1

    (tmp_path / "in.txt").write_text("a\nb\n")
    job = web_client.run(
        tm.Job(mapper=print_long_line),
        tmp_path / "in.txt",
        tmp_path / "out",
        split_size=2,
        backups=False,
    )

    log = api.get(f"jobs/{job.id}/log")
    task_log = api.get(f"jobs/{job.id}/log", task="map-1")

    assert log["is_cut"] and 0 < sum(len(entry["text"]) for entry in log["entries"]) < 132_000
    assert not task_log["is_cut"] and [e["text"] for e in task_log["entries"]] == [
        "é" * 90_000 + " b\n"
    ]
    assert api.get(f"jobs/{job.id}/log", cursor=log["cursor"])["entries"] == []
    assert api.send("GET", f"/api/jobs/{job.id}/log", task="mop-0").status == 404


def test_attempts_route_filters_running_and_ended_jobs(api, web_client, tmp_path):
    barrier, has_failed = tmp_path / "barrier", tmp_path / "has-failed"

    def fail_once(offset, line):
        if line == "flaky" and not has_failed.exists():
            has_failed.touch()
            raise OSError("once")
        while line == "waits" and not barrier.exists():
            time.sleep(0.02)
        yield line, 1

    def get_task_names(show):
        attempts = api.get(f"jobs/{job.id}/attempts", show=show)["attempts"]
        return [attempt["task_name"] for attempt in attempts]

    (tmp_path / "in.txt").write_text("waits\nflaky\nplain\n")
    job = web_client.submit(
        tm.Job(mapper=fail_once), tmp_path / "in.txt", tmp_path / "out", split_size=6, backups=False
    )
    wait_until(
        lambda: get_task_names("failed") == ["map-1"] and "map-0" in get_task_names("running")
    )
    barrier.touch()
    job.result()

    assert (get_task_names("running"), get_task_names("failed"), get_task_names("backup")) == (
        [],
        ["map-1"],
        [],
    )
    assert sorted(get_task_names("slowest")) == ["map-0", "map-1", "map-1", "map-2"]


def test_metrics_count_workers_and_jobs(api, web_client, tmp_path):
    def read_samples():
        families = text_string_to_metric_families(api.send("GET", "/metrics").body.decode())
        return {(s.name, *s.labels.values()): s.value for item in families for s in item.samples}

    before = read_samples()
    (tmp_path / "in.txt").write_text("a\n")
    web_client.run(tm.Job(reducer=tm.Count()), tmp_path / "in.txt", tmp_path / "out")
    after = read_samples()

    assert after["tidemill_jobs", "succeeded"] == before["tidemill_jobs", "succeeded"] + 1
    assert after["tidemill_workers",] == 2
    assert after["tidemill_tasks_waiting",] == 0
    assert [after["tidemill_worker_slots", item.id] for item in web_client.workers()] == [1, 1]

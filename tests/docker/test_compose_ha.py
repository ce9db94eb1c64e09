"""The high-availability compose file on a real Docker engine. The tests share one cluster."""

import json
from collections import Counter
from urllib.parse import urlsplit

import pytest

import tidemill as tm
from support.barriers import BlockedJobRun
from support.compose import ComposeProject
from support.daemons import read_output_lines, wait_until
from support.stand_in_images import build_stand_in_images

pytestmark = [pytest.mark.timeout(1200), pytest.mark.xdist_group("docker")]

COMPOSE_FILE = "deploy/compose-ha/docker-compose.yml"
WORKERS = ["worker-1", "worker-2", "worker-3"]
WEB_ADDRESSES = {"coordinator-1": "coordinator-1:7080", "coordinator-2": "coordinator-2:7081"}
GET_SCRIPT = (
    "import sys, urllib3; "
    "print(urllib3.request('GET', sys.argv[1], timeout=20, retries=False).data.decode())"
)


@pytest.fixture(scope="module")
def barrier_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("barrier_root")
    directory.chmod(0o755)
    return directory


@pytest.fixture(scope="module")
def compose(engine, clone, barrier_root):
    """The cluster after the documented commands, with `barrier_root` mounted in its workers."""
    if engine.namespace:
        build_stand_in_images(engine)
    project = ComposeProject(engine, clone, "tidemill-ha-test")
    mount = {"volumes": [f"{barrier_root}:{barrier_root}"]}
    (clone / "barrier.yml").write_text(json.dumps({"services": dict.fromkeys(WORKERS, mount)}))
    project.variables["COMPOSE_FILE"] = f"{COMPOSE_FILE}:barrier.yml"
    project.variables["COMPOSE_HTTP_TIMEOUT"] = "300"
    script = project.get_doc_block("docs/deployment.md", COMPOSE_FILE)
    try:
        if not engine.namespace:
            project.run_shell("docker compose build")
        project.run_shell(script.replace(COMPOSE_FILE, project.variables["COMPOSE_FILE"]))
        yield project
    finally:
        print(project.run_shell("docker compose logs --no-color --tail 40"))
        project.run_shell("docker compose down --volumes --timeout 1")


@pytest.fixture(scope="module")
def client(compose):
    token = run_in_service(compose, "worker-1", "cat", "/token/token")
    with (
        compose.engine.forward_port(7070) as first,
        compose.engine.forward_port(7071) as second,
        tm.connect(f"{first},{second}", token=token) as connected,
    ):
        wait_until(lambda: len(connected.workers()) == len(WORKERS))
        yield connected


@pytest.fixture
def blocked_run(client, barrier_root, request):
    """A job with finished maps, blocked maps and maps that have yet to read their input."""
    run = BlockedJobRun(client, barrier_root / request.node.name, "map")
    wait_until(lambda: len(list((barrier_root / request.node.name).glob("*/arrived*"))) == 3, 120)
    yield run
    run.release_barrier()


def get_container(compose, service):
    [container] = compose.list_containers(service)
    return container


def run_in_service(compose, service, *command):
    return get_container(compose, service).exec_run(list(command)).output.decode().strip()


def fetch_text(compose, url, service="worker-3"):
    """Return the response body, or a traceback if the server is unreachable."""
    return run_in_service(compose, service, "python", "-c", GET_SCRIPT, url)


def find_active_coordinator(compose):
    for service, address in WEB_ADDRESSES.items():
        if '"active"' in fetch_text(compose, f"http://{address}/health"):
            return service
    return None


def find_namenode(compose, state="active"):
    for service in ("namenode-1", "namenode-2"):
        url = f"http://{service}:9870/jmx?get=Hadoop:service=NameNode,name=NameNodeStatus::State"
        if f'"{state}"' in fetch_text(compose, url):
            return service
    return None


def kill_services(compose, *services):
    """Return the killed containers. Docker does not restart them."""
    containers = [get_container(compose, service) for service in services]
    for container in containers:
        container.kill()
    return containers


def finish_run(run):
    run.release_barrier()
    assert run.wait_and_verify()["lines"] == 400


def test_documented_commands_count_words(compose):
    pages = (compose.clone / "docs").glob("*.md")
    words = Counter(word for page in pages for word in page.read_text().split())

    assert read_output_lines(compose.clone / "out/ha") == sorted(
        f"{word}\t{count}" for word, count in words.items()
    )


def test_password_is_generated_and_only_loopback_ports_are_published(compose):
    password = run_in_service(compose, "coordinator-1", "cat", "/secrets/password")
    label = f"com.docker.compose.project={compose.name}"
    containers = compose.engine.api.containers.list(filters={"label": label})

    assert len(bytes.fromhex(password)) == 24
    assert len(containers) == 15
    for container in containers:
        assert password not in str(container.attrs) + container.logs().decode()
        service = container.labels["com.docker.compose.service"]
        hosts = {port["HostIp"] for ports in container.ports.values() for port in ports or ()}
        assert hosts == ({"127.0.0.1"} if service in WEB_ADDRESSES else set())
        has_secrets = any(mount["Destination"] == "/secrets" for mount in container.attrs["Mounts"])
        assert has_secrets == (service in (*WEB_ADDRESSES, "postgres"))


def test_files_have_three_replicas_and_workers_read_from_their_datanode(compose, client):
    namenode = find_namenode(compose)
    url = f"http://{namenode}:9870/webhdfs/v1/store/docs/cluster.md?user.name=hadoop&op="

    def count_replicas():
        located = json.loads(fetch_text(compose, url + "GET_BLOCK_LOCATIONS"))["LocatedBlocks"]
        return len(located["locatedBlocks"][0]["locations"])

    wait_until(lambda: count_replicas() == 3)
    for worker in WORKERS:
        location = json.loads(fetch_text(compose, url + "OPEN&noredirect=true", worker))["Location"]
        assert urlsplit(location).hostname == worker.replace("worker", "datanode")
    job = client.run(compose.clone / "examples/wordcount.py", "store:docs", "store:counts")
    assert job.counters["data_local_maps"] > 0 and "remote_maps" not in job.counters


def test_job_survives_loss_of_datanode_and_active_coordinator(compose, blocked_run):
    coordinator = find_active_coordinator(compose)
    containers = kill_services(compose, "datanode-1", coordinator)

    finish_run(blocked_run)

    assert find_active_coordinator(compose) not in (coordinator, None)
    for container in containers:
        container.start()


def test_job_survives_loss_of_active_namenode_and_journalnode(compose, blocked_run):
    namenode = find_namenode(compose)
    containers = kill_services(compose, namenode, "journalnode-1")

    finish_run(blocked_run)

    assert find_namenode(compose) not in (namenode, None)
    for container in containers:
        container.start()
    wait_until(lambda: find_namenode(compose, "standby") == namenode, 180)


def test_job_survives_loss_of_zookeeper_and_database_restart(compose, blocked_run):
    _, database = kill_services(compose, "zookeeper", "postgres")
    blocked_run.release_barrier()
    wait_until(lambda: not find_active_coordinator(compose))
    database.start()

    finish_run(blocked_run)
